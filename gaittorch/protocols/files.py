"""Finding a protocol by its name, or reading a user's own from TOML."""

from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec

from gaittorch.protocols.definitions import PROTOCOLS, Protocol
from gaittorch.runtime.errors import InputError, check_choice
from gaittorch.runtime.files import PathLike, read_toml

_SUBJECTS = 'text in quotes, or a list of that, such as "001-074"'
_WANTED = {
    "name": "text in quotes",
    "gallery": 'text in quotes, or a list of that, such as ["nm-01", "bg-*"]',
    "probes": 'a table of named sets, such as { bag = ["bg-*"] }',
    "division": '"walks", "holdout" or "leave-one-out"',
    "across": '"view" or "condition"',
    "diagonal": "true or false, without quotes",
    "open_set": "true or false, without quotes",
    "train_subjects": _SUBJECTS,
    "test_subjects": _SUBJECTS,
    "folds": "a whole number, without quotes",
    "tuned_on": _SUBJECTS,
}
_ADVICE = 'Each line is key = value, with ids and walks in straight quotes, as in "001-074".'

_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
_Texts = _Text | Annotated[list[_Text], msgspec.Meta(min_length=1)]


def find_protocol(protocol: PathLike | Protocol) -> Protocol:
    """A protocol by its name, or from the path of a ``.toml`` file."""
    if isinstance(protocol, Protocol):
        return protocol
    file = Path(protocol).expanduser()
    if file.suffix.lower() == ".json":
        raise InputError(
            f"{protocol} is JSON, and a protocol is a .toml file. From an OpenGait partition, copy "
            'the list TRAIN_SET as train_subjects = ["001", "002"] and TEST_SET as test_subjects, '
            "and add the gallery and probes (docs/protocols.md)."
        )
    if not (isinstance(protocol, Path) or file.suffix.lower() == ".toml"):
        check_choice("protocol", protocol, PROTOCOLS)
        return PROTOCOLS[str(protocol)]
    table = {"name": file.stem} | read_toml(file, advice=_ADVICE)
    try:
        protocol = Protocol(**{key: _field(key, value) for key, value in table.items()})
        if protocol.division == "walks" and not protocol.across and "gallery" not in table:
            raise InputError('it needs the walks to enrol, such as gallery = ["nm-01"].')
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    return protocol


def _field(key: str, value: Any) -> Any:
    """In a file, one pattern may stand for a list of them, and a list for a text of subjects."""
    check_choice("key", key, _WANTED)
    try:
        if key == "probes":
            sets = msgspec.convert(value, dict[str, Any])
            if misplaced := sorted(sets.keys() & _WANTED.keys()):
                raise InputError(
                    f"{misplaced[0]} would be a probe set here. Move it above [probes]."
                )
            return {name: _texts(patterns) for name, patterns in sets.items()}
        if key == "gallery":
            return _texts(value)
        if _WANTED[key] == _SUBJECTS:
            return ",".join(_texts(value))
        return msgspec.convert(value, get_type_hints(Protocol)[key])
    except msgspec.ValidationError as error:
        raise InputError(f"{key} must be {_WANTED[key]}, not {value!r:.60}.") from error


def _texts(value: Any) -> tuple[str, ...]:
    texts = msgspec.convert(value, _Texts)
    return tuple(text.strip() for text in ([texts] if isinstance(texts, str) else texts))
