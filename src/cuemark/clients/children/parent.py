"""The parent's end of the link to Python children. It runs their method calls on the session.

Values travel as pickles, between processes that have shown each other the password. An object with
state stays here, and the child gets its number.
"""

from __future__ import annotations

import io
import itertools
import os
import pickle
import secrets
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from types import FunctionType, MethodType
from typing import Any, Literal

from cuemark.clients.children import environment, reports
from cuemark.clients.children.tickets import Ticket
from cuemark.clients.proxy import authority, forward, tokens
from cuemark.session.decisions import Caller, settled
from cuemark.session.record.recorder import Recorder
from cuemark.session.replay.long_streams import Hold
from cuemark.session.replay.order import OrderSlot
from cuemark.wire.messages import Request


@dataclass(frozen=True)
class _ByNumber:
    """Marks a value of any class as one that stays here."""

    value: object


_WITH_STATE = (_ByNumber, Recorder, OrderSlot, Hold, partial, MethodType)
_lock = threading.Lock()
_numbers = itertools.count(1)


def _has_state(value: object) -> bool:
    if isinstance(value, FunctionType):
        return "<" in value.__qualname__  # a lambda or a closure
    return isinstance(value, _WITH_STATE)


class _ParentApi:
    """What a child can call to begin with."""

    def needs_body(self, token: str, request: Request) -> bool:
        return (tokens.named(token) or tokens.anyone()).owner().needs_body(request)

    def ask(
        self,
        token: str,
        variables: frozenset[tuple[str, str]],
        method: Literal["decide", "socket"],
        request: Request,
        caller: Caller,
        **more: Any,
    ) -> Any:
        guest = replace(tokens.named(token) or tokens.anyone(), variables=variables)
        owner = guest.owner(is_serving=caller.serves is not None)
        if owner.session:
            owner.session.senders.are_several = True
        caller = Caller(guest.sender + caller.sender, caller.serves)
        if method == "decide":
            return settled(owner.decide(request, caller, **more))
        conversation = owner.socket(request, caller, **more)
        return conversation and _ByNumber(conversation)

    def changes_for(self, token: str, given: Mapping[str, str], roots: list[str]) -> dict[str, str | None]:
        """A child's own children belong where it does."""
        guest = tokens.named(token)
        return environment.changes_for(given, guest, ticket_for, roots) if guest else {}


class _ChildHandles:
    """The objects that one process has the numbers of."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {0: _ParentApi()}
        self.connections = 0

    def _number(self, value: object) -> tuple[int, type | None] | None:
        if not _has_state(value):
            return None
        value = value.value if isinstance(value, _ByNumber) else value
        self.objects[number := next(_numbers)] = value
        return number, None if callable(value) else type(value)

    def answer(self, message: bytes) -> bytes:
        number, name, arguments, dropped = pickle.loads(message)
        for other in dropped:
            self.objects.pop(other, None)
        try:
            found = getattr(self.objects[number], name)
            return self._pickled((found(*arguments[0], **arguments[1]) if arguments else found, None))
        except BaseException as error:
            return self._pickled((None, error))

    def _pickled(self, value: object) -> bytes:
        number = self._number

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> object:
                return number(value)

        Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()

    def end(self) -> None:
        for value in self.objects.values():
            if isinstance(value, Recorder):
                value.end("closed")


class _ParentServer:
    def __init__(self) -> None:
        self.password, self._listener = secrets.token_hex(16), forward.listen()
        self.port: int = self._listener.getsockname()[1]
        self._children: dict[bytes, _ChildHandles] = {}
        forward.start_thread(self._accept)

    def _accept(self) -> None:
        with suppress(OSError):  # the interpreter is ending
            while connection := Connection(self._listener._accept()[0]):  # type: ignore[attr-defined]
                forward.start_thread(self._serve, connection)

    def _serve(self, connection: Any) -> None:
        with connection, suppress(EOFError, OSError, AuthenticationError):
            deliver_challenge(connection, self.password.encode())
            answer_challenge(connection, self.password.encode())
            name = connection.recv_bytes()
            with _lock:
                child = self._children.setdefault(name, _ChildHandles())
                child.connections += 1
            try:
                while True:
                    connection.send_bytes(child.answer(connection.recv_bytes()))
            finally:
                with _lock:
                    child.connections -= 1
                    if is_last := not child.connections:
                        del self._children[name]
                if is_last:
                    child.end()


_by_process: dict[int, _ParentServer] = {}


def ticket_for(guest: tokens.ProxyClient | None) -> Ticket:
    """Without `guest`, it is for work that belongs to no cassette."""
    process = os.getpid()
    server = _by_process.get(process) or _by_process.setdefault(process, _ParentServer())
    if guest is None:
        return Ticket(server.port, server.password)
    token = tokens.admit(guest)
    report = os.path.join(authority.folder(), f"{token.partition('-')[0]}.txt")
    if guest.session:
        guest.session.on_close[report] = partial(reports.read, report)
    return Ticket(server.port, server.password, token, forward.url(token), report)
