"""Whether other threads have work to do before virtual time skips.

A thread counts as busy from when it is given work or leaves a wait, until it waits in virtual time or
ends. It may be blocked on something else by then, so it holds time still only for a while.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cuemark import real_clock

_PATIENCE_S = 0.1
_HANDING_OUT_S = 0.01  # a thread that has started work for another is likely to start more

_busy_until: dict[object, float] = {}  # by thread, or by work that no thread has taken up yet


def handed_out(work: object) -> None:
    now, thread = real_clock.now(), threading.get_ident()
    _busy_until[work] = now + _PATIENCE_S
    _busy_until[thread] = max(_busy_until.get(thread, 0), now + _HANDING_OUT_S)
    if len(_busy_until) > 1000:  # jobs that were cancelled, or wait in a long queue
        _forget_lapsed()


@contextmanager
def working_on(work: object) -> Iterator[None]:
    thread = threading.get_ident()
    _busy_until[thread] = real_clock.now() + _PATIENCE_S
    _busy_until.pop(work, None)
    try:
        yield
    finally:
        _busy_until.pop(thread, None)


def rest() -> None:
    _busy_until.pop(threading.get_ident(), None)


def resume() -> None:
    _busy_until[threading.get_ident()] = real_clock.now() + _PATIENCE_S


def _forget_lapsed() -> None:
    now = real_clock.now()
    for who, until in _busy_until.copy().items():
        if until <= now:
            _busy_until.pop(who, None)


def are_busy() -> bool:
    _forget_lapsed()
    return bool(_busy_until)
