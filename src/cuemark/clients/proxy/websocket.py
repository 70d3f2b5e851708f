"""A child's WebSocket. Its bytes go through the same link as those of a client in this process."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from cuemark.clients.ownership.ownership import Owner
from cuemark.clients.proxy.connection import Connection
from cuemark.clients.proxy.network import Network
from cuemark.clients.websocket import bridge
from cuemark.clients.websocket.on_loop import LoopLink
from cuemark.errors import CassetteMiss
from cuemark.session.decisions import Caller
from cuemark.session.replay.player import Broken
from cuemark.wire.messages import Request
from cuemark.wire.protocols.websocket_actions import ConnectionState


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


async def relay(
    request: Request,
    child: Connection,
    caller: Caller,
    current: Callable[[], Owner],
    network: Network,
) -> None:
    """Returns when the connection has ended. A miss of the handshake is raised."""
    parts, writers = urlsplit(request.url), []  # a writer closes its connection when it is collected
    is_secure = parts.scheme in ("https", "wss")

    async def dial() -> Any:
        host = parts.hostname or ""
        _, writer = await network.connect(host, parts.port or (443 if is_secure else 80), tls=is_secure)
        writers.append(writer)
        if is_secure:
            await writer.start_tls(network.tls_context, server_hostname=host)
        return writer.transport

    handshake, owner = bridge.handshake(request.url, request.headers.items()), current()
    conversation = owner.socket(handshake, caller) or bridge.Passing(ConnectionState(is_live=True))
    try:
        server = await LoopLink.open(bridge.Opening(handshake, owner, conversation, caller, current), dial)
    except OSError as error:
        raise Broken("unreachable", str(error)) from None

    def from_child(data: bytes) -> None:
        with suppress(CassetteMiss):  # the session has noted it, and the link closes the connection
            server.write(data)

    server.attach(protocol := _ChildProtocol(child.upgrade(from_child)))
    try:
        from_child(_handshake_bytes(request))
        await protocol.has_ended.wait()
    finally:
        server.close()
