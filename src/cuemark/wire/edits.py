"""Replacing text in a request or a response, also where deltas split it, and leaving all else alone."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from cuemark.wire import framing, jsonio
from cuemark.wire.messages import Framing, Request, Response
from cuemark.wire.patterns import lazy
from cuemark.wire.protocols import eventstream

Spans = Sequence[tuple[int, int, str]]  # start, end and replacement; in order, not overlapping
FindSpans = Callable[[str], Spans]

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_MEMBER = lazy(rb"(%s)(?:(\s*+:\s*+)(%s|\d++(?![.eE])))?" % (_STRING, _STRING), re.S)
_ITEM = lazy(rb"(:\s*+)?(%s)(?=(\s*+[,\]])?)" % _STRING, re.S)


def splice(pieces: Sequence[str], find: FindSpans) -> list[str]:
    """Edit `pieces` as one text. A replacement goes into the piece where its span starts."""
    text = "".join(pieces)
    spans = list(reversed(find(text)))
    if not spans:
        return list(pieces)
    edited, at = [], 0
    for end in accumulate(map(len, pieces)):
        parts = []
        while spans and spans[-1][0] < end:
            start, after, new = spans.pop()
            parts += [text[at:start], new]
            at = after
        edited.append("".join(parts) + text[at:end])
        at = max(at, end)
    return edited


def spliced(text: str, spans: Spans) -> str:
    return splice([text], lambda _: spans)[0]


def _splice_bytes(pieces: Sequence[bytes], find: FindSpans) -> list[bytes]:
    # Latin-1 keeps positions the same in bytes and text, whatever the bytes are.
    return [piece.encode("latin-1") for piece in splice([p.decode("latin-1") for p in pieces], find)]


def set_members(data: bytes, changes: Mapping[tuple[str, str], str]) -> bytes:
    """In JSON text, give each member `(name, value)` in `changes` its new value. A number becomes text."""

    def member(match: re.Match[bytes]) -> bytes:
        new = changes.get((jsonio.parse(match[1]), str(jsonio.parse(match[3])))) if match[3] else None
        return match[0] if new is None else match[1] + match[2] + json.dumps(new).encode()

    return _MEMBER.sub(member, data) if changes else data


def set_items(data: bytes, changes: Mapping[str, str]) -> bytes:
    """In JSON text, give each string that is an item of a list and is in `changes` its new value."""

    def item(match: re.Match[bytes]) -> bytes:
        new = changes.get(jsonio.parse(match[2])) if match[3] and not match[1] else None
        return match[0] if new is None else json.dumps(new).encode()

    return _ITEM.sub(item, data) if changes else data


def edit_request(request: Request, edit: Callable[[str], str]) -> Request:
    """`request` with `edit` applied to its texts. What is unchanged is not copied, as it can be large."""
    url, headers = edit(request.url), {name: edit(value) for name, value in request.headers.items()}
    text = request.body.decode(errors="surrogateescape")
    body = request.body if (new := edit(text)) == text else new.encode(errors="surrogateescape")
    is_same = url == request.url and headers == request.headers and body is request.body
    return request if is_same else Request(request.method, url, headers, body)


def edit_frame(chunk: bytes, kind: Framing, edit: Callable[[bytes], bytes]) -> bytes:
    """Apply `edit` to the text of a frame. An AWS message gets new lengths and checksums."""
    text = eventstream.to_text(chunk) if kind == "eventstream" else None
    return edit(chunk) if text is None else eventstream.from_text(edit(text))


Runs = dict[tuple[Any, ...], list[tuple[int, str]]]  # for each path, its strings and their frames


def _collect(document: Any, frame: int, runs: Runs) -> None:
    """Add each string member to its path's run. `index` members keep parallel choices and calls apart."""
    queue: list[tuple[tuple[Any, ...], Any]] = [((), document)]
    for path, value in queue:
        if type(value) is list:
            queue += [(path, item) for item in value if type(item) in (dict, list)]
        elif type(value) is dict:
            if type(index := value.get("index")) is int:
                path = (*path, index)
            for name, item in value.items():
                if type(item) is str:
                    runs[*path, name].append((frame, item))
                elif type(item) in (dict, list):
                    queue.append(((*path, name), item))


def replace_text(response: Response, find: FindSpans) -> Response:
    """`response` with every span that `find` reports replaced."""
    kind = response.framing
    if kind == "raw":
        return replace(response, chunks=_splice_bytes(response.chunks, find))
    runs: Runs = defaultdict(list)
    for number, chunk in enumerate(response.chunks):
        _collect(framing.event(chunk, kind), number, runs)
    changes: dict[int, dict[tuple[str, str], str]] = defaultdict(dict)
    for path, run in runs.items():
        for (number, old), new in zip(run, splice([text for _, text in run], find), strict=True):
            if new != old:
                changes[number][path[-1], old] = new
    if not changes and not find(response.body.decode("latin-1")):
        return response

    def edited(number: int, chunk: bytes) -> bytes:
        def edit(text: bytes) -> bytes:  # the second pass is for text outside string members
            return _splice_bytes([set_members(text, changes.get(number, {}))], find)[0]

        return edit_frame(chunk, kind, edit)

    return replace(response, chunks=[edited(*frame) for frame in enumerate(response.chunks)])
