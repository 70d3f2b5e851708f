"""The forward proxy's clients: child processes and native code. A token says whose work each is."""

from __future__ import annotations

import os
import secrets
import ssl
from dataclasses import dataclass, replace
from weakref import ref

from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import Owner
from cuemark.clients.proxy import c_environment
from cuemark.clients.proxy.network import Network
from cuemark.errors import CassetteMissInWorker
from cuemark.session.session import Session
from cuemark.wire.messages import Request


@dataclass(frozen=True, slots=True, repr=False)
class ProxyClient:
    """Without `session`, its calls go to whichever cassette is open. So do a worker's once its own closes."""

    session: Session | None
    network: Network
    is_worker: bool = False  # its starter can go on giving it jobs
    sender: str = ""
    is_child: bool = False  # and not a client in this process
    variables: frozenset[tuple[str, str]] = frozenset()  # those that hold credentials
    is_late: bool = False  # its cassette has closed, and has been freed

    def owner(self, *, is_serving: bool = False) -> Owner:
        session, may_move = self.session, self.is_worker or is_serving
        if self.is_late and not may_move:
            raise CassetteMissInWorker(
                "This work was started in a cassette, and made a call after that cassette had closed. "
                "Have the test stop it or wait for it."
            )
        owner = ownership.owner_of(None if session and not session.is_open and may_move else session)
        if self.variables and owner.session:
            owner.session.learn_variables(self.variables)
        return owner


# A client without its session, and a weak reference to that: a closed cassette holds on to all its calls.
_Registration = tuple[ProxyClient, ref[Session] | None]
_names: dict[_Registration, str] = {}
_entries: dict[str, _Registration] = {}


def register(client: ProxyClient) -> str:
    """Returns its token. Clients that differ only in `sender` share an entry."""
    session = client.session
    is_worker = client.is_worker or bool(session and session.kind == "fixture")
    entry = replace(client, session=None, sender="", is_worker=is_worker), ref(session) if session else None
    name = _names.setdefault(entry, secrets.token_hex(8))
    _entries[name] = entry
    return f"{name}-{client.sender}"


def named(token: str) -> ProxyClient | None:
    if token == c_environment.TOKEN:
        return in_this_process()
    name, _, sender = token.partition("-")
    if name not in _entries:
        return None
    client, find_session = _entries[name]
    if find_session is None:
        return replace(client, sender=sender)
    return replace(client, sender=sender, session=(session := find_session()), is_late=session is None)


def in_this_process() -> ProxyClient:
    """A client in this process that could be the work of any cassette."""
    return ProxyClient(None, Network.of(os.environ))


def without_a_token() -> ProxyClient:
    """Whoever comes with no token. It may be a browser, or another user's program."""
    return ProxyClient(None, Network.of(os.environ).without_logins())


def network_of(proxy: str | None = None, roots: str = "", context: ssl.SSLContext | None = None) -> Network:
    """The environment's settings, overridden by a native client's own. An empty `proxy` means no proxy."""
    found = Network.of(os.environ, roots)
    if proxy is not None:
        found = replace(found, http_proxy=proxy, https_proxy=proxy, no_proxy="")
    return replace(found, context=context)


def for_native_call(network: Network, url: str = "") -> str | None:
    """The token for a call that is made here and now, unless no cassette could want it."""
    if not (owner := ownership.owner()).is_cassette:
        return None
    if url and not owner.needs_body(Request("POST", url, {"content-type": "application/json"})):
        return None
    return register(ProxyClient(owner.session, network, sender=ownership.caller().sender))
