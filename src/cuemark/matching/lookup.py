"""Finding the recording for a request.

The nth time that a test sends a request, it gets the nth answer recorded for it. The request is
looked up as sent; then without its secrets; then against recordings keyed anew by today's options.
Only then, and only if the user asks, may a similar prompt answer it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import chain, count, islice, takewhile
from pathlib import Path
from typing import Any, Literal

from cuemark.clock import realtime
from cuemark.config import run as settings
from cuemark.config.options import Options
from cuemark.masking import volatile
from cuemark.matching.imported import Imported
from cuemark.matching.keying import Keyed, Keying
from cuemark.providers import keys
from cuemark.providers.calls import Call
from cuemark.store import access, unsaved
from cuemark.store.base import slot
from cuemark.store.file import CassetteFile
from cuemark.store.tiers import Tiers
from cuemark.wire.messages import Recording, Request, Response

_MAX_SAMPLE = 500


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
    remarks: tuple[str, ...] = ()  # lines for the message of the miss


def age_s(recording: Recording) -> float:
    """Infinite if the recording does not say when it was made."""
    try:
        return realtime.wall() - datetime.fromisoformat(recording.recorded_at or "").timestamp()
    except ValueError:
        return float("inf")


def _user(path: Path, test: str) -> str:
    """A name for a cassette that is the same in every checkout."""
    if test:
        return f"{test} {path.name}"
    root = settings.current().root or Path.cwd()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


class Lookup:
    """Not thread-safe: the cassette calls it under its lock."""

    def __init__(self, path: Path, test: str, options: Options, calls: list[Call]) -> None:
        self._path, self._test, self._options, self._calls = path, test, options, calls
        plain, streams = (options.store[0], options.store[-1]) if options.store else (None, None)
        self.file = CassetteFile(path, test=test) if plain is None or streams is None else None
        self.tiers = Tiers(plain, streams, self.file, partial(_user, path, test))
        # What was recorded since this time belongs to the same run, so `all` neither repeats nor drops it.
        self.since: float | None = None
        self.notes: list[str] = []  # for the summary of the run
        self._sent: dict[str, int] = {}
        self._rekeyed: dict[int, Keyed] | None = None
        self._samples: dict[int, list[tuple[Recording, Keyed]]] = {}
        self.fallback: Callable[[Keyed, int, list[str]], Recording | None] | None = None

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

    @cached_property
    def _imported(self) -> Imported:
        return Imported(self.candidates, self._options.key_headers)

    def nearby(self, key: str) -> list[Keyed]:
        """What to compare a miss with."""
        store = self.tiers.tier(key)
        return [keyed for _, keyed in (self.candidates if store is self.file else self._sample(store))]

    def _sample(self, store: Any) -> list[tuple[Recording, Keyed]]:
        """Like `candidates`, for a store: the cassette's own recordings, or else all of a small store's."""
        if id(store) not in self._samples:
            names = access.first_slots(store) or []
            own = store.used_by(self.tiers.user(), names) if hasattr(store, "used_by") else []
            held = access.peek(store, own or (names if len(names) <= _MAX_SAMPLE else [])).values()
            self._samples[id(store)] = [
                (recording, keyed)
                for recording in sorted(held, key=lambda recording: recording.recorded_at or "")
                if (keyed := self.keying.stored(recording))
            ]
        return self._samples[id(store)]

    def _from_before_the_rules(self, key: str, occurrence: int) -> Recording | None:
        """A store's answer to this request under a key from before today's `volatile` rules."""
        store = self.tiers.tier(key)
        if store is self.file or (occurrence > 1 and self.tiers.get(key)):
            return None
        old_keys = [recording.key for recording, keyed in self._sample(store) if keyed.key == key]
        answers = chain.from_iterable(
            takewhile(bool, map(partial(self.tiers.get, k), count(1))) for k in old_keys
        )
        found = next(islice(answers, occurrence - 1, None), None)
        return replace(found, key=key) if found and self.is_fresh(found) else None

    def _rekey(self) -> None:
        if self.file and self._rekeyed is None:
            self._rekeyed = fresh = {id(recording): keyed for recording, keyed in self.candidates}
            self.file.rekey(lambda recording: fresh.get(id(recording), recording).key)

    def is_fresh(self, recording: Recording) -> bool:
        ttl = self._options.ttl
        return not ttl or age_s(recording) <= ttl or recording.key in self.tiers.undated

    def is_of_this_run(self, recording: Recording) -> bool:
        return self.since is not None and age_s(recording) <= realtime.wall() - self.since

    def _found(self, key: str, recording: Recording, keyed: Keyed | None) -> Found:
        self._sent[key] = self._sent.get(key, 0) + 1
        response = recording.response
        if keyed and keyed.volatile_values:
            stored = (self._rekeyed or {}).get(id(recording)) or self.keying.stored(recording)
            response = volatile.echo(
                response, stored.volatile_values if stored else (), keyed.volatile_values
            )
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
            if recording is not None and self.is_fresh(recording):
                return self._found(key, recording, keyed)

        keyed = self.keying.sent(call.request, call.endpoint, call.tenant)
        key, expired = keyed.key, None
        occurrence = self._sent.get(key, 0) + 1
        if options.record == "all":
            self.tiers.ping(key)  # before paying for an answer that could not be saved
            if self.since is not None:
                if (recording := self.tiers.get(key, occurrence)) and self.is_of_this_run(recording):
                    return self._found(key, recording, keyed)
                if (recording := self.unsaved.get(slot(key, occurrence))) and self.is_of_this_run(recording):
                    return replace(self._found(key, recording, keyed), origin="unsaved")
        else:
            self._rekey()
            if (recording := self.tiers.get(key, occurrence)) is not None:
                if self.is_fresh(recording):
                    return self._found(key, recording, keyed)
                expired = recording
            elif (alias := self._imported.key_for(keyed)) and alias != key:
                recording = self.tiers.get(alias, self._sent.get(alias, 0) + 1)
                if recording is not None and self.is_fresh(recording):
                    return self._found(alias, recording, keyed)
            elif options.volatile and (recording := self._from_before_the_rules(key, occurrence)):
                # The store lacks it under this key, so a recording run saves it there.
                return replace(self._found(key, recording, keyed), origin="unsaved")
        if options.record == "missing":
            recording = self.unsaved.get(slot(key, occurrence))
            if recording is not None and self.is_fresh(recording):
                return replace(self._found(key, recording, keyed), origin="unsaved")
        remarks = []
        if options.ttl and not expired and not isinstance(self.tiers.tier(key), CassetteFile):
            remarks.append(f"If it was recorded, it has expired: ttl is {options.ttl:g} s.")
        fallback = None if expired or options.record == "all" else self.fallback
        if fallback and (recording := fallback(keyed, occurrence, remarks)):
            return replace(self._found(key, recording, keyed), origin="similar")
        self._sent[key] = occurrence
        return NotFound(keyed, occurrence, expired, tuple(remarks))
