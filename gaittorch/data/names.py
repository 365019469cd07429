"""When two spellings are one person's name."""

import unicodedata
from collections.abc import Iterable

from gaittorch.data.records import is_number


def name_key(name: str) -> str:
    r"""What spellings of a name share when they differ in case, spacing or Unicode form.

    >>> name_key(" Jose\u0301  LEE") == name_key("José Lee")
    True
    """
    # Unicode's caseless match: folding can undo a normal form, so it is taken on both sides.
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())
    # Format characters, such as a zero-width space or a direction mark, come along with pasting.
    seen = "".join(letter for letter in folded if unicodedata.category(letter) != "Cf")
    return " ".join(seen.split())


def usual_spellings(names: Iterable[str]) -> list[str]:
    """Each name as the first with its :func:`name_key` is spelt, composed and singly spaced.

    >>> usual_spellings(["Ann  Lee", "Bo", "ann lee"])
    ['Ann Lee', 'Bo', 'Ann Lee']
    """
    names = list(names)
    by_key: dict[str, str] = {}
    usual = {
        name: by_key.setdefault(
            name_key(name), unicodedata.normalize("NFC", " ".join(name.split()))
        )
        for name in dict.fromkeys(names)
    }
    return [usual[name] for name in names]


def subject_key(name: str) -> str:
    """The same, and a number may also lack its leading zeros, as after a spreadsheet."""
    key = name_key(name)
    return str(int(key)) if is_number(key) else key
