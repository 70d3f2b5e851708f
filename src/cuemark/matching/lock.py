"""The lock of one cassette. It guards memory, and is let go for a store or a function of the test's.

Whoever lets it go must expect other calls to have been answered meanwhile.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from cuemark.storage.base import Kept, Store
from cuemark.wire.messages import Recording


class CassetteLock:
    """It is reentrant."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holder: int | None = None
        self._depth = 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._holder, self._depth = threading.get_ident(), self._depth + 1

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._holder = None
        self._lock.release()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Whether or not this thread holds it."""
        depth = self._depth if self._holder == threading.get_ident() else 0
        for _ in range(depth):
            self.__exit__()
        try:
            yield
        finally:
            for _ in range(depth):
                self.__enter__()


class UnlockedStore:
    """A store that is asked without the lock, since it may be slow."""

    def __init__(self, store: Store, lock: CassetteLock) -> None:
        self.cache, self.can_list = store.cache, store.can_list
        self._store, self._released = store, lock.released

    def get(self, key: str, occurrence: int = 1) -> Recording | None:
        with self._released():
            return self._store.get(key, occurrence)

    def save(self, kept: Sequence[Kept], dropped: Sequence[Recording], ttl: float) -> None:
        with self._released():
            self._store.save(kept, dropped, ttl)

    def applies_ttl(self, key: str) -> bool:
        return self._store.applies_ttl(key)

    def ping(self) -> None:
        with self._released():
            self._store.ping()

    def first_slots(self) -> list[str]:
        with self._released():
            return self._store.first_slots()

    def own_keys(self, keys: Sequence[str]) -> list[str]:
        with self._released():
            return self._store.own_keys(keys)

    def peek(self, keys: Iterable[str]) -> Mapping[str, Recording]:
        with self._released():
            return self._store.peek(keys)
