"""A list of messages as the ledger knows it: a hash and a length for each of its prefixes.

Ledgers store the hashes, so how they are made must not change, however the audit divides a message.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import orjson

from cuemark.llm.apis.common.dialect import Dialect
from cuemark.llm.reading.blocks import message_blocks, plain
from cuemark.llm.recent import Recent
from cuemark.wire import jsonio

# These names are part of the stored format, so they do not grow with the APIs' own.
_HASHED = Dialect(
    cache_markers=("cache_control", "prompt_cache_breakpoint", "cachePoint"),
    payloads=(
        *("args", "arguments", "input", "inputSchema", "input_schema", "json", "parameters"),
        *("parametersJsonSchema", "parameters_json_schema", "response", "result", "schema"),
    ),
    opaque=(
        *("bytes", "data", "encrypted_content", "file_data", "image_url", "signature"),
        *("thoughtSignature", "thought_signature", "url"),
    ),
    results=("toolResult", "functionResponse", "function_response"),
)
_ROLES = {"model": "assistant", "chatbot": "assistant", "developer": "system", "function": "tool"}


def as_json(value: Any) -> bytes:
    """`value` as JSON. Histories hold SDK objects, and media as bytes."""
    try:
        return orjson.dumps(value, default=_encodable, option=orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError:  # a lone surrogate or a very long integer, which can still be sent
        return json.dumps(value, default=_encodable).encode()


def as_data(value: Any) -> Any:
    return jsonio.parse(as_json(value))


def _encodable(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return str(value) if isinstance(value, Decimal | PurePath) else type(value).__name__


def _parts(message: Any) -> tuple[str, list[Any]]:
    """The role and the parts by which a message is hashed."""
    if not isinstance(message, dict):
        return "user", [message]
    content = "parts" if "parts" in message else "content"
    if "role" not in message and content != "parts":
        return "tool" if str(message.get("type")).endswith("_output") else "assistant", [message]
    role = str(message.get("role") or "user").lower()
    role = _ROLES.get(role, role)
    rest = {name: item for name, item in message.items() if name not in ("role", "type", "status", "id")}
    if role == "tool" and content == "content":
        return role, [rest]
    parts = []
    for value in filter(None, [rest.pop(content, None), rest.pop("tool_calls", None)]):
        parts += value if isinstance(value, list) else [value]
    return role, [rest, *parts] if plain(rest, [], _HASHED) else parts


def _digest(message: Any) -> bytes:
    digest = hashlib.sha256()
    role, parts = _parts(message)
    for part in parts:
        markers: list[Any] = []
        value = plain(part, markers, _HASHED)
        names = value if isinstance(value, dict) else {}
        is_result = names.get("type") == "tool_result" or any(name in names for name in _HASHED.results)
        if value != {} or not markers:
            digest.update(("tool" if is_result else role).encode(errors="replace") + jsonio.dump(value))
    return digest.digest()


@dataclass(frozen=True, slots=True)
class HashedMessage:
    """One message."""

    digest: bytes
    size: int
    by_model: bool

    @classmethod
    def of(cls, message: Any) -> HashedMessage:
        key = hashlib.sha256(jsonio.dump(message)).digest()
        if known := _links.get(key):
            return known
        blocks = message_blocks(message)
        by_model = any(block.role == "assistant" for block in blocks)
        link = cls(_digest(message), sum(block.size for block in blocks), by_model)
        _links.update({key: link})
        return link


_links: Recent[bytes, HashedMessage] = Recent(16_384)  # an agent sends the same messages on every turn


@dataclass(slots=True)
class PrefixHashes:
    """`hashes[n]` and `offsets[n]` describe the first `n` messages."""

    hashes: list[str] = field(default_factory=lambda: [""])
    offsets: list[int] = field(default_factory=lambda: [0])

    @classmethod
    def of(cls, links: Iterable[HashedMessage]) -> PrefixHashes:
        prefixes = cls()
        for link in links:
            prefixes.add(link)
        return prefixes

    def hash_with(self, link: HashedMessage) -> str:
        return hashlib.sha256(self.hashes[-1].encode() + link.digest).hexdigest()

    def add(self, link: HashedMessage) -> None:
        self.hashes.append(self.hash_with(link))
        self.offsets.append(self.offsets[-1] + link.size)

    def first(self, count: int) -> PrefixHashes:
        return PrefixHashes(self.hashes[: count + 1], self.offsets[: count + 1])
