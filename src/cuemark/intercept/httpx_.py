"""httpx and httpx2, sync and async.

The seam is the private `_transport_for_url`: no public hook sees clients that were built earlier
or have transports of their own. Tested with httpx 0.29 and httpx2 2.18.
"""

from __future__ import annotations

import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from cuemark.engine.cassette import Cassette
from cuemark.engine.player import Broken, Playback
from cuemark.engine.read_ahead import AsyncReadAhead, ReadAhead
from cuemark.engine.recorder import Recorder
from cuemark.intercept import active
from cuemark.wire.headers import from_wire, to_wire
from cuemark.wire.messages import Ending, Request, fold_headers

# These answer inside the process. An LLM call that such an app makes has a client of its own.
_IN_PROCESS = frozenset(
    {"MockTransport", "ASGITransport", "WSGITransport", "_TestClientTransport", "MockOpenAITransport"}
)
_ERRORS = {"dropped": "RemoteProtocolError", "timeout": "ReadTimeout", "unreachable": "ConnectError"}


@cache
def _answers_in_process(kind: type) -> bool:
    return any(base.__name__ in _IN_PROCESS for base in kind.__mro__)


def _is_in_process(transport: Any) -> bool:
    """Also through wrappers, such as one that retries, so long as each holds a single transport."""
    for _ in range(8):
        if _answers_in_process(transport.__class__):
            return True
        held = getattr(transport, "__dict__", {}).values()
        inner = [
            item for item in held if hasattr(item, "handle_request") or hasattr(item, "handle_async_request")
        ]
        if len(inner) != 1 or type(inner[0]).__module__.startswith("httpcore"):
            break
        transport = inner[0]
    return False


def _request(request: Any, body: bytes) -> Request:
    return Request(request.method, str(request.url), fold_headers(request.headers.raw), body)


def _timeout(request: Any) -> float | None:
    return request.extensions.get("timeout", {}).get("read")  # type: ignore[no-any-return]


def _interrupt(response: Any) -> bool:
    """Wake the thread that reads `response`. An HTTP/2 connection is shared, so it is left alone."""
    stream = response.extensions.get("network_stream")
    connection = stream and response.http_version != "HTTP/2" and stream.get_extra_info("socket")
    if connection:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # below TLS, which the reader is inside
    return bool(connection)


def classify(httpx: Any, error: BaseException) -> Ending:
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return "unreachable"
    if isinstance(error, httpx.TimeoutException):
        return "timeout"
    return "dropped" if isinstance(error, Exception) else "cancelled"


def install(httpx: Any) -> None:
    if hasattr(httpx.Client._transport_for_url, "__wrapped__"):  # both names can be one module
        return

    ending_of = partial(classify, httpx)

    def translated(broken: Broken) -> Exception:
        return getattr(httpx, _ERRORS[broken.ending])(str(broken))  # type: ignore[no-any-return]

    class Stream(httpx.SyncByteStream):  # type: ignore[misc]
        def __init__(self, chunks: Iterator[bytes], close: Callable[[], None] | None = None) -> None:
            self._chunks, self._close = chunks, close

        def __iter__(self) -> Iterator[bytes]:
            __tracebackhide__ = True
            try:
                for chunk in self._chunks:  # noqa: UP028 (`yield from` would close the source with this generator)
                    yield chunk
            except Broken as broken:
                raise translated(broken) from None

        def close(self) -> None:
            if self._close:
                self._close()

    class AsyncStream(httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, chunks: AsyncIterator[bytes], live: Any = None) -> None:
            self._chunks, self._live = chunks, live

        async def __aiter__(self) -> AsyncIterator[bytes]:
            __tracebackhide__ = True
            try:
                async for chunk in self._chunks:
                    yield chunk
            except Broken as broken:
                raise translated(broken) from None

        async def aclose(self) -> None:
            if isinstance(self._chunks, AsyncReadAhead):
                try:
                    await self._chunks.aclose()
                finally:
                    await self._live.aclose()

    def replayed(playback: Playback, request: Any, stream: Any) -> Any:
        return httpx.Response(
            playback.response.status, headers=to_wire(playback.headers(request.method)), stream=stream
        )

    def was_read(response: Any, recorder: Recorder) -> bool:
        """Note the head. A transport of the user's may have read, and so decoded, the body already."""
        recorder.head(
            response.status_code, from_wire(response.headers.raw), decoded=response.is_stream_consumed
        )
        if response.is_stream_consumed:
            recorder.feed(response.content)
            recorder.end("complete")
        return bool(response.is_stream_consumed)

    class Transport:
        def __init__(self, inner: Any, cassette: Cassette) -> None:
            self._inner, self._cassette = inner, cassette

        def __getattr__(self, name: str) -> Any:
            return getattr(self._inner, name)

        def _passes_unread(self, request: Any) -> bool:
            is_streamed = not isinstance(request.stream, httpx.ByteStream)
            return is_streamed and active.has_no_interest(self._cassette, _request(request, b""))

        def handle_request(self, request: Any) -> Any:
            __tracebackhide__ = True
            decision = (
                None
                if self._passes_unread(request)
                else self._cassette.decide(_request(request, request.read()))
            )
            if not isinstance(decision, Playback):
                with active.going_live(decision, ending_of):
                    response = self._inner.handle_request(request)
                if decision and not was_read(response, decision):
                    source = response.stream
                    reader = ReadAhead(
                        iter(source), decision, ending_of, source.close, lambda: _interrupt(response)
                    )
                    response.stream = Stream(reader, reader.close)
                if not decision or not decision.instead:
                    return response
                response.read()
                decision = decision.instead()
            timeout = _timeout(request)
            try:
                decision.wait_for_head(timeout)
            except Broken as broken:
                raise translated(broken) from None
            return replayed(decision, request, Stream(decision.chunks(timeout)))

        async def handle_async_request(self, request: Any) -> Any:
            __tracebackhide__ = True
            decision = None
            if not self._passes_unread(request):
                decision = self._cassette.decide(_request(request, await request.aread()))
            if not isinstance(decision, Playback):
                with active.going_live(decision, ending_of):
                    response = await self._inner.handle_async_request(request)
                if decision and not was_read(response, decision):
                    source = response.stream
                    response.stream = AsyncStream(AsyncReadAhead(aiter(source), decision, ending_of), source)
                if not decision or not decision.instead:
                    return response
                await response.aread()
                decision = decision.instead()
            timeout = _timeout(request)
            try:
                await decision.await_head(timeout)
            except Broken as broken:
                raise translated(broken) from None
            return replayed(decision, request, AsyncStream(decision.achunks(timeout)))

    usual = (httpx.HTTPTransport, httpx.AsyncHTTPTransport)

    def patch(client: Any) -> None:
        original = client._transport_for_url

        def _transport_for_url(self: Any, url: Any) -> Any:
            transport = original(self, url)
            if type(transport) not in usual and (not active.innermost() or _is_in_process(transport)):
                return transport
            return Transport(transport, cassette) if (cassette := active.current()) else transport

        _transport_for_url.__wrapped__ = original  # type: ignore[attr-defined]
        client._transport_for_url = _transport_for_url

    patch(httpx.Client)
    patch(httpx.AsyncClient)
