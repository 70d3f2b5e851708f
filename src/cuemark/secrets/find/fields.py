"""Hiding a JSON field that `redact` names, whatever its type.

What takes its place has the same type, since an SDK must still parse a response. In a response an object
keeps its members for that reason too. In a request it does not, so that it leaves the key altogether.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from cuemark.secrets import names

_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"(\s*+:\s*+)?', re.S)
_MEMBER_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]*\d{0,3}[A-Za-z_]*")  # any other is data, as an address is
_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_KEYWORDS = {"type", "title", "description", "format", "enum", "pattern", "minimum", "maximum", "items"}


def _is_schema(value: Any) -> bool:
    """A tool's description of the field holds none of its values, and counts in the key."""
    return isinstance(value, dict) and value.get("type") in _TYPES and value.keys() <= _KEYWORDS


Hider = Callable[[str | int], Any]


def _blank(value: Any, hide: Hider) -> Any:
    if isinstance(value, dict):
        blanked = {name: _blank(item, hide) for name, item in value.items()}
        return {name: item for name, item in blanked.items() if _MEMBER_NAME.fullmatch(name)}
    if isinstance(value, list):
        return [_blank(item, hide) for item in value]
    if type(value) in (str, int):
        return value and hide(value)
    return None if value is None else type(value)()


def _in_place_of(value: Any, hide: Hider, *, is_sent: bool) -> Any:
    blank = _blank(value, hide)
    is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return type(value)() if is_sent and isinstance(value, dict | list) and not is_texts else blank


def hidden(text: str, fields: Collection[str], hide: Hider, *, is_sent: bool) -> str:
    """JSON text without the values of `fields`, and otherwise as it was. `hide` gets their texts and ints."""
    parts, done, at = [], 0, 0
    while found := _STRING.search(text, at):
        start, at, new = found.end(), found.end(), None
        with suppress(ValueError, RecursionError):  # it was no JSON after all, or is too deep to count as any
            if found[2] and names.is_among(json.loads(f'"{found[1]}"'), fields):
                old, end = json.JSONDecoder().raw_decode(text, start)
                if not _is_schema(old):
                    new, at = _in_place_of(old, hide, is_sent=is_sent), end
            elif not found[2] and found[1].startswith(("{", "[")):  # such as a tool call's arguments
                json.loads(old := json.loads(found[0]))
                start, new = found.start(), hidden(old, fields, hide, is_sent=is_sent)
        if new is not None and new != old:
            parts += [text[done:start], json.dumps(new)]
            done = at
    return "".join([*parts, text[done:]])
