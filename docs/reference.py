"""Write docs/api.md from the docstrings of the public names: ``python -m docs.reference``."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
PACKAGES = ("", ".data", ".methods", ".features", ".evaluation", ".gallery", ".diagnostics")
PACKAGES += (".ops", ".models")
INTRODUCTION = """# API reference

This page is generated from the docstrings. Each example runs as it is, in an empty folder.
[Python](python.md) is the guide."""


def public_names() -> Iterator[tuple[str, str, Any]]:
    """The package, name and object of each public function and class, where it is first found."""
    seen = []
    for suffix in PACKAGES:
        package = import_module(f"gaittorch{suffix}")
        for name in package.__all__:
            value = getattr(package, name)
            if (inspect.isclass(value) or inspect.isfunction(value)) and value not in seen:
                seen.append(value)
                yield package.__name__, name, value


def members_of(kind: type) -> Iterator[tuple[str, Any]]:
    """The public methods and properties that gaittorch gives a class, or a private base of it."""
    public = [value for *_, value in public_names()]
    own = [base for base in kind.__mro__ if base.__module__.startswith("gaittorch")]
    members = {}
    for base in reversed([kind, *(base for base in own if base not in public)]):
        members |= {name: getattr(kind, name, None) for name in vars(base) if name[0] != "_"}
    for name, member in members.items():
        if inspect.isfunction(member) or isinstance(member, property | cached_property):
            yield name, member


def signature_of(name: str, value: Any) -> str:
    """Without the types, which would bury the names."""
    if not callable(value) or issubclass(value if inspect.isclass(value) else object, Exception):
        return name
    signature = inspect.signature(value)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def markdown_of(docstring: str) -> str:
    """Google-style sections become lists, and an example becomes a block of code."""
    description, *sections = re.split(r"^(\w+):\n", docstring, flags=re.MULTILINE)
    parts = [_inline(description)]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(body).strip()
        if title == "Example":
            parts.append(f"```pycon\n{body}\n```")
        elif title == "Returns":
            parts.append(f"**Returns:** {_inline(body)}")
        else:
            parts.append(re.sub(r"^(\w[\w, ]*):", r"- `\1`:", _inline(body), flags=re.MULTILINE))
    return "\n\n".join(parts)


def _inline(text: str) -> str:
    return re.sub(r":\w+:`", "`", text).replace("``", "`").strip()


def page() -> str:
    parts, heading = [INTRODUCTION], ""
    for package, name, value in public_names():
        if package != heading:
            parts.append(f"## {(heading := package)}")
        call = textwrap.fill(signature_of(name, value), 100, subsequent_indent="    ")
        parts += [f"### {name}", f"```text\n{call}\n```", markdown_of(inspect.getdoc(value) or "")]
        for member_name, member in members_of(value) if inspect.isclass(value) else ():
            text = markdown_of(inspect.getdoc(member) or "")
            parts.append(f"**`{name}.{signature_of(member_name, member)}`** {text}")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
