"""Seeing the app start its own servers, and which of them is making a call."""

from __future__ import annotations

import socket
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import Work
from cuemark.patching import Patches, class_from
from cuemark.session.decisions import ANY_PORT, THE_TEST, Caller
from cuemark.session.routes import own_servers


def _port(listener: socket.socket) -> int | None:
    address = listener.getsockname()
    return address[1] if listener.type == socket.SOCK_STREAM and isinstance(address, tuple) else None


def _bind(bind: Any, listener: socket.socket, args: Any, kwargs: Any) -> None:
    bind(*args, **kwargs)
    if ownership.owner().sessions and (port := _port(listener)):
        own_servers.started[port] = listener


def _accept(accept: Any, listener: socket.socket, args: Any, kwargs: Any) -> Any:
    accepted, own = accept(*args, **kwargs), ownership.work()
    is_a_servers_work = own is None or (own.caller is not THE_TEST and own.caller.serves is None)
    if is_a_servers_work and (port := _port(listener)):
        ownership.become(Work(None, Caller(serves=port)))  # it serves whichever test is running
    return accepted


async def _create_server(create: Any, loop: object, args: Any, kwargs: Any) -> Any:
    """uvloop takes over the socket, and runs each connection in a copy of this context."""
    with ownership.being(serving := Work(None, Caller(serves=ANY_PORT))):
        server = await create(*args, **kwargs)
    for port in filter(None, map(_port, server.sockets)):
        serving.caller = Caller(serves=port)
        if ownership.owner().sessions:
            own_servers.started[port] = server
    return server


def install_socket(module: ModuleType, patches: Patches) -> None:
    kind = class_from("socket", module.socket)
    patches.wrap(kind, "bind", _bind)
    patches.wrap(kind, "accept", _accept)


def install_uvloop(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Loop, "create_server", _create_server)


class _GrpcListener:
    """Stands for a socket that the C core has opened."""

    def is_serving(self) -> bool:
        return True


_grpc_listeners: WeakKeyDictionary[object, _GrpcListener] = (
    WeakKeyDictionary()
)  # by server, until it is stopped


def _add_grpc_port(add: Any, server: object, args: Any, kwargs: Any) -> Any:
    port = add(*args, **kwargs)
    if ownership.owner().sessions:
        own_servers.started[port] = _grpc_listeners.setdefault(server, _GrpcListener())  # type: ignore[assignment]
    return port


def _stop_grpc(stop: Any, server: object, args: Any, kwargs: Any) -> Any:
    _grpc_listeners.pop(server, None)
    return stop(*args, **kwargs)


def install_grpc(module: ModuleType, patches: Patches) -> None:
    """The class behind `grpc.server()` is private. Tested with grpcio 1.72 and 1.86."""
    server = getattr(module, "_Server", None) or module.Server
    patches.wrap(server, "add_insecure_port", _add_grpc_port)
    patches.wrap(server, "add_secure_port", _add_grpc_port)
    patches.wrap(server, "stop", _stop_grpc)
