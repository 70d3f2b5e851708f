"""The one way from an HTTP library to a cassette and back, and the only code that acts on a decision.

An adapter only translates: it gives `run` or `run_async` an exchange in its library's own terms.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Generic, TypeVar

from cuemark import waiting
from cuemark.clients.ownership.outside import WAYS_OUT
from cuemark.clients.ownership.ownership import Owner, caller, is_in_background, passing
from cuemark.errors import CassetteMiss, CassetteMissInWorker
from cuemark.session import app_frames
from cuemark.session.decisions import (
    Caller,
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

    def missed(self, miss: CassetteMiss, owner: Owner) -> Play:
        """A worker or a server gets a miss as a 400, which no SDK retries and every app is ready for."""
        __tracebackhide__ = True
        is_background = is_in_background() if self.is_background is None else self.is_background
        if len(owner.sessions) > 1 or not (isinstance(miss, CassetteMissInWorker) or is_background):
            raise miss
        app_frames.note(miss)  # an async call was looked up on a thread of ours, and this is never raised
        return Play(Player(own_errors.response(400, "miss", f"CassetteMiss: {miss}")))


class Exchange(_BaseExchange, Generic[Native]):
    is_retry = False

    def read(self) -> bytes:
        """The body, if it `is_unread`. It must still be possible to send it afterwards."""
        return self.request.body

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
    async def decide(self, owner: Owner, request: Request, by: Caller) -> Decision:
        __tracebackhide__ = True
        if isinstance(decision := owner.decide(request, by), Later):
            await waiting.in_thread(decision.search)
            return decision.decide()
        return decision

    async def read(self) -> bytes:
        return self.request.body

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


def run(owner: Owner, exchange: Exchange[Native]) -> Native:
    __tracebackhide__ = True
    request = exchange.request
    if exchange.is_unread and owner.needs_body(request):
        request = replace(request, body=exchange.read())
    try:
        decision = owner.decide(request, exchange.caller or caller(), is_retry=exchange.is_retry)
        if isinstance(decision, Later):
            decision = settled(decision)
    except CassetteMiss as miss:
        decision = exchange.missed(miss, owner)
    match decision:
        case Play():
            return exchange.play(decision.player)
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


async def run_async(owner: Owner, exchange: AsyncExchange[Native]) -> Native:
    __tracebackhide__ = True
    request = exchange.request
    if exchange.is_unread and owner.needs_body(request):
        request = replace(request, body=await exchange.read())
    try:
        decision = await exchange.decide(owner, request, exchange.caller or caller())
    except CassetteMiss as miss:
        decision = exchange.missed(miss, owner)
    match decision:
        case Play():
            return await exchange.play(decision.player)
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


def let_through(owner: Owner, request: Request, by: Caller) -> None:
    """For a call that no cassette will take, from a client that cannot be given a `Player`."""
    __tracebackhide__ = True
    if isinstance(settled(owner.decide(request, by)), Play):
        raise ConnectionRefusedError(
            f"A call to a model was made outside any cassette, and a replay run never goes live.\n{WAYS_OUT}"
        )
