"""What the forward proxy does with a new connection: read it as HTTP, or pass its bytes on unread.

A client may begin with CONNECT, with TLS, or with a request. A tunnel is left unread if the cassette lets
its host through, or if it carries no HTTP.
"""

from __future__ import annotations

import asyncio
import base64
import re
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from cuemark import waiting
from cuemark.clients.proxy import authority, passthrough, tokens
from cuemark.clients.proxy.connection import Connection, accept, open_connection
from cuemark.clients.proxy.network import Network, Streams, unverified
from cuemark.clients.proxy.outgoing import ConnectionPool
from cuemark.clients.proxy.relay import Relay
from cuemark.errors import CassetteMiss
from cuemark.llm.endpoints import Endpoint, resolve
from cuemark.session.decisions import ANY_PORT, Caller
from cuemark.session.routes import routing, side_calls
from cuemark.session.session import Session
from cuemark.wire.messages import Request, from_lines
from cuemark.wire.text import one_line

_TLS, _HTTP_2 = b"\x16", b"PRI * HTTP/2"
_HTTP = re.compile(rb"(GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS) [/*h]")
_CONNECT = re.compile(rb"CONNECT (\[[\da-fA-F:.]+\]|[\w.-]+):(\d{1,5}) HTTP/1\.[01]\r\n")
_JSON = {"content-type": "application/json"}
_DISTRUST = "its client does not trust cuemark's CA. Have it trust the file that SSL_CERT_FILE names."
_DISTRUST_BOTH = "cuemark does not trust the server's certificate. Name its CA in SSL_CERT_FILE only."
_ONLY_HTTP_2 = "its client speaks only HTTP/2, as gRPC does."
_MAX_HEAD_BYTES = 65536
_SILENCE_S = 2  # after which a client is taken to wait for its server to speak first


@dataclass
class _ProxyConnection:
    """One connection. `netloc` is the host and port that its CONNECT named."""

    sock: socket.socket
    pool: ConnectionPool
    client: tokens.ProxyClient
    netloc: str = ""
    scheme: str = "http"
    is_browser: bool = False
    is_git: bool = False
    greeting: bytes = b""  # the answer to its CONNECT, until that is sent
    sends_first: bool = False  # the client writes without waiting for that answer

    def session(self) -> Session | None:
        return self.client.owner().session

    def endpoint(self) -> Endpoint:
        session = self.session()
        return resolve(f"{self.scheme}://{self.netloc}/", session.options.providers if session else ())

    def is_let_through(self) -> bool:
        if not (session := self.session()):
            is_wanted = self.client.owner().needs_body(Request("POST", f"https://{self.netloc}/", _JSON))
            return not is_wanted and not self.client.is_child  # which may use this tunnel in the next test
        endpoint, port = self.endpoint(), urlsplit(f"//{self.netloc}").port
        if choice := routing.chosen(endpoint.host, port, session.options):
            return choice == "pass"
        if self.is_git and endpoint.loopback:  # it calls no model, and its CA may be in its own settings
            return True
        # A browser trusts no CA that the environment names, and calls its vendor whatever the test does.
        return session.own_servers.has(endpoint) or (self.is_browser and not endpoint.known)

    def refuse(self, problem: str) -> None:
        # A library's telemetry comes from a thread of its own at any moment, and nobody waits for it.
        if (session := self.session()) and not side_calls.is_tracing_host(host := self.endpoint().host):
            session.miss(
                f"A call to {one_line(self.netloc)} cannot be recorded or replayed: {problem}\n"
                f"To let it through, set exclude_hosts=[{host!r}]."
            )

    async def greet(self) -> None:
        greeting, self.greeting = self.greeting, b""
        if greeting:
            await asyncio.get_running_loop().sock_sendall(self.sock, greeting)

    async def pass_on(self) -> None:
        await passthrough.tunnel(self.sock, self.client.network, self.netloc, self.greeting)

    def session_to_pass(self, request: Request) -> Session | None:
        """Raises `LookupError` if only the relay can deal with this request to loopback."""
        client, to = _client_in(request.headers) or self.client, resolve(request.url)
        is_for_us = to.port == self.sock.getsockname()[1]
        if not is_for_us and not client.network.proxy_for(to.host, to.port, tls=False):
            with suppress(CassetteMiss):
                owner = client.owner()
                if owner.session or not owner.needs_body(Request("POST", request.url, _JSON)):
                    return owner.session
        raise LookupError

    async def connect_to(self, netloc: str) -> Streams:
        parts = urlsplit(f"//{netloc}")
        streams = await Network().connect(parts.hostname or "", parts.port or 80, tls=False)
        await self.greet()
        return streams

    async def answer(self, incoming: Request, child: Connection) -> None:
        client = _client_in(incoming.headers) or self.client
        url, host = incoming.url, self.netloc or incoming.headers.get("host", "")
        if url.startswith("/"):
            url = f"{self.scheme}://{host.removesuffix(':443' if self.scheme == 'https' else ':80')}{url}"
        # A web page can reach loopback too, but only by this port's own address.
        if not self.netloc and (urlsplit(url).port or 80) == self.sock.getsockname()[1]:
            return child.error(403, "refused", "This is a proxy. Name it in HTTP_PROXY.")
        try:
            owner = client.owner()
        except CassetteMiss as miss:
            return child.error(400, "miss", f"CassetteMiss: {miss}")
        caller = Caller(client.sender, ANY_PORT if client.is_child else None)
        await Relay(child, owner, client.network, self.pool).answer(
            replace(incoming, url=url), caller, client.owner
        )

    async def read_connect(self) -> bool:
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            if not (ahead := await passthrough.peek(self.sock)) or len(head) > _MAX_HEAD_BYTES:
                return False
            end = (head + ahead).find(b"\r\n\r\n")
            head += self.sock.recv(len(ahead) if end < 0 else end + 4 - len(head))
        if not (line := _CONNECT.match(head)):
            return False
        headers = from_lines(head[line.end() :])
        client = _client_in(headers)
        self.netloc, self.client = f"{line[1].decode()}:{int(line[2])}", client or self.client
        self.greeting = b"HTTP/1.1 200 Connection established\r\n\r\n"
        self.is_git = headers.get("user-agent", "").startswith("git/")
        self.sends_first = "cuemark-sends-first" in headers
        # A browser sends no token. A client that only calls itself one does.
        self.is_browser = not client and headers.get("user-agent", "").startswith("Mozilla/")
        return True

    async def first_bytes(self) -> bytes:
        """Peek at what a tunnel carries. On the web's ports and loopback, a client may be silent for long."""
        peeking = asyncio.ensure_future(passthrough.peek(self.sock))
        if self.netloc.endswith((":80", ":443")) or self.endpoint().loopback:
            return await peeking
        silence = asyncio.ensure_future(waiting.sleep(_SILENCE_S))
        await asyncio.wait([peeking, silence], return_when=asyncio.FIRST_COMPLETED)
        first = peeking.result() if peeking.done() else b"\0"
        silence.cancel()
        peeking.cancel()
        await asyncio.wait([peeking])
        return first

    async def tls_context(self) -> ssl.SSLContext:
        self.scheme = "https"
        if self.netloc:
            endpoint, network = self.endpoint(), self.client.network
            # A local server is often self-signed, and then we show an untrusted certificate too. A client
            # that does not verify takes both, and one that does refuses both.
            may_differ = endpoint.loopback and (self.client.is_child or not self.client.session)
            is_bad = may_differ and await network.distrusts(endpoint.host, endpoint.port or 443)
            if is_bad:
                self.client = replace(self.client, network=replace(network, context=unverified()))
            return authority.context_for(endpoint.host, is_trusted=not is_bad)

        def by_name(connection: ssl.SSLObject, name: str | None, context: object) -> None:
            connection.context = authority.context_for(name or "127.0.0.1")

        context = authority.context_for.__wrapped__("localhost")
        context.sni_callback = by_name
        return context

    async def serve(self) -> None:
        first = await passthrough.peek(self.sock)
        if first.startswith(b"C"):
            if not await self.read_connect():
                return
            if self.is_let_through():
                return await self.pass_on()
            if not (self.sends_first and self.endpoint().loopback):  # it can still be told of a closed port
                await self.greet()
            first = await self.first_bytes()
            if first.startswith(_HTTP_2) and not self.endpoint().loopback:
                return self.refuse(_ONLY_HTTP_2)
            if first and not first.startswith(_TLS) and not _HTTP.match(first):
                return await self.pass_on()
        plain = passthrough.LoopbackPassthrough(self.sock, self.netloc, self.session_to_pass)
        if not first.startswith(_TLS):
            await plain.run(self.connect_to)
            if not plain.unsent:
                return
        await self.greet()
        context = await self.tls_context() if first.startswith(_TLS) else None
        is_ours = self.client.network.context is not unverified()
        try:
            connection = await open_connection(self.sock, self.answer, plain.unsent, context)
        except ssl.SSLError as error:
            if self.netloc and "ALERT" in (error.reason or ""):
                self.refuse(_DISTRUST if is_ours else _DISTRUST_BOTH)
            return
        if connection.is_http_2:
            self.refuse(_ONLY_HTTP_2)
            connection.abort()
        await connection.serve()

    async def run(self) -> None:
        with suppress(OSError, ValueError, CassetteMiss):
            await self.serve()


def _client_in(headers: Mapping[str, str]) -> tokens.ProxyClient | None:
    with suppress(ValueError):
        login = base64.b64decode(headers.get("proxy-authorization", "").partition(" ")[2])
        return tokens.named(login.decode().partition(":")[0])
    return None


def serve_forever(listener: socket.socket) -> None:
    pool = ConnectionPool()
    serving = accept(listener, lambda sock: _ProxyConnection(sock, pool, tokens.without_a_token()).run())
    asyncio.SelectorEventLoop().run_until_complete(serving)
