"""The forward proxy's clients: child processes and native code. A token says whose work each is."""

from __future__ import annotations

import os
import secrets
from dataclasses import dataclass, replace
from weakref import ref

from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import c_environment
from cuemark.clients.proxy.network import Network
from cuemark.errors import CassetteMissInWorker
from cuemark.session.decisions import Decider
from cuemark.session.session import Session


@dataclass(frozen=True, slots=True, repr=False)
class ProxyClient:
    """Without `owner`, it serves whichever cassette is open. So does a worker once its own has closed."""

    owner: Session | None
    network: Network
    is_worker: bool = False  # its starter can go on giving it jobs
    sender: str = ""
    is_child: bool = False  # and not a client in this process
    variables: frozenset[tuple[str, str]] = frozenset()  # those that hold credentials
    is_late: bool = False  # its cassette has closed, and has been freed

    def decider(self, *, is_serving: bool = False) -> Decider | None:
        owner, may_move = self.owner, self.is_worker or is_serving
        if self.is_late and not may_move:
            raise CassetteMissInWorker(
                "This work was started in a cassette, and made a call after that cassette had closed. "
                "Have the test stop it or wait for it."
            )
        if owner and not owner.is_open and may_move:
            owner = None
        if isinstance(decider := ownership.decider_for(owner), Session) and self.variables:
            decider.learn_variables(self.variables)
        return decider


# A guest without its owner, and a weak reference to that: a closed cassette holds on to all its calls.
_Registration = tuple[ProxyClient, ref[Session] | None]
_names: dict[_Registration, str] = {}
_entries: dict[str, _Registration] = {}


def admit(guest: ProxyClient) -> str:
    """Its token. Those who differ only in `sender` share an entry."""
    owner = guest.owner
    is_worker = guest.is_worker or bool(owner and owner.kind == "fixture")
    entry = replace(guest, owner=None, sender="", is_worker=is_worker), ref(owner) if owner else None
    name = _names.setdefault(entry, secrets.token_hex(8))
    _entries[name] = entry
    return f"{name}-{guest.sender}"


def named(token: str) -> ProxyClient | None:
    if token == c_environment.TOKEN:
        return anyone()
    name, _, sender = token.partition("-")
    if name not in _entries:
        return None
    guest, find_owner = _entries[name]
    if find_owner is None:
        return replace(guest, sender=sender)
    return replace(guest, sender=sender, owner=(owner := find_owner()), is_late=owner is None)


def anyone() -> ProxyClient:
    """A client in this process that could be the work of any cassette."""
    return ProxyClient(None, Network.of(os.environ))


def stranger() -> ProxyClient:
    """Whoever comes with no token. It may be a browser, or another user's program."""
    return ProxyClient(None, Network.of(os.environ).without_logins())
