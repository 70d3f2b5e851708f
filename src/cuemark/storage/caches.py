"""The caches that users handle: what cuemark's own have in common, and how any other becomes a `Store`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cuemark.errors import CassetteError
from cuemark.llm.keys.keys import STREAM
from cuemark.storage.base import Kept, Store, parse_slot, slot
from cuemark.wire.framing import as_recording
from cuemark.wire.messages import Frame, Recording, Response

Storable = Recording | Response | Iterable[Frame]


def storable(key: str, value: object) -> Recording:
    """`value` as a recording of `key` that depends on no open cassette."""
    if not isinstance(key, str) or not key:
        raise TypeError(f"A store's key is a string that is not empty, not {key!r}.")
    if isinstance(value, Response):
        value = Recording(value)
    if not isinstance(value, Recording):
        wanted = "A store holds a Recording, a Response or a list of Frame"
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise TypeError(f"{wanted}, not {type(value).__name__}.")
        frames = list(value)
        for number, frame in enumerate(frames):
            if not isinstance(frame, Frame):
                raise TypeError(f"{wanted}, but item {number} is {type(frame).__name__}.")
            if not isinstance(frame.chunk, bytes):
                raise TypeError(f"The chunk of frame {number} is {type(frame.chunk).__name__}, not bytes.")
        value = as_recording(frames)
    return replace(value, key=parse_slot(key)[0], source=value.request)


def limit(name: str, value: float) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a number of 0 or more, not {value!r}. 0 is unlimited.")
    return value


class BuiltInCache(ABC):
    """A `Cache` that is a `StreamCache` too, since a prefix keeps the keys of streams apart."""

    @abstractmethod
    def _store_for(self, user: Callable[[], str]) -> Store:
        """The store behind it, as the test or cassette that `user` names sees it."""

    @abstractmethod
    def get(self, key: str) -> Recording | None:
        """The recording of `key`, or None if there is none or it has expired."""

    @abstractmethod
    def set(self, key: str, response: Storable, ttl: float = 0) -> None:
        """Store a `Recording`, a `Response` or a list of `Frame`, for `ttl` seconds if that is not 0."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete the recording of `key`, if there is one."""

    def get_stream(self, key: str) -> Recording | None:
        """`get`, for the key of a stream."""
        return self.get(key)

    def set_stream(self, key: str, frames: Iterable[Frame], ttl: float = 0) -> None:
        """`set`, for the key of a stream."""
        self.set(key, frames, ttl)

    def delete_stream(self, key: str) -> None:
        """`delete`, for the key of a stream."""
        self.delete(key)


def set_plain(cache: Any, name: str, recording: Recording, ttl: float) -> None:
    """Store an answer that is not a stream. `ttl` is passed only to a `set` that takes it."""
    from inspect import signature

    if ttl and "ttl" in signature(cache.set).parameters:
        cache.set(name, recording, ttl=ttl)
    else:
        cache.set(name, recording)


class CacheStore:
    """Any `Cache` or `StreamCache` as a `Store`. It may also have `keys`, `ping` and a `ttl` on `set`."""

    def __init__(
        self, cache: Any, peek: Callable[[Iterable[str]], Mapping[str, Recording]] | None = None
    ) -> None:
        self.cache, self._peek = cache, peek
        self.can_list = hasattr(cache, "keys")
        self._undated: set[str] = set()

    def get(self, key: str, occurrence: int = 1) -> Recording | None:
        name, is_stream = slot(key, occurrence), key.startswith(STREAM)
        found = self.cache.get_stream(name) if is_stream else self.cache.get(name)
        if found is None:
            return None
        if isinstance(found, Recording):
            return found if found.key == key else replace(found, key=key)
        if is_stream:
            self._undated.add(key)
        try:
            return storable(name, found)
        except TypeError as error:
            problem = f"{type(self.cache).__name__} did not give back what it was given. {error}"
            raise CassetteError(problem) from None

    def commit(self, kept: Sequence[Kept], dropped: Sequence[Recording], ttl: float) -> None:
        """Nothing is dropped, since there is no telling who else uses it."""
        try:
            for one in kept:
                if one.is_new:
                    self._set(one.slot, storable(one.slot, one.recording), ttl)
        except CassetteError:
            raise
        except Exception as error:  # after a CassetteError, the journal keeps the responses for the next run
            raise CassetteError(f"Cannot save to {type(self.cache).__name__}: {error!r}") from error

    def _set(self, name: str, recording: Recording, ttl: float) -> None:
        cache, response = self.cache, recording.response
        if not name.startswith(STREAM):
            return set_plain(cache, name, recording, ttl)
        cache.set_stream(name, recording, ttl)
        is_whole = response.status == 200 and response.ending == "complete"
        if not is_whole and not isinstance(cache.get_stream(name), Recording | None):
            cache.delete_stream(name)
            raise CassetteError(
                f"{type(cache).__name__} keeps only frames, so a stream with status {response.status} and "
                f"the ending {response.ending!r} would replay as a complete success. Keep the value that "
                "set_stream is given."
            )

    def applies_ttl(self, key: str) -> bool:
        return key in self._undated

    def ping(self) -> None:
        if hasattr(self.cache, "ping"):
            self.cache.ping()

    def first_slots(self) -> list[str]:
        names = self.cache.keys() if self.can_list else ()
        return [name for name in names if parse_slot(name)[1] == 1]

    def own_keys(self, keys: Sequence[str]) -> list[str]:
        return []

    def may_be_own(self, recording: Recording) -> bool:
        return True

    def peek(self, keys: Iterable[str]) -> Mapping[str, Recording]:
        if self._peek:
            return self._peek(keys)
        return {key: found for key in keys if (found := self.get(key))}


def adapt(cache: object, user: Callable[[], str] = str) -> Store:
    return cache._store_for(user) if isinstance(cache, BuiltInCache) else CacheStore(cache)
