"""Which sources a cassette asks for the answer to a request, and in which order."""

from __future__ import annotations

from functools import cached_property, partial

from cuemark.matching.query import Source, as_sent, byte_for_byte
from cuemark.matching.recordings import Recordings
from cuemark.storage.base import Wrapping


class Lookup:
    """Not thread-safe: the session uses it under its lock. `notes` takes lines for the run's summary."""

    def __init__(self, recordings: Recordings, notes: list[str]) -> None:
        self._recordings, options = recordings, recordings.options
        self._similar: Source | None = None
        if options.semantic is not None or any(isinstance(store, Wrapping) for store in options.store):
            from cuemark.matching.sources.similar import Similar

            self._similar = similar = Similar(recordings, notes)
            recordings.on_saved = similar.saved
        # Whether a search may need more than memory.
        self.may_block = options.record != "none" or bool(options.store) or self._similar is not None
        self.fast: list[Source] = []  # they need no scrubbing, and answer nearly all calls of a replay
        if options.record != "all":
            self.fast = [as_sent] if options.volatile else [byte_for_byte, as_sent]

    @cached_property
    def slow(self) -> list[Source]:
        """A plain replay does not load their modules."""
        from cuemark.matching.sources import imported, saved

        options = self._recordings.options
        if options.record == "all":
            return [] if self._recordings.since is None else [saved.of_this_run, saved.unsaved_of_this_run]
        from cuemark.matching.sources.hidden import hidden_otherwise
        from cuemark.matching.sources.other_folder import with_other_folders
        from cuemark.matching.sources.version_1 import recorded_by_version_1

        chosen: list[Source] = [saved.scrubbed, hidden_otherwise, imported.with_the_same_loss]
        chosen += [recorded_by_version_1, imported.refused, with_other_folders, imported.grpc_call]
        if options.vcr_marker:
            chosen.append(imported.by_own_rules)
        if options.store:
            chosen.append(saved.under_an_older_key)
        if options.fills_gaps:
            chosen.append(saved.unsaved)
        if self._similar:
            chosen.append(self._similar)
        if options.store and not options.fills_gaps:  # it reads the whole store, so only before a miss
            chosen.append(partial(saved.under_an_older_key, is_thorough=True))
        if options.record == "accept":
            from cuemark.matching.sources.accepting import Counterparts

            chosen.append(Counterparts())
        return chosen
