"""One gRPC call inside a cassette: all that the sync and the asyncio client share, with no waiting.

Messages are read from the server or the recording only when the app asks for one.
"""

from __future__ import annotations

import re
import threading
import time
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from cuemark.clients import flow
from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.ownership import Owner
from cuemark.errors import CassetteError
from cuemark.session.record.recorder import Recorder
from cuemark.session.replay.player import Broken, Player
from cuemark.wire.messages import Ending, Request, Response
from cuemark.wire.protocols import grpc, protobuf
from cuemark.wire.protocols.grpc import Metadata, Status

EXPIRED = Status("DEADLINE_EXCEEDED", "Deadline Exceeded")
NOT_SERIALIZED = Status("INTERNAL", "Exception serializing request!")
_IN_PART = "cannot be part replayed and part live. Record it again with --cassette-record=all."
_LOCAL = re.compile(r"(unix|unix-abstract|vsock):")
_ADDRESS = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?")
_RESOLVER = re.compile(r"[\w+.-]+://[^/]*/|(dns|ipv[46]):/?(?!\d+$)")


class RpcKind(NamedTuple):
    sends_many: bool
    gets_many: bool


class Codec(NamedTuple):
    """The app's own functions. None means that it deals in bytes."""

    serialize: Callable[[Any], bytes] | None
    deserialize: Callable[[bytes], Any] | None


@lru_cache(maxsize=512)
def _url(target: str | bytes, method: str | bytes) -> str:
    target, method = (part if isinstance(part, str) else part.decode() for part in (target, method))
    if _LOCAL.match(target):
        target = "localhost"
    elif resolver := _RESOLVER.match(target):
        target = target[resolver.end() :].partition(",")[0]
    if not _ADDRESS.fullmatch(target):
        target = re.sub(r"[^\w.-]", "-", target)
    return f"https://{target.removesuffix(':443')}/{method.lstrip('/')}"


def claim(
    target: str | bytes, method: str | bytes, kind: RpcKind, metadata: Any
) -> tuple[Owner, Request] | None:
    """Who decides on a call, and its request without a body. None if it goes to the server untouched."""
    __tracebackhide__ = True
    if not (owner := ownership.owner()):
        return None
    head = grpc.request(_url(target, method), metadata or (), gets_many=kind.gets_many)
    if owner.needs_body(head):
        return owner, head
    flow.let_through(owner, head, ownership.caller())
    return None


def is_captured(target: str | bytes) -> bool:
    """Whether a cassette answers for this server, so that nobody need wait for a connection."""
    return ownership.owner().needs_body(grpc.request(_url(target, "/"), (), gets_many=False))


class Rpc(ABC):
    def __init__(
        self, owner: Owner, head: Request, kind: RpcKind, codec: Codec, timeout: float | None
    ) -> None:
        self.owner, self.kind, self._url, self._codec = owner, kind, head.url, codec
        self._headers = dict(head.headers)
        self.caller, self.is_background = ownership.caller(), ownership.is_in_background()
        self.is_two_way = kind.sends_many and kind.gets_many
        self.deadline = None if timeout is None else time.time() + timeout
        self.unread: deque[Any] = deque()  # messages for the app
        self.sent: list[bytes] = []  # those that no server has had yet
        self.initial: Metadata | None = None
        self.outcome: Status | None = None
        self.error: BaseException | None = None  # ours, which the app gets in place of a status
        self.was_cancelled = self.is_waiting = self.is_passing = False
        self.is_cut_short = False  # the app left the call when it was recorded
        self.live: Any = None  # the real call
        self._lock = threading.RLock()
        self._recorder: Recorder | None = None
        self._has_head = self._has_replayed = False
        self.due: Status | None = None  # comes once `unread` is empty
        self._texts: list[bytes] = []
        self._turn, self._turns, self._history = "0", 0, 0
        bound_to = getattr(codec.deserialize, "__self__", None)
        self._gets = protobuf.class_of(bound_to) or self._classes()[1]
        self._is_plain = self._gets is not None and codec.deserialize == self._gets.FromString

    def _classes(self) -> tuple[Any, Any]:
        return protobuf.classes_of_method(self._url.split("/", 3)[3])

    def time_remaining(self) -> float | None:
        return None if self.deadline is None else max(0, self.deadline - time.time())

    # What the app sends.

    def add(self, message: Any) -> bool:
        """Returns whether the call goes on."""
        try:
            data = self._codec.serialize(message) if self._codec.serialize else message
        except Exception:
            self.stop(NOT_SERIALIZED)
            return False
        kind = protobuf.class_of(type(message)) or self._classes()[0]
        if kind:
            self._headers[grpc.TYPE] = kind.DESCRIPTOR.full_name
        self.sent.append(data)
        self._texts.append(protobuf.to_json(data, kind, check=False))
        return self.outcome is None

    def next_request(self) -> Request | None:
        """The request for what was added since the last one. None if there is nothing left to decide."""
        texts, self._texts = self._texts, []
        if self.outcome or self.is_passing or not self._turn:
            return None
        if not self.is_two_way:
            body = grpc.joined(texts) if self.kind.sends_many else texts[0]
            return Request("POST", self._url, self._headers, body)
        return Request("POST", self._url, self._headers | {grpc.TURN: self._turn}, b"".join(texts))

    # Recording.

    def go_live(self, request: Request, recorder: Recorder | None) -> None:
        with self._lock:
            if self._has_replayed:
                raise CassetteError(f"The two-way gRPC stream {request.url} {_IN_PART}")
            self._end_turn(request)
            self._recorder, self._has_head, self.is_passing = recorder, False, recorder is None
            if self.is_two_way:
                # Short, since it must not give away a secret in a message.
                self._turns, self._history = self._turns + 1, zlib.crc32(request.body, self._history)
                self._turn = f"{self._turns}-{self._history & 0xFFFF:04x}"
            if self.outcome and recorder:  # it ended while this turn was decided
                recorder.end("closed")

    def _end_turn(self, following: Request) -> None:
        if recorder := self._with_head(200):
            recorder.trailers([(grpc.NEXT_TURN, following.headers[grpc.TURN])])
            recorder.end("complete")
            self._recorder = None

    def _with_head(self, status: int) -> Recorder | None:
        if self._recorder and not self._has_head:
            self._has_head = True
            # A type says that the initial metadata has come, which in a two-way stream is at any turn.
            own = [("content-type", grpc.MANY if self.kind.gets_many else grpc.ONE)]
            headers = [] if self.initial is None else [*own, *grpc.as_headers(self.initial)]
            self._recorder.head(status, headers, decoded=True)
        return self._recorder

    def received(self, data: bytes) -> None:
        with self._lock:
            if recorder := self._with_head(200):
                recorder.feed(protobuf.to_json(data, self._gets) + b"\n" * self.kind.gets_many)

    def server_ended(self, status: Status) -> None:
        with self._lock:
            if recorder := self._with_head(grpc.HTTP_STATUSES[status.code]):
                recorder.trailers(grpc.closing_headers(status, self.initial or ()))
                recorder.end("complete")
            self._recorder = None

    def refuse_to_drain(self) -> None:
        if self.is_two_way:
            raise CassetteError(
                f"The two-way gRPC stream {self._url} cannot be recorded under a fault or a recorded "
                "clock in virtual time. Record it without them first."
            )

    # Replaying.

    def will_play(self, request: Request, player: Player) -> bool:
        """Returns whether the whole answer is in `unread` already, and there is nothing to wait for."""
        response = player.response
        self.is_cut_short = response.ending in ("closed", "cancelled")
        if self.is_two_way:
            self._turn, self._turns = response.header(grpc.NEXT_TURN), self._turns + 1
            self._has_replayed |= bool(response.chunks)
            if self.live:
                raise CassetteError(f"The two-way gRPC stream {request.url} {_IN_PART}")
            return False
        if player.is_instant:
            self.begin(response)
            self.unread += [self.replayed(text) for text in self.messages_in(response)]
            self.due = grpc.status_of(response)
        return player.is_instant

    def begin(self, response: Response) -> None:
        if self.initial is None and response.header("content-type"):
            self.initial = grpc.initial_metadata(response)

    def messages_in(self, response: Response) -> Sequence[bytes]:
        return response.chunks if response.status == 200 else ()

    def replayed(self, text: bytes) -> Any:
        message = protobuf.from_json(text, self._gets)
        if type(message) is bytes:
            return self.deserialized(message)
        return message if self._is_plain else self.deserialized(message.SerializeToString())

    def deserialized(self, data: bytes) -> Any:
        try:
            return self._codec.deserialize(data) if self._codec.deserialize else data
        except Exception:
            return self.stop(Status("INTERNAL", "Exception deserializing response!"))

    def played(self, response: Response) -> None:
        if not response.header(grpc.NEXT_TURN):
            self.finish(grpc.status_of(response))

    def has_expired(self, player: Player) -> bool:
        """A player limits each wait, but a deadline is for the whole call."""
        if player.is_timed and self.time_remaining() == 0:
            self.stop(EXPIRED)
        return self.outcome is not None

    def finish_if_due(self) -> bool:
        if self.due:
            self.finish(self.due)
        return self.outcome is not None

    def only_message(self) -> Any:
        """With none, it is an empty one, since an imported file cannot tell the two apart."""
        return self.unread.popleft() if self.unread else self.deserialized(b"")

    # Ending.

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Broken):
            return self.stop(EXPIRED if error.ending == "timeout" else Status("UNAVAILABLE", str(error)))
        if self.outcome is None:
            self.error = error
            self.stop(Status("UNKNOWN", str(error)), "dropped")

    def raise_ours(self) -> None:
        __tracebackhide__ = True
        if self.error:
            raise self.error

    def stop(self, status: Status, ending: Ending | None = None) -> None:
        """End the call from this side."""
        with self._lock:
            if self.outcome:
                return
            if self.initial is not None:
                self._with_head(200)
            if recorder := self._recorder:
                recorder.end(ending or ("cancelled" if self.is_waiting else "closed"))
            self._recorder = None
            self.unread.clear()
        self.finish(status)
        if self.live:
            self.live.cancel()

    def finish(self, status: Status) -> None:
        with self._lock:
            if self.outcome:
                return
            self.initial, self.outcome = self.initial or (), status
        self.finished(status)

    @abstractmethod
    def finished(self, status: Status) -> None:
        """Tell whoever waits. It is called once."""
