"""Playing a cassette that has faults, virtual time, a recorded clock, or a retry to wait for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from cuemark import real_clock, waiting
from cuemark.errors import CassetteError
from cuemark.llm.answers import response_headers
from cuemark.llm.calls import Call
from cuemark.matching.recordings import Recordings
from cuemark.session.clock import backoff, patch, virtual
from cuemark.session.replay import faults, refresh
from cuemark.session.replay.faults import Fault
from cuemark.session.replay.injection import Injection, Overrun, Pending
from cuemark.session.replay.player import Player, Time
from cuemark.wire.messages import Delivery, Recording, Response

if TYPE_CHECKING:
    from cuemark.session.replay.player import BodyStep


def _is_failure(response: Response) -> bool:
    return response.status >= 400 or response.is_broken


def _as_recorded(call: Call, good: Response, stall: Fault, at: int | None) -> Response:
    """A stalled answer with the recording's own times, whatever the pace of the replay."""
    stalled = stall.applied(call.endpoint, good, at)
    return stalled if good.offsets_ms else replace(stalled, offsets_ms=None)


def _clock_sources(recordings: Recordings) -> Iterator[Sequence[Recording]]:
    """The recordings that may set the clock, the best first."""

    def fresh(held: Sequence[Recording]) -> list[Recording]:
        return list(filter(recordings.is_fresh, held))

    if (file := recordings.file) is None:
        raise CassetteError(
            'clock="recorded" reads its moment from the cassette file, and `store` replaces that file. '
            'With a store, use volatile="datetime".'
        )
    options = recordings.options
    if options.record != "all":
        yield fresh(file.own_alone())  # a call that another test recorded has that test's moment
        yield fresh(file.own())
        yield fresh(file.recordings())
        # In replay, the moment of an expired recording lets the miss say that it has expired.
        yield fresh(recordings.unsaved.recordings()) if options.fills_gaps else file.recordings()
    elif recordings.since is not None:  # another worker may have set up this fixture already
        yield list(filter(recordings.is_of_this_run, [*file.own(), *recordings.unsaved.recordings()]))


def _recorded_moment(recordings: Recordings) -> datetime:
    """What `clock="recorded"` shows: the earliest `recorded_at` that the test can replay, or else now.

    Every call that the test records is stamped with it, so a later run is shown the same moment
    whichever of them it finds.
    """
    for held in _clock_sources(recordings):
        if moments := [moment for recording in held if (moment := real_clock.moment(recording.recorded_at))]:
            return min(moments)
    return datetime.fromisoformat(real_clock.timestamp(real_clock.wall()))


class _CountingPlayer(Player):
    """A player on either kind of time, which knows how far the app has read."""

    def __init__(self, response: Response, scale: float, overrun: Overrun, time: Time) -> None:
        self._time, self.served = time, 0
        super().__init__(response, scale, overrun)

    @property
    def is_instant(self) -> bool:
        return False

    def _body(self, timeout: float | None, can_cancel: bool) -> Iterator[BodyStep]:
        for step in super()._body(timeout, can_cancel):
            self.served += isinstance(step, bytes)
            yield step


class TimeAndFaults:
    """`scale` is real seconds for each recorded second, and 1 in virtual time."""

    def __init__(self, recordings: Recordings, scale: float) -> None:
        options, self._keying = recordings.options, recordings.keying
        self._options, self._scale, self._lock = options, scale, recordings.lock
        self._is_virtual = options.replay == "virtual"
        self._injection = Injection(self._keying, self._lock)
        self._claims: dict[Call, Pending] = {}
        self._showing = patch.Showing(moves=self._is_virtual)
        self._needs_clocks = self._is_virtual or options.clock == "recorded"
        self._is_showing = False
        self.moment = None
        if options.clock == "recorded":
            moment = _recorded_moment(recordings)
            self.moment = moment.isoformat(timespec="microseconds")
            self._showing.moment_us = round(moment.timestamp() * 10**6)
            self._showing.utc_offset_s = int(offset.total_seconds()) if (offset := moment.utcoffset()) else 0

    def open(self) -> None:
        if self._needs_clocks and not self._is_showing:
            self._is_showing = True
            patch.show(self._showing)

    def close(self) -> list[str]:
        """Returns the reasons, if any, for which the test must fail."""
        backoff.release(self)
        if self._is_showing:
            self._is_showing = False
            patch.hide(self._showing)
        return self._injection.problems()

    def inject(self, fault: Fault) -> None:
        with self._lock:
            self._injection.add(fault)
        if fault.kind != "rechunk" and self._options.replay != "paced":
            self._show_clocks()  # for the stall or the back-off

    def _show_clocks(self) -> None:
        self._needs_clocks = True
        self.open()

    def expect_retry(self) -> None:
        """The call that is being replayed failed, and was sent again."""
        if self._options.replay == "burst":
            self._show_clocks()
            self._expect_backoff(lambda: True)

    def preempt(self, call: Call) -> Player | None:
        """An answer that takes the place of `call`'s own, which is then neither used up nor recorded."""
        backoff.moved_on()
        with self._lock:
            if pending := self._injection.claim(call):
                if (answer := pending.fault.answer(call.endpoint)) is not None:
                    call.key, call.response, call.replayed = self._keying.sent(call).key, answer, True
                    call.delivery = Delivery(fault=pending.fault.label)
                    self._expect_backoff(lambda: True)
                    return Player(answer)
                self._claims[call] = pending
            overrun = self._injection.answer_again(call)
            return overrun and self.play(call, overrun)

    def claim(self, call: Call) -> Fault | None:
        """The fault that is due for a WebSocket's answer."""
        with self._lock:
            pending = self._injection.claim(call)
        if pending and pending.fault.kind != "stall":
            self._expect_backoff(lambda: True)
        return pending.fault if pending else None

    def misfired(self, fault: Fault, reason: str) -> None:
        self._injection.misfired(fault, reason)

    def alters(self, call: Call) -> bool:
        """Whether a live `call` must be recorded whole first, and then be given to `play`."""
        virtual.hold_until(lambda: call.response.end_ms is not None)
        # A stopped clock must move by the same gaps now as on replay, or later prompts would differ.
        return call in self._claims or (self._is_virtual and self.moment is not None)

    def _expect_backoff(self, has_failed: Callable[[], bool]) -> None:
        if self._options.replay != "paced":
            backoff.expect(self, has_failed)

    def _playback(self, response: Response, overrun: Overrun, *, stalls: bool = False) -> _CountingPlayer:
        response = refresh.encoded(response)
        if self._is_virtual or (stalls and self._options.replay != "paced"):
            return _CountingPlayer(
                response, 1, overrun, virtual.unrepeated if _is_failure(response) else virtual
            )
        return _CountingPlayer(response, self._scale, overrun, waiting)

    def play(self, call: Call, overrun: Overrun) -> Player:
        with self._lock:
            good = call.response
            if not call.replayed:  # its headers still describe the live connection
                good = response_headers.kept(call, self._options.keep_headers)
            pending = self._claims.pop(call, None)
            if pending and not 200 <= good.status < 300:
                pending.fired -= 1  # it waits for a good answer to spoil
            elif pending:
                try:
                    return self._spoiled(call, good, pending.fault, overrun)
                except faults.Misfit as misfit:
                    self._injection.misfired(pending.fault, str(misfit))
            player = self._playback(good, overrun)
            call.delivery = player.delivery
            if self._is_virtual and _is_failure(good):
                self._expect_backoff(lambda: good.status >= 400 or player.served == len(good.chunks))
            return player

    def _spoiled(self, call: Call, good: Response, fault: Fault, overrun: Overrun) -> Player:
        at, stalls = fault.position(call.endpoint, good), fault.kind == "stall"
        spoiled = fault.applied(call.endpoint, faults.retimed(good, self._scale) if stalls else good, at)
        player = self._playback(spoiled, overrun, stalls=stalls)
        player.stalls, call.delivery = stalls, player.delivery
        call.delivery.fault = fault.label
        if fault.kind != "rechunk":
            # The app learns of an error event by reading it, and of any other fault by asking for more.
            last = (at or 0) + (fault.kind == "stream_error" and len(spoiled.chunks) > (at or 0))
            self._expect_backoff(lambda: player.served == last if stalls else player.served >= last)
            call.response = _as_recorded(call, good, fault, at) if stalls else spoiled
        # An app that waits a stall out has had its answer.
        self._injection.hold(call, good, overrun, lambda: stalls and player.served > (at or 0))
        return player
