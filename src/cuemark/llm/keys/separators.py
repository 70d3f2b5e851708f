"""The separators of a path that stands in a text, where each level of JSON doubles a backslash.

Nothing marks where such a path ends, so it is read only as far as it surely goes. A space ends it, and so
does a backslash that is not spelled like the one after its drive, such as that of an escaped line break.
"""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from cuemark.wire.patterns import lazy

_DRIVE = lazy(r"[A-Za-z]:(?=[\\/])(?P<backslashes>\\++(?!/))?")
_STRING = lazy(r'"(?:[^"\\\n]|\\.)*+"?')


def is_of_windows(path: str) -> bool:
    return bool(_DRIVE.match(path))


def used_in(spelling: str) -> str:
    """How this spelling of a path writes a separator: as a slash, or as some backslashes."""
    drive = _DRIVE.match(spelling)
    if not drive or not (run := drive["backslashes"]):
        return "/"
    levels = len(run).bit_length() - 1  # the rest of the run escapes the first letter of a name
    return run[: 1 << levels]


def unescaped(spelling: str) -> str:
    """The path that is spelled so."""
    separator = used_in(spelling)
    parts = [spelling] if separator == "/" else spelling.split(separator)
    return "\\".join(_with_letters(re.sub(r"\\+/", "/", part)) for part in parts)


def _with_letters(text: str) -> str:
    halves = re.sub(r"\\+u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), text)
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # an emoji has two escapes


@lru_cache(maxsize=8)
def _step(separator: str) -> re.Pattern[str]:
    """A pattern for one separator and the name after it."""
    escape = r"\\+" if separator == "/" else rf"(?!{re.escape(separator)})\\+"
    letter = rf"(?:[\w.@+~*-]|[^\x00-\x7f]|{escape}u[0-9a-fA-F]{{4}})"
    name = rf"(?:{letter}|\[{letter}*\]|\({letter}*\))*"
    return re.compile(rf"(?P<separator>{re.escape(separator)}|\\*/)(?P<name>{name})", re.ASCII)


def _has_punctuation(name: str) -> bool:
    """Whether a space or a mark from outside ASCII ends the path within `name`."""
    with suppress(UnicodeError):  # a body is searched as Latin-1
        name = name.encode("latin-1").decode()
    return any(not one.isascii() and unicodedata.category(one)[0] in "PZ" for one in _with_letters(name))


def below(text: str, at: int, end: int, separator: str) -> Iterator[tuple[int, int]]:
    """The spans of the separators in the rest of a path, which starts at `at` and stops by `end`."""
    while step := _step(separator).match(text, at, end):
        yield step.span("separator")
        if _has_punctuation(step["name"]):
            return
        at = step.end()


def for_windows(text: str, at: int) -> str:
    """The separator for a Windows path that is put at `at`: a backslash, with the escapes that it needs.

    Between quotes that are not JSON's, as in code, the escapes are unknown. There it is a slash, which
    Windows takes too.
    """
    string = next((one for one in _STRING.finditer(text) if one.start() < at < one.end()), None)
    if string is None:
        return "/" if text.endswith(("'", '"'), 0, at) else "\\"
    try:
        json.loads(text)
        value, before = json.loads(string[0]), json.loads(text[string.start() : at] + '"')
    except (ValueError, RecursionError):
        return "/"
    return for_windows(value, len(before)).replace("\\", "\\\\")
