"""Replaying one connection.

- A server's message goes out once as many of the client's have matched as came before it.
- Several recordings may begin alike. The connection can switch from one to another until it has been
  given a part of an answer that the other does not have.
- A turn follows only the turn that it followed on the live connection.
- A turn's messages reach the app in time, and through any injected fault.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from cuemark.llm import socket_messages
from cuemark.llm.apis.common.base import Api
from cuemark.llm.apis.sockets import SocketApi
from cuemark.llm.calls import Call
from cuemark.llm.socket_messages import Sent, audio_size, turn_request, without
from cuemark.matching.turns import Matcher, Stored
from cuemark.session.record.answered import AnsweredCall
from cuemark.session.state import SessionState
from cuemark.wire import jsonio
from cuemark.wire.messages import Cue, Delivery, Response
from cuemark.wire.protocols.websocket import BINARY, DROPPED, FAILED, NORMAL, TEXT, Close
from cuemark.wire.protocols.websocket_actions import ConnectionState, MessageBatch

if TYPE_CHECKING:
    from cuemark.session.replay.faults import Fault


def batches(response: Response, cue: Cue, end: int, scale: float) -> list[MessageBatch]:
    """The frames from `cue` to `end`. Each keeps its distance from the client's last message."""
    opcode, start = BINARY if cue.binary else TEXT, cue.frame
    if start == len(response.chunks):
        delay_s = ((response.end_ms or 0) - cue.at_ms) * scale / 1000
        return [MessageBatch(opcode, (), delay_s, Close.of(response))]
    if not scale or not response.offsets_ms:
        return [MessageBatch(opcode, response.chunks[start:end])]
    frames = zip(response.chunks[start:end], response.offsets_ms[start:end], strict=True)
    return [
        MessageBatch(opcode, [chunk], (offset_ms - cue.at_ms) * scale / 1000) for chunk, offset_ms in frames
    ]


def answer_start(api: Api, response: Response, count: int) -> int:
    """The first frame of the answer proper. Those before it greet the client or confirm its settings."""
    if isinstance(api, SocketApi):
        for index, chunk in enumerate(response.chunks):
            if type(event := jsonio.parse(chunk)) is dict and (
                api.is_first(event) or api.is_last(b"", event)
            ):
                return index
    elif response.turn:
        return next((cue.frame for cue in response.turn.cues if cue.after > count), len(response.chunks))
    return len(response.chunks)


@dataclass(slots=True)
class PendingFault:
    """A fault that comes after `left` more frames."""

    fault: Fault
    call: Call
    left: int

    @classmethod
    def of(
        cls, session: SessionState, fault: Fault, call: Call, start: int, served: int
    ) -> PendingFault | None:
        """Its position counts from frame `start`. `served` frames have gone to the app."""
        from cuemark.session.replay.faults import Misfit

        answer = replace(call.response, chunks=call.response.chunks[start:])
        try:
            at = start + (fault.position(call.endpoint, answer) or 0)
        except Misfit as misfit:
            if timing := session.timing:
                timing.misfired(fault, str(misfit))
            return None
        call.delivery = Delivery(fault=fault.label)
        if fault.kind != "stall":
            call.delivery.frames = at
            call.delivery.ending = "complete" if fault.kind == "truncate" else "dropped"
        return cls(fault, call, at - served)

    def _ending(self, batch: MessageBatch) -> MessageBatch:
        from cuemark.llm.answers.rendering import error_response

        fault, endpoint = self.fault, self.call.endpoint
        if fault.kind != "stream_error":
            return batch._replace(messages=(), close=Close(DROPPED if fault.kind == "disconnect" else NORMAL))
        body = jsonio.parse(error_response(endpoint, fault.trouble, message=fault.message).body)
        is_silent = isinstance(endpoint.api, SocketApi) and not endpoint.api.has_error_events
        events = [] if is_silent else [jsonio.dump({"type": "error", **body})]
        return MessageBatch(
            TEXT, events, batch.delay_s, Close(FAILED, str(jsonio.dig(body, "error", "message")))
        )

    def applied(self, good: Sequence[MessageBatch]) -> list[MessageBatch]:
        made: list[MessageBatch] = []
        for index, batch in enumerate(good):
            before = self.left
            if before < 0 or (len(batch.messages) <= before and not batch.close):
                self.left -= len(batch.messages)
                made.append(batch)
                continue
            made.append(batch._replace(messages=batch.messages[:before], close=None))
            self.left = -1
            if self.fault.kind != "stall":
                return [*made, self._ending(batch)]
            rest = [batch._replace(messages=batch.messages[before:]), *good[index + 1 :]]
            return made + [b._replace(delay_s=b.delay_s + self.fault.seconds, is_stall=True) for b in rest]
        return made


@dataclass(eq=False, slots=True)
class PlayedTurn:
    """A turn that is being replayed."""

    stored: Stored
    use: AnsweredCall
    candidates: list[Stored]  # the recordings that match the messages so far
    count: int  # the client's entries before this turn
    entries: list[bytes] = field(default_factory=list)
    served: int = 0  # frames
    version: int = -1  # the matcher's, when the response was made
    is_taken: bool = False
    has_checked_faults: bool = False
    fault_due: PendingFault | None = None

    @property
    def is_whole(self) -> bool:
        return len(self.entries) == len(self.stored.sent)


class _CueSpan(NamedTuple):
    cue: Cue
    end: int
    turn: PlayedTurn


class NextMessage(NamedTuple):
    """A recorded message that may come next."""

    stored: Stored
    position: int


@dataclass
class RecordedTurns:
    """What the WebSockets of one cassette share."""

    following: dict[str, list[Stored]] | None = None  # by the link of the turn before; None until loaded
    opened: set[Stored] = field(default_factory=set)  # a connection plays it, but may still switch to another
    taken: set[Stored] = field(default_factory=set)
    spoiled: set[Stored] = field(default_factory=set)  # a fault kept it from the app, which may ask again

    def is_free(self, one: Stored) -> bool:
        return one not in self.taken or one in self.spoiled


class SocketPlayer:
    def __init__(
        self, session: SessionState, recorded: RecordedTurns, handshake: Call, state: ConnectionState
    ) -> None:
        self.session, self.recorded, self.handshake, self.state = session, recorded, handshake, state
        self._echoed = socket_messages.echoed_names(handshake.endpoint.api)
        self.matcher = Matcher(session.recordings, handshake)
        self.turns: list[PlayedTurn] = []
        self.unsent: list[_CueSpan] = []  # not yet released, in the order in which they came
        self.audio = bytearray()  # sent, but still shorter than any recorded stretch of audio
        self._audio_needed = 0  # bytes, for the shortest stretch that may still match
        self.audio_fields: Sent | None = None

    def _unused(self, after: str) -> list[Stored]:
        recorded, connection = self.recorded, self.state.connection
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

    def _begin(self, stored: Stored, candidates: list[Stored]) -> None:
        call = replace(self.handshake, replayed=True)
        turn = PlayedTurn(stored, AnsweredCall(call=call, origin=stored.origin), candidates, self.state.count)
        self.turns.append(turn)
        self.session.calls.append(call)
        self._follow(turn, stored, 0)
        call.response = stored.recording.response

    def _follow(self, turn: PlayedTurn, stored: Stored, after: int) -> None:
        """Give `turn` those frames of `stored` that wait for at least `after` entries."""
        self.recorded.opened.add(stored)
        call, recording, cues = turn.use.call, stored.recording, stored.turn.cues
        turn.stored, turn.version = stored, -1
        call.key, call.recorded_at, call.context = recording.key, recording.recorded_at, recording.context
        self.state.connection = stored.turn.connection
        ends = [*(cue.frame for cue in cues[1:]), len(recording.response.chunks)]
        unsent = [
            _CueSpan(cue, end, turn) for cue, end in zip(cues, ends, strict=False) if cue.after >= after
        ]
        turn.served = unsent[0].cue.frame if unsent else ends[-1]
        others = [span for span in self.unsent if span.turn is not turn]
        self.unsent = sorted(others + unsent, key=attrgetter("cue.order")) if others else unsent

    def _may_switch_to(self, turn: PlayedTurn, other: Stored) -> bool:
        if other is turn.stored:
            return True
        if turn.is_taken and other in self.recorded.taken:
            return False
        given, others = (one.recording.response.chunks[: turn.served] for one in (turn.stored, other))
        return given == others or not self.has_answered(turn)

    def has_answered(self, turn: PlayedTurn) -> bool:
        api, response = self.handshake.endpoint.api, turn.stored.recording.response
        return turn.served > answer_start(api, response, turn.count)

    def options(self) -> Iterator[NextMessage]:
        turn = self.turns[-1] if self.turns else None
        if turn is None or turn.is_whole:
            yield from (NextMessage(one, 0) for one in self._unused(self.state.link) if one.sent)
        if turn is None:
            return
        position = len(turn.entries)
        for one in (
            turn.stored,
            *(candidate for candidate in turn.candidates if candidate is not turn.stored),
        ):
            is_free = self.recorded.is_free(one) or (turn.is_taken and one is turn.stored)
            if is_free and position < len(one.sent) and self._may_switch_to(turn, one):
                yield NextMessage(one, position)

    def _accept(self, sent: Sent, options: list[NextMessage]) -> bool:
        agreeing = [one for one in options if self.matcher.agrees(one.stored, one.position, sent)]
        if not agreeing:
            return False
        stored, position = agreeing[0]
        candidates = [one.stored for one in agreeing if one.position == position]
        turn = self.turns[-1] if self.turns else None
        if turn is None or stored.after != turn.stored.after:
            self._begin(stored, candidates)
            turn = self.turns[-1]
        elif stored is not turn.stored:
            self.give_back(turn)
            self._follow(turn, stored, self.state.count + 1)
        turn.candidates = candidates
        turn.entries.append(sent.entry)
        self.state.count += 1
        self.state.settings = self.state.settings | socket_messages.settings_in(sent.value)
        self._settle()
        return True

    def _settle(self) -> None:
        """Take a turn once the app has sent all of it. The next may be one that the server began."""
        while (turn := self.turns[-1]).is_whole:
            self.take(turn)
            self.state.link = turn.stored.turn.link
            if not (unasked := [one for one in self._unused(self.state.link) if not one.sent]):
                return
            self._begin(unasked[0], unasked)

    def send(self, sent: Sent) -> bool:
        """Whether a recording still matches, with this message."""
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

    def _refresh(self, turn: PlayedTurn) -> None:
        call, after = turn.use.call, turn.stored.after
        call.request = turn_request(self.handshake.request, self.state.settings, after, turn.entries)
        if turn.version != self.matcher.version:
            turn.version = self.matcher.version
            call.response = self.matcher.answer(turn.stored) or turn.stored.recording.response

    def take(self, turn: PlayedTurn) -> None:
        """Count the turn as replayed. No other connection can use its recording after that."""
        session, recorded, stored, use = self.session, self.recorded, turn.stored, turn.use
        self._refresh(turn)
        if turn.is_taken:
            return
        turn.is_taken, use.recording, use.origin = True, stored.recording, stored.origin
        recorded.spoiled.discard(stored)
        session.note_replayed(use, is_repeat=stored in recorded.taken)
        if stored not in recorded.taken:
            recorded.taken.add(stored)
            if stored.origin == "unsaved" and session.recordings.unsaved.next_for(stored.recording.key):
                session.recordings.unsaved.serve(stored.recording)
        session.observe(use.call)

    def give_back(self, turn: PlayedTurn) -> None:
        """Undo `take`, because the app's later messages do not match this recording."""
        session, recorded = self.session, self.recorded
        recorded.opened.discard(turn.stored)
        if turn.is_taken:
            turn.is_taken = False
            recorded.taken.discard(turn.stored)
            session.take_back(turn.use)

    def _check_faults(self, turn: PlayedTurn, end: int) -> None:
        session, call = self.session, turn.use.call
        timing = session.timing
        if timing and (start := answer_start(call.endpoint.api, call.response, turn.count)) < end:
            turn.has_checked_faults = True
            if fault := timing.claim(call):
                turn.fault_due = PendingFault.of(session, fault, call, start, turn.served)
                self.take(turn)
                self.recorded.spoiled.update(one.stored for one in self.turns)

    def release(self) -> list[MessageBatch]:
        """The server's messages that the app's messages so far have made due."""
        if self.turns and not self.turns[-1].is_taken:
            self._settle()
        made: list[MessageBatch] = []
        unsent, count = self.unsent, self.state.count
        while unsent and unsent[0].cue.after <= count:
            cue, end, turn = unsent.pop(0)
            if not turn.is_taken or not turn.is_whole or turn.version != self.matcher.version:
                self._refresh(turn)
            if not turn.has_checked_faults:
                self._check_faults(turn, end)
            due = batches(turn.use.call.response, cue, end, self.session.scale)
            made += turn.fault_due.applied(due) if turn.fault_due else due
            turn.served = end
        return made

    def leave(self) -> None:
        if self.turns:
            self.take(self.turns[-1])
