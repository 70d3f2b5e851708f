"""gRPC's sync client.

An interceptor would miss the channels that exist already, so this patches the private classes that make
calls, and gives the app gRPC's own call objects over a state that it fills. Tested with grpcio 1.72 and 1.86.
"""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from queue import Empty, SimpleQueue
from types import ModuleType
from typing import Any

import grpc

from cuemark import waiting
from cuemark.clients import flow
from cuemark.clients.grpc.rpc import EXPIRED, Codec, Rpc, RpcKind, claim, is_captured
from cuemark.clients.ownership.ownership import Owner
from cuemark.patching import Patches
from cuemark.session.record.recorder import Recorder
from cuemark.session.replay.player import Player
from cuemark.wire.messages import Ending, Request, Response
from cuemark.wire.protocols.grpc import Status

_OPTIONS = ("timeout", "metadata", "credentials", "wait_for_ready", "compression")
_GRACE_S = 1.0
_POLL_S = 0.05
_log = logging.getLogger("grpc._channel")


class _RpcExchange(flow.Exchange[None]):
    def __init__(self, rpc: _SyncRpc, request: Request) -> None:
        self._rpc, self.request, self.caller = rpc, request, rpc.caller

    def ending(self, error: BaseException) -> Ending:
        return "dropped"

    def send(self) -> None:
        self.record(None)

    def record(self, recorder: Recorder | None) -> None:
        self._rpc.go_live(self.request, recorder)
        self._rpc.connect()

    def drain(self, response: None) -> None:
        self._rpc.drain()

    def play(self, player: Player) -> None:
        self._rpc.play(self.request, player)


class _SyncRpc(Rpc):
    def __init__(
        self, owner: Owner, head: Request, kind: RpcKind, stub: Any, options: dict[str, Any], state: Any
    ) -> None:
        codec = Codec(stub._request_serializer, stub._response_deserializer)
        super().__init__(owner, head, kind, codec, options.get("timeout"))
        self._stub, self._options, self.state = stub, options, state
        self._answers: SimpleQueue[Player | None] = SimpleQueue()  # None is the live call, or the end
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._steps: Iterator[None] | None = None
        self._reading = threading.Lock()

    def decide(self) -> None:
        __tracebackhide__ = True
        if request := self.next_request():
            was_live = self.live
            flow.run(self.owner, _RpcExchange(self, request))
            if self.live and not was_live:
                self._answers.put(None)
        while self.live and self.is_two_way and self.sent:
            self._outbox.put(self.sent.pop(0))

    def send_all(self, messages: Iterator[Any]) -> None:
        """On a thread of its own, as in gRPC."""
        try:
            while self.outcome is None:
                try:
                    message = next(messages)
                except StopIteration:
                    return self.decide()
                except Exception:
                    _log.exception(details := "Exception iterating requests!")
                    return self.stop(Status("UNKNOWN", details))
                if self.add(message) and self.is_two_way:
                    self.decide()
        except BaseException as error:
            self.fail(error)
        finally:
            self._outbox.put(None)

    def connect(self) -> None:
        if self.live or self.outcome:
            return
        stub = copy(self._stub)
        stub._request_serializer = stub._response_deserializer = None
        many = iter(self._outbox.get, None) if self.is_two_way else iter(self.sent)
        start = stub if self.kind.gets_many else stub.future
        options = self._options | {"timeout": self.time_remaining()}
        self.live = start(many if self.kind.sends_many else self.sent[0], **options)

    def _from_server(self) -> Iterator[bytes | None]:
        """None once the initial metadata is there."""
        live = self.live
        self.initial = tuple(live.initial_metadata() or ())
        yield None
        with suppress(grpc.RpcError, grpc.FutureCancelledError):
            for data in live if self.kind.gets_many else [live.result()]:
                self.received(data)
                yield data
        self.server_ended(self._server_status())

    def _server_status(self) -> Status:
        live = self.live
        return Status(live.code().name, live.details() or "", tuple(live.trailing_metadata() or ()))

    def drain(self) -> None:
        self.refuse_to_drain()
        deque(self._from_server(), 0)
        self.live = self.initial = None

    def play(self, request: Request, player: Player) -> None:
        if not self.will_play(request, player) or self.kind.sends_many:  # then a reader may be waiting
            self._answers.put(None if self.due else player)

    def _from_player(self, player: Player) -> Iterator[None]:
        response = player.response
        if not response.status and self._is_cancelled_again(response):
            return
        player.wait_for_head(self.time_remaining())
        self.begin(response)
        yield
        chunks = player.chunks(self.time_remaining())
        for _ in self.messages_in(response):
            text = next(chunks)
            if self.has_expired(player):
                return
            self.unread.append(self.replayed(text))
            yield
        if not self._is_cancelled_again(response):
            deque(chunks, 0)
            self.played(response)

    def _is_cancelled_again(self, response: Response) -> bool:
        """If the app gave up on this call when recording, give it the time to do so again."""
        if response.ending == "cancelled":
            with self.state.condition:
                self.state.condition.wait_for(lambda: self.outcome, (response.end_ms or 0) / 1000 + _GRACE_S)
        return self.outcome is not None

    def _read(self) -> Iterator[None]:
        while self.outcome is None and not self.finish_if_due():
            try:
                player = self._answers.get(timeout=None if self.live else self.time_remaining())
            except Empty:
                if not self.live:
                    return self.stop(EXPIRED)
                continue
            if player:
                yield from self._from_player(player)
            elif self.live and self.outcome is None:
                for data in self._from_server():
                    if data is not None:
                        self.unread.append(self.deserialized(data))
                    yield
                self.finish(self._server_status())

    def advance(self, is_enough: Callable[[], object]) -> None:
        """Read until `is_enough`, or to the end."""
        __tracebackhide__ = True
        while self.outcome is None and not is_enough():
            with self._reading:
                if self.outcome or is_enough() or self.finish_if_due():
                    break
                self._steps, self.is_waiting = self._steps or self._read(), True
                try:
                    next(self._steps, None)
                except BaseException as error:
                    self.fail(error)
                self.is_waiting = False

    def wait_for_status(self) -> None:
        """As in gRPC, the status of a stream comes only after the app has read its messages."""
        while self.outcome is None:
            self.advance(lambda: self.unread and self.kind.gets_many)
            with self.state.condition:
                self.state.condition.wait_for(lambda: self.outcome, _POLL_S)

    def cancel(self, code: int, details: str) -> None:
        """What gRPC's call object asks of the C core's."""
        self.was_cancelled = True
        self.is_waiting |= not self.kind.gets_many
        self.stop(Status("CANCELLED", details))

    def finished(self, status: Status) -> None:
        state = self.state
        response = self.only_message() if status.code == "OK" and not self.kind.gets_many else None
        self._answers.put(None)
        with state.condition:
            state.initial_metadata, state.trailing_metadata = self.initial, status.trailers
            state.code, state.details = grpc.StatusCode[status.code], status.details
            state.response, state.cancelled = response, self.was_cancelled
            state.debug_error_string = f"{status.code}:{status.details}"
            callbacks, state.callbacks = state.callbacks, None
            state.condition.notify_all()
        for callback in callbacks:
            try:
                callback()
            except Exception:
                _log.exception("Exception in callback %r", callback)


class _RpcMethods:
    """The methods of gRPC's call object that would wait for the C core."""

    _call: _SyncRpc

    def _next(self) -> Any:
        __tracebackhide__ = True
        rpc = self._call
        if not rpc.unread:
            rpc.advance(lambda: rpc.unread)
        if rpc.unread and rpc.outcome is None:
            return rpc.unread.popleft()
        rpc.raise_ours()
        raise StopIteration if rpc.outcome and rpc.outcome.code == "OK" else self  # type: ignore[misc]

    def initial_metadata(self) -> Any:
        rpc = self._call
        rpc.advance(lambda: rpc.initial is not None)
        return rpc.initial

    def _status(self) -> Status:
        self._call.wait_for_status()
        assert self._call.outcome
        return self._call.outcome

    def code(self) -> grpc.StatusCode:
        return grpc.StatusCode[self._status().code]

    def details(self) -> str:
        return self._status().details

    def trailing_metadata(self) -> Any:
        return self._status().trailers

    def result(self, timeout: float | None = None) -> Any:
        __tracebackhide__ = True
        try:
            return super().result(timeout)  # type: ignore[misc]
        finally:
            self._call.raise_ours()


def _in_background(work: Callable[..., None], *arguments: Any) -> None:
    target = waiting.serving_this_thread(partial(work, *arguments))
    threading.Thread(target=target, daemon=True, name="cuemark-grpc").start()


def install(module: ModuleType, patches: Patches) -> None:
    call_class = type("_Rendezvous", (_RpcMethods, module._MultiThreadedRendezvous), {})

    def start(kind: RpcKind, style: str, original: Any, stub: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        name = "request_iterator" if kind.sends_many else "request"
        options = dict(zip((name, *_OPTIONS), args, strict=False)) | kwargs
        claimed = name in options and claim(stub._target, stub._method, kind, options.get("metadata"))
        if not claimed:
            return original(*args, **kwargs)
        given, state = options.pop(name), module._RPCState((), None, None, None, None)
        rpc = _SyncRpc(*claimed, kind, stub, options, state)
        if rpc.is_two_way or (not kind.sends_many and rpc.add(given)):
            rpc.decide()
        if kind.sends_many:
            _in_background(rpc.send_all, given)
        if style == "future":
            _in_background(rpc.wait_for_status)
        elif not kind.gets_many:
            rpc.wait_for_status()
            rpc.raise_ours()
            if state.code is not grpc.StatusCode.OK:
                raise module._InactiveRpcError(state)
            if style == "__call__":
                return state.response
        call = call_class(state, rpc, None, rpc.deadline)
        return (state.response, call) if style == "with_call" else call

    for name, kind in (
        ("_UnaryUnaryMultiCallable", RpcKind(False, False)),
        ("_UnaryStreamMultiCallable", RpcKind(False, True)),
        ("_SingleThreadedUnaryStreamMultiCallable", RpcKind(False, True)),
        ("_StreamUnaryMultiCallable", RpcKind(True, False)),
        ("_StreamStreamMultiCallable", RpcKind(True, True)),
    ):
        for style in ("__call__",) if kind.gets_many else ("__call__", "with_call", "future"):
            patches.wrap(getattr(module, name), style, partial(start, kind, style))
    patches.wrap(module.Channel, "subscribe", _subscribe)


def _subscribe(subscribe: Any, channel: Any, args: Any, kwargs: Any) -> None:
    if is_captured(channel._target):
        (args[0] if args else kwargs["callback"])(grpc.ChannelConnectivity.READY)
    else:
        subscribe(*args, **kwargs)
