"""Storing the content that large request bodies share only once in memory.

A conversation sends its whole history again in each turn, and every call keeps its request. So only
the latest large bodies stay whole. An older one is cut into pieces, which it shares with all other
bodies that have them, and is joined again when somebody reads it.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

LARGE_BYTES = 64 << 10
MAX_WHOLE_BYTES = 8 << 20
_MIN_WHOLE = 2  # the call in progress, as sent and as scrubbed
_MIN_PIECE_BYTES, _MAX_PIECE_BYTES = 16 << 10, 1 << 20


class _SharedBytes:
    __slots__ = ("__weakref__", "data")

    def __init__(self, data: bytes) -> None:
        self.data = data


class _Whole:
    def __init__(self, request: object, size: int) -> None:
        self.request, self.size = weakref.ref(request), size


# By length and two samples, which is quicker than a hash of all its bytes.
_pieces: weakref.WeakValueDictionary[tuple[int, bytes, bytes], _SharedBytes] = weakref.WeakValueDictionary()
_whole: deque[_Whole] = deque()  # the latest last


def _cut(body: bytes) -> Iterator[_SharedBytes]:
    """Each cut is at a quote, so a long string, such as an image, ends a piece wherever it is."""
    start = 0
    while start < len(body):
        quote = body.find(b'"', start + _MIN_PIECE_BYTES, start + _MAX_PIECE_BYTES)
        end = quote if quote >= 0 else min(start + _MAX_PIECE_BYTES, len(body))
        middle = (start + end) // 2
        sample = end - start, body[middle : middle + 256], body[max(start, end - 256) : end]
        piece = _pieces.get(sample)
        if piece is None or not body.startswith(piece.data, start):
            piece = _pieces[sample] = _SharedBytes(body[start:end])
        yield piece
        start = end


def _put_away(request: object) -> None:
    state = vars(request)
    if (body := state.get("body")) is not None and "_pieces" not in state:
        state["_pieces"] = tuple(_cut(body))
    state.pop("body", None)
    state.pop("json", None)


def note_whole(request: object, size: int) -> None:
    """`request` now holds a large body. Each step on the queue is atomic, so it needs no lock."""
    _whole.append(_Whole(request, size))
    total = count = 0
    for entry in reversed(_whole.copy()):
        if (holder := entry.request()) is not None:
            total, count = total + entry.size, count + 1
            if total <= MAX_WHOLE_BYTES or count <= _MIN_WHOLE:
                continue
            _put_away(holder)
        with suppress(ValueError):  # another thread has removed it
            _whole.remove(entry)


class Joined:
    """Rebuilds `Request.body` from its pieces. Read on the class, it gives the field's empty default."""

    def __get__(self, request: object | None, owner: type) -> bytes:
        if request is None:
            return b""
        state = vars(request)
        body = state["body"] = b"".join([piece.data for piece in state["_pieces"]])
        note_whole(request, len(body))
        return body
