"""The proxy's thread and socket, and what a test or a command can tell it."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from cuemark.engine.cassette import Cassette, log_of
from cuemark.engine.recorder import Recorder
from cuemark.engine.session import Session
from cuemark.errors import CassetteError, OptionError
from cuemark.intercept import credentials, ownership
from cuemark.proxy.upstreams import Upstreams


def session_of(cassette: Cassette) -> Session:
    if not isinstance(log := log_of(cassette), Session):
        raise CassetteError("A cassette from `load` answers no request. Open it with `use_cassette`.")
    return log


class CassetteServer:
    """Serves `cassette` on loopback while entered. Port 0 takes any free one."""

    def __init__(
        self, cassette: Cassette, *, port: int = 0, log: Callable[[str, str], None] = lambda *_: None
    ) -> None:
        try:
            from cuemark.proxy.relay import Relay
        except ImportError as error:
            raise CassetteError(f"The proxy needs {error.name}. Install cuemark's `serve` extra.") from None
        self.cassette, self._session = cassette, session_of(cassette)
        if not 0 <= port <= 65535:
            raise OptionError(f"Cannot listen on port {port}: a port is from 0 to 65535.")
        try:
            self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        except OSError as error:
            raise OptionError(f"Cannot listen on port {port}: {error}") from None
        # asyncio turns off Nagle's algorithm, which would hold frames back, only where the protocol is named.
        self._socket = socket.socket(proto=socket.IPPROTO_TCP, fileno=self._socket.detach())
        self.port: int = self._socket.getsockname()[1]
        try:
            self._upstreams = Upstreams(self.port, os.environ, cassette.options.providers)
        except OptionError:
            self._socket.close()
            raise
        self.url = self._upstreams.url
        self._relay = Relay(self._session, self._upstreams, log)

    def __repr__(self) -> str:
        return f"<CassetteServer {self.url} for {self.cassette.path}>"

    @property
    def upstreams(self) -> dict[str, str]:
        """The base URL that each name stands for."""
        return dict(self._upstreams.bases)

    @property
    def variables(self) -> dict[str, str]:
        """The base-URL variables that send each SDK here."""
        return self._upstreams.variables

    @property
    def env(self) -> dict[str, str]:
        """A child's whole environment: this process's, with `variables`, and no HTTP proxy for loopback."""
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        direct = direct if direct == "*" else f"{direct},127.0.0.1".lstrip(",")
        keys = credentials.for_a_child(self._session)
        return {**os.environ, **keys, **self.variables, "NO_PROXY": direct, "no_proxy": direct}

    @property
    def recording(self) -> set[Recorder]:
        """The calls that are being recorded at this moment."""
        return self._relay.live.copy()

    def forward(self, name: str, base_url: str) -> str:
        """Add or replace an upstream. Returns the base URL that a child uses in its place."""
        self._upstreams.add(name, base_url)
        return f"{self.url}/{name}"

    def allow_origin(self, origin: str) -> None:
        """Let the pages of one origin, such as `http://localhost:5173`, call the proxy."""
        self._relay.access.allow(origin)

    def __enter__(self) -> Self:
        self._session.own_servers.ports.add(self.port)
        self._loop, self._stopping = asyncio.SelectorEventLoop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="cuemark-proxy", daemon=True)
        self._thread.start()  # the socket listens already, so there is nothing to wait for
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()
        self._session.own_servers.ports.discard(self.port)

    def _run(self) -> None:
        ownership.sending.set(True)  # all that this thread sends has been decided on
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        from cuemark.proxy.connection import Connection

        opened: set[Connection] = set()
        listener = await self._loop.create_server(
            lambda: Connection(self._relay.answer, opened), sock=self._socket, backlog=1024
        )
        await self._stopping.wait()
        self._loop.remove_reader(self._socket)
        for _ in range(3):  # a connection that was just accepted takes these turns of the loop to open
            await asyncio.sleep(0)
        listener.close()
        for connection in list(opened):
            task = connection.task
            connection.abort()
            await connection.lost.wait()
            if task:
                with suppress(asyncio.CancelledError):
                    await task
        await self._relay.close()
