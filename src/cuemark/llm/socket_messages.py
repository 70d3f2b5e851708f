"""What a client sends over a WebSocket, as it is matched and stored.

Timers decide when keep-alives go and where audio is cut. So keep-alives are left out, and a run of
audio is one entry with the size and the hash of its joined bytes.
"""

from __future__ import annotations

import binascii
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs

from cuemark.llm.apis.common.base import Api
from cuemark.llm.apis.sockets import SocketApi
from cuemark.wire import jsonio
from cuemark.wire.messages import Request
from cuemark.wire.patterns import lazy
from cuemark.wire.protocols.websocket import BINARY, SocketMessage

AUDIO = "$audio"

_KEEP_ALIVES = frozenset({"KeepAlive", "keepalive", "keep_alive", "ping", "pong", "user_activity"})
_AUDIO_FIELDS = ("audio", "user_audio_chunk", "audio_base_64")
_SETTINGS = {"model": "model", "tools": "tools"} | dict.fromkeys(
    ("instructions", "systemInstruction", "system_instruction"), "instructions"
)
_PLAIN_AUDIO = lazy(rb'"audio": ?"')
_MIN_AUDIO_BYTES = 512
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


@dataclass(slots=True)
class Sent:
    value: Any  # a JSON object less its audio, or else the text
    entry: bytes  # `value` as JSON
    audio: bytes | None = None


def is_keep_alive(value: Any) -> bool:
    return type(value) is dict and type(kind := value.get("type")) is str and kind in _KEEP_ALIVES


def _audio_place(message: dict[str, Any]) -> tuple[dict[str, Any], str] | None:
    if given := message.get("realtimeInput") or message.get("realtime_input"):
        chunks = jsonio.objects(jsonio.dig(given, "mediaChunks") or jsonio.dig(given, "media_chunks"))
        blob = chunks[0] if len(chunks) == 1 else jsonio.dig(given, "audio")
        kind = jsonio.dig(blob, "mimeType") or jsonio.dig(blob, "mime_type")
        return (blob, "data") if str(kind).startswith("audio") else None
    for name in _AUDIO_FIELDS:
        if name in message:
            return message, name
    return None


def _decoded(text: str | bytes | memoryview) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        return b""


def _take_audio(message: dict[str, Any]) -> bytes | None:
    if (place := _audio_place(message)) is None or type(text := place[0].get(place[1])) is not str:
        return None
    if "-" in text or "_" in text:
        text = text.encode(errors="replace").translate(_URL_SAFE)
    if audio := _decoded(text):
        del place[0][place[1]]
    return audio or None


def _plain_audio(data: bytes) -> Sent | None:
    """Most of a session's bytes are in such messages, and their audio need not pass the JSON parser."""
    if not (field := _PLAIN_AUDIO.search(data, 0, _MIN_AUDIO_BYTES)):
        return None
    end = data.find(b'"', field.end())
    value = jsonio.parse(data[: field.end()] + data[end:])
    if end < 0 or type(value) is not dict or value.pop("audio", None) != "":
        return None
    audio = _decoded(memoryview(data)[field.end() : end])
    return Sent(value, jsonio.dump(value), audio) if audio else None


def read(message: SocketMessage) -> Sent | None:
    """None for a keep-alive."""
    data = message.data
    if message.opcode == BINARY:
        return Sent({}, b"{}", data) if data else Sent({AUDIO: ""}, jsonio.dump({AUDIO: ""}))
    if len(data) > _MIN_AUDIO_BYTES and (sent := _plain_audio(data)):
        return sent
    if type(value := jsonio.parse(data)) is not dict:
        return Sent(text := data.decode(errors="replace"), jsonio.dump(text))
    if is_keep_alive(value):
        return None
    audio = _take_audio(value)
    return Sent(value, jsonio.dump(value), audio)


def echoed_names(api: Api) -> Sequence[str]:
    return api.echoed if isinstance(api, SocketApi) else ()


def without(value: Any, names: Sequence[str]) -> Any:
    return {name: v for name, v in value.items() if name not in names} if type(value) is dict else value


def audio_size(value: Any) -> int:
    """0 for an entry that is no run of audio."""
    size = str(value.get(AUDIO, "")).partition(" ")[0] if type(value) is dict else ""
    return int(size) if size.isdecimal() else 0


def audio_run(rest: dict[str, Any], audio: bytes | bytearray) -> Sent:
    value = rest | {AUDIO: f"{len(audio)} bytes, sha256 {hashlib.sha256(audio).hexdigest()[:32]}"}
    return Sent(value, jsonio.dump(value))


@lru_cache(maxsize=64)
def settings_in_url(url: str) -> dict[str, Any]:
    """The model that a WebSocket's URL names. The result is cached, so do not change it."""
    query = parse_qs(url.partition("?")[2]) if "?" in url else {}
    models = query.get("model") or query.get("model_id") or query.get("deployment")
    return {"model": models[0]} if models else {}


def settings_in(value: Any) -> dict[str, Any]:
    """What a message sets for the rest of its connection, as far as a call and its prompt show that."""
    if type(value) is not dict or not (given := value.get("session") or value.get("setup")):
        model = value.get("model") if type(value) is dict else None
        return {"model": model} if type(model) is str else {}
    found = {
        name: given[field] for field, name in _SETTINGS.items() if type(given) is dict and field in given
    }
    return found | ({"model": str(found["model"]).rpartition("models/")[2]} if "model" in found else {})


def turn_request(
    handshake: Request, settings: dict[str, Any], after: str, entries: Sequence[bytes]
) -> Request:
    """`after` is the `link` of the turn before, which puts all earlier messages into the key."""
    start = jsonio.dump({**settings, "after": after} if after else settings)
    body = b'%s%s"send":[%s]}' % (start[:-1], b"," * (start != b"{}"), b",".join(entries))
    return Request(handshake.method, handshake.url, handshake.headers, body)
