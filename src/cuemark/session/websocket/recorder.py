"""Recording a WebSocket, by cutting it into turns.

- With a model, a turn ends with the model's answer. It has all that the client sent until then, and all
  that the server sent before the client spoke again.
- On any other socket, a turn ends when the client speaks after the server. Audio does not end it.
- A timer sends keep-alives, so their answers have no place among the frames. A turn has one header for
  each kind of keep-alive that was answered in it.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from cuemark import waiting
from cuemark.llm import socket_messages
from cuemark.llm.apis.sockets import SocketApi
from cuemark.llm.calls import Call
from cuemark.llm.socket_messages import Sent, is_keep_alive, turn_request, without
from cuemark.matching.config.options import Options
from cuemark.matching.turns import with_ids
from cuemark.session.record.answered import AnsweredCall
from cuemark.session.record.recorder import Recorder
from cuemark.session.state import SessionState
from cuemark.wire import jsonio
from cuemark.wire.messages import Cue, Ending, Headers, Response, Turn
from cuemark.wire.protocols.websocket import BINARY, CLOSE_HEADER, DROPPED, TEXT, Close, SocketMessage
from cuemark.wire.protocols.websocket_actions import ConnectionState, MessageBatch

_ID = re.compile(r"(.*_)?id|.*Id|.*[hH]andle")
_NOISE = re.compile(r".*_at|created|timestamp|usage(Metadata)?|obfuscation|rate_limits|session")


def _header_name(asked: dict[str, Any]) -> str:
    return f"cuemark-answer-to-{asked['type'].lower()}"


def _answers_a_keep_alive(value: Any) -> bool:
    """A server's own ping asks for an answer, and is recorded like any message."""
    return is_keep_alive(value) and value["type"] != "ping"


def _as_header(asked: dict[str, Any], answer: dict[str, Any]) -> tuple[str, str]:
    echoed = [name for name in asked if name in answer and asked[name] == answer[name]]
    return _header_name(asked), json.dumps({"message": answer, "echoed": echoed})


def recorded_answer(asked: dict[str, Any], turns: Iterable[Response]) -> bytes | None:
    """The answer to a keep-alive. A field that the server repeated, such as a counter, comes from `asked`."""
    for response in turns:
        if header := response.header(_header_name(asked)):
            stored = json.loads(header)
            return jsonio.dump(stored["message"] | {n: asked[n] for n in stored["echoed"] if n in asked})
    return None


class LiveTurn(Recorder):
    """A turn that is being recorded. It is a `Recorder`, so the session saves it like any other call."""

    def __init__(self, call: Call, options: Options, after: str, on_end: Callable[[LiveTurn], None]) -> None:
        super().__init__(call, options, lambda _: None)
        self._finish = on_end
        self.after, self.link = after, ""
        self.entries: list[bytes] = []
        self.cues: list[Cue] = []
        self.headers: Headers = ()
        self.lane: Any = None
        self.start: int | None = None  # the first frame of the answer proper
        self.is_done = False  # the answer has ended
        self.ending: Ending | None = None
        self.is_refused = False  # its handshake failed

    @property
    def frames(self) -> int:
        return len(self._chunks)

    def offset_ms(self, moment: float) -> float:
        return round((moment - self._start) * 1000, 1)

    def add(self, data: bytes, offset_ms: float) -> None:
        self._size += len(data)
        if reason := self._past_a_limit(len(self._chunks) + 1):
            self.abandoned = reason
        else:
            self._chunks.append(data)
            self._arrivals_ms.append(offset_ms)

    def begin_earlier(self, offset_ms: float) -> None:
        self._start -= offset_ms / 1000

    def publish(self, connection: str) -> None:
        """Let the test see the turn so far."""
        ending = self.ending or ("complete" if self.is_done else "closed")
        # With no model's answer to end it, it lasts as long as the app stayed. A replay waits by that.
        has_no_answer = not self.call.endpoint.api.is_socket or not (self.entries or self.is_done)
        last_ms = self._arrivals_ms[-1] if self._chunks else 0
        end_ms = self._elapsed_ms() if self.ending or (self.has_ended and has_no_answer) else last_ms
        self.call.response = Response(
            101,
            self.headers,
            self._chunks,
            "messages",
            ending,
            self._arrivals_ms or None,
            0,
            end_ms if self.is_done or self.has_ended else None,
            Turn(connection, self.link, tuple(self.cues)),
        )

    def end(self, ending: Ending) -> None:
        self._finish(self)


class SocketRecorder:
    def __init__(self, session: SessionState, handshake: Call, state: ConnectionState) -> None:
        self._session, self._handshake, self.state = session, handshake, state
        api = handshake.endpoint.api
        self._api = api if isinstance(api, SocketApi) else None
        self._echoed = socket_messages.echoed_names(api)
        state.is_live, state.connection = True, state.connection or os.urandom(6).hex()
        self._uses: dict[LiveTurn, AnsweredCall] = {}  # those that have not ended
        self.turn: LiveTurn | None = None  # it gets the client's messages
        self._audio = bytearray()
        self._audio_fields: dict[str, Any] = {}
        self._sent_at = waiting.now()
        self._last: LiveTurn | None = None  # it got the server's last message
        self.order = 0
        self._keep_alive: dict[str, Any] | None = None  # the client's last

    def begin(self) -> LiveTurn:
        if self.turn:
            self._close_request(self.turn)
            if self.turn.is_done or not (self._api and self._api.lane):
                self.turn.end("closed")
        use = self._session.begin_live(replace(self._handshake))
        turn = LiveTurn(use.call, self._session.options, self.state.link, self._finish)
        use.recorder = self.turn = turn
        self._uses[turn] = use
        return turn

    def _add(self, turn: LiveTurn, sent: Sent) -> None:
        turn.entries.append(sent.entry)
        self.state.count += 1
        self.state.settings = self.state.settings | socket_messages.settings_in(sent.value)
        self._update_request(turn)

    def _update_request(self, turn: LiveTurn) -> None:
        turn.call.request = turn_request(
            self._handshake.request, self.state.settings, turn.after, turn.entries
        )

    def _end_audio(self) -> None:
        if self._audio and self.turn:
            self._add(self.turn, socket_messages.audio_run(self._audio_fields, self._audio))
            self._audio.clear()

    def _close_request(self, turn: LiveTurn) -> None:
        if turn.link:
            return
        self._end_audio()
        self._update_request(turn)
        self._uses[turn].keyed = keyed = self._session.recordings.keying.sent(turn.call)
        turn.call.key = keyed.key
        turn.link = self.state.link = hashlib.sha256(keyed.key.encode()).hexdigest()[:16]

    def _finish(self, turn: LiveTurn) -> None:
        with self._session.lock:
            if turn.has_ended:
                return
            self._close_request(turn)
            turn.has_ended = True
            if not turn.is_refused:
                turn.publish(self.state.connection)
            self._session.arrived(self._uses.pop(turn), turn.call)

    def refused(self, head: Response) -> None:
        turn = self.turn or self.begin()
        turn.is_refused = True
        turn.call.response = replace(
            head, end_ms=turn.offset_ms(waiting.now()), turn=Turn(self.state.connection)
        )
        turn.end("closed")

    def _is_over(self, turn: LiveTurn, sent: Sent) -> bool:
        if self._api:
            return turn.is_done or bool(self._api.lane and turn.entries)
        return turn.start is not None and sent.audio is None and self._last is turn and not self._audio

    def send(self, sent: Sent) -> None:
        turn = self.turn
        if turn is None or turn.has_ended or self._is_over(turn, sent):
            turn = self.begin()
        self._sent_at, self._last = waiting.now(), None
        if sent.audio is None or without(sent.value, self._echoed) != self._audio_fields:
            self._end_audio()
        if sent.audio is None:
            turn.lane = jsonio.dig(sent.value, self._api.lane) if self._api else None
            return self._add(turn, sent)
        self._audio += sent.audio
        self._audio_fields = without(sent.value, self._echoed)

    def send_keep_alive(self, value: dict[str, Any]) -> None:
        if value["type"] != "pong":
            self._keep_alive = value

    def _owner(self, event: dict[str, Any]) -> LiveTurn | None:
        api, turn = self._api, self.turn
        if api and api.lane:
            lane = event.get(api.lane)
            return next((one for one in self._uses if not one.is_done and one.lane == lane), turn)
        if api and turn and turn.is_done and not turn.has_ended and api.is_first(event):
            return self.begin()
        return turn

    def _cue(self, turn: LiveTurn, is_binary: bool) -> None:
        self.order += 1
        at_ms = turn.offset_ms(self._sent_at)
        turn.cues.append(Cue(turn.frames, self.state.count, at_ms, self.order, is_binary))

    def receive(self, message: SocketMessage) -> LiveTurn | None:
        """Returns the turn that it belongs to, unless that has been saved."""
        parsed: Any = jsonio.parse(message.data) if self._api or self._keep_alive else None
        if self._keep_alive and _answers_a_keep_alive(parsed):
            name, value = _as_header(self._keep_alive, parsed)
            if self.turn and name not in dict(self.turn.headers):
                self.turn.headers = [*self.turn.headers, (name, value)]
            return None
        self._end_audio()
        event = parsed if type(parsed) is dict else {}
        if (turn := self._owner(event)) is None or turn.has_ended:
            return None
        if turn is not self._last or turn.cues[-1].binary != (message.opcode == BINARY):
            self._cue(turn, message.opcode == BINARY)
        self._last = turn
        api = self._api
        is_last = api.is_last(message.data, event) if api else bool(turn.entries)
        if turn.start is None and (is_last or (api and api.is_first(event))):
            turn.start = turn.frames
        turn.is_done = turn.is_done or is_last
        turn.add(message.data, turn.offset_ms(waiting.now()))
        turn.publish(self.state.connection)
        return turn

    def closed(self, close: Close) -> None:
        self._end_audio()
        if (turn := self.turn) and not turn.has_ended:
            self._cue(turn, False)
            turn.ending = "dropped" if close.code == DROPPED else "complete"
            if close.code != DROPPED:
                turn.headers = [*turn.headers, (CLOSE_HEADER, close.header)]
        self.leave()

    def leave(self) -> None:
        for turn in list(self._uses):
            turn.end("closed")

    def resume(self, old: Response, served: int, entries: Sequence[bytes]) -> None:
        """Begin with the part of a recorded turn that has been replayed."""
        turn = self.begin()
        turn.entries = list(entries)
        turn.headers = [header for header in old.headers if not header[0].startswith("cuemark-")]
        turn.cues = [cue for cue in (old.turn.cues if old.turn else ()) if cue.frame < served]
        offsets = old.offsets_ms or [0.0] * served
        for chunk, offset_ms in zip(old.chunks[:served], offsets, strict=False):
            turn.add(chunk, offset_ms)
        turn.begin_earlier(offsets[served - 1] if served else 0)


class CatchingUp:
    """Goes live in the middle of a connection that has been replayed so far.

    The server is sent the app's earlier messages again, and must answer them as it did before, but for ids
    and times. Otherwise its next answer would belong to a conversation that the app has not had.
    """

    def __init__(self, history: Iterable[SocketMessage | MessageBatch]) -> None:
        self._steps: deque[SocketMessage | bytes] = deque()  # to send, or to expect
        for step in history:
            if isinstance(step, SocketMessage):
                self._steps.append(step)
            else:
                self._steps.extend(data for data in step.messages if not is_keep_alive(jsonio.parse(data)))
        self._live_ids: dict[bytes, bytes] = {}  # by the id that the app knows
        self._apps_ids: dict[bytes, bytes] = {}

    @property
    def is_done(self) -> bool:
        return not self._steps

    def due(self) -> list[SocketMessage]:
        """The earlier messages that can be sent now."""
        messages = []
        while self._steps and isinstance(step := self._steps[0], SocketMessage):
            messages.append(self.for_server(step))
            self._steps.popleft()
        return messages

    def _is_same(self, old: Any, new: Any, name: str = "") -> bool:
        if type(old) is dict and type(new) is dict:
            return old.keys() == new.keys() and all(
                _NOISE.fullmatch(field) or self._is_same(old[field], new[field], field) for field in old
            )
        if type(old) is list and type(new) is list:
            return len(old) == len(new) and all(map(self._is_same, old, new))
        if old != new and type(old) is str and type(new) is str and _ID.fullmatch(name):
            if name != "event_id":
                self._live_ids[jsonio.dump(old)] = jsonio.dump(new)
                self._apps_ids[jsonio.dump(new)] = jsonio.dump(old)
            return True
        return bool(old == new)

    def agrees(self, message: SocketMessage) -> bool:
        if is_keep_alive(new := jsonio.parse(message.data)):
            return True
        old = self._steps.popleft()
        assert isinstance(old, bytes)
        return old == message.data or (new is not None and self._is_same(jsonio.parse(old), new))

    def for_server(self, message: SocketMessage) -> SocketMessage:
        return (
            SocketMessage(TEXT, with_ids(message.data, self._live_ids)) if message.opcode == TEXT else message
        )

    def for_app(self, message: SocketMessage) -> SocketMessage:
        return message._replace(data=with_ids(message.data, self._apps_ids))
