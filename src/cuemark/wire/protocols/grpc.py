"""A gRPC call as a `Request` and a `Response`.

The URL's path is the method, and metadata is headers. A message is JSON, and a stream has one on each line.
The status and the trailing metadata are headers too, and `trailer` lists the names of the latter. A call that
failed before its first message also has the HTTP status that means the same.

A two-way stream is a series of turns, each a request and a response: its opening, each message of the
client's, and the end of those. A turn's response has what the client read before its next turn, and gives the
label which that turn carries. So a turn matches only after the turns that led to it.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from cuemark.wire import jsonio
from cuemark.wire.messages import Headers, Request, Response, fold_headers

ONE, MANY = "application/grpc+json", "application/x-ndjson"
TURN, NEXT_TURN = "grpc-turn", "grpc-next-turn"
TYPE = "grpc-message-type"  # of the request, which is neither in the key nor stored
STATUS, _DETAILS, _TRAILERS = "grpc-status", "grpc-message", "trailer"
_AGAIN = "trailing-"  # before a trailer's name that the initial metadata has too
_OURS = frozenset({"content-type", NEXT_TURN, STATUS, _DETAILS, _TRAILERS})
UNKNOWN_HOST = "unknown.invalid"  # of an imported call

# In the order of their numbers.
HTTP_STATUSES = {
    "OK": 200,
    "CANCELLED": 499,
    "UNKNOWN": 500,
    "INVALID_ARGUMENT": 400,
    "DEADLINE_EXCEEDED": 504,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 429,
    "FAILED_PRECONDITION": 400,
    "ABORTED": 409,
    "OUT_OF_RANGE": 400,
    "UNIMPLEMENTED": 501,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
    "DATA_LOSS": 500,
    "UNAUTHENTICATED": 401,
}
_CODES = {status: code for code, status in reversed(HTTP_STATUSES.items())} | {
    500: "INTERNAL",
    502: "UNAVAILABLE",
}


class Metadatum(NamedTuple):
    key: str
    value: str | bytes


Metadata = tuple[Metadatum, ...]
Pairs = Iterable[tuple[str, str | bytes]]


@dataclass(frozen=True, slots=True)
class Status:
    code: str = "OK"
    details: str = ""
    trailers: Metadata = ()


OK = Status()


def is_call(request: Request) -> bool:
    return request.headers.get("content-type") == ONE


def is_answer(response: Response) -> bool:
    return any(name in (STATUS, NEXT_TURN) for name, _ in response.headers)


def is_stream(request: Request) -> bool:
    """Whether it is a gRPC call whose answer is a stream."""
    return is_call(request) and request.headers.get("accept") == MANY


def as_headers(metadata: Pairs) -> list[tuple[str, str]]:
    def text(name: str, value: str | bytes) -> str:
        if name.endswith("-bin"):
            return b64encode(value.encode() if isinstance(value, str) else value).decode()
        return value if isinstance(value, str) else value.decode("latin-1")

    names = ((name if isinstance(name, str) else name.decode(), value) for name, value in metadata)
    return [(name, text(name, value)) for name, value in names]


def _metadatum(name: str, value: str) -> Metadatum:
    if not name.endswith("-bin"):
        return Metadatum(name, value)
    with suppress(ValueError):
        return Metadatum(name, b64decode(value, validate=True))
    return Metadatum(name, value.encode())  # it was scrubbed


def request(url: str, metadata: Pairs, *, gets_many: bool) -> Request:
    """A call without its messages."""
    headers = fold_headers(as_headers(metadata)) if metadata else {}
    headers["content-type"] = ONE
    if gets_many:
        headers["accept"] = MANY
    return Request("POST", url, headers)


def joined(messages: Iterable[bytes]) -> bytes:
    """The body of a call that sends a stream and gets one answer."""
    return b'{"@messages":[%s]}' % b",".join(messages)


def closing_headers(status: Status, initial: Pairs) -> Headers:
    taken = {name for name, _ in initial} | _OURS
    trailers = [(_AGAIN * (name in taken) + name, value) for name, value in as_headers(status.trailers)]
    own = {STATUS: status.code, _DETAILS: status.details, _TRAILERS: ", ".join(dict(trailers))}
    return [*((name, value) for name, value in own.items() if value), *trailers]


def initial_metadata(response: Response) -> Metadata:
    if response.status != 200 and not response.header(STATUS):
        return ()
    trailers = response.header(_TRAILERS).split(", ")
    return tuple(
        _metadatum(*pair) for pair in response.headers if pair[0] not in _OURS and pair[0] not in trailers
    )


def status_of(response: Response) -> Status:
    """An injected fault has only what an HTTP API would answer."""
    named = dict(response.headers)
    if STATUS not in named and response.status != 200:
        details = jsonio.dig(jsonio.parse(response.body), "error", "message") or ""
        hints = tuple(Metadatum(*pair) for pair in response.headers if pair[0] not in _OURS)
        return Status(_CODES.get(response.status, "UNKNOWN"), str(details), hints)
    code, names = named.get(STATUS, "OK"), named.get(_TRAILERS, "").split(", ")
    trailers = [_metadatum(n.removeprefix(_AGAIN), value) for n, value in response.headers if n in names]
    return Status(code if code in HTTP_STATUSES else "UNKNOWN", named.get(_DETAILS, ""), tuple(trailers))


def failing_as(stream: Response, refusal: Response) -> Response:
    """`stream`, ending with the gRPC status that means the same as `refusal`."""
    initial = initial_metadata(stream)
    closing = closing_headers(status_of(refusal), initial)
    return replace(stream, headers=[("content-type", MANY), *as_headers(initial), *closing])
