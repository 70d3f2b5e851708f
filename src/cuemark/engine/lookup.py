"""Finding the recording for a request.

The nth time that a test sends a request, it gets the nth answer recorded for it. The request is
looked up as sent; then without its secrets; then against recordings keyed anew by today's options.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from cuemark.engine import realtime, volatile
from cuemark.engine.keying import Keyed, Keying
from cuemark.engine.options import Options
from cuemark.providers import keys
from cuemark.providers.calls import Call
from cuemark.store import unsaved
from cuemark.store.base import Cache, StreamCache, slot
from cuemark.store.file import CassetteFile
from cuemark.store.tiers import Tiers
from cuemark.wire.messages import Recording, Request, Response


@dataclass(slots=True)
class Found:
    key: str
    recording: Recording
    response: Response  # the recording's, with this run's volatile values
    origin: Literal["store", "unsaved", "similar"] = "store"


@dataclass(slots=True)
class NotFound:
    keyed: Keyed
    occurrence: int
    expired: Recording | None = None


def age_s(recording: Recording) -> float:
    """Infinite if the recording does not say when it was made."""
    try:
        return realtime.wall() - datetime.fromisoformat(recording.recorded_at or "").timestamp()
    except ValueError:
        return float("inf")


class Lookup:
    """Not thread-safe: the cassette calls it under its lock."""

    def __init__(self, path: Path, test: str, options: Options, calls: list[Call]) -> None:
        self._path, self._test, self._options, self._calls = path, test, options, calls
        plain = streams = None
        for store in reversed(options.store):
            plain = store if isinstance(store, Cache) else plain
            # Of two stores that could do both, the first takes plain responses and the second streams.
            streams = store if streams is None and isinstance(store, StreamCache) else streams
        self.file = CassetteFile(path, test=test) if plain is None or streams is None else None
        self.tiers = Tiers(self.file if plain is None else plain, self.file if streams is None else streams)
        self.notes: list[str] = []  # for the summary of the run
        self._sent: dict[str, int] = {}
        self._rekeyed = False

    @cached_property
    def keying(self) -> Keying:
        return Keying(self._options, self._calls)

    @cached_property
    def unsaved(self) -> CassetteFile:
        return unsaved.open_for(self._path, self._test)

    @cached_property
    def candidates(self) -> list[tuple[Recording, Keyed]]:
        """The recordings in the file, keyed by today's options."""
        recordings = self.file.recordings() if self.file else []
        return [(recording, keyed) for recording in recordings if (keyed := self.keying.stored(recording))]

    def _rekey(self) -> None:
        if self.file and not self._rekeyed:
            self._rekeyed = True
            fresh = {id(recording): keyed.key for recording, keyed in self.candidates}
            self.file.rekey(lambda recording: fresh.get(id(recording), recording.key))

    def _is_fresh(self, recording: Recording) -> bool:
        return not self._options.ttl or age_s(recording) <= self._options.ttl

    def _found(self, key: str, recording: Recording, keyed: Keyed | None) -> Found:
        self._sent[key] = self._sent.get(key, 0) + 1
        response = recording.response
        if keyed and keyed.volatile_values and (stored := self.keying.stored(recording)):
            response = volatile.echo(response, stored.volatile_values, keyed.volatile_values)
        return Found(key, recording, response)

    def find(self, call: Call, steady: Request, document: Any) -> Found | NotFound:
        """`steady` is the call's request without upload boundaries, and `document` its parsed body."""
        options, keyed = self._options, None
        if options.record != "all":
            if options.volatile:
                self._rekey()
                keyed = self.keying.keyed(steady, call.endpoint, call.tenant, options.volatile)
            key = (
                keyed.key
                if keyed
                else keys.key_of(steady, document, call.endpoint, call.tenant, options.key_headers)
            )
            recording = self.tiers.get(key, self._sent.get(key, 0) + 1)
            if recording is not None and self._is_fresh(recording):
                return self._found(key, recording, keyed)

        keyed = self.keying.sent(call.request, call.endpoint, call.tenant)
        key, expired = keyed.key, None
        occurrence = self._sent.get(key, 0) + 1
        if options.record != "all":
            self._rekey()
            if (recording := self.tiers.get(key, occurrence)) is not None:
                if self._is_fresh(recording):
                    return self._found(key, recording, keyed)
                expired = recording
        if options.record == "missing":
            recording = self.unsaved.get(slot(key, occurrence))
            if recording is not None and self._is_fresh(recording):
                return replace(self._found(key, recording, keyed), origin="unsaved")
        self._sent[key] = occurrence
        return NotFound(keyed, occurrence, expired)
