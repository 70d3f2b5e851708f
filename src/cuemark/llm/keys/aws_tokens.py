"""The idempotency tokens that botocore makes up, which differ on each run and mean nothing.

A token belongs to the call that first carries it, and to that call's retries. If the app learns it
from the answer and sends it again, as it does to continue a session, it is the app's choice and is in
the key.
"""

from __future__ import annotations

import threading
from collections import OrderedDict, deque

from cuemark.wire.messages import Request

_PLACEHOLDER = "made-up-by-botocore"
CALL_ID = "amz-sdk-invocation-id"
_MAX_CALLS = 1024

_lock = threading.Lock()
_unsent: deque[str] = deque(maxlen=256)
_by_call: OrderedDict[str, list[str]] = OrderedDict()


def note(token: str) -> None:
    with _lock:
        _unsent.append(token)


def _tokens(request: Request) -> list[str]:
    call = request.headers[CALL_ID]
    with _lock:
        if _unsent and call not in _by_call:
            head = " ".join([request.url, *request.headers.values()])
            _by_call[call] = [token for token in _unsent if token in head or token.encode() in request.body]
            for token in _by_call[call]:
                _unsent.remove(token)
            if len(_by_call) > _MAX_CALLS:
                _by_call.popitem(last=False)
        return _by_call.get(call, [])


def steady(request: Request) -> Request:
    """`request` with a placeholder for each token that was made up for it."""
    if CALL_ID in request.headers:
        for token in _tokens(request):
            request = Request(
                request.method,
                request.url.replace(token, _PLACEHOLDER),
                {name: value.replace(token, _PLACEHOLDER) for name, value in request.headers.items()},
                request.body.replace(token.encode(), _PLACEHOLDER.encode()),
            )
    return request
