"""Python's own clients: urllib.request, and `http.client` used directly, as by httplib2 and xmlrpc.

A connection that has a call for a cassette gets a placeholder for its socket, so its own code still writes
the request and parses the response. The call is decided when its last byte is written, and the real socket
is opened only for one that goes live. Any other connection is left as it is.
"""

from __future__ import annotations

import http.client
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from operator import methodcaller
from types import ModuleType
from typing import Any
from urllib.error import URLError

from cuemark.clients import flow, http_responses
from cuemark.clients.hand_written import HEAD, request_of
from cuemark.clients.http_responses import FakeSocket
from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import Owner
from cuemark.patching import Patches
from cuemark.session.record.recorder import Recorder, noting_connect_timeout
from cuemark.session.replay.player import Broken, Player
from cuemark.wire.messages import Ending, Request, fold_headers, host_and_port
from cuemark.wire.patterns import lazy

_CHUNK_SIZE = lazy(rb"([0-9a-fA-F]+)[^\r\n]*\r\n")


def _origin(connection: Any) -> str:
    """No public name says where a tunnel leads. Tested with Python 3.11."""
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    host, port = connection._tunnel_host or connection.host, connection._tunnel_port or connection.port
    return f"{scheme}://{host_and_port(host, port, scheme)}"


def _unchunked(data: bytearray, at: int) -> bytes | None:
    """The body that starts at `at`, or None if more is to come."""
    parts: list[bytearray] = []
    while data.endswith(b"\r\n\r\n") and (line := _CHUNK_SIZE.match(data, at)):
        if not (size := int(line[1], 16)):
            return b"".join(parts)
        parts.append(data[line.end() : line.end() + size])
        at = line.end() + size + 2
    return None


def _whole_request(written: bytearray, origin: str) -> Request | None:
    if not (head := HEAD.match(written)) or not head[4]:
        return None
    headers = request_of(head, origin).headers
    if "chunked" in headers.get("transfer-encoding", "").lower():
        body = _unchunked(written, head.end())
    else:
        length = headers.get("content-length", "")
        is_all = len(written) - head.end() >= (int(length) if length.isdecimal() else 0)
        body = bytes(written[head.end() :]) if is_all else None
    return None if body is None else request_of(head, origin, body)


def _raising(error: BaseException) -> Iterator[bytes]:
    __tracebackhide__ = True
    yield from ()
    raise error


class _Socket:
    """Takes the place of a connection's socket. Any other attribute is the real socket's, which it opens."""

    def __init__(self, connection: Any) -> None:
        self._real, self._origin = connection.sock, _origin(connection)
        # Dropped once there is a real socket, which a cycle of references would keep open.
        self._connection = None if self._real else connection
        self._timeout = http_responses.timeout_s(connection.timeout)
        self._settings: list[methodcaller] = []
        self._written = bytearray()
        self._answer: FakeSocket | BaseException | None = None

    def real(self) -> Any:
        if self._real is None:
            connection: Any = self._connection
            connection.sock = None
            try:
                with ownership.passing():
                    connection.connect()
                self._real, self._connection = connection.sock, None
            finally:
                connection.sock = self
            for setting in self._settings:
                setting(self._real)
        return self._real

    def _flushed(self) -> Any:
        """The real socket, once it has been sent what no cassette has taken."""
        __tracebackhide__ = True
        written, self._written = self._written, bytearray()
        if written:
            self.real().sendall(written)
        return self.real()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._flushed(), name)

    def _set(self, setting: methodcaller) -> None:
        if self._real:
            setting(self._real)
        else:
            self._settings.append(setting)

    def setsockopt(self, *args: Any) -> None:
        self._set(methodcaller("setsockopt", *args))

    def shutdown(self, how: int) -> None:
        if self._real:
            self._real.shutdown(how)

    def settimeout(self, seconds: float | None) -> None:
        self._timeout = seconds
        self._set(methodcaller("settimeout", seconds))

    def gettimeout(self) -> float | None:
        return self._timeout

    def sendall(self, data: Any) -> None:
        __tracebackhide__ = True
        self._written += memoryview(data)
        self._answer = None
        if not (owner := ownership.owner()) or not HEAD.match(self._written):
            self._flushed()
        elif request := _whole_request(self._written, self._origin):
            exchange, self._written = _ConnectionExchange(self, request, self._written), bytearray()
            try:
                if _is_forwarded(owner, request):
                    exchange.send()
                else:
                    self._answer = flow.run(owner, exchange)
            except BaseException as error:
                self._answer = error
                if not (exchange.is_sent and isinstance(error, Exception)):  # that is for `getresponse`
                    raise

    def makefile(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        answer, self._answer = self._answer, None
        if isinstance(answer, BaseException):
            # Raised from here, it would leave `http.client` a half-built response that cannot be closed.
            answer = FakeSocket(_raising(answer))
        return (answer or self._flushed()).makefile(*args, **kwargs)

    def close(self) -> None:
        if isinstance(self._answer, FakeSocket):
            self._answer.close()
        if self._real:
            self._real.close()


def _is_forwarded(owner: Owner, request: Request) -> bool:
    is_from_a_server = ownership.caller().serves is not None
    return is_from_a_server and any(
        one.own_servers.forwards(request, one.under_way) for one in owner.sessions
    )


class _ConnectionExchange(flow.Exchange[FakeSocket | None]):
    """Its response is what to read in place of the real socket, if anything."""

    def __init__(self, placeholder: _Socket, request: Request, written: bytearray) -> None:
        self._socket, self.request, self._written = placeholder, request, written
        self._is_connected = self.is_sent = False

    def ending(self, error: BaseException) -> Ending:
        is_unreachable = isinstance(error, OSError) and not self._is_connected
        return "unreachable" if is_unreachable else http_responses.classify(error)

    def send(self) -> None:
        with ownership.passing():
            self._socket.real().sendall(self._written)
        self.is_sent = True

    def record(self, recorder: Recorder) -> FakeSocket:
        with noting_connect_timeout(recorder, lambda error: isinstance(error, TimeoutError)):
            real = self._socket.real()
        self._is_connected = True
        self.send()
        live = http.client.HTTPResponse(real, method=self.request.method)
        try:
            live.begin()
        except BaseException:
            live.close()
            raise
        return http_responses.recording(live, recorder)

    def drain(self, response: FakeSocket | None) -> None:
        assert response
        with closing(response):
            response.readall()

    def play(self, player: Player) -> FakeSocket:
        __tracebackhide__ = True
        if player.response.ending == "unreachable":
            next(self._replay(player))  # it raises
        return FakeSocket(self._replay(player))

    def _replay(self, player: Player) -> Iterator[bytes]:
        __tracebackhide__ = True
        try:
            yield from http_responses.replay(player, self.request.method, self._socket.gettimeout())
        except Broken as broken:
            raise http_responses.os_error(broken) from None


def _send(send: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    is_new = not isinstance(connection.sock, _Socket) and (owner := ownership.owner()).is_cassette
    if is_new and args and isinstance(args[0], bytes) and (head := HEAD.match(args[0])):
        can_send = connection.sock or connection.auto_open
        if can_send and owner.needs_body(request_of(head, _origin(connection))):
            connection.sock = _Socket(connection)
    return send(*args, **kwargs)


def _connect_later(connect: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if not ownership.owner().is_cassette:
        return connect(*args, **kwargs)
    connection.sock = None
    connection.sock = _Socket(connection)
    return None


def _connect(connect: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    """No request is known yet, so a server on loopback is connected to unless the cassette has its calls."""
    # A subclass's own `connect` goes on to use the socket.
    is_whole = getattr(type(connection).connect, "__module__", "") == http.client.__name__
    if is_whole and (owner := ownership.owner()).is_cassette:
        origin = _origin(connection)
        is_held = any(session.own_servers.is_recorded(origin) for session in owner.sessions)
        if is_held or owner.needs_body(Request("GET", f"{origin}/", {})):
            return _connect_later(connect, connection, args, kwargs)
    return connect(*args, **kwargs)


def install(module: ModuleType, patches: Patches) -> None:
    """While vcrpy's stubs have these names, only `_baseclass` leads to the real ones. Tested with 10."""
    kinds = [vars(module)[name] for name in ("HTTPConnection", "HTTPSConnection") if name in vars(module)]
    kinds = [getattr(kind, "_baseclass", kind) for kind in kinds]
    patches.wrap(kinds[0], "send", _send)
    for kind in kinds:
        patches.wrap(kind, "connect", _connect)


def install_httplib2(module: ModuleType, patches: Patches) -> None:
    """It connects in its own way, and always just before a request."""
    for kind in (module.HTTPConnectionWithTimeout, module.HTTPSConnectionWithTimeout):
        patches.wrap(getattr(kind, "_baseclass", kind), "connect", _connect_later)


def _is_connect_timeout(error: Exception) -> bool:
    return isinstance(error, URLError) and isinstance(error.reason, TimeoutError)


class _UrllibExchange(flow.Exchange[Any]):
    def __init__(self, send: Callable[[], Any], req: Any) -> None:
        self._send, self._req = send, req
        self.is_unread = http_responses.is_streamed(req.data)
        body = b"" if self.is_unread else http_responses.body_bytes(req.data, "latin-1")
        self.request = Request(req.get_method(), req.full_url, fold_headers(req.header_items()), body)

    def ending(self, error: BaseException) -> Ending:
        return "unreachable" if isinstance(error, URLError) else http_responses.classify(error)

    def read(self) -> bytes:
        # The public setter would drop Content-Length.
        self._req._data = body = http_responses.body_bytes(self._req.data, "latin-1")
        return body

    def send(self) -> Any:
        return self._send()

    def record(self, recorder: Recorder) -> Any:
        with noting_connect_timeout(recorder, _is_connect_timeout):
            live = self.send()
        live.msg = live.headers  # urllib has put the reason there
        return self._as_urllibs(http_responses.recorded(live, recorder, self.request.method))

    def drain(self, response: Any) -> None:
        response.read()

    def play(self, player: Player) -> Any:
        __tracebackhide__ = True
        timeout = http_responses.timeout_s(self._req.timeout)
        try:
            return self._as_urllibs(http_responses.replayed(player, self.request.method, timeout))
        except Broken as broken:
            error = http_responses.os_error(broken)
            raise (URLError(error) if broken.ending == "unreachable" else error) from None

    def _as_urllibs(self, response: Any) -> Any:
        response.url, response.msg = self._req.get_full_url(), response.reason
        return response


def _do_open(original: Any, handler: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if owner := ownership.owner():
        return flow.run(owner, _UrllibExchange(partial(original, *args, **kwargs), args[1]))
    return original(*args, **kwargs)


def install_urllib(module: ModuleType, patches: Patches) -> None:
    """`do_open` is below redirects, authentication and error handling."""
    patches.wrap(module.AbstractHTTPHandler, "do_open", _do_open)
