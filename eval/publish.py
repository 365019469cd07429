"""Write the figures in ``eval/results`` into the marked blocks of the README and the docs."""

import re
from pathlib import Path

from eval import accuracy, dynamics_speed, flbp_paper, fused, speed, stps
from eval.measure import load_results, markdown

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"(<!-- figures: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def blocks() -> dict[str, str]:
    scores, times = load_results("accuracy"), load_results("speed")
    learning = load_results("dynamics_speed")
    machine = times["machine"]
    headline = [["CASIA-B: normal / bag / coat", "Across views", "Same view", "Same view, untuned"]]
    for name in "fused", "stps-svm", "flbp-svm", "flbp-paper":
        across, same = (scores[f"casia-b-{kind}-view"][name] for kind in ("cross", "same"))
        figures = across["rank1"], same["rank1"], same["rank1_untuned"]
        headline.append([f"`{name}`", *map(accuracy.figures, figures)])
    return {
        "headline": markdown(headline),
        "machine": f"Measured on {machine['cores']} cores of an {machine['cpu']}, with "
        + ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
        + ".",
        "races": speed.races_table(times | learning),
        "dynamics-scale": dynamics_speed.scale_table(learning),
        **fused.tables(load_results("fused")),
        "commands": speed.commands_table(times),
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
