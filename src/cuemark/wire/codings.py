"""Undoing `Content-Encoding` a chunk at a time, and doing it again.

A request's multipart form is undone too. Like compression, it gives the same content other bytes each time.
"""

from __future__ import annotations

import hashlib
import importlib
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from cuemark.wire import jsonio
from cuemark.wire.messages import Request, Response
from cuemark.wire.patterns import lazy
from cuemark.wire.text import as_utf8

Decode = Callable[[bytes], bytes]

# A client asks only for the codings that it can read, so one module of each row is installed.
_MODULES = {"br": ("brotli", "brotlicffi"), "zstd": ("compression.zstd", "backports.zstd", "zstandard")}

# A header of our own, in recordings only: the start of a gzip file, which has its date, name and level.
GZIP_HEADER = "cuemark-gzip-header"
_GZIP_START = lazy(rb"\x1f\x8b\x08(\x00.{6}|\x08.{6}[^\x00]{0,255}\x00)", re.S)
_GZIP_LEVELS = {b"\x02": 9, b"\x04": 1}
_RANGE = lazy(r"bytes 0-(\d+)/(\d+)")

_MAX_TEXT_BYTES = 256 * 1024


def of(response: Response) -> str:
    """The encoding that a recording undoes. A part of an encoded body cannot be decoded, so it has none."""
    if response.status == 206:
        span = _RANGE.fullmatch(response.header("content-range"))
        if not span or int(span[1]) + 1 != int(span[2]):
            return ""
    return response.header("content-encoding").lower()


def gzip_start(data: bytes) -> str:
    """The value for `GZIP_HEADER`, if `data` has one."""
    return match[0].hex() if (match := _GZIP_START.match(data)) else ""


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


def decoded(response: Response) -> Response:
    """An encoded response as a client that decodes hands it over."""
    return replace(response, chunks=list(map(decoder(of(response)), response.chunks)))


def _deflated(chunks: Sequence[bytes], window: int, is_complete: bool) -> list[bytes]:
    packer = zlib.compressobj(wbits=window)
    *first, last = chunks
    parts = [packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in first]
    return [*parts, packer.compress(last) + packer.flush(zlib.Z_FINISH if is_complete else zlib.Z_SYNC_FLUSH)]


def _gzip_file(chunks: Sequence[bytes], start: bytes) -> list[bytes]:
    """The very bytes that were sent, if zlib packed them at one of its usual levels."""
    packed = (
        start + zlib.compress(b"".join(chunks), _GZIP_LEVELS.get(start[8:9], 6), zlib.MAX_WBITS | 16)[10:]
    )
    cuts = (len(packed) * index // len(chunks) for index in range(len(chunks) + 1))
    return [packed[begin:end] for begin, end in pairwise(cuts)]


def _brotli(chunks: Sequence[bytes], is_complete: bool) -> list[bytes]:
    packer = _module("br").Compressor(quality=4)
    parts = [packer.process(chunk) + packer.flush() for chunk in chunks]
    return [*parts[:-1], parts[-1] + (packer.finish() if is_complete else b"")]


def _zstd(chunks: Sequence[bytes], is_complete: bool) -> list[bytes]:
    zstd = _module("zstd")
    if zstd.__name__ == "zstandard":
        packer = zstd.ZstdCompressor().compressobj()
        block = zstd.COMPRESSOBJ_FLUSH_BLOCK
    else:
        packer = zstd.ZstdCompressor()
        block = packer.FLUSH_BLOCK
    *first, last = chunks
    parts = [packer.compress(chunk) + packer.flush(block) for chunk in first]
    return [*parts, packer.compress(last) + (packer.flush() if is_complete else packer.flush(block))]


def encoded(response: Response) -> Sequence[bytes]:
    """Its chunks in its encoding, one for one. Raises ValueError if a package for that is missing."""
    chunks, is_complete = response.chunks, response.ending == "complete"
    for coding in map(str.strip, of(response).split(",") if chunks else ()):
        if coding == "gzip" and is_complete and (start := response.header(GZIP_HEADER)):
            chunks = _gzip_file(chunks, bytes.fromhex(start))
        elif coding in ("gzip", "x-gzip", "deflate"):
            chunks = _deflated(chunks, zlib.MAX_WBITS | (0 if coding == "deflate" else 16), is_complete)
        elif coding in _MODULES:
            chunks = (_brotli if coding == "br" else _zstd)(chunks, is_complete)
    return chunks


def steady(request: Request) -> Request:
    """`request` without compression, and with a multipart form as a JSON object of its parts."""
    headers = request.headers
    multipart = headers.get("content-type", "").startswith("multipart/")
    if not multipart and "content-encoding" not in headers:
        return request
    headers = dict(headers)
    try:
        body = decoder(headers.pop("content-encoding", ""))(request.body)
        if multipart:
            body = jsonio.dump(_form(headers["content-type"], body))
            headers["content-type"] = headers["content-type"].partition(";")[0]
    except ValueError:  # not what its headers claim, so its bytes are all there is to go by
        return request
    return Request(request.method, request.url, headers, body)


def _content(data: bytes) -> Any:
    if len(data) <= _MAX_TEXT_BYTES and (text := as_utf8(data)) is not None:
        return text
    return {"sha256": hashlib.sha256(data).hexdigest(), "bytes": len(data)}


def _form(content_type: str, body: bytes) -> dict[str, Any]:
    from python_multipart.multipart import MultipartParser, parse_options_header

    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise ValueError("no boundary")
    parts: list[tuple[bytearray, bytearray]] = []
    ended = []
    MultipartParser(
        boundary,
        {
            "on_part_begin": lambda: parts.append((bytearray(), bytearray())),
            "on_header_field": lambda data, start, end: parts[-1][0].extend(data[start:end].lower() + b":"),
            "on_header_value": lambda data, start, end: parts[-1][0].extend(data[start:end]),
            "on_header_end": lambda: parts[-1][0].extend(b"\n"),
            "on_part_data": lambda data, start, end: parts[-1][1].extend(data[start:end]),
            "on_end": lambda: ended.append(True),
        },
    ).write(body)
    if not ended:
        raise ValueError("no closing boundary")
    form: dict[str, list[Any]] = {}
    for head, data in parts:
        headers = dict(line.split(":", 1) for line in head.decode("latin-1").split("\n") if ":" in line)
        options = parse_options_header(headers.pop("content-disposition", ""))[1]
        value = _content(bytes(data))
        if b"filename" in options:
            value = {"filename": options[b"filename"].decode(errors="replace"), **headers, "content": value}
        form.setdefault(options.get(b"name", b"").decode(errors="replace"), []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in form.items()}
