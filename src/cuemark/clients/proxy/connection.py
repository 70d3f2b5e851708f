"""Serving HTTP/1.1 on h11, for the forward proxy and for `CassetteServer`.

An ASGI server cannot do two things that a replay needs: drop a connection before the head, and
stop at once. A request is read whole and answered by a task, which is cancelled if the child hangs
up. A task that leaves its reply unfinished drops the connection.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Callable, Coroutine
from http.client import responses
from typing import Any, cast

import h11

from cuemark import waiting
from cuemark.wire import own_errors
from cuemark.wire.messages import Headers, Request, fold_headers, to_wire

MAX_BODY_BYTES = 256 * 1024 * 1024
MAX_HEAD_BYTES = 256 * 1024
_ACCEPT_AGAIN_S = 0.05

# The request's `url` is its target, as in `/openai/chat/completions`.
RequestHandler = Callable[[Request, "Connection"], Coroutine[Any, Any, None]]


class Connection(asyncio.Protocol):
    """`start` is what has been read from it already."""

    def __init__(self, answer: RequestHandler, start: bytes) -> None:
        self.task: asyncio.Task[None] | None = None  # the answer under way
        self.common_headers: Headers = ()  # go with whatever answers the current request
        self.lost = asyncio.Event()
        self._answer, self._start = answer, start
        self._http = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        self._writable = asyncio.Event()
        self._method, self._target = "", ""
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._unsent: list[bytes] = []
        self._upgraded: Callable[[bytes], None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._writable.set()
        if self._start:
            self.data_received(self._start)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()
        if self.task:
            self.task.cancel()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def abort(self) -> None:
        self._transport.abort()

    @property
    def is_http_2(self) -> bool:
        tls = self._transport.get_extra_info("ssl_object")
        return bool(tls) and tls.selected_alpn_protocol() == "h2"

    async def serve(self) -> None:
        """Until the client hangs up. If this is cancelled, it drops the connection and ends the answer."""
        try:
            await self._ended()
        except asyncio.CancelledError:
            self.abort()
            await self._ended()
            raise

    async def _ended(self) -> None:
        await self.lost.wait()
        if self.task:
            await asyncio.wait([self.task])

    def upgrade(self, receive: Callable[[bytes], None]) -> asyncio.Transport:
        """From here on the connection carries no HTTP, and it closes when the answer's task ends."""
        self._upgraded = receive
        return self._transport

    def data_received(self, data: bytes) -> None:
        if self._upgraded:
            return self._upgraded(data)
        self._http.receive_data(data)
        self._read()

    def _read(self) -> None:
        try:
            while not self.task and (event := self._http.next_event()) is not h11.NEED_DATA:
                self._take(event)
        except h11.RemoteProtocolError as error:  # h11's own text may quote a header, and so a key
            reasons = {413: f"has a body of over {MAX_BODY_BYTES >> 20} MiB", 431: "has too long a head"}
            reason = reasons.get(error.error_status_hint, "is not valid HTTP/1.1")
            self.error(error.error_status_hint, "refused", f"The request {reason}.")
            self._close()

    def _take(self, event: object) -> None:
        if isinstance(event, h11.Request):
            self._method, self._target = event.method.decode(), event.target.decode("latin-1")
            self._headers = fold_headers(event.headers)
            _check_size(int(self._headers.get("content-length", 0)))
            if self._http.they_are_waiting_for_100_continue:
                self._send(h11.InformationalResponse(status_code=100, headers=[]))
        elif isinstance(event, h11.Data):
            self._body += event.data
            _check_size(len(self._body))
        else:
            request = Request(self._method, self._target, self._headers, bytes(self._body))
            self._body.clear()
            self.task = asyncio.create_task(self._answer(request, self))
            self.task.add_done_callback(self._answered)

    def _answered(self, task: asyncio.Task[None]) -> None:
        self.task, self.common_headers, self._method = None, (), ""
        if self.lost.is_set():
            return
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
            self._read()
        else:
            self._close()

    def _send(self, event: h11.Event) -> None:
        if not self._unsent:  # all that is ready in this turn of the loop goes in one system call
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(self._http.send(event) or b"")

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if not self._transport.is_closing():
            self._transport.write(b"".join(unsent))

    def _close(self) -> None:
        self._flush()
        self._transport.close()

    @property
    def has_head(self) -> bool:
        return self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE)

    def head(self, status: int, headers: Headers) -> None:
        fields = to_wire([*headers, *self.common_headers])
        self._send(h11.Response(status_code=status, headers=fields, reason=responses.get(status, "")))

    async def write(self, chunk: bytes) -> None:
        if chunk and self._method != "HEAD":
            self._send(h11.Data(data=chunk))
            await self._writable.wait()

    def end(self) -> None:
        self._send(h11.EndOfMessage())

    def error(self, status: int, kind: str, message: str) -> None:
        answer = own_errors.response(status, kind, message)
        self.head(status, [*answer.headers, ("content-length", str(len(body := answer.body)))])
        if self._method != "HEAD":
            self._send(h11.Data(data=body))
        self.end()


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise h11.RemoteProtocolError("too large", 413)


async def open_connection(
    client: socket.socket, answer: RequestHandler, start: bytes = b"", tls: ssl.SSLContext | None = None
) -> Connection:
    loop = asyncio.get_running_loop()
    return (await loop.connect_accepted_socket(lambda: Connection(answer, start), client, ssl=tls))[1]


async def until_readable(readable: socket.socket) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(readable, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(readable)


async def accept(
    listener: socket.socket, serve: Callable[[socket.socket], Coroutine[Any, Any, None]]
) -> None:
    """Give each client of `listener` a task. Cancelling this ends them all."""
    clients: dict[asyncio.Task[None], socket.socket] = {}
    listener.setblocking(False)
    try:
        while True:
            await until_readable(listener)  # `sock_accept` can lose a client when it is cancelled
            try:
                client, _ = listener.accept()
            except OSError:  # out of file descriptors, or the client has left
                await waiting.sleep(_ACCEPT_AGAIN_S)
                continue
            client.setblocking(False)
            clients[task := asyncio.create_task(serve(client))] = client
            task.add_done_callback(lambda done: clients.pop(done).close())
    finally:
        for task in clients:
            task.cancel()
        if clients:
            await asyncio.wait(clients)
