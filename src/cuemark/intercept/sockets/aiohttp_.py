"""aiohttp's WebSocket client. It gets a connection of its own kind, whose transport is a link."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from cuemark.intercept import ownership
from cuemark.intercept.sockets import link
from cuemark.intercept.sockets.on_loop import LoopLink


async def connect(original: Callable[[], Awaitable[Connection]], connector: Any, req: Any) -> Connection:
    __tracebackhide__ = True
    is_local = isinstance(connector, aiohttp.UnixConnector)
    if is_local or (opening := link.Opening.of(link.handshake(str(req.url), req.headers.items()))) is None:
        with ownership.passing():
            return await original()

    async def dial() -> Any:
        connection = await original()
        assert connection.protocol is not None
        # aiohttp closes a connection that it gets back, unless it has no transport.
        transport, connection.protocol.transport = connection.transport, None
        connection.close()
        return transport

    try:
        transport = await LoopLink.open(opening, dial)
    except ConnectionRefusedError as error:
        raise aiohttp.ClientConnectorError(req.connection_key, error) from None
    transport.attach(protocol := ResponseHandler(loop := asyncio.get_running_loop()))
    protocol.force_close()
    return Connection(connector, req.connection_key, protocol, loop)
