"""Ending a test that waits for a thread or a task which a miss has killed.

Queues, events, futures and semaphores all wait on a `threading.Condition`. So the test's thread notes
which one it waits on, and is woken through that. An event loop has its tasks cancelled.

A wait for a child process is on a pipe, a semaphore or the process itself, and only a signal ends all those.
"""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cuemark.engine.session import Session
from cuemark.errors import CassetteMiss
from cuemark.intercept import ownership
from cuemark.patching import Patches

_GRACE_S = 5  # for a test that expects the miss, or is about to end anyway
_CHILD_GRACE_S = 1
_WAKE = getattr(signal, "SIGURG", None)  # which does nothing by default


class Interruption:
    """Raises `pending()` in the tests' thread, if there still is one a while after `arm`."""

    def __init__(self, pending: Callable[[], CassetteMiss | None]) -> None:
        self._pending = pending
        self._thread = threading.get_ident()
        self._timer: threading.Timer | None = None
        self._is_due = False
        self._waits_on: threading.Condition | None = None
        self._patches = Patches()
        self._patches.wrap(threading.Condition, "wait", self._wait)
        is_main = threading.current_thread() is threading.main_thread()
        self._has_signal = bool(_WAKE and is_main and signal.getsignal(_WAKE) == signal.SIG_DFL)
        if _WAKE and self._has_signal:
            signal.signal(_WAKE, lambda *_: self._raise_if_due())

    def _wait(self, wait: Any, condition: threading.Condition, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return wait(*args, **kwargs)
        self._waits_on = condition
        try:
            self._raise_if_due()
            return wait(*args, **kwargs)
        finally:
            self._waits_on = None
            self._raise_if_due()

    def _raise_if_due(self) -> None:
        if self._is_due and (miss := self._pending()):
            self._is_due = False  # the test's cleanup may wait too
            raise miss

    def _interrupt_for_child(self, session: Session) -> None:
        if self._interrupt(None):
            for child in session.senders.children:
                child.kill()
            if _WAKE and self._has_signal:
                signal.pthread_kill(self._thread, _WAKE)

    def _interrupt(self, loop: Any) -> bool:
        if not self._pending():
            return False
        self._is_due = True
        if condition := self._waits_on:
            with condition:
                condition.notify_all()
        if loop:
            with suppress(RuntimeError):  # it has been closed
                for task in sys.modules["asyncio"].all_tasks(loop):
                    loop.call_soon_threadsafe(task.cancel)
        return True

    def arm(self, session: Session) -> None:
        if self._timer and self._timer.is_alive():
            return
        loop = None
        with suppress(KeyError, AttributeError, RuntimeError):
            loop = sys.modules["asyncio"].get_running_loop()
        if ownership.sending.get():  # this is the proxy's thread, or the link's
            self._timer = threading.Timer(_CHILD_GRACE_S, self._interrupt_for_child, [session])
        else:
            self._timer = threading.Timer(_GRACE_S, self._interrupt, [loop])
        self._timer.daemon = True
        self._timer.start()

    def disarm(self) -> None:
        timer, self._timer, self._is_due = self._timer, None, False
        if timer:
            timer.cancel()

    def close(self) -> None:
        self._patches.undo()
        if _WAKE and self._has_signal:
            signal.signal(_WAKE, signal.SIG_DFL)
