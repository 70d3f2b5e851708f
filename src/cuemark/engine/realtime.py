"""The real clocks and the two event loops, whatever a test does to `time`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol


def _real(name: str) -> Callable[[], float]:
    # freezegun swaps any module attribute that is a real clock, so each is held in a partial. If this
    # module is first imported under a freeze, the real ones are the ones that freezegun put aside.
    from functools import partial

    return partial(getattr(sys.modules.get("freezegun.api"), f"real_{name}", None) or getattr(time, name))


now = _real("perf_counter")
wall = _real("time")


def timestamp(seconds: float) -> str:
    """ISO 8601 in local time, with the UTC offset."""
    localtime = getattr(sys.modules.get("freezegun.api"), "real_localtime", time.localtime)
    local = localtime(seconds)
    zone = time.strftime("%z", local)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', local)}.{int(seconds % 1 * 1e6):06d}{zone[:3]}:{zone[3:]}"


class Event(Protocol):
    def set(self) -> None: ...
    async def wait(self) -> Any: ...


def _trio() -> Any:
    """The trio module if it is running this task, otherwise None."""
    trio = sys.modules.get("trio")
    return trio if trio and trio.lowlevel.in_trio_task() else None


def event() -> Event:
    made: Event = (_trio() or sys.modules["asyncio"]).Event()
    return made


async def checkpoint() -> None:
    """Let other tasks run, and a cancellation arrive."""
    await (_trio() or sys.modules["asyncio"]).sleep(0)


async def sleep(seconds: float) -> None:
    if trio := _trio():
        await trio.sleep(seconds)
        return
    import asyncio

    loop = asyncio.get_running_loop()
    if abs(loop.time() - _monotonic()) < 1:
        await asyncio.sleep(seconds)
        return
    # The test has frozen the loop's clock, so a timer of the loop would never fire.
    import threading

    woken = asyncio.Event()
    timer = threading.Timer(seconds, loop.call_soon_threadsafe, [woken.set])
    timer.start()
    try:
        await woken.wait()
    finally:
        timer.cancel()


_monotonic = _real("monotonic")
_tasks: set[Any] = set()  # asyncio holds its tasks only weakly


def spawn(work: Callable[[], Coroutine[Any, Any, None]]) -> Callable[[], object]:
    """Run `work` beside the calling task. Returns a function that cancels it."""
    if trio := _trio():
        scope = trio.CancelScope()

        async def run() -> None:
            with scope:
                await work()

        trio.lowlevel.spawn_system_task(run)
        return scope.cancel  # type: ignore[no-any-return]
    import asyncio

    task = asyncio.get_running_loop().create_task(work())
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task.cancel
