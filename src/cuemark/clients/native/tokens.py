"""Telling the proxy whose call this is, and how its client would have reached the network."""

from __future__ import annotations

import os
import ssl
from dataclasses import replace

from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import forward, tokens
from cuemark.clients.proxy.network import Network
from cuemark.wire.messages import Request


def network(proxy: str | None = None, roots: str = "", context: ssl.SSLContext | None = None) -> Network:
    """The environment's settings, overridden by the client's own. An empty `proxy` means no proxy."""
    found = Network.of(os.environ, roots)
    if proxy is not None:
        found = replace(found, http_proxy=proxy, https_proxy=proxy, no_proxy="")
    return replace(found, context=context)


def proxy_url(way: Network, url: str = "") -> str | None:
    """The proxy for a call that is made here and now, unless no cassette could want it."""
    if not (owner := ownership.owner()).is_cassette:
        return None
    if url and not owner.needs_body(Request("POST", url, {"content-type": "application/json"})):
        return None
    return forward.url(tokens.admit(tokens.ProxyClient(owner.session, way, sender=ownership.caller().sender)))
