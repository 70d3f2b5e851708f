"""The moment that `clock="recorded"` shows.

It is the earliest `recorded_at` that the test can replay, or else now. Every call that the test records
is stamped with it, so whichever of them a later run finds, that run is shown the same moment.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from cuemark.clock import realtime
from cuemark.config.options import Options
from cuemark.errors import CassetteError
from cuemark.matching.lookup import Lookup, age_s
from cuemark.wire.messages import Recording


def _sources(lookup: Lookup, options: Options) -> Iterator[Sequence[Recording]]:
    def fresh(recordings: Sequence[Recording]) -> list[Recording]:
        return [recording for recording in recordings if not options.ttl or age_s(recording) <= options.ttl]

    if lookup.file is None:
        raise CassetteError(
            'clock="recorded" reads its moment from the cassette file, and `store` replaces that file. '
            'With a store, use volatile="datetime".'
        )
    if options.record == "all":
        if lookup.since is not None:  # another worker may have set up this fixture already
            yield list(filter(lookup.is_of_this_run, [*lookup.file.own(), *lookup.unsaved.recordings()]))
    else:
        yield fresh(lookup.file.own_alone())  # a call that another test recorded has that test's moment
        yield fresh(lookup.file.own())
        yield fresh(lookup.file.recordings())
        # In replay, the moment of an expired recording lets the miss say that it has expired.
        yield fresh(lookup.unsaved.recordings()) if options.record == "missing" else lookup.file.recordings()


def choose(lookup: Lookup, options: Options) -> datetime:
    for recordings in _sources(lookup, options):
        moments = []
        for recording in recordings:
            with suppress(ValueError):  # an imported recording may not say when it was made
                moment = datetime.fromisoformat(recording.recorded_at or "")
                moments.append(moment if moment.tzinfo else moment.astimezone())
        if moments:
            return min(moments)
    return datetime.fromisoformat(realtime.timestamp(realtime.wall()))
