"""Protocols as data: who trains, which walks are enrolled, and which are asked about."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.files import PathLike, read_text


@dataclass(frozen=True)
class Protocol:
    """How to divide a data set. Walks are named by patterns such as ``nm-0[1-4]`` or ``bg-*``.

    Attributes:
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


def find_protocol(protocol: PathLike | Protocol) -> Protocol:
    """A protocol by its name, or from the path of a ``.toml`` file."""
    if isinstance(protocol, Protocol):
        return protocol
    if str(protocol).lower().endswith(".json"):
        raise InputError(
            f"{protocol} is JSON, and a protocol is a .toml file. From an OpenGait partition, copy "
            'the list TRAIN_SET as train_subjects = ["001", "002"] and TEST_SET as test_subjects, '
            "and add the gallery and probes (docs/protocols.md)."
        )
    if isinstance(protocol, Path) or str(protocol).lower().endswith(".toml"):
        return _read(Path(protocol).expanduser())
    check_choice("protocol", protocol, PROTOCOLS)
    return PROTOCOLS[str(protocol)]


def _read(file: Path) -> Protocol:
    try:
        text = read_text(file)
        table = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"the protocol {file} cannot be read: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = (text.split("\n")[int(place[1]) - 1] if place else text.split("\n")[-1]).strip()
        raise InputError(
            f"{file} is not valid TOML: {error}, in {line[:60]!r}. Each line is key = value, and "
            'ids and walks go in straight quotes, as in train_subjects = "001-074".'
        ) from error
    try:
        for key in table:
            check_choice("key", key, _KEYS)
        values: dict[str, Any] = {"name": file.stem}
        values |= {key: _KEYS[key](key, value) for key, value in table.items()}
        protocol = Protocol(**values)
        if protocol.division == "walks" and not protocol.across and "gallery" not in table:
            raise InputError('it needs the walks to enrol, such as gallery = ["nm-01"].')
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    return protocol


def _wrong(key: str, value: Any, wanted: str) -> InputError:
    return InputError(f"{key} must be {wanted}, not {value!r:.60}.")


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _wrong(key, value, "text in quotes")
    return value.strip()


def _flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise _wrong(key, value, "true or false, without quotes")
    return value


def _count(key: str, value: Any) -> int:
    if type(value) is not int:
        raise _wrong(key, value, "a whole number, without quotes")
    return value


def _texts(key: str, value: Any, example: str) -> tuple[str, ...]:
    parts = value if isinstance(value, list) else [value]
    if not parts or not all(isinstance(part, str) and part.strip() for part in parts):
        raise _wrong(key, value, f"text in quotes, or a list of that, such as {example}")
    return tuple(part.strip() for part in parts)


def _patterns(key: str, value: Any) -> tuple[str, ...]:
    return _texts(key, value, '["nm-01", "bg-*"]')


def _subjects(key: str, value: Any) -> str:
    return ",".join(_texts(key, value, '["001-074", "080"]'))


def _probes(key: str, value: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, dict) or not value or "" in value:
        raise _wrong(key, value, 'a table of named sets, such as { bag = ["bg-*"] }')
    if misplaced := sorted(value.keys() & _KEYS.keys()):
        raise InputError(f"{misplaced[0]} would be a probe set here. Move it above [probes].")
    return {name: _patterns(f"{key}.{name}", patterns) for name, patterns in value.items()}


_KEYS: dict[str, Any] = {
    "name": _text,
    "gallery": _patterns,
    "probes": _probes,
    "division": _text,
    "across": _text,
    "diagonal": _flag,
    "open_set": _flag,
    "train_subjects": _subjects,
    "test_subjects": _subjects,
    "folds": _count,
    "tuned_on": _subjects,
}
