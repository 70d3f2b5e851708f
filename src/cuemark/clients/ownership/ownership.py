"""Which cassette a call belongs to: the one in which its task, its thread or its job was started.

That holds after the cassette has closed, until a worker goes back to its queue for the next job. Work that
was started outside any cassette, or by a fixture that outlives its tests, belongs to the innermost open one.
"""

from __future__ import annotations

import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from cuemark import real_clock
from cuemark.session.clock import threads
from cuemark.session.decisions import (
    THE_TEST,
    THE_TEST_ASIDE,
    AsideBlock,
    Caller,
    Decision,
    Later,
    Pass,
    aside,
)
from cuemark.session.session import Session
from cuemark.wire.messages import Request

if TYPE_CHECKING:
    from cuemark.wire.protocols.websocket_actions import ConnectionState, Conversation


class Owner:
    """Whoever decides on a call: a cassette, a child's parent, or the guard outside cassettes.

    This base lets every call pass.
    """

    is_cassette = False  # in this process, or in the one that started it
    sessions: Sequence[Session] = ()  # the cassettes of this process. With several, no call can be placed
    may_go_live = False  # it is a recording run, or a test that is marked `live`

    @property
    def session(self) -> Session | None:
        """The cassette, if it is in this process and there is no doubt which it is."""
        return self.sessions[0] if len(self.sessions) == 1 else None

    def needs_body(self, request: Request) -> bool:
        """If not, a streamed body is left unread."""
        return False

    def decide(self, request: Request, caller: Caller, *, is_retry: bool = False) -> Decision | Later:
        """`is_retry` says that the HTTP library is sending the request again by itself."""
        return Pass()

    def socket(
        self, request: Request, caller: Caller, earlier: ConnectionState | None = None
    ) -> Conversation | None:
        """None if the WebSocket passes. `earlier` is where another cassette left it."""
        return None


class _Nobody(Owner):
    """It is false, so that an adapter can leave the call alone."""

    def __bool__(self) -> bool:
        return False


NOBODY: Owner = _Nobody()


class CassetteOwner(Owner):
    is_cassette = True

    def __init__(self, sessions: list[Session]) -> None:
        self.sessions = sessions

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Owner) and self.sessions == other.sessions

    @property
    def may_go_live(self) -> bool:  # type: ignore[override]
        return not all(session.options.is_offline for session in self.sessions)

    def _only(self) -> Session:
        if len(sessions := self.sessions) == 1:
            return sessions[0]
        message = (
            f"A thread made a call while {len(sessions)} cassettes were open side by side, and it could "
            "belong to any. Start the thread inside one of them."
        )
        raise [session.miss(message) for session in sessions][-1]

    def needs_body(self, request: Request) -> bool:
        return any(session.needs_body(request) for session in self.sessions)

    def decide(self, request: Request, caller: Caller, *, is_retry: bool = False) -> Decision | Later:
        __tracebackhide__ = True
        return self._only().decide(request, caller, is_retry=is_retry)

    def socket(
        self, request: Request, caller: Caller, earlier: ConnectionState | None = None
    ) -> Conversation | None:
        __tracebackhide__ = True
        return self._only().socket(request, caller, earlier)


@dataclass(eq=False)
class Work:
    """The block that opened a cassette, or a thread, a job or a task."""

    session: Session | None
    caller: Caller = THE_TEST
    inherited: Work | None = None  # what `_work` held where it was started
    is_background: bool = False  # a job from a queue, or started by work in the background
    is_free: bool = False  # a worker between two jobs, which leaves its cassette when that closes
    is_aside: bool = False  # it was started in a block of `cassette.aside`
    _started: dict[str, int] = field(default_factory=dict)

    @property
    def started_in(self) -> Session | None:
        """The cassette that still has a claim on it."""
        session = self.session
        return None if self.is_free and session and not session.is_open else session

    def child(self, function: object) -> Work:
        """Work that this starts. Its name counts by function, so that unrelated work cannot shift it."""
        name = getattr(getattr(function, "func", function), "__qualname__", type(function).__qualname__)
        self._started[name] = count = self._started.get(name, 0) + 1
        sender = zlib.crc32(f"{self.caller.sender} {name} {count}".encode(errors="replace"))
        if session := self.started_in:
            session.senders.are_several = True
        return Work(session, Caller(f"{sender:08x}", self.caller.serves), _work.get(), is_aside=self.is_aside)

    def rest(self) -> None:
        """It has ended, or waits for its next job, so no other sender need wait for its calls."""
        if self.session:
            self.session.senders.done(self.caller.sender)


_work: ContextVar[Work | None] = ContextVar("cuemark.work", default=None)
# Set while a call that has been decided on is sent, so that a client built on another is caught once.
sending: ContextVar[bool] = ContextVar("cuemark.sending", default=False)
# A task, or a job that runs in a copy of its starter's context, finds its starter in `_work`.
tasks: WeakKeyDictionary[object, Work] = WeakKeyDictionary()
_thread = threading.local()
outside: list[Owner] = []  # the last decides the calls that no cassette is open for

_lock = threading.Lock()
# Each open session with the work that opened it. Replaced, never changed, so readers need no lock.
_open: dict[Session, Work | None] = {}
_unfinished: WeakSet[Work] = WeakSet()


def enter(session: Session) -> None:
    global _open
    with _lock:
        _open = {**_open, session: (outer := _work.get())}
    if session.kind == "block" and outer and outer.session and outer.session.is_open:
        session.nest_in(outer.session)
    _work.set(Work(session))


def leave(session: Session) -> None:
    global _open
    with _lock:
        outer = _open.get(session)
        _open = {other: opener for other, opener in _open.items() if other is not session}
    if (work := _work.get()) and work.session is session:
        _work.set(outer)


def forget_all() -> None:
    """For a forked process, whose cassettes are only copies of its parent's."""
    global _open, _lock
    _open, _lock = {}, threading.Lock()
    outside.clear()
    tasks.clear()
    _thread.work = None


def is_idle() -> bool:
    """Whether no cassette is open, and none has a thread or a job left."""
    return not _open and not _unfinished


def _innermost() -> list[Session]:
    sessions = _open
    outer = {opener.session for opener in sessions.values() if opener}
    inner = [session for session in sessions if session not in outer]
    # A block that was opened in an older thread has no parent, yet it is inside the test's own cassette.
    return [session for session in inner if session.kind == "block"] or inner[-1:]


def owner_of(started_in: Session | None) -> Owner:
    """The owner of work that was started in this cassette, or in none."""
    if started_in and (started_in.is_open or started_in.kind != "fixture"):
        return CassetteOwner([started_in])
    if _open and (innermost := _innermost()):
        return CassetteOwner(innermost)
    return outside[-1] if outside else NOBODY


def owner() -> Owner:
    """The owner of a call that is made here and now."""
    return NOBODY if sending.get() else owner_of(own.started_in if (own := _work.get()) else None)


def _task() -> Any:
    with suppress(KeyError, AttributeError, RuntimeError):  # not imported, half imported, or not running
        return sys.modules["asyncio"].current_task()
    return None


def work() -> Work | None:
    """The thread, job or task that is running. Looking for the task is slow, and needless with one sender."""
    found = _work.get()
    if found and found.session and not found.session.senders.are_several:
        return found
    task = _task()
    for own in (task and tasks.get(task), getattr(_thread, "work", None)):
        if own and own.inherited is found:
            return own
    return found


def caller() -> Caller:
    found = own.caller if (own := work()) else THE_TEST
    if aside.get() is None:
        return found
    return THE_TEST_ASIDE if found is THE_TEST else found._replace(is_aside=True)


def is_in_background() -> bool:
    """Whether this work is a job from a queue, a server's answer, or a task that may serve other tests.

    Such a task began outside the cassette, or nothing waits for it. Only the private `_callbacks` tells
    that. Tested with Python 3.11 and 3.15.
    """
    own = work()
    if task := _task():
        session = starter.session if (starter := own or tasks.get(task)) else None
        if not (session and session.is_open and getattr(task, "_callbacks", True)):
            return True
    return bool(own and (own.is_background or own.caller.serves is not None))


def child(function: object) -> Work | None:
    """Work for `function` that is about to be started from here, if any cassette could have a claim on it."""
    if _work.get() is None or sending.get() or (parent := work()) is None:
        return None
    new = parent.child(function)
    new.is_background, new.is_aside = is_in_background(), aside.get() is not None
    return new


def become(new: Work | None) -> None:
    """From here on, this thread or task is `new`."""
    _work.set(new)


def take_on(job: Work) -> None:
    """A queue's worker is aside while its job is, or while the block that it runs in is open."""
    become(job)
    if not ((block := aside.get()) and block.is_open):
        aside.set(AsideBlock() if job.is_aside else None)


def owned(new: Work, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, to be run as `new` on another thread."""

    def run(*args: Any, **kwargs: Any) -> Any:
        before = getattr(_thread, "work", None)
        _thread.work = new
        try:
            with being(new), threads.working_on(new):
                return function(*args, **kwargs)
        finally:
            _thread.work = before
            _unfinished.discard(new)

    if new.session:
        _unfinished.add(new)
        threads.handed_out(new)
        new.session.senders.handed_out_at = real_clock.now()
    return run


@contextmanager
def being(new: Work | None) -> Iterator[None]:
    """What is started inside belongs to `new`; with None, to no cassette."""
    token, aside_token = _work.set(new), aside.set(AsideBlock() if new and new.is_aside else None)
    try:
        yield
    finally:
        aside.reset(aside_token)
        _work.reset(token)


@contextmanager
def passing() -> Iterator[None]:
    """What is sent inside has been decided on, and passes every patch."""
    token = sending.set(True)
    try:
        yield
    finally:
        sending.reset(token)


def own_context() -> Context:
    """For a task or thread of ours. It is no work of the app's, and passes every patch."""
    context = Context()
    context.run(sending.set, True)
    return context
