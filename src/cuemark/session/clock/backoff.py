"""Skipping the sleep between a failed call and its retry.

A failure makes one sleep virtual: the next by the thread or task that made the call. All other
sleeps stay real, since they may be waiting for something real.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any

from cuemark import real_clock, waiting
from cuemark.session.clock import functions, virtual
from cuemark.session.clock.functions import Rebinding


@dataclass(eq=False)
class _FailedCall:
    owner: object
    has_happened: Callable[[], bool]
    task: Any


_lock = threading.RLock()
_failures: dict[int, list[_FailedCall]] = {}  # by thread
_owners: set[object] = set()
_switched: list[Rebinding] = []


def _task() -> Any:
    if trio := waiting.running_trio():
        return trio.lowlevel.current_task()
    with suppress(KeyError, AttributeError, RuntimeError):  # not imported, half imported, or not running
        return sys.modules["asyncio"].current_task()
    return None


def _take(wanted: Callable[[_FailedCall], bool]) -> bool:
    """Remove a failure of this task, or of one that ended: `asyncio.wait_for` can make a task of a call."""
    with _lock:
        failures, task = _failures.get(threading.get_ident(), []), _task()
        for failure in failures:
            if (failure.task is task or getattr(failure.task, "done", bool)()) and wanted(failure):
                failures.remove(failure)
                return True
    return False


def _is_backoff(seconds: Any) -> bool:
    is_finite = isinstance(seconds, int | float) and 0 < seconds < float("inf")
    return is_finite and _take(lambda failure: failure.has_happened())


class _Pause:
    """For `time.sleep`. It is an object since, like a built-in, it must not bind as a method."""

    __name__ = "sleep"

    def __call__(self, seconds: float, /) -> None:
        (virtual.unrepeated.pause if _is_backoff(seconds) else real_clock.pause)(seconds)


def _sleep_for(original: Any) -> Any:
    @wraps(original)
    async def sleep(*arguments: Any, **keywords: Any) -> Any:
        seconds: Any = arguments[0] if arguments else keywords.get("delay", keywords.get("seconds"))
        if not _is_backoff(seconds):
            return await original(*arguments, **keywords)
        await virtual.unrepeated.sleep(seconds)
        return arguments[1] if len(arguments) > 1 else keywords.get("result")

    return sleep


@lru_cache(maxsize=4)
def _rebinding(blocking: Any, *awaited: Any) -> Rebinding:
    pairs = [(original, _sleep_for(original)) for original in awaited]
    return Rebinding([*pairs, (blocking, _Pause())] if blocking else pairs)


def _sleeps() -> Rebinding:
    awaited = (sys.modules[name].sleep for name in ("asyncio", "trio") if name in sys.modules)
    return _rebinding(real_clock.builtins().get("sleep"), *awaited)


_sleeps()  # so that the first search, for the clocks, finds these too


def expect(owner: object, has_happened: Callable[[], bool]) -> None:
    """The call that this thread or task is making will fail."""
    with _lock:
        if not _switched:
            _switched.append(_sleeps())
            functions.rebind(True, *_switched)
        _owners.add(owner)
        _failures.setdefault(threading.get_ident(), []).append(_FailedCall(owner, has_happened, _task()))


def moved_on() -> None:
    """This thread or task makes a new call, so it is past any back-off."""
    task = _task()
    _take(lambda failure: failure.task is task)


def release(owner: object) -> None:
    with _lock:
        _owners.discard(owner)
        for failures in _failures.values():
            failures[:] = [failure for failure in failures if failure.owner is not owner]
        if _switched and not _owners:
            _failures.clear()
            functions.rebind(False, _switched.pop())
