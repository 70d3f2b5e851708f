"""Waiting and running background work, alike on asyncio and trio, whatever a test does to `time`."""

from __future__ import annotations

import _thread
import math
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Protocol, TypeVar

from cuemark import real_clock, time_travel

_T = TypeVar("_T")

# With `sleep`, these make this module a clock for a replay, as `session.clock.virtual` is.
now, pause = real_clock.now, real_clock.pause

_running_lock = threading.Lock()
_running: dict[object, list[Callable[[], object]]] = {}  # each piece of work, with whom to wake


class AsyncEvent(Protocol):
    def set(self) -> None: ...
    async def wait(self) -> Any: ...


def running_trio() -> Any:
    """The trio module if it is running this task, otherwise None."""
    trio = sys.modules.get("trio")  # which another thread may have only begun to import
    return trio if trio and hasattr(trio, "lowlevel") and trio.lowlevel.in_trio_task() else None


def event() -> AsyncEvent:
    made: AsyncEvent = (running_trio() or sys.modules["asyncio"]).Event()
    return made


async def checkpoint() -> None:
    """Let other tasks run, and a cancellation arrive."""
    await (running_trio() or sys.modules["asyncio"]).sleep(0)


def from_any_thread(callback: Callable[[], object]) -> Callable[[], object]:
    """A function that has the running event loop call `callback`."""
    if trio := running_trio():
        return partial(trio.lowlevel.current_trio_token().run_sync_soon, callback)
    return partial(sys.modules["asyncio"].get_running_loop().call_soon_threadsafe, callback)


def _is_trio_stopped() -> bool:
    """Whether a MockClock is in use that moves only when the test says so."""
    clock = (trio := running_trio()) and trio.lowlevel.current_clock()
    return getattr(clock, "rate", 1) == 0 and getattr(clock, "autojump_threshold", 0) == math.inf


async def sleep(seconds: float) -> None:
    if not time_travel.holds_monotonic() and not _is_trio_stopped():
        loop_sleep = (running_trio() or sys.modules["asyncio"]).sleep
        await getattr(loop_sleep, "__wrapped__", loop_sleep)(seconds)  # unwrapped, since this is no back-off
        return
    # The test has frozen the loop's clock, so a timer of the loop would never fire.
    woken = event()
    timer = threading.Timer(seconds, from_any_thread(woken.set))
    timer.start()
    try:
        await woken.wait()
    finally:
        timer.cancel()


_tasks: set[Any] = set()  # asyncio holds its tasks only weakly


def spawn(work: Callable[[], Coroutine[Any, Any, None]]) -> Callable[[], object]:
    """Run `work` beside the calling task. Returns a function that cancels it."""
    if trio := running_trio():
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


_last_errand: threading.Thread | None = None
_served: ContextVar[threading.Thread | None] = ContextVar("cuemark.served", default=None)


def served_thread() -> threading.Thread:
    """The running thread, or the app's thread for which one of ours is working."""
    return _served.get() or threading.current_thread()


def serving_this_thread(function: Callable[[], _T]) -> Callable[[], _T]:
    """`function`, to be run by a thread of ours in place of this one."""
    context = copy_context()
    context.run(_served.set, served_thread())
    return partial(context.run, function)


async def in_thread(function: Callable[[], _T], *, in_turn: bool = True) -> _T:
    """Do blocking work beside the event loop. With `in_turn`, it is done in the order in which it comes."""
    global _last_errand
    from concurrent.futures import Future

    done, result, earlier = event(), Future[_T](), [_last_errand if in_turn else None]
    wake = from_any_thread(done.set)

    def errand() -> None:
        if thread := earlier.pop():
            thread.join()
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)
        with suppress(RuntimeError):  # the loop has been closed
            wake()

    thread = threading.Thread(target=serving_this_thread(errand), name="cuemark-errand")
    thread.start()
    _last_errand = thread if in_turn else _last_errand
    await done.wait()
    return result.result()


def _is_on_a_loop() -> bool:
    for module, probe in (("asyncio", "get_running_loop"), ("trio.lowlevel", "current_trio_token")):
        with suppress(KeyError, AttributeError, RuntimeError):
            getattr(sys.modules[module], probe)()
            return True
    return False


def _work(job: object, function: Callable[[], object]) -> None:
    try:
        function()
    finally:
        with _running_lock:
            waiters = _running.pop(job)
        for wake in waiters:
            with suppress(RuntimeError):  # its loop has ended
                wake()


def run_in_background(function: Callable[[], object]) -> None:
    """Call `function` here and now. On an event loop, which it must not hold up, use a thread."""
    if not _is_on_a_loop():
        function()
        return
    with _running_lock:
        _running[job := object()] = []
    # `Thread.start` waits for the thread, and would make it the work of the open cassette.
    _thread.start_new_thread(_work, (job, function))


async def background_finished() -> None:
    """Wait for all that `run_in_background` has started so far."""
    for job in list(_running):
        done = event()
        with _running_lock:
            if job not in _running:
                continue
            _running[job].append(from_any_thread(done.set))
        await done.wait()
