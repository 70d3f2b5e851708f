"""Each kind of cache as a `Store`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cuemark.errors import CassetteError
from cuemark.llm.keys.keys import STREAM
from cuemark.storage.base import Kept, Store, parse_slot, slot
from cuemark.storage.file import CassetteFile
from cuemark.storage.values import storable
from cuemark.wire.messages import Recording


def set_plain(cache: Any, name: str, recording: Recording, ttl: float) -> None:
    """Store an answer that is not a stream. `ttl` is passed only to a `set` that takes it."""
    from inspect import signature

    if ttl and "ttl" in signature(cache.set).parameters:
        cache.set(name, recording, ttl=ttl)
    else:
        cache.set(name, recording)


class CacheStore:
    """A `Cache` or a `StreamCache`, which may also have `keys`, `peek`, `ping` and a `ttl` on `set`."""

    def __init__(self, cache: Any) -> None:
        self.cache = cache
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

    def save(self, kept: Sequence[Kept], dropped: Sequence[Recording], ttl: float) -> None:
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

    def peek(self, keys: Iterable[str]) -> Mapping[str, Recording]:
        if hasattr(self.cache, "peek"):
            return dict(self.cache.peek(keys))
        return {key: found for key in keys if (found := self.get(key))}


class FileStore(CacheStore):
    """`is_own` says that it is the cassette's own file, and not one given as `store`."""

    def __init__(self, file: CassetteFile, *, is_own: bool = False) -> None:
        super().__init__(file)
        self._file, self._is_own, self.can_list = file, is_own, True

    def get(self, key: str, occurrence: int = 1) -> Recording | None:
        return self._file.get(slot(key, occurrence))

    def save(self, kept: Sequence[Kept], dropped: Sequence[Recording], ttl: float) -> None:
        if not self._is_own:
            dropped = [old for one in kept if one.is_new and (old := self._file.get(one.slot))]
        # A recording that also answered a similar request was used twice, and is still one call.
        excuses = {one.recording: one.excuse for one in kept}
        self._file.save(list(excuses), dropped, excuses)

    def first_slots(self) -> list[str]:
        return list(dict.fromkeys(recording.key for recording in self._file.recordings()))


class RedisStore(CacheStore):
    """Redis keeps separate answers for each `user`, which names a test or a cassette."""

    def __init__(self, cache: Any, user: str) -> None:
        super().__init__(cache)
        self._user = user

    def get(self, key: str, occurrence: int = 1) -> Recording | None:
        found: Recording | None = self.cache.get_for(self._user, slot(key, occurrence))
        return found

    def save(self, kept: Sequence[Kept], dropped: Sequence[Recording], ttl: float) -> None:
        self.cache.save_for(self._user, kept, ttl)

    def own_keys(self, keys: Sequence[str]) -> list[str]:
        return list(self.cache.used_by(self._user, keys))


def adapt(cache: object, user: Callable[[], str] = str) -> Store:
    from cuemark.storage.redis_ import RedisCache

    if isinstance(cache, CassetteFile):
        return FileStore(cache)
    return RedisStore(cache, user()) if isinstance(cache, RedisCache) else CacheStore(cache)
