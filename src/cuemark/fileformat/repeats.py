"""Storing only what is new in a request.

A top-level field, or a run of items in a top-level list, that an earlier request of the file also
has is replaced by `{"$repeat": ...}`. The reference names the content, not the call that holds it,
so a call's text stays the same while calls around it come and go.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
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


class History:
    """The requests so far. Both methods add the body that they are given."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._places: dict[str, list[tuple[list[str], int]]] = {}  # each list that an item is in, and where

    def _add(self, value: Any, data: bytes | None = None) -> str:
        digest = _digest(data or orjson.dumps(value))
        self._values.setdefault(digest, value)
        return digest

    def _add_list(self, digests: list[str]) -> None:
        for position, digest in enumerate(digests):
            self._places.setdefault(digest, []).append((digests, position))

    def shorten(self, body: dict[str, Any]) -> dict[str, Any]:
        known = set(self._values)  # a request does not refer to itself
        short: dict[str, Any] = {}
        lists = []
        for name, value in body.items():
            if type(value) is list:
                dumps = [orjson.dumps(item) for item in value]
                lists.append(list(map(self._add, value, dumps)))
                short[name] = self._shorten_list(value, lists[-1], dumps)
            else:
                digest = self._add(value, data := orjson.dumps(value))
                short[name] = {MARK: digest} if digest in known and len(data) >= _MIN_BYTES else value
        for digests in lists:
            self._add_list(digests)
        return short

    def _shorten_list(self, items: list[Any], digests: list[str], dumps: list[bytes]) -> list[Any]:
        short, at = [], 0
        while at < len(items):
            count = 0
            for other, start in self._places.get(digests[at], ())[-4:]:
                limit, length = min(len(other) - start, len(items) - at), 1
                while length < limit and other[start + length] == digests[at + length]:
                    length += 1
                count = max(count, length)
            end = at + max(count, 1)
            if count and sum(map(len, dumps[at:end])) >= _MIN_BYTES:
                short.append({MARK: f"{count} from {digests[at]} sum {_run_digest(digests[at:end])}"})
            else:
                short += items[at:end]
            at = end
        return short

    def expand(self, short: dict[str, Any]) -> dict[str, Any]:
        """The whole body. Raises LookupError if no earlier request holds what it refers to."""
        body, lists = {}, []
        for name, value in short.items():
            if type(value) is list:
                digests: list[str] = []
                for item in value:
                    digests += self._run(item[MARK]) if _is_reference(item) else [self._add(item)]
                lists.append(digests)
                body[name] = [self._values[digest] for digest in digests]
            else:
                body[name] = self._values[value[MARK] if _is_reference(value) else self._add(value)]
        for digests in lists:
            self._add_list(digests)
        return body

    def _run(self, reference: str) -> list[str]:
        count, _, first, _, checksum = reference.split()
        for other, start in reversed(self._places[first]):
            if _run_digest(run := other[start : start + int(count)]) == checksum:
                return run
        raise LookupError(reference)
