"""Finding the recording for a request: the first of an ordered list of sources that has one gives it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from cuemark.matching import query as sources
from cuemark.matching.query import Found, Overtaken, Query, Source
from cuemark.matching.recordings import Recordings
from cuemark.matching.sources.imported import by_own_rules, refused, with_the_same_loss
from cuemark.matching.sources.other_folder import with_other_folders
from cuemark.matching.sources.version_1 import recorded_by_version_1
from cuemark.storage.base import Kept, Wrapping
from cuemark.wire.messages import Recording
from cuemark.wire.protocols import grpc

if TYPE_CHECKING:
    from cuemark.matching.sources.similar import Similar


def _hidden_otherwise(query: Query) -> Found | None:
    from cuemark.matching.sources.hidden import hidden_otherwise  # a plain replay does not get this far

    return hidden_otherwise(query)


def _imported_grpc(query: Query) -> Found | None:
    if not grpc.is_call(query.steady):
        return None
    from cuemark.matching.sources import imported_grpc

    return imported_grpc.find(query)


class Lookup:
    """Not thread-safe: the session calls it under its lock. `notes` takes lines for the run's summary."""

    def __init__(self, recordings: Recordings, notes: list[str]) -> None:
        self.recordings, options = recordings, recordings.options
        self._similar: Similar | None = None
        if options.semantic is not None or any(isinstance(store, Wrapping) for store in options.store):
            from cuemark.matching.sources import similar

            self._similar = similar.Similar(recordings, notes)
        self._sources = self._choose_sources()
        # Whether a search may need more than memory.
        self.may_block = options.record != "none" or bool(options.store) or self._similar is not None

    def _choose_sources(self) -> list[Source]:
        options = self.recordings.options
        if options.record == "all":
            return [] if self.recordings.since is None else [sources.of_this_run]
        chosen: list[Source] = [] if options.volatile else [sources.byte_for_byte]
        chosen += [sources.as_sent, sources.scrubbed, _hidden_otherwise, with_the_same_loss]
        chosen += [recorded_by_version_1, refused, with_other_folders, _imported_grpc]
        if options.vcr_marker:
            chosen.append(by_own_rules)
        if options.store:
            chosen.append(sources.under_an_older_key)
        if options.record == "missing":
            chosen.append(sources.unsaved)
        if self._similar:
            chosen.append(self._similar)
        if options.store and options.record != "missing":  # it reads the whole store, so only before a miss
            chosen.append(partial(sources.under_an_older_key, is_thorough=True))
        if options.record == "accept":
            from cuemark.matching.sources.accepting import Counterparts

            chosen.append(Counterparts())
        return chosen

    def _ask(self, source: Source, query: Query) -> Found | None:
        while True:
            query.calls_before = len(self.recordings.counted)
            try:
                return source(query)
            except Overtaken:
                continue

    def find(self, query: Query) -> Found | None:
        for source in self._sources:
            # A call that is now made through the app's own server is stored again, with that route.
            if (found := self._ask(source, query)) and query.call.context.via in (
                "",
                found.recording.context.via,
            ):
                query.found = found
                self.recordings.count(found.key, found.recording)
                return found
        return None

    def save(self, kept: Sequence[Kept], dropped: Sequence[Recording]) -> None:
        self.recordings.save(kept, dropped)
        if self._similar:
            with self.recordings.lock.released():
                self._similar.saved([one for one in kept if one.is_new])
