"""Parsing only the new messages in each request of a conversation."""

from __future__ import annotations

import json
from collections import deque
from typing import Any, NamedTuple

from cuemark.wire import jsonio
from cuemark.wire.patterns import lazy

_LONG_BYTES = 16 << 10
_HISTORY = lazy(rb'"(messages|input|contents)":\s*\[\s*')
_COMMA = lazy(r"\s*,\s*")
_UNSETTLED = 3  # the last messages, from which the next request may remove a cache marker
_FIRST = 16
_DECODER = json.JSONDecoder()


class _Start(NamedTuple):
    """A body up to one of its messages."""

    data: bytes
    fields: dict[str, Any]  # those before the history
    name: str  # of the history
    messages: list[Any]


def _before_history(body: bytes) -> _Start | None:
    found = _HISTORY.search(body)
    fields = found and jsonio.parse(body[: found.end()] + b"]}")
    if not found or not isinstance(fields, dict):  # that was a field further down
        return None
    return _Start(body[: found.end()], fields, found[1].decode(), [])


def _length_of(count: int, rest: bytes) -> int:
    """The length in bytes of the first `count` items of a JSON list, each with its comma."""
    text, at = rest.decode("latin-1"), 0
    for _ in range(count):
        comma = _COMMA.match(text, _DECODER.raw_decode(text, at)[1])
        assert comma
        at = comma.end()
    return at


class GrowingBodies:
    """A parser that remembers recent bodies. Its results share their messages, so do not change them."""

    def __init__(self) -> None:
        self._starts: deque[_Start] = deque(maxlen=8)  # the latest first

    def parse(self, body: bytes) -> Any:
        if len(body) < _LONG_BYTES:
            return jsonio.parse(body)
        known = (one for one in self._starts if body.startswith(one.data))
        if (start := next(known, None) or _before_history(body)) is None:
            return jsonio.parse(body)
        name, rest = start.name, body[len(start.data) :]
        later = jsonio.parse(b'{"%s":[%s' % (name.encode(), rest))
        if not isinstance(later, dict) or not isinstance(later[name], list):
            return jsonio.parse(body)
        messages = start.messages + later[name]
        # A start is slow to measure, so it at most doubles each time that it is used.
        if (settled := min(len(later[name]) - _UNSETTLED, len(start.messages) + _FIRST)) > 0:
            data = body[: len(start.data) + _length_of(settled, rest)]
            self._starts.appendleft(
                _Start(data, start.fields, name, messages[: len(start.messages) + settled])
            )
        return start.fields | later | {name: messages}
