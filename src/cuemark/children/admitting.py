"""Giving a new process its place in the cassette that is starting it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from cuemark.children import desk, environment
from cuemark.children.link import Parent
from cuemark.children.tickets import Ticket
from cuemark.intercept import ownership
from cuemark.proxy import guests

_for_the_fork: ContextVar[Ticket | None] = ContextVar("cuemark.fork", default=None)


def _parent() -> Parent | None:
    """The link to this process's parent, unless it has opened a cassette itself."""
    return decider if isinstance(decider := ownership.cassette(), Parent) else None


def _admit(guest: guests.Guest, function: object, is_worker: bool) -> Ticket:
    work, owner = ownership.child(function), next(reversed(ownership.innermost()), None)
    if owner:
        owner.senders.are_several = True
        owner.learn_variables(guest.variables)
    sender = work.caller.sender if work else "child"
    return desk.ticket_for(replace(guest, owner=owner, is_worker=is_worker, sender=sender, is_child=True))


def ticket(function: object, *, is_worker: bool = False) -> Ticket:
    """For a Python process, or a job, that is to run `function`."""
    if given := _for_the_fork.get():
        _for_the_fork.set(None)
        return given
    if parent := _parent():
        work = ownership.child(function)
        return parent.ticket.below(work.caller.sender if work else "")
    return _admit(guests.anyone(), function, is_worker)


@contextmanager
def forking_with(given: Ticket) -> Iterator[None]:
    token = _for_the_fork.set(given)
    try:
        yield
    finally:
        _for_the_fork.reset(token)


def environment_for(
    given: Mapping[str, str], function: object, *, roots: Sequence[str] = (), is_worker: bool = False
) -> dict[str, str]:
    if parent := _parent():
        return dict(parent.environment(given, list(roots)))
    return environment.for_child(given, lambda guest: _admit(guest, function, is_worker), roots)
