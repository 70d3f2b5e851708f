"""The gRPC calls and the WebSockets in cassetter's files.

- A gRPC call has each message's bytes, but names neither the host, the types nor the kind of call. A stream
  is told by the length before each message: its first byte is 0, which starts no protobuf message.
- A WebSocket is cut into turns as a recording run cuts it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import groupby
from typing import Any

from cuemark.llm import socket_messages
from cuemark.llm.apis.sockets import SocketApi
from cuemark.llm.endpoints import resolve
from cuemark.llm.socket_messages import Sent
from cuemark.storage.importers.dialects import ImportedCall, recorded_at
from cuemark.storage.importers.size_limit import VALUE_BYTES, Allowance
from cuemark.wire import jsonio
from cuemark.wire.messages import Cue, Ending, Request, Response, Turn, fold_headers
from cuemark.wire.protocols import grpc, protobuf, websocket
from cuemark.wire.protocols.websocket import BINARY, CLOSE, TEXT, Close, SocketMessage

_XAI = "/xai_api."

_OPCODES = {"text": TEXT, "binary": BINARY, "close": CLOSE}
_SUBPROTOCOL = "sec-websocket-protocol"  # the file has the one that the server chose


def _grpc_messages(part: dict[str, Any], allowance: Allowance) -> tuple[list[bytes], bool]:
    """The messages in a request or a response, and whether they are a stream."""
    data = bytes.fromhex((part.get("body") or {}).get("content") or "")
    if not data.startswith(b"\0"):
        return [data], False
    found, at = [], 0
    while at < len(data):
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
        if at > len(data):
            raise ValueError("its stream of messages is cut short")
        allowance.spend(VALUE_BYTES, "messages expand")
        found.append(data[start:at])
    return found, True


def _metadata(part: dict[str, Any]) -> list[tuple[str, str]]:
    """Binary values are in base64 already."""
    return [(name, str(value)) for name, values in (part.get("metadata") or {}).items() for value in values]


def _grpc_response(part: dict[str, Any], texts: list[bytes], is_stream: bool) -> Response:
    code = list(grpc.HTTP_STATUSES)[int(part["status_code"])]
    status = grpc.OK if code == "OK" else grpc.Status(code, str(part.get("status_message", "")))
    headers = [("content-type", grpc.MANY if is_stream else grpc.ONE), *_metadata(part)]
    return Response(
        200 if texts else grpc.HTTP_STATUSES[code],
        [*headers, *grpc.closing_headers(status, ())],
        [text + b"\n" * is_stream for text in texts],
        "ndjson" if is_stream else "whole",
    )


def _grpc_turns(head: Request, texts: list[bytes], last: Response) -> list[tuple[Request, Response]]:
    """cassetter sends all of a two-way stream before it reads."""
    return [
        (
            replace(head, headers={**head.headers, grpc.TURN: str(number)}, body=body),
            last if number > len(texts) else Response(200, [(grpc.NEXT_TURN, str(number + 1))]),
        )
        for number, body in enumerate([b"", *texts, b""])
    ]


def grpc_exchanges(call: Any, allowance: Allowance) -> list[ImportedCall]:
    """Raises one of `MALFORMED` if `call` has another shape."""
    method = "/" + call["request"]["method"].lstrip("/")
    if method.startswith(_XAI):
        with suppress(ImportError):  # it describes the messages
            import_module("xai_sdk.proto")
    takes, gives = protobuf.classes_of_method(method)
    sent, sends_many = _grpc_messages(call["request"], allowance)
    got, gets_many = _grpc_messages(call["response"], allowance)
    texts = [protobuf.to_json(data, takes) for data in sent]
    response = _grpc_response(
        call["response"], [protobuf.to_json(data, gives) for data in got if data or gets_many], gets_many
    )
    headers = fold_headers(_metadata(call["request"])) | {"content-type": grpc.ONE}
    head = Request("POST", f"https://{grpc.UNKNOWN_HOST}{method}", headers)
    if sends_many and gets_many:
        pairs = _grpc_turns(head, texts, response)
    else:
        pairs = [(replace(head, body=grpc.joined(texts) if sends_many else texts[0]), response)]
    return [ImportedCall(request, answer, recorded_at(call, answer), False) for request, answer in pairs]


@dataclass
class _ImportedTurn:
    start_ms: float
    sent: list[Sent] = field(default_factory=list)
    chunks: list[bytes] = field(default_factory=list)
    offsets_ms: list[float] = field(default_factory=list)
    cues: list[Cue] = field(default_factory=list)
    is_done: bool = False
    close: Close | None = None


def _socket_message(frame: dict[str, Any]) -> SocketMessage:
    kind, content = frame["body"]["type"], frame["body"].get("content") or ""
    data = bytes.fromhex(content) if kind == "binary" else jsonio.dump(content) if kind == "json" else content
    return SocketMessage(_OPCODES[frame["frame_type"]], data if isinstance(data, bytes) else str.encode(data))


def _entries(frames: list[dict[str, Any]]) -> Iterator[Sent]:
    """Those of messages that the client sent in a row."""
    read = filter(None, (socket_messages.read(_socket_message(frame)) for frame in frames))
    for fields, run in groupby(
        read, lambda sent: sent.audio and [socket_messages.without(sent.value, ["event_id"])]
    ):
        if fields:
            yield socket_messages.audio_run(fields[0], b"".join(sent.audio or b"" for sent in run))
        else:
            yield from run


def _socket_turns(frames: list[dict[str, Any]], api: SocketApi | None) -> list[_ImportedTurn]:
    turns, count, sent_ms, order = [turn := _ImportedTurn(0)], 0, 0.0, 0
    for is_sent, group in groupby(frames, lambda frame: frame["direction"] == "send"):
        row = list(group)
        for sent in _entries(row) if is_sent else ():
            sent_ms, count = float(row[-1].get("offset_ms", 0)), count + 1
            if turn.is_done and (api or not socket_messages.audio_size(sent.value)):
                turns.append(turn := _ImportedTurn(sent_ms))
            turn.sent.append(sent)
        for frame in () if is_sent else row:
            opcode, data = _socket_message(frame)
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


def _socket_response(turn: _ImportedTurn, place: Turn, headers: list[tuple[str, str]]) -> Response:
    ending: Ending = "complete" if turn.is_done or turn.close else "closed"
    if turn.close and turn.close.code == websocket.DROPPED:
        ending = "dropped"
    elif turn.close:
        headers = [*headers, (websocket.CLOSE_HEADER, turn.close.header)]
    offsets_ms = turn.offsets_ms
    return Response(
        101, headers, turn.chunks, "messages", ending, offsets_ms, 0, max([0, *offsets_ms]), place
    )


def socket_exchanges(call: Any) -> list[ImportedCall]:
    """Raises one of `MALFORMED` if `call` has another shape."""
    url, api = call["uri"], resolve(call["uri"]).api
    headers = fold_headers((name, v) for name, values in (call.get("headers") or {}).items() for v in values)
    chosen = [(_SUBPROTOCOL, headers.pop(_SUBPROTOCOL))] if _SUBPROTOCOL in headers else []
    handshake, settings = Request(websocket.METHOD, url, headers), socket_messages.settings_in_url(url)
    times = [str(call.get("recorded_at")), *(str(frame.get("offset_ms")) for frame in call["frames"])]
    connection, after, made = hashlib.sha256(" ".join(times).encode()).hexdigest()[:12], "", []
    for number, turn in enumerate(_socket_turns(call["frames"], api if isinstance(api, SocketApi) else None)):
        for sent in turn.sent:
            settings = settings | socket_messages.settings_in(sent.value)
        request = socket_messages.turn_request(handshake, settings, after, [sent.entry for sent in turn.sent])
        after = f"{connection}-{number}"
        response = _socket_response(turn, Turn(connection, after, tuple(turn.cues)), [] if number else chosen)
        made.append(ImportedCall(request, response, recorded_at(call, response), False))
    return made
