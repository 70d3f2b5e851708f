"""Answering a child's request or WebSocket from a cassette.

The cassette decides on the request as it would have gone to the upstream, so a recording is the
same whether it was made here or inside the test's own process.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

from cuemark import waiting
from cuemark.clients import flow
from cuemark.clients.ownership.ownership import Owner
from cuemark.clients.proxy.connection import Connection
from cuemark.clients.proxy.network import Network
from cuemark.clients.proxy.outgoing import ConnectionPool, Route, UpstreamConnection
from cuemark.errors import CassetteMiss
from cuemark.session.decisions import Caller, Decision, settled
from cuemark.session.record.recorder import AsyncReadAhead, Recorder
from cuemark.session.replay.player import Broken, Player
from cuemark.session.routes.side_calls import is_codex_socket
from cuemark.wire.messages import Ending, Headers, Request

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings"}
)
_NOT_SENT = _HOP_BY_HOP | {"expect", "content-length", "proxy-authorization", "proxy-connection"}
_HANG_UP_GRACE_S = 2


class _LiveResponse(NamedTuple):
    status: int
    headers: Headers
    chunks: AsyncIterator[bytes]


class Relay(flow.AsyncExchange[_LiveResponse | None]):
    """One request. A replay is written to the child at once, so only a live call has a response."""

    def __init__(self, child: Connection, owner: Owner, network: Network, pool: ConnectionPool) -> None:
        self._child, self._owner, self._network, self._pool = child, owner, network, pool
        self._session = owner.session
        self._upstream: UpstreamConnection | None = None
        self._recorder: Recorder | None = None
        self._reader: AsyncReadAhead | None = None

    def _log(self, did: str, details: str) -> None:
        """What became of the request: a word, and details."""

    def _answering(self, how: str) -> None:
        """It is being "replayed", or is "passing" or "recording"."""

    def _served(self, status: int, headers: Headers, request: Request) -> Headers:
        return headers

    def _scrub(self, message: str, request: Request) -> str:
        """A cassette does not know the secrets of a request that it let pass."""
        from cuemark.secrets.redaction import scrub_about

        if not self._session:
            return scrub_about(request, message)
        return self._session.scrub(scrub_about(request, message, self._session.options.redact))

    async def answer(self, incoming: Request, caller: Caller, current: Callable[[], Owner]) -> None:
        """`current` gives the owner at any later time, since a WebSocket may outlive a cassette."""
        headers = {name: value for name, value in incoming.headers.items() if name not in _NOT_SENT}
        request = replace(incoming, headers=headers)
        self.request, self.caller = request, caller
        try:
            is_socket = incoming.headers.get("upgrade", "").lower() == "websocket"
            if is_socket and not (self._session and is_codex_socket(request)):
                await _relay_websocket(request, self._child, caller, current, self._network)
            else:
                await self._serve()
        except CassetteMiss as miss:
            self._refuse(miss)
        except Broken as broken:  # otherwise the unfinished reply drops the connection
            if broken.ending == "unreachable" and not self._child.has_head:
                message = f"cuemark could not reach {urlsplit(request.url).netloc}: {broken}"
                self._unreachable(self._scrub(message, request))
        except Exception as error:  # in this thread it would go unseen
            message = self._scrub(
                f"The proxy could not answer {request.method} {request.url}: {error!r}", request
            )
            self._refuse(self._session.miss(message) if self._session else CassetteMiss(message))

    def _unreachable(self, message: str) -> None:
        """The connection is dropped. A child that polls a server would take any answer to mean it is up."""
        if self._session and "SSL" in message and message not in self._session.outcome.notes:
            self._session.outcome.notes.append(message)

    def _refuse(self, miss: CassetteMiss) -> None:
        self._log("missed", str(miss))
        if not self._child.has_head:
            self._child.error(400, "miss", f"CassetteMiss: {miss}")

    async def _serve(self) -> None:
        if not self._session or not self._session.options.is_offline:
            Route.to(self.request.url, self._network)  # this is slow, and must not be in a recorded offset
        try:
            if live := await flow.run_async(self._owner, self):
                self._head(live.status, live.headers)
                async for chunk in live.chunks:
                    await self._child.write(chunk)
                self._child.end()
        except BaseException as error:
            if self._recorder:
                self._recorder.end(self.ending(error))
            raise
        finally:
            await self._release()

    async def _release(self) -> None:
        reader, upstream = self._reader, self._upstream
        self._reader = self._upstream = None
        with suppress(asyncio.CancelledError):  # a child that has its answer may hang up during this
            if reader:
                await reader.aclose()
        if upstream:
            self._pool.release(upstream)

    def _head(self, status: int, headers: Headers) -> None:
        kept = [(name, value) for name, value in headers if name not in _HOP_BY_HOP and name != "alt-svc"]
        self._child.head(status, self._served(status, kept, self.request))

    async def _send(self, request: Request) -> _LiveResponse:
        self._upstream = upstream = await self._pool.take(Route.to(request.url, self._network))
        return _LiveResponse(*await upstream.send(request), upstream.chunks())

    # From here on, what `flow` asks of an exchange.

    def ending(self, error: BaseException) -> Ending:
        if isinstance(error, Broken):
            return error.ending
        return "dropped" if isinstance(error, Exception) else "cancelled"

    def missed(self, miss: CassetteMiss, owner: Owner) -> NoReturn:
        """`answer` sends the 400, as it does for a miss at any later step."""
        raise miss

    async def decide(self, owner: Owner, request: Request, by: Caller) -> Decision:
        if self._session and self._session.scripts():  # a reply's function must not stop other clients
            return await waiting.in_thread(lambda: settled(owner.decide(request, by)), in_turn=False)
        return await super().decide(owner, request, by)

    async def send(self) -> _LiveResponse:
        self._answering("passing")
        return await self._send(self.request)

    async def record(self, recorder: Recorder) -> _LiveResponse:
        self._answering("recording")
        self._recorder = recorder
        # The child may ask for a coding that this process could not decode.
        headers = {**self.request.headers, "accept-encoding": "identity"}
        live = await self._send(replace(self.request, headers=headers))
        recorder.head(live.status, live.headers)
        self._reader = AsyncReadAhead(live.chunks, recorder, self.ending)
        return live._replace(chunks=self._reader)

    async def drain(self, response: _LiveResponse | None) -> None:
        assert response
        async for _ in response.chunks:
            pass
        await self._release()

    async def play(self, player: Player) -> None:
        if not self._recorder:
            self._answering("replayed")
        child, response = self._child, player.response
        was_left = response.ending in ("closed", "cancelled")
        if was_left:
            player.response = replace(response, ending="closed")  # so reading on is a miss at once
        leaves_at = waiting.now() + (response.end_ms or 0) / 1000 + _HANG_UP_GRACE_S
        chunks = player.achunks(None)
        if response.status or not was_left:
            await player.await_head(None)
            self._head(response.status, player.headers(self.request.method))
            for _ in response.chunks:
                await child.write(await anext(chunks, b""))
        if was_left:
            # How far a child reads cannot be seen from here, only whether it hangs up in time. Its
            # clock is real, whatever the pace of the replay.
            await waiting.sleep(max(0, leaves_at - waiting.now()))
        await anext(chunks, b"")  # the ending, which raises unless it is complete
        child.end()


class _ChildProtocol(asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.has_ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_ended.set()


def _handshake_bytes(request: Request) -> bytes:
    parts = urlsplit(request.url)
    headers = {"host": parts.netloc, **request.headers, "connection": "Upgrade", "upgrade": "websocket"}
    target = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
    lines = [f"GET {target} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1")


async def _relay_websocket(
    request: Request,
    child: Connection,
    caller: Caller,
    current: Callable[[], Owner],
    network: Network,
) -> None:
    """Returns when the connection has ended. A miss of the handshake is raised."""
    from cuemark.clients.websocket import bridge
    from cuemark.clients.websocket.on_loop import LoopBridge
    from cuemark.wire.protocols.websocket_actions import ConnectionState

    parts, writers = urlsplit(request.url), []  # a writer closes its connection when it is collected
    is_secure = parts.scheme in ("https", "wss")

    async def dial() -> Any:
        port = parts.port or (443 if is_secure else 80)
        _, writer = await network.open(parts.hostname or "", port, tls=is_secure)
        writers.append(writer)
        return writer.transport

    handshake, owner = bridge.handshake(request.url, request.headers.items()), current()
    conversation = owner.socket(handshake, caller) or bridge.Passing(ConnectionState(is_live=True))
    try:
        server = await LoopBridge.open(bridge.Opening(handshake, owner, conversation, caller, current), dial)
    except OSError as error:
        raise Broken("unreachable", str(error)) from None

    def from_child(data: bytes) -> None:
        with suppress(CassetteMiss):  # the session has noted it, and the bridge closes the connection
            server.write(data)

    server.attach(protocol := _ChildProtocol(child.upgrade(from_child)))
    try:
        from_child(_handshake_bytes(request))
        await protocol.has_ended.wait()
    finally:
        server.close()
