"""A cassette file as a cache that users handle."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from cuemark.storage.base import Stats, Store, parse_slot
from cuemark.storage.caches import BuiltInCache, Storable, limit, storable
from cuemark.storage.file_view import FileView
from cuemark.wire.messages import Recording


class CassetteFile(BuiltInCache):
    """A `Cache` and a `StreamCache` in one JSON file. Each change is written at once.

    In a file that tests share, `test` names the one whose calls come first. With `resolves`, a file with
    a merge conflict is read as far as both sides agree, and the next change replaces it.
    """

    kind = "file"

    def __init__(self, path: str | os.PathLike[str], *, test: str = "", resolves: bool = False) -> None:
        self.path = Path(path)
        self._view = FileView(self.path, test=test, resolves=resolves, is_store=True)

    def _store_for(self, user: Callable[[], str]) -> Store:
        return self._view

    def get(self, key: str) -> Recording | None:
        return self._view.get(*parse_slot(key))

    def set(self, key: str, response: Storable, ttl: float = 0) -> None:
        self._view.put(key, storable(key, response), limit("ttl", ttl))

    def delete(self, key: str) -> None:
        self._view.put(key, None)

    def clear(self) -> None:
        """Delete every call, and so the file."""
        self._view.clear()

    def save(self, used: Sequence[Recording], dropped: Sequence[Recording] = ()) -> None:
        """In one change, keep all of `used`, adding the new ones in this order, and remove `dropped`."""
        self._view.save(used, dropped)

    def recordings(self) -> list[Recording]:
        """Every call in the file, in order."""
        return self._view.recordings()

    @property
    def stats(self) -> Stats:
        """This object's hits and misses, and the file's number of calls and size."""
        return self._view.stats
