"""One cassette under base URLs: `/NAME/rest` is answered as a call to that upstream."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import urljoin

from cuemark.clients.ownership.ownership import CassetteOwner, Owner
from cuemark.clients.proxy.base_urls import access
from cuemark.clients.proxy.base_urls.upstreams import Upstreams
from cuemark.clients.proxy.client import Clients
from cuemark.clients.proxy.connection import Connection
from cuemark.clients.proxy.network import Network
from cuemark.clients.proxy.relay import Relay
from cuemark.llm.endpoints import resolve
from cuemark.session.decisions import ANY_PORT, Caller
from cuemark.session.session import Session
from cuemark.wire.messages import Headers, Request
from cuemark.wire.text import one_line

# A browser's cookies for loopback belong to every local app, whatever its port.
_NOT_SENT_FOR_PAGES = frozenset({"host", "origin", "referer", "cookie"})


@dataclass(eq=False)
class BaseUrlRoutes:
    """`log` is told what became of each request: a word, and details that hold no secret."""

    session: Session
    upstreams: Upstreams
    access: access.Access
    log: Callable[[str, str], None]
    logs_answers: bool = True  # if not, only what went wrong
    shown: dict[str, str] = field(default_factory=dict)  # scrubbing costs more than a replay, so do it once

    async def answer(self, incoming: Request, child: Connection, clients: Clients) -> None:
        headers, owner = incoming.headers, CassetteOwner([self.session])
        relay = _SiteRelay(self, child, owner, clients)
        if objection := self.access.objection(headers):
            return relay.refuse(incoming, 403, objection)
        child.common_headers = access.cors_headers(incoming)
        if access.is_preflight(incoming):
            child.head(204, ())
            return child.end()
        url = self.upstreams.outward(incoming.url)
        if url is None:
            names = ", ".join(f"/{name}" for name in self.upstreams.bases)
            path = one_line(incoming.url.partition("?")[0])
            return relay.refuse(incoming, 404, f"{path} is under no upstream. There are: {names}.")
        dropped = _NOT_SENT_FOR_PAGES if "origin" in headers or "sec-fetch-site" in headers else {"host"}
        sent = {name: value for name, value in headers.items() if name not in dropped}
        request = replace(incoming, url=url, headers=sent)
        await relay.answer(request, Caller(serves=ANY_PORT), lambda: owner)


class _SiteRelay(Relay):
    def __init__(self, site: BaseUrlRoutes, child: Connection, owner: Owner, clients: Clients) -> None:
        super().__init__(child, owner, Network.of(os.environ), clients)
        self._site = site

    def _log(self, did: str, details: str) -> None:
        self._site.log(did, details)

    def refuse(self, request: Request, status: int, message: str) -> None:
        self._log("refused", message := self._scrub(message, request))
        self._child.error(status, "refused", message)

    def _answering(self, how: str) -> None:
        if not self._site.logs_answers:
            return
        request = self.request
        endpoint = resolve(request.url, self._site.session.options.providers)
        line, shown = f"{request.method} {endpoint.provider} {endpoint.path}", self._site.shown
        self._log(how, shown.get(line) or shown.setdefault(line, self._scrub(line, request)))

    def _unreachable(self, message: str) -> None:
        self._log("failed", message)
        self._child.error(502, "unreachable", message)

    def _served(self, status: int, headers: Headers, request: Request) -> Headers:
        served = []
        for name, value in headers:
            if name == "location" and status in (301, 302, 303, 307, 308):
                served.append((name, self._redirected(urljoin(request.url, value))))
            elif not name.startswith("access-control-"):
                served.append((name, value))
        return served

    def _redirected(self, url: str) -> str:
        """Left as it is, a redirect would take a browser past the cassette."""
        if path := self._site.upstreams.inward(url):
            return path
        raise self._site.session.miss(
            f"The upstream redirects to {one_line(url.partition('?')[0])}, which is under no "
            "upstream. Add one with --upstream or cassette_server.forward()."
        )
