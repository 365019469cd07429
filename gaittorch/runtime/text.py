"""Text from users' data, in a form that cannot steer a terminal or break a file."""

import re

# Controls, marks that reorder text or break its line, and the surrogates that stand for bytes
# which are not UTF-8.
UNSHOWABLE = (
    "\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
    "\ud800-\udfff\ufffe\uffff"
)


def visible(text: str, *, lines: bool = False) -> str:
    r"""Text that any file or terminal can hold. Without ``lines``, it is on one line.

    >>> print(visible("caf\udce9\n"))
    caf\xe9\x0a
    """
    pattern = f"[{UNSHOWABLE}]" if lines else f"[{UNSHOWABLE}\n]"
    return re.sub(pattern, lambda match: escaped_bytes(match[0]), text)


def escaped_bytes(text: str) -> str:
    r"""Each byte of ``text``, written as in ``\x1b``."""
    try:
        raw = text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # Windows allows half of a surrogate pair in a name.
        raw = text.encode(errors="surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in raw)
