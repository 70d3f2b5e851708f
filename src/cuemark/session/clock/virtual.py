"""Waiting that takes no real time.

Whoever has the earliest deadline skips the clocks to it, but only once nothing else can run. So
concurrent waits overlap, and a timer of the event loop that falls inside a wait fires first. Real
time passes as well, so a wait that cannot be skipped still ends.
"""

from __future__ import annotations

import heapq
import itertools
import math
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from cuemark import real_clock, waiting
from cuemark.session.clock import patch, threads

_POLL_S = 0.002
_BID_S = 0.1  # how long a thread's claim to the next skip holds


# A task that never rests must not hold time still.
_MAX_ROUNDS = 200
_MAX_BUSY_S = 0.05


class _EventLoop(ABC):
    """What virtual time needs of asyncio and trio: to know when they are idle, and to move their timers.

    A loop keeps the time that it has skipped after the cassette closes. Its clock never runs backwards, so
    timers that are still pending keep their meaning.
    """

    identity: object

    @abstractmethod
    async def idle(self) -> None:
        """Return once no other task can run."""

    @abstractmethod
    def _time(self) -> float: ...

    @abstractmethod
    def _to_next_timer_s(self) -> float: ...

    @abstractmethod
    def _move(self, seconds: float) -> None: ...

    def skip(self, at_most_us: int, skip: Callable[[int], None]) -> None:
        """Skip up to the next timer: the app's clocks through `skip`, and the loop's own."""
        step_us = math.ceil(min(at_most_us, max(1, self._to_next_timer_s() * 10**6)))
        before = self._time()
        skip(step_us)
        behind = step_us / 10**6 - (self._time() - before)  # under `freeze_time` it has moved already
        if behind > 10**-6 / 2:
            self._move(behind)


class _Ahead:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self.seconds = clock, 0.0

    def __call__(self) -> float:
        return self._clock() + self.seconds


class _Asyncio(_EventLoop):
    """No public name gives a loop's ready callbacks or timers. Tested with Python 3.11 and 3.15."""

    def __init__(self, loop: Any) -> None:
        self.identity = self._loop = loop

    async def idle(self) -> None:
        for _ in range(_MAX_ROUNDS):
            await waiting.checkpoint()
            if not self._loop._ready:
                return

    def _time(self) -> float:
        return self._loop.time()  # type: ignore[no-any-return]

    def _to_next_timer_s(self) -> float:
        timers = self._loop._scheduled
        return timers[0].when() - self._time() if timers else math.inf

    def _move(self, seconds: float) -> None:
        loop = self._loop
        if not isinstance(loop.time, _Ahead):
            loop.time = _Ahead(lambda: type(loop).time(loop))
        loop.time.seconds += seconds


class _Opaque(_Asyncio):
    """A loop such as uvloop, whose timers stay in real time."""

    async def idle(self) -> None:
        for _ in range(_MAX_ROUNDS):
            await waiting.checkpoint()

    def skip(self, at_most_us: int, skip: Callable[[int], None]) -> None:
        skip(at_most_us)


class _Trio(_EventLoop):
    def __init__(self, trio: Any) -> None:
        self._trio, self.identity = trio, trio.lowlevel.current_trio_token()

    async def idle(self) -> None:
        with self._trio.move_on_after(_MAX_BUSY_S):
            await import_module("trio.testing").wait_all_tasks_blocked()

    def _time(self) -> float:
        return self._trio.current_time()  # type: ignore[no-any-return]

    def _to_next_timer_s(self) -> float:
        return self._trio.lowlevel.current_statistics().seconds_to_next_deadline  # type: ignore[no-any-return]

    def _move(self, seconds: float) -> None:
        clock = self._trio.lowlevel.current_clock()
        if hasattr(clock, "jump"):  # trio's MockClock
            clock.jump(seconds)
        else:  # the default clock is frozen, and cannot be replaced in a run. Tested with trio 0.35.
            object.__setattr__(clock, "offset", clock.offset + seconds)


def _running_loop() -> _EventLoop:
    if trio := waiting.running_trio():
        return _Trio(trio)
    asyncio = sys.modules["asyncio"]
    loop = asyncio.get_running_loop()
    return _Asyncio(loop) if isinstance(loop, asyncio.BaseEventLoop) else _Opaque(loop)


@dataclass(order=True)
class _Waiter:
    deadline_us: int
    order: int
    wake: Callable[[], object] = field(compare=False)
    left: bool = False


_lock = threading.RLock()
_order = itertools.count()
_bids: dict[int, tuple[_Waiter, float]] = {}  # by thread, with the real time at which each was made
_queues: dict[object, list[tuple[_Waiter, Callable[[], object]]]] = {}  # by loop: heaps, with ways to wake
_live: list[Callable[[], bool]] = []  # for each live call, whether it has ended
_elapsed_us = 0
_read_at_us = round(real_clock.now() * 10**6)


def _now_us() -> int:
    global _elapsed_us, _read_at_us
    with _lock:
        before, _read_at_us = _read_at_us, round(real_clock.now() * 10**6)
        if not patch.is_stopped():  # a stopped clock moves by exactly the recorded gaps
            _elapsed_us += _read_at_us - before
        return _elapsed_us


def now() -> float:
    return _now_us() / 10**6


def _skip(is_gap: bool, microseconds: int) -> None:
    global _elapsed_us
    with _lock:
        _elapsed_us += microseconds
        patch.skip(microseconds, is_gap)


def hold_until(has_ended: Callable[[], bool]) -> None:
    """Skip nothing until this live call has ended, or its timeouts would fire."""
    with _lock:
        _live[:] = [*_unfinished(), has_ended]


def _unfinished() -> list[Callable[[], bool]]:
    return [has_ended for has_ended in _live if not has_ended()]


def _may_skip(waiter: _Waiter) -> bool:
    """Whether `waiter` has the earliest deadline of all threads, and nothing else is running.

    Each thread bids with its own earliest. A bid expires, since a loop can stop with waiters in it.
    """
    thread, at = threading.get_ident(), real_clock.now()
    with _lock:
        _bids[thread] = waiter, at
        threads.rest()
        if any(other < waiter and at - made < _BID_S for other, made in _bids.values()):
            return False
        _live[:] = _unfinished()
        return not _live and not threads.are_busy()


@contextmanager
def _waiting(seconds: float, wake: Callable[[], object]) -> Iterator[_Waiter]:
    thread = threading.get_ident()
    waiter = _Waiter(_now_us() + round(seconds * 10**6), next(_order), wake)
    try:
        yield waiter
    finally:
        with _lock:
            threads.resume()
            if thread in _bids and _bids[thread][0] is waiter:
                del _bids[thread]


def pause(seconds: float, is_gap: bool = True) -> None:
    turn = threading.Event()
    with _waiting(seconds, turn.set) as waiter:
        while True:
            with _lock:
                if (left_us := waiter.deadline_us - _now_us()) <= 0:
                    return
                if _may_skip(waiter):
                    return _skip(is_gap, left_us)
                if (first := min(_bids.values())[0]) is not waiter:
                    first.wake()
            turn.wait(_POLL_S)
            turn.clear()


async def sleep(seconds: float, is_gap: bool = True) -> None:
    """Only the first of a loop's waiters bids, and the rest wait for their turn."""
    loop, turn = _running_loop(), waiting.event()
    queue = _queues.setdefault(loop.identity, [])
    with _waiting(seconds, lambda: None) as waiter:
        heapq.heappush(queue, (waiter, lambda: turn.set()))
        try:
            while waiter.deadline_us > _now_us():
                if queue[0][0] is not waiter:
                    await turn.wait()
                    turn = waiting.event()
                    continue
                await loop.idle()
                if queue[0][0] is not waiter:
                    continue
                if not _may_skip(waiter):
                    await waiting.sleep(_POLL_S)
                elif (left_us := waiter.deadline_us - _now_us()) > 0:
                    loop.skip(left_us, partial(_skip, is_gap))
        finally:
            waiter.left = True
            while queue and queue[0][0].left:
                heapq.heappop(queue)
            if queue:
                queue[0][1]()
            else:
                _queues.pop(loop.identity, None)


# For waits that another run may not repeat: a back-off is random, and a retried attempt is not saved.
unrepeated = SimpleNamespace(now=now, pause=partial(pause, is_gap=False), sleep=partial(sleep, is_gap=False))
