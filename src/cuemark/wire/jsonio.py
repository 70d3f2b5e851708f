"""JSON that loses nothing.

orjson does the work. It rounds integers over 64 bits and refuses NaN and lone surrogates, so the
standard library takes the documents that hold those.
"""

from __future__ import annotations

import json
import math
from typing import Any

import orjson

from cuemark.errors import CassetteError

_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19


class _NonFinite(float):
    """orjson writes a plain NaN as `null`, but refuses a subclass."""


def _float(text: str) -> float:
    value = float(text)
    return value if math.isfinite(value) else _NonFinite(value)


def parse(data: bytes) -> Any:
    """Return the document in `data`, or None if it is not JSON."""
    if _LONG_NUMBER not in data.translate(_DIGITS_AS_ZERO):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    try:
        return json.loads(data.decode(), parse_float=_float, parse_constant=_float)
    except (ValueError, RecursionError):
        return None


def dump(value: Any, *, sort: bool = False) -> bytes:
    """Write a document that `parse` gave, without whitespace."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort else None)
    except orjson.JSONEncodeError as error:
        if "Recursion limit" in str(error):
            raise CassetteError("A JSON body is nested deeper than the limit of 250 levels.") from None
        return json.dumps(value, sort_keys=sort, separators=(",", ":")).encode()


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
