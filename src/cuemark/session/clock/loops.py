"""What virtual time needs of asyncio and trio: to know when they are idle, and to move their timers.

A loop keeps the time that it has skipped after the cassette closes. Its clock never runs backwards,
so timers that are still pending keep their meaning.
"""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any

from cuemark import realtime

# A task that never rests must not hold time still.
_MAX_ROUNDS = 200
_MAX_BUSY_S = 0.05


class Loop(ABC):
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


class _Asyncio(Loop):
    """No public name gives a loop's ready callbacks or timers. Tested with Python 3.11 and 3.15."""

    def __init__(self, loop: Any) -> None:
        self.identity = self._loop = loop

    async def idle(self) -> None:
        for _ in range(_MAX_ROUNDS):
            await realtime.checkpoint()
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
            await realtime.checkpoint()

    def skip(self, at_most_us: int, skip: Callable[[int], None]) -> None:
        skip(at_most_us)


class _Trio(Loop):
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


def running() -> Loop:
    if trio := realtime.running_trio():
        return _Trio(trio)
    asyncio = sys.modules["asyncio"]
    loop = asyncio.get_running_loop()
    return _Asyncio(loop) if isinstance(loop, asyncio.BaseEventLoop) else _Opaque(loop)
