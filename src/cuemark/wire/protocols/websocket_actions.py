"""The interface between a WebSocket adapter and the session, which tells it what to do in plain values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from cuemark.wire.messages import Response
from cuemark.wire.protocols.websocket import Close, SocketMessage


class MessageBatch(NamedTuple):
    """Messages for the app, or the end of its connection. `delay_s` counts from the reply."""

    opcode: int
    messages: Sequence[bytes]
    delay_s: float = 0
    close: Close | None = None
    is_stall: bool = False  # an injected wait, which need take no real time


@dataclass(slots=True)
class Actions:
    head: Response | None = None  # the answer to the handshake
    to_app: list[MessageBatch] = field(default_factory=list)
    dial: bool = False  # connect to the server, and send it the handshake
    to_server: list[SocketMessage] = field(default_factory=list)
    wake_s: float | None = None  # call `wake` if nothing happens for this long
    is_virtual: bool = False
    has_moved: bool = False  # the cassette has closed, so give the message to the next one


@dataclass(slots=True)
class ConnectionState:
    """How far a connection has come."""

    connection: str = ""  # shared by the turns that one live connection gave
    link: str = ""  # of the last turn
    count: int = 0  # the client's entries so far
    settings: dict[str, Any] = field(default_factory=dict)  # the model, instructions and tools
    is_live: bool = False
    tests: list[str] = field(default_factory=list)  # the node ids of those that it has served


class Conversation(Protocol):
    """One connection in one cassette. A call with no recording raises. Only `search` may block."""

    def open(self) -> Actions | None:
        """Start the handshake. None if `search` must be called first."""

    def search(self) -> None: ...

    def send(self, message: SocketMessage) -> Actions: ...

    def answered(self, head: Response) -> Actions:
        """The server's answer to the handshake, or its failure."""

    def receive(self, messages: Sequence[SocketMessage], close: Close | None) -> Actions: ...

    def wake(self) -> Actions: ...

    def leave(self) -> ConnectionState:
        """The app has closed the connection, or goes on with it in another cassette."""
