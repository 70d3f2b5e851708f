"""The threads, jobs, tasks and child processes that send a cassette's calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cuemark.matching.recordings import Recordings
from cuemark.session.record.recorder import Recorder
from cuemark.wire.messages import Recording

if TYPE_CHECKING:
    from cuemark.session.replay.order import Hold, LongStreams, Order, OrderSlot


class Senders:
    def __init__(self, recordings: Recordings) -> None:
        self.are_several = False
        self.handed_out_at = 0.0  # when the last thread or job was started
        self.last_recorder: dict[str, Recorder] = {}  # by sender
        self._recordings = recordings
        self._order: Order | None = None
        self._streams: LongStreams | None = None

    def turns(self, recording: Recording) -> Sequence[OrderSlot]:
        """What a replay must wait for, so that calls end in their recorded order."""
        if self._order is None:
            from cuemark.session.replay.order import Order

            file = self._recordings.file
            is_concurrent = file and len({context.sender for context in file.contexts()}) > 1
            self._order = Order(file.own() if file and is_concurrent else [], lambda: self.handed_out_at)
        return self._order.turns(recording)

    def holds(self, stream: Recording) -> dict[int, Hold]:
        """What its frames must wait for, so that none comes before a call that it may answer."""
        if self._streams is None:
            from cuemark.session.replay.order import LongStreams

            self._streams = LongStreams(self._recordings)
        return self._streams.holds(stream)

    def moved_on(self, sender: str) -> None:
        if self._order:
            self._order.settle(sender)

    def done(self, sender: str) -> None:
        if recorder := self.last_recorder.pop(sender, None):
            recorder.sender_done()
        self.moved_on(sender)

    def stop_waiting(self) -> None:
        if self._order:
            self._order.end()
        if self._streams:
            self._streams.has_ended = True
