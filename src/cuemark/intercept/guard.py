"""Stopping HTTP that no adapter saw from going live in a replay.

A connection is taken for HTTP by its port, when the host is looked up, or by its first bytes, just
before they are written. So databases and the test's own loopback servers are left alone.
"""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from cuemark.engine import routing
from cuemark.engine.cassette import Cassette
from cuemark.intercept import active
from cuemark.providers import llm_calls
from cuemark.providers.endpoints import is_loopback, resolve
from cuemark.wire import text
from cuemark.wire.messages import Request

_WEB_PORTS = frozenset({80, 443, "80", "443", "http", "https"})
_REQUEST_LINE = re.compile(rb"(GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS|CONNECT) (\S{1,8192}) HTTP/1\.[01]\r\n")
_HOST = re.compile(rb"\r\nhost: *([^\r\n]+)", re.I)
_LIBRARY = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)))

# Targets that an adapter has let pass, though its library writes the request later, from another task.
passed: set[tuple[str, int | None, str]] = set()


def _replaying() -> Cassette | None:
    return next((cassette for cassette in active.innermost() if cassette.options.record == "none"), None)


def _caller() -> str:
    frame: Any = sys._getframe()
    while frame:
        path = frame.f_code.co_filename
        if not path.startswith(_LIBRARY[1]) and ("-packages" in path or not path.startswith(_LIBRARY[0])):
            return f" from {path}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def _refuse(cassette: Cassette, host: str, port: Any) -> BaseException:
    return cassette.miss(
        f"An HTTP connection to {text.one_line(host)}:{port}{_caller()} was stopped. It comes from a client "
        "that cuemark does not intercept, and a replay never goes live.\n"
        f"Use a supported client, or let it through with exclude_hosts=[{host!r}]."
    )


def _check_address(host: Any, port: Any, *, resolved: bool) -> None:
    __tracebackhide__ = True
    if host and port in _WEB_PORTS and (cassette := _replaying()):
        name = host.decode("latin-1") if isinstance(host, bytes) else str(host)
        # An address may be that of an excluded name. Its request is still checked as it is written.
        if resolved and cassette.options.exclude_hosts:
            return
        if not is_loopback(name) and routing.chosen(name.lower(), port, cassette.options) != "pass":
            raise _refuse(cassette, name, port)


def _check_write(connection: Any, data: Any) -> None:
    __tracebackhide__ = True
    cassette = _replaying()
    if not cassette or not (line := _REQUEST_LINE.match(data)):
        return
    if getattr(connection, "family", socket.AF_INET) not in (socket.AF_INET, socket.AF_INET6):
        return
    target, named = line[2].decode("latin-1"), _HOST.search(data, 0, 16384)
    if line[1] == b"CONNECT":
        target = f"https://{target}/"
    elif target.startswith("/"):
        target = f"http://{named[1].decode('latin-1') if named else 'localhost'}{target}"
    try:
        endpoint = resolve(target, cassette.options.providers)
    except ValueError:
        return
    choice = routing.chosen(endpoint.host, endpoint.port, cassette.options)
    is_own_server = endpoint.loopback and (
        endpoint.port in cassette.own_ports
        or (not choice and not llm_calls.has_model_content(Request("", target, {}), endpoint))
    )
    if (
        choice != "pass"
        and not is_own_server
        and (endpoint.host, endpoint.port, urlsplit(target).path) not in passed
    ):
        raise _refuse(
            cassette, endpoint.host, endpoint.port or (443 if hasattr(connection, "context") else 80)
        )


def _guard_write(owner: Any, name: str) -> None:
    original: Callable[..., Any] = getattr(owner, name)

    def write(self: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        _check_write(self, data)
        return original(self, data, *args, **kwargs)

    setattr(owner, name, write)


def install_socket(module: Any) -> None:
    getaddrinfo, connect = module.getaddrinfo, module.socket.connect

    def _getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        _check_address(host, port, resolved=False)
        return getaddrinfo(host, port, *args, **kwargs)

    def _connect(self: Any, address: Any) -> None:
        __tracebackhide__ = True
        if isinstance(address, tuple):
            _check_address(address[0], address[1], resolved=True)
        connect(self, address)

    module.getaddrinfo, module.socket.connect = _getaddrinfo, _connect
    _guard_write(module.socket, "send")
    _guard_write(module.socket, "sendall")


def install_ssl(module: Any) -> None:
    _guard_write(module.SSLSocket, "send")
    _guard_write(module.SSLObject, "write")
