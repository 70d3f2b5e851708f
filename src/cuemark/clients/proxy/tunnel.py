"""Passing a connection's bytes on unread."""

from __future__ import annotations

import asyncio
import socket
from contextlib import closing, suppress
from urllib.parse import urlsplit

from cuemark.clients.proxy.connection import until_readable
from cuemark.clients.proxy.network import Network

_CHUNK_BYTES = 65536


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


async def join(client: socket.socket, network: Network, place: str, greeting: bytes) -> None:
    """Connect `client` to the host and port in `place`, and then send it `greeting`."""
    parts = urlsplit(f"//{place}")
    from_server, to_server = await network.connect(parts.hostname or "", parts.port or 443, tls=True)
    with closing(to_server):
        from_client, to_client = await asyncio.open_connection(sock=client)
        with closing(to_client):
            to_client.write(greeting)
            await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))
            await to_client.drain()
        await to_client.wait_closed()
