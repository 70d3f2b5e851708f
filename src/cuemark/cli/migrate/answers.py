"""The answers that a suite gets while it is moved: those that it will get from cuemark.

Each later request may depend on them, so they cannot be corrected after the run.
"""

from __future__ import annotations

import hashlib
from contextlib import suppress
from http.client import responses
from typing import Any

from cuemark.storage.importers import dialects
from cuemark.storage.importers.size_limit import Allowance, PastLimit
from cuemark.wire.messages import Request, Response

NO_ANSWER = {"status": {"code": 0}}


def request_of(theirs: Any) -> Request:
    return dialects.of_vcrpy(theirs, NO_ANSWER, Allowance(0)).request


def digest(request: Any, response: Any) -> str:
    """Names a call of an old file, whichever test has loaded it."""
    return hashlib.sha256(ascii((request.method, request.uri, response)).encode()).hexdigest()


def _content(theirs: Any) -> object:
    with suppress(*dialects.MALFORMED, PastLimit):
        request = request_of(theirs)
        return request.method, request.url, request.json or request.body
    return object()


def best_first(cassette: Any, request: Any, matches: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """vcrpy takes the first match, and by default ignores the body. We prefer this very request's."""
    if len(matches) < 2:
        return matches
    sent = _content(cassette.filter_request(request))
    own = [match for match in matches if _content(cassette.data[match[0]][0]) == sent]
    unplayed = [match for match in own if not cassette.play_counts[match[0]]]
    return unplayed + own[-1:] + matches


def playable(response: Response) -> dict[str, Any]:
    """vcrpy fails on some old answers, such as one whose headers describe the body before it was decoded."""
    headers: dict[str, list[str]] = {}
    for name, value in response.headers:
        if name not in ("content-encoding", "transfer-encoding"):
            headers.setdefault(name, []).append(value)
    if response.body and "content-length" in headers:
        headers["content-length"] = [str(len(response.body))]
    status = {"code": response.status, "message": responses.get(response.status, "")}
    return {"status": status, "headers": headers, "body": {"string": response.body}}
