"""The proxy's own HTTP/1.1 client, on h11. A library's would have its version chosen by the user's SDKs.

A request goes out once, with its target as the child wrote it. Whether to try again and how long to wait
for an answer are the child's choices. Every failure of a connection is raised as `Broken`.
"""

from __future__ import annotations

import asyncio
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

import h11

from cuemark.clients.proxy.connection import MAX_HEAD_BYTES
from cuemark.clients.proxy.network import PORTS, Network, Streams, login_for
from cuemark.session.replay.player import Broken
from cuemark.wire.messages import Request, from_wire, host_and_port, to_wire

_ORIGIN = re.compile(r"[^:]+://[^/?#]*/?")
_CONNECT_TIMEOUT_S = 30
_KEEP_S = 4  # uvicorn and Node close an idle connection after 5, which could cross with a request
_READ_BYTES = 1 << 20  # all that a stream holds, since a reset would hide what is left in it


@dataclass(frozen=True, slots=True, repr=False)
class Route:
    """The way to one server. Requests with the same route can share a connection."""

    scheme: str
    host: str
    port: int
    proxy: SplitResult | None
    tls_context: ssl.SSLContext | None
    network: Network = field(compare=False)

    @classmethod
    def to(cls, url: str, network: Network) -> Route:
        """The first one may be slow, since it loads the certificates to trust."""
        parts = urlsplit(url)
        host, tls = parts.hostname or "", parts.scheme == "https"
        proxy = urlsplit(named) if (named := network.proxy_for(host, parts.port, tls=tls)) else None
        context = network.tls_context if tls or (proxy and proxy.scheme == "https") else None
        return cls(parts.scheme, host, parts.port or PORTS.get(parts.scheme, 0), proxy, context, network)

    @property
    def plain_proxy(self) -> SplitResult | None:
        """One that is sent the request itself. Many proxies open a tunnel only to port 443."""
        return self.proxy if self.scheme == "http" and self.proxy and self.proxy.scheme in PORTS else None

    async def connect(self) -> Streams:
        if self.scheme not in PORTS:
            raise OSError(f"cuemark passes on only http and https, not {self.scheme!r}.")
        if proxy := self.plain_proxy:
            return await self.network.open_proxy(proxy)
        return await self.network.open(self.host, self.port, tls=self.scheme == "https")

    def head(self, request: Request) -> h11.Request:
        netloc = host_and_port(self.host, self.port, self.scheme)
        target, headers = _ORIGIN.sub("/", request.url, count=1), {"host": netloc, **request.headers}
        if request.body or request.method in ("POST", "PUT", "PATCH"):
            headers["content-length"] = str(len(request.body))
        if proxy := self.plain_proxy:
            target = f"http://{netloc}{target}"
            if proxy.username:
                headers["proxy-authorization"] = login_for(proxy)
        return h11.Request(method=request.method, target=target, headers=to_wire(list(headers.items())))


class UpstreamConnection:
    """One connection to a server."""

    def __init__(self, route: Route, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.route, self._reader, self._writer = route, reader, writer
        self._http = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)

    async def send(self, request: Request) -> tuple[int, list[tuple[str, str]]]:
        """The status and headers of the answer, which may come before the server has read the body."""
        events = (self.route.head(request), h11.Data(data=request.body), h11.EndOfMessage())
        self._writer.write(b"".join(self._http.send(event) or b"" for event in events))
        while not isinstance(event := await self._next_event(), h11.Response):
            pass  # such as 100 Continue or 103 Early Hints
        return event.status_code, from_wire(event.headers)

    async def chunks(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(_READ_BYTES))
        except TimeoutError:
            raise Broken("timeout", "The connection timed out.") from None
        except (OSError, h11.RemoteProtocolError):  # h11's own text may quote a header, and so a key
            raise Broken("dropped", "The server gave no whole answer.") from None
        return event

    def start_over(self) -> bool:
        """Get ready for another request. False if this connection cannot carry one."""
        is_done = self._http.our_state is h11.DONE and self._http.their_state is h11.DONE
        if not is_done or self._http.trailing_data[0] or self._writer.transport.get_write_buffer_size():
            return False
        self._http.start_next_cycle()
        return True

    async def idle(self) -> None:
        """Wait until the connection is stale, and close it. Nothing that comes now is an answer."""
        with suppress(OSError):
            async with asyncio.timeout(_KEEP_S):
                await self._reader.read(1)
        self.close()

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing() and not self._reader.at_eof()

    def close(self) -> None:
        self._writer.transport.abort()  # a polite close would wait for a server that has stopped reading


class ConnectionPool:
    """The connections to upstreams of one event loop."""

    def __init__(self) -> None:
        self._idle: dict[UpstreamConnection, asyncio.Task[None]] = {}

    async def take(self, route: Route) -> UpstreamConnection:
        """A connection that is kept or new. Give it back with `release`."""
        while kept := next((each for each in reversed(self._idle) if each.route == route), None):
            try:
                await self._wake(kept)
            except asyncio.CancelledError:
                kept.close()
                raise
            if kept.is_open:
                return kept
            kept.close()
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                return UpstreamConnection(route, *await route.connect())
        except OSError as error:
            raise Broken("unreachable", str(error) or type(error).__name__) from None

    def release(self, upstream: UpstreamConnection) -> None:
        if upstream.start_over():
            self._idle[upstream] = asyncio.create_task(self._keep(upstream))
        else:
            upstream.close()

    async def _keep(self, upstream: UpstreamConnection) -> None:
        await upstream.idle()
        self._idle.pop(upstream, None)

    async def _wake(self, upstream: UpstreamConnection) -> None:
        keeping = self._idle.pop(upstream)
        keeping.cancel()
        await asyncio.wait([keeping])  # a stream takes one reader at a time

    async def close(self) -> None:
        while upstream := next(iter(self._idle), None):
            upstream.close()
            await self._wake(upstream)
