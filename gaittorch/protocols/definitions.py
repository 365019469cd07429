"""Protocols as data: who trains, which walks are enrolled, and which are asked about."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from gaittorch.runtime.errors import InputError, check_choice


@dataclass(frozen=True)
class Protocol:
    """How to divide a data set. Walks are named by patterns such as ``nm-0[1-4]`` or ``bg-*``.

    Attributes:
        name: What results call it.
        gallery: The walks that are enrolled.
        probes: The walks of each probe set.
        division: ``walks`` follows ``gallery`` and ``probes``. The others divide the walks that
            ``gallery`` names by themselves.
        across: Score each ``view``'s or ``condition``'s gallery on the probes of the others. By
            default, each view's gallery meets the probes of that view.
        diagonal: With ``across``, also score it on its own.
        open_set: Leave every second test person out of the gallery.
        train_subjects: Who ``fit`` sees. Without them or ``folds``, it sees the gallery.
        test_subjects: Who is enrolled and probed. By default, everyone who does not train.
        folds: Deal the test subjects into this many groups. Each is tested, as the rest train.
        tuned_on: The subjects on whom the methods' defaults were chosen.

    Example:
        >>> import gaittorch
        >>> data = gaittorch.data.write_synthetic("data", people=4)
        >>> coats = gaittorch.evaluation.Protocol("coats", ("nm-*",), {"cl": ("cl-*",)})
        >>> list(gaittorch.evaluate(data, "gei-nn", coats).rank1)
        ['cl']
    """

    name: str
    gallery: tuple[str, ...] = ("*",)
    probes: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: {"all": ("*",)})
    division: Literal["walks", "leave-one-out", "holdout"] = "walks"
    across: Literal["view", "condition"] | None = None
    diagonal: bool = False
    open_set: bool = False
    train_subjects: str | None = None
    test_subjects: str | None = None
    folds: int = 1
    tuned_on: str | None = None

    def __post_init__(self) -> None:
        check_choice("division", self.division, ("walks", "leave-one-out", "holdout"))
        if self.across is not None:
            check_choice("across", self.across, ("view", "condition"))
        if any(isinstance(side, str) for side in (self.gallery, *self.probes.values())):
            raise InputError('patterns go in a tuple, such as ("nm-*",) with its comma.')
        if self.folds < 1 or (self.across and self.division != "walks"):
            raise InputError("folds must be 1 or more, and across needs the division walks.")
        if not self.probes or "" in self.probes:
            raise InputError('probes needs named sets, such as { bag = ["bg-*"] }.')
        if self.diagonal and not self.across:
            raise InputError('diagonal needs across, such as across = "view".')


_CASIA_B = Protocol(
    "casia-b-same-view",
    gallery=("nm-0[1-4]",),
    probes={"nm": ("nm-0[56]",), "bg": ("bg-*",), "cl": ("cl-*",)},
    tuned_on="001-074",
)
_CASIA_B_ACROSS = replace(_CASIA_B, across="view")

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        _CASIA_B,
        *(
            replace(
                _CASIA_B_ACROSS,
                name=f"casia-b-cross-view{variant}",
                train_subjects=f"001-{last:03d}",
                test_subjects=f"{last + 1:03d}-124",
            )
            for variant, last in (("", 74), ("-mt", 62), ("-st", 24))
        ),
        replace(_CASIA_B_ACROSS, name="casia-b-open-set", train_subjects="001-074", open_set=True),
        replace(_CASIA_B_ACROSS, name="casia-b-validation", test_subjects="001-074", folds=3),
        Protocol(
            "casia-c-mixed-speed",
            gallery=("fn-0[0-2]", "fs-00", "fq-00"),
            probes={"fn": ("fn-03",), "fs": ("fs-01",), "fq": ("fq-01",), "fb": ("fb-*",)},
            tuned_on="001-015",
        ),
        Protocol(
            "casia-c-cross-speed",
            gallery=("fn-0[0-2]",),
            probes={"fn": ("fn-03",), "fs": ("fs-*",), "fq": ("fq-*",), "fb": ("fb-*",)},
            tuned_on="001-015",
        ),
        Protocol(
            "ou-treadmill-a",
            ("*-gallery",),
            {"all": ("*-probe",)},
            across="condition",
            diagonal=True,
        ),
        Protocol("ou-lp", ("gallery",), {"all": ("probe",)}, across="view", diagonal=True),
        Protocol(
            "ou-mvlp",
            ("01",),
            {"all": ("00",)},
            across="view",
            train_subjects="00001-10305/2",
            test_subjects="00002-10306/2,10307",
        ),
        Protocol("mobo", across="condition"),
        Protocol("kth-clothes", gallery=("d1",), probes={"d3": ("d3",), "d4": ("d4",)}),
        Protocol("leave-one-out", division="leave-one-out"),
        Protocol("holdout", division="holdout"),
    )
}
