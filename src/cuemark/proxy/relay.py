"""Answering a child's request from a cassette.

The cassette decides on the request as it would have gone to the upstream, so a recording is the
same whether it was made here or inside the test's own process.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urljoin, urlsplit

import httpx2

from cuemark.clock import realtime
from cuemark.engine.decisions import ANY_PORT, Caller, Pass, Play, Record, RecordThenPlay
from cuemark.engine.player import Broken, Player
from cuemark.engine.read_ahead import AsyncReadAhead
from cuemark.engine.recorder import Recorder
from cuemark.engine.session import Session
from cuemark.errors import CassetteMiss
from cuemark.intercept.flow import decide_async
from cuemark.intercept.httpx_ import classify
from cuemark.providers.endpoints import resolve
from cuemark.proxy import access
from cuemark.proxy.connection import Connection
from cuemark.proxy.upstreams import Upstreams
from cuemark.wire.headers import from_wire, to_wire
from cuemark.wire.messages import Headers, Request
from cuemark.wire.text import one_line

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings"}
)
_NOT_SENT = _HOP_BY_HOP | {"host", "expect", "content-length", "proxy-authorization", "proxy-connection"}
# A browser's cookies for loopback belong to every local app, whatever its port.
_NOT_SENT_FOR_PAGES = _NOT_SENT | {"origin", "referer", "cookie"}
_CONNECT_TIMEOUT_S = 30
_HANG_UP_GRACE_S = 2


def _forwarded(headers: Mapping[str, str]) -> dict[str, str]:
    dropped = _NOT_SENT_FOR_PAGES if "origin" in headers or "sec-fetch-site" in headers else _NOT_SENT
    # The child may ask for a coding that this process could not decode to record.
    return {name: value for name, value in headers.items() if name not in dropped} | {
        "accept-encoding": "identity"
    }


def _client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None))


class Relay:
    """`log` is told what became of each request: a word, and details that hold no secret."""

    def __init__(self, session: Session, upstreams: Upstreams, log: Callable[[str, str], None]) -> None:
        self.access = access.Access()
        self.live: set[Recorder] = set()  # the calls being recorded now
        self._session, self._upstreams, self._log = session, upstreams, log
        # Making one is slow: a replay seldom needs it, and a recorded offset must not include it.
        self._client = None if session.options.record == "none" else _client()

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def answer(self, incoming: Request, child: Connection) -> None:
        if objection := self.access.objection(incoming.headers):
            return self._refuse(child, 403, objection)
        child.common_headers = access.cors_headers(incoming)
        if access.is_preflight(incoming):
            child.head(204, ())
            return child.end()
        url = self._upstreams.outward(incoming.url)
        if url is None:
            names = ", ".join(f"/{name}" for name in self._upstreams.bases)
            path = one_line(self._session.scrub(incoming.url.partition("?")[0]))
            return self._refuse(child, 404, f"{path} is under no upstream. There are: {names}.")
        try:
            if incoming.headers.get("upgrade", "").lower() == "websocket":
                raise self._session.miss("The proxy cannot record or replay a WebSocket.")
            request = Request(incoming.method, url, _forwarded(incoming.headers), incoming.body)
            await self._serve(request, child)
        except CassetteMiss as miss:
            self._missed(child, miss)
        except Broken as broken:  # otherwise the unfinished reply drops the connection
            if broken.ending == "unreachable" and not child.has_head:
                message = self._session.scrub(f"cuemark could not reach {urlsplit(url).netloc}: {broken}")
                self._log("failed", message)
                child.error(502, "unreachable", message)
        except Exception as error:  # in this thread it would go unseen
            message = self._session.scrub(f"The proxy could not answer {incoming.method} {url}: {error!r}")
            self._missed(child, self._session.miss(message))

    def _refuse(self, child: Connection, status: int, message: str) -> None:
        self._log("refused", message)
        child.error(status, "refused", message)

    def _missed(self, child: Connection, miss: CassetteMiss) -> None:
        self._log("missed", str(miss))
        if not child.has_head:
            child.error(400, "miss", f"CassetteMiss: {miss}")

    async def _serve(self, request: Request, child: Connection) -> None:
        decision = await decide_async(self._session, request, Caller(serves=ANY_PORT))
        endpoint = resolve(request.url, self._session.options.providers)
        did = {Play: "replayed", Pass: "passing"}.get(type(decision), "recording")
        self._log(did, f"{request.method} {endpoint.provider} {endpoint.path}")
        match decision:
            case Play(player):
                await self._play(player, request, child)
            case Pass():
                await self._forward(None, request, child)
            case Record(recorder):
                await self._forward(recorder, request, child)
            case RecordThenPlay(recorder, make_player):
                await self._forward(recorder, request, None)
                await self._play(make_player(), request, child)

    async def _play(self, player: Player, request: Request, child: Connection) -> None:
        response = player.response
        was_left = response.ending in ("closed", "cancelled")
        if was_left:
            player.response = replace(response, ending="closed")  # so reading on is a miss at once
        leaves_at = realtime.now() + (response.end_ms or 0) / 1000 + _HANG_UP_GRACE_S
        chunks = player.achunks(None)
        if response.status or not was_left:
            await player.await_head(None)
            self._head(response.status, player.headers(request.method), request, child)
            for _ in response.chunks:
                await child.write(await anext(chunks, b""))
        if was_left:
            # How far a child reads cannot be seen from here, only whether it hangs up in time. Its
            # clock is real, whatever the pace of the replay.
            await realtime.sleep(max(0, leaves_at - realtime.now()))
        await anext(chunks, b"")  # the ending, which raises unless it is complete
        child.end()

    def _head(self, status: int, headers: Headers, request: Request, child: Connection) -> None:
        served = []
        for name, value in headers:
            if name == "location" and status in (301, 302, 303, 307, 308):
                value = self._redirected(urljoin(request.url, value))
            if name not in _HOP_BY_HOP and name != "alt-svc" and not name.startswith("access-control-"):
                served.append((name, value))
        child.head(status, served)

    def _redirected(self, url: str) -> str:
        """Left as it is, a redirect would take the child past the cassette."""
        if path := self._upstreams.inward(url):
            return path
        place = one_line(self._session.scrub(url.partition("?")[0]))
        raise self._session.miss(
            f"The upstream redirects to {place}, which is under no upstream. "
            "Add one with --upstream or cassette_server.forward()."
        )

    async def _send(self, request: Request) -> httpx2.Response:
        self._client = self._client or _client()
        outgoing = httpx2.Request(
            request.method,
            request.url,
            headers=to_wire(list(request.headers.items())),
            content=request.body,
            # How long to wait for an answer is the child's choice.
            extensions={"timeout": httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_S).as_dict()},
        )
        return await self._client.send(outgoing, stream=True)

    async def _forward(self, recorder: Recorder | None, request: Request, child: Connection | None) -> None:
        """Without `child`, the response is only recorded."""
        response = reader = None
        self.live.update([recorder] if recorder else [])
        try:
            response = await self._send(request)
            headers = [(name.lower(), value) for name, value in from_wire(response.headers.raw)]
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            chunks: AsyncIterator[bytes] = aiter(response.stream)
            if recorder:
                recorder.head(response.status_code, headers)
                chunks = reader = AsyncReadAhead(chunks, recorder, partial(classify, httpx2))
            if child:
                self._head(response.status_code, headers, request, child)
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
            self.live.difference_update([recorder])
            with suppress(asyncio.CancelledError):  # a child that has its answer may hang up during this
                if reader:
                    await reader.aclose()
            if response:
                await response.aclose()
