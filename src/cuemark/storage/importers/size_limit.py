"""How far a file from elsewhere may grow as it is read.

Aliases and compression let a few bytes stand for gigabytes. Each file may grow to a fixed amount
plus a multiple of its own size, and every step that makes it grow draws on that one allowance.
"""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterable
from functools import partial

from cuemark.wire import codings
from cuemark.wire.text import as_utf8

GZIP = b"\x1f\x8b"
VALUE_BYTES = 32  # what one parsed value or one frame counts as
_BASE_BYTES = 64 << 20
_GROWTH = 100
_MAX_INFLATED_BYTES = 256 << 20
# The input that cannot inflate to more than a few megabytes in one step.
_STEP_BYTES = {"deflate": 8192, "zstd": 256, "br": 8}


class PastLimit(Exception):
    """A file is past a stated limit. The message finishes the sentence "Cannot read FILE: "."""


class Allowance:
    def __init__(self, file_bytes: int) -> None:
        self.left = self._total = _BASE_BYTES + _GROWTH * file_bytes
        self._inflated = 0

    def spend(self, size_bytes: int, cause: str) -> None:
        self.left -= size_bytes
        if self.left < 0:
            raise PastLimit(
                f"its {cause} it past the limit of {self._total >> 20} MiB for a file of its size"
            )

    def _gather(self, pieces: Iterable[bytes]) -> bytes:
        kept = []
        for piece in filter(None, pieces):
            self._inflated += len(piece)
            if self._inflated > _MAX_INFLATED_BYTES:
                raise PastLimit(
                    f"its compressed data expands past the limit of {_MAX_INFLATED_BYTES >> 20} MiB"
                )
            values = sum(map(piece.count, (b",", b"[", b"\n")))
            self.spend(len(piece) + VALUE_BYTES * values, "compressed data expands")
            kept.append(piece)
        return b"".join(kept)

    def gunzip(self, data: bytes) -> bytes:
        """Raises ValueError if `data` is damaged or cut short."""
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
                return self._gather(iter(partial(file.read, 1 << 20), b""))
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"its gzip data is damaged: {error}") from None

    def decoded(self, data: bytes, coding: str) -> bytes:
        """`data` without a content coding, or as it is where the recorder had already undone that."""
        if coding in ("gzip", "x-gzip"):
            return self.gunzip(data) if data.startswith(GZIP) else data
        if coding not in _STEP_BYTES or _is_text(data):
            return data
        decode, step = codings.decoder(coding), _STEP_BYTES[coding]
        try:
            return self._gather(decode(data[at : at + step]) for at in range(0, len(data), step)) or data
        except ValueError:
            return data


def _is_text(data: bytes) -> bool:
    return as_utf8(data) is not None and min(data[:4096], default=9) >= 9
