"""HTTP that no adapter sees, because the app writes it to a connection itself.

It cannot be recorded, so a replay refuses each request that a cassette would have answered. Only the first
write says whether a connection is HTTP. If it is not, nothing that follows is looked at.
"""

from __future__ import annotations

import os
import re
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, Literal
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from cuemark.clients import flow
from cuemark.clients.ownership import ownership
from cuemark.llm.endpoints import is_loopback, resolve
from cuemark.patching import Patches, class_from
from cuemark.session.decisions import THE_TEST
from cuemark.session.routes import routing
from cuemark.wire import text
from cuemark.wire.messages import Request, from_lines, host_and_port
from cuemark.wire.patterns import lazy

# The request line, and the whole header lines that were written with it.
HEAD = lazy(rb"(?!CONNECT)([A-Z]+) (\S+) HTTP/[12]\.[01]\r?\n((?:[^\r\n]+\r?\n)*)(\r?\n)?")
_TUNNEL = lazy(rb"CONNECT \S+ HTTP/1")  # it may carry any protocol, so only TLS inside it is judged
_PYTHONS, _OURS = os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__))
_CARRIERS = ("anyio", "trio", "gevent")  # they only pass on the app's bytes

# The address at the other end, which TLS in memory does not know, and the TLS object if there is one.
_Ends = Callable[[Any], tuple[Any, Any]]
_verdicts: WeakKeyDictionary[object, Literal["http", "other", "refused"]] = WeakKeyDictionary()
_proxies: set[object] = set()  # the addresses that have been asked for a tunnel


def request_of(head: re.Match[bytes], origin: str, body: bytes = b"") -> Request:
    target = head[2].decode("latin-1")
    is_whole = target.startswith(("http://", "https://"))  # as a proxy is sent it
    url = target if is_whole else f"{origin}/{target.removeprefix('/')}"
    return Request(head[1].decode(), url, from_lines(head[3]), body)


def _is_same_address(name: str, address: str) -> bool:
    with suppress(OSError):
        return socket.inet_aton(name) == socket.inet_aton(address)
    return False


def _name_on_loopback(sent: str, peer: tuple[str, int]) -> str:
    """A server there is often sent a made-up name, so a name counts only if `include_hosts` has it."""
    for session in ownership.owner().sessions[:1]:
        for name in (sent, "localhost"):
            if routing.is_included(name, peer[1], session.options):
                return name
    return peer[0]


def _origin(head: re.Match[bytes], peer: tuple[str, int] | None, tls: Any) -> str:
    named = urlsplit("//" + from_lines(head[3]).get("host", ""))
    host = (tls and tls.server_hostname) or named.hostname or (peer[0] if peer else "localhost")
    port = peer[1] if peer else named.port
    if peer and is_loopback(peer[0]) and not is_loopback(host):
        if tls and peer in _proxies:
            port = named.port
        elif not _is_same_address(host, peer[0]):
            host = _name_on_loopback(host, peer)
    scheme = "https" if tls else "http"
    return f"{scheme}://{host_and_port(host, port, scheme)}"


def _apps_line() -> str:
    for frame, line in traceback.walk_stack(None):
        path, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").partition(".")[0]
        is_pythons = path.startswith(_PYTHONS) and "-packages" not in path
        if not (is_pythons or path.startswith(_OURS) or package in _CARRIERS):
            return f" at {path}:{line}"
    return ""


def _judge(request: Request) -> None:
    __tracebackhide__ = True
    owner = ownership.owner()
    if not owner.sessions:
        if owner:
            # A child's parent treats an upgrade as a call that can pass, but cannot be recorded.
            flow.let_through(owner, replace(request, headers={**request.headers, "upgrade": ""}), THE_TEST)
        return
    session = owner.sessions[0]
    endpoint = resolve(request.url, session.options.providers)
    if session.own_servers.has(endpoint) or routing.role(request, endpoint, session.options) == "pass":
        return
    netloc = text.one_line(host_and_port(endpoint.host, endpoint.port))
    what = f"HTTP to {netloc} is written by hand{_apps_line()}, so it cannot be recorded or replayed."
    ways_out = f"Use a supported client, or let it through with exclude_hosts=[{netloc!r}]."
    if session.is_offline:
        raise session.miss(f"{what} It was not sent.\n{ways_out}")
    note = f"{what} It went live, and a replay will refuse it. {ways_out}"
    is_news = not session.is_watching and not session.own_servers.forwards(request, session.under_way)
    if is_news and note not in session.outcome.notes:
        session.outcome.notes.append(note)


def _check(connection: Any, data: Any, ends: _Ends) -> None:
    __tracebackhide__ = True
    if (verdict := _verdicts.get(connection)) == "other":
        return
    if verdict == "refused":
        raise BrokenPipeError("cuemark has refused a request on this connection.")
    try:
        if not (head := None if ownership.sending.get() else HEAD.match(data)):
            if not verdict and len(data):
                _verdicts[connection] = "other"
                if _TUNNEL.match(data):
                    _proxies.add(ends(connection)[0])
            return
        peer, tls = ends(connection)
        if not isinstance(peer, tuple | None):  # a Unix socket or a pipe
            return
        request = request_of(head, _origin(head, peer, tls), bytes(data[head.end() :]))
        urlsplit(request.url).port  # noqa: B018 (it raises if the URL is bad)
    except (TypeError, ValueError, OSError):  # the write itself, or the server, says what is wrong
        return
    try:
        _judge(request)
    except BaseException:
        _verdicts[connection] = "refused"
        raise
    _verdicts[connection] = "http"


def _of_socket(connection: Any) -> tuple[Any, Any]:
    return connection.getpeername(), connection if hasattr(connection, "server_hostname") else None


def _of_tls(tls: Any) -> tuple[Any, Any]:
    return None, tls


def _of_transport(transport: Any) -> tuple[Any, Any]:
    if tls := transport.get_extra_info("ssl_object"):
        _verdicts[tls] = "other"  # it would judge the same request again, and without the address
    return transport.get_extra_info("peername") or "", tls


def _of_trio(stream: Any) -> tuple[Any, Any]:
    return stream.socket.getpeername(), None


def _of_anyio(stream: Any) -> tuple[Any, Any]:
    from anyio.abc import SocketAttribute

    return stream.extra(SocketAttribute.remote_address, ""), None


def _write(ends: _Ends, write: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if args:
        _check(connection, args[0], ends)
    return write(*args, **kwargs)


def _write_parts(ends: _Ends, write: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if args and _verdicts.get(connection) != "other":
        args = (list(args[0]), *args[1:])
        _check(connection, b"".join(args[0]), ends)
    return write(*args, **kwargs)


_send, _sendmsg = partial(_write, _of_socket), partial(_write_parts, _of_socket)


def install_socket(module: ModuleType, patches: Patches) -> None:
    kind = class_from("socket", module.socket)
    patches.wrap(kind, "send", _send)
    patches.wrap(kind, "sendall", _send)
    if hasattr(kind, "sendmsg"):
        patches.wrap(kind, "sendmsg", _sendmsg)


def install_tls_socket(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.SSLSocket, "send", _send)
    patches.wrap(module.SSLSocket, "write", _send)


def install_tls_in_memory(module: ModuleType, patches: Patches) -> None:
    """Each event loop encrypts with this."""
    patches.wrap(module.SSLObject, "write", partial(_write, _of_tls))


def install_streams(module: ModuleType, patches: Patches) -> None:
    """uvloop writes from C, and its transports cannot be patched."""
    patches.wrap(module.StreamWriter, "write", partial(_write, _of_transport))
    patches.wrap(module.StreamWriter, "writelines", partial(_write_parts, _of_transport))


def install_proactor(module: ModuleType, patches: Patches) -> None:
    """Windows's loop does not call `send`. Its transport has no public name. Tested with Python 3.11."""
    patches.wrap(module.proactor_events._ProactorSocketTransport, "write", partial(_write, _of_transport))


def install_anyio(module: ModuleType, patches: Patches) -> None:
    """For uvloop too. Only this private module has the class. Tested with anyio 4."""
    patches.wrap(module.SocketStream, "send", partial(_write, _of_anyio))


def install_trio(module: ModuleType, patches: Patches) -> None:
    """It keeps the `send` that sockets had when it was imported."""
    patches.wrap(module.SocketStream, "send_all", partial(_write, _of_trio))
