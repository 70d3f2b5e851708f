"""Answering a child's request from a cassette.

The cassette decides on the request as it would have gone to the upstream, so a recording is the
same whether it was made here or inside the test's own process.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import httpx2

from cuemark.clock import realtime
from cuemark.engine.agent_traffic import is_codex_socket
from cuemark.engine.decisions import Caller, Decider, Decision, Pass, Play, Record, RecordThenPlay
from cuemark.engine.player import Broken, Player
from cuemark.engine.read_ahead import AsyncReadAhead
from cuemark.engine.recorder import Recorder
from cuemark.engine.session import Session
from cuemark.errors import CassetteMiss
from cuemark.intercept.flow import decide_async
from cuemark.intercept.httpx_ import classify
from cuemark.proxy.connection import Connection
from cuemark.proxy.network import Network
from cuemark.wire.headers import from_wire, to_wire
from cuemark.wire.messages import Headers, Request

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings"}
)
_NOT_SENT = _HOP_BY_HOP | {"expect", "content-length", "proxy-authorization", "proxy-connection"}
_CONNECT_TIMEOUT_S = 30
_HANG_UP_GRACE_S = 2


class Clients:
    """The connections to upstreams of one event loop."""

    def __init__(self) -> None:
        self._pools: dict[tuple[str | None, object], httpx2.AsyncHTTPTransport] = {}

    def to(self, url: str, network: Network) -> httpx2.AsyncHTTPTransport:
        parts = urlsplit(url)
        proxy = network.proxy_for(parts.hostname or "", parts.port, tls=parts.scheme == "https")
        if (proxy, network.tls_context) not in self._pools:
            self._pools[proxy, network.tls_context] = httpx2.AsyncHTTPTransport(
                verify=network.tls_context, proxy=proxy, limits=httpx2.Limits(max_connections=None)
            )
        return self._pools[proxy, network.tls_context]

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()


class Relay:
    """One request. With no `decider`, it is only passed on."""

    def __init__(
        self, child: Connection, decider: Decider | None, network: Network, clients: Clients
    ) -> None:
        self._child, self._decider, self._network, self._clients = child, decider, network, clients
        self._session = decider if isinstance(decider, Session) else None
        self.current: Callable[[], Decider | None] = lambda: decider  # a WebSocket may outlive a cassette

    def _log(self, did: str, details: str) -> None:
        """What became of the request: a word, and details that hold no secret."""

    def _decided(self, decision: Decision, request: Request) -> None:
        pass

    def _served(self, status: int, headers: Headers, request: Request) -> Headers:
        return headers

    def _scrub(self, message: str) -> str:
        return self._session.scrub(message) if self._session else message

    async def answer(self, incoming: Request, caller: Caller) -> None:
        headers = {name: value for name, value in incoming.headers.items() if name not in _NOT_SENT}
        request = replace(incoming, headers=headers)
        try:
            is_socket = incoming.headers.get("upgrade", "").lower() == "websocket"
            if is_socket and not (self._session and is_codex_socket(request)):
                from cuemark.proxy import sockets

                await sockets.relay(request, self._child, caller, self.current, self._network)
            else:
                await self._serve(request, caller)
        except CassetteMiss as miss:
            self._missed(miss)
        except Broken as broken:  # otherwise the unfinished reply drops the connection
            if broken.ending == "unreachable" and not self._child.has_head:
                self._unreachable(
                    self._scrub(f"cuemark could not reach {urlsplit(request.url).netloc}: {broken}")
                )
        except Exception as error:  # in this thread it would go unseen
            message = self._scrub(f"The proxy could not answer {request.method} {request.url}: {error!r}")
            self._missed(self._session.miss(message) if self._session else CassetteMiss(message))

    def _unreachable(self, message: str) -> None:
        """The connection is dropped. A child that polls a server would take any answer to mean it is up."""
        if self._session and "SSL" in message and message not in self._session.outcome.notes:
            self._session.outcome.notes.append(message)

    def _missed(self, miss: CassetteMiss) -> None:
        self._log("missed", str(miss))
        if not self._child.has_head:
            self._child.error(400, "miss", f"CassetteMiss: {miss}")

    async def _serve(self, request: Request, caller: Caller) -> None:
        if not self._session or not self._session.options.is_offline:
            self._clients.to(request.url, self._network)  # this is slow, and must not be in a recorded offset
        decision = await decide_async(self._decider, request, caller) if self._decider else Pass()
        self._decided(decision, request)
        match decision:
            case Play(player):
                await self._play(player, request)
            case Pass():
                await self._forward(None, request, self._child)
            case Record(recorder):
                await self._forward(recorder, request, self._child)
            case RecordThenPlay(recorder, make_player, hidden):
                with suppress(*hidden):
                    await self._forward(recorder, request, None)
                await self._play(make_player(), request)

    async def _play(self, player: Player, request: Request) -> None:
        child, response = self._child, player.response
        was_left = response.ending in ("closed", "cancelled")
        if was_left:
            player.response = replace(response, ending="closed")  # so reading on is a miss at once
        leaves_at = realtime.now() + (response.end_ms or 0) / 1000 + _HANG_UP_GRACE_S
        chunks = player.achunks(None)
        if response.status or not was_left:
            await player.await_head(None)
            self._head(response.status, player.headers(request.method), request)
            for _ in response.chunks:
                await child.write(await anext(chunks, b""))
        if was_left:
            # How far a child reads cannot be seen from here, only whether it hangs up in time. Its
            # clock is real, whatever the pace of the replay.
            await realtime.sleep(max(0, leaves_at - realtime.now()))
        await anext(chunks, b"")  # the ending, which raises unless it is complete
        child.end()

    def _head(self, status: int, headers: Headers, request: Request) -> None:
        kept = [(name, value) for name, value in headers if name not in _HOP_BY_HOP and name != "alt-svc"]
        self._child.head(status, self._served(status, kept, request))

    async def _send(self, request: Request) -> httpx2.Response:
        outgoing = httpx2.Request(
            request.method,
            request.url,
            headers=to_wire(list(request.headers.items())),
            content=request.body,
            # How long to wait for an answer is the child's choice.
            extensions={"timeout": httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_S).as_dict()},
        )
        return await self._clients.to(request.url, self._network).handle_async_request(outgoing)

    async def _forward(self, recorder: Recorder | None, request: Request, child: Connection | None) -> None:
        """Without `child`, the response is only recorded."""
        response = reader = None
        if recorder:  # the child may ask for a coding that this process could not decode
            request = replace(request, headers={**request.headers, "accept-encoding": "identity"})
        try:
            response = await self._send(request)
            headers = [(name.lower(), value) for name, value in from_wire(response.headers.raw)]
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            chunks: AsyncIterator[bytes] = aiter(response.stream)
            if recorder:
                recorder.head(response.status_code, headers)
                chunks = reader = AsyncReadAhead(chunks, recorder, partial(classify, httpx2))
            if child:
                self._head(response.status_code, headers, request)
            async for chunk in chunks:
                if child:
                    await child.write(chunk)
            if child:
                child.end()
        except BaseException as error:
            if recorder:
                recorder.end(classify(httpx2, error))
            if isinstance(error, httpx2.TransportError):
                raise Broken(classify(httpx2, error), str(error) or type(error).__name__) from None
            raise
        finally:
            with suppress(asyncio.CancelledError):  # a child that has its answer may hang up during this
                if reader:
                    await reader.aclose()
            if response:
                await response.aclose()
