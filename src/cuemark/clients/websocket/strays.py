"""Stopping a WebSocket that no cassette saw being opened from talking to its server inside one."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from cuemark.clients.ownership import ownership
from cuemark.patching import Patches
from cuemark.session.decisions import THE_TEST
from cuemark.wire import text
from cuemark.wire.headers import host_and_port
from cuemark.wire.messages import Request
from cuemark.wire.protocols import websocket

_allowed: WeakKeyDictionary[object, int] = WeakKeyDictionary()  # by connection, the session that let it pass


def _check(connection: object, url: Callable[[], str]) -> None:
    __tracebackhide__ = True
    for session in ownership.owner().sessions:
        if _allowed.get(connection) == id(session) or session.is_watching:
            continue
        if session.socket(Request(websocket.METHOD, url(), {}), THE_TEST):
            host = text.one_line(url().split("/")[2].rpartition("@")[2])
            raise session.miss(
                f"A WebSocket to {host} was opened outside any cassette, so it cannot be replayed.\n"
                "Open it in the test, or in a fixture of a test that has @pytest.mark.cassette. "
                f"To let it through, set exclude_hosts=[{host!r}]."
            )
        _allowed[connection] = id(session)


def _url(secure: bool, host: str, port: int, path: str) -> str:
    return f"ws{'s' * secure}://{host_and_port(host, port)}{path}"


def _send(original: Any, protocol: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not hasattr(protocol, "_cuemark_linked"):
        uri = getattr(protocol, "uri", None) or protocol.wsuri
        _check(protocol, lambda: _url(uri.secure, uri.host, uri.port, uri.resource_name))
    return original(*args, **kwargs)


def _send_legacy(original: Any, protocol: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not hasattr(protocol, "_cuemark_linked") and protocol._host:
        _check(protocol, lambda: _url(bool(protocol._secure), protocol._host, protocol._port, protocol.path))
    return original(*args, **kwargs)


def _send_aiohttp(original: Any, response: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not hasattr(response._writer.transport, "from_app"):
        _check(response, lambda: "ws" + str(response._response.url).removeprefix("http").removeprefix("ws"))
    return original(*args, **kwargs)


def install(module: ModuleType, patches: Patches) -> None:
    for name in ("send_text", "send_binary"):
        if protocol := getattr(module, "ClientProtocol", None):
            patches.wrap(protocol, name, _send)


def install_legacy(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.WebSocketClientProtocol, "send", _send_legacy)


def install_aiohttp(module: ModuleType, patches: Patches) -> None:
    for name in ("send_str", "send_bytes", "send_frame"):
        if hasattr(module.ClientWebSocketResponse, name):
            patches.wrap(module.ClientWebSocketResponse, name, _send_aiohttp)
