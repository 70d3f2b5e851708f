"""A Python child's end of the link to its parent. Its adapters catch its calls, and the parent decides."""

from __future__ import annotations

import io
import os
import pickle
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from cuemark.clients.ownership.ownership import Owner
from cuemark.clients.proxy import forward
from cuemark.errors import CassetteMiss, CassetteMissInWorker
from cuemark.secrets.find.environment import with_credentials
from cuemark.session.decisions import Later
from cuemark.session.replay.order import OrderSlot
from cuemark.session.replay.player import Polled
from cuemark.session.state import SessionState
from cuemark.wire.messages import Request

missed: list[CassetteMiss] = []  # the last miss of this child, if it has had one

REPORT_VARIABLE = "CUEMARK_REPORT"


@dataclass(frozen=True, repr=False)
class Ticket:
    """What a Python child needs to join its parent's cassette."""

    port: int  # of the parent's link
    password: str
    token: str = ""  # with none, it is for a job that comes from outside any cassette
    proxy: str = ""  # for its C and Rust code
    report: str = ""  # the file in which to say that it could not join
    # These two are for a child that gets no environment from us.
    roots: str = ""
    keys: Mapping[str, str] | None = None  # the providers' keys, as it is to see them

    def below(self, sender: str) -> Ticket:
        """The ticket for a job or a process that the holder of this one starts."""
        return replace(self, token=self.token and self.token + sender)


def report_miss(path: str, message: str) -> None:
    """Tell the test by a file, since the link may be what failed."""
    with suppress(OSError), open(path, "a", encoding="utf-8") as file:
        file.write(f"miss {message}\n")


def read_report(path: str, session: SessionState) -> None:
    """Each line starts with "miss " or "note ". `sitecustomize` writes them too, and cannot import this."""
    with suppress(OSError):
        lines = Path(path).read_text("utf-8", "replace").splitlines()
        os.remove(path)
        for line in dict.fromkeys(lines):
            kind, _, message = session.scrub(line).partition(" ")
            if kind == "miss":
                session.miss(message)
            else:
                session.outcome.notes.append(message)


class _ParentConnection:
    """Each call takes a connection to itself, since threads call at the same time."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket, self._name = ticket, os.urandom(8)
        self._idle: deque[Any] = deque()
        self.dropped: deque[int] = deque()

    def _connection(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            from multiprocessing.connection import Connection, answer_challenge, deliver_challenge

            connection = Connection(forward.connect(self.ticket.port).detach())
            answer_challenge(connection, self.ticket.password.encode())
            deliver_challenge(connection, self.ticket.password.encode())
            connection.send_bytes(self._name)
            return connection

    def _stub(self, name: tuple[int, type | None]) -> object:
        stub = _Stub(self, *name)
        return Polled(stub) if name[1] is OrderSlot else stub

    def call(self, number: int, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.send(number, name, (args, kwargs))

    def send(self, number: int, name: str, arguments: object = None) -> Any:
        """Call a method of one of the parent's objects. With no `arguments`, read an attribute."""
        __tracebackhide__ = True
        dropped, self.dropped = self.dropped, deque()
        message, stub = pickle.dumps((number, name, arguments, list(dropped))), self._stub
        try:
            connection = self._connection()
            connection.send_bytes(message)
            answer = connection.recv_bytes()
        except Exception as error:  # also a refused password, whose class is slow to import
            report_miss(self.ticket.report, f"A Python child could not reach its test run: {error!r}.")
            raise CassetteMissInWorker(
                f"The test run that started this process cannot be reached: {error!r}. "
                "If it has ended, have the test stop this process or wait for it."
            ) from None
        self._idle.append(connection)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: Any) -> object:
                return stub(name)

        result, failure = Unpickler(io.BytesIO(answer)).load()
        if isinstance(failure, CassetteMiss):
            missed[:] = [failure]
        if failure:
            raise failure
        return result


class _Stub:
    """An object of the parent's. `kind` is its class, or None for a function."""

    def __init__(self, link: _ParentConnection, number: int, kind: type | None) -> None:
        self._link, self._number, self._kind = link, number, kind

    def __getattr__(self, name: str) -> Any:
        if callable(getattr(self._kind, name, None)):
            return partial(self._call, name)
        return self._link.send(self._number, name)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._link.call(self._number, name, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("__call__", *args, **kwargs)

    def __del__(self) -> None:
        self._link.dropped.append(self._number)


class Parent(Owner):
    """Decides on this process's calls. A pool's worker gets a new `ticket` with each job."""

    is_cassette = True

    def __init__(self, ticket: Ticket) -> None:
        self._link = _ParentConnection(ticket)

    @property
    def ticket(self) -> Ticket:
        return self._link.ticket

    @ticket.setter
    def ticket(self, ticket: Ticket) -> None:
        self._link.ticket = ticket

    def stop(self, problem: str) -> None:
        """A library could not be patched. A miss is raised, which the app cannot take for a failed import."""
        if self.ticket.token:
            report_miss(self.ticket.report, f"A Python child was stopped: {problem}")
            missed[:] = [CassetteMiss(problem)]
            raise missed[0]

    def _ask(self, method: str, request: Request, caller: object, **more: Any) -> Any:
        __tracebackhide__ = True
        variables = with_credentials(os.environ)  # each time, since the app may have loaded a `.env` file
        return self._link.call(0, "ask", self.ticket.token, variables, method, request, caller, **more)

    def needs_body(self, request: Request) -> Any:
        return self._link.call(0, "needs_body", self.ticket.token, request)

    def decide(self, request: Request, caller: object, *, is_retry: bool = False) -> Later:
        """The parent may be slow to answer, so an event loop leaves the asking to a thread."""
        answers: list[Any] = []

        def ask() -> None:
            __tracebackhide__ = True
            answers.append(self._ask("decide", request, caller, is_retry=is_retry))

        return Later(ask, answers.pop)

    def socket(self, request: Request, caller: object, earlier: object = None) -> Any:
        __tracebackhide__ = True
        return self._ask("socket", request, caller, earlier=earlier)

    def changes_for(self, given: Mapping[str, str], roots: list[str]) -> Any:
        return self._link.call(0, "changes_for", self.ticket.token, dict(given), roots)


parent: Parent | None = None  # the last that this process has joined
