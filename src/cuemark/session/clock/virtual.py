"""Waiting that takes no real time.

Whoever has the earliest deadline skips the clocks to it, but only once nothing else can run. So
concurrent waits overlap, and a timer of the event loop that falls inside a wait fires first. Real
time passes as well, so a wait that cannot be skipped still ends.
"""

from __future__ import annotations

import heapq
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

from cuemark import realtime
from cuemark.session.clock import loops, patch, threads

_NAP_S = 0.002
_BID_S = 0.1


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
_read_at_us = round(realtime.now() * 10**6)


def _now_us() -> int:
    global _elapsed_us, _read_at_us
    with _lock:
        before, _read_at_us = _read_at_us, round(realtime.now() * 10**6)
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
    """Put in this thread's bid for the next skip. A bid lapses, since a loop can stop with waiters in it."""
    thread, at = threading.get_ident(), realtime.now()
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
            turn.wait(_NAP_S)
            turn.clear()


async def sleep(seconds: float, is_gap: bool = True) -> None:
    """Only the first of a loop's waiters bids, and the rest wait for their turn."""
    loop, turn = loops.running(), realtime.event()
    queue = _queues.setdefault(loop.identity, [])
    with _waiting(seconds, lambda: None) as waiter:
        heapq.heappush(queue, (waiter, lambda: turn.set()))
        try:
            while waiter.deadline_us > _now_us():
                if queue[0][0] is not waiter:
                    await turn.wait()
                    turn = realtime.event()
                    continue
                await loop.idle()
                if queue[0][0] is not waiter:
                    continue
                if not _may_skip(waiter):
                    await realtime.sleep(_NAP_S)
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
