"""Ending a test that waits for a thread or a task which a miss has killed."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable

from cuemark.errors import CassetteMiss

_GRACE_S = 5  # for a test that expects the miss, or is about to end anyway


class Interruption:
    """Raises `pending()` in the main thread, if there still is one a while after `arm`."""

    def __init__(self, pending: Callable[[], CassetteMiss | None]) -> None:
        self._pending = pending
        self._timer: threading.Timer | None = None
        # Hardly anything uses SIGURG, and by default it is ignored.
        self._is_ours = (
            hasattr(signal, "SIGURG")
            and threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGURG) == signal.SIG_DFL
        )
        if self._is_ours:
            signal.signal(signal.SIGURG, self._raise)

    def _raise(self, *signal_and_frame: object) -> None:
        if self._timer and (miss := self._pending()):
            raise miss

    def arm(self) -> None:
        if self._is_ours and not (self._timer and self._timer.is_alive()):
            self._timer = threading.Timer(
                _GRACE_S, signal.pthread_kill, [threading.main_thread().ident, signal.SIGURG]
            )
            self._timer.daemon = True
            self._timer.start()

    def disarm(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()

    def close(self) -> None:
        if self._is_ours:
            signal.signal(signal.SIGURG, signal.SIG_DFL)
