"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gaittorch.runtime.errors import InputError
from gaittorch.runtime.files import read_toml

Data = Annotated[
    Path,
    Argument(metavar="DATA", help="Videos or silhouettes, a zip or tar, a manifest, or a store."),
]
_METHODS = (
    "fused, gei-nn, gei-lda, lbp-svm, flbp-svm, flbp-paper, stps-svm, stps-mlp, stps-paper, "
    "dynamics or dynamics-paper."
)
Method = Annotated[str, Option("--method", "-m", help=_METHODS)]
OptionalMethod = Annotated[str | None, Option("--method", "-m", help=_METHODS)]
Methods = Annotated[
    list[str] | None, Option("--method", "-m", help=f"{_METHODS} Give several to compare them.")
]
DifferentPeople = Annotated[
    bool, Option("--different-people", help="The model's people only share their names with these.")
]
Protocol = Annotated[
    str,
    Option(
        "--protocol",
        "-p",
        help="holdout, leave-one-out, casia-b-same-view, casia-b-cross-view (also -mt, -st), "
        "casia-b-validation, casia-c-mixed-speed, casia-c-cross-speed, "
        "casia-b-open-set, ou-treadmill-a, ou-lp, ou-mvlp, mobo, kth-clothes, or a .toml file.",
    ),
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting of the method.")
]
Config = Annotated[Path | None, Option(help="A TOML file of settings. --set overrides it.")]
Device = Annotated[str, Option(help="auto, cpu or cuda[:N].")]
Seed = Annotated[int, Option(min=0, help="For anything random, such as the holdout split.")]
Json = Annotated[Path | None, Option("--json", help="Also write every figure to this file.")]
Report = Annotated[Path | None, Option(help="Also write this self-contained HTML page.")]
Export = Annotated[Path | None, Option(help="Also write CSV, LaTeX and figures to this folder.")]
Figures = Annotated[str, Option(help="The format of exported figures: pdf or png.")]


def split_commas(groups: list[str] | None) -> list[str]:
    """The values of an option that is repeated, or holds several with commas between."""
    return [value.strip() for group in groups or () for value in group.split(",")]


def assignments(pairs: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"--set takes key=value, not {pair!r}.")
        if key in values:
            raise InputError(f"--set gives {key} twice.")
        values[key] = value
    return values


def read_settings(config: Path | None, pairs: list[str] | None = None) -> dict[str, Any]:
    return (read_toml(config) if config else {}) | assignments(pairs)
