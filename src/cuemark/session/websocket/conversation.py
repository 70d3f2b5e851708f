"""One WebSocket in one cassette: replayed, recorded, or first the one and then the other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from cuemark.errors import CassetteMiss
from cuemark.llm import socket_messages
from cuemark.llm.answers.response_headers import ECHO
from cuemark.llm.calls import Call
from cuemark.llm.socket_messages import Sent
from cuemark.matching import turns
from cuemark.matching.config.run import current
from cuemark.secrets.find import subprotocols
from cuemark.secrets.markers import REDACTED
from cuemark.session.state import Deciding, SessionState
from cuemark.session.websocket.player import PendingFault, RecordedTurns, SocketPlayer, answer_start
from cuemark.wire import jsonio
from cuemark.wire.messages import Response
from cuemark.wire.protocols.websocket import TEXT, Close, SocketMessage
from cuemark.wire.protocols.websocket_actions import Actions, ConnectionState, MessageBatch

if TYPE_CHECKING:
    from cuemark.session.replay.faults import Fault
    from cuemark.session.websocket.recorder import CatchingUp, LiveTurn, SocketRecorder

Arguments = ParamSpec("Arguments")
_T = TypeVar("_T")

# How long the app may be quiet where the recording goes on, beyond twice the time that the turn took.
_PATIENCE_S = 10.0
_AUDIO_PATIENCE_S = 3.0
_CATCH_UP_S = 30.0
_QUIET_S = 1.0  # ends an answer that has no last event


def _guarded(
    method: Callable[Concatenate[SocketConversation, Arguments], _T],
) -> Callable[Concatenate[SocketConversation, Arguments], _T]:
    """Runs `method` under the session's lock, and turns its errors into misses."""

    @wraps(method)
    def run(self: SocketConversation, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> _T:
        __tracebackhide__ = True
        with Deciding(self._session, "follow a WebSocket"):
            return method(self, *args, **kwargs)

    return run


class SocketConversation:
    """`earlier` is the connection's state, if it was opened in another cassette."""

    def __init__(
        self, session: SessionState, recorded: RecordedTurns, handshake: Call, earlier: ConnectionState | None
    ) -> None:
        self._session, self._recorded = session, recorded
        self._handshake, self._earlier = handshake, earlier
        self._state = earlier or ConnectionState(
            settings=socket_messages.settings_in_url(handshake.request.url)
        )
        if session.kind != "block":
            self._state.tests.append(current().test())
        self._was_open = session.is_open
        self._player = SocketPlayer(session, recorded, handshake, self._state)
        self._live: SocketRecorder | None = None
        self._history: list[SocketMessage | MessageBatch] = []  # what was replayed, for `CatchingUp`
        self._catching_up: CatchingUp | None = None
        self._waiting: list[SocketMessage] = []  # the app's, until the server has caught up
        self._held_for: tuple[LiveTurn, Fault] | None = None  # a live answer that is held back for a fault
        self._held: list[MessageBatch] = []
        self._faults_checked: LiveTurn | None = None

    def _actions(self, to_app: list[MessageBatch]) -> Actions:
        return Actions(to_app=to_app, is_virtual=self._session.options.replay == "virtual")

    def _go_live(self) -> SocketRecorder:
        from cuemark.session.websocket.recorder import SocketRecorder

        self._live = SocketRecorder(self._session, self._handshake, self._state)
        return self._live

    @_guarded
    def search(self) -> None:
        session, recorded = self._session, self._recorded
        if recorded.following is None:
            loaded = {} if session.options.record == "all" else turns.load(session.recordings)
            if recorded.following is None:  # another socket may have got there while the store was read
                recorded.following = loaded

    @_guarded
    def open(self) -> Actions | None:
        __tracebackhide__ = True
        session = self._session
        if self._recorded.following is None and session.lookup.may_block and not self._earlier:
            return None
        self.search()
        if self._earlier:
            if self._state.is_live and not session.is_offline:
                self._go_live()
            return Actions()
        if (timing := session.timing) and (faulty := timing.preempt(call := replace(self._handshake))):
            session.calls.append(call)
            return Actions(head=faulty.response)
        if self._player.open():
            actions = self._played()
            head = self._player.turns[0].use.call.response
            actions.head = self._with_subprotocol(head)
            return actions
        if session.is_offline:
            from cuemark.session.websocket import misses

            raise session.miss(misses.at_handshake(self._player), call=self._handshake)
        session.check_live(self._handshake)
        self._go_live().begin()
        return Actions(dial=True)

    def _with_subprotocol(self, head: Response) -> Response:
        """The subprotocol that the server chose is stored as an echo of the request's."""
        sent = self._handshake.request.headers
        echoes = {f"{ECHO}{name}}}}}": value for name, value in sent.items()}
        if REDACTED in (chosen := head.header(subprotocols.HEADER)):  # it chose the one with the token
            before = self._player.turns[0].stored.request.headers.get(subprotocols.HEADER, "")
            now = sent.get(subprotocols.HEADER, "")
            pairs = zip(subprotocols.offered(before), subprotocols.offered(now), strict=False)
            echoes[chosen] = next((new for old, new in pairs if REDACTED in old), chosen)
        headers = [(n, echoes.get(v, v)) for n, v in head.headers if not n.startswith("cuemark-")]
        return Response(head.status, headers, head.chunks if head.status != 101 else (), ending=head.ending)

    def _played(self) -> Actions:
        player = self._player
        actions = self._actions(player.release())
        if not self._session.is_offline:
            self._history += actions.to_app
        if player.turns:
            turn = player.turns[-1]
            response = turn.stored.recording.response
            # Frames wait for a message, or the recording stops in the middle of an answer.
            is_unfinished = player.unsent or (
                response.ending == "closed" and self._has_begun(response, turn.count)
            )
            # With no model's last event, the server may have had more than the app then read.
            may_go_on = response.end_ms is not None and (
                not self._handshake.endpoint.api.is_socket
                or (response.ending == "closed" and not turn.stored.sent)
            )
            if player.audio or may_go_on or (is_unfinished and turn.entries):
                patience_s = _AUDIO_PATIENCE_S if player.audio else _PATIENCE_S
                actions.wake_s = patience_s + (response.end_ms or 0) / 500
        return actions

    def _has_begun(self, response: Response, count: int) -> bool:
        return answer_start(self._handshake.endpoint.api, response, count) < len(response.chunks)

    @_guarded
    def send(self, message: SocketMessage) -> Actions:
        __tracebackhide__ = True
        session = self._session
        if self._was_open and not session.is_open:
            return Actions(has_moved=True)
        if self._catching_up and not self._live:
            self._waiting.append(message)
            return Actions(wake_s=_CATCH_UP_S)
        sent = socket_messages.read(message)
        if self._live:
            if sent:
                self._live.send(sent)
            else:
                self._live.send_keep_alive(jsonio.parse(message.data))
            return Actions(
                to_server=[self._catching_up.for_server(message) if self._catching_up else message]
            )
        if sent is None:
            return self._answer_keep_alive(message)
        if not self._player.send(sent):
            return self._diverged(message, sent)
        if not session.is_offline:
            self._history.append(message)
        return self._played()

    def _answer_keep_alive(self, message: SocketMessage) -> Actions:
        from cuemark.session.websocket.recorder import recorded_answer

        actions, connection = self._played(), self._state.connection
        stored = (one for following in (self._recorded.following or {}).values() for one in following)
        responses = (one.recording.response for one in stored if one.turn.connection == connection)
        if answer := recorded_answer(jsonio.parse(message.data), responses):
            actions.to_app.append(MessageBatch(TEXT, [answer]))
        return actions

    def _diverged(self, message: SocketMessage | None, sent: Sent | None) -> Actions:
        __tracebackhide__ = True
        from cuemark.session.websocket import misses
        from cuemark.session.websocket.recorder import CatchingUp

        session, player = self._session, self._player
        if session.is_offline:
            raise session.miss(misses.at_message(player, sent), call=misses.missed_call(player, sent))
        if self._earlier:
            raise self._cannot_go_live("its earlier turns were replayed from another cassette")
        if any(span.turn is not player.turns[-1] for span in player.unsent):
            raise self._cannot_go_live("an earlier answer was still arriving")
        session.check_live(self._handshake)
        if message and sent and sent.audio is not None:  # it has joined the audio that did not match
            self._history.append(message)
        elif message:
            self._waiting.append(message)
        self._catching_up = CatchingUp(self._history)
        return Actions(dial=True, wake_s=_CATCH_UP_S)

    def _cannot_go_live(self, reason: str) -> CassetteMiss:
        from cuemark.session.websocket import misses

        return self._session.miss(misses.cannot_go_live(self._player, reason))

    def _catch_up(self, catching_up: CatchingUp, actions: Actions) -> None:
        """Send what is due. Once the server is where the app is, go on as a live connection."""
        actions.to_server += catching_up.due()
        actions.wake_s = None if catching_up.is_done else _CATCH_UP_S
        if not catching_up.is_done:
            return
        session, player, state = self._session, self._player, self._state
        turn, response = player.turns[-1], player.turns[-1].use.call.response
        is_over = turn.is_whole and turn.entries and response.ending != "closed"
        if not is_over:
            player.give_back(turn)
            session.withdraw(turn.use.call)
            state.link = turn.stored.after
            state.connection = state.connection if state.link else ""
        live = self._go_live()
        live.order = max((cue.order for one in player.turns for cue in one.stored.turn.cues), default=0)
        if not is_over:
            live.resume(response, turn.served, turn.entries)
        if player.audio and player.audio_fields:
            live.send(replace(player.audio_fields, audio=bytes(player.audio)))
        for message in self._waiting:
            if sent := socket_messages.read(message):
                live.send(sent)
            actions.to_server.append(catching_up.for_server(message))

    @_guarded
    def answered(self, head: Response) -> Actions:
        __tracebackhide__ = True
        if self._catching_up:
            if head.status != 101:
                raise self._cannot_go_live(f"the new connection failed ({head.status or head.ending})")
            self._catch_up(self._catching_up, actions := Actions())
            return actions
        assert self._live and self._live.turn
        if head.status == 101:
            self._live.turn.headers = head.headers
        else:
            self._live.refused(head)
        return Actions(head=head)

    @_guarded
    def receive(self, messages: Sequence[SocketMessage], close: Close | None) -> Actions:
        __tracebackhide__ = True
        actions, catching_up = self._actions([]), self._catching_up
        for message in messages:
            if self._live:
                self._relay(self._live, catching_up.for_app(message) if catching_up else message, actions)
            elif catching_up and catching_up.agrees(message):
                self._catch_up(catching_up, actions)
            elif catching_up:
                raise self._cannot_go_live("the server now answers the messages before it differently")
        if close and self._live:
            self._live.closed(close)
            self._held.append(MessageBatch(TEXT, (), close=close))
            self._release_held(actions)
        elif close and catching_up:
            raise self._cannot_go_live(f"the server closed the new connection with code {close.code}")
        return actions

    def _relay(self, live: SocketRecorder, message: SocketMessage, actions: Actions) -> None:
        turn, timing = live.receive(message), self._session.timing
        if (
            timing
            and turn
            and turn.start is not None
            and turn is not self._faults_checked
            and not self._held_for
        ):
            self._faults_checked = turn
            self._held_for = (turn, fault) if (fault := timing.claim(turn.call)) else None
        self._held.append(MessageBatch(message.opcode, [message.data]))
        if not self._held_for or (self._handshake.endpoint.api.is_socket and self._held_for[0].is_done):
            self._release_held(actions)
        else:
            actions.wake_s = _CATCH_UP_S if self._handshake.endpoint.api.is_socket else _QUIET_S

    def _release_held(self, actions: Actions) -> None:
        """The true answer is recorded, and the app gets what the fault makes of it."""
        held, self._held, fault_due = self._held, [], None
        if self._held_for:
            (turn, fault), self._held_for, actions.wake_s = self._held_for, None, None
            fault_due = PendingFault.of(self._session, fault, turn.call, turn.start or 0, turn.start or 0)
        actions.to_app += fault_due.applied(held) if fault_due else held

    @_guarded
    def wake(self) -> Actions:
        __tracebackhide__ = True
        actions = self._actions([])
        if self._live:
            self._release_held(actions)
        elif self._catching_up:
            raise self._cannot_go_live("the server did not answer the messages before it as it once did")
        elif self._session.is_open:
            return self._diverged(None, None)
        return actions

    @_guarded
    def leave(self) -> ConnectionState:
        __tracebackhide__ = True
        if self._live:
            self._live.leave()
        elif self._catching_up:
            raise self._cannot_go_live("the app closed the connection before the server had caught up")
        else:
            self._player.leave()
            self._check_audio()
        return self._state

    def _check_audio(self) -> None:
        """Audio that is still less than any recorded run will now never match, unless a fault cut it."""
        __tracebackhide__ = True
        session, player = self._session, self._player
        if player.audio and not any(turn.fault_due for turn in player.turns):
            from cuemark.session.websocket import misses

            message = misses.at_message(player, None, has_left=True)
            player.audio.clear()
            raise session.miss(message)
