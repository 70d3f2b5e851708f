"""Which cassette a call belongs to: the one in which its task, its thread or its job was started.

Work that was started outside any cassette, or by a fixture that outlives its tests, belongs to the
innermost open one.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakSet

from cuemark.clock import threads
from cuemark.engine.session import Session
from cuemark.patching import Patches


@dataclass(eq=False)
class _Work:
    session: Session | None


_work: ContextVar[_Work | None] = ContextVar("cuemark.work", default=None)
# Set while a call that has been decided on is sent, so that a client built on another is caught once.
sending: ContextVar[bool] = ContextVar("cuemark.sending", default=False)

_lock = threading.Lock()
# Each open session with the work that opened it. Replaced, never changed, so readers need no lock.
_open: dict[Session, _Work | None] = {}
_unfinished: WeakSet[_Work] = WeakSet()


def enter(session: Session) -> None:
    global _open
    with _lock:
        _open = {**_open, session: _work.get()}
    _work.set(_Work(session))


def leave(session: Session) -> None:
    global _open
    with _lock:
        outer = _open.get(session)
        _open = {other: opener for other, opener in _open.items() if other is not session}
    if (work := _work.get()) and work.session is session:
        _work.set(outer)


def is_idle() -> bool:
    """Whether no cassette is open, and none has a thread or a job left."""
    return not _open and not _unfinished


def innermost() -> list[Session]:
    """The session of this work; without one, each open session that has no other inside it."""
    if sending.get():
        return []
    work, sessions = _work.get(), _open
    if work and (own := work.session) and (own.is_open or own.kind != "fixture"):
        return [own]
    outer = {opener.session for opener in sessions.values() if opener}
    inner = [session for session in sessions if session not in outer]
    # One opened in an older thread has no parent, yet it is inside the test's own.
    return [session for session in inner if session.kind == "block"] or inner[-1:]


def current() -> Session | None:
    """The session for a call made here and now."""
    found = innermost()
    if len(found) > 1:
        message = (
            f"A thread made a call while {len(found)} cassettes were open side by side, and it could belong "
            "to any. Start the thread inside one of them."
        )
        raise [session.miss(message) for session in found][-1]
    return found[0] if found else None


def _run(work: _Work, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token, was_sending = _work.set(work), sending.set(False)
    try:
        with threads.working_on(work):
            return function(*args, **kwargs)
    finally:
        _unfinished.discard(work)
        sending.reset(was_sending)
        _work.reset(token)


def _owned(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, to run elsewhere as work of the present cassette."""
    parent = _work.get()
    if not parent or not parent.session or sending.get():
        return function
    _unfinished.add(work := _Work(parent.session))
    threads.handed_out(work)
    return partial(_run, work, function)


def _start(start: Any, thread: threading.Thread, args: Any, kwargs: Any) -> None:
    if (run := _owned(unowned := thread.run)) is not unowned:

        def run_once() -> None:
            try:
                run()
            finally:
                vars(thread).pop("run", None)

        vars(thread)["run"] = run_once
    start(*args, **kwargs)


def _submit(submit: Any, pool: object, args: Any, kwargs: Any) -> Any:
    if not args or _work.get() is None:
        return submit(*args, **kwargs)
    job, token = _owned(args[0]), _work.set(None)  # the pool's threads belong to no cassette
    try:
        return submit(job, *args[1:], **kwargs)
    finally:
        _work.reset(token)


def install_threads(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Thread, "start", _start)


def install_executor(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.ThreadPoolExecutor, "submit", _submit)
