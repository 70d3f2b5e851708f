"""Waiting that takes no real time.

Whoever has the earliest deadline skips the clocks to it, but only once nothing else can run. So
concurrent waits overlap, and a timer of the event loop that falls inside a wait fires first. Real
time passes as well, so a wait that cannot be skipped still ends.
"""

from __future__ import annotations

import heapq
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cuemark.engine import app_clocks, loops, realtime
from cuemark.providers.calls import Call

_NAP_S = 0.002
_PATIENCE_S = 0.1  # for a thread that keeps running, or is blocked where we cannot tell
# A thread whose innermost Python function has one of these names is waiting for work or for input.
_RESTING = frozenset(
    {
        "_wait_for_tstate_lock",
        "_worker",
        "accept",
        "get",
        "join",
        "poll",
        "read",
        "readinto",
        "select",
        "wait",
    }
)


@dataclass(order=True)
class _Waiter:
    deadline_us: int
    order: int
    wake: Callable[[], object] = field(compare=False)
    left: bool = False


_lock = threading.RLock()
_order = itertools.count()
_waiters: list[_Waiter] = []  # a heap, whose first has not left
_paused: set[int] = set()  # threads inside `pause`
_busy_since: dict[int, float] = {}
_live: list[Call] = []
_elapsed_us = 0
_read_at_us = round(realtime.now() * 10**6)
_is_settled = True


def _now_us() -> int:
    global _elapsed_us, _read_at_us
    with _lock:
        before, _read_at_us = _read_at_us, round(realtime.now() * 10**6)
        if not app_clocks.is_stopped():  # a stopped clock moves by exactly the recorded gaps
            _elapsed_us += _read_at_us - before
        return _elapsed_us


def now() -> float:
    return _now_us() / 10**6


def _skip(microseconds: int) -> None:
    global _elapsed_us
    with _lock:
        _elapsed_us += microseconds
        app_clocks.skip(microseconds)


def begin_call() -> None:
    """Threads that were handed work a moment ago still look idle, so the next skip lets them start."""
    global _is_settled
    _is_settled = False


def hold_for(call: Call) -> None:
    """Skip nothing until this live call has ended, or its timeouts would fire."""
    with _lock:
        _live[:] = [*_unfinished(), call]


def _unfinished() -> list[Call]:
    return [call for call in _live if call.response.end_ms is None]


def _others_are_busy() -> bool:
    global _is_settled, _busy_since
    with _lock:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        was_settled, _is_settled, at = _is_settled, True, realtime.now()
        _busy_since = {
            thread: _busy_since.get(thread, at)
            for thread, frame in frames.items()
            if thread not in _paused and frame.f_code.co_name not in _RESTING
        }
        _live[:] = _unfinished()
        is_running = any(at - since < _PATIENCE_S for since in _busy_since.values())
        return is_running or bool(_live) or (bool(frames) and not was_settled)


@contextmanager
def _waiting(seconds: float, wake: Callable[[], object]) -> Iterator[_Waiter]:
    with _lock:
        waiter = _Waiter(_now_us() + round(seconds * 10**6), next(_order), wake)
        heapq.heappush(_waiters, waiter)
    try:
        yield waiter
    finally:
        with _lock:
            was_first, waiter.left = _waiters[0] is waiter, True
            while _waiters and _waiters[0].left:
                heapq.heappop(_waiters)
            if was_first and _waiters:
                _waiters[0].wake()


def pause(seconds: float) -> None:
    thread, turn = threading.get_ident(), threading.Event()
    with _waiting(seconds, turn.set) as waiter:
        _paused.add(thread)
        _busy_since.pop(thread, None)
        try:
            while True:
                with _lock:
                    if (left_us := waiter.deadline_us - _now_us()) <= 0:
                        return
                    if _is_next(waiter) and not _others_are_busy():
                        return _skip(left_us)
                turn.wait(_NAP_S)
                turn.clear()
        finally:
            _paused.discard(thread)


def _is_next(waiter: _Waiter) -> bool:
    return _waiters[0] is waiter


async def sleep(seconds: float) -> None:
    loop, turn = loops.running(), realtime.event()
    with _waiting(seconds, realtime.from_any_thread(lambda: turn.set())) as waiter:
        while waiter.deadline_us > _now_us():
            if not _is_next(waiter):
                await turn.wait()
                turn = realtime.event()
                continue
            await loop.idle()
            if _others_are_busy():
                await realtime.sleep(_NAP_S)
                continue
            with _lock:
                left_us = waiter.deadline_us - _now_us()
                if left_us > 0 and _is_next(waiter):
                    loop.skip(left_us, _skip)
