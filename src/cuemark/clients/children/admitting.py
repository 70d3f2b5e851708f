"""Giving a new process its place in the cassette that is starting it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from cuemark.clients.children import environment, keys, link
from cuemark.clients.children.link import Parent
from cuemark.clients.children.parent import ticket_for
from cuemark.clients.children.tickets import Ticket
from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import authority, tokens

_for_the_fork: ContextVar[Ticket | None] = ContextVar("cuemark.fork", default=None)


def _parent() -> Parent | None:
    """The link to this process's parent, unless it has opened a cassette itself."""
    return link.parent if ownership.owner() is link.parent else None


def _guest(work: ownership.Work | None, is_worker: bool) -> tokens.ProxyClient:
    if session := next(reversed(ownership.owner().sessions), None):
        session.senders.are_several = True
    sender = work.caller.sender if work else "child"
    return replace(tokens.anyone(), session=session, is_worker=is_worker, sender=sender, is_child=True)


def ticket(function: object, *, is_worker: bool = False) -> Ticket:
    """For a Python process, or a job, that is to run `function`."""
    if given := _for_the_fork.get():
        _for_the_fork.set(None)
        return given
    if not ownership.owner().is_cassette:
        return replace(ticket_for(None), keys=keys.to_hand_over(None))
    work = ownership.child(function)
    if parent := _parent():
        return replace(parent.ticket.below(work.caller.sender if work else ""), keys=keys.to_hand_over(None))
    guest = _guest(work, is_worker)
    return replace(
        ticket_for(guest),
        roots=authority.bundle(next(iter(guest.network.roots), None)),
        keys=keys.to_hand_over(guest.session.options if guest.session else None),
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
    """To the environment `given`, for a process that is to be `work`."""
    if parent := _parent():
        return dict(parent.changes_for(given, list(roots)))
    return environment.changes_for(given, _guest(work, is_worker), ticket_for, roots)
