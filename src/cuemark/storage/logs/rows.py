"""The JSON values in a file, one at a time: its lines, the items of its array, or its documents."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

import orjson

from cuemark.storage.importers.size_limit import GZIP
from cuemark.wire import jsonio

MAX_ROW_BYTES = 100 << 20
TOO_LARGE = f"it is past the limit of {MAX_ROW_BYTES >> 20} MB for one row. Export the log as JSON lines"

_CHUNK = 1 << 16
_HEAD_BYTES = 4096
_NOT_LINES = re.compile(rb"\s*(?:\[|\{\s*\n)")  # an array, or an indented document
_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")
_DECODER = json.JSONDecoder()


class JsonRow(NamedTuple):
    line: int
    value: Any
    bytes: int
    problem: str = ""  # why it has no value


class _Unpacked(io.RawIOBase):
    """It ends where the gzip is cut or damaged. `GzipFile` would also lose what that read had unpacked."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._file = gzip.GzipFile(fileobj=packed)
        self.is_cut = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view, size = memoryview(buffer), 0
        try:
            while not self.is_cut and size < len(view) and (data := self._file.read1(len(view) - size)):
                view[size : size + len(data)] = data
                size += len(data)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.is_cut = True
        return size


class RowFile:
    """Plain or gzipped. `bytes_read` is of the file as it is on disk."""

    def __init__(self, path: Path) -> None:
        self._raw = io.BufferedReader(io.FileIO(path), _CHUNK)
        self._unpacked = _Unpacked(self._raw) if self._raw.peek(2).startswith(GZIP) else None
        self._file: io.BufferedReader[Any] = self._raw
        if self._unpacked:
            self._file = io.BufferedReader(self._unpacked, _CHUNK)

    def close(self) -> None:
        self._raw.close()

    @property
    def bytes_read(self) -> int:
        return self._raw.tell()

    def size(self, at_most: int) -> int:
        """Once it is unpacked, which stops soon after `at_most`."""
        size = 0 if self._unpacked else self._raw.seek(0, io.SEEK_END)
        while size < at_most and (data := self._file.read(_CHUNK)):
            size += len(data)
        return size

    def head(self) -> bytes:
        """How it begins. Empty if that cannot be read."""
        if self._file.peek(3).startswith(codecs.BOM_UTF8):
            self._file.read(3)
        return self._file.peek(_HEAD_BYTES)[:_HEAD_BYTES]

    def __iter__(self) -> Iterator[JsonRow]:
        row = JsonRow(0, None, 0)
        for row in (_values if _NOT_LINES.match(self.head()) else _lines)(self._file):
            yield row
        if self._unpacked and self._unpacked.is_cut:
            line = row.line + (not row.problem)  # the cut has usually spoilt the last row
            yield JsonRow(line, None, 0, "the gzipped file is cut short or damaged from here on")


def _lines(file: IO[bytes]) -> Iterator[JsonRow]:
    for number in count(1):
        if not (line := file.readline(MAX_ROW_BYTES)):
            return
        if len(line) == MAX_ROW_BYTES:
            while line and not line.endswith(b"\n"):
                line = file.readline(_CHUNK)
            yield JsonRow(number, None, 0, TOO_LARGE)
        elif not line.isspace():
            try:
                value = orjson.loads(line)
            except orjson.JSONDecodeError:  # as for the NaN that Python's loggers write
                value = jsonio.parse(line)
            yield JsonRow(number, value, len(line), "it is not JSON" if value is None else "")


def _values(file: IO[bytes]) -> Iterator[JsonRow]:
    """A value is parsed again with twice the text until it is whole."""
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    text, at, line = "", 0, 1
    while more := file.read(max(_CHUNK, len(text) - at)):
        text, at = text[at:] + decode(more), 0
        while between := _BETWEEN_VALUES.match(text, at):
            line, at = line + between[0].count("\n"), between.end()
            try:
                value, end = _DECODER.raw_decode(text, at)
            except (ValueError, RecursionError):
                break
            yield JsonRow(line, value, end - at)
            line, at = line + text.count("\n", at, end), end
        if len(text) - at > MAX_ROW_BYTES:
            yield JsonRow(line, None, 0, f"it is not JSON, or {TOO_LARGE}")
            return
    if at < len(text):
        yield JsonRow(line, None, 0, "it is not JSON, and neither is what follows it")
