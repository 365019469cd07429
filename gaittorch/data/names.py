"""Comparing names: their order, and when two spellings are one person's."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 18


@lru_cache(maxsize=1 << 14)
def natural_key(text: str) -> tuple[str, ...]:
    """Sorts ``2`` before ``10``."""
    return tuple(part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", text))


@lru_cache(maxsize=1 << 14)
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
    usual: dict[str, str] = {}
    tidy = (unicodedata.normalize("NFC", " ".join(name.split())) for name in names)
    return [usual.setdefault(name_key(name), name) for name in tidy]


def subject_key(name: str) -> str:
    """Like :func:`name_key`, but also without the leading zeros that a spreadsheet drops."""
    key = name_key(name)
    return str(int(key)) if is_number(key) else key
