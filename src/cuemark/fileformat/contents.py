"""The calls of one cassette file as it was read. Each is decoded only when it is asked for."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

from cuemark.fileformat import document, repeats
from cuemark.fileformat.call import MALFORMED, Entry, context_of, decode, decode_request, encode
from cuemark.wire import jsonio
from cuemark.wire.messages import Context, Recording, Request


@dataclass
class Row:
    """A call to write."""

    entry: Entry
    request: Entry | None  # whole, where the entry's own may be shortened
    tests: list[str]

    @classmethod
    def of(cls, recording: Recording, tests: Iterable[str] = ()) -> Row:
        encoded = encode(recording)
        return cls(encoded, encoded.pop("request", None), list(tests))


class _Requests:
    """Separate from `StoredCalls` to avoid a reference cycle, so that a closed cassette is freed at once."""

    def __init__(self, path: Path, entries: list[Entry]) -> None:
        self._path, self._entries = path, entries
        self._whole: list[Entry | None] = []
        self._history = repeats.History()
        self._lock = threading.Lock()

    def whole(self, index: int) -> Entry | None:
        """The request part of an entry, with its repeats filled in."""
        with self._lock:
            while (number := len(self._whole)) <= index:
                try:
                    self._whole.append(_expanded(self._entries[number].get("request"), self._history))
                except MALFORMED:
                    problem = (
                        f"call {number} repeats text that no earlier call holds, as after an edit by hand"
                    )
                    raise document.damaged(self._path, problem) from None
        return self._whole[index]

    def decoded(self, index: int) -> Request:
        try:
            return decode_request(self.whole(index) or {})
        except MALFORMED as error:
            raise document.damaged(self._path, f"request {index} is malformed ({error!r})") from None


class StoredCalls:
    def __init__(self, path: Path, data: bytes | None = None) -> None:
        """`data` is the file's content, if the caller has read it already."""
        self.path = path
        data = data or document.read(path)
        self.bytes = len(data or b"")
        self.exists = data is not None
        self.entries = [] if data is None else document.parse(data, path)
        self._recordings: dict[int, Recording] = {}
        self._requests = _Requests(path, self.entries)

    def recording(self, index: int) -> Recording:
        if index not in self._recordings:
            try:
                decoded = decode(self.entries[index], partial(self._requests.decoded, index))
            except MALFORMED as error:
                raise document.damaged(self.path, f"call {index} is malformed ({error!r})") from None
            self._recordings.setdefault(index, decoded)
        return self._recordings[index]

    def context(self, index: int) -> Context:
        try:
            return context_of(self.entries[index])
        except MALFORMED as error:
            raise document.damaged(self.path, f"call {index} is malformed ({error!r})") from None

    def decoded(self) -> list[tuple[int, Recording]]:
        """The recordings that have been asked for, with their positions."""
        return list(self._recordings.items())

    def rows(self) -> list[Row]:
        return [
            Row(stored, self._requests.whole(index), list(map(str, stored.get("tests", ()))))
            for index, stored in enumerate(self.entries)
        ]


def _expanded(request: Entry | None, history: repeats.History) -> Entry | None:
    if request is None or type(request.get("json")) is not dict:
        return request
    return {**request, "json": history.expand(request["json"])}


def _shortened(request: Entry, history: repeats.History) -> Entry:
    body = request.get("json")
    if repeats.is_ambiguous(body):
        rest = {name: value for name, value in request.items() if name != "json"}
        return rest | {"text": [jsonio.dump(body).decode()]}
    return request | {"json": history.shorten(body)} if type(body) is dict else request


def _written(row: Row, history: repeats.History) -> Entry | None:
    if "request" in row.entry:
        with suppress(LookupError):  # a stored call keeps its text while its references hold
            _expanded(row.entry["request"], history)
            return cast(Entry, row.entry["request"])
    return row.request and _shortened(row.request, history)


def render(rows: Iterable[Row]) -> bytes:
    """The text of a cassette with these calls."""
    history, entries = repeats.History(), []
    for row in rows:
        head = {
            name: value for name, value in row.entry.items() if name not in ("tests", "request", "response")
        }
        tail = {"tests": row.tests, "request": _written(row, history)}
        entries.append(
            head | {name: v for name, v in tail.items() if v} | {"response": row.entry["response"]}
        )
    return document.render(entries)
