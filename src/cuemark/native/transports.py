"""The transports of asyncio and uvloop that the app writes HTTP to.

A loop does not let go of its socket. So a transport that is taken stays open and silent, while a second
connection carries its bytes to and from the proxy.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Callable
from types import ModuleType
from typing import Any

from wrapt import ObjectProxy

from cuemark.intercept import ownership
from cuemark.native import connections, sockets
from cuemark.native.connections import HEAD, Destination
from cuemark.patching import Patches
from cuemark.proxy import forward

_TAKEN = "_self_cuemark"  # wrapt keeps a name with this prefix on the proxy


def _to_proxy() -> socket.socket:
    return socket.socket(fileno=forward.connect().detach())


class _Silenced(asyncio.Protocol):
    """Takes the place of the app's protocol on a transport that has been taken."""

    def __init__(self, on_lost: Callable[[Exception | None], None]) -> None:
        self._on_lost = on_lost

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_lost(exc)


class _Detour(asyncio.Protocol):
    def __init__(self, taken: Any) -> None:
        self._taken, self._app = taken, taken.get_protocol()
        self._ours: Any = None
        self._unsent: list[bytes] = []
        taken.set_protocol(_Silenced(self._closed))
        loop = asyncio.get_running_loop()
        with ownership.passing():
            self._opening = loop.create_task(loop.create_connection(lambda: self, sock=_to_proxy()))

    def _closed(self, error: Exception | None) -> None:
        self._opening.cancel()
        if self._ours:
            self._ours.abort()
        self._app.connection_lost(error)

    def write(self, data: bytes) -> None:
        if self._ours:
            self._ours.write(data)
        else:
            self._unsent.append(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._ours = transport
        # The server may close a connection on which nothing comes. Any sooner, uvloop's handshake stalls.
        if not self._taken.is_closing():
            self._taken.pause_reading()
        self.write(b"".join(self._unsent))

    def data_received(self, data: bytes) -> None:
        with ownership.passing(False):  # what the app does in its callback is its own
            if isinstance(self._app, asyncio.BufferedProtocol):
                asyncio.protocols._feed_data_to_buffered_proto(self._app, data)  # type: ignore[attr-defined]
            else:
                self._app.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._taken.is_closing():
            self._app.eof_received()
            self._taken.abort()


def _carried(transport: Any, data: Any) -> tuple[Destination, Callable[[bytes], None] | None] | None:
    """If it is taken: where it was meant to go, and what writes to the proxy if it does not itself."""
    __tracebackhide__ = True
    if found := getattr(transport, _TAKEN, None):
        return found  # type: ignore[no-any-return]
    if ownership.sending.get() or not (head := HEAD.match(data)):
        return None
    if not isinstance(peer := transport.get_extra_info("peername"), tuple):
        return None
    destination = Destination(*peer[:2])
    if tls := transport.get_extra_info("ssl_object"):
        destination.context, destination.server_name = tls.context, tls.server_hostname
    if not destination.is_wanted(head):
        return None
    setattr(transport, _TAKEN, found := (destination, _Detour(transport).write))
    return found


def _write(write: Any, transport: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not args or isinstance(args[0], str) or not (found := _carried(transport, args[0])):
        return write(*args, **kwargs)
    destination, detour = found
    start, replaced = destination.addressed(args[0])
    with ownership.passing():
        return (detour or write)(start + memoryview(args[0])[replaced:])


def _writelines(writelines: Any, transport: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    parts: list[bytes] = list(*args, *kwargs.values())
    return transport.write(b"".join(parts)) if parts and _carried(transport, parts[0]) else writelines(parts)


async def _create_connection(create: Any, loop: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = dict(zip(("protocol_factory", "host", "port"), args, strict=False)) | kwargs
    connection = given.get("sock")
    destination = sockets.taken.pop(connection, None) if connection and sockets.taken else None
    if connections.is_taken_at_once(given.get("host"), given.get("port")):
        connection, destination = _to_proxy(), Destination(given["host"].lower(), int(given["port"]))
    if destination:
        _secure(destination, given.get("ssl"), given.get("server_hostname"))
        return await _introduced(create, destination, given["protocol_factory"], sock=connection)
    token = sockets.is_asked.set(True)
    try:
        if isinstance(loop, asyncio.BaseEventLoop) or not ownership.cassette():
            return await create(*args, **kwargs)
        return await _introduced(create, None, **given)
    finally:
        sockets.is_asked.reset(token)


def _secure(destination: Destination, context: Any, server_name: str | None) -> None:
    if context:
        destination.context = ssl.create_default_context() if context is True else context
        destination.server_name = server_name


class _Watched(ObjectProxy):  # type: ignore[type-arg]
    """A transport of uvloop, whose class cannot be patched."""

    def write(self, data: Any) -> None:
        _write(self.__wrapped__.write, self, (data,), {})

    def writelines(self, parts: Any) -> None:
        _writelines(self.__wrapped__.writelines, self, (parts,), {})


class _Introduction(asyncio.Protocol):
    """Prepares a transport before the app's protocol sees it, which may write at once."""

    def __init__(self, app: Any, destination: Destination | None) -> None:
        self.app, self._destination = app, destination

    def connection_made(self, transport: Any) -> None:
        transport.set_protocol(self.app)
        self.transport = transport if isinstance(transport, asyncio.Transport) else _Watched(transport)
        if self._destination:
            setattr(self.transport, _TAKEN, (self._destination, None))
        self.app.connection_made(self.transport)


async def _introduced(
    create: Any, destination: Destination | None, protocol_factory: Any, **given: Any
) -> Any:
    _, introduction = await create(lambda: _Introduction(protocol_factory(), destination), **given)
    return introduction.transport, introduction.app


async def _start_tls(start: Any, loop: object, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("transport", "protocol", "sslcontext"), args, strict=False)) | kwargs
    if found := getattr(transport := given["transport"], _TAKEN, None):
        _secure(found[0], given["sslcontext"], given.get("server_hostname"))
        return transport
    if type(transport) is not _Watched:
        return await start(*args, **kwargs)
    return _Watched(await start(**given | {"transport": transport.__wrapped__}))


def _patch_writes(kind: type, patches: Patches) -> None:
    patches.wrap(kind, "write", _write)
    patches.wrap(kind, "writelines", _writelines)


def install_asyncio(module: ModuleType, patches: Patches) -> None:
    """Its transports have no public names. Tested with Python 3.11 to 3.15."""
    patches.wrap(module.BaseEventLoop, "create_connection", _create_connection)
    patches.wrap(module.BaseEventLoop, "start_tls", _start_tls)
    _patch_writes(module.selector_events._SelectorSocketTransport, patches)
    _patch_writes(module.sslproto._SSLProtocolTransport, patches)


def install_proactor(module: ModuleType, patches: Patches) -> None:
    _patch_writes(module._ProactorSocketTransport, patches)


def install_uvloop(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Loop, "create_connection", _create_connection)
    patches.wrap(module.Loop, "start_tls", _start_tls)
