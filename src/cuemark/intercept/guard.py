"""Stopping HTTP that no adapter saw from going live in a replay.

A connection is taken for HTTP by its port, when the host is looked up, or by its first bytes, just
before they are written. So databases and the test's own loopback servers are left alone.
"""

from __future__ import annotations

import os
import re
import socket
import traceback
from types import ModuleType
from typing import Any

from cuemark.engine import routing
from cuemark.engine.decisions import THE_TEST
from cuemark.engine.session import Session
from cuemark.intercept import ownership
from cuemark.patching import Patches
from cuemark.providers import llm_calls
from cuemark.providers.endpoints import is_loopback, resolve
from cuemark.wire import text
from cuemark.wire.messages import Request

_WEB_PORTS = frozenset({80, 443, "80", "443", "http", "https"})
_REQUEST_LINE = re.compile(rb"(GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS|CONNECT) (\S{1,8192}) HTTP/1\.[01]\r\n")
_HOST = re.compile(rb"\r\nhost: *([^\r\n]+)", re.I)
_PYTHONS, _OURS = os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__))


def _replaying() -> Session | None:
    return next((session for session in ownership.innermost() if session.is_offline), None)


def _caller() -> str:
    """The line to name in the message: the innermost that is neither ours nor Python's own."""
    for frame, line in traceback.walk_stack(None):
        path = frame.f_code.co_filename
        if not path.startswith(_OURS) and ("-packages" in path or not path.startswith(_PYTHONS)):
            return f" from {path}:{line}"
    return ""


def _refuse(session: Session, host: str, port: Any) -> BaseException:
    return session.miss(
        f"An HTTP connection to {text.one_line(host)}:{port}{_caller()} was stopped. It comes from a client "
        "that cuemark does not intercept, and a replay never goes live.\n"
        f"Use a supported client, or let it through with exclude_hosts=[{host!r}]."
    )


def _check_address(host: Any, port: Any, *, resolved: bool) -> None:
    __tracebackhide__ = True
    if host and port in _WEB_PORTS and (session := _replaying()):
        name = host.decode("latin-1") if isinstance(host, bytes) else str(host)
        # An address may be that of an excluded name. Its request is still checked as it is written.
        if resolved and session.options.exclude_hosts:
            return
        if not is_loopback(name) and routing.chosen(name.lower(), port, session.options) != "pass":
            raise _refuse(session, name, port)


def _check_write(connection: Any, data: Any) -> None:
    __tracebackhide__ = True
    session = _replaying()
    decider = session or (ownership.outside and not ownership.innermost() and ownership.current())
    if not decider or not (line := _REQUEST_LINE.match(data)):
        return
    if getattr(connection, "family", socket.AF_INET) not in (socket.AF_INET, socket.AF_INET6):
        return
    target, named = line[2].decode("latin-1"), _HOST.search(data, 0, 16384)
    if line[1] == b"CONNECT":
        target = f"https://{target}/"
    elif target.startswith("/"):
        target = f"http://{named[1].decode('latin-1') if named else 'localhost'}{target}"
    try:
        endpoint = resolve(target, session.options.providers if session else ())
    except ValueError:
        return
    if not session:
        decider.decide(Request(line[1].decode(), target, {}), THE_TEST)
        return
    choice = routing.chosen(endpoint.host, endpoint.port, session.options)
    is_own_server = endpoint.loopback and (
        session.own_servers.has(endpoint)
        or (not choice and not llm_calls.has_model_content(Request("", target, {}), endpoint))
    )
    if choice != "pass" and not is_own_server:
        raise _refuse(
            session, endpoint.host, endpoint.port or (443 if hasattr(connection, "context") else 80)
        )


def _write(original: Any, connection: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if args:
        _check_write(connection, args[0])
    return original(*args, **kwargs)


def _getaddrinfo(original: Any, module: None, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = dict(zip(("host", "port"), args, strict=False)) | kwargs
    _check_address(given.get("host"), given.get("port"), resolved=False)
    return original(*args, **kwargs)


def _connect(original: Any, connection: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if args and isinstance(args[0], tuple):
        _check_address(*args[0][:2], resolved=True)
    return original(*args, **kwargs)


def install_socket(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module, "getaddrinfo", _getaddrinfo)
    patches.wrap(module.socket, "connect", _connect)
    patches.wrap(module.socket, "send", _write)
    patches.wrap(module.socket, "sendall", _write)


def install_ssl(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.SSLSocket, "send", _write)
    patches.wrap(module.SSLObject, "write", _write)


def install_proactor(module: ModuleType, patches: Patches) -> None:
    """The loop of Windows writes past `socket.send`, and its transport has no public name."""
    patches.wrap(module._ProactorSocketTransport, "write", _write)
