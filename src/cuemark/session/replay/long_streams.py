"""Holding back a stream's frame until the app has made the calls that it had made when that frame came.

A stream that stays open may carry the answers to other calls, as MCP's does, and an app drops an answer
that it has not asked for yet. Since the app may have changed, a call that does not come ends all waiting.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass

from cuemark import real_clock
from cuemark.matching.recordings import Recordings
from cuemark.wire.messages import Recording

_PATIENCE_S = 3  # beyond the time for which the stream was silent when recording


def _sent_s(recording: Recording) -> float:
    moment = real_clock.moment(recording.recorded_at)
    return moment.timestamp() + recording.context.delay_ms / 1000 if moment else 0


@dataclass(eq=False)
class Hold:
    streams: LongStreams
    calls: list[Recording]  # those that were sent since the frame before
    silence_s: float

    def take_if_due(self, since: float) -> bool:
        streams = self.streams
        if streams.has_ended or streams.were_made(self.calls):
            return True
        if real_clock.now() > max(since, streams.moved_at) + self.silence_s + _PATIENCE_S:
            streams.has_ended = True
        return streams.has_ended


class LongStreams:
    def __init__(self, recordings: Recordings) -> None:
        self.has_ended = False
        self.moved_at = 0.0  # when the app was last seen to have made a call
        self._served, self._seen = recordings.served, 0
        self._made: set[Recording | None] = set()
        self._line = sorted((one for one in recordings.own() if not one.response.turn), key=_sent_s)
        self._sent_s = list(map(_sent_s, self._line))

    def were_made(self, calls: list[Recording]) -> bool:
        if (count := len(self._served)) > self._seen:
            self._made.update(self._served[self._seen : count])
            self._seen, self.moved_at = count, real_clock.now()
        return self._made.issuperset(calls)

    def holds(self, stream: Recording) -> dict[int, Hold]:
        """By the number of the frame. The ending counts as one more."""
        response, sent_s, holds = stream.response, _sent_s(stream), {}
        if not sent_s or stream.context.format == 1:
            return {}
        start, before_ms = bisect_right(self._sent_s, sent_s), 0.0
        for number, offset_ms in enumerate([*(response.offsets_ms or ()), response.end_ms or 0]):
            if (end := bisect_right(self._sent_s, sent_s + offset_ms / 1000)) > start:
                holds[number] = Hold(self, self._line[start:end], (offset_ms - before_ms) / 1000)
                start = end
            before_ms = offset_ms
        return holds
