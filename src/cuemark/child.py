"""What a Python child runs to join the cassette that started it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from cuemark import hooks
from cuemark.children.link import Parent
from cuemark.children.tickets import Ticket
from cuemark.engine.decisions import Caller
from cuemark.intercept import ownership
from cuemark.proxy.network import Network

_GRPC = "grpc_proxy"


def join(ticket: Ticket) -> None:
    """From here on, the parent decides on each call that no cassette of this process is open for."""
    parent = next((one for one in ownership.outside if isinstance(one, Parent)), None)
    if parent and parent.ticket.address == ticket.address:
        parent.ticket = ticket
    else:
        hooks.install()
        ownership.outside[:] = [Parent(ticket)]
    ownership.become(ownership.Work(None, Caller()))


def start(ticket: Sequence[str], before: Mapping[str, str | None]) -> None:
    """Python's clients get the user's own proxy back. Native ones read the C environment, and keep ours."""
    for name, value in before.items():
        ours = os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
        os.putenv(name, ours or "")
    os.putenv(_GRPC, os.getenv(_GRPC) or Network.of(os.environ).https_proxy)
    join(Ticket(*ticket))
