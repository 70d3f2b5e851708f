"""The requests of one file, each of which stores only what is new in it.

A top-level field, or a run of items in a top-level list, that an earlier request of the file also
has is replaced by `{"$repeat": ...}`. The reference names the content, not the call that holds it,
so a call's text stays the same while calls around it come and go.

A request is expanded once. The history is kept while requests are only added at the end.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from cuemark.storage.fileformat import document
from cuemark.storage.fileformat.call import MALFORMED, Entry, decode_request, encode_request
from cuemark.wire import jsonio
from cuemark.wire.messages import Request

MARK = "$repeat"
_MIN_BYTES = 80  # below this the content is shorter to read than a reference to it


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _run_digest(digests: Sequence[str]) -> str:
    return _digest("".join(digests).encode())


def _is_reference(value: Any) -> bool:
    return type(value) is dict and MARK in value


def _is_ambiguous(body: Any) -> bool:
    """Whether `body` has something of its own that would be read as a reference."""
    values = body.values() if isinstance(body, dict) else ()
    return any(
        _is_reference(item) for value in values for item in (value if type(value) is list else [value])
    )


@dataclass(slots=True)
class Expanded:
    """A whole body, with all that a history needs to take it in again without hashing it."""

    body: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # by digest; those that it spells out
    lists: list[list[str]] = field(default_factory=list)  # the digests of each list's items
    fields: list[str] = field(default_factory=list)  # its references to fields
    runs: list[str] = field(default_factory=list)  # and to runs of items


class EarlierRequests:
    """What the earlier requests of a file hold, and so what the next one can refer to."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._places: dict[str, list[tuple[list[str], int]]] = {}  # each list that an item is in, and where

    def add(self, request: Expanded) -> None:
        """Raises LookupError, and adds nothing, if no earlier request holds what it refers to."""
        for digest in request.fields:
            if digest not in self._values:
                raise LookupError(digest)
        for reference in request.runs:
            self._run(reference)
        self._take(request)

    def _take(self, request: Expanded) -> None:
        self._values |= request.values
        for digests in request.lists:
            for position, digest in enumerate(digests):
                self._places.setdefault(digest, []).append((digests, position))

    def shorten(self, body: dict[str, Any]) -> dict[str, Any]:
        short: dict[str, Any] = {}
        for name, value in body.items():
            if type(value) is list:
                short[name] = self._shorten_list(value)
            else:
                digest = _digest(data := orjson.dumps(value))
                short[name] = {MARK: digest} if digest in self._values and len(data) >= _MIN_BYTES else value
        return short

    def _shorten_list(self, items: list[Any]) -> list[Any]:
        digests, sizes = [], []
        for data in map(orjson.dumps, items):  # one at a time, since each holds much spare room
            digests.append(_digest(data))
            sizes.append(len(data))
        short, at = [], 0
        while at < len(items):
            count = 0
            for other, start in self._places.get(digests[at], ())[-4:]:
                limit, length = min(len(other) - start, len(items) - at), 1
                while length < limit and other[start + length] == digests[at + length]:
                    length += 1
                count = max(count, length)
            end = at + max(count, 1)
            if count and sum(sizes[at:end]) >= _MIN_BYTES:
                short.append({MARK: f"{count} from {digests[at]} sum {_run_digest(digests[at:end])}"})
            else:
                short += items[at:end]
            at = end
        return short

    def expand(self, short: dict[str, Any]) -> Expanded:
        """Fill in the references, and add the result. Raises LookupError if one cannot be filled in."""
        whole = Expanded()

        def spelled(value: Any) -> str:
            whole.values.setdefault(digest := _digest(orjson.dumps(value)), value)
            return digest

        def value_of(digest: str) -> Any:
            return whole.values[digest] if digest in whole.values else self._values[digest]

        for name, value in short.items():
            if type(value) is list:
                digests: list[str] = []
                for item in value:
                    if _is_reference(item):
                        digests += self._run(item[MARK])
                        whole.runs.append(item[MARK])
                    else:
                        digests.append(spelled(item))
                whole.lists.append(digests)
                whole.body[name] = list(map(value_of, digests))
            elif _is_reference(value):
                whole.body[name] = self._values[value[MARK]]
                whole.fields.append(value[MARK])
            else:
                whole.body[name] = value_of(spelled(value))
        self._take(whole)
        return whole

    def _run(self, reference: str) -> list[str]:
        count, _, first, _, checksum = reference.split()
        for other, start in reversed(self._places[first]):
            if _run_digest(run := other[start : start + int(count)]) == checksum:
                return run
        raise LookupError(reference)


@dataclass(slots=True, eq=False)
class StoredRequest:
    """`part` is as the file has it. A request that no file has yet is `new` instead."""

    part: Entry | None = None
    new: Request | None = None
    expanded: Expanded | None = None

    @property
    def has_object(self) -> bool:
        return self.part is not None and type(self.part.get("json")) is dict

    def whole(self) -> Entry:
        if self.new:
            return encode_request(self.new)
        return (self.part or {}) | ({"json": self.expanded.body} if self.expanded else {})

    def says(self, other: StoredRequest) -> bool:
        """Whether both are the same request, with names in the same order."""
        return jsonio.dump(self.whole()) == jsonio.dump(other.whole())


class Requests:
    """Expands and shortens a file's requests. The caller holds `lock` for every method but `decoded`."""

    def __init__(self, path: Path, requests: list[StoredRequest]) -> None:
        self.lock = threading.RLock()
        self._path, self._requests = path, requests
        self._history = EarlierRequests()
        self._added = 0  # how many of the requests the history has

    def _add(self, request: StoredRequest) -> None:
        if request.expanded:
            self._history.add(request.expanded)
        elif request.part is not None and request.has_object:
            request.expanded = self._history.expand(request.part["json"])
        self._added += 1

    def _add_until(self, last: StoredRequest | None) -> None:
        while self._added < len(self._requests) and not (last and last.expanded):
            try:
                self._add(self._requests[self._added])
            except MALFORMED as error:
                problem = 'has a "$repeat" of text that no earlier call has, as if one was edited by hand'
                raise document.malformed(self._path, f"call {self._added} {problem}", error) from None

    def decoded(self, request: StoredRequest, number: int) -> Request:
        try:
            if request.has_object:
                with self.lock:
                    self._add_until(request)
            return decode_request(request.whole())
        except MALFORMED as error:
            raise document.bad_field(self._path, f"request {number}", error) from None

    def _switch_to(self, requests: list[StoredRequest]) -> None:
        self._add_until(None)  # so that those which leave the file can still be decoded
        if requests[: self._added] != self._requests:
            self._history, self._added = EarlierRequests(), 0
        self._requests = requests

    def follow(self, requests: list[StoredRequest]) -> None:
        """The file now has these. Raises `CassetteError` if a reference is broken."""
        self._switch_to(requests)
        self._add_until(None)

    def rewrite(self, requests: list[StoredRequest]) -> dict[int, StoredRequest]:
        """The file is to have these. Returns, by position, those that are new or had a broken reference."""
        self._switch_to(requests)
        written = {}
        try:
            for position in range(self._added, len(requests)):
                if not self._add_as_it_is(request := requests[position]):
                    requests[position] = written[position] = StoredRequest(self._shortened(request.whole()))
                    self._add(written[position])
        finally:
            del requests[self._added :]  # after an error, the rest are no part of any file
        return written

    def _add_as_it_is(self, request: StoredRequest) -> bool:
        """A stored request keeps its text unless one of its references is broken."""
        if request.new:
            return False
        try:
            self._add(request)
        except LookupError:
            return False
        return True

    def _shortened(self, request: Entry) -> Entry:
        body = request.get("json")
        if _is_ambiguous(body):
            rest = {name: value for name, value in request.items() if name != "json"}
            return rest | {"text": [jsonio.dump(body).decode()]}
        return request | {"json": self._history.shorten(body)} if type(body) is dict else request
