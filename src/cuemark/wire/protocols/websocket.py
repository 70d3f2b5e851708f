"""The WebSocket protocol without extensions: messages to bytes, and back."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from cuemark.wire.messages import Response

METHOD = "WEBSOCKET"  # the method of a turn's request
CLOSE_HEADER = "cuemark-close"  # a turn's response has the server's close code and reason there

TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10
NORMAL, NO_CODE, DROPPED, FAILED = 1000, 1005, 1006, 1011
# They belong to one connection, and say nothing of what is asked or answered.
HANDSHAKE_HEADERS = frozenset(
    {
        "upgrade",
        "connection",
        *(f"sec-websocket-{name}" for name in ("key", "accept", "version", "extensions")),
    }
)

_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_MAX_REASON_BYTES = 123


class SocketMessage(NamedTuple):
    opcode: int
    data: bytes


class Close(NamedTuple):
    """How the server ended a connection. `DROPPED` is with no closing message."""

    code: int
    reason: str = ""

    @classmethod
    def parse(cls, data: bytes) -> Close:
        return cls(int.from_bytes(data[:2]) if data else NO_CODE, data[2:].decode(errors="replace"))

    @classmethod
    def of(cls, response: Response) -> Close | None:
        if response.ending == "dropped":
            return cls(DROPPED)
        code, _, reason = response.header(CLOSE_HEADER).partition(" ")
        return cls(int(code), reason) if code.isdecimal() else None

    @property
    def header(self) -> str:
        return f"{self.code} {self.reason}".strip()

    @property
    def data(self) -> bytes:
        reason = self.reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore").encode()
        return b"" if self.code == NO_CODE else self.code.to_bytes(2) + reason


def accept(key: str) -> str:
    return base64.b64encode(hashlib.sha1((key + _GUID).encode(), usedforsecurity=False).digest()).decode()


def _masked(data: bytes, mask: bytes) -> bytes:
    size = len(data)
    repeated = (mask * (size // 4 + 1))[:size]
    return (int.from_bytes(data, "little") ^ int.from_bytes(repeated, "little")).to_bytes(size, "little")


def _head(opcode: int, size: int, mask_bit: int = 0) -> bytes:
    if size < 126:
        return (0x8000 | opcode << 8 | mask_bit | size).to_bytes(2)
    if size < 65536:
        return ((0x807E | opcode << 8 | mask_bit) << 16 | size).to_bytes(4)
    return ((0x807F | opcode << 8 | mask_bit) << 64 | size).to_bytes(10)


def from_server(opcode: int, messages: Iterable[bytes]) -> bytes:
    parts: list[bytes] = []
    for data in messages:
        parts += _head(opcode, len(data)), data
    return b"".join(parts)


def from_client(opcode: int, data: bytes) -> bytes:
    mask = os.urandom(4)
    return _head(opcode, len(data), 0x80) + mask + _masked(data, mask)


class MessageReader:
    """Takes one direction's bytes however they are cut, and gives whole messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._opcode = TEXT
        self._fragments: list[bytes] = []

    def feed(self, data: bytes) -> list[SocketMessage]:
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= 2:
            first, size, is_masked = buffer[0], buffer[1] & 0x7F, buffer[1] > 0x7F
            start = 2 if size < 126 else 4 if size == 126 else 10
            if start > 2:
                size = int.from_bytes(buffer[2:start])
            start += 4 * is_masked
            if len(buffer) < start + size:
                break
            payload = bytes(buffer[start : start + size])
            if is_masked:
                payload = _masked(payload, bytes(buffer[start - 4 : start]))
            del buffer[: start + size]
            if (opcode := first & 0x0F) >= CLOSE:
                messages.append(SocketMessage(opcode, payload))
                continue
            self._opcode = opcode or self._opcode
            self._fragments.append(payload)
            if first & 0x80:
                messages.append(SocketMessage(self._opcode, b"".join(self._fragments)))
                self._fragments.clear()
        return messages
