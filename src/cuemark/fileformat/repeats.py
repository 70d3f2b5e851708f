"""Storing only what is new in a request.

A top-level field, or a run of items in a top-level list, that an earlier request of the file also
has is replaced by `{"$repeat": ...}`. The reference names the content, not the call that holds it,
so a call's text stays the same while calls around it come and go.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

MARK = "$repeat"
_MIN_BYTES = 80  # below this the content is shorter to read than a reference to it


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _run_digest(digests: Sequence[str]) -> str:
    return _digest("".join(digests).encode())


def _is_reference(value: Any) -> bool:
    return type(value) is dict and MARK in value


def is_ambiguous(body: Any) -> bool:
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


class History:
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
