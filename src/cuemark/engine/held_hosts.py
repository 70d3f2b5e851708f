"""vcrpy records hosts that we leave out. With `vcr_marker`, a cassette that holds one keeps capturing it."""

from __future__ import annotations

from cuemark.engine import routing
from cuemark.matching.recordings import Recordings
from cuemark.providers.endpoints import Endpoint, resolve


def is_held(endpoint: Endpoint, recordings: Recordings) -> bool:
    options, file = recordings.options, recordings.file
    if not options.vcr_marker or not file or routing.chosen(endpoint.host, endpoint.port, options):
        return False
    held = (resolve(request.url) for recording in file.own() if (request := recording.request))
    return any((one.host, one.port) == (endpoint.host, endpoint.port) for one in held)
