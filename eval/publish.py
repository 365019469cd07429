"""Write the figures in ``eval/results`` into the marked blocks of the README and the docs."""

import re
from pathlib import Path

from eval import accuracy, flbp_paper, speed, stps
from eval.measure import load_results, markdown

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"(<!-- figures: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def blocks() -> dict[str, str]:
    scores, times = load_results("accuracy"), load_results("speed")
    machine = times["machine"]
    same_view = scores["casia-b-same-view"]
    headline = [["CASIA-B, same view: normal / bag / coat", "All 124 people", "Untuned 50"]]
    for name in "flbp-svm", "flbp-paper":
        figures = (accuracy.figures(same_view[name][key]) for key in ("rank1", "rank1_untuned"))
        headline.append([f"`{name}`", *figures])
    return {
        "headline": markdown(headline),
        "machine": f"Measured on {machine['cores']} cores of an {machine['cpu']}, with "
        + ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
        + ".",
        "races": speed.races_table(times),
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
