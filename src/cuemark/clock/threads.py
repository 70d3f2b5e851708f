"""Whether other threads have work to do before virtual time skips. It can only be an estimate."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cuemark.clock import realtime

_SETTLE_S = 0.002
_PATIENCE_S = 0.1  # for a thread that keeps running, or is blocked where we cannot tell
# A thread whose innermost Python function is one of these is waiting for work or for input.
_RESTING = frozenset(
    {
        *(("threading", name) for name in ("wait", "join", "_wait_for_tstate_lock")),
        *(("socket", name) for name in ("accept", "readinto")),
        ("concurrent", "_worker"),
        ("execnet", "read"),
        ("selectors", "select"),
        ("ssl", "read"),
        ("trio", "get_events"),
    }
)


def _any_wants_a_core() -> bool:
    """On a busy machine a woken thread can wait long for its turn. Only Linux says so."""
    for thread in (
        threading.enumerate() * 2
    ):  # one that waits for the GIL shows only once we have let go of it
        if thread.native_id is None:  # it is starting
            return True
        if thread is not threading.current_thread():
            with suppress(OSError):
                if b") R " in Path(f"/proc/self/task/{thread.native_id}/stat").read_bytes():
                    return True
    return False


class Threads:
    def __init__(self) -> None:
        self._paused: set[int] = set()
        self._busy_since: dict[int, float] = {}
        self._unsettled_at: float | None = None

    def unsettle(self) -> None:
        """A call begins. Threads that were handed work a moment ago still look idle, so let them start."""
        self._unsettled_at = realtime.now()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """This thread waits in virtual time."""
        self._paused.add(thread := threading.get_ident())
        self._busy_since.pop(thread, None)
        try:
            yield
        finally:
            self._paused.discard(thread)

    def are_busy(self) -> bool:
        frames, at = sys._current_frames(), realtime.now()
        del frames[threading.get_ident()]
        if frames and self._unsettled_at is not None:
            waited = at - self._unsettled_at
            if waited < _SETTLE_S or (waited < _PATIENCE_S and _any_wants_a_core()):
                return True
            self._unsettled_at = None
            return self.are_busy()  # reading the states let the other threads run
        self._busy_since = {
            thread: self._busy_since.get(thread, at)
            for thread, frame in frames.items()
            if thread not in self._paused
            and (str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_name) not in _RESTING
        }
        return any(at - since < _PATIENCE_S for since in self._busy_since.values())
