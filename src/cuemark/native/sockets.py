"""Sockets that the app writes HTTP to. One that is taken keeps its number, and leads to the proxy."""

from __future__ import annotations

import _socket
import os
import selectors
import socket
from contextlib import closing, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from cuemark.engine import routing
from cuemark.intercept import ownership
from cuemark.native import connections
from cuemark.native.connections import HEAD, Destination
from cuemark.patching import Patches, class_from
from cuemark.providers.endpoints import is_loopback
from cuemark.proxy import forward

_WEB_PORTS = {"80": 80, "443": 443, "http": 80, "https": 443}
_INTERNET = (socket.AF_INET, socket.AF_INET6)
# Windows cannot put another connection under a socket's number.
_OBSTACLE = "" if os.name == "posix" else "on this system, cuemark can follow only asyncio's connections"

taken: WeakKeyDictionary[socket.socket, Destination] = WeakKeyDictionary()
# Set while a connection is made whose host name has been decided on, so its addresses need not be.
is_asked: ContextVar[bool] = ContextVar("cuemark.is_asked", default=False)
_selectors: WeakSet[selectors.BaseSelector] = WeakSet()


def _take(connection: Any, destination: Destination) -> None:
    __tracebackhide__ = True
    if _OBSTACLE:
        raise connections.refusal(destination.host, destination.port, _OBSTACLE)
    number = connection.fileno()
    with closing(forward.connect()) as ours:
        os.set_blocking(ours.fileno(), os.get_blocking(number))
        os.dup2(ours.fileno(), number, inheritable=False)
    for selector in list(_selectors):  # epoll and kqueue watch the connection, not its number
        with suppress(KeyError, RuntimeError):
            key = selector.get_key(number)
            selector.unregister(number)
            selector.register(key.fileobj, key.events, key.data)
    taken[connection] = destination
    _drop_tls(connection)


def _drop_tls(connection: Any) -> None:
    """Without its private `_sslobj`, an `SSLSocket` is a plain one. Tested with Python 3.11 to 3.15."""
    if hasattr(connection, "_sslobj"):
        taken[connection].context = connection.context
        taken[connection].server_name = connection.server_hostname
        connection._sslobj = None


def _destination(connection: Any, data: Any) -> Destination | None:
    """Where the app meant this to go, if it goes to the proxy."""
    __tracebackhide__ = True
    if taken and (destination := taken.get(connection)):
        return destination
    if ownership.sending.get() or not (head := HEAD.match(data)) or connection.family not in _INTERNET:
        return None
    destination = Destination(*connection.getpeername()[:2])
    if hasattr(connection, "_sslobj"):
        destination.context, destination.server_name = connection.context, connection.server_hostname
    if not destination.is_wanted(head):
        return None
    _take(connection, destination)
    return destination


def _send(send: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not args or not (destination := _destination(connection, args[0])):
        return send(*args, **kwargs)
    start, replaced = destination.addressed(args[0])
    if not start:
        return send(*args, **kwargs)
    super(_Socket, connection).sendall(start)
    try:
        sent = send(memoryview(args[0])[replaced:], *args[1:], **kwargs)
    except BlockingIOError:
        return replaced
    return sent if sent is None else replaced + sent


def _sendmsg(sendmsg: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if len(args) != 1 or not (parts := list(args[0])):
        return sendmsg(*args, **kwargs)
    return connection.send(b"".join(parts)) if _destination(connection, parts[0]) else sendmsg(parts)


def _getaddrinfo(original: Any, module: None, args: Any, kwargs: Any) -> Any:
    """A replay looks up no web host. One that it has calls for is its own address, which `connect` takes."""
    __tracebackhide__ = True
    given = dict(zip(("host", "port"), args, strict=False)) | kwargs
    host, port = given.get("host"), str(given.get("port"))
    sessions = ownership.innermost()
    if sessions and host and (number := _WEB_PORTS.get(port) or (port.isdigit() and int(port))):
        session, name = sessions[0], os.fsdecode(host).lower()
        connections.dialled.add((name, number))
        is_remote = not is_loopback(name) and routing.chosen(name, number, session.options) != "pass"
        if session.is_offline and is_remote:
            if (name, number) in connections.recorded_at(session):
                return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (name, number))]
            if port in _WEB_PORTS:
                raise connections.refusal(name, number, "the cassette has no call to that host")
    return original(*args, **kwargs)


def _create_connection(create: Any, module: None, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = dict(zip(("address", "timeout"), args, strict=False)) | kwargs
    if connections.is_taken_at_once(*(address := given["address"][:2])):
        connection = socket.socket()
        if isinstance(timeout := given.get("timeout", ...), int | float | None):
            connection.settimeout(timeout)
        _take(connection, Destination(address[0].lower(), int(address[1])))
        return connection
    token = is_asked.set(True)
    try:
        return create(*args, **kwargs)
    finally:
        is_asked.reset(token)


def _connect(connect: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    is_tcp = connection.family in _INTERNET and connection.type == socket.SOCK_STREAM
    address = args[0][:2] if is_tcp and args and isinstance(args[0], tuple) else ()
    if len(address) < 2 or is_asked.get() or not connections.is_taken_at_once(*address):
        return connect(*args, **kwargs)
    _take(connection, Destination(address[0].lower(), address[1]))
    return 0 if connect.__name__ == "connect_ex" else None


def _note_selector(init: Any, selector: selectors.BaseSelector, args: Any, kwargs: Any) -> None:
    init(*args, **kwargs)
    _selectors.add(selector)


_Socket = class_from("socket", socket.socket)


def patch_again(patches: Patches) -> None:
    """After each test, pytest-socket puts back the `connect` that it found first."""
    if vars(_Socket).get("connect") is _socket.socket.connect:
        patches.wrap(_Socket, "connect", _connect)


def install_socket(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module, "getaddrinfo", _getaddrinfo)
    patches.wrap(module, "create_connection", _create_connection)
    for name in ("connect", "connect_ex"):
        patches.wrap(module.socket, name, _connect)
    for name in ("send", "sendall"):
        patches.wrap(module.socket, name, _send)
    if hasattr(module.socket, "sendmsg"):
        patches.wrap(module.socket, "sendmsg", _sendmsg)
    patches.wrap(selectors.DefaultSelector, "__init__", _note_selector)


def _wrap_socket(wrap: Any, context: object, args: Any, kwargs: Any) -> Any:
    names = ("sock", "server_side", "do_handshake_on_connect", "suppress_ragged_eofs", "server_hostname")
    given = dict(zip(names, args, strict=False)) | kwargs
    if not taken or not (destination := taken.pop(given["sock"], None)):
        return wrap(*args, **kwargs)
    connection = wrap(**given | {"do_handshake_on_connect": False})
    taken[connection] = destination
    _drop_tls(connection)
    return connection


def _do_handshake(shake: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    return None if connection in taken else shake(*args, **kwargs)


def _send_tls(send: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    """Once it is taken, this goes on to `_send`."""
    __tracebackhide__ = True
    if args:
        _destination(connection, args[0])
    return send(*args, **kwargs)


def _write_socket(write: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    return connection.send(*args) if args and _destination(connection, args[0]) else write(*args, **kwargs)


def _read_socket(read: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if not taken or connection not in taken:
        return read(*args, **kwargs)
    return connection.recv_into(args[1], args[0]) if args[1:] else connection.recv(*args or [1024])


def _write_tls(write: Any, tls: Any, args: Any, kwargs: Any) -> Any:
    """anyio and trio encrypt in memory, and nothing says for which socket."""
    __tracebackhide__ = True
    if args and not ownership.sending.get() and (head := HEAD.match(args[0])):
        named = connections.named_in(head)
        host = tls.server_hostname or named.hostname or "localhost"
        destination = Destination(host, named.port or 443, tls.context, host)
        destination.is_wanted(head, obstacle="its client does TLS apart from its socket")
    return write(*args, **kwargs)


def install_ssl(module: ModuleType, patches: Patches) -> None:
    patches.wrap(class_from("ssl", module.SSLContext), "wrap_socket", _wrap_socket)
    patches.wrap(module.SSLSocket, "do_handshake", _do_handshake)
    patches.wrap(module.SSLSocket, "send", _send_tls)
    patches.wrap(module.SSLSocket, "write", _write_socket)
    patches.wrap(module.SSLSocket, "read", _read_socket)
    patches.wrap(module.SSLObject, "write", _write_tls)


def _send_http(send: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    is_first = connection.sock is None and args and isinstance(args[0], bytes) and not ownership.sending.get()
    if not is_first or not (head := HEAD.match(args[0])):
        return send(*args, **kwargs)
    with connections.about_to_send(head[1].decode(), Destination(connection.host, connection.port).url(head)):
        return send(*args, **kwargs)


def install_http_client(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.HTTPConnection, "send", _send_http)


async def _send_trio(send_all: Any, stream: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    connection = getattr(stream.socket, "_sock", None)
    if args and connection and _destination(connection, args[0]):
        with suppress(BlockingIOError):
            args = (memoryview(args[0])[connection.send(args[0]) :],)
    return await send_all(*args, **kwargs)


def install_trio(module: ModuleType, patches: Patches) -> None:
    """It keeps the `send` that sockets had when it was imported. `_sock` is private, tested with 0.35."""
    patches.wrap(module.SocketStream, "send_all", _send_trio)
