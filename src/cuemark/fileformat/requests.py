"""The requests of one file, which refer to each other, through the changes to that file.

A request is expanded once. The history is kept while requests are only added at the end.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass
from pathlib import Path

from cuemark.fileformat import document, repeats
from cuemark.fileformat.call import MALFORMED, Entry, decode_request, encode_request
from cuemark.wire import jsonio
from cuemark.wire.messages import Request


@dataclass(slots=True, eq=False)
class StoredRequest:
    """`part` is as the file has it. A request that no file has yet is `new` instead."""

    part: Entry | None = None
    new: Request | None = None
    expanded: repeats.Expanded | None = None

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
        self._history = repeats.History()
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
            self._history, self._added = repeats.History(), 0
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
        if repeats.is_ambiguous(body):
            rest = {name: value for name, value in request.items() if name != "json"}
            return rest | {"text": [jsonio.dump(body).decode()]}
        return request | {"json": self._history.shorten(body)} if type(body) is dict else request
