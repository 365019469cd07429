"""Names from users' data, kept as plain text in each format that would give them a meaning."""

import re

from gaittorch.runtime.text import UNSHOWABLE, escaped_bytes, visible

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


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{visible(text)}" if is_formula else visible(text)


def for_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", visible(text).translate(_LATEX))  # Two would make a dash.


def for_shell(command: str) -> str:
    """A command from ``shlex.join``, with what a page cannot show written in ``$'...'``."""
    return re.sub(f"[{UNSHOWABLE}]+", lambda match: f"'$'{escaped_bytes(match[0])}''", command)
