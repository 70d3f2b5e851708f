"""What to cut from an output.

JSON and JSON lines stay valid, and the rest of them stays as it was written. Any other text is cut as
a log, a diff, a stack trace, a listing or prose.
"""

from __future__ import annotations

import json
import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from cuemark.compress import rarity
from cuemark.compress.handles import Cut
from cuemark.compress.rarity import MAX_CHARS, Selection

_LONG_VALUE = 800  # a shorter one is kept whole or not at all
_MAX_DEPTH = 24  # each level reads its text again
_MIN_ITEMS = 4
_MIN_KEYS = 24  # an object with fewer is a record, unless all its values are records
_MIN_RECORDS = 8
_DECODER = json.JSONDecoder(parse_int=float)
_BETWEEN = re.compile(r"[\s,:\ufeff]*")
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")

_LONG_LINE = 1000
_PIECE = 300
_FRAMES = 3  # at each end of a stack trace
_MAX_CHANGED_CHARS = 48_000
_MIN_DEFINITIONS = 5
_LINES_PER_DEFINITION = 60
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
# Where a long line is split, best first: escaped line ends, records, sentences, clauses, fields.
_BREAKS = [re.compile(rf"(?<={end})") for end in (r"\\n", r"[})\]],", r"[.!?]\s|.。", r"[;|]", r"></", r",")]
_WORDS = re.compile(r".{1,100}\S{0,40}\s?", re.S)
_FRAME = re.compile(r"[^\W\d]:\d|line \d")
_DEFINITION = re.compile(
    r"\s{0,16}(?:\d+[\t:|→] *)?(?:(?:export|default|pub|public|private|protected|static|async) )*"
    r"(?:def|class|function|func|fn|interface|struct|enum|impl|trait) [\w(]"
)
_HUNK = re.compile(r"^@@+ -\d|^diff --git ", re.M)


@dataclass(frozen=True, slots=True)
class _JsonSpan:
    start: int
    end: int
    data: Any


def _values(text: str, start: int, end: int) -> Iterator[_JsonSpan]:
    """The values between two positions. An object's keys count as values."""
    while (between := _BETWEEN.match(text, start, end)) and (start := between.end()) < end:
        data, stop = _DECODER.raw_decode(text, start)
        yield _JsonSpan(start, stop, data)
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
    return _in_text(text)


def _inside(text: str, value: _JsonSpan, depth: int) -> Iterator[Cut]:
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
    text: str,
    firsts: Sequence[_JsonSpan],
    items: Sequence[_JsonSpan],
    rows: Sequence[Any],
    unit: str,
    depth: int,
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


def _in_string(text: str, value: _JsonSpan, depth: int) -> Iterator[Cut]:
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


def _split(line: str) -> Iterator[str]:
    if len(line) <= _LONG_LINE:
        yield line
        return
    splits = (pattern.split(line) for pattern in _BREAKS)
    for piece in next((pieces for pieces in splits if len(pieces) * _PIECE > len(line)), [line]):
        yield from _WORDS.findall(piece) if len(piece) > _LONG_LINE else filter(None, [piece])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _headings(lines: Sequence[str]) -> dict[int, int]:
    """For each indented line, the nearest one above it that is indented less."""
    headings: dict[int, int] = {}
    above: list[int] = []
    for at, line in enumerate(lines):
        if line.strip():
            while above and _indent(lines[above[-1]]) >= _indent(line):
                above.pop()
            if above:
                headings[at] = above[-1]
            above.append(at)
    return headings


def _select_lines(lines: Sequence[str]) -> Selection:
    found, headings = rarity.of_lines(lines), _headings(lines)
    under: dict[int, list[int]] = {}
    for at, heading in headings.items():
        under.setdefault(heading, []).append(at)
    # The frames under an exception count with it, though the same ones may stand under others.
    for heading in [at for at in under if found.scores[at] >= found.outstanding]:
        for at in under[heading][:_FRAMES] + under[heading][-_FRAMES:]:
            if _FRAME.search(lines[at]):
                found.scores[at] = max(found.scores[at], found.outstanding)
    selection = Selection([len(line) for line in lines], headings)
    total_chars = sum(map(len, lines))
    outline = [at for at, line in enumerate(lines) if _DEFINITION.match(line)]
    if len(outline) >= max(_MIN_DEFINITIONS, len(lines) / _LINES_PER_DEFINITION):  # source code
        selection.keep(outline, min(total_chars / 5, MAX_CHARS / 2))
    selection.keep_rare(found, total_chars)
    return selection


@dataclass(slots=True)
class _Diff:
    """Which lines are what. Those in no list are context. `others` are headers, and text around the diff."""

    files: list[int] = field(default_factory=list)
    changes: list[int] = field(default_factory=list)
    others: list[int] = field(default_factory=list)
    headings: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, lines: Sequence[str]) -> _Diff:
        diff, hunk = cls(), None
        for at, line in enumerate(lines):
            if at and not lines[at - 1].endswith(("\n", "\r")):  # the rest of a long line
                if diff.changes[-1:] == [at - 1]:
                    diff.changes.append(at)
            elif line.startswith("diff ") or (_names_old_file(lines, at) and (hunk or not diff.files)):
                diff.files.append(at)
                hunk = None
            elif line.startswith("@@"):
                hunk = at
                if diff.files:
                    diff.headings[at] = diff.files[-1]
            elif hunk is not None and line[0] in "+-":
                diff.changes.append(at)
                diff.headings[at] = hunk
            elif hunk is None or line[0] not in " \r\n":
                diff.others.append(at)
        return diff


def _select_changes(lines: Sequence[str]) -> Selection:
    """Every changed line, under its file and hunk. But changes that repeat give way to one that does not."""
    diff, scores = _Diff.of(lines), [0.0] * len(lines)
    for group in (diff.changes, diff.others):
        for at, score in zip(group, rarity.of_lines([lines[at] for at in group]).scores, strict=True):
            scores[at] = score * len(lines) / len(group)
    found = rarity.Rarity(scores, [""] * len(lines))
    repeats = rarity.is_repetitive([lines[at] for at in diff.changes])
    selection = Selection([len(line) for line in lines], diff.headings)
    if not (repeats and any(scores[at] >= found.outstanding for at in diff.changes)):
        wanted = diff.changes + [at for at in diff.others if scores[at] >= found.outstanding]
        limit_chars = MAX_CHARS if repeats else _MAX_CHANGED_CHARS
        all_fit = sum(len(lines[at]) for at in wanted) <= limit_chars
        selection.keep(diff.files, MAX_CHARS / 4)
        selection.keep(sorted(wanted, key=lambda at: -scores[at]), math.inf if all_fit else limit_chars)
    selection.keep_rare(found, sum(map(len, lines)), diff.changes[:2] + diff.files)
    return selection


def _names_old_file(lines: Sequence[str], at: int) -> bool:
    return lines[at].startswith("--- ") and at + 1 < len(lines) and lines[at + 1].startswith("+++ ")


def _in_text(text: str) -> Iterator[Cut]:
    pieces = [piece for line in _LINE.findall(text) for piece in _split(line)]
    if not pieces:
        return
    starts = [0, *accumulate(map(len, pieces))]
    selection = _select_changes(pieces) if _HUNK.search(text) else _select_lines(pieces)
    for gap in selection.gaps():
        start, end = starts[gap.start], starts[gap.stop]
        removed = text[start:end]
        if (not start or text[start - 1] in "\r\n") and (end == len(text) or removed[-1] in "\r\n"):
            # The last line end stays, so that the note has a line of its own.
            length = len(removed.removesuffix("\n").removesuffix("\r"))
            yield Cut(start, start + length, len(_LINE.findall(removed)), "line")
        else:
            length = len(removed.removesuffix(" "))
            yield Cut(start, start + length, length, "character")
