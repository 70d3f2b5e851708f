"""The names and values in XML, HTML, connection strings and plain text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

# "loose" may as well be source code, as in `password=password`.
Form = Literal["element", "pair", "quoted", "loose"]

_NAME = r"(?P<name>[A-Za-z_][\w.-]{0,63}+)"
_CONTENT = r"\s*+(?:<!\[CDATA\[)?(?P<value>[^<>]*[^<>\s\]])(?:\]\]>)?\s*+</"
_LABEL = rf"""\b(?i:name|key)=["']{_NAME}["']"""
_PATTERNS: tuple[tuple[Form, re.Pattern[str]], ...] = (
    ("element", re.compile(rf"<(?:\w++:)?{_NAME}(?:\s[^<>]*+)?>{_CONTENT}")),
    (
        "pair",
        re.compile(rf"{_LABEL}[^<>]{{0,200}}+(?<!/)>{_CONTENT}(?i:entry|prop|param|setting|item|str|field)"),
    ),
    ("pair", re.compile(rf"<(?i:name|key)>{_NAME}</\w++>(?:\s*+<(?i:value|string)>){{1,2}}{_CONTENT}")),
    ("loose", re.compile(rf"""{_LABEL}\s++(?:value|content)=["'](?P<value>[^"'<>]++)""")),
    ("quoted", re.compile(rf"""(?<![\w.-]){_NAME}["']?[ \t]*+[=:][ \t]*+(["'])(?P<value>[^"'<>\n]++)\2""")),
    (
        "loose",
        re.compile(rf"""(?<![\w.-]){_NAME}(?:=|: )(?=(?P<value>[^\s"'<>&;,]{{1,4096}}+)(?:[\r\n&;"']|$))"""),
    ),
)
# A whole text such as `DB_PASSWORD=a` or `Server=a;User Id=b;Password=c`.
_SETTINGS = re.compile(r"[\w.-]++=[^;\s]*+|(?:[\w. -]++=[^;\n]*+;)++(?:[\w. -]++=[^;\n]*+)?")
_SETTING = re.compile(r"""(?:^|;) *+(?P<name>[\w. -]++)=(?P<value>[^;"'][^;]*+)""")


@dataclass(frozen=True, slots=True)
class Named:
    form: Form
    name: str
    value: str
    start: int
    end: int


def named_values(text: str) -> Iterator[Named]:
    """They may overlap."""
    patterns = list(_PATTERNS)
    if _SETTINGS.fullmatch(text):
        patterns.append(("pair", _SETTING))
    for form, pattern in patterns:
        for match in pattern.finditer(text):
            yield Named(form, match["name"], match["value"], *match.span("value"))
