"""The parent's side of a child process: its place in the cassette, and the answers to its calls.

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
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from types import FunctionType, MethodType
from typing import Any, Literal

from cuemark.clients.children import environment, keys, link
from cuemark.clients.children.link import Parent, Ticket
from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import authority, forward, tokens
from cuemark.session.decisions import Caller, settled
from cuemark.session.record.recorder import Recorder
from cuemark.session.replay.order import Hold, OrderSlot
from cuemark.wire.messages import Request

_for_the_fork: ContextVar[Ticket | None] = ContextVar("cuemark.fork", default=None)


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
    """The first object that a child can call. It has the number 0."""

    def needs_body(self, token: str, request: Request) -> bool:
        return (tokens.named(token) or tokens.in_this_process()).owner().needs_body(request)

    def ask(
        self,
        token: str,
        variables: frozenset[tuple[str, str]],
        method: Literal["decide", "socket"],
        request: Request,
        caller: Caller,
        **more: Any,
    ) -> Any:
        client = replace(tokens.named(token) or tokens.in_this_process(), variables=variables)
        owner = client.owner(is_serving=caller.serves is not None)
        if owner.session:
            owner.session.senders.are_several = True
        caller = Caller(client.sender + caller.sender, caller.serves)
        if method == "decide":
            return settled(owner.decide(request, caller, **more))
        conversation = owner.socket(request, caller, **more)
        return conversation and _ByNumber(conversation)

    def changes_for(self, token: str, given: Mapping[str, str], roots: list[str]) -> dict[str, str | None]:
        """A child's own children belong where it does."""
        client = tokens.named(token)
        return environment.changes_for(given, client, ticket_for, roots) if client else {}


class _ChildHandles:
    """The objects that stay here for one child, by the numbers that it knows them by."""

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


def ticket_for(client: tokens.ProxyClient | None) -> Ticket:
    """Without `client`, it is for work that belongs to no cassette."""
    process = os.getpid()
    server = _by_process.get(process) or _by_process.setdefault(process, _ParentServer())
    if client is None:
        return Ticket(server.port, server.password)
    token = tokens.register(client)
    report = os.path.join(authority.folder(), f"{token.partition('-')[0]}.txt")
    if client.session:
        client.session.on_close[report] = partial(link.read_report, report)
    return Ticket(server.port, server.password, token, forward.url(token), report)


def _own_parent() -> Parent | None:
    """The link to this process's parent, unless it has opened a cassette itself."""
    return link.parent if ownership.owner() is link.parent else None


def _proxy_client(work: ownership.Work | None, is_worker: bool) -> tokens.ProxyClient:
    if session := next(reversed(ownership.owner().sessions), None):
        session.senders.are_several = True
    sender = work.caller.sender if work else "child"
    return replace(
        tokens.in_this_process(), session=session, is_worker=is_worker, sender=sender, is_child=True
    )


def new_ticket(function: object, *, is_worker: bool = False) -> Ticket:
    """For a Python process, or a job, that is to run `function`."""
    if given := _for_the_fork.get():
        _for_the_fork.set(None)
        return given
    if not ownership.owner().is_cassette:
        return replace(ticket_for(None), keys=keys.to_hand_over(None))
    work = ownership.child(function)
    if parent := _own_parent():
        return replace(parent.ticket.below(work.caller.sender if work else ""), keys=keys.to_hand_over(None))
    client = _proxy_client(work, is_worker)
    return replace(
        ticket_for(client),
        roots=authority.bundle(next(iter(client.network.roots), None)),
        keys=keys.to_hand_over(client.session.options if client.session else None),
    )


@contextmanager
def forking_with(given: Ticket) -> Iterator[None]:
    token = _for_the_fork.set(given)
    try:
        yield
    finally:
        _for_the_fork.reset(token)


def changes_for(
    given: Mapping[str, str], work: ownership.Work | None, roots: Sequence[str], is_worker: bool
) -> dict[str, str | None]:
    """The changes to the environment `given`, for the process that will do `work`."""
    if parent := _own_parent():
        return dict(parent.changes_for(given, list(roots)))
    return environment.changes_for(given, _proxy_client(work, is_worker), ticket_for, roots)
