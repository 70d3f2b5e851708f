"""httpx and httpx2, sync and async, below the app's own transports and below mocks.

The lowest patch is on the connection pool of httpcore, which is where respx mocks. A transport whose pool
nobody has mocked answers at once, which spares a call its translation to httpcore and back. That
check reads the private `HTTPTransport._pool`, and a URL is remembered by its private `_uri_reference`.
Tested with httpx 0.27 and 0.28, and httpx2 2.9 and 2.18.
"""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import Any

from cuemark import portable
from cuemark.clients import flow
from cuemark.clients.ownership import ownership
from cuemark.patching import Patches
from cuemark.session.record.recorder import AsyncReadAhead, ReadAhead, Recorder, noting_connect_timeout
from cuemark.session.replay.player import Broken, Player
from cuemark.wire.messages import Ending, Request, fold_headers, from_wire, host_and_port, to_wire

_ERRORS = {"dropped": "RemoteProtocolError", "timeout": "ReadTimeout", "unreachable": "ConnectError"}
_SYNC, _ASYNC = "handle_request", "handle_async_request"


def classify(library: ModuleType, error: BaseException) -> Ending:
    if isinstance(error, library.ConnectError | library.ConnectTimeout | library.ProxyError):
        return "unreachable"
    if isinstance(error, library.TimeoutException):
        return "timeout"
    return "dropped" if isinstance(error, Exception) else "cancelled"


def _error(library: ModuleType, broken: Broken) -> BaseException:
    name = "ConnectTimeout" if broken.is_connect_timeout else _ERRORS[broken.ending]
    error: BaseException = getattr(library, name)(str(broken))
    return error


_url_text = lru_cache(maxsize=256)(str)  # httpx would put the URL together again for each call


@lru_cache(maxsize=256)  # a client sends nearly the same ones each time
def _header(raw: tuple[bytes, bytes]) -> tuple[str, str]:
    return raw[0].lower().decode("latin-1"), raw[1].decode("latin-1")


def _headers(raw: list[tuple[bytes, bytes]]) -> dict[str, str]:
    headers = dict(map(_header, raw))
    return headers if len(headers) == len(raw) else fold_headers(raw)


def _interrupt(response: Any) -> bool:
    """Wake the thread that reads `response`. An HTTP/2 connection is shared, so it is left alone."""
    stream, version = response.extensions.get("network_stream"), response.extensions.get("http_version")
    connection = stream and version != b"HTTP/2" and stream.get_extra_info("socket")
    if connection:
        with suppress(OSError):
            portable.wake_reader(connection)
    return bool(connection)


class _HttpxBody:
    def __init__(
        self, library: ModuleType, chunks: Iterator[bytes], on_close: Callable[[], None] | None = None
    ) -> None:
        self._library, self._chunks, self._on_close = library, chunks, on_close

    def __iter__(self) -> Iterator[bytes]:
        __tracebackhide__ = True
        try:
            for chunk in self._chunks:  # noqa: UP028 (`yield from` would close the source with this generator)
                yield chunk
        except Broken as broken:
            raise _error(self._library, broken) from None

    def close(self) -> None:
        if self._on_close:
            self._on_close()


class _AsyncBody:
    def __init__(self, library: ModuleType, chunks: Any, live: Any = None) -> None:
        """With `live`, the library's own stream, `chunks` reads ahead of the app."""
        self._library, self._chunks, self._live = library, chunks, live

    async def __aiter__(self) -> AsyncIterator[bytes]:
        __tracebackhide__ = True
        try:
            async for chunk in self._chunks:
                yield chunk
        except Broken as broken:
            raise _error(self._library, broken) from None

    async def aclose(self) -> None:
        if self._live is not None:
            try:
                await self._chunks.aclose()
            finally:
                await self._live.aclose()


class _Httpx:
    """The types of httpx or httpx2."""

    def __init__(self, library: ModuleType) -> None:
        self.library = library
        self.body = partial(type("Body", (_HttpxBody, library.SyncByteStream), {}), library)
        self.async_body = partial(type("AsyncBody", (_AsyncBody, library.AsyncByteStream), {}), library)

    def request(self, native: Any, body: bytes) -> Request:
        return Request(
            native.method, _url_text(native.url._uri_reference), _headers(native.headers.raw), body
        )

    def response(self, status: int, headers: list[tuple[bytes, bytes]], body: object) -> Any:
        return self.library.Response(status, headers=headers, stream=body)

    def note_head(self, response: Any, recorder: Recorder) -> None:
        recorder.head(response.status_code, from_wire(response.headers.raw))

    def keep(self, native: Any, body: bytes) -> bytes:
        native.stream = self.library.ByteStream(body)
        return body


class _Httpcore(_Httpx):
    """The types of httpcore or httpcore2."""

    def __init__(self, library: ModuleType) -> None:
        self.library = library
        self.body = partial(_HttpxBody, library)
        self.async_body = partial(_AsyncBody, library)

    def request(self, native: Any, body: bytes) -> Request:
        url = native.url
        netloc = host_and_port(url.host.decode(), url.port)
        address = f"{url.scheme.decode()}://{netloc}{url.target.decode('latin-1')}"
        return Request(native.method.decode(), address, _headers(native.headers), body)

    def response(self, status: int, headers: list[tuple[bytes, bytes]], body: object) -> Any:
        return self.library.Response(status, headers=headers, content=body)

    def note_head(self, response: Any, recorder: Recorder) -> None:
        recorder.head(response.status, from_wire(response.headers))

    def keep(self, native: Any, body: bytes) -> bytes:
        native.stream = self.library.Request("", "", content=body).stream
        return body


class _HttpxCall:
    def __init__(self, types: _Httpx, handle: Callable[[Any], Any], native: Any) -> None:
        self._types, self._handle, self._native = types, handle, native
        self._timeout = native.extensions.get("timeout", {}).get("read")
        self.is_unread = type(native.stream).__name__ != "ByteStream"
        self.request = types.request(native, b"" if self.is_unread else b"".join(native.stream))

    def ending(self, error: BaseException) -> Ending:
        return classify(self._types.library, error)

    def _is_connect_timeout(self, error: Exception) -> bool:
        return isinstance(error, self._types.library.ConnectTimeout)

    def _replayed(self, player: Player, body: object) -> Any:
        return self._types.response(
            player.response.status, to_wire(player.headers(self.request.method)), body
        )


class _HttpxExchange(_HttpxCall, flow.Exchange[Any]):
    def read(self) -> bytes:
        return self._types.keep(self._native, b"".join(self._native.stream))

    def send(self) -> Any:
        return self._handle(self._native)

    def record(self, recorder: Recorder) -> Any:
        with noting_connect_timeout(recorder, self._is_connect_timeout):
            response = self.send()
        self._types.note_head(response, recorder)
        live, interrupt = response.stream, partial(_interrupt, response)
        reader = ReadAhead(iter(live), recorder, self.ending, live.close, interrupt)
        response.stream = self._types.body(reader, reader.close)
        return response

    def drain(self, response: Any) -> None:
        try:
            response.read()
        finally:
            response.close()

    def play(self, player: Player) -> Any:
        __tracebackhide__ = True
        try:
            player.wait_for_head(self._timeout)
        except Broken as broken:
            raise _error(self._types.library, broken) from None
        return self._replayed(player, self._types.body(player.chunks(self._timeout)))


class _AsyncHttpxExchange(_HttpxCall, flow.AsyncExchange[Any]):
    async def read(self) -> bytes:
        return self._types.keep(self._native, b"".join([part async for part in self._native.stream]))

    async def send(self) -> Any:
        return await self._handle(self._native)

    async def record(self, recorder: Recorder) -> Any:
        with noting_connect_timeout(recorder, self._is_connect_timeout):
            response = await self.send()
        self._types.note_head(response, recorder)
        live = response.stream
        response.stream = self._types.async_body(AsyncReadAhead(aiter(live), recorder, self.ending), live)
        return response

    async def drain(self, response: Any) -> None:
        try:
            await response.aread()
        finally:
            await response.aclose()

    async def play(self, player: Player) -> Any:
        __tracebackhide__ = True
        try:
            await player.await_head(self._timeout)
        except Broken as broken:
            raise _error(self._types.library, broken) from None
        return self._replayed(player, self._types.async_body(player.achunks(self._timeout)))


_httpx_types = cache(_Httpx)


def _patch(patches: Patches, kind: type, types_for: Callable[[Any], _Httpx]) -> None:
    name = _SYNC if hasattr(kind, _SYNC) else _ASYNC

    def handle(original: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        pool = getattr(instance, "_pool", None)
        ours = patches.latest.get((type(pool), name))
        is_mocked_below = pool and not (ours and vars(type(pool)).get(name) is ours.layer)
        if is_mocked_below or not (owner := ownership.owner()):
            return original(*args, **kwargs)
        request = args[0] if args else kwargs["request"]
        if name == _SYNC:
            return flow.run(owner, _HttpxExchange(types_for(request), original, request))
        return flow.run_async(owner, _AsyncHttpxExchange(types_for(request), original, request))

    patches.wrap_below_others(kind, name, handle)


def install_pools(httpcore: ModuleType, patches: Patches) -> None:
    types = _Httpcore(httpcore)
    for pool in (httpcore.ConnectionPool, httpcore.AsyncConnectionPool):
        _patch(patches, pool, lambda request: types)


def install(httpx: ModuleType, patches: Patches) -> None:
    types = _httpx_types(httpx)
    for transport in (httpx.HTTPTransport, httpx.AsyncHTTPTransport):
        _patch(patches, transport, lambda request: types)


def install_native(module: ModuleType, patches: Patches) -> None:
    """A library's transports that reach the network through C or Rust."""
    for kind in vars(module).values():
        is_its_own = isinstance(kind, type) and kind.__module__.startswith(module.__name__)
        if is_its_own and (_SYNC in vars(kind) or _ASYNC in vars(kind)):
            _patch(
                patches,
                kind,
                lambda request: _httpx_types(sys.modules[type(request).__module__.split(".")[0]]),
            )
