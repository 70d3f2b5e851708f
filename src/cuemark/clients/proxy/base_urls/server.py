"""`CassetteServer`: its thread and socket, and what a test or a command can tell it."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from cuemark.clients.credentials import placeholders
from cuemark.clients.ownership import ownership
from cuemark.clients.proxy.base_urls.access import Access
from cuemark.clients.proxy.base_urls.routes import BaseUrlRoutes
from cuemark.clients.proxy.base_urls.upstreams import Upstreams
from cuemark.clients.proxy.client import Clients
from cuemark.clients.proxy.connection import Connection, accept, open_connection
from cuemark.errors import CassetteError, OptionError
from cuemark.session.cassette import Cassette, log_of
from cuemark.session.session import Session
from cuemark.wire.messages import Request


def _listener(port: int = 0) -> socket.socket:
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
            self._only_site = self._new_site(session, log, logs_answers=log is not _no_log)
        except OptionError:
            self._socket.close()
            raise

    def _listen(self, port: int) -> None:
        self._socket = _listener(port)
        self.port: int = self._socket.getsockname()[1]

    def _new_site(
        self, session: Session, log: Callable[[str, str], None], *, logs_answers: bool
    ) -> BaseUrlRoutes:
        session.own_servers.ports.add(self.port)
        upstreams = Upstreams(self.port, os.environ, session.options.providers)
        return BaseUrlRoutes(session, upstreams, Access(), log, logs_answers)

    def _site(self) -> BaseUrlRoutes:
        return self._only_site

    def __repr__(self) -> str:
        return f"<CassetteServer on port {self.port}>"

    @property
    def cassette(self) -> Cassette:
        """The cassette that answers requests now."""
        return Cassette(self._site().session)

    @property
    def url(self) -> str:
        """`http://127.0.0.1:PORT`. Each upstream is served under `/NAME`."""
        return self._site().upstreams.url

    @property
    def upstreams(self) -> dict[str, str]:
        """The base URL that each name stands for."""
        return dict(self._site().upstreams.bases)

    @property
    def variables(self) -> dict[str, str]:
        """The base-URL variables that send each SDK here."""
        return self._site().upstreams.variables

    @property
    def env(self) -> dict[str, str]:
        """A child's whole environment: this process's, with `variables`, and no HTTP proxy for loopback."""
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        direct = direct if direct == "*" else f"{direct},127.0.0.1".lstrip(",")
        keys = placeholders.for_a_child(self._site().session)
        return {**os.environ, **keys, **self.variables, "NO_PROXY": direct, "no_proxy": direct}

    def forward(self, name: str, base_url: str) -> str:
        """Add or replace an upstream. Returns the base URL that a child uses in its place."""
        self._site().upstreams.add(name, base_url)
        return f"{self.url}/{name}"

    def allow_origin(self, origin: str) -> None:
        """Let the pages of one origin, such as `http://localhost:5173`, call the proxy."""
        self._site().access.allow(origin)

    def __enter__(self) -> Self:
        self._loop, self._stopping, self._clients = asyncio.SelectorEventLoop(), asyncio.Event(), Clients()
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
            site = self._site()
        except (CassetteError, OptionError) as error:
            return child.error(400, "refused", str(error))
        await site.answer(incoming, child, self._clients)

    async def _serve_client(self, client: socket.socket) -> None:
        with suppress(OSError):
            await (await open_connection(client, self._answer)).serve()

    async def _serve(self) -> None:
        with self._socket:
            accepting = asyncio.create_task(accept(self._socket, self._serve_client))
            await self._stopping.wait()
            accepting.cancel()
            await asyncio.wait([accepting])
        await self._clients.close()
