"""What a session can decide about a call. A miss is raised."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Thread
from typing import NamedTuple

from cuemark import waiting
from cuemark.errors import CassetteMiss, CassetteMissInWorker
from cuemark.session.record.recorder import Recorder
from cuemark.session.replay.player import Player


class Pass:
    """Send it, and keep nothing."""


class Play(NamedTuple):
    player: Player


class Record(NamedTuple):
    recorder: Recorder


class RecordThenPlay(NamedTuple):
    """Read the live response to its end, and give the app what `player` makes of it."""

    recorder: Recorder
    player: Callable[[], Player]
    hidden: tuple[type[Exception], ...] = ()  # errors of the live call, after which the app still gets that


Decision = Pass | Play | Record | RecordThenPlay


class Later(NamedTuple):
    """A decision that needs the disk or a store first. An event loop gives `search` to a thread."""

    search: Callable[[], None]
    decide: Callable[[], Decision]


def settled(decision: Decision | Later) -> Decision:
    """For a caller that may block."""
    __tracebackhide__ = True
    if not isinstance(decision, Later):
        return decision
    decision.search()
    return decision.decide()


class Caller(NamedTuple):
    sender: str = ""  # the thread, job or task, by a name that is the same on every run
    serves: int | None = None  # the port of the server for which it answers a request
    is_aside: bool = False


THE_TEST = Caller()
THE_TEST_ASIDE = Caller(is_aside=True)
ANY_PORT = 0  # for a child process, whose server we cannot see


class AsideBlock:
    """A block of `cassette.aside`. What it has started is aside after its end too."""

    is_open = False


aside: ContextVar[AsideBlock | None] = ContextVar("cuemark.aside", default=None)


@contextmanager
def setting_aside() -> Iterator[None]:
    outer, block = aside.get(), AsideBlock()
    block.is_open = True
    aside.set(block)
    try:
        yield
    finally:
        block.is_open = False
        aside.set(outer)  # not `reset`: an async fixture may end in another context


def miss_class(opener: Thread | None) -> type[CassetteMiss]:
    """Only the thread that opened a cassette is stopped by its miss. Other tests may need any other."""
    return CassetteMiss if waiting.served_thread() is opener else CassetteMissInWorker
