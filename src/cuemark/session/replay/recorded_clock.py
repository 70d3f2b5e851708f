"""The moment that `clock="recorded"` shows.

It is the earliest `recorded_at` that the test can replay, or else now. Every call that the test records
is stamped with it, so whichever of them a later run finds, that run is shown the same moment.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime

from cuemark import real_clock, realtime
from cuemark.errors import CassetteError
from cuemark.matching.recordings import Recordings
from cuemark.wire.messages import Recording


def _sources(recordings: Recordings) -> Iterator[Sequence[Recording]]:
    def fresh(held: Sequence[Recording]) -> list[Recording]:
        return list(filter(recordings.is_fresh, held))

    if recordings.file is None:
        raise CassetteError(
            'clock="recorded" reads its moment from the cassette file, and `store` replaces that file. '
            'With a store, use volatile="datetime".'
        )
    if recordings.options.record == "all":
        if recordings.since is not None:  # another worker may have set up this fixture already
            yield list(
                filter(recordings.is_of_this_run, [*recordings.file.own(), *recordings.unsaved.recordings()])
            )
    else:
        yield fresh(recordings.file.own_alone())  # a call that another test recorded has that test's moment
        yield fresh(recordings.file.own())
        yield fresh(recordings.file.recordings())
        # In replay, the moment of an expired recording lets the miss say that it has expired.
        yield (
            fresh(recordings.unsaved.recordings())
            if recordings.options.record == "missing"
            else recordings.file.recordings()
        )


def choose(recordings: Recordings) -> datetime:
    for held in _sources(recordings):
        if moments := [moment for recording in held if (moment := real_clock.moment(recording.recorded_at))]:
            return min(moments)
    return datetime.fromisoformat(realtime.timestamp(realtime.wall()))
