"""Between the bytes of a client and those of its server, with no I/O.

The client keeps its own connection object, and takes the bridge for the server. No extension is offered
to the real one, so that messages can be read.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cuemark import waiting
from cuemark.clients import http_responses
from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import Owner
from cuemark.errors import CassetteMiss
from cuemark.llm import socket_messages
from cuemark.session.decisions import Caller
from cuemark.session.replay.player import Time
from cuemark.wire.messages import Ending, Request, Response, fold_headers
from cuemark.wire.protocols import websocket
from cuemark.wire.protocols.websocket import (
    CLOSE,
    DROPPED,
    FAILED,
    HANDSHAKE_HEADERS,
    PING,
    PONG,
    Close,
    SocketMessage,
)
from cuemark.wire.protocols.websocket_actions import Actions, ConnectionState, Conversation, MessageBatch

_KEY = re.compile(rb"\r\nsec-websocket-key: *(\S+)", re.I)
_EXTENSIONS = re.compile(rb"\r\nsec-websocket-extensions:[^\r]*", re.I)
_OF_THE_BODY = ("content-length", "transfer-encoding")


def handshake(url: str, headers: Iterable[tuple[Any, Any]]) -> Request:
    kept = {name: value for name, value in fold_headers(headers).items() if name not in HANDSHAKE_HEADERS}
    return Request(websocket.METHOD, "ws" + url[4:] if url.startswith("http") else url, kept)


@dataclass
class Passing:
    """The conversation of a live connection while no cassette has it."""

    state: ConnectionState

    def open(self) -> Actions:
        return Actions(dial=True)

    def search(self) -> None: ...

    def send(self, message: SocketMessage) -> Actions:
        return Actions(to_server=[message])

    def answered(self, head: Response) -> Actions:
        return Actions(head=head)

    def receive(self, messages: Sequence[SocketMessage], close: Close | None) -> Actions:
        last = [MessageBatch(CLOSE, (), close=close)] if close else []
        return Actions(to_app=[*(MessageBatch(one.opcode, [one.data]) for one in messages), *last])

    def wake(self) -> Actions:
        return Actions()

    def leave(self) -> ConnectionState:
        return self.state


@dataclass
class Opening:
    """A WebSocket, and its owner. `current` gives the owner that a new call would have."""

    request: Request
    owner: Owner
    conversation: Conversation
    caller: Caller
    current: Callable[[], Owner]

    @classmethod
    def of(cls, request: Request) -> Opening | None:
        __tracebackhide__ = True
        owner, caller = ownership.owner(), ownership.caller()
        conversation = owner.socket(request, caller)
        return cls(request, owner, conversation, caller, ownership.owner) if conversation else None

    def open(self) -> Actions:
        __tracebackhide__ = True
        while (actions := self.conversation.open()) is None:
            self.conversation.search()
        return actions

    @contextmanager
    def connecting(self, first: Actions) -> Iterator[None]:
        """Around the first connection to the server. It replays a failure to connect, or records one."""
        if first.head is not None and first.head.ending == "unreachable":
            raise ConnectionRefusedError("The connection could not be made.")
        try:
            with ownership.passing():
                yield
        except BaseException as error:
            ending: Ending = "unreachable" if isinstance(error, OSError) else "cancelled"
            self.conversation.answered(Response(0, ending=ending))
            raise


class Due(NamedTuple):
    """What is to be written to the app when `time` shows `at`. If that is 0, at once."""

    data: bytes
    time: Time = waiting
    at: float = 0

    @classmethod
    def after(cls, delay_s: float, data: bytes, *, is_virtual: bool) -> Due:
        if delay_s <= 0:
            return cls(data)
        time: Time = waiting
        if is_virtual:
            from cuemark.session.clock import virtual

            time = virtual
        return cls(data, time, time.now() + delay_s)


class _ServerHead:
    """Reads the answer to a handshake, and the body of a refusal."""

    def __init__(self) -> None:
        import h11

        self._http = h11.Connection(h11.CLIENT)
        upgrade = [("host", "-"), ("connection", "upgrade"), ("upgrade", "websocket")]
        self._http.send(h11.Request(method="GET", target="/", headers=upgrade))
        self._http.send(h11.EndOfMessage())
        self._head = Response(0, ending="dropped")
        self.rest = b""

    def feed(self, data: bytes) -> Response | None:
        """Empty `data` is the end of the connection."""
        import h11

        self._http.receive_data(data)
        try:
            while (event := self._http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Response | h11.InformationalResponse):
                    pairs = [(name.decode(), value.decode("latin-1")) for name, value in event.headers]
                    kept = [pair for pair in pairs if pair[0] not in {*HANDSHAKE_HEADERS, *_OF_THE_BODY}]
                    self._head = Response(event.status_code, kept)
                elif isinstance(event, h11.Data):
                    self._head = replace(self._head, chunks=[self._head.body + event.data])
                else:
                    self.rest = self._http.trailing_data[0]
                    return self._head
        except h11.RemoteProtocolError:
            return self._head
        return None


class Bridge(ABC):
    """Not thread-safe. `first` is what `open` gave. If that says to dial, the adapter has done so."""

    def __init__(self, opening: Opening, first: Actions) -> None:
        self._opening, self._first = opening, first
        self._handshake = b""
        self._from_app: websocket.MessageReader | None = None  # once the handshake has come
        self._server_head: _ServerHead | None = None
        self._from_server = websocket.MessageReader()
        self._is_answered = False
        self._is_live = False  # the server has accepted the handshake
        self._has_ended = False  # nothing more goes to the app
        self._has_left = False  # the app has asked to close

    @abstractmethod
    def _write_app(self, data: bytes, delay_s: float, *, is_virtual: bool, is_stall: bool) -> None:
        """After all that was written before, or first if `delay_s` is negative. Empty `data` is the end."""

    @abstractmethod
    def _hurry(self) -> None:
        """Forget what has not been written to the app yet because its time has not come."""

    @abstractmethod
    def _dial(self) -> None:
        """Connect to the server. What is written to it meanwhile must wait."""

    @abstractmethod
    def _write_server(self, data: bytes) -> None:
        """Empty `data` ends the connection, if there is one."""

    @abstractmethod
    def _wake_in(self, seconds: float | None) -> None: ...

    def _now(self, data: bytes) -> None:
        self._write_app(data, 0, is_virtual=False, is_stall=False)

    def _answer(self, head: Response) -> None:
        self._is_answered, headers = True, list(head.headers)
        if head.status == 101 and (key := _KEY.search(self._handshake)):
            accept = websocket.accept(key[1].decode("latin-1"))
            headers += [("upgrade", "websocket"), ("connection", "Upgrade"), ("sec-websocket-accept", accept)]
            return self._now(http_responses.head_bytes(101, headers))
        if head.status:
            headers.append(("content-length", str(len(head.body))))
            self._now(http_responses.head_bytes(head.status, headers) + head.body)
        self._end()

    def _play(self, batch: MessageBatch, is_virtual: bool) -> None:
        data = websocket.from_server(batch.opcode, batch.messages)
        if batch.close and batch.close.code != DROPPED:
            data += websocket.from_server(CLOSE, [batch.close.data])
        for part in [data] * bool(data) + [b""] * bool(batch.close):
            self._write_app(part, batch.delay_s, is_virtual=is_virtual, is_stall=batch.is_stall)

    def _apply(self, actions: Actions) -> None:
        if actions.dial:
            if self._is_answered:
                self._dial()
            self._server_head = _ServerHead()
            self._write_server(_EXTENSIONS.sub(b"", self._handshake))
        if actions.head is not None:
            self._answer(actions.head)
        for message in actions.to_server:
            self._write_server(websocket.from_client(*message))
        for batch in actions.to_app:
            if not self._has_ended:
                self._play(batch, actions.is_virtual)
                self._has_ended = bool(batch.close)
        self._wake_in(None if self._has_ended else actions.wake_s)

    def _end(self, close: Close | None = None) -> None:
        self._hurry()
        self._has_ended = True
        if close:
            self._now(websocket.from_server(CLOSE, [close.data]))
        self._now(b"")
        self._write_server(b"")
        self._wake_in(None)

    def _missed(self) -> None:
        """The session has noted it, and the app must not be left waiting."""
        self._opening.conversation = Passing(ConnectionState())
        self._end(Close(FAILED, "CassetteMiss: no recording matches") if self._is_answered else None)

    def _leave(self) -> ConnectionState:
        __tracebackhide__ = True
        self._wake_in(None)
        state = self._opening.conversation.leave()
        self._opening.conversation = Passing(state)
        return state

    def _send(self, message: SocketMessage) -> None:
        """Each turn belongs to the cassette in which the app asks for it."""
        __tracebackhide__ = True
        opening = self._opening
        owner = opening.current()
        if owner == opening.owner and not (actions := opening.conversation.send(message)).has_moved:
            return self._apply(actions)
        if socket_messages.read(message) is None:  # a keep-alive may come between two cassettes
            return self._write_server(websocket.from_client(*message)) if self._is_live else None
        state, opening.owner = self._leave(), owner
        if conversation := owner.socket(opening.request, opening.caller, state):
            opening.conversation = conversation
            opening.open()
        elif not self._is_live:
            return self._end(Close(FAILED, "The cassette that replayed this WebSocket has closed"))
        self._apply(opening.conversation.send(message))

    def _take(self, message: SocketMessage) -> None:
        __tracebackhide__ = True
        if message.opcode < CLOSE:
            return None if self._has_ended or self._has_left else self._send(message)
        if message.opcode == CLOSE:
            self._leave()
            self._has_left = True
            self._hurry()
        elif message.opcode == PING:
            self._write_app(websocket.from_server(PONG, [message.data]), -1, is_virtual=False, is_stall=False)
        if self._is_live and message.opcode != PONG:
            self._write_server(websocket.from_client(*message))
        if message.opcode == CLOSE and (self._has_ended or not self._is_live):
            self._end(Close.parse(message.data))

    def from_app(self, data: bytes) -> None:
        """Raises the miss, if there is one."""
        __tracebackhide__ = True
        if self._from_app is None:
            head, end, data = (self._handshake + data).partition(b"\r\n\r\n")
            self._handshake = head + end
            if not end:
                return
            self._from_app = websocket.MessageReader()
            self._apply(self._first)
        for message in self._from_app.feed(data):
            try:
                self._take(message)
            except BaseException:
                self._missed()
                raise

    def app_gone(self) -> None:
        try:
            if self._first.dial and not self._is_answered:
                self._opening.conversation.answered(Response(0, ending="cancelled"))
            self._leave()
        except (CassetteMiss, ConnectionError):  # the second is a miss as a long-lived child gets it
            pass
        self._end()

    def _receive(self, data: bytes, *, is_end: bool) -> None:
        messages, close = [], Close(DROPPED) if is_end else None
        for message in self._from_server.feed(data):
            if message.opcode < CLOSE:
                messages.append(message)
            elif message.opcode == PING:
                self._write_server(websocket.from_client(PONG, message.data))
            elif message.opcode == CLOSE:
                close = Close.parse(message.data)
                if not self._has_left:
                    self._write_server(websocket.from_client(CLOSE, message.data))
        if close:
            self._is_live = False
            self._write_server(b"")
        if messages or close:
            self._apply(self._opening.conversation.receive(messages, close))

    def from_server(self, data: bytes) -> None:
        """Empty `data` is the end of that connection, or the failure to make it."""
        is_end = not data
        try:
            if self._server_head and not self._has_ended:
                if (head := self._server_head.feed(data)) is None:
                    return
                data, self._server_head, self._is_live = self._server_head.rest, None, head.status == 101
                self._apply(self._opening.conversation.answered(head))
            if self._is_live:
                self._receive(data, is_end=is_end)
        except (CassetteMiss, ConnectionError):
            self._missed()

    def wake(self) -> None:
        try:
            self._apply(self._opening.conversation.wake())
        except (CassetteMiss, ConnectionError):
            self._missed()
