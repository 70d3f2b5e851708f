"""The `cassette_server` fixture."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from cuemark.engine.cassette import Cassette
from cuemark.errors import CassetteError, OptionError
from cuemark.plugin.failing import fail
from cuemark.proxy.server import CassetteServer, session_of

_MAX_NOTES = 5


def serve_for(request: pytest.FixtureRequest, cassette: Cassette) -> Iterator[CassetteServer]:
    """A miss fails the test. A refusal may be a stranger's request, so it is only noted."""
    noted: set[str] = set()

    def note(did: str, details: str) -> None:
        if did in ("refused", "failed") and details not in noted and len(noted) < _MAX_NOTES:
            noted.add(details)
            session_of(cassette).outcome.notes.append(
                f"The proxy of {request.node.nodeid} {did} a request: {details}"
            )

    try:
        server = CassetteServer(cassette, log=note)
    except (CassetteError, OptionError) as error:
        fail(error)
    with server:
        yield server
