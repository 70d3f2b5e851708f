"""Serving a recorded response, at once or in time.

An adapter first waits for the head, then reads the chunks. Each wait is towards a deadline counted
from the request, so delays do not add up. A failure of the connection is raised as `Broken`, which
the adapter turns into its library's own error.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias

from cuemark import real_clock, waiting
from cuemark.wire.messages import CONNECT_TIMEOUT, Delivery, Ending, Response

if TYPE_CHECKING:
    from cuemark.session.replay.order import Hold, OrderSlot

    # A chunk, seconds to wait, or a turn to wait for.
    BodyStep: TypeAlias = "bytes | float | OrderSlot | Polled"

_CANCEL_GRACE_S = 1.0
_POLL_S = 0.002
_FRAMES_PER_CHECKPOINT = 64
_BODILESS = frozenset({204, 304})


class Broken(Exception):
    """The connection of a replayed call fails here, as it did when recording."""

    def __init__(self, ending: Ending, message: str, *, is_connect_timeout: bool = False) -> None:
        super().__init__(message)
        self.ending = ending
        self.is_connect_timeout = is_connect_timeout


_MESSAGES = {
    "dropped": "The server closed the connection without completing its response.",
    "timeout": "The read operation timed out.",
    "unreachable": "The connection could not be made.",
}


class Time(Protocol):
    """What a player waits on: the module `waiting`, or `virtual`."""

    def now(self) -> float: ...
    def pause(self, seconds: float, /) -> None: ...
    async def sleep(self, seconds: float, /) -> None: ...


class Polled:
    """Waits for a turn or a hold, which may be in another process."""

    def __init__(self, turn: Any) -> None:
        self._turn = turn

    def take(self) -> None:
        since = real_clock.now()
        while not self._turn.take_if_due(since):
            real_clock.pause(_POLL_S)

    async def take_async(self) -> None:
        since = real_clock.now()
        while not self._turn.take_if_due(since):
            await waiting.sleep(_POLL_S)


class Player:
    """`scale` is real seconds for each recorded second: 0 is a burst. `overrun` raises the miss."""

    _time: Time = waiting
    stalls = False
    turns: Sequence[OrderSlot] = ()  # to take before the head, and if there are two, before the last frame
    holds: Mapping[int, Hold] = MappingProxyType({})  # to wait for before the frame of that number

    def __init__(
        self,
        response: Response,
        scale: float = 0,
        overrun: Callable[[], NoReturn] | None = None,
        reason: str = "",
    ) -> None:
        self.response = response
        self._scale = scale / 1000
        self._overrun = overrun
        self._reason = reason
        self._start = self._time.now()

    def __reduce__(self) -> tuple[object, ...]:
        """For a child process, which has no virtual time."""
        scale = self._scale * 1000 if self._time is waiting or self.stalls else 0
        waits = {"turns": self.turns, "holds": dict(self.holds)}
        return Player, (self.response, scale, self._overrun, self._reason), waits

    @cached_property
    def delivery(self) -> Delivery:
        """It always says how the call ends if the app never comes back for the next step."""
        return Delivery()

    @property
    def is_timed(self) -> bool:
        return bool(self._scale)

    @property
    def is_instant(self) -> bool:
        """Whether the response may be taken whole: nothing waits, fails or counts."""
        return not (self._scale or self.turns or self.holds) and self.response.ending == "complete"

    def headers(self, method: str) -> list[tuple[str, str]]:
        """The stored headers, and those that say how this body is delimited."""
        response = self.response
        if method == "HEAD" or response.status in _BODILESS:
            return list(response.headers)
        if response.ending == "complete" and response.framing in ("whole", "raw"):
            return [*response.headers, ("content-length", str(sum(map(len, response.chunks))))]
        return [*response.headers, ("transfer-encoding", "chunked")]

    def _until(self, offset_ms: float | None, timeout: float | None) -> Iterator[float]:
        wait = self._start + (offset_ms or 0) * self._scale - self._time.now()
        if timeout is not None and wait > timeout:
            self.delivery.ending = "cancelled"
            yield timeout
            self.delivery.ending = "timeout"
            raise Broken("timeout", _MESSAGES["timeout"])
        if wait > 0:
            self.delivery.ending = "cancelled"
            yield wait
            self.delivery.ending = None

    def _end(self, timeout: float | None, can_cancel: bool) -> Iterator[float]:
        response = self.response
        if response.ending == "cancelled" and can_cancel:
            # The app gave up on this call when recording. Give it the time to do so again.
            yield max(0, self._start + (response.end_ms or 0) / 1000 - self._time.now()) + _CANCEL_GRACE_S
        if self._overrun and response.ending in ("closed", "cancelled"):
            self._overrun()
        yield from self._until(response.end_ms, timeout)
        if response.ending == "unreachable" and CONNECT_TIMEOUT in response.headers:
            raise Broken("unreachable", "The attempt to connect timed out.", is_connect_timeout=True)
        if response.ending != "complete":
            raise Broken(response.ending, self._reason or _MESSAGES[response.ending])

    def _head(self, timeout: float | None, can_cancel: bool) -> Iterator[float]:
        if not self.response.status:
            return self._end(timeout, can_cancel)
        return self._until(self.response.head_ms, timeout) if self._scale else iter(())

    def _body(self, timeout: float | None, can_cancel: bool) -> Iterator[BodyStep]:
        """The chunks, with what to wait for between them."""
        yield from self._held(self._frames(timeout)) if self.holds else self._frames(timeout)
        self.delivery.frames = len(self.response.chunks)
        yield from self._end(timeout, can_cancel)

    def _held(self, steps: Iterator[BodyStep]) -> Iterator[BodyStep]:
        """Each hold comes before the other waits for its frame."""
        number = 0
        if hold := self.holds.get(number):
            yield Polled(hold)
        for step in steps:
            yield step
            if isinstance(step, bytes) and (hold := self.holds.get(number := number + 1)):
                yield Polled(hold)

    def _frames(self, timeout: float | None) -> Iterator[BodyStep]:
        response, delivery = self.response, self.delivery
        if self._scale and response.offsets_ms:
            delivery.frames = 0
            for offset_ms, chunk in zip(response.offsets_ms, response.chunks, strict=True):
                yield from self._until(offset_ms, timeout)
                delivery.frames += 1
                yield chunk
        elif len(self.turns) > 1:
            yield from response.chunks[:-1]
            yield self.turns[1]
            yield response.chunks[-1]
        else:
            yield from response.chunks

    def wait_for_head(self, timeout: float | None) -> None:
        if self.turns:
            self.turns[0].take()
        for seconds in self._head(timeout, False):
            self._time.pause(seconds)

    async def await_head(self, timeout: float | None) -> None:
        await waiting.checkpoint()
        if self.turns:
            await self.turns[0].take_async()
        for seconds in self._head(timeout, True):
            await self._time.sleep(seconds)

    def chunks(self, timeout: float | None) -> Iterator[bytes]:
        if self.is_instant:
            return iter(self.response.chunks)
        return self._timed_chunks(timeout)

    def _timed_chunks(self, timeout: float | None) -> Iterator[bytes]:
        for step in self._body(timeout, False):
            if isinstance(step, bytes):
                yield step
            elif isinstance(step, float | int):
                self._time.pause(step)
            else:
                step.take()

    def achunks(self, timeout: float | None) -> AsyncIterator[bytes]:
        return _AsyncChunks(self._body(timeout, True), self._time.sleep)


class _AsyncChunks:
    """Not a generator: a reader may leave at any frame, and trio warns of generators left open."""

    def __init__(self, steps: Iterator[BodyStep], sleep: Callable[[float], Awaitable[None]]) -> None:
        self._steps, self._sleep = steps, sleep
        self._served = 0

    def __aiter__(self) -> _AsyncChunks:
        return self

    async def __anext__(self) -> bytes:
        self._served += 1
        if not self._served % _FRAMES_PER_CHECKPOINT:
            await waiting.checkpoint()
        for step in self._steps:
            if isinstance(step, bytes):
                return step
            await (self._sleep(step) if isinstance(step, float | int) else step.take_async())
        raise StopAsyncIteration
