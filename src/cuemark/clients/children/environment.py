"""The variables that send a child through the forward proxy, and have a Python child join by the link."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from cuemark import __version__
from cuemark.clients.children import keys, link
from cuemark.clients.children.link import Ticket
from cuemark.clients.proxy import authority, forward, tokens
from cuemark.clients.proxy.network import OWN_ROOT_VARIABLES, ROOT_VARIABLES, Network
from cuemark.secrets.find.environment import with_credentials

VARIABLE = "CUEMARK_PARENT"
_STARTUP = str(Path(__file__).with_name("startup"))
_FOR_NODE = "--require " + json.dumps(str(Path(__file__).with_name("node.cjs")), ensure_ascii=False)
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", *(() if os.name == "nt" else ("http_proxy", "https_proxy")))
_EXEMPTIONS = ("NO_PROXY", *(() if os.name == "nt" else ("no_proxy",)))


def _as_the_user_had_it(given: Mapping[str, str]) -> dict[str, str]:
    """Undo our changes to the proxy variables, which an environment from a child of ours still has."""
    try:
        restored = {**given, **json.loads(given[VARIABLE])["before"]}
    except (LookupError, TypeError, ValueError):  # the variable is not there, or is not ours
        return dict(given)
    return {name: value for name, value in restored.items() if value is not None}


def _python_path(own: str) -> str:
    """An empty entry stands for the working folder, but an empty variable has no entries."""
    paths = own.split(os.pathsep) if own else []
    return os.pathsep.join([_STARTUP, *(path for path in paths if path != _STARTUP)])


def changes_for(
    given: Mapping[str, str],
    client: tokens.ProxyClient,
    ticket_for: Callable[[tokens.ProxyClient], Ticket],
    roots: Sequence[str],
) -> dict[str, str | None]:
    """None removes a variable. `roots` are files that the child's arguments tell it to trust."""
    own = _as_the_user_had_it(given)
    client = replace(client, network=Network.of(own, *roots), variables=with_credentials(own))
    if client.session:
        client.session.learn_variables(client.variables)
    ticket = ticket_for(client)
    changes: dict[str, str | None] = dict.fromkeys(_PROXIES, ticket.proxy)
    changes["GIT_HTTP_PROXY_AUTHMETHOD"] = "basic"  # or git sends its token only after a 407
    changes[link.REPORT_VARIABLE] = ticket.report
    usual = {authority.usual_roots(), own.get("SSL_CERT_FILE") or None}
    for name in (*ROOT_VARIABLES, *(name for name, value in own.items() if value in usual)):
        changes[name] = authority.bundle(own.get(name) or own.get("SSL_CERT_FILE"))
    changes |= {name: authority.bundle(own[name]) for name in OWN_ROOT_VARIABLES if own.get(name)}
    if "GIT_SSL_CAPATH" not in own and os.name != "nt":  # GIT_SSL_CAINFO would override git's own settings
        changes |= {"GIT_SSL_CAPATH": authority.folder_of_roots()}
        del changes["GIT_SSL_CAINFO"]
    parent = {
        "version": __version__,
        "ticket": astuple(ticket),
        "port": forward.port(),
        "names": [*changes, VARIABLE, "NODE_OPTIONS"],  # for a child that starts others to hand on
        "before": {name: own.get(name) for name in (*_PROXIES, *_EXEMPTIONS)},
    }
    changes |= {VARIABLE: json.dumps(parent), "PYTHONPATH": _python_path(own.get("PYTHONPATH", ""))}
    if _FOR_NODE not in (for_node := own.get("NODE_OPTIONS", "")):
        changes["NODE_OPTIONS"] = f"{_FOR_NODE} {for_node}".strip()
    # Or Claude Code chooses its prompt and tools by the feature flags that this machine has cached.
    if "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC" not in own:
        changes["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    changes |= keys.placeholders(own, client.session.options if client.session else None)
    return changes | dict.fromkeys(_EXEMPTIONS)
