"""Keeping a response's checksums correct when its body changes, since clients verify them."""

from __future__ import annotations

import base64
import hashlib
import re
import zlib
from collections.abc import Callable
from functools import cache, partial

from cuemark.wire.messages import Headers

_Digest = Callable[[bytes], bytes]


@cache
def _table(polynomial: int) -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ polynomial * (entry & 1) for entry in table]
    return table


def _crc(polynomial: int, size: int, data: bytes) -> bytes:
    """A reflected CRC that the standard library lacks."""
    table, ones = _table(polynomial), (1 << 8 * size) - 1
    value = ones
    for byte in data:
        value = table[(value ^ byte) & 0xFF] ^ value >> 8
    return (value ^ ones).to_bytes(size)


def _hash(name: str, data: bytes) -> bytes:
    return hashlib.new(name, data, usedforsecurity=False).digest()


_DIGESTS: dict[str, _Digest] = {
    "crc32": lambda data: zlib.crc32(data).to_bytes(4),
    "crc32c": partial(_crc, 0x82F63B78, 4),
    "crc64nvme": partial(_crc, 0x9A6C9329AC4BC9B5, 8),
    "sha": partial(_hash, "sha1"),
    **{name: partial(_hash, name) for name in ("md5", "sha1", "sha256", "sha384", "sha512")},
}
_LISTS = frozenset({"digest", "content-digest", "repr-digest", "x-goog-hash"})
_LISTED = re.compile(r"([\w-]+)=:?([A-Za-z0-9+/]+=*)")
_NAMED = re.compile(rf"(?:.*-)?(?:checksum|content)-({'|'.join(_DIGESTS)})")
_SIZES = frozenset({"content-range", "x-goog-stored-content-length"})
_NOTATIONS: tuple[Callable[[bytes], str], ...] = (
    lambda digest: base64.b64encode(digest).decode(),
    bytes.hex,
    lambda digest: str(int.from_bytes(digest)),
)


def _rewritten(algorithm: str, value: str, old: bytes | None, new: bytes) -> str:
    if not (digest := _DIGESTS.get(algorithm.lower().replace("-", ""))):
        return value
    if old is None:  # only the notation can be checked
        fresh = digest(new)
        is_decimal = value.isdecimal() and len(fresh) == 4
        forms = [write(fresh) for write in _NOTATIONS]
        return forms[2] if is_decimal else next((form for form in forms if len(form) == len(value)), value)
    before = digest(old)
    return next((write(digest(new)) for write in _NOTATIONS if write(before) == value), value)


def _size(name: str, body: bytes) -> str:
    return f"bytes 0-{len(body) - 1}/{len(body)}" if name == "content-range" else str(len(body))


def refitted(headers: Headers, old: bytes | None, new: bytes) -> list[tuple[str, str]]:
    """`headers` with each checksum of `old` recomputed for `new`. `old` is None if those bytes are gone.

    Any other checksum stays: it is of an upload or of a whole object, or it was wrong when it was sent.
    """

    def listed(match: re.Match[str]) -> str:
        return match[0].removesuffix(match[2]) + _rewritten(match[1], match[2], old, new)

    def fitted(name: str, value: str) -> str:
        if name in _LISTS:
            return _LISTED.sub(listed, value)
        if name in _SIZES:
            return _size(name, new) if old is None or value == _size(name, old) else value
        if name == "x-amz-crc32":
            return _rewritten("crc32", value, old, new)
        return _rewritten(match[1], value, old, new) if (match := _NAMED.fullmatch(name)) else value

    return [(name, fitted(name, value)) for name, value in headers]
