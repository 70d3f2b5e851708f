"""JSON that loses nothing.

orjson does the work. It rounds integers over 64 bits and refuses NaN and lone surrogates, so the
standard library takes the documents that hold those.

Nesting has a limit, past which `dump` refuses. `parse` may leave out what is far past it, so the upper
levels of any document can be read, but one that has lost something can never be keyed or stored as JSON.
"""

from __future__ import annotations

import json
import math
import re
import sys
from contextlib import suppress
from typing import Any

import orjson

from cuemark.errors import CassetteError
from cuemark.wire.patterns import lazy

_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19
_LARGE_BYTES = 1 << 20
MAX_DEPTH = 250  # orjson writes a few levels more
PAST_THE_LIMIT = f"nested deeper than the limit of {MAX_DEPTH} levels"
_CUT_DEPTH = 300
_SAFE_RECURSION_LIMIT = 5000  # an app may raise it so far that the standard parser overflows the stack
TOKEN = lazy(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.S)  # a string or a bracket


class _NonFinite(float):
    """orjson writes a plain NaN as `null`, but refuses a subclass."""


def _float(text: str) -> float:
    value = float(text)
    return value if math.isfinite(value) else _NonFinite(value)


def _is_mostly_long_strings(data: bytes) -> bool:
    """Such as images. orjson reserves twelve times their size, and reads them no faster."""
    return len(data) > _LARGE_BYTES and (sample := data[::251]).count(b",") < len(sample) // 1000


def _cut(data: bytes) -> bytes:
    """`data` with the arrays and objects at `_CUT_DEPTH` left empty."""
    kept, start, depth = [], 0, 0
    for token in TOKEN.finditer(data):
        if token[0] in b"[{":
            depth += 1
            if depth == _CUT_DEPTH:
                kept.append(data[start : token.end()])
        elif token[0] in b"]}":
            if depth == _CUT_DEPTH:
                start = token.start()
            depth -= 1
    return b"".join([*kept, data[start:] if depth < _CUT_DEPTH else b""])


def _parse_slowly(data: bytes) -> Any:
    return json.loads(data.decode(), parse_float=_float, parse_constant=_float)


def parse(data: bytes) -> Any:
    """Return the document in `data`, or None if it is not JSON."""
    if not _is_mostly_long_strings(data) and _LONG_NUMBER not in data.translate(_DIGITS_AS_ZERO):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    try:
        if sys.getrecursionlimit() <= _SAFE_RECURSION_LIMIT:
            with suppress(RecursionError):
                return _parse_slowly(data)
        return _parse_slowly(_cut(data))
    except (ValueError, RecursionError):
        return None


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for parent in level
            if isinstance(parent, dict | list | tuple)
            for item in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return False
    return any(isinstance(item, dict | list | tuple) for item in level)


def dump(value: Any, *, sort: bool = False) -> bytes:
    """Write a document that `parse` gave, without whitespace."""
    try:
        # A copy, since orjson's own result keeps all the room that it reserved: 4 kB, or ten times its size.
        return bytes(memoryview(orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort else None)))
    except orjson.JSONEncodeError as error:
        if "Recursion limit" in str(error) or is_too_deep(value):
            raise CassetteError(f"A JSON body is {PAST_THE_LIMIT}.") from None
        return json.dumps(value, sort_keys=sort, separators=(",", ":")).encode()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dump(value).decode()


def dig(value: Any, *path: str | int) -> Any:
    """Follow `path` into a document. None if any step is missing or of another type."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in `value` if it is a list, otherwise none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
