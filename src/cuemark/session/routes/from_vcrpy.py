"""With `vcr_marker`, the calls that vcrpy treats otherwise than we do."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from cuemark.llm.endpoints import resolve
from cuemark.matching.recordings import Recordings
from cuemark.session.replay.player import Player
from cuemark.session.routes import routing
from cuemark.wire.messages import Response


def held_hosts(recordings: Recordings) -> set[tuple[str, int | None]]:
    """vcrpy records hosts that we leave out. A cassette that holds one keeps capturing it."""
    options, file = recordings.options, recordings.file
    if not options.vcr_marker or not file:
        return set()
    held = (resolve(request.url) for recording in file.own() if (request := recording.request))
    return {(one.host, one.port) for one in held if not routing.chosen(one.host, one.port, options)}


def was_refused(response: Response) -> bool:
    """A connection that failed when we recorded it has a time."""
    return response.ending == "unreachable" and response.end_ms is None


def refusal() -> Exception:
    errors = sys.modules.get("vcr.errors")  # nothing can name the class without importing it
    kind = errors.CannotOverwriteExistingCassetteException if errors else Exception
    # Its constructor wants a cassette of vcrpy's.
    return kind.__new__(kind, "Can't overwrite existing cassette: vcrpy refused this call before the move.")


class Refusal(Player):
    """Raises what vcrpy raised. A test may expect that, and a client would retry a connection error."""

    def _end(self, timeout: float | None, can_cancel: bool) -> Iterator[float]:
        __tracebackhide__ = True
        raise refusal()
