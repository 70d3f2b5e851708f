"""Cutting a body into frames, and reading the event in each.

The frames depend on the body alone, never on how the network chunked it, and joined they are the
body. Bytes after the last whole event are a last frame of their own.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

from cuemark.wire import jsonio
from cuemark.wire.messages import Frame, Framing, Recording, Response
from cuemark.wire.patterns import lazy
from cuemark.wire.protocols import eventstream

MEDIA_TYPES: dict[Framing, str] = {
    "sse": "text/event-stream",
    "ndjson": "application/x-ndjson",
    "eventstream": "application/vnd.amazon.eventstream",
}
_BY_TYPE: dict[str, Framing] = {
    **{media: framing for framing, media in MEDIA_TYPES.items()},
    "application/jsonl": "ndjson",
    "application/stream+json": "ndjson",
}
_SSE_START = lazy(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry|):")
_SSE_END = lazy(rb"\n(?:\r\n?|\n)|\r(?:\n(?:\r\n?|\n)|\r\n?)")  # two line ends of any kind
_SSE_DATA = lazy(rb"(?:^(?:\xef\xbb\xbf)?|[\r\n])data: ?([^\r\n]*)")
_LINE_END = lazy(rb"\n")


def detect(content_type: str, body: bytes, *, streamed: bool) -> Framing:
    """How `body` is framed. `streamed` says that the request asked for a stream."""
    media = content_type.partition(";")[0].strip().lower()
    if eventstream.length_at(body):
        return "eventstream"
    if streamed and body[:64].lstrip().startswith(b"["):
        return "array"
    if media in _BY_TYPE:
        return _BY_TYPE[media]
    if streamed and _SSE_START.match(body):
        return "sse"
    if streamed and body.startswith(b"{") and body.partition(b"\n")[0].rstrip().endswith(b"}"):
        return "ndjson" if b"\n" in body.rstrip() else "whole"
    return "whole" if "json" in media or not body or body.startswith(b"{") else "raw"


def _array_ends(body: bytes) -> Iterator[int]:
    depth = 0
    for token in jsonio.TOKEN.finditer(body):
        if token[0] in (b"[", b"{"):
            depth += 1
        elif token[0] in (b"]", b"}"):
            depth -= 1
            if depth == 1:
                yield token.end()


def _message_ends(body: bytes) -> Iterator[int]:
    at = 0
    while (length := eventstream.length_at(body, at)) and at + length <= len(body):
        at += length
        yield at


def split(body: bytes, framing: Framing) -> list[bytes]:
    ends: Iterable[int] = ()
    if framing in ("sse", "ndjson"):
        ends = (match.end() for match in (_SSE_END if framing == "sse" else _LINE_END).finditer(body))
    elif framing == "array":
        ends = _array_ends(body)
    elif framing == "eventstream":
        ends = _message_ends(body)
    return [body[start:end] for start, end in pairwise([0, *ends, len(body)]) if start < end]


def arrivals(pieces: Sequence[bytes], chunks: Sequence[bytes], offsets_ms: Sequence[float]) -> list[float]:
    """The offsets of `pieces`, which cut `chunks` anew. A piece is there once its last byte is."""
    ends = list(accumulate(map(len, chunks)))
    return [offsets_ms[bisect_left(ends, end)] for end in accumulate(map(len, pieces))]


def event(chunk: bytes, framing: Framing) -> Any:
    """The JSON in one frame, or None. An AWS event is `{its type: its payload}`, as boto3 gives it."""
    if framing == "sse":
        if chunk.startswith(b"data: {") and chunk.find(b"\n") == len(chunk) - 2 and b"\r" not in chunk:
            return jsonio.parse(chunk[6:])
        return jsonio.parse(b"\n".join(_SSE_DATA.findall(chunk)) or chunk)
    if framing == "array":
        return jsonio.parse(chunk.lstrip(b"[, \t\r\n"))
    if framing == "eventstream":
        head, _, payload = (eventstream.to_text(chunk) or b"").partition(b"\n\n")
        kind = re.search(rb":(?:event|exception)-type: (\w+)", head)
        return {kind[1].decode(): jsonio.parse(payload)} if kind else None
    return jsonio.parse(chunk)


def sse_frame(data: bytes, name: str = "", newline: bytes = b"\n") -> bytes:
    """A server-sent event. `data` is one line."""
    head = b"event: " + name.encode() + newline if name else b""
    return head + b"data: " + data + newline * 2


def events(response: Response) -> list[dict[str, Any]]:
    """The JSON objects of a response, in order: one for a plain response."""
    chunks = [response.body] if response.framing == "raw" else response.chunks
    return jsonio.objects([event(chunk, response.framing) for chunk in chunks])


def as_recording(frames: Iterable[Frame]) -> Recording:
    """`frames` itself if it is a recording; otherwise a 200 response made of them."""
    if isinstance(frames, Recording):
        return frames
    frames = list(frames)
    chunks = [frame.chunk for frame in frames]
    offsets = [frame.offset_ms for frame in frames if frame.offset_ms is not None]
    framing = detect("", b"".join(chunks), streamed=True)
    headers = [("content-type", MEDIA_TYPES[framing])] if framing in MEDIA_TYPES else []
    timed = offsets if len(offsets) == len(chunks) else None
    return Recording(
        Response(200, headers, chunks, "raw" if framing == "whole" else framing, offsets_ms=timed)
    )
