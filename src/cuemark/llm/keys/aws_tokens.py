"""The idempotency tokens that botocore makes up, which differ on each run and mean nothing.

A token belongs to the call that first carries it, and to that call's retries. If the app learns it
from the answer and sends it again, as it does to continue a session, it is the app's choice and is in
the key.
"""

from __future__ import annotations

import threading
from collections import deque
from operator import methodcaller

from cuemark.llm.recent import Recent
from cuemark.wire.edits import edit_request
from cuemark.wire.messages import Request

_PLACEHOLDER = "made-up-by-botocore"
CALL_ID = "amz-sdk-invocation-id"

_lock = threading.Lock()
_unsent: deque[str] = deque(maxlen=256)
_by_call: Recent[str, list[str]] = Recent(1024)


def note(token: str) -> None:
    with _lock:
        _unsent.append(token)


def _tokens(request: Request) -> list[str]:
    call = request.headers[CALL_ID]
    with _lock:
        if (tokens := _by_call.get(call)) is None and _unsent:
            head = " ".join([request.url, *request.headers.values()])
            tokens = [token for token in _unsent if token in head or token.encode() in request.body]
            for token in tokens:
                _unsent.remove(token)
            _by_call.update({call: tokens})
        return tokens or []


def steady(request: Request) -> Request:
    """`request` with a placeholder for each token that was made up for it."""
    if CALL_ID in request.headers:
        for token in _tokens(request):
            request = edit_request(request, methodcaller("replace", token, _PLACEHOLDER))
    return request
