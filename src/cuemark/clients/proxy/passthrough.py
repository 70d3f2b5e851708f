"""Passing on what no cassette wants as it is being sent: a whole tunnel, or plain HTTP to this machine.

Each plain request of a connection is judged by itself, since the next one may be a call to a model. h11 only
says where a request ends. The answers are not read at all.
"""

from __future__ import annotations

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import replace
from urllib.parse import urlsplit

import h11

from cuemark.clients.proxy.connection import MAX_BODY_BYTES, until_readable
from cuemark.clients.proxy.network import Network, Streams
from cuemark.llm.endpoints import resolve
from cuemark.session.routes import routing
from cuemark.session.session import Session
from cuemark.wire.messages import Request, fold_headers

_CHUNK_BYTES = 65536
_SERVER_IN_TARGET = re.compile(rb"\A(\S+ )http://[^/?\s]*/?")
_FOR_THE_PROXY = re.compile(rb"\r\nproxy-(authorization|connection):[^\r]*", re.I)


async def peek(client: socket.socket) -> bytes:
    """The next bytes, which stay there to be read. Empty once the client has left."""
    await until_readable(client)
    return client.recv(_CHUNK_BYTES, socket.MSG_PEEK)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
        if writer.can_write_eof():
            return writer.write_eof()
    writer.close()


async def tunnel(client: socket.socket, network: Network, netloc: str, greeting: bytes) -> None:
    """Connect `client` to the host and port in `netloc`, and then send it `greeting`."""
    parts = urlsplit(f"//{netloc}")
    from_server, to_server = await network.connect(parts.hostname or "", parts.port or 443, tls=True)
    with closing(to_server):
        from_client, to_client = await asyncio.open_connection(sock=client)
        with closing(to_client):
            to_client.write(greeting)
            await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))
            await to_client.drain()
        await to_client.wait_closed()


def _as_for_the_server(sent: bytes) -> bytes:
    head, end, body = sent.partition(b"\r\n\r\n")
    return _FOR_THE_PROXY.sub(b"", _SERVER_IN_TARGET.sub(rb"\1/", head)) + end + body


def _is_none_of_ours(session: Session, request: Request) -> bool:
    endpoint = resolve(request.url, session.options.providers)
    if session.own_servers.has(endpoint):
        return True
    is_recorded = session.needs_body(Request("GET", f"http://{urlsplit(request.url).netloc}/", {}))
    return not is_recorded and routing.role(request, endpoint, session.options) == "pass"


class LoopbackPassthrough:
    """`netloc` is what a CONNECT named. `session_for` raises `LookupError` if a request must not pass."""

    def __init__(
        self, client: socket.socket, netloc: str, session_for: Callable[[Request], Session | None]
    ) -> None:
        self._client, self._netloc, self._session_for = client, netloc, session_for
        self._loop = asyncio.get_running_loop()
        self._http = h11.Connection(h11.SERVER)
        self._has_ended = False  # whether the request has
        self.unsent = b""

    async def _event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self.unsent += (data := await self._loop.sock_recv(self._client, _CHUNK_BYTES))
            self._http.receive_data(data)
        self._has_ended = isinstance(event, h11.EndOfMessage)
        return event

    async def _next_to_pass(self) -> str | None:
        """The host and port of the next request, if it passes. Its body is read only if that matters."""
        self._http = h11.Connection(h11.SERVER)
        if self.unsent:
            self._http.receive_data(self.unsent)
        if not isinstance(head := await self._event(), h11.Request):
            return None
        target, headers = head.target.decode("latin-1"), fold_headers(head.headers)
        url = f"http://{self._netloc}{target}" if self._netloc else target
        if "upgrade" in headers or not url.startswith("http://") or not resolve(url).loopback:
            return None
        request = Request(head.method.decode(), url, headers)
        session = self._session_for(request)
        if session and session.needs_body(request):
            if "expect" in headers:  # the client waits for a word before it sends the body
                return None
            body = bytearray()
            while isinstance(event := await self._event(), h11.Data):
                body += event.data
                if len(body) > MAX_BODY_BYTES:
                    return None
            request = replace(request, body=bytes(body))
        return urlsplit(request.url).netloc if not session or _is_none_of_ours(session, request) else None

    async def _send(self, server: asyncio.StreamWriter) -> None:
        self.unsent = _as_for_the_server(self.unsent)
        while True:
            end = len(self.unsent) - len(self._http.trailing_data[0])
            server.write(self.unsent[:end])
            self.unsent = self.unsent[end:]
            await server.drain()
            if self._has_ended:
                return
            await self._event()

    async def _answer(self, server: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while chunk := await server.read(_CHUNK_BYTES):
                await self._loop.sock_sendall(self._client, chunk)
        with suppress(OSError):
            self._client.shutdown(socket.SHUT_WR)

    async def run(self, connect: Callable[[str], Awaitable[Streams]]) -> None:
        """Returns at the first request that does not pass, or when the client has no more."""
        netloc = await self._next_or_none()
        while netloc:
            reader, writer = await connect(netloc)
            answering, connected = asyncio.ensure_future(self._answer(reader)), netloc
            try:
                while netloc == connected:
                    await self._send(writer)
                    netloc = await self._next_or_none()
                if not self.unsent:  # a client may close its half, and still wait for the answer
                    writer.write_eof()
                    await answering
            finally:
                answering.cancel()
                writer.close()

    async def _next_or_none(self) -> str | None:
        with suppress(h11.RemoteProtocolError, LookupError, ValueError):
            return await self._next_to_pass()
        return None
