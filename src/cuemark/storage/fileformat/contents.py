"""The calls of a cassette file at one moment. Each is decoded only when it is asked for.

A change makes a new `StoredCalls`, which takes over the rows that stay. So the work on a call
(parsing, decoding, rendering, keying) is done once, however often the file around it changes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from cuemark.errors import CassetteError
from cuemark.storage.fileformat import document
from cuemark.storage.fileformat.call import (
    MALFORMED,
    Entry,
    context_of,
    decode,
    encode,
    encode_excuses,
    excuses_of,
)
from cuemark.storage.fileformat.grouping import Grouping, Groups, Labels
from cuemark.storage.fileformat.requests import Requests, StoredRequest
from cuemark.wire import jsonio
from cuemark.wire.messages import Context, Excuse, Recording
from cuemark.wire.patterns import lazy

T = TypeVar("T")

# orjson reserves twelve times the size of its input, so a larger file is parsed call by call.
_MAX_PARSED_AT_ONCE = 1 << 20
_MAX_MEMOS = 16
_REQUEST = attrgetter("request")

_HUNK = lazy(rb"^<{7} .*?\n(.*?)(?:^\|{7}.*?)?^={7}\r?\n(.*?)^>{7} [^\n]*\n?", re.M | re.S)
_TESTS = lazy(rb'"tests":\s*\[\r?\n(.*?)^\s*\]', re.M | re.S)
_NAME = lazy(rb'"(?:[^"\\\n]|\\.)*"')


@dataclass(slots=True, eq=False)
class Row:
    """One call. Its entry never changes."""

    entry: Entry
    request: StoredRequest
    text: bytes | None = None
    recording: Recording | None = None
    memo: dict[Hashable, Any] = field(default_factory=dict)
    context: Context | None = None

    @classmethod
    def of(cls, recording: Recording, tests: Sequence[str] = (), **more: Any) -> Row:
        """A call that no file has yet. Its request is encoded when it is written, one at a time."""
        entry = encode(replace(recording, source=None)) | more | {"tests": list(tests)}
        return cls(entry, StoredRequest(new=recording.request))

    @classmethod
    def read(cls, entry: Entry, text: bytes | None = None) -> Row:
        return cls(entry, StoredRequest(entry.get("request")), text)

    @property
    def tests(self) -> list[str]:
        return list(map(str, self.entry.get("tests", ())))

    def with_tests(self, tests: list[str]) -> Row:
        return Row(self.entry | {"tests": tests}, self.request)

    def with_excuse(self, excuse: Excuse) -> Row:
        """The same object if the row already has this excuse."""
        held = excuses_of(self.entry)
        if (excuses := excuse.among(held)) == held:
            return self
        entry = {name: value for name, value in self.entry.items() if name != "excuses"}
        return Row(entry | encode_excuses(excuses), self.request)

    def written(self, request: StoredRequest) -> Row:
        head = {name: v for name, v in self.entry.items() if name not in ("tests", "request", "response")}
        tail = {"tests": self.tests, "request": request.part}
        entry = head | {name: v for name, v in tail.items() if v} | {"response": self.entry["response"]}
        return Row(entry, request, document.render_call(entry), self.recording, self.memo)


def _remember(memo: dict[Hashable, T], name: Hashable, value: T) -> T:
    if len(memo) >= _MAX_MEMOS:
        memo.clear()
    memo[name] = value
    return value


def _parse(data: bytes, path: Path) -> list[Row]:
    if len(data) > _MAX_PARSED_AT_ONCE:
        with suppress(ValueError):
            return [Row.read(document.parse_call(text)) for text in document.split(data)]
    return list(map(Row.read, document.parse(data, path)))


class StoredCalls:
    """Made from a file's `data`, which is None if there is no file, or from `rows`. Threads can share one."""

    def __init__(
        self,
        path: Path,
        data: bytes | None,
        rows: list[Row] | None = None,
        earlier: StoredCalls | None = None,
    ) -> None:
        self.path, self._data = path, data
        self.rows = rows if rows is not None else [] if data is None else _parse(data, path)
        self.exists = data is not None or bool(rows)
        self._requests: Requests = (
            earlier._requests if earlier else Requests(path, [row.request for row in self.rows])
        )
        self._is_rendered = False  # whether each row has its text
        self._derived: dict[Hashable, list[Any]] = {}
        self._exact: tuple[int, dict[str, str]] = 0, {}  # of that many rows
        self._groupings: dict[Hashable, Grouping] = {}  # each is of these rows, or of their start
        self._outdated: dict[Hashable, Grouping] = {}  # of rows that have changed since
        if earlier and self.rows[: len(earlier.rows)] == earlier.rows:
            self._derived, self._exact = earlier._derived.copy(), earlier._exact
            self._groupings, self._outdated = earlier._outdated | earlier._groupings, earlier._outdated.copy()
        elif earlier:
            self._outdated = earlier._outdated | earlier._groupings

    @property
    def data(self) -> bytes | None:
        """The file's content."""
        if self._data is None and self.exists:
            self._data = document.join([row.text for row in self.rows if row.text])
        return self._data

    @cached_property
    def entries(self) -> list[Entry]:
        return [row.entry for row in self.rows]

    def keys_by_exact(self) -> Mapping[str, str]:
        count, known = self._exact
        if count < len(self.rows):
            new = self.rows[count:]
            known = known | {str(row.entry["exact"]): row.entry["key"] for row in new if "exact" in row.entry}
            self._exact = len(self.rows), known
        return known

    def _malformed(self, index: int, error: Exception) -> CassetteError:
        return document.bad_field(self.path, f"call {index}", error)

    def recording(self, index: int) -> Recording:
        row = self.rows[index]
        if row.recording is None:
            try:
                decoded = decode(row.entry, partial(self._requests.decoded, row.request, index), row.context)
            except MALFORMED as error:
                raise self._malformed(index, error) from None
            row.recording = decoded if row.recording is None else row.recording  # another thread's
        return row.recording

    def context(self, index: int) -> Context:
        row = self.rows[index]
        try:
            row.context = row.context or context_of(row.entry)
        except MALFORMED as error:
            raise self._malformed(index, error) from None
        return row.context

    def derived(self, name: Hashable, derive: Callable[[Recording], T]) -> Sequence[T]:
        """`derive` of each call. `name` identifies the function and all that its result depends on."""
        values = self._derived.get(name, [])
        if len(values) < len(self.rows):
            values = values.copy()
            for index in range(len(values), len(self.rows)):
                memo = self.rows[index].memo
                try:
                    values.append(memo[name])
                except KeyError:
                    values.append(_remember(memo, name, derive(self.recording(index))))
            _remember(self._derived, name, values)
        return values

    def groups(self, name: Hashable, labels: Labels) -> Groups:
        """The positions of the calls that have each label, in order."""
        if (grouping := self._groupings.get(name)) is None:
            old = self._outdated.pop(name, None)
            grouping = old.updated(self.rows, labels) if old else Grouping.of(self.rows, labels)
        elif grouping.items is not self.rows:
            grouping = grouping.extended(self.rows, labels)
        else:
            return grouping.groups
        return _remember(self._groupings, name, grouping).groups

    def changed_to(self, data: bytes | None) -> StoredCalls:
        """The calls after somebody else has changed the file. Only the new ones are parsed."""
        if data and self.data:
            with suppress(ValueError, CassetteError), self._requests.lock:
                rows = self._rows_in(data, self.data)
                self._requests.follow([row.request for row in rows])
                return StoredCalls(self.path, data, rows, self)
        return StoredCalls(self.path, data)

    def _rows_in(self, data: bytes, earlier: bytes) -> list[Row]:
        start = document.appended_at(data, earlier)
        rows, known = (self.rows.copy(), {}) if start else ([], {row.text: row for row in self.rows})
        for text in map(bytes, document.split(data, start)):
            rows.append(known.pop(text) if text in known else Row.read(document.parse_call(text), text))
        return rows

    def with_rows(self, rows: list[Row]) -> StoredCalls:
        """The file that has these calls. It takes the list, and renders only new and changed calls."""
        start = len(self.rows) if self._is_rendered and rows[: len(self.rows)] == self.rows else 0
        with self._requests.lock:
            rewritten = self._requests.rewrite(list(map(_REQUEST, rows)))
        for index in sorted({*rewritten, *(at for at in range(start, len(rows)) if not rows[at].text)}):
            try:
                rows[index] = rows[index].written(rewritten.get(index, rows[index].request))
            except MALFORMED as error:
                raise self._malformed(index, error) from None
        changed = StoredCalls(self.path, None, rows, self)
        changed._is_rendered = True
        return changed

    @property
    def bytes(self) -> int:
        return len(self.data or b"")


def render(rows: Iterable[Row]) -> bytes:
    """The text of a cassette with these calls."""
    return StoredCalls(Path(), None).with_rows(list(rows)).data or document.join([])


def marked_side(data: bytes, path: Path, group: int) -> StoredCalls:
    """The file with the first (1) or the second (2) part of each conflict."""
    return StoredCalls(path, _HUNK.sub(lambda hunk: hunk[group], data))


def _side(data: bytes, path: Path, group: int) -> dict[bytes, tuple[Recording, list[str]]]:
    calls, found = marked_side(data, path, group), {}
    for index, row in enumerate(calls.rows):
        one = calls.recording(index)
        body = one.request.body if one.request else b""
        found[jsonio.dump(row.entry | {"request": None}) + body] = one, row.tests
    return found


def salvage(data: bytes, path: Path) -> tuple[StoredCalls, set[str]]:
    """From a file with a merge conflict: the calls of the tests that both sides agree on, and the
    names of the other tests.

    One side of a disputed call may be a blend of two recordings, so neither is trusted.
    """
    try:
        ours, theirs = _side(data, path, 1), _side(data, path, 2)
    except CassetteError:
        names = (name for listed in _TESTS.findall(data) for name in _NAME.findall(listed))
        return StoredCalls(path, None), {str(jsonio.parse(name)) for name in names}
    disputed = {test for call in ours.keys() ^ theirs.keys() for test in (ours | theirs)[call][1]}
    rows = [
        Row.of(recording, left)
        for recording, tests in ours.values()
        if (left := [test for test in tests if test not in disputed])
    ]
    return StoredCalls(path, render(rows) if rows else None), disputed
