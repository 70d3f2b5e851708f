"""What to cut from JSON or JSON lines, so that it stays valid and the rest stays as it was written."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cuemark.prompt_cache.project import rarity
from cuemark.prompt_cache.project.handles import Cut
from cuemark.prompt_cache.project.selection import Selection
from cuemark.prompt_cache.project.text_cuts import text_cuts

_LONG_VALUE = 800  # a shorter one is kept whole or not at all
_MAX_DEPTH = 24  # each level reads its text again
_MIN_ITEMS = 4
_MIN_KEYS = 24  # an object with fewer is a record, unless all its values are records
_MIN_RECORDS = 8
_DECODER = json.JSONDecoder(parse_int=float)
_BETWEEN = re.compile(r"[\s,:\ufeff]*")
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")


@dataclass(frozen=True, slots=True)
class _Value:
    start: int
    end: int
    data: Any


def _values(text: str, start: int, end: int) -> Iterator[_Value]:
    """The values between two positions. An object's keys count as values."""
    while (between := _BETWEEN.match(text, start, end)) and (start := between.end()) < end:
        data, stop = _DECODER.raw_decode(text, start)
        yield _Value(start, stop, data)
        start = stop


def cuts_in(text: str, depth: int = 0) -> Iterator[Cut]:
    """The cuts in any text, in order."""
    try:
        is_json = text.lstrip("\ufeff \t\r\n").startswith(("{", "[", '"'))
        values = list(_values(text, 0, len(text))) if is_json else []
    except ValueError:
        values = []
    if len(values) == 1:
        return _inside(text, values[0], depth)
    if values and not any(isinstance(value.data, str) for value in values):
        return _in_table(text, values, values, [value.data for value in values], "item", depth)
    return text_cuts(text)


def _inside(text: str, value: _Value, depth: int) -> Iterator[Cut]:
    if depth > _MAX_DEPTH or (depth and value.end - value.start < _LONG_VALUE):
        return
    if isinstance(value.data, str):
        yield from _in_string(text, value, depth)
    elif isinstance(value.data, list | dict):
        parts = list(_values(text, value.start + 1, value.end - 1))
        is_array = isinstance(value.data, list)
        firsts, items = (parts, parts) if is_array else (parts[::2], parts[1::2])
        holds_records = len(items) >= _MIN_RECORDS and all(isinstance(item.data, dict) for item in items)
        if is_array and len(items) >= _MIN_ITEMS:
            yield from _in_table(text, items, items, [item.data for item in items], "item", depth)
        elif len(items) >= _MIN_KEYS or holds_records:
            rows = [{"key": key.data, "value": item.data} for key, item in zip(firsts, items, strict=True)]
            yield from _in_table(text, firsts, items, rows, "key", depth)
        else:
            for item in items:
                yield from _inside(text, item, depth + 1)


def _in_table(
    text: str, firsts: Sequence[_Value], items: Sequence[_Value], rows: Sequence[Any], unit: str, depth: int
) -> Iterator[Cut]:
    """Each row runs from one of `firsts`, which is its key if it has one, to the end of one of `items`."""
    starts = [*(first.start for first in firsts), items[-1].end]
    sizes = [starts[at + 1] - starts[at] for at in range(len(items))]
    selection = Selection([min(size, _LONG_VALUE + size // 10) for size in sizes])  # a long row is cut too
    selection.keep_rare(rarity.of_rows(rows), sum(sizes))
    position = 0
    for gap in [*selection.gaps(), range(len(items), len(items))]:
        for item in items[position : gap.start]:
            yield from _inside(text, item, depth + 1)
        if gap:
            after = '":null' if unit == "key" else '"'
            yield Cut(starts[gap.start], items[gap[-1]].end, len(gap), unit, before='"', after=after)
        position = gap.stop


def _in_string(text: str, value: _Value, depth: int) -> Iterator[Cut]:
    """The cuts in the string's own text, moved to where that is written with escapes."""
    first = value.start + 1
    escaped_at, longer_by = [], [0]
    for escape in _ESCAPE.finditer(text, first, value.end - 1):
        escaped_at.append(escape.start() - first - longer_by[-1])
        longer_by.append(longer_by[-1] + len(escape[0]) - 1)
    for cut in cuts_in(value.data, depth + 1):
        yield replace(
            cut,
            start=first + cut.start + longer_by[bisect_left(escaped_at, cut.start)],
            end=first + cut.end + longer_by[bisect_left(escaped_at, cut.end)],
            before=json.dumps(cut.before)[1:-1],
            after=json.dumps(cut.after)[1:-1],
            in_string=True,
        )
