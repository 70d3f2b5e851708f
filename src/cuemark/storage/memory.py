"""Recordings in this process's memory."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cuemark import real_clock
from cuemark.errors import CassetteError
from cuemark.storage.base import Stats, Store
from cuemark.storage.caches import BuiltInCache, CacheStore, Storable, limit, storable
from cuemark.wire.messages import Recording


class _CachedRecording(NamedTuple):
    recording: Recording
    bytes: int
    expires_at: float


class MemoryCache(BuiltInCache):
    """A `Cache` and a `StreamCache` in memory. When full, it drops the least recently used.

    `max_bytes` counts request and response bodies. `ttl` is the seconds to keep a recording, unless
    `set` gives its own. For each limit, 0 means none.
    """

    kind = "memory"

    def __init__(
        self, *, max_entries: int = 10_000, max_bytes: int = 256 * 1024 * 1024, ttl: float = 0
    ) -> None:
        self._max_entries = limit("max_entries", max_entries) or math.inf
        self._max_bytes = limit("max_bytes", max_bytes) or math.inf
        self._ttl = limit("ttl", ttl)
        self._held: OrderedDict[str, _CachedRecording] = OrderedDict()
        self._hits = self._misses = self._bytes = 0
        self._next_expiry = math.inf  # nothing expires before this
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<MemoryCache, {len(self._held)} recordings>"

    def _store_for(self, user: Callable[[], str]) -> Store:
        return CacheStore(self, self._peek)

    def _drop(self, key: str) -> None:
        if held := self._held.pop(key, None):
            self._bytes -= held.bytes

    def _drop_expired(self) -> None:
        if self._next_expiry <= (now := real_clock.monotonic()):
            for key in [key for key, held in self._held.items() if held.expires_at <= now]:
                self._drop(key)
            self._next_expiry = min((held.expires_at for held in self._held.values()), default=math.inf)

    def _is_over(self) -> bool:
        return len(self._held) > self._max_entries or self._bytes > self._max_bytes

    def get(self, key: str) -> Recording | None:
        with self._lock:
            held = self._held.get(key)
            if held is None or held.expires_at <= real_clock.monotonic():
                self._drop(key)
                self._misses += 1
                return None
            self._hits += 1
            self._held.move_to_end(key)
            return held.recording

    def set(self, key: str, response: Storable, ttl: float = 0) -> None:
        recording = storable(key, response)
        expires_at = real_clock.monotonic() + (limit("ttl", ttl) or self._ttl or math.inf)
        request_bytes = len(recording.request.body) if recording.request else 0
        size = request_bytes + sum(map(len, recording.response.chunks))
        if size > self._max_bytes:
            raise CassetteError(
                f"A recording of {size} bytes does not fit in a MemoryCache with max_bytes={self._max_bytes}."
                " Raise max_bytes, or set it to 0 for no limit."
            )
        with self._lock:
            self._drop(key)
            self._held[key] = _CachedRecording(recording, size, expires_at)
            self._bytes += size
            self._next_expiry = min(self._next_expiry, expires_at)
            if self._is_over():
                self._drop_expired()
            while self._is_over():
                self._drop(next(iter(self._held)))

    def delete(self, key: str) -> None:
        with self._lock:
            self._drop(key)

    def clear(self) -> None:
        """Delete every recording."""
        with self._lock:
            self._held.clear()
            self._bytes = 0

    def keys(self) -> list[str]:
        """The keys of all its recordings."""
        with self._lock:
            self._drop_expired()
            return list(self._held)

    def _peek(self, keys: Iterable[str]) -> dict[str, Recording]:
        """The recordings of `keys`. This counts as neither a look-up nor a use."""
        with self._lock:
            self._drop_expired()
            return {key: self._held[key].recording for key in keys if key in self._held}

    @property
    def stats(self) -> Stats:
        """Its hits and misses, and the number and size of its recordings."""
        with self._lock:
            self._drop_expired()
            return Stats(self._hits, self._misses, len(self._held), self._bytes)
