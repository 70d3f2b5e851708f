"""aiohttp. This module is imported only after aiohttp is.

aiohttp connects, sends, and starts the response in three steps. Here all three happen in the second,
so that one flow decides them. A replay gets an in-memory connection, so aiohttp's own parser and
response are kept. Replayed or recorded, the body is a `StreamReader` that pulls each chunk when the
app wants it: aiohttp's would hide unread frames behind an error that came after them. No public
hook allows either. Tested with aiohttp 3.9 and 3.14.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from functools import partial
from types import ModuleType
from typing import Any

import aiohttp
from aiohttp import compression_utils
from aiohttp.base_protocol import BaseProtocol
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from cuemark.clients import flow, http_responses
from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import Owner
from cuemark.patching import Patches
from cuemark.session.record.recorder import AsyncReadAhead, Recorder, noting_connect_timeout
from cuemark.session.replay.player import Broken, Player
from cuemark.wire import codings
from cuemark.wire.messages import Ending, Request, fold_headers, from_wire

_BUFFER_BYTES = 2**18
_DECODED = ("gzip", "deflate", "br", *["zstd"] * hasattr(compression_utils, "ZSTDDecompressor"))
# aiohttp 3.9 has one class for both.
_ReadTimeout = getattr(aiohttp, "SocketTimeoutError", aiohttp.ServerTimeoutError)
_ConnectTimeout = getattr(aiohttp, "ConnectionTimeoutError", aiohttp.ServerTimeoutError)


def _classify(error: BaseException) -> Ending:
    if isinstance(error, aiohttp.ClientConnectorError):
        return "unreachable"
    if isinstance(error, _ReadTimeout):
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
                raise _ReadTimeout("Timeout on reading data from socket") from None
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


class _ReplayHandler(ResponseHandler):
    def __init__(self, player: Player, method: str, timeout: float | None, timer: Any) -> None:
        super().__init__(asyncio.get_running_loop())
        self._playback, self._method, self._timeout, self._body_timer = player, method, timeout, timer
        self.connection_made(_Nowhere())
        self.force_close()

    def _reschedule_timeout(self) -> None:
        """The player keeps the read timeout."""

    def close(self) -> None:
        super().close()
        self.connection_lost(None)

    async def read(self) -> Any:
        player = self._playback
        try:
            await player.await_head(self._timeout)
        except Broken as broken:
            if broken.ending == "timeout":
                raise _ReadTimeout("Timeout on reading data from socket") from None
            # Not ServerDisconnectedError, on which aiohttp would send the request again by itself.
            raise aiohttp.ClientConnectionError(str(broken)) from None
        self.data_received(http_responses.head_bytes(player.response.status, player.headers(self._method)))
        message, _ = await super().read()
        return message, _PulledBody(player.achunks(self._timeout), self._body_timer)


async def _arrivals(live: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    try:
        while chunk := await live.readany():
            yield chunk
    except aiohttp.ClientError:
        while live._buffer:  # what came just before the failure
            yield live._read_nowait_chunk(-1)
        raise


class _PayloadSink(bytearray):
    """Takes what a payload writes."""

    async def write(self, data: bytes, **options: object) -> None:
        self.extend(data)


class _AiohttpExchange(flow.AsyncExchange[Any]):
    """To aiohttp it is a connection, until the request is sent."""

    send_request: Callable[[Connection], Any]  # aiohttp's own

    def __init__(self, owner: Owner, connect: Callable[[], Any], connector: Any, req: Any) -> None:
        self.owner, self._connect, self._connector, self._req = owner, connect, connector, req
        self._params: dict[str, Any] = {}
        headers = fold_headers(req.headers.items())
        if req.compress:  # it is compressed later, as it is written
            headers.pop("content-encoding", None)
        self.is_unread = bool(req.body) and not isinstance(req.body, aiohttp.BytesPayload)
        body = b"" if self.is_unread or not req.body else bytes(req.body._value)
        self.request = Request(req.method, str(req.url), headers, body)

    protocol = transport = property(lambda self: self)

    def set_response_params(self, **params: Any) -> None:
        self._params = params

    def close(self) -> None: ...

    def ending(self, error: BaseException) -> Ending:
        return _classify(error)

    async def read(self) -> bytes:
        req = self._req
        if hasattr(req.body, "as_bytes"):  # from aiohttp 3.12, and it keeps them
            return bytes(await req.body.as_bytes())
        await req.body.write(written := _PayloadSink())
        req.body = aiohttp.BytesPayload(bytes(written))
        return bytes(written)

    async def _over(self, connection: Connection) -> Any:
        assert connection.protocol is not None
        connection.protocol.set_response_params(**self._params)
        with ExitStack() as on_failure:
            on_failure.callback(connection.close)
            response = await self.send_request(connection)
            on_failure.callback(response.close)
            await response.start(connection)
            on_failure.pop_all()
        return response

    async def _connection(self) -> Any:
        try:
            return await self._connect()
        except TimeoutError as error:
            raise _ConnectTimeout(f"Connection timeout to host {self._req.url}") from error

    async def send(self) -> Any:
        return await self._over(await self._connection())

    async def record(self, recorder: Recorder) -> Any:
        with noting_connect_timeout(recorder, lambda error: isinstance(error, _ConnectTimeout)):
            connection = await self._connection()
        response = await self._over(connection)
        live, coding = response.content, response.headers.get("content-encoding", "").lower()
        decoded = self._params["auto_decompress"] and coding in _DECODED
        recorder.head(response.status, from_wire(response.raw_headers), decoded=decoded)
        reader = AsyncReadAhead(_arrivals(live), recorder, _classify)
        response.content = _PulledBody(reader, None, reader.stop)
        if live.at_eof():
            recorder.end("complete")
        return response

    async def drain(self, response: Any) -> None:
        with suppress(aiohttp.ClientError):
            await response.content.wait_eof()
        response.release()

    async def play(self, player: Player) -> Any:
        __tracebackhide__ = True
        req = self._req
        if player.response.ending == "unreachable":
            try:
                await player.await_head(None)
            except Broken as broken:
                if broken.is_connect_timeout:
                    raise _ConnectTimeout(f"Connection timeout to host {req.url}") from None
                raise aiohttp.ClientConnectorError(req.connection_key, OSError(0, str(broken))) from None
        if self._params["auto_decompress"] and codings.of(player.response) in _DECODED:
            player.response = codings.decoded(player.response)  # the body does not pass aiohttp's parser
        req._continue = None  # nothing will say "100 Continue"
        protocol = _ReplayHandler(player, req.method, self._params["read_timeout"], req._timer)
        return await self._over(
            Connection(self._connector, req.connection_key, protocol, asyncio.get_running_loop())
        )


async def _connect(original: Any, connector: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if owner := ownership.owner():
        if args[0].headers.get("upgrade", "").lower() == "websocket":
            from cuemark.clients.websocket import on_loop

            return await on_loop.connect_aiohttp(partial(original, *args, **kwargs), connector, args[0])
        return _AiohttpExchange(owner, partial(original, *args, **kwargs), connector, args[0])
    return await original(*args, **kwargs)


def _send(original: Any, req: Any, args: Any, kwargs: Any) -> Any:
    if not isinstance(exchange := args[0], _AiohttpExchange):
        return original(*args, **kwargs)
    exchange.send_request = original
    return flow.run_async(exchange.owner, exchange)


async def _start(original: Any, response: Any, args: Any, kwargs: Any) -> Any:
    return response if isinstance(args[0], _AiohttpExchange) else await original(*args, **kwargs)


def install(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.BaseConnector, "connect", _connect)
    patches.wrap(module.ClientRequest, "send", _send)
    patches.wrap(module.ClientResponse, "start", _start)
