"""A list of messages as the ledger knows it: a hash and a length for each of its prefixes."""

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

from cuemark.prompt_cache.blocks import message_blocks
from cuemark.prompt_cache.recent import Recent
from cuemark.wire import jsonio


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


@dataclass(frozen=True, slots=True)
class Link:
    """One message."""

    digest: bytes
    size: int
    by_model: bool

    @classmethod
    def of(cls, message: Any) -> Link:
        key = hashlib.sha256(jsonio.dump(message)).digest()
        if known := _links.get(key):
            return known
        blocks = message_blocks(message)
        digest = hashlib.sha256()
        for block in blocks:
            digest.update(block.role.encode(errors="replace") + block.data)
        by_model = any(block.role == "assistant" for block in blocks)
        link = cls(digest.digest(), sum(block.size for block in blocks), by_model)
        _links.update({key: link})
        return link


_links: Recent[bytes, Link] = Recent(16_384)  # an agent sends the same messages on every turn


@dataclass(slots=True)
class PrefixHashes:
    """`hashes[n]` and `offsets[n]` describe the first `n` messages."""

    hashes: list[str] = field(default_factory=lambda: [""])
    offsets: list[int] = field(default_factory=lambda: [0])

    @classmethod
    def of(cls, links: Iterable[Link]) -> PrefixHashes:
        prefixes = cls()
        for link in links:
            prefixes.add(link)
        return prefixes

    def hash_with(self, link: Link) -> str:
        return hashlib.sha256(self.hashes[-1].encode() + link.digest).hexdigest()

    def add(self, link: Link) -> None:
        self.hashes.append(self.hash_with(link))
        self.offsets.append(self.offsets[-1] + link.size)

    def first(self, count: int) -> PrefixHashes:
        return PrefixHashes(self.hashes[: count + 1], self.offsets[: count + 1])
