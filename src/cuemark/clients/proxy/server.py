"""`CassetteServer`: a cassette under base URLs, for clients that ignore proxies."""

from __future__ import annotations

import asyncio
import os
import re
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import urljoin

from cuemark.clients import placeholders
from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import CassetteOwner, Owner
from cuemark.clients.proxy.connection import Connection, accept, open_connection
from cuemark.clients.proxy.network import Network
from cuemark.clients.proxy.outgoing import ConnectionPool
from cuemark.clients.proxy.relay import Relay
from cuemark.clients.proxy.upstreams import Upstreams
from cuemark.errors import CassetteError, OptionError
from cuemark.llm.endpoints import resolve
from cuemark.session.cassette import Cassette, log_of
from cuemark.session.decisions import ANY_PORT, Caller
from cuemark.session.session import Session
from cuemark.wire.messages import Headers, Request
from cuemark.wire.text import one_line

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.I)
_ORIGIN = re.compile(r"([a-z][a-z\d+.-]*)://([\w.-]+|\[[\da-f:]+\])(:\d+)?/?", re.ASCII)

# A browser's cookies for loopback belong to every local app, whatever its port.
_NOT_SENT_FOR_PAGES = frozenset({"host", "origin", "referer", "cookie"})


class Access:
    """Who may use the server.

    Any web page can send requests to loopback. It then shows in `Origin`, in `Sec-Fetch-Site` where a
    browser sends no origin (as for an image), or in `Host` where its own name was pointed at loopback.
    """

    def __init__(self) -> None:
        self.origins: set[str] = set()

    def allow(self, origin: str) -> None:
        match = _ORIGIN.fullmatch(origin.lower())
        if not match:
            raise OptionError(f"{origin!r} is not one origin, such as http://localhost:5173.")
        scheme, host, port = match.groups("")
        is_default = (scheme, port) in (("http", ":80"), ("https", ":443"))
        self.origins.add(f"{scheme}://{host}{'' if is_default else port}")

    def refusal(self, headers: Mapping[str, str]) -> str:
        """Why a request with these headers is refused, if it is."""
        host, origin = headers.get("host", ""), headers.get("origin")
        if not _OWN_HOST.fullmatch(host):
            return f"The host {one_line(host)!r} is not this proxy. Use 127.0.0.1 or localhost."
        if origin is None and headers.get("sec-fetch-site", "none") != "none":
            return "A web page sent a request without its origin."
        if origin is not None and origin not in self.origins:
            return (
                f"The origin {one_line(origin)!r} is not allowed. If it is yours, name it in "
                "--allow-origin or cassette_server.allow_origin()."
            )
        return ""


def _is_preflight(request: Request) -> bool:
    return request.method == "OPTIONS" and {"origin", "access-control-request-method"} <= set(request.headers)


def _cors_headers(request: Request) -> Headers:
    """What lets an allowed page make this request and read its answer."""
    asked = request.headers
    if "origin" not in asked:
        return ()
    granted = {"allow-origin": asked["origin"], "expose-headers": "*"}
    if _is_preflight(request):
        granted |= {
            "allow-methods": asked["access-control-request-method"],
            "allow-headers": asked.get("access-control-request-headers", ""),
            "allow-private-network": "true",
            "max-age": "600",
        }
    return [*((f"access-control-{name}", value) for name, value in granted.items()), ("vary", "origin")]


@dataclass(eq=False)
class BaseUrlRoutes:
    """`log` is told what became of each request: a word, and details that hold no secret."""

    session: Session
    upstreams: Upstreams
    access: Access
    log: Callable[[str, str], None]
    logs_answers: bool = True  # if not, only what went wrong
    shown: dict[str, str] = field(default_factory=dict)  # scrubbing costs more than a replay, so do it once

    async def answer(self, incoming: Request, child: Connection, pool: ConnectionPool) -> None:
        headers, owner = incoming.headers, CassetteOwner([self.session])
        relay = _RoutesRelay(self, child, owner, pool)
        if refusal := self.access.refusal(headers):
            return relay.refuse(incoming, 403, refusal)
        child.common_headers = _cors_headers(incoming)
        if _is_preflight(incoming):
            child.head(204, ())
            return child.end()
        url = self.upstreams.outward(incoming.url)
        if url is None:
            names = ", ".join(f"/{name}" for name in self.upstreams.bases)
            path = one_line(incoming.url.partition("?")[0])
            return relay.refuse(incoming, 404, f"{path} is under no upstream. There are: {names}.")
        dropped = _NOT_SENT_FOR_PAGES if "origin" in headers or "sec-fetch-site" in headers else {"host"}
        sent = {name: value for name, value in headers.items() if name not in dropped}
        request = replace(incoming, url=url, headers=sent)
        await relay.answer(request, Caller(serves=ANY_PORT), lambda: owner)


class _RoutesRelay(Relay):
    def __init__(self, routes: BaseUrlRoutes, child: Connection, owner: Owner, pool: ConnectionPool) -> None:
        super().__init__(child, owner, Network.of(os.environ), pool)
        self._routes = routes

    def _log(self, did: str, details: str) -> None:
        self._routes.log(did, details)

    def refuse(self, request: Request, status: int, message: str) -> None:
        self._log("refused", message := self._scrub(message, request))
        self._child.error(status, "refused", message)

    def _answering(self, how: str) -> None:
        if not self._routes.logs_answers:
            return
        request = self.request
        endpoint = resolve(request.url, self._routes.session.options.providers)
        line, shown = f"{request.method} {endpoint.provider} {endpoint.path}", self._routes.shown
        self._log(how, shown.get(line) or shown.setdefault(line, self._scrub(line, request)))

    def _unreachable(self, message: str) -> None:
        self._log("failed", message)
        self._child.error(502, "unreachable", message)

    def _served(self, status: int, headers: Headers, request: Request) -> Headers:
        served = []
        for name, value in headers:
            if name == "location" and status in (301, 302, 303, 307, 308):
                served.append((name, self._redirected(urljoin(request.url, value))))
            elif not name.startswith("access-control-"):
                served.append((name, value))
        return served

    def _redirected(self, url: str) -> str:
        """Left as it is, a redirect would take a browser past the cassette."""
        if path := self._routes.upstreams.inward(url):
            return path
        raise self._routes.session.miss(
            f"The upstream redirects to {one_line(url.partition('?')[0])}, which is under no "
            "upstream. Add one with --upstream or cassette_server.forward()."
        )


def _listener(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise OptionError(f"Cannot listen on port {port}: a port is from 0 to 65535.")
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        raise OptionError(f"Cannot listen on port {port}: {error}") from None
    # asyncio turns off Nagle's algorithm, which would hold frames back, only where the protocol is named.
    return socket.socket(proto=socket.IPPROTO_TCP, fileno=listener.detach())


def _no_log(did: str, details: str) -> None:
    pass


class CassetteServer:
    """A local HTTP server that records to or replays from `cassette`, for clients that take a base URL.

    It serves on 127.0.0.1 inside a `with` block. Port 0 takes any free one. `log` is called with what
    became of each request: a word such as "replayed", and details that hold no secret.
    """

    def __init__(
        self, cassette: Cassette, *, port: int = 0, log: Callable[[str, str], None] = _no_log
    ) -> None:
        if not isinstance(session := log_of(cassette), Session):
            raise CassetteError("A cassette from `load` answers no request. Open it with `use_cassette`.")
        self._listen(port)
        try:
            self._only_routes = self._new_routes(session, log, logs_answers=log is not _no_log)
        except OptionError:
            self._socket.close()
            raise

    def _listen(self, port: int) -> None:
        self._socket = _listener(port)
        self.port: int = self._socket.getsockname()[1]

    def _new_routes(
        self, session: Session, log: Callable[[str, str], None], *, logs_answers: bool
    ) -> BaseUrlRoutes:
        session.own_servers.ports.add(self.port)
        upstreams = Upstreams(self.port, os.environ, session.options.providers)
        return BaseUrlRoutes(session, upstreams, Access(), log, logs_answers)

    def _routes(self) -> BaseUrlRoutes:
        return self._only_routes

    def __repr__(self) -> str:
        return f"<CassetteServer on port {self.port}>"

    @property
    def cassette(self) -> Cassette:
        """The cassette that answers requests now."""
        return Cassette(self._routes().session)

    @property
    def url(self) -> str:
        """`http://127.0.0.1:PORT`. Each upstream is served under `/NAME`."""
        return self._routes().upstreams.url

    @property
    def upstreams(self) -> dict[str, str]:
        """The base URL that each name stands for."""
        return dict(self._routes().upstreams.bases)

    @property
    def variables(self) -> dict[str, str]:
        """The base-URL variables that send each SDK here."""
        return self._routes().upstreams.variables

    @property
    def env(self) -> dict[str, str]:
        """A child's whole environment: this process's, with `variables`, and no HTTP proxy for loopback."""
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        direct = direct if direct == "*" else f"{direct},127.0.0.1".lstrip(",")
        keys = placeholders.for_a_child(self._routes().session)
        return {**os.environ, **keys, **self.variables, "NO_PROXY": direct, "no_proxy": direct}

    def forward(self, name: str, base_url: str) -> str:
        """Add or replace an upstream. Returns the base URL that a child uses in its place."""
        self._routes().upstreams.add(name, base_url)
        return f"{self.url}/{name}"

    def allow_origin(self, origin: str) -> None:
        """Let the pages of one origin, such as `http://localhost:5173`, call the proxy."""
        self._routes().access.allow(origin)

    def __enter__(self) -> Self:
        self._loop, self._stopping, self._pool = (
            asyncio.SelectorEventLoop(),
            asyncio.Event(),
            ConnectionPool(),
        )
        self._thread = threading.Thread(target=self._run, name="cuemark-proxy", daemon=True)
        self._thread.start()  # the socket listens already, so there is nothing to wait for
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self) -> None:
        ownership.sending.set(True)  # all that this thread sends has been decided on
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _answer(self, incoming: Request, child: Connection) -> None:
        try:
            routes = self._routes()
        except (CassetteError, OptionError) as error:
            return child.error(400, "refused", str(error))
        await routes.answer(incoming, child, self._pool)

    async def _serve_client(self, client: socket.socket) -> None:
        with suppress(OSError):
            await (await open_connection(client, self._answer)).serve()

    async def _serve(self) -> None:
        with self._socket:
            accepting = asyncio.create_task(accept(self._socket, self._serve_client))
            await self._stopping.wait()
            accepting.cancel()
            await asyncio.wait([accepting])
        await self._pool.close()
