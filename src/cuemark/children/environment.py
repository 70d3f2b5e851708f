"""The variables that send a child through the forward proxy, and have a Python child join by the link."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

from cuemark import __version__
from cuemark.children.tickets import Ticket
from cuemark.masking.environment import with_credentials
from cuemark.proxy import authority, forward, guests
from cuemark.proxy.network import ROOT_VARIABLES, Network

VARIABLE = "CUEMARK_PARENT"
_STARTUP = str(Path(__file__).with_name("startup"))
_FOR_NODE = "--require " + json.dumps(str(Path(__file__).with_name("node.cjs")), ensure_ascii=False)
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_EXEMPTIONS = ("no_proxy", "NO_PROXY")


def _as_the_user_had_it(given: Mapping[str, str]) -> dict[str, str]:
    """An environment that has been through `for_child` before still has the user's own settings."""
    if VARIABLE not in given:
        return dict(given)
    restored = {**given, **json.loads(given[VARIABLE])["before"]}
    return {name: value for name, value in restored.items() if value is not None}


def for_child(
    given: Mapping[str, str], admit: Callable[[guests.Guest], Ticket], roots: Sequence[str] = ()
) -> dict[str, str]:
    """`given` with our variables. `roots` are files that the child's arguments tell it to trust."""
    own = _as_the_user_had_it(given)
    ticket = admit(guests.Guest(None, Network.of(own, *roots), variables=with_credentials(own)))
    changes = dict.fromkeys(_PROXIES, forward.url(ticket.token))
    usual = {authority.usual_roots(), own.get("SSL_CERT_FILE") or None}
    for name in (*ROOT_VARIABLES, *(name for name, value in own.items() if value in usual)):
        changes[name] = authority.bundle(own.get(name) or own.get("SSL_CERT_FILE"))
    changes["CUEMARK_STARTUP"] = _STARTUP
    parent = {
        "version": __version__,
        "ticket": astuple(ticket),
        "port": forward.port(),
        "names": [*changes, VARIABLE, "NODE_OPTIONS"],  # for a child that starts others to hand on
        "before": {name: own.get(name) for name in (*_PROXIES, *_EXEMPTIONS)},
    }
    paths = [path for path in own.get("PYTHONPATH", "").split(os.pathsep) if path and path != _STARTUP]
    changes |= {VARIABLE: json.dumps(parent), "PYTHONPATH": os.pathsep.join([_STARTUP, *paths])}
    if _FOR_NODE not in (for_node := own.get("NODE_OPTIONS", "")):
        changes["NODE_OPTIONS"] = f"{_FOR_NODE} {for_node}".strip()
    # Or Claude Code chooses its prompt and tools by the feature flags that this machine has cached.
    own.setdefault("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
    return {name: value for name, value in own.items() if name not in _EXEMPTIONS} | changes
