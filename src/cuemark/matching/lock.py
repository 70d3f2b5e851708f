"""The lock of one cassette. It guards memory, and is let go for a store or a function of the test's.

Whoever lets it go must expect other calls to have been answered meanwhile.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from cuemark.storage.base import Kept, Store
from cuemark.wire.messages import Recording


class CassetteLock:
    """It is reentrant."""

    # These slots hold the lock's own methods, so that `with` runs no Python code.
    __slots__ = ("__enter__", "__exit__", "_lock")
    if TYPE_CHECKING:

        def __enter__(self) -> object: ...
        def __exit__(self, *error: object) -> None: ...

    def __init__(self) -> None:
        self._lock = lock = threading.RLock()
        self.__enter__, self.__exit__ = lock.__enter__, lock.__exit__  # type: ignore[method-assign, assignment]

    @contextmanager
    def released(self) -> Iterator[None]:
        """Let go of it for the block, however often this thread holds it."""
        depth = 0
        with suppress(RuntimeError):  # this thread holds it no longer
            while True:
                self._lock.release()
                depth += 1
        try:
            yield
        finally:
            for _ in range(depth):
                self._lock.acquire()


class UnlockedStore:
    """A store that is asked without the lock, since it may be slow."""

    def __init__(self, store: Store, lock: CassetteLock) -> None:
        self.cache, self.can_list = store.cache, store.can_list
        self._store, self._released = store, lock.released

    def get(self, key: str, occurrence: int = 1) -> Recording | None:
        with self._released():
            return self._store.get(key, occurrence)

    def commit(self, kept: Sequence[Kept], dropped: Sequence[Recording], ttl: float) -> None:
        with self._released():
            self._store.commit(kept, dropped, ttl)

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

    def may_be_own(self, recording: Recording) -> bool:
        with self._released():
            return self._store.may_be_own(recording)

    def peek(self, keys: Iterable[str]) -> Mapping[str, Recording]:
        with self._released():
            return self._store.peek(keys)
