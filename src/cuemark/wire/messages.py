"""Requests, responses and recordings, and their headers in the forms that libraries and files use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast, overload

from cuemark.wire import bodies, jsonio

Headers = Sequence[tuple[str, str]]
Framing = Literal["whole", "sse", "ndjson", "array", "eventstream", "messages", "raw"]

# "closed": the caller left. "cancelled": the caller left while waiting for more.
# The last three are failures of the connection.
Ending = Literal["complete", "closed", "cancelled", "dropped", "timeout", "unreachable"]
# The one header of an unreachable call whose attempt to connect timed out.
CONNECT_TIMEOUT = ("cuemark-failure", "connect-timeout")


@dataclass(frozen=True, slots=True)
class Frame:
    """One event of a stream, or the whole body of a plain response.

    `chunk` is its bytes. `offset_ms` is the time from the request to its arrival, or None if unknown.
    """

    chunk: bytes
    offset_ms: float | None = None


@dataclass(frozen=True, repr=False)
class Request:
    """An HTTP request. Header names are in lower case."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes = cast(bytes, bodies.Joined())

    def __post_init__(self) -> None:
        if len(self.body) >= bodies.LARGE_BYTES:
            bodies.note_whole(self, len(self.body))

    def __getstate__(self) -> dict[str, Any]:
        return {"method": self.method, "url": self.url, "headers": self.headers, "body": self.body}

    @cached_property
    def json(self) -> Any:
        """The body as JSON, in the order sent, or None if it is not JSON."""
        return jsonio.parse(self.body)

    def __repr__(self) -> str:
        # pytest prints this in failures, and all the other parts can hold credentials.
        return f"<Request {self.method}, {len(self.body)} bytes>"


class Cue(NamedTuple):
    """When a WebSocket's frames from `frame` on may be sent. One past the last frame is for the close."""

    frame: int
    after: int  # how many of the client's messages had gone, on the whole connection
    at_ms: float  # when the last of those went
    order: int  # among the cues of all its turns
    binary: bool = False


@dataclass(frozen=True, slots=True)
class Turn:
    """The place of a response in a WebSocket's connection."""

    connection: str
    link: str = ""  # by which the next turn's request names this one
    cues: tuple[Cue, ...] = ()


@dataclass(frozen=True, repr=False)
class Response:
    """A decoded response, cut into frames. Header names are in lower case.

    `status` is 0 if the call ended before any headers came. All times count from the moment the
    request was sent, and `offsets_ms` is either None or as long as `chunks`.
    """

    status: int = 200
    headers: Headers = ()
    chunks: Sequence[bytes] = ()
    framing: Framing = "whole"
    ending: Ending = "complete"
    offsets_ms: Sequence[float] | None = None
    head_ms: float | None = None
    end_ms: float | None = None
    turn: Turn | None = None

    @property
    def body(self) -> bytes:
        """All the chunks, joined."""
        return b"".join(self.chunks)

    @cached_property
    def frames(self) -> list[Frame]:
        """Each chunk with its time."""
        if self.offsets_ms is None:
            return list(map(Frame, self.chunks))
        return list(map(Frame, self.chunks, self.offsets_ms))

    @property
    def is_ok(self) -> bool:
        """Whether it has the status of an ordinary answer, which is 101 on a WebSocket."""
        return self.status in (200, 101)

    @property
    def is_broken(self) -> bool:
        """Whether its connection failed."""
        return self.ending in ("dropped", "timeout", "unreachable")

    def header(self, name: str) -> str:
        """The first value of the header `name`, which is given in lower case. Empty if there is none."""
        for key, value in self.headers:
            if key == name:
                return value
        return ""

    def __repr__(self) -> str:
        return f"<Response {self.status}, {len(self.chunks)} frames, {self.ending}>"


@dataclass(slots=True, kw_only=True)
class Delivery:
    """How much of a response reached the app, where that can be less than all of it."""

    fault: str = ""  # the injected fault that it met
    frames: int | None = None  # None until the app reads the body
    ending: Ending | None = None  # None while nothing is known to have cut it short


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """How a call came to be made, as far as a replay needs to know."""

    format: int = 2  # the format version whose rules hid its secrets and made its key
    sender: str = ""  # the thread, job or task; empty for the test itself
    delay_ms: float = 0  # from `recorded_at` to the request, if the clock was frozen at `recorded_at`
    done_ms: float = 0  # from the request to the end of its thread or job, if the answer ended that
    via: str = ""  # the route of the request to the app's own server that led to this call
    accepted: bool = False  # its answer was given for an earlier request
    credentials: tuple[str, ...] | None = None  # the variables that held them; None if unknown
    ignored: tuple[str, ...] = ()  # `volatile` rules that a migration made for this call alone
    earlier_body: str = ""  # of the request as vcrpy had it, if a migrated test reads that


USUAL, VERSION_1 = Context(), Context(format=1)


@dataclass(frozen=True, kw_only=True, order=True)
class Excuse:
    """The prompt-cache findings that one test expects or allows for a call, or that it sets it aside."""

    test: str = ""  # empty where a cassette has one user
    reason: str = ""  # given to `expect_break`
    kinds: tuple[str, ...] = ()  # the test's own `allow_breaks`
    is_aside: bool = False

    def __setstate__(self, state: dict[str, Any] | list[Any]) -> None:
        """A user's store may hold pickles of an earlier release, which have a list."""
        names = ("test", "reason", "kinds")
        vars(self).update(state if isinstance(state, dict) else zip(names, state, strict=True))

    def among(self, held: Iterable[Excuse]) -> tuple[Excuse, ...]:
        """`held`, with this excuse in place of its test's earlier one. An empty excuse is left out."""
        others = [excuse for excuse in held if excuse.test != self.test]
        return tuple(sorted([*others, self] if self.reason or self.kinds or self.is_aside else others))


@dataclass(frozen=True, eq=False)
class Recording(Sequence[Frame]):
    """What a store holds: a response and the request that it answered, both without their secrets.

    It is also the sequence of its frames, so a `StreamCache` can treat it as just that.
    """

    response: Response
    # A function where rebuilding the request costs time that a plain replay need not spend.
    source: Request | Callable[[], Request] | None = field(default=None, repr=False)
    key: str = ""
    provider: str = ""
    tenant: str = ""
    recorded_at: str | None = None  # ISO 8601, with the UTC offset of the machine that recorded
    context: Context = USUAL
    exact: str = ""  # a digest of the request's bytes, which finds `key` without parsing them
    excuses: tuple[Excuse, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"context": VERSION_1} | state)  # a user's store may hold pickles of version 1

    @cached_property
    def request(self) -> Request | None:
        """The request, or None if only the response was stored."""
        return self.source() if callable(self.source) else self.source

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | Sequence[Frame]:
        return self.response.frames[index]

    def __iter__(self) -> Iterator[Frame]:
        return iter(self.response.frames)

    def __len__(self) -> int:
        return len(self.response.chunks)

    def __eq__(self, other: object) -> bool:
        return self.response.frames == other if isinstance(other, list) else self is other

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return True


def is_transient(response: Response) -> bool:
    """Whether it is a failure that an SDK would try again."""
    return response.status in (408, 409, 429) or response.status >= 500 or response.is_broken


def fold_headers(pairs: Iterable[tuple[str | bytes, Any]]) -> dict[str, str]:
    """Headers as `Request` holds them, from the mixed forms that HTTP libraries accept."""
    folded: dict[str, str] = {}
    for name, value in pairs:
        name = (name.decode("latin-1") if isinstance(name, bytes) else name).lower()
        value = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        folded[name] = f"{folded[name]}, {value}" if name in folded else value
    return folded


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return values


def from_lines(lines: bytes) -> dict[str, str]:
    """The headers of an HTTP/1.1 request, from the lines below its first."""
    fields = (line.partition(b":") for line in lines.splitlines() if line)
    return fold_headers((name, value.strip()) for name, _, value in fields)


def host_and_port(host: str, port: int | None, scheme: str = "") -> str:
    """As in a `Host` header or a URL. The default port of `scheme` is left out."""
    host = f"[{host}]" if ":" in host else host
    return host if not port or (scheme, port) in (("http", 80), ("https", 443)) else f"{host}:{port}"


def from_wire(pairs: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    """Latin-1, as in `http.client`, so that any bytes come back the same."""
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs]


def to_wire(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [
        (name.encode("latin-1", "replace"), value.encode("latin-1", "replace")) for name, value in headers
    ]
