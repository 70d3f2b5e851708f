"""A bridge as an asyncio transport. A replay opens no socket, so it is the same on every event loop."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from cuemark import real_clock, waiting
from cuemark.clients.ownership.ownership import own_context, passing
from cuemark.clients.websocket.bridge import Bridge, Due, Opening, handshake
from cuemark.session.replay.player import Time
from cuemark.wire.protocols.websocket_actions import Actions

AsyncDial = Callable[[], Awaitable[Any]]  # gives a transport to the server, on which nothing has been sent


async def connect_aiohttp(original: Callable[[], Awaitable[Any]], connector: Any, req: Any) -> Any:
    """aiohttp gets a connection of its own kind, whose transport is a bridge."""
    __tracebackhide__ = True
    import aiohttp
    from aiohttp.client_proto import ResponseHandler
    from aiohttp.connector import Connection

    is_local = isinstance(connector, aiohttp.UnixConnector)
    if is_local or (opening := Opening.of(handshake(str(req.url), req.headers.items()))) is None:
        with passing():
            return await original()

    async def dial() -> Any:
        connection = await original()
        assert connection.protocol is not None
        # aiohttp closes a connection that it gets back, unless it has no transport.
        transport, connection.protocol.transport = connection.transport, None
        connection.close()
        return transport

    try:
        transport = await LoopBridge.open(opening, dial)
    except ConnectionRefusedError as error:
        raise aiohttp.ClientConnectorError(req.connection_key, error) from None
    transport.attach(protocol := ResponseHandler(loop := asyncio.get_running_loop()))
    protocol.force_close()
    return Connection(connector, req.connection_key, protocol, loop)


class _Server(asyncio.Protocol):
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    def data_received(self, data: bytes) -> None:
        self._bridge.from_server(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._bridge.from_server(b"")


class LoopBridge(Bridge, asyncio.Transport):
    def __init__(self, opening: Opening, first: Actions, dial: AsyncDial, server: Any) -> None:
        Bridge.__init__(self, opening, first)
        self._loop, self._connect = asyncio.get_running_loop(), dial
        self._protocol: Any = None
        self._server: Any = None
        self._unsent: list[bytes] | None = None  # while dialling
        self._due: deque[Due] = deque()
        self._is_scheduled = self._is_paused = self._is_closed = False
        self._sleeper: asyncio.Task[None] | None = None
        self._dialler: asyncio.Task[None] | None = None
        self._wake_at: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        if server:
            self._take_over(server)

    @classmethod
    async def open(cls, opening: Opening, dial: AsyncDial) -> LoopBridge:
        """Raises the miss, or the error of a server that cannot be reached."""
        __tracebackhide__ = True
        while (first := opening.conversation.open()) is None:
            await waiting.in_thread(opening.conversation.search)
        with opening.connecting(first):
            server = await dial() if first.dial else None
        return cls(opening, first, dial, server)

    def attach(self, protocol: Any) -> None:
        self._protocol = protocol
        protocol.connection_made(self)

    def _take_over(self, server: Any) -> None:
        self._server = server
        server.set_protocol(_Server(self))

    async def _dial_late(self) -> None:
        try:
            self._take_over(await self._connect())
        except Exception:
            return self.from_server(b"")
        finally:
            unsent, self._unsent = self._unsent or [], None
        for data in unsent:
            self._write_server(data)

    def _dial(self) -> None:
        self._unsent = []
        self._dialler = own_context().run(self._loop.create_task, self._dial_late())

    def _write_server(self, data: bytes) -> None:
        if self._unsent is not None:
            self._unsent.append(data)
        elif self._server and not self._server.is_closing():
            own_context().run(self._server.write, data) if data else self._server.close()

    def _write_app(self, data: bytes, delay_s: float, *, is_virtual: bool, is_stall: bool) -> None:
        if is_stall:  # the timeouts of a loop such as uvloop would not see one that was skipped
            is_virtual = isinstance(self._loop, asyncio.BaseEventLoop)
        due = Due.after(delay_s, data, is_virtual=is_virtual)
        self._due.appendleft(due) if delay_s < 0 else self._due.append(due)
        self._schedule()

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._is_scheduled, due = False, self._due
        while due and not self._is_paused and not self._is_closed:
            data, time, at = due[0]
            if at and at - time.now() > 1e-6:
                if not self._sleeper:
                    self._sleeper = own_context().run(self._loop.create_task, self._sleep(time, at))
                return
            due.popleft()
            if data:
                self._protocol.data_received(data)
            else:
                self._protocol.eof_received()
                return self.close()
        self._watch()

    async def _sleep(self, time: Time, at: float) -> None:
        await time.sleep(at - time.now())
        self._sleeper = None
        self._flush()

    def _hurry(self) -> None:
        if self._sleeper:
            self._sleeper.cancel()
            self._sleeper = None
            self._due.clear()
        self._is_paused = False

    def _wake_in(self, seconds: float | None) -> None:
        self._wake_at = None if seconds is None else real_clock.now() + seconds
        self._watch()

    def _watch(self) -> None:
        """One timer serves all messages. It goes by real time, which a test cannot skip."""
        if self._wake_at is not None and not self._timer and not self._is_closed:
            self._timer = self._loop.call_later(1, self._look)

    def _look(self) -> None:
        self._timer = None
        if self._wake_at is not None and not self._due and real_clock.now() >= self._wake_at:
            self._wake_at = None
            self.wake()
        self._watch()

    def write(self, data: Any) -> None:
        __tracebackhide__ = True
        if not self._is_closed:
            self.from_app(data if type(data) is bytes else bytes(data))

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        for pending in (self._timer, self._dialler):
            if pending:
                pending.cancel()
        self.app_gone()
        self._loop.call_soon(self._protocol.connection_lost, None)

    abort = close

    def is_closing(self) -> bool:
        return self._is_closed

    def can_write_eof(self) -> bool:
        return False

    def pause_reading(self) -> None:
        self._is_paused = not self._has_left

    def resume_reading(self) -> None:
        self._is_paused = False
        self._schedule()

    def is_reading(self) -> bool:
        return not self._is_paused

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None: ...

    def get_write_buffer_size(self) -> int:
        return 0

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if self._server:
            return self._server.get_extra_info(name, default)
        return ("127.0.0.1", 0) if name in ("peername", "sockname") else default
