"""The three clients of `websockets`, and a guard on those and aiohttp's against connections that we missed.

SDKs bind or subclass `connect`, so its methods are patched. No public hook gives a client another
connection. Tested with websockets 13.1, 15 and 17.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from cuemark.clients.ownership import ownership
from cuemark.patching import Patches
from cuemark.session.decisions import THE_TEST
from cuemark.wire import text
from cuemark.wire.messages import Request, host_and_port
from cuemark.wire.protocols import websocket

if TYPE_CHECKING:
    from cuemark.clients.websocket.bridge import Opening


_allowed: WeakKeyDictionary[object, int] = WeakKeyDictionary()  # by connection, the session that let it pass


def _opening(url: str, given: Mapping[str, Any]) -> Opening | None:
    """`given` has the arguments of `connect`."""
    __tracebackhide__ = True
    if given.get("unix") or not ownership.owner():
        return None
    from cuemark.clients.websocket import bridge

    more = given.get("additional_headers") or given.get("extra_headers") or ()
    pairs = (
        more.raw_items() if hasattr(more, "raw_items") else more.items() if hasattr(more, "items") else more
    )
    own = {
        "origin": given.get("origin"),
        "sec-websocket-protocol": ", ".join(given.get("subprotocols") or ()),
        "user-agent": given.get("user_agent_header"),
    }
    return bridge.Opening.of(bridge.handshake(url, [*pairs, *(pair for pair in own.items() if pair[1])]))


def _note_arguments(original: Any, connector: Any, args: Any, kwargs: Any) -> None:
    """Each version keeps them under other names, and some in a closure only."""
    original(*args, **kwargs)
    connector._cuemark_given = {"uri": args[0] if args else None, **kwargs}
    if isinstance(create := vars(connector).get("_create_connection"), partial):  # the legacy client
        connector._create_connection = _Creating(connector, create.func, *create.args, **create.keywords)


def _given(connector: Any) -> dict[str, Any]:
    """One that was made before the patch still has most of them."""
    given: dict[str, Any] = vars(connector).get("_cuemark_given", {})
    return given | {n: v for n, v in vars(connector).items() if n in ("uri", "additional_headers")}


async def _connect_async(original: Any, connector: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = _given(connector)
    if (opening := _opening(given["uri"], given)) is None:
        return await original(*args, **kwargs)
    from websockets.uri import parse_uri

    from cuemark.clients.websocket.on_loop import LoopBridge

    async def dial() -> Any:
        return (await original(*args, **kwargs)).transport

    bridge = await LoopBridge.open(opening, dial)
    factory = getattr(connector, "factory", None) or connector.protocol_factory
    bridge.attach(connection := factory(getattr(connector, "ws_uri", None) or parse_uri(given["uri"])))
    connection.protocol._cuemark_bridged = True
    _keep_unread(connection)
    return connection


def _keep_unread(connection: Any) -> None:
    """Before version 14.1, the asyncio client throws away unread messages when its connection ends.

    A replay brings the end right behind them, so the app would lose what it had time to read when
    recording. No option changes that. The client calls `maybe_resume` each time it has taken a message.
    """
    from websockets.version import tag

    if tag not in ("13.1", "14.0"):
        return
    messages = connection.recv_messages
    close = messages.close

    def close_once_read() -> None:
        if messages.frames:
            messages.maybe_resume = close_once_read
        else:
            close()

    messages.close = close_once_read


class _Creating(partial[Any]):
    """A connector's `loop.create_connection`. On a redirect, the client takes it apart and makes another."""

    def __new__(cls, connector: Any, create: Any, /, *args: Any, **kwargs: Any) -> _Creating:
        return super().__new__(cls, lambda *a, **k: _create(connector, create, *a, **k), *args, **kwargs)


async def _create(connector: Any, create: Any, factory: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = _given(connector)
    if (opening := _opening(getattr(connector, "_uri", given["uri"]), given)) is None:
        return await create(factory, *args, **kwargs)
    import asyncio

    from cuemark.clients.websocket.on_loop import LoopBridge

    async def dial() -> Any:
        return (await create(asyncio.Protocol, *args, **kwargs))[0]

    bridge = await LoopBridge.open(opening, dial)
    bridge.attach(connection := factory())
    getattr(connection, "protocol", connection)._cuemark_bridged = True
    return bridge, connection


class _Connected(BaseException):
    """Stops the sync client once it has a socket. It would close that on an `Exception`."""


def _stop(sock: Any, *args: Any, **kwargs: Any) -> None:
    raise _Connected(sock)


def _bridged_socket(opening: Opening, connect_and_stop: Any) -> Any:
    __tracebackhide__ = True
    from cuemark.clients.websocket.in_threads import ThreadBridge

    def dial() -> Any:
        try:
            connect_and_stop()
        except _Connected as connected:
            return connected.args[0]

    return ThreadBridge.open(opening, dial).socket


def _like(connector: Any, **changes: Any) -> Any:
    other = object.__new__(type(connector))
    vars(other).update(vars(connector) | changes)
    return other


def _open_sync(original: Any, connector: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = vars(connector) | connector.protocol_kwargs | connector.open_socket_kwargs
    if hasattr(connector.sock, "bridge") or (opening := _opening(connector.uri, given)) is None:
        return original(*args, **kwargs)
    deadline = args[0]

    def connect_and_stop() -> None:
        _like(connector, create_connection=_stop).open_connection(type(deadline)(connector.open_timeout))

    sock = _bridged_socket(opening, connect_and_stop)
    connection = _like(connector, sock=sock, enable_tls=lambda sock, _: sock).open_connection(deadline)
    connection.protocol._cuemark_bridged = True
    return connection


def _connect_sync(original: Any, module: None, args: Any, kwargs: Any) -> Any:
    """Before version 17.1, all is in one function."""
    __tracebackhide__ = True
    url = args[0] if args else kwargs["uri"]
    if (opening := _opening(url, kwargs)) is None:
        return original(*args, **kwargs)
    sock = _bridged_socket(opening, partial(original, *args, **kwargs | {"create_connection": _stop}))
    no_tls = SimpleNamespace(wrap_socket=lambda sock, **_: sock) if url.startswith("wss") else None
    connection = original(*args, **kwargs | {"sock": sock, "ssl": no_tls})
    connection.protocol._cuemark_bridged = True
    return connection


def install_asyncio(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.connect, "__init__", _note_arguments)
    for name in ("open_tcp_connection", "create_connection"):
        if inspect.iscoroutinefunction(getattr(module.connect, name, None)):
            return patches.wrap(module.connect, name, _connect_async)


def install_legacy(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.Connect, "__init__", _note_arguments)


def install_sync(module: ModuleType, patches: Patches) -> None:
    if hasattr(getattr(module, "reconnect", None), "open_connection"):
        patches.wrap(module.reconnect, "open_connection", _open_sync)
    else:
        patches.wrap(module, "connect", _connect_sync)


def _refuse_unseen(connection: object, url: Callable[[], str]) -> None:
    """Stop a WebSocket that no cassette saw being opened from talking to its server inside one."""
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
    if not hasattr(protocol, "_cuemark_bridged"):
        uri = getattr(protocol, "uri", None) or protocol.wsuri
        _refuse_unseen(protocol, lambda: _url(uri.secure, uri.host, uri.port, uri.resource_name))
    return original(*args, **kwargs)


def _send_legacy(original: Any, protocol: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not hasattr(protocol, "_cuemark_bridged") and protocol._host:
        _refuse_unseen(
            protocol, lambda: _url(bool(protocol._secure), protocol._host, protocol._port, protocol.path)
        )
    return original(*args, **kwargs)


def _send_aiohttp(original: Any, response: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not hasattr(response._writer.transport, "from_app"):
        _refuse_unseen(
            response, lambda: "ws" + str(response._response.url).removeprefix("http").removeprefix("ws")
        )
    return original(*args, **kwargs)


def guard_protocol(module: ModuleType, patches: Patches) -> None:
    for name in ("send_text", "send_binary"):
        if protocol := getattr(module, "ClientProtocol", None):
            patches.wrap(protocol, name, _send)


def guard_legacy(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.WebSocketClientProtocol, "send", _send_legacy)


def guard_aiohttp(module: ModuleType, patches: Patches) -> None:
    for name in ("send_str", "send_bytes", "send_frame"):
        if hasattr(module.ClientWebSocketResponse, name):
            patches.wrap(module.ClientWebSocketResponse, name, _send_aiohttp)
