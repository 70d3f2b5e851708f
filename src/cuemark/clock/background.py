"""Blocking work that must not hold up an event loop."""

from __future__ import annotations

import _thread
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from cuemark.clock import realtime

_lock = threading.Lock()
_running: dict[object, list[Callable[[], object]]] = {}  # each piece of work, with whom to wake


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
        with _lock:
            waiters = _running.pop(job)
        for wake in waiters:
            with suppress(RuntimeError):  # its loop has ended
                wake()


def run(function: Callable[[], object]) -> None:
    """Call `function` here and now, or on an event loop in a thread."""
    if not _is_on_a_loop():
        function()
        return
    with _lock:
        _running[job := object()] = []
    # `Thread.start` waits for the thread, and would make it the work of the open cassette.
    _thread.start_new_thread(_work, (job, function))


async def finished() -> None:
    """Wait for all that has been started so far."""
    for job in list(_running):
        done = realtime.event()
        with _lock:
            if job not in _running:
                continue
            _running[job].append(realtime.from_any_thread(done.set))
        await done.wait()
