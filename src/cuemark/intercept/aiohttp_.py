"""aiohttp. This module is imported only after aiohttp is.

A replay gets an in-memory connection from `BaseConnector.connect`, so aiohttp's own parser and
response are kept. Replayed or recorded, the body is a `StreamReader` that pulls each chunk when the
app wants it: aiohttp's would hide unread frames behind an error that came after them. No public
hook allows either. Tested with aiohttp 3.14.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp.base_protocol import BaseProtocol
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from cuemark.engine.player import Broken, Playback
from cuemark.engine.read_ahead import AsyncReadAhead
from cuemark.engine.recorder import Recorder
from cuemark.intercept import active, guard, http_client
from cuemark.wire.headers import from_wire
from cuemark.wire.messages import Ending, Request, fold_headers

_BUFFER_BYTES = 2**18


def _classify(error: BaseException) -> Ending:
    if isinstance(error, aiohttp.ClientConnectorError):
        return "unreachable"
    if isinstance(error, aiohttp.SocketTimeoutError):
        return "timeout"
    # A total timeout is the app giving up, which it does again on replay.
    return "cancelled" if isinstance(error, TimeoutError | asyncio.CancelledError) else "dropped"


class _Unpaused(BaseProtocol):
    def pause_reading(self) -> None: ...
    def resume_reading(self, *args: Any, **kwargs: Any) -> None: ...


class _PulledBody(aiohttp.StreamReader):
    def __init__(
        self, chunks: AsyncIterator[bytes], timer: Any, on_leave: Callable[[], None] | None = None
    ) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(_Unpaused(loop), _BUFFER_BYTES, timer=timer, loop=loop)
        self._chunks, self._on_leave = chunks, on_leave

    async def _wait(self, func_name: str) -> None:
        __tracebackhide__ = True
        try:
            with self._timer:
                chunk = await anext(self._chunks, None)
        except Broken as broken:
            if broken.ending == "timeout":
                raise aiohttp.SocketTimeoutError("Timeout on reading data from socket") from None
            raise aiohttp.ClientPayloadError(f"Response payload is not completed: {broken}") from None
        if chunk is None:
            self.feed_eof()
        else:
            self.begin_http_chunk_receiving()
            self.feed_data(chunk)
            self.end_http_chunk_receiving()

    async def wait_eof(self) -> None:
        while not self.is_eof():
            await self._wait("wait_eof")

    def set_exception(self, *args: Any, **kwargs: Any) -> None:
        """This is how a response tells its body that the app has closed it."""
        super().set_exception(*args, **kwargs)
        if self._on_leave:
            self._on_leave()


class _Nowhere(asyncio.Transport):
    def write(self, data: Any) -> None: ...
    def close(self) -> None: ...
    def abort(self) -> None: ...
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...
    def is_closing(self) -> bool:
        return False


class _Replay(ResponseHandler):
    def __init__(self, playback: Playback, method: str, timeout: float | None, timer: Any) -> None:
        super().__init__(asyncio.get_running_loop())
        self._playback, self._method, self._timeout, self._body_timer = playback, method, timeout, timer
        self.connection_made(_Nowhere())
        self.force_close()

    def _reschedule_timeout(self) -> None:
        """The playback keeps the read timeout."""

    def close(self) -> None:
        super().close()
        self.connection_lost(None)

    async def read(self) -> Any:
        playback = self._playback
        try:
            await playback.await_head(self._timeout)
        except Broken as broken:
            if broken.ending == "timeout":
                raise aiohttp.SocketTimeoutError("Timeout on reading data from socket") from None
            # Not ServerDisconnectedError, on which aiohttp would send the request again by itself.
            raise aiohttp.ClientConnectionError(str(broken)) from None
        self.data_received(http_client.head_bytes(playback.response.status, playback.headers(self._method)))
        message, _ = await super().read()
        return message, _PulledBody(playback.achunks(self._timeout), self._body_timer)


async def _arrivals(live: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    try:
        while chunk := await live.readany():
            yield chunk
    except aiohttp.ClientError:
        while live._buffer:  # what came just before the failure
            yield live._read_nowait_chunk(-1)
        raise


def install(module: Any) -> None:
    connect, start = aiohttp.BaseConnector.connect, aiohttp.ClientResponse.start

    def replay(connector: Any, req: Any, playback: Playback, timeout: Any) -> Connection:
        if playback.response.ending == "unreachable":
            try:
                playback.wait_for_head(0)
            except Broken as broken:
                raise aiohttp.ClientConnectorError(req.connection_key, OSError(0, str(broken))) from None
        req._continue = None  # nothing will say "100 Continue"
        protocol = _Replay(playback, req.method, timeout.sock_read, req._timer)
        return Connection(connector, req.connection_key, protocol, asyncio.get_running_loop())

    async def _connect(connector: Any, req: Any, traces: Any, timeout: Any) -> Any:
        __tracebackhide__ = True
        if not (cassette := active.current()):
            return await connect(connector, req, traces, timeout)
        url, headers = str(req.url), fold_headers(req.headers.items())
        decision = None
        is_streamed = not isinstance(req.body, bytes | aiohttp.BytesPayload)
        if not (is_streamed and active.has_no_interest(cassette, Request(req.method, url, headers))):
            body = await req.body.as_bytes() if req.body else b""
            if req.compress:  # it is compressed later, as it is written
                headers.pop("content-encoding", None)
            decision = cassette.decide(Request(req.method, url, headers, body))
        if isinstance(decision, Playback):
            return replay(connector, req, decision, timeout)
        if decision is None:
            guard.passed.add((req.url.raw_host, req.url.explicit_port, req.url.raw_path))
        with active.going_live(decision, _classify):
            connection: Any = await connect(connector, req, traces, timeout)
        connection.cuemark = decision and (
            decision,
            lambda playback: replay(connector, req, playback, timeout),
        )
        return connection

    async def _start(response: Any, connection: Any) -> Any:
        if not getattr(connection, "cuemark", None):
            return await start(response, connection)
        recorder: Recorder = connection.cuemark[0]
        try:
            await start(response, connection)
        except BaseException as error:
            recorder.end(_classify(error))
            raise
        live = response.content
        decoded = getattr(live, "total_compressed_bytes", None) is not None
        recorder.head(response.status, from_wire(response.raw_headers), decoded=decoded)
        reader = AsyncReadAhead(_arrivals(live), recorder, _classify)
        response.content = _PulledBody(reader, None, reader.stop)
        if live.at_eof():
            recorder.end("complete")
        if recorder.instead:
            with suppress(aiohttp.ClientError):
                await response.content.wait_eof()
            await response._wait_released()
            again = connection.cuemark[1](recorder.instead())
            again.protocol.set_response_params(skip_payload=response.method == "HEAD")
            response._cache.clear()  # it holds the live headers
            await start(response, again)
        return response

    module.BaseConnector.connect = _connect
    module.ClientResponse.start = _start
