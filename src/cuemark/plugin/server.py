"""The `cassette_server` fixture: one port for the whole run, which serves whichever cassette is open."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from cuemark.clients.proxy.base_urls.routes import BaseUrlRoutes
from cuemark.clients.proxy.base_urls.server import CassetteServer
from cuemark.errors import CassetteError
from cuemark.session.session import Session

_MAX_NOTES = 5


def _note(session: Session, did: str, details: str) -> None:
    """A miss fails the test. A refusal may be a stranger's request, so it is only noted."""
    notes, note = session.outcome.notes, f"The proxy of {session.path.stem} {did} a request: {details}"
    if did in ("refused", "failed") and note not in notes and len(notes) < _MAX_NOTES:
        notes.append(note)


class RunServer(CassetteServer):
    """What a test or a fixture tells it holds for as long as that one lasts.

    `sessions` gives those of the wider fixtures that are set up, and then the running test's.
    """

    def __init__(self, sessions: Callable[[], list[Session]]) -> None:
        self._listen(0)
        self._sessions = sessions
        self._sites: dict[Session, BaseUrlRoutes] = {}

    def _site(self) -> BaseUrlRoutes:
        sessions = self._sessions()
        if (session := next((one for one in sessions if one.is_open), None)) is None:
            raise CassetteError(
                "No cassette is open. Use `cassette_server` in a test or in a fixture of one."
            )
        sites = {other: self._sites[other] for other in sessions if other in self._sites}
        if session not in sites:
            site = self._new_site(session, partial(_note, session), logs_answers=False)
            for wider in sites.values():
                site.access.origins |= wider.access.origins
                for name, base in wider.upstreams.chosen.items():
                    site.upstreams.add(name, base)
            self._sites = sites = {**sites, session: site}
        return sites[session]
