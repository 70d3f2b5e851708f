"""Faults as values, and what each makes of a good response."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Literal

from cuemark.llm.answers.rendering import bad_request, error_frames, error_response, overflow_response
from cuemark.llm.apis.common.base import Trouble
from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import Endpoint
from cuemark.wire import framing, jsonio
from cuemark.wire.messages import Response
from cuemark.wire.protocols import grpc

FaultKind = Literal["refusal", "unreachable", "disconnect", "stall", "stream_error", "truncate", "rechunk"]

_SAYS_WHY_IT_STOPPED = re.compile(f'"(?:{"|".join(DIALECT.stop_reason)})":"[^"]'.encode())


class Misfit(Exception):
    """The fault cannot happen to this response."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Fault:
    """One way for a call to fail. The functions in `cuemark.faults` make them."""

    kind: FaultKind
    label: str
    times: int | None = 1
    skip: int = 0
    when: Callable[[Call], object] | None = None
    after: int | None = None  # frames that are served first; None is before the head
    seconds: float = 0
    trouble: Trouble = "server_error"
    status: int | None = None
    message: str | None = None
    code: str | None = None
    is_overflow: bool = False
    retry_after: float | None = None
    sizes: Sequence[int] = ()

    def __repr__(self) -> str:
        return self.label

    @property
    def needs_stream(self) -> bool:
        return self.kind in ("stream_error", "truncate")

    def answer(self, endpoint: Endpoint) -> Response | None:
        """The whole answer, if the provider never starts on a good one."""
        if self.is_overflow:
            return overflow_response(endpoint)
        if self.status and self.status < 500:
            return bad_request(endpoint, self.message or "", self.status, self.code)
        if self.kind == "refusal":
            return error_response(
                endpoint,
                self.trouble,
                status=self.status,
                message=self.message,
                retry_after_s=self.retry_after,
            )
        return Response(0, ending="unreachable") if self.kind == "unreachable" else None

    def position(self, endpoint: Endpoint, good: Response) -> int | None:
        """How many frames of `good` come before the fault. None is before its head."""
        count, after = len(good.chunks), self.after
        if self.kind == "truncate" and after is None:
            return _first_closing(endpoint, good)
        if after is not None and after and not -count <= after < count:
            raise Misfit(f"its response has only {count} frame(s)")
        return after if after is None or after >= 0 else count + after

    def applied(self, endpoint: Endpoint, good: Response, at: int | None) -> Response:
        if self.kind == "rechunk":
            return good if grpc.is_answer(good) else _recut(good, self.sizes)  # gRPC gives whole messages
        if self.kind == "stall":
            return _delayed(good, at, self.seconds * 1000)
        if at is None:
            return Response(0, ending="dropped", end_ms=good.head_ms)
        more: Sequence[bytes] = ()
        if self.kind == "stream_error" and grpc.is_answer(good):
            good = grpc.failing_as(good, error_response(endpoint, self.trouble, message=self.message))
        elif self.kind == "stream_error":
            more = error_frames(endpoint, good, at, self.trouble, self.message)
        offsets = good.offsets_ms
        end_ms = offsets[at] if offsets else good.end_ms  # when the next frame was due
        return replace(
            good,
            chunks=[*good.chunks[:at], *more],
            offsets_ms=[*offsets[:at], *[offsets[at]] * len(more)] if offsets else None,
            ending="dropped" if self.kind == "disconnect" else "complete",
            end_ms=end_ms,
        )


def _first_closing(endpoint: Endpoint, good: Response) -> int:
    """SDKs hide the terminal event itself, so the cut comes before the frame with the finish reason."""
    for index, chunk in enumerate(good.chunks):
        event = framing.event(chunk, good.framing)
        is_last = endpoint.api.is_last(chunk, event if isinstance(event, dict) else {})
        if is_last or _SAYS_WHY_IT_STOPPED.search(jsonio.dump(event)):
            return index
    return max(0, len(good.chunks) - 1)


def retimed(response: Response, scale: float) -> Response:
    """`response` with every time known, and multiplied by `scale`."""
    head_ms = response.head_ms or 0
    offsets = [offset * scale for offset in response.offsets_ms or [head_ms] * len(response.chunks)]
    end_ms = max([(response.end_ms or 0) * scale, head_ms * scale, *offsets[-1:]])
    return replace(response, head_ms=head_ms * scale, offsets_ms=offsets, end_ms=end_ms)


def _delayed(good: Response, at: int | None, delay_ms: float) -> Response:
    good = retimed(good, 1)
    return replace(
        good,
        head_ms=(good.head_ms or 0) + (delay_ms if at is None else 0),
        offsets_ms=[ms + delay_ms * (index >= (at or 0)) for index, ms in enumerate(good.offsets_ms or ())],
        end_ms=(good.end_ms or 0) + delay_ms,
    )


def cut(body: bytes, sizes: Sequence[int]) -> list[bytes]:
    """`body` in pieces of `sizes` bytes, which repeat."""
    pieces, start, lengths = [], 0, cycle(sizes)
    while start < len(body):
        pieces.append(body[start : start + (size := next(lengths))])
        start += size
    return pieces


def _recut(good: Response, sizes: Sequence[int]) -> Response:
    pieces, offsets = cut(good.body, sizes), good.offsets_ms
    if offsets:
        offsets = framing.arrivals(pieces, good.chunks, offsets)
    return replace(good, chunks=pieces, offsets_ms=offsets)
