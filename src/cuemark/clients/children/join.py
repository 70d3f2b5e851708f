"""What a Python child runs to join the cassette that started it. It opens no socket and starts no thread."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cuemark.clients import hooks
from cuemark.clients.children import keys, link
from cuemark.clients.children.link import Parent, Ticket, missed
from cuemark.clients.native import variables
from cuemark.clients.ownership import ownership
from cuemark.errors import CassetteError, CassetteMiss
from cuemark.session.decisions import Caller


def join(ticket: Ticket) -> None:
    """From here on, the parent decides on each call that no cassette of this process is open for."""
    parent = link.parent
    if parent and parent in ownership.outside and parent.ticket.port == ticket.port:
        parent.ticket = ticket
    else:
        hooks.install()
        parent = link.parent = Parent(ticket)
        ownership.outside[:] = [parent]
        hooks.on_problem[:] = [parent.stop]
    try:
        hooks.check()
    except CassetteError as error:
        parent.stop(str(error))
    if ticket.keys is not None:
        keys.take_over(ticket.keys)
    variables.use_parents(ticket.proxy, ticket.roots)
    ownership.become(ownership.Work(None, Caller()))


def join_as_a_fork(ticket: Ticket) -> None:
    ownership.forget_all()
    variables.forget_all()
    join(ticket)


def start(ticket: Ticket, before: Mapping[str, str | None]) -> None:
    """This process's clients get the user's own proxy back, since the hooks catch their calls first."""
    hooks.install()
    hooks.check()  # if this fails, the process is still on the proxy
    for name, value in before.items():
        if os.environ.get(name, ticket.proxy) == ticket.proxy:  # and not a value that the child has set
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
    try:
        join(ticket)
    except Exception:
        ownership.outside.clear()  # or both the hooks and the proxy would take each call
        raise


@dataclass(frozen=True)
class Job:
    """A function for a process pool, whose worker may have been started in another cassette or in none."""

    ticket: Ticket
    function: Callable[..., Any]

    def numbered(self, number: int) -> Job:
        return replace(self, ticket=self.ticket.below(f".{number}"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        missed.clear()
        try:
            join(self.ticket)
            return self.function(*args, **kwargs)
        except (Exception, CassetteMiss):
            if missed:  # an SDK's error for a 400 cannot be unpickled, and a `Pool` then waits for ever
                raise CassetteError(str(missed[0])) from None
            raise


@dataclass(frozen=True)
class OnArrival:
    """Pickled with a `Process`. Unpickling it in the new interpreter joins the cassette."""

    ticket: Ticket

    def __reduce__(self) -> tuple[Any, ...]:
        return join, (self.ticket,)
