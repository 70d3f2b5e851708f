"""AWS event-stream messages, and a text form of them that a person can read.

A message is: total length, header length, CRC32 of those, headers, payload, CRC32 of all before.
The text form is one `name: value` line for each header, an empty line, then the payload. Where the
payload wraps a model's own event as base64 `bytes`, the text form holds that event in the clear.
"""

from __future__ import annotations

import base64
import re
import struct
import zlib
from collections.abc import Mapping
from typing import Literal

from cuemark.wire.patterns import lazy

PRELUDE = 12
_STRING = 7
_WRAPPED = lazy(rb'(\{"bytes": ?)"([A-Za-z0-9+/=]+)"(.*)', re.S)
_UNWRAPPED = lazy(rb'(\{"bytes": ?)(\{.*\}\s*)((?:, ?"p": ?"\w*")?\})', re.S)


def length_at(data: bytes, start: int = 0) -> int | None:
    """The length of the message at `start`, or None if no valid prelude is there."""
    if len(data) - start < PRELUDE:
        return None
    total, _, checksum = struct.unpack_from(">III", data, start)
    return total if total >= PRELUDE + 4 and zlib.crc32(data[start : start + 8]) == checksum else None


def encode(headers: Mapping[str, str], payload: bytes) -> bytes:
    block = b""
    for name, value in headers.items():
        raw_name, raw_value = name.encode(), value.encode()
        block += bytes([len(raw_name)]) + raw_name + struct.pack(">BH", _STRING, len(raw_value)) + raw_value
    lengths = struct.pack(">II", PRELUDE + len(block) + len(payload) + 4, len(block))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + block + payload
    return message + struct.pack(">I", zlib.crc32(message))


def json_message(kind: Literal["event", "exception"], name: str, payload: bytes) -> bytes:
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    return encode(headers, payload)


def decode(message: bytes) -> tuple[dict[str, str], bytes] | None:
    """Headers and payload, or None unless this is one whole message with only string headers."""
    if length_at(message) != len(message):
        return None
    end = PRELUDE + int.from_bytes(message[4:8])
    headers, at = {}, PRELUDE
    try:
        while at < end:
            after_name = at + 1 + message[at]
            kind, size = struct.unpack_from(">BH", message, after_name)
            if kind != _STRING:
                return None
            name, at = message[at + 1 : after_name], after_name + 3 + size
            headers[name.decode()] = message[after_name + 3 : at].decode()
    except (IndexError, struct.error, UnicodeDecodeError):
        return None
    return headers, message[end:-4]


def to_text(message: bytes) -> bytes | None:
    """The text form, or None if `from_text` could not rebuild `message` from it."""
    if (decoded := decode(message)) is None:
        return None
    headers, payload = decoded
    head = "".join(f"{name}: {value}\n" for name, value in headers.items()).encode() + b"\n"
    try:
        if wrapped := _WRAPPED.fullmatch(payload):
            clear = head + wrapped[1] + base64.b64decode(wrapped[2]) + wrapped[3]
            if from_text(clear) == message:
                return clear
        return head + payload if from_text(head + payload) == message else None
    except (ValueError, struct.error):
        return None


def from_text(text: bytes) -> bytes:
    head, _, payload = (b"\n" + text).partition(b"\n\n")
    if clear := _UNWRAPPED.fullmatch(payload):
        payload = b'%s"%s"%s' % (clear[1], base64.b64encode(clear[2]), clear[3])
    return encode(dict(line.split(": ", 1) for line in head.decode().split("\n")[1:]), payload)
