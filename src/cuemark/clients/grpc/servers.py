"""Seeing the app start its own gRPC servers, whose sockets the C core opens."""

from __future__ import annotations

from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from cuemark.clients.ownership import ownership
from cuemark.patching import Patches
from cuemark.session.routes import own_servers


class _GrpcListener:
    def is_serving(self) -> bool:
        return True


_listeners: WeakKeyDictionary[object, _GrpcListener] = WeakKeyDictionary()  # by server, until it is stopped


def _add_port(add: Any, server: object, args: Any, kwargs: Any) -> Any:
    port = add(*args, **kwargs)
    if ownership.owner().sessions:
        own_servers.started[port] = _listeners.setdefault(server, _GrpcListener())  # type: ignore[assignment]
    return port


def _stop(stop: Any, server: object, args: Any, kwargs: Any) -> Any:
    _listeners.pop(server, None)
    return stop(*args, **kwargs)


def install(module: ModuleType, patches: Patches) -> None:
    """The class behind `grpc.server()` is private. Tested with grpcio 1.72 and 1.86."""
    server = getattr(module, "_Server", None) or module.Server
    patches.wrap(server, "add_insecure_port", _add_port)
    patches.wrap(server, "add_secure_port", _add_port)
    patches.wrap(server, "stop", _stop)
