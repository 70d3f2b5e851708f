"""Answering a child's request from a cassette.

The cassette decides on the request as it would have gone to the upstream, so a recording is the
same whether it was made here or inside the test's own process.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from cuemark import realtime
from cuemark.clients.flow import decide_async
from cuemark.clients.proxy.client import Clients, Route
from cuemark.clients.proxy.connection import Connection
from cuemark.clients.proxy.network import Network
from cuemark.errors import CassetteMiss
from cuemark.session.decisions import Caller, Decider, Decision, Pass, Play, Record, RecordThenPlay, settled
from cuemark.session.record.read_ahead import AsyncReadAhead
from cuemark.session.record.recorder import Recorder
from cuemark.session.replay.player import Broken, Player
from cuemark.session.routes.agent_traffic import is_codex_socket
from cuemark.session.session import Session
from cuemark.wire.messages import Ending, Headers, Request

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings"}
)
_NOT_SENT = _HOP_BY_HOP | {"expect", "content-length", "proxy-authorization", "proxy-connection"}
_HANG_UP_GRACE_S = 2


def _ending(error: BaseException) -> Ending:
    if isinstance(error, Broken):
        return error.ending
    return "dropped" if isinstance(error, Exception) else "cancelled"


class Relay:
    """One request. With no `decider`, it is only passed on."""

    def __init__(
        self, child: Connection, decider: Decider | None, network: Network, clients: Clients
    ) -> None:
        self._child, self._decider, self._network, self._clients = child, decider, network, clients
        self._session = decider if isinstance(decider, Session) else None
        self.current: Callable[[], Decider | None] = lambda: decider  # a WebSocket may outlive a cassette

    def _log(self, did: str, details: str) -> None:
        """What became of the request: a word, and details."""

    def _decided(self, decision: Decision, request: Request) -> None:
        pass

    def _served(self, status: int, headers: Headers, request: Request) -> Headers:
        return headers

    def _scrub(self, message: str, request: Request) -> str:
        """A cassette does not know the secrets of a request that it let pass."""
        from cuemark.secrets.redaction import scrub_about

        if not self._session:
            return scrub_about(request, message)
        return self._session.scrub(scrub_about(request, message, self._session.options.redact))

    async def answer(self, incoming: Request, caller: Caller) -> None:
        headers = {name: value for name, value in incoming.headers.items() if name not in _NOT_SENT}
        request = replace(incoming, headers=headers)
        try:
            is_socket = incoming.headers.get("upgrade", "").lower() == "websocket"
            if is_socket and not (self._session and is_codex_socket(request)):
                from cuemark.clients.proxy import websocket

                await websocket.relay(request, self._child, caller, self.current, self._network)
            else:
                await self._serve(request, caller)
        except CassetteMiss as miss:
            self._missed(miss)
        except Broken as broken:  # otherwise the unfinished reply drops the connection
            if broken.ending == "unreachable" and not self._child.has_head:
                message = f"cuemark could not reach {urlsplit(request.url).netloc}: {broken}"
                self._unreachable(self._scrub(message, request))
        except Exception as error:  # in this thread it would go unseen
            message = self._scrub(
                f"The proxy could not answer {request.method} {request.url}: {error!r}", request
            )
            self._missed(self._session.miss(message) if self._session else CassetteMiss(message))

    def _unreachable(self, message: str) -> None:
        """The connection is dropped. A child that polls a server would take any answer to mean it is up."""
        if self._session and "SSL" in message and message not in self._session.outcome.notes:
            self._session.outcome.notes.append(message)

    def _missed(self, miss: CassetteMiss) -> None:
        self._log("missed", str(miss))
        if not self._child.has_head:
            self._child.error(400, "miss", f"CassetteMiss: {miss}")

    async def _decide(self, request: Request, caller: Caller) -> Decision:
        if (session := self._session) and session.scripts():  # a reply's function must not stop other clients
            return await realtime.in_thread(lambda: settled(session.decide(request, caller)), in_turn=False)
        return await decide_async(self._decider, request, caller) if self._decider else Pass()

    async def _serve(self, request: Request, caller: Caller) -> None:
        if not self._session or not self._session.options.is_offline:
            Route.to(request.url, self._network)  # this is slow, and must not be in a recorded offset
        decision = await self._decide(request, caller)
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

    async def _forward(self, recorder: Recorder | None, request: Request, child: Connection | None) -> None:
        """Without `child`, the response is only recorded."""
        upstream = reader = None
        if recorder:  # the child may ask for a coding that this process could not decode
            request = replace(request, headers={**request.headers, "accept-encoding": "identity"})
        try:
            upstream = await self._clients.take(Route.to(request.url, self._network))
            status, headers = await upstream.send(request)
            chunks: AsyncIterator[bytes] = upstream.chunks()
            if recorder:
                recorder.head(status, headers)
                chunks = reader = AsyncReadAhead(chunks, recorder, _ending)
            if child:
                self._head(status, headers, request)
            async for chunk in chunks:
                if child:
                    await child.write(chunk)
            if child:
                child.end()
        except BaseException as error:
            if recorder:
                recorder.end(_ending(error))
            raise
        finally:
            with suppress(asyncio.CancelledError):  # a child that has its answer may hang up during this
                if reader:
                    await reader.aclose()
            if upstream:
                self._clients.release(upstream)
