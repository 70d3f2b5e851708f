"""Undoing `Content-Encoding`, a chunk at a time."""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable
from typing import Any

Decode = Callable[[bytes], bytes]

# A client asks only for the codings that it can read, so one module of each row is installed.
_MODULES = {"br": ("brotli", "brotlicffi"), "zstd": ("compression.zstd", "backports.zstd", "zstandard")}


def _module(coding: str) -> Any:
    for name in _MODULES[coding]:
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    raise ValueError(f"reading a {coding} body needs the {_MODULES[coding][-1]} package")


def _members(start: Callable[[bytes], Any]) -> Decode:
    """gzip and zstd bodies may be several compressed members, one after another."""
    member: Any = None

    def decode(data: bytes) -> bytes:
        nonlocal member
        parts = []
        while data:
            if member is None or member.eof:
                member = start(data)
            parts.append(member.decompress(data))
            data = member.unused_data if member.eof else b""
        return b"".join(parts)

    return decode


def _one(coding: str) -> Decode:
    if coding in ("gzip", "x-gzip"):
        return _members(lambda _: zlib.decompressobj(zlib.MAX_WBITS | 16))
    if coding == "deflate":  # servers send it both with and without zlib's header
        return _members(lambda data: zlib.decompressobj(15 if data[0] & 0x0F == 8 else -15))
    if coding == "br":
        process: Decode = _module(coding).Decompressor().process
        return process
    if coding == "zstd":
        zstd = _module(coding)
        if zstd.__name__ == "zstandard":
            return _members(lambda _: zstd.ZstdDecompressor().decompressobj())
        return _members(lambda _: zstd.ZstdDecompressor())
    return bytes  # "identity", and names that HTTP clients ignore too


def decoder(content_encoding: str) -> Decode:
    """A function from each chunk as sent to its decoded bytes. It raises ValueError on bad data."""
    steps = [_one(coding.strip()) for coding in reversed(content_encoding.lower().split(","))]

    def decode(data: bytes) -> bytes:
        try:
            for step in steps:
                data = step(data) if data else data
        except Exception as error:  # each library has an error class of its own
            raise ValueError(f"the body is not valid {content_encoding}: {error}") from error
        return data

    return decode
