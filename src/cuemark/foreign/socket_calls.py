"""The WebSockets in cassetter's files, cut into turns as a recording run cuts them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from cuemark.foreign.dialects import Exchange, recorded_at
from cuemark.providers import socket_messages
from cuemark.providers.endpoints import resolve
from cuemark.providers.socket_messages import Sent
from cuemark.providers.sockets import SocketApi
from cuemark.wire import jsonio, websocket
from cuemark.wire.messages import Cue, Ending, Request, Response, Turn, fold_headers
from cuemark.wire.websocket import BINARY, CLOSE, TEXT, Close, Message

_OPCODES = {"text": TEXT, "binary": BINARY, "close": CLOSE}
_SUBPROTOCOL = "sec-websocket-protocol"  # the file has the one that the server chose


@dataclass
class _Turn:
    start_ms: float
    sent: list[Sent] = field(default_factory=list)
    chunks: list[bytes] = field(default_factory=list)
    offsets_ms: list[float] = field(default_factory=list)
    cues: list[Cue] = field(default_factory=list)
    is_done: bool = False
    close: Close | None = None


def _message(frame: dict[str, Any]) -> Message:
    kind, content = frame["body"]["type"], frame["body"].get("content") or ""
    data = bytes.fromhex(content) if kind == "binary" else jsonio.dump(content) if kind == "json" else content
    return Message(_OPCODES[frame["frame_type"]], data if isinstance(data, bytes) else str.encode(data))


def _entries(frames: list[dict[str, Any]]) -> Iterator[Sent]:
    """Those of messages that the client sent in a row."""
    read = filter(None, (socket_messages.read(_message(frame)) for frame in frames))
    for fields, run in groupby(
        read, lambda sent: sent.audio and [socket_messages.without(sent.value, ["event_id"])]
    ):
        if fields:
            yield socket_messages.audio_run(fields[0], b"".join(sent.audio or b"" for sent in run))
        else:
            yield from run


def _turns(frames: list[dict[str, Any]], api: SocketApi | None) -> list[_Turn]:
    turns, count, sent_ms, order = [turn := _Turn(0)], 0, 0.0, 0
    for is_sent, group in groupby(frames, lambda frame: frame["direction"] == "send"):
        row = list(group)
        for sent in _entries(row) if is_sent else ():
            sent_ms, count = float(row[-1].get("offset_ms", 0)), count + 1
            if turn.is_done and (api or not socket_messages.audio_size(sent.value)):
                turns.append(turn := _Turn(sent_ms))
            turn.sent.append(sent)
        for frame in () if is_sent else row:
            opcode, data = _message(frame)
            cue = Cue(len(turn.chunks), count, sent_ms - turn.start_ms, order := order + 1, opcode == BINARY)
            if opcode == CLOSE or frame is row[0] or turn.cues[-1].binary != cue.binary:
                turn.cues.append(cue)
            if opcode == CLOSE:
                turn.close = Close.parse(data)
                return turns
            turn.chunks.append(data)
            turn.offsets_ms.append(float(frame.get("offset_ms", 0)) - turn.start_ms)
            event = jsonio.parse(data)
            is_last = type(event) is dict and api.is_last(data, event) if api else bool(turn.sent)
            turn.is_done = turn.is_done or is_last
    return turns


def _response(turn: _Turn, place: Turn, headers: list[tuple[str, str]]) -> Response:
    ending: Ending = "complete" if turn.is_done or turn.close else "closed"
    if turn.close and turn.close.code == websocket.DROPPED:
        ending = "dropped"
    elif turn.close:
        headers = [*headers, (websocket.CLOSE_HEADER, turn.close.header)]
    offsets_ms = turn.offsets_ms
    return Response(
        101, headers, turn.chunks, "messages", ending, offsets_ms, 0, max([0, *offsets_ms]), place
    )


def exchanges(call: Any) -> list[Exchange]:
    """Raises one of `MALFORMED` if `call` has another shape."""
    url, api = call["uri"], resolve(call["uri"]).api
    headers = fold_headers((name, v) for name, values in (call.get("headers") or {}).items() for v in values)
    chosen = [(_SUBPROTOCOL, headers.pop(_SUBPROTOCOL))] if _SUBPROTOCOL in headers else []
    handshake, settings = Request(websocket.METHOD, url, headers), socket_messages.settings_in_url(url)
    times = [str(call.get("recorded_at")), *(str(frame.get("offset_ms")) for frame in call["frames"])]
    connection, after, made = hashlib.sha256(" ".join(times).encode()).hexdigest()[:12], "", []
    for number, turn in enumerate(_turns(call["frames"], api if isinstance(api, SocketApi) else None)):
        for sent in turn.sent:
            settings = settings | socket_messages.settings_in(sent.value)
        request = socket_messages.turn_request(handshake, settings, after, [sent.entry for sent in turn.sent])
        after = f"{connection}-{number}"
        response = _response(turn, Turn(connection, after, tuple(turn.cues)), [] if number else chosen)
        made.append(Exchange(request, response, recorded_at(call, response), False))
    return made
