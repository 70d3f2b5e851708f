"""The one way from an HTTP library to the engine and back. An adapter only translates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Generic, TypeVar

from cuemark import realtime
from cuemark.clients.ownership.ownership import caller, is_in_background, passing
from cuemark.errors import CassetteMiss, CassetteMissInWorker
from cuemark.session import app_frames
from cuemark.session.decisions import (
    Caller,
    Decider,
    Decision,
    Later,
    Pass,
    Play,
    Record,
    RecordThenPlay,
    settled,
)
from cuemark.session.record.recorder import Recorder
from cuemark.session.replay.player import Player
from cuemark.wire import own_errors
from cuemark.wire.messages import Ending, Request

Native = TypeVar("Native")  # a library's own response


class _BaseExchange(ABC):
    """One call in a library's own terms."""

    request: Request
    caller: Caller | None = None  # who made it, where the library sends from a thread or task of its own
    is_background: bool | None = None  # whether that caller was
    is_unread = False  # its body is a stream, which `request` lacks

    @abstractmethod
    def ending(self, error: BaseException) -> Ending:
        """How a live call ended that raised `error`."""


class Exchange(_BaseExchange, Generic[Native]):
    is_retry = False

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


class AsyncExchange(_BaseExchange, Generic[Native]):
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
def _live(exchange: _BaseExchange, recorder: Recorder | None = None) -> Iterator[None]:
    try:
        with passing():
            yield
    except BaseException as error:
        if recorder:
            recorder.end(exchange.ending(error))
        raise


def _refusal(miss: CassetteMiss, exchange: _BaseExchange) -> Play:
    """A worker or a server gets a miss as a 400, which no SDK retries and every app is ready for."""
    __tracebackhide__ = True
    is_background = is_in_background() if exchange.is_background is None else exchange.is_background
    if not isinstance(miss, CassetteMissInWorker) and not is_background:
        raise miss
    app_frames.note(miss)  # an async call was looked up on a thread of ours, and this miss is never raised
    return Play(Player(own_errors.response(400, "miss", f"CassetteMiss: {miss}")))


def run(decider: Decider, exchange: Exchange[Native]) -> Native:
    __tracebackhide__ = True
    request = exchange.request
    if exchange.is_unread and decider.needs_body(request):
        request = replace(request, body=exchange.read())
    try:
        decision = settled(decider.decide(request, exchange.caller or caller(), is_retry=exchange.is_retry))
    except CassetteMiss as miss:
        decision = _refusal(miss, exchange)
    match decision:
        case Play(player):
            return exchange.play(player)
        case Pass():
            with _live(exchange):
                return exchange.send()
        case Record(recorder):
            with _live(exchange, recorder):
                return exchange.record(recorder)
        case RecordThenPlay(recorder, make_player, hidden):
            with suppress(*hidden), _live(exchange, recorder):
                exchange.drain(exchange.record(recorder))
            return exchange.play(make_player())


async def decide_async(decider: Decider, request: Request, by: Caller) -> Decision:
    __tracebackhide__ = True
    if isinstance(decision := decider.decide(request, by), Later):
        await realtime.in_thread(decision.search)
        return decision.decide()
    return decision


async def run_async(decider: Decider, exchange: AsyncExchange[Native]) -> Native:
    __tracebackhide__ = True
    request = exchange.request
    if exchange.is_unread and decider.needs_body(request):
        request = replace(request, body=await exchange.read())
    try:
        decision = await decide_async(decider, request, exchange.caller or caller())
    except CassetteMiss as miss:
        decision = _refusal(miss, exchange)
    match decision:
        case Play(player):
            return await exchange.play(player)
        case Pass():
            with _live(exchange):
                return await exchange.send()
        case Record(recorder):
            with _live(exchange, recorder):
                return await exchange.record(recorder)
        case RecordThenPlay(recorder, make_player, hidden):
            with suppress(*hidden), _live(exchange, recorder):
                await exchange.drain(await exchange.record(recorder))
            return await exchange.play(make_player())
