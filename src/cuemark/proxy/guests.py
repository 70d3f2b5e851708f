"""The forward proxy's clients: child processes and native code. A token says whose work each is."""

from __future__ import annotations

import os
import secrets
import threading
from dataclasses import dataclass, replace

from cuemark.engine.decisions import Decider
from cuemark.engine.session import Session
from cuemark.intercept import ownership
from cuemark.proxy.network import Network

_MAX_REMEMBERED = 256  # each holds on to its cassette's calls


@dataclass(frozen=True, slots=True, repr=False)
class Guest:
    """Without `owner`, it serves whichever cassette is open. So does a worker once its own has closed."""

    owner: Session | None
    network: Network
    is_worker: bool = False  # its starter can go on giving it jobs
    sender: str = ""
    is_child: bool = False  # and not a client in this process
    variables: frozenset[tuple[str, str]] = frozenset()  # those that hold credentials

    def decider(self, *, is_serving: bool = False) -> Decider | None:
        owner = self.owner
        if owner and not owner.is_open and (self.is_worker or is_serving):
            owner = None
        if isinstance(decider := ownership.decider_for(owner), Session) and self.variables:
            decider.learn_variables(self.variables)
        return decider


_lock = threading.Lock()
_tokens: dict[Guest, str] = {}
_guests: dict[str, Guest] = {}


def admit(guest: Guest) -> str:
    """Its token. Those who differ only in `sender` share an entry."""
    shared = replace(guest, sender="")
    with _lock:
        if shared not in _tokens:
            _tokens[shared] = name = secrets.token_hex(8)
            _guests[name] = shared
        if len(_tokens) > _MAX_REMEMBERED:
            oldest = next(iter(_tokens))
            _guests[_tokens.pop(oldest)] = replace(oldest, owner=None)
        return f"{_tokens[shared]}-{guest.sender}"


def named(token: str) -> Guest | None:
    name, _, sender = token.partition("-")
    return replace(guest, sender=sender) if (guest := _guests.get(name)) else None


def anyone() -> Guest:
    """Whoever comes with no token: a client in this process, or a browser."""
    return Guest(None, Network.of(os.environ))
