"""Giving the answers to concurrent calls in the order in which they came when recording.

`Order` ends calls in their recorded order. A plain response has one slot in it, and a stream two: its first
frame and its last. Each slot waits for the one before it, and then a little for the app to act on that one.

`LongStreams` holds a frame back until the app has made the calls that it had made when that frame came.
A stream that stays open may carry the answers to other calls, as MCP's does, and an app drops an answer
that it has not asked for yet.

The app may have changed since, so a call that does not come in time ends all waiting.
"""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from cuemark import real_clock, waiting
from cuemark.matching.recordings import Recordings
from cuemark.wire.messages import Recording

_SAME_RUN_S = 0.25  # calls that are further apart than this were not concurrent
_PATIENCE_S = 1  # beyond the time that the earlier call took to be sent when recording
_MAX_PATIENCE_S = 10
_THREAD_GRACE_S = 0.1
_FIRST_FRAME_GRACE_S = 0.005
_START_S = 0.025
_LOOP_ROUNDS = 10
_STREAM_PATIENCE_S = 3  # beyond the time for which the stream was silent when recording


def _sent_s(recording: Recording) -> float:
    """When it was sent, since the epoch. 0 if it does not say."""
    moment = real_clock.moment(recording.recorded_at)
    return moment.timestamp() + recording.context.delay_ms / 1000 if moment else 0


@dataclass(eq=False)
class OrderSlot:
    order: Order
    sender: str
    sent_s: float  # since the epoch, when recording
    at_s: float
    grace_s: float = _THREAD_GRACE_S
    ends_sender: bool = False  # when recording, its thread or job ended at once
    before: OrderSlot | None = None
    taken_at: float | None = None
    thread: int | None = None  # on which it was taken, if by a task
    is_settled: bool = False
    wake: Callable[[], object] = field(default=bool)  # for the slot after it

    def _wait_s(self, since: float) -> float:
        order, before = self.order, self.before
        if before is None or before.is_settled or order.has_ended:
            return 0
        if before.taken_at is not None:
            if before.thread == threading.get_ident():
                return 0
            gap_s = before.grace_s if before.ends_sender else self.at_s - before.at_s + 0.01
            return before.taken_at + min(gap_s, before.grace_s) - real_clock.now()
        patience_s = min(_PATIENCE_S + before.sent_s - order.began_s, _MAX_PATIENCE_S)
        if (left_s := max(since, order.moved_at) + patience_s - real_clock.now()) <= 0:
            order.end()
        return left_s

    def _waits(self, wake: Callable[[], object]) -> Iterator[float]:
        since = real_clock.now()
        if self.before:
            self.before.wake = wake
        while (left_s := self._wait_s(since)) > 0:
            yield left_s

    def take(self) -> None:
        # A live call took long enough for the code that started its thread to go on and wait for it.
        # A replayed one must too, or that code would see results in another order.
        real_clock.pause(
            max(0, self.order.handed_out_at() + min(self.at_s - self.sent_s, _START_S) - real_clock.now())
        )
        woken = threading.Event()
        for seconds in self._waits(woken.set):
            woken.wait(seconds)
            woken.clear()
        self._taken()

    def take_if_due(self, since: float) -> bool:
        """For a child process, which does its own waiting."""
        if is_due := self._wait_s(since) <= 0:
            self._taken()
        return is_due

    async def take_async(self) -> None:
        woken = waiting.event()

        def wake() -> None:
            woken.set()

        async def alarm(seconds: float) -> None:
            await waiting.sleep(seconds)
            wake()

        for seconds in self._waits(waiting.from_any_thread(wake)):
            cancel = waiting.spawn(partial(alarm, seconds))
            try:
                await woken.wait()
            finally:
                cancel()
            woken = waiting.event()
        for _ in range(_LOOP_ROUNDS if self.before and not self.before.is_settled else 0):
            await waiting.checkpoint()
        self.thread = threading.get_ident()
        self._taken()

    def _taken(self) -> None:
        self.order.settle(self.sender)
        self.taken_at = self.order.moved_at = real_clock.now()
        self.order.last_of[self.sender] = self
        self.notify()

    def notify(self) -> None:
        with suppress(RuntimeError):  # the loop that waited has been closed
            self.wake()


class Order:
    def __init__(self, recordings: Sequence[Recording], handed_out_at: Callable[[], float]) -> None:
        self.handed_out_at = handed_out_at  # when a thread or a job was last started
        self.has_ended = False
        self.moved_at = real_clock.now()
        self.last_of: dict[str, OrderSlot] = {}  # by sender
        self._turns = {id(recording): self._turns_of(recording) for recording in recordings}
        line = sorted((turn for turns in self._turns.values() for turn in turns), key=lambda turn: turn.at_s)
        self.began_s = min((turn.sent_s for turn in line), default=0)
        for before, turn in pairwise(line):
            if before.sender != turn.sender and before.at_s > turn.sent_s - _SAME_RUN_S:
                turn.before = before

    def _turns_of(self, recording: Recording) -> list[OrderSlot]:
        response, context = recording.response, recording.context
        sent_s = _sent_s(recording)
        if context.format == 1 or not sent_s or response.end_ms is None or response.ending == "cancelled":
            return []
        offsets = response.offsets_ms or [response.end_ms]
        last = OrderSlot(self, context.sender, sent_s, sent_s + (context.done_ms or offsets[-1]) / 1000)
        last.ends_sender = bool(context.done_ms)
        if len(offsets) == 1:
            return [last]
        return [
            OrderSlot(self, context.sender, sent_s, sent_s + offsets[0] / 1000, _FIRST_FRAME_GRACE_S),
            last,
        ]

    def turns(self, recording: Recording) -> list[OrderSlot]:
        return self._turns.get(id(recording), [])

    def settle(self, sender: str) -> None:
        """`sender` has acted on its last answer: it has made another call, or has ended."""
        if turn := self.last_of.pop(sender, None):
            turn.is_settled = True
            turn.notify()

    def end(self) -> None:
        self.has_ended = True
        for turns in self._turns.values():
            for turn in turns:
                turn.notify()


@dataclass(eq=False)
class Hold:
    streams: LongStreams
    calls: list[Recording]  # those that were sent since the frame before
    silence_s: float

    def take_if_due(self, since: float) -> bool:
        streams = self.streams
        if streams.has_ended or streams.were_made(self.calls):
            return True
        if real_clock.now() > max(since, streams.moved_at) + self.silence_s + _STREAM_PATIENCE_S:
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
