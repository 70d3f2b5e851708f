"""gRPC's asyncio client.

The app gets gRPC's own call objects. Each of those drives a private object of the C core's, and `_AioRpc`
takes that one's place. An interceptor would miss the channels that exist already.
Tested with grpcio 1.72 and 1.86.
"""

from __future__ import annotations

import asyncio
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import grpc

from cuemark.clients import flow
from cuemark.clients.grpc.rpc import EXPIRED, Codec, Rpc, RpcKind, claim, is_captured
from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import Owner
from cuemark.errors import CassetteError
from cuemark.patching import Patches
from cuemark.session.record.recorder import Recorder
from cuemark.session.replay.player import Player
from cuemark.wire.messages import Ending, Request
from cuemark.wire.protocols.grpc import Metadata, Status

_targets: dict[int, str] = {}  # by the id of the C core's channel, which in older versions does not say


class _CallArguments(NamedTuple):
    """What each of gRPC's call classes is made from. Later versions add more."""

    request: Any
    deadline: float | None
    metadata: Any
    credentials: Any
    wait_for_ready: bool | None
    channel: Any
    method: bytes
    serializer: Callable[[Any], bytes] | None
    deserializer: Callable[[bytes], Any] | None
    loop: asyncio.AbstractEventLoop


class _CoreStatus(NamedTuple):
    status: Status

    def code(self) -> int:
        return int(grpc.StatusCode[self.status.code].value[0])

    def details(self) -> str:
        return self.status.details

    def trailing_metadata(self) -> Metadata:
        return self.status.trailers

    def debug_error_string(self) -> str:
        return f"{self.status.code}:{self.status.details}"


async def _one(call: Awaitable[bytes]) -> AsyncIterator[bytes]:
    yield await call


class _AioRpcExchange(flow.AsyncExchange[None]):
    def __init__(self, rpc: _AioRpc, request: Request) -> None:
        self._rpc, self.request, self.caller = rpc, request, rpc.caller
        self.is_background = rpc.is_background

    def ending(self, error: BaseException) -> Ending:
        return "cancelled" if isinstance(error, asyncio.CancelledError) else "dropped"

    async def send(self) -> None:
        await self.record(None)

    async def record(self, recorder: Recorder | None) -> None:
        self._rpc.go_live(self.request, recorder)
        self._rpc.connect()

    async def drain(self, response: None) -> None:
        await self._rpc.drain()

    async def play(self, player: Player) -> None:
        self._rpc.play(self.request, player)


class _AioRpc(Rpc):
    def __init__(
        self, owner: Owner, head: Request, kind: RpcKind, given: _CallArguments, start: Callable[..., Any]
    ) -> None:
        timeout = None if given.deadline is None else given.deadline - time.time()
        super().__init__(owner, head, kind, Codec(given.serializer, given.deserializer), timeout)
        self._start, self._loop = start, given.loop
        self._channel = given.channel  # older versions look for it when a channel closes
        self._answers: list[Player | None] = []  # None is the live call
        self._outbox: asyncio.Queue[bytes | None] | None = None
        self._steps: AsyncIterator[None] | None = None
        self._step: asyncio.Task[None] | None = None
        self._changed: asyncio.Event | None = None
        self._callbacks: list[Callable[[], object]] = []

    def _notify(self) -> None:
        if changed := self._changed:
            self._changed = None
            changed.set()

    def _change(self) -> Awaitable[object]:
        """The next change from now on, however late it is awaited."""
        self._changed = self._changed or asyncio.Event()
        return self._changed.wait()

    async def decide(self) -> None:
        __tracebackhide__ = True
        was_live = self.live
        try:
            if request := self.next_request():
                await flow.run_async(self.owner, _AioRpcExchange(self, request))
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self.fail(error)
        if self.live and not was_live:
            self._answers.append(None)
        while self._outbox and self.sent:
            self._outbox.put_nowait(self.sent.pop(0))
        self._notify()

    def connect(self) -> None:
        if self.live or self.outcome:
            return
        self._outbox = asyncio.Queue() if self.is_two_way else None
        many = _until_none(self._outbox) if self._outbox else self.sent
        self.live = self._start(many if self.kind.sends_many else self.sent[0])

    async def _from_server(self) -> AsyncIterator[bytes | None]:
        """None once the initial metadata is there."""
        self.initial = tuple(await self.live.initial_metadata() or ())
        yield None
        with suppress(grpc.RpcError):
            async for data in self.live if hasattr(self.live, "__aiter__") else _one(self.live):
                self.received(data)
                yield data
        self.server_ended(await self._server_status())

    async def _server_status(self) -> Status:
        live = self.live
        code, details = await live.code(), await live.details()
        return Status(code.name, details or "", tuple(await live.trailing_metadata()))

    async def drain(self) -> None:
        self.refuse_to_drain()
        async for _ in self._from_server():
            pass
        self.live = self.initial = None

    def play(self, request: Request, player: Player) -> None:
        if not self.will_play(request, player):
            self._answers.append(player)

    async def _read(self) -> AsyncIterator[None]:
        while self.outcome is None:
            if self.due:
                yield
            elif not self._answers:
                try:
                    await asyncio.wait_for(self._change(), self.time_remaining())
                except TimeoutError:
                    self.stop(EXPIRED)
            elif player := self._answers.pop(0):
                response = player.response
                await player.await_head(self.time_remaining())
                self.begin(response)
                yield
                async for text in player.achunks(self.time_remaining()):
                    if self.messages_in(response) and not self.has_expired(player):
                        self.unread.append(self.replayed(text))
                        yield
                self.played(response)
            else:
                async for data in self._from_server():
                    if data is not None:
                        self.unread.append(self.deserialized(data))
                    yield
                self.finish(await self._server_status())

    async def _take_step(self) -> None:
        self._steps = self._steps or self._read()
        try:
            await anext(self._steps, None)
        except asyncio.CancelledError:
            self.cancel("Locally cancelled by application!")
        except BaseException as error:
            self.fail(error)
        self._step, self.is_waiting = None, False
        self._notify()

    async def _advance(self) -> None:
        """One task reads for all who wait, so that cancelling the call can interrupt it."""
        if self._step is None:
            with ownership.being(None):
                self._step, self.is_waiting = self._loop.create_task(self._take_step()), True
        await self._change()

    def finished(self, status: Status) -> None:
        self._status, self._initial_metadata = _CoreStatus(status), self.initial
        if self._step and not self._loop.is_closed():
            self._step.cancel()
        self._notify()
        while self._callbacks:
            self._callbacks.pop(0)()

    # From here on, what gRPC asks of the C core's channel and call.

    def call(self, *arguments: Any) -> _AioRpc:
        return self

    def done(self) -> bool:
        return self.outcome is not None

    def is_ok(self) -> bool:
        return self.outcome is not None and self.outcome.code == "OK"

    def cancelled(self) -> bool:
        return self.outcome is not None and self.outcome.code == "CANCELLED"

    def is_locally_cancelled(self) -> bool:
        return self.was_cancelled

    def cancel(self, details: str) -> None:
        self.was_cancelled |= self.outcome is None
        self.stop(Status("CANCELLED", details))

    def add_done_callback(self, callback: Callable[[], object]) -> None:
        if self.outcome:
            callback()
        else:
            self._callbacks.append(callback)

    async def initial_metadata(self) -> Metadata:
        while self.initial is None:
            await self._advance()
        return self.initial

    async def status(self) -> _CoreStatus:
        """As in gRPC, the status of a stream comes only after the app has read its messages."""
        __tracebackhide__ = True
        while self.outcome is None:
            if self.kind.gets_many and (self.unread or self.is_cut_short):
                await self._change()
            elif not self.finish_if_due():
                await self._advance()
        self.raise_ours()
        return self._status

    async def receive_serialized_message(self) -> Any:
        __tracebackhide__ = True
        while not self.unread and not self.finish_if_due():
            await self._advance()
        if self.outcome:
            self.raise_ours()
            return grpc.aio.EOF
        if self._changed:
            self._notify()
        return self.unread.popleft()

    async def send_serialized_message(self, message: Any) -> None:
        __tracebackhide__ = True
        if self.add(message) and self.is_two_way:
            await self.decide()
            self.raise_ours()

    async def send_receive_close(self) -> None:
        await self.decide()
        if self._outbox:
            self._outbox.put_nowait(None)

    async def initiate_unary_stream(self, message: Any, *context: Any) -> None:
        if self.add(message):
            await self.decide()

    async def unary_unary(self, message: Any, *context: Any) -> Any:
        __tracebackhide__ = True
        await self.initiate_unary_stream(message)
        await self.status()
        return self.only_message() if self.is_ok() else None

    async def stream_unary(self, metadata: Any, on_sent: Callable[[], None], *context: Any) -> Any:
        __tracebackhide__ = True
        on_sent()
        await self.status()
        return self.only_message() if self.is_ok() else None

    async def initiate_stream_stream(self, metadata: Any, on_sent: Callable[[], None], *context: Any) -> None:
        try:
            await self.decide()
        finally:
            on_sent()


async def _until_none(queue: asyncio.Queue[bytes | None]) -> AsyncIterator[bytes]:
    while (data := await queue.get()) is not None:
        yield data


def _target(core: Any) -> str | bytes:
    target = getattr(core, "target", None) or _targets.get(id(core), "")
    if not target and ownership.owner().is_cassette:
        raise CassetteError(
            f"grpcio {grpc.__version__} does not give the address of a channel that was made before the "
            "first cassette. Make the channel inside the cassette, or upgrade grpcio."
        )
    return target or "localhost"


def install(module: ModuleType, patches: Patches) -> None:
    def create(kind: RpcKind, initialise: Any, call: Any, args: Any, kwargs: Any) -> None:
        __tracebackhide__ = True
        given, more = _CallArguments._make(args[:10]), args[10:]
        is_open = not given.channel.closed()
        claimed = is_open and claim(_target(given.channel), given.method, kind, given.metadata)
        if not claimed:
            return initialise(*args, **kwargs)  # type: ignore[no-any-return]

        def start(request: Any) -> Any:
            return type(call)(request, *args[1:7], None, None, given.loop, *more, **kwargs)

        rpc = _AioRpc(*claimed, kind, given, start)
        # gRPC's tasks are not the app's, unless one of them runs the app's iterator.
        with nullcontext() if kind.sends_many else ownership.being(None):
            initialise(*args[:5], rpc, given.method, None, None, given.loop, *more, **kwargs)

    for name, kind in (
        ("UnaryUnaryCall", RpcKind(False, False)),
        ("UnaryStreamCall", RpcKind(False, True)),
        ("StreamUnaryCall", RpcKind(True, False)),
        ("StreamStreamCall", RpcKind(True, True)),
    ):
        patches.wrap(getattr(module, name), "__init__", partial(create, kind))


def _get_state(get_state: Any, channel: Any, args: Any, kwargs: Any) -> Any:
    if not channel._channel.closed() and is_captured(_target(channel._channel)):
        return grpc.ChannelConnectivity.READY
    return get_state(*args, **kwargs)


def _note_target(initialise: Any, channel: Any, args: Any, kwargs: Any) -> None:
    initialise(*args, **kwargs)
    _targets[id(channel._channel)] = args[0] if args else kwargs["target"]
    weakref.finalize(channel, _targets.pop, id(channel._channel), None)


def install_channel(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Channel, "__init__", _note_target)
    patches.wrap(module.Channel, "get_state", _get_state)
