"""Replaying one connection.

- A server's message goes out once as many of the client's have matched as came before it.
- Several recordings may begin alike. The connection can turn from one to another until it has been
  given a part of an answer that the other does not have.
- A turn follows only the turn that it followed on the live connection.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from cuemark.engine.sockets import delivery
from cuemark.engine.sockets.delivery import Strike
from cuemark.engine.state import SessionState
from cuemark.engine.uses import Use
from cuemark.matching.turns import Matcher, Stored
from cuemark.providers import socket_messages
from cuemark.providers.calls import Call
from cuemark.providers.socket_messages import Sent, audio_size, turn_request, without
from cuemark.wire.conversation import Batch, Place
from cuemark.wire.messages import Cue


@dataclass(eq=False, slots=True)
class Played:
    """A turn that is being replayed."""

    stored: Stored
    use: Use
    rivals: list[Stored]  # all that agree with the messages so far
    count: int  # the client's entries before this turn
    entries: list[bytes] = field(default_factory=list)
    served: int = 0  # frames
    version: int = -1  # the matcher's, when the response was made
    is_taken: bool = False
    has_met_faults: bool = False
    strike: Strike | None = None

    @property
    def is_whole(self) -> bool:
        return len(self.entries) == len(self.stored.sent)


class _Run(NamedTuple):
    cue: Cue
    end: int
    turn: Played


class Option(NamedTuple):
    """A recorded message that may come next."""

    stored: Stored
    position: int


@dataclass
class RecordedTurns:
    """What the WebSockets of one cassette share."""

    following: dict[str, list[Stored]] | None = None  # by the link of the turn before; None until loaded
    opened: set[Stored] = field(default_factory=set)  # a connection follows it, and may yet turn to another
    taken: set[Stored] = field(default_factory=set)
    spoiled: set[Stored] = field(default_factory=set)  # a fault kept it from the app, which may ask again

    def is_free(self, one: Stored) -> bool:
        return one not in self.taken or one in self.spoiled


class Playing:
    def __init__(self, session: SessionState, recorded: RecordedTurns, handshake: Call, place: Place) -> None:
        self.session, self.recorded, self.handshake, self.place = session, recorded, handshake, place
        self._echoed = socket_messages.echoed_names(handshake.endpoint.api)
        self.matcher = Matcher(session.recordings, handshake)
        self.turns: list[Played] = []
        self.runs: list[_Run] = []  # not yet released, in the order in which they came
        self.audio = bytearray()  # sent, and less than any recorded run
        self._audio_needed = 0  # for the shortest run that may still agree
        self.audio_fields: Sent | None = None

    def _unused(self, after: str) -> list[Stored]:
        recorded, connection = self.recorded, self.place.connection
        found = [
            one
            for one in (recorded.following or {}).get(after, ())
            if recorded.is_free(one)
            and (not after or one.turn.connection == connection)
            and (after or self.matcher.opens(one))
        ]
        if len(found) > 1:
            sender = self.handshake.context.sender
            found.sort(key=lambda one: (one in recorded.taken, one.recording.context.sender != sender))
        return found

    def open(self) -> bool:
        recorded, found = self.recorded, self._unused("")
        if first := next(
            (one for one in found if one not in recorded.opened or one in recorded.spoiled), None
        ):
            self._begin(first, [one for one in found if one.recording.response.status == 101])
        return first is not None

    def _begin(self, stored: Stored, rivals: list[Stored]) -> None:
        call = replace(self.handshake, replayed=True)
        turn = Played(stored, Use(call=call, origin=stored.origin), rivals, self.place.count)
        self.turns.append(turn)
        self.session.calls.append(call)
        self._follow(turn, stored, 0)
        call.response = stored.recording.response

    def _follow(self, turn: Played, stored: Stored, after: int) -> None:
        """Give `turn` those frames of `stored` that wait for at least `after` entries."""
        self.recorded.opened.add(stored)
        call, recording, cues = turn.use.call, stored.recording, stored.turn.cues
        turn.stored, turn.version = stored, -1
        call.key, call.recorded_at, call.context = recording.key, recording.recorded_at, recording.context
        self.place.connection = stored.turn.connection
        ends = [*(cue.frame for cue in cues[1:]), len(recording.response.chunks)]
        runs = [_Run(cue, end, turn) for cue, end in zip(cues, ends, strict=False) if cue.after >= after]
        turn.served = runs[0].cue.frame if runs else ends[-1]
        others = [run for run in self.runs if run.turn is not turn]
        self.runs = sorted(others + runs, key=attrgetter("cue.order")) if others else runs

    def _may_turn_to(self, turn: Played, other: Stored) -> bool:
        if other is turn.stored:
            return True
        if turn.is_taken and other in self.recorded.taken:
            return False
        given, others = (one.recording.response.chunks[: turn.served] for one in (turn.stored, other))
        return given == others or not self.has_answered(turn)

    def has_answered(self, turn: Played) -> bool:
        api, response = self.handshake.endpoint.api, turn.stored.recording.response
        return turn.served > delivery.answer_start(api, response, turn.count)

    def options(self) -> Iterator[Option]:
        turn = self.turns[-1] if self.turns else None
        if turn is None or turn.is_whole:
            yield from (Option(one, 0) for one in self._unused(self.place.link) if one.sent)
        if turn is None:
            return
        position = len(turn.entries)
        for one in (turn.stored, *(rival for rival in turn.rivals if rival is not turn.stored)):
            is_free = self.recorded.is_free(one) or (turn.is_taken and one is turn.stored)
            if is_free and position < len(one.sent) and self._may_turn_to(turn, one):
                yield Option(one, position)

    def _accept(self, sent: Sent, options: list[Option]) -> bool:
        agreeing = [one for one in options if self.matcher.agrees(one.stored, one.position, sent)]
        if not agreeing:
            return False
        stored, position = agreeing[0]
        rivals = [one.stored for one in agreeing if one.position == position]
        turn = self.turns[-1] if self.turns else None
        if turn is None or stored.after != turn.stored.after:
            self._begin(stored, rivals)
            turn = self.turns[-1]
        elif stored is not turn.stored:
            self.give_back(turn)
            self._follow(turn, stored, self.place.count + 1)
        turn.rivals = rivals
        turn.entries.append(sent.entry)
        self.place.count += 1
        self.place.settings = self.place.settings | socket_messages.settings_in(sent.value)
        self._settle()
        return True

    def _settle(self) -> None:
        """Use up a turn whose request is whole. The next may be one that the server began by itself."""
        while (turn := self.turns[-1]).is_whole:
            self.take(turn)
            self.place.link = turn.stored.turn.link
            if not (unasked := [one for one in self._unused(self.place.link) if not one.sent]):
                return
            self._begin(unasked[0], unasked)

    def send(self, sent: Sent) -> bool:
        """Whether a recording still agrees."""
        if self.audio_fields and self.audio and not self._continues_audio(sent, self.audio_fields):
            return False
        if sent.audio is None:
            return self._accept(sent, list(self.options()))
        self.audio += sent.audio
        self.audio_fields = sent
        while self.audio and len(self.audio) >= self._audio_needed:
            sizes = [(audio_size(one.stored.sent[one.position]), one) for one in self.options()]
            for size, _ in sizes:
                if 0 < size <= len(self.audio) and self._accept(
                    socket_messages.audio_run(sent.value, self.audio[:size]),
                    [other for same, other in sizes if same == size],
                ):
                    del self.audio[:size]
                    self._audio_needed = 0
                    break
            else:
                self._audio_needed = min((size for size, _ in sizes if size > len(self.audio)), default=0)
                return self._audio_needed > 0
        return True

    def _continues_audio(self, sent: Sent, before: Sent) -> bool:
        if sent.audio is None or sent.entry == before.entry:
            return sent.audio is not None
        return bool(without(sent.value, self._echoed) == without(before.value, self._echoed))

    def _refresh(self, turn: Played) -> None:
        call, after = turn.use.call, turn.stored.after
        call.request = turn_request(self.handshake.request, self.place.settings, after, turn.entries)
        if turn.version != self.matcher.version:
            turn.version = self.matcher.version
            call.response = self.matcher.answer(turn.stored) or turn.stored.recording.response

    def take(self, turn: Played) -> None:
        session, recorded, stored, use = self.session, self.recorded, turn.stored, turn.use
        self._refresh(turn)
        if turn.is_taken:
            return
        turn.is_taken, use.recording, use.origin = True, stored.recording, stored.origin
        recorded.spoiled.discard(stored)
        if stored not in recorded.taken:
            recorded.taken.add(stored)
            session.uses.append(use)
            if stored.origin == "unsaved" and session.recordings.unsaved.next_for(stored.recording.key):
                session.recordings.unsaved.serve(stored.recording)
        session.outcome.replayed += 1
        session.observe(use.call)

    def give_back(self, turn: Played) -> None:
        """The app's messages have left this recording."""
        session, recorded = self.session, self.recorded
        recorded.opened.discard(turn.stored)
        if turn.is_taken:
            turn.is_taken = False
            session.outcome.replayed -= 1
            recorded.taken.discard(turn.stored)
            session.uses[:] = [use for use in session.uses if use is not turn.use]

    def _meet_faults(self, turn: Played, end: int) -> None:
        session, call = self.session, turn.use.call
        timing = session.timing
        if timing and (start := delivery.answer_start(call.endpoint.api, call.response, turn.count)) < end:
            turn.has_met_faults = True
            if fault := timing.claim(call):
                turn.strike = Strike.of(session, fault, call, start, turn.served)
                self.take(turn)
                self.recorded.spoiled.update(one.stored for one in self.turns)

    def release(self) -> list[Batch]:
        if self.turns and not self.turns[-1].is_taken:
            self._settle()
        made: list[Batch] = []
        runs, count = self.runs, self.place.count
        while runs and runs[0].cue.after <= count:
            cue, end, turn = runs.pop(0)
            if not turn.is_taken or not turn.is_whole or turn.version != self.matcher.version:
                self._refresh(turn)
            if not turn.has_met_faults:
                self._meet_faults(turn, end)
            batches = delivery.batches(turn.use.call.response, cue, end, self.session.scale)
            made += turn.strike.applied(batches) if turn.strike else batches
            turn.served = end
        return made

    def leave(self) -> None:
        if self.turns:
            self.take(self.turns[-1])
