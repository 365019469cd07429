"""Write the figures in ``eval/results`` into the marked blocks of the README and the docs."""

import re
from pathlib import Path

from eval import (
    accuracy,
    dynamics_speed,
    flbp_paper,
    fused,
    libraries,
    pipelines,
    scale,
    speed,
    stages,
    stps,
)
from eval.measure import OURS, duration, load_results, markdown

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"(<!-- figures: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def speed_headline() -> str:
    steps, whole, large = map(load_results, ("stages", "pipelines", "scale"))
    svm = {
        side: {"median": run["fit_s"] + run["predict_s"]}
        for side, run in load_results("speed")["large_svm"]["runs"].items()
    }
    benchmarks = {
        "`pack`, 3,360 synthetic PNGs of 1280x960": large["large_frames"]["seconds"],
        "Sub-pixel motion, 8,192 pairs of 64x44": steps["motion"]["64x44"]["set"],
        "HOG, 8,192 frames of 64x44": steps["hog"]["64x44"]["set"],
        "SVM, 3,951 synthetic classes": svm,
        "`flbp-svm`, all of CASIA-B": whole["flbp-svm"]["store"]["seconds"],
        "`stps-svm`, CASIA-B at 90 degrees": whole["stps-svm"]["store"]["seconds"],
    }
    rows = [["Job", "Ours", "Baseline", "Speed-up"]]
    for job, times in benchmarks.items():
        ours = times.pop(OURS)["median"]
        theirs, baseline = min((taken["median"], name) for name, taken in times.items())
        name = "The conventional pipeline" if baseline == pipelines.BASELINE else baseline
        rows.append([job, duration(ours), name, f"{theirs / ours:.1f}x"])
    return markdown(rows)


def blocks() -> dict[str, str]:
    scores, times = load_results("accuracy"), load_results("speed")
    learning = load_results("dynamics_speed")
    machine = times["machine"]
    headline = [
        ["CASIA-B: normal / bag / coat", "Across views", "Same view", "Same view, held-out"]
    ]
    for name in "fused", "stps-svm", "flbp-svm", "flbp-paper":
        across, same = (scores[f"casia-b-{kind}-view"][name] for kind in ("cross", "same"))
        figures = across["rank1"], same["rank1"], same["rank1_untuned"]
        headline.append([f"`{name}`", *(accuracy.figures(group) for group in figures)])
    return {
        "headline": markdown(headline),
        "machine": f"Measured on {machine['cores']} cores of an {machine['cpu']}, with "
        + ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
        + ".",
        "speed-headline": speed_headline(),
        "races": speed.speed_up_table({"video": times["video"]} | learning),
        "stages": stages.table(load_results("stages")),
        "libraries": libraries.table(load_results("libraries")),
        "pipelines": pipelines.table(load_results("pipelines")),
        **scale.tables(load_results("scale")),
        "dynamics-scale": dynamics_speed.scale_table(learning),
        **fused.tables(load_results("fused")),
        **{name: table(times[name]) for name, table in speed.TABLES.items()},
        "flbp-paper": flbp_paper.tables(load_results("flbp_paper")),
        **stps.tables(load_results("stps")),
        **{protocol: accuracy.table(scores[protocol]) for protocol in accuracy.DATA_SETS},
    }


def pages() -> dict[Path, str]:
    """What each page should say."""
    text = blocks()
    return {
        page: _BLOCK.sub(lambda m: f"{m[1]}{text[m[2]]}\n{m[3]}", page.read_text(encoding="utf-8"))
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    }


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, encoding="utf-8")
