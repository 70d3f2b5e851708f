"""The one way from an HTTP library to the engine and back. An adapter only translates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Generic, TypeVar

from cuemark.engine import routing
from cuemark.engine.decisions import Pass, Play, Record, RecordThenPlay
from cuemark.engine.player import Player
from cuemark.engine.recorder import Recorder
from cuemark.engine.session import Session
from cuemark.intercept.ownership import sending
from cuemark.wire.messages import Ending, Request

Native = TypeVar("Native")  # a library's own response


class _Exchange(ABC):
    """One call in a library's own terms."""

    request: Request
    is_unread = False  # its body is a stream, which `request` lacks
    is_retry = False

    @abstractmethod
    def ending(self, error: BaseException) -> Ending:
        """How a live call ended that raised `error`."""


class Exchange(_Exchange, Generic[Native]):
    @abstractmethod
    def read(self) -> bytes:
        """A streamed body, which can still be sent afterwards."""

    @abstractmethod
    def send(self) -> Native: ...

    @abstractmethod
    def record(self, recorder: Recorder) -> Native:
        """Send it, and have the response feed `recorder` as it arrives."""

    @abstractmethod
    def drain(self, response: Native) -> None: ...

    @abstractmethod
    def play(self, player: Player) -> Native: ...


class AsyncExchange(_Exchange, Generic[Native]):
    @abstractmethod
    async def read(self) -> bytes: ...
    @abstractmethod
    async def send(self) -> Native: ...
    @abstractmethod
    async def record(self, recorder: Recorder) -> Native: ...
    @abstractmethod
    async def drain(self, response: Native) -> None: ...
    @abstractmethod
    async def play(self, player: Player) -> Native: ...


@contextmanager
def _live(exchange: _Exchange, recorder: Recorder | None = None) -> Iterator[None]:
    token = sending.set(True)
    try:
        yield
    except BaseException as error:
        if recorder:
            recorder.end(exchange.ending(error))
        raise
    finally:
        sending.reset(token)


def run(session: Session, exchange: Exchange[Native]) -> Native:
    __tracebackhide__ = True
    request = exchange.request
    if exchange.is_unread and not routing.passes_any_body(request, session.options):
        request = replace(request, body=exchange.read())
    match session.decide(request, is_retry=exchange.is_retry):
        case Play(player):
            return exchange.play(player)
        case Pass():
            with _live(exchange):
                return exchange.send()
        case Record(recorder):
            with _live(exchange, recorder):
                return exchange.record(recorder)
        case RecordThenPlay(recorder, make_player):
            with _live(exchange, recorder):
                exchange.drain(exchange.record(recorder))
            return exchange.play(make_player())


async def run_async(session: Session, exchange: AsyncExchange[Native]) -> Native:
    __tracebackhide__ = True
    request = exchange.request
    if exchange.is_unread and not routing.passes_any_body(request, session.options):
        request = replace(request, body=await exchange.read())
    match session.decide(request, is_retry=exchange.is_retry):
        case Play(player):
            return await exchange.play(player)
        case Pass():
            with _live(exchange):
                return await exchange.send()
        case Record(recorder):
            with _live(exchange, recorder):
                return await exchange.record(recorder)
        case RecordThenPlay(recorder, make_player):
            with _live(exchange, recorder):
                await exchange.drain(await exchange.record(recorder))
            return await exchange.play(make_player())
