"""The stores of one cassette: streams go to one tier, plain responses to another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from cuemark.errors import CassetteError
from cuemark.providers.keys import STREAM
from cuemark.store import access
from cuemark.store.base import Kept, slot
from cuemark.store.file import CassetteFile
from cuemark.store.values import storable
from cuemark.wire.messages import Recording


class Tiers:
    """A tier without a store is in `own`, the cassette's file. `user` names the cassette to a store that,
    like Redis, keeps each one's own answers.

    A `SemanticCache` is taken apart: the engine runs the fallback, as it must tell of each such hit.
    """

    def __init__(self, plain: Any, streams: Any, own: CassetteFile | None, user: Callable[[], str]) -> None:
        plain, streams = own if plain is None else plain, own if streams is None else streams
        self._own = own
        self._given = plain, streams
        self.plain = plain.cache if access.is_semantic(plain) else plain
        self.streams = streams.cache if access.is_semantic(streams) else streams
        self.user = user
        self.undated: set[str] = set()  # keys whose store keeps only frames, and so applies `ttl` itself
        self.on_saved: Callable[[Kept], None] | None = None
        self._borrowed: dict[int, Recording] = {}

    def tier(self, key: str) -> Any:
        return self.streams if key.startswith(STREAM) else self.plain

    def semantic(self, key: str) -> Any:
        """The `SemanticCache` that was given for this key's tier, or None."""
        given = self._given[key.startswith(STREAM)]
        return given if access.is_semantic(given) else None

    def get(self, key: str, occurrence: int = 1) -> Recording | None:
        store, name = self.tier(key), slot(key, occurrence)
        if type(store) is CassetteFile:
            return store.get(name)
        found = store.get_for(self.user(), name) if hasattr(store, "get_for") else access.read(store, name)
        if found is None:
            return None
        if not isinstance(found, Recording) and key.startswith(STREAM):
            self.undated.add(key)
        return access.checked(store, name, found)

    def borrow(self, recording: Recording) -> Recording:
        """`recording` as the answer to another request than its own, which gives it no slot in a save."""
        if not isinstance(self.tier(recording.key), CassetteFile):
            recording = replace(recording)
            self._borrowed[id(recording)] = recording
        return recording

    def ping(self, key: str) -> None:
        """Fail now if the store for `key` can tell that it is out of reach."""
        if hasattr(store := self.tier(key), "ping"):
            store.ping()

    def save(self, used: Sequence[tuple[Recording, bool]], dropped: Sequence[Recording], ttl: float) -> None:
        """Store a run's recordings, each with whether it is new.

        Only the cassette's own file drops any, since there is no telling who else uses another store.
        """
        seen: dict[str, int] = {}
        kept = []
        for recording, is_new in used:
            if id(recording) not in self._borrowed:
                seen[recording.key] = seen.get(recording.key, 0) + 1
                kept.append(Kept(slot(recording.key, seen[recording.key]), recording, is_new))
        for store in {id(store): store for store in (self.plain, self.streams)}.values():
            share = [one for one in kept if self.tier(one.slot) is store]
            gone = [recording for recording in dropped if self.tier(recording.key) is store]
            if share or gone:
                self._save(store, share, gone, ttl)
        for one in kept:
            if one.is_new and (semantic := self.semantic(one.slot)):
                semantic.index.add(one.slot, one.recording)
            elif one.is_new and self.on_saved:
                self.on_saved(one)

    def _save(self, store: Any, share: list[Kept], gone: list[Recording], ttl: float) -> None:
        if isinstance(store, CassetteFile):
            if store is not self._own:
                gone = list(filter(None, (store.get(one.slot) for one in share if one.is_new)))
            # A recording that also answered a similar request was used twice, and is one call still.
            store.save(list({id(one.recording): one.recording for one in share}.values()), gone)
        elif hasattr(store, "save_for"):
            store.save_for(self.user(), share, ttl)
        else:
            try:
                for name, recording, is_new in share:
                    if is_new:
                        _set(store, name, storable(name, recording), ttl)
            except CassetteError:
                raise
            except Exception as error:  # as a CassetteError, it leads to the responses being kept for later
                raise CassetteError(f"Cannot save to {type(store).__name__}: {error!r}") from error


def _set(store: Any, name: str, recording: Recording, ttl: float) -> None:
    if not name.startswith(STREAM):
        return access.set_plain(store, name, recording, ttl)
    store.set_stream(name, recording, ttl)
    response = recording.response
    is_whole = response.status == 200 and response.ending == "complete"
    if not is_whole and not isinstance(store.get_stream(name), Recording | None):
        store.delete_stream(name)
        raise CassetteError(
            f"{type(store).__name__} keeps only frames, so a stream with status {response.status} and the "
            f"ending {response.ending!r} would replay as a complete success. Keep the value that "
            "set_stream is given."
        )
