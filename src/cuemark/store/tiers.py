"""The stores of one cassette: streams go to one tier, plain responses to another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cuemark.providers.keys import STREAM
from cuemark.store.base import slot
from cuemark.wire.framing import as_recording
from cuemark.wire.messages import Recording


class Tiers:
    def __init__(self, plain: Any, streams: Any) -> None:
        self.plain = plain
        self.streams = streams

    def tier(self, key: str) -> Any:
        return self.streams if key.startswith(STREAM) else self.plain

    def get(self, key: str, occurrence: int = 1) -> Recording | None:
        name = slot(key, occurrence)
        found = self.streams.get_stream(name) if key.startswith(STREAM) else self.plain.get(name)
        return found if found is None or type(found) is Recording else as_recording(found)

    def _set(self, name: str, recording: Recording, ttl: float) -> None:
        if name.startswith(STREAM):
            self.streams.set_stream(name, recording, ttl)
        else:
            self.plain.set(name, recording)

    def save(self, used: Sequence[tuple[Recording, bool]], dropped: Sequence[Recording], ttl: float) -> None:
        """Store a run's recordings, each with whether it is new.

        A store with a `save` method takes its share in one change. Any other is given the new ones,
        and drops nothing, since there is no telling who else uses it.
        """
        for store in {id(store): store for store in (self.plain, self.streams)}.values():
            share = [(recording, new) for recording, new in used if self.tier(recording.key) is store]
            if hasattr(store, "save"):
                gone = [recording for recording in dropped if self.tier(recording.key) is store]
                if share or gone:
                    store.save([recording for recording, _ in share], gone)
                continue
            seen: dict[str, int] = {}
            for recording, new in share:
                seen[recording.key] = seen.get(recording.key, 0) + 1
                if new:
                    self._set(slot(recording.key, seen[recording.key]), recording, ttl)
