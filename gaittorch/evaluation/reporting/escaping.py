"""Names from users' data, kept as plain text in each format that would give them a meaning."""

import re

# Controls, marks that reorder text, and the surrogates that stand for bytes which are not UTF-8.
_UNSHOWABLE = "\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    # After the end of a row, a bracket or a star would be read as an argument of \\.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


def visible(text: str, *, lines: bool = False) -> str:
    r"""Text that any file can hold. Without ``lines``, it is on one line.

    >>> print(visible("caf\udce9\n"))
    caf\xe9\x0a
    """
    return re.sub(f"[{_UNSHOWABLE}]" + "|\n" * (not lines), lambda match: _bytes(match[0]), text)


def _bytes(text: str) -> str:
    try:
        raw = text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # Windows allows half of a surrogate pair in a name.
        raw = text.encode(errors="surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in raw)


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + visible(text)


def for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", visible(text).translate(_LATEX))  # Two would make a dash.


def for_shell(command: str) -> str:
    """A command from ``shlex.join``, with what a page cannot show written in ``$'...'``."""
    return re.sub(f"[{_UNSHOWABLE}]+", lambda match: f"'$'{_bytes(match[0])}''", command)
