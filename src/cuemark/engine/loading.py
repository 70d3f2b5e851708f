"""A cassette file opened to be looked at."""

from __future__ import annotations

import os
from pathlib import Path

from cuemark.engine.cassette import Cassette
from cuemark.engine.options import Options
from cuemark.errors import CassetteError
from cuemark.providers.calls import Call
from cuemark.store.base import Nowhere, Stats
from cuemark.store.file import CassetteFile

_NO_STORE = Options(store=(Nowhere(),))


class LoadedCassette(Cassette):
    """Its `calls` are all that the file holds, in order. It answers no request and writes nothing."""

    def __init__(self, path: Path, calls: list[Call], size_bytes: int) -> None:
        super().__init__(path, _NO_STORE)
        self.calls += calls
        self._size_bytes = size_bytes

    @property
    def stats(self) -> Stats:
        return Stats(size=len(self.calls), bytes=self._size_bytes)


def load(path: str | os.PathLike[str]) -> Cassette:
    """The calls in a cassette file."""
    file = CassetteFile(path)
    if not file.exists:
        raise CassetteError(f"There is no cassette at {path}.", path=file.path)
    return LoadedCassette(file.path, list(map(Call.of, file.recordings())), file.stats.bytes)
