"""When two spellings are one person's name."""

import unicodedata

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


def subject_key(name: str) -> str:
    """The same, and a number may also lack its leading zeros, as after a spreadsheet."""
    key = name_key(name)
    return str(int(key)) if is_number(key) else key
