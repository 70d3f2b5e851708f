"""One WebSocket in one cassette: replayed, recorded, or first the one and then the other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from cuemark.errors import CassetteError, CassetteMiss
from cuemark.llm import socket_messages
from cuemark.llm.answers.response_headers import ECHO
from cuemark.llm.calls import Call
from cuemark.llm.socket_messages import Sent
from cuemark.matching import turns
from cuemark.matching.config.run import current
from cuemark.secrets.find import subprotocols
from cuemark.secrets.markers import REDACTED
from cuemark.session.state import SessionState
from cuemark.session.websocket.playing import Playing, RecordedTurns, Strike, answer_start
from cuemark.wire import jsonio
from cuemark.wire.messages import Response
from cuemark.wire.protocols.websocket import TEXT, Close, SocketMessage
from cuemark.wire.protocols.websocket_actions import Actions, ConnectionState, MessageBatch

if TYPE_CHECKING:
    from cuemark.session.replay.faults import Fault
    from cuemark.session.websocket.live import CatchingUp, Live, LiveTurn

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
    """Holds the session's lock. An error becomes a miss, or an SDK would take it for a bad connection."""

    @wraps(method)
    def run(self: SocketConversation, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> _T:
        __tracebackhide__ = True
        with self._session.lock:
            try:
                return method(self, *args, **kwargs)
            except CassetteMiss:
                raise
            except CassetteError as error:
                raise self._session.miss(str(error)) from error
            except Exception as error:
                raise self._session.miss(f"cuemark could not follow a WebSocket: {error!r}") from error

    return run


class SocketConversation:
    """`earlier` is where another cassette left the connection."""

    def __init__(
        self, session: SessionState, recorded: RecordedTurns, handshake: Call, earlier: ConnectionState | None
    ) -> None:
        self._session, self._recorded = session, recorded
        self._handshake, self._earlier = handshake, earlier
        self._place = earlier or ConnectionState(
            settings=socket_messages.settings_in_url(handshake.request.url)
        )
        if session.kind != "block":
            self._place.tests.append(current().test())
        self._was_open = session.is_open
        self._playing = Playing(session, recorded, handshake, self._place)
        self._live: Live | None = None
        self._history: list[
            SocketMessage | MessageBatch
        ] = []  # what was replayed, if it may have to be caught up with
        self._catching_up: CatchingUp | None = None
        self._waiting: list[SocketMessage] = []  # the app's, until the server has caught up
        self._struck: tuple[LiveTurn, Fault] | None = None  # a live answer that is held back for a fault
        self._held: list[MessageBatch] = []
        self._faults_met: LiveTurn | None = None

    def _reply(self, to_app: list[MessageBatch]) -> Actions:
        return Actions(to_app=to_app, is_virtual=self._session.options.replay == "virtual")

    def _go_live(self) -> Live:
        from cuemark.session.websocket.live import Live

        self._live = Live(self._session, self._handshake, self._place)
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
            if self._place.is_live and not session.is_offline:
                self._go_live()
            return Actions()
        if (timing := session.timing) and (player := timing.preempt(call := replace(self._handshake))):
            session.calls.append(call)
            return Actions(head=player.response)
        if self._playing.open():
            reply = self._played()
            head = self._playing.turns[0].use.call.response
            reply.head = self._echoing(head)
            return reply
        if session.is_offline:
            from cuemark.session.websocket import misses

            raise session.miss(misses.at_handshake(self._playing), call=self._handshake)
        session.check_live(self._handshake)
        self._go_live().begin()
        return Actions(dial=True)

    def _echoing(self, head: Response) -> Response:
        """The subprotocol that the server chose is stored as an echo of the request's."""
        sent = self._handshake.request.headers
        echoes = {f"{ECHO}{name}}}}}": value for name, value in sent.items()}
        if REDACTED in (chosen := head.header(subprotocols.HEADER)):  # it chose the one with the token
            before = self._playing.turns[0].stored.request.headers.get(subprotocols.HEADER, "")
            now = sent.get(subprotocols.HEADER, "")
            pairs = zip(subprotocols.offered(before), subprotocols.offered(now), strict=False)
            echoes[chosen] = next((new for old, new in pairs if REDACTED in old), chosen)
        headers = [(n, echoes.get(v, v)) for n, v in head.headers if not n.startswith("cuemark-")]
        return Response(head.status, headers, head.chunks if head.status != 101 else (), ending=head.ending)

    def _played(self) -> Actions:
        playing = self._playing
        reply = self._reply(playing.release())
        if not self._session.is_offline:
            self._history += reply.to_app
        if playing.turns:
            turn = playing.turns[-1]
            response = turn.stored.recording.response
            # Frames wait for a message, or the recording stops in the middle of an answer.
            is_unfinished = playing.runs or (
                response.ending == "closed" and self._has_begun(response, turn.count)
            )
            # With no model's last event, the server may have had more than the app then read.
            may_go_on = response.end_ms is not None and (
                not self._handshake.endpoint.api.is_socket
                or (response.ending == "closed" and not turn.stored.sent)
            )
            if playing.audio or may_go_on or (is_unfinished and turn.entries):
                patience_s = _AUDIO_PATIENCE_S if playing.audio else _PATIENCE_S
                reply.wake_s = patience_s + (response.end_ms or 0) / 500
        return reply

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
        if not self._playing.send(sent):
            return self._diverged(message, sent)
        if not session.is_offline:
            self._history.append(message)
        return self._played()

    def _answer_keep_alive(self, message: SocketMessage) -> Actions:
        from cuemark.session.websocket.live import recorded_answer

        reply, connection = self._played(), self._place.connection
        stored = (one for following in (self._recorded.following or {}).values() for one in following)
        responses = (one.recording.response for one in stored if one.turn.connection == connection)
        if answer := recorded_answer(jsonio.parse(message.data), responses):
            reply.to_app.append(MessageBatch(TEXT, [answer]))
        return reply

    def _diverged(self, message: SocketMessage | None, sent: Sent | None) -> Actions:
        __tracebackhide__ = True
        from cuemark.session.websocket import live, misses

        session, playing = self._session, self._playing
        if session.is_offline:
            raise session.miss(misses.at_message(playing, sent), call=misses.missed_call(playing, sent))
        if self._earlier:
            raise self._cannot_go_live("its earlier turns were replayed from another cassette")
        if any(run.turn is not playing.turns[-1] for run in playing.runs):
            raise self._cannot_go_live("an earlier answer was still arriving")
        session.check_live(self._handshake)
        if message and sent and sent.audio is not None:  # it has joined the audio that did not match
            self._history.append(message)
        elif message:
            self._waiting.append(message)
        self._catching_up = live.CatchingUp(self._history)
        return Actions(dial=True, wake_s=_CATCH_UP_S)

    def _cannot_go_live(self, reason: str) -> CassetteMiss:
        from cuemark.session.websocket import misses

        return self._session.miss(misses.cannot_go_live(self._playing, reason))

    def _catch_up(self, catching_up: CatchingUp, reply: Actions) -> None:
        """Send what is due. Once the server is where the app is, go on as a live connection."""
        reply.to_server += catching_up.due()
        reply.wake_s = None if catching_up.is_done else _CATCH_UP_S
        if not catching_up.is_done:
            return
        session, playing, place = self._session, self._playing, self._place
        turn, response = playing.turns[-1], playing.turns[-1].use.call.response
        is_over = turn.is_whole and turn.entries and response.ending != "closed"
        if not is_over:
            playing.give_back(turn)
            session.withdraw(turn.use.call)
            place.link = turn.stored.after
            place.connection = place.connection if place.link else ""
        live = self._go_live()
        live.order = max((cue.order for one in playing.turns for cue in one.stored.turn.cues), default=0)
        if not is_over:
            live.go_on(response, turn.served, turn.entries, turn.count)
        if playing.audio and playing.audio_fields:
            live.send(replace(playing.audio_fields, audio=bytes(playing.audio)))
        for message in self._waiting:
            if sent := socket_messages.read(message):
                live.send(sent)
            reply.to_server.append(catching_up.for_server(message))

    @_guarded
    def answered(self, head: Response) -> Actions:
        __tracebackhide__ = True
        if self._catching_up:
            if head.status != 101:
                raise self._cannot_go_live(f"the new connection failed ({head.status or head.ending})")
            self._catch_up(self._catching_up, reply := Actions())
            return reply
        assert self._live and self._live.turn
        if head.status == 101:
            self._live.turn.headers = head.headers
        else:
            self._live.refused(head)
        return Actions(head=head)

    @_guarded
    def receive(self, messages: Sequence[SocketMessage], close: Close | None) -> Actions:
        __tracebackhide__ = True
        reply, catching_up = self._reply([]), self._catching_up
        for message in messages:
            if self._live:
                self._relay(self._live, catching_up.for_app(message) if catching_up else message, reply)
            elif catching_up and catching_up.agrees(message):
                self._catch_up(catching_up, reply)
            elif catching_up:
                raise self._cannot_go_live("the server now answers the messages before it differently")
        if close and self._live:
            self._live.closed(close)
            self._held.append(MessageBatch(TEXT, (), close=close))
            self._let_go(reply)
        elif close and catching_up:
            raise self._cannot_go_live(f"the server closed the new connection with code {close.code}")
        return reply

    def _relay(self, live: Live, message: SocketMessage, reply: Actions) -> None:
        turn, timing = live.receive(message), self._session.timing
        if timing and turn and turn.start is not None and turn is not self._faults_met and not self._struck:
            self._faults_met = turn
            self._struck = (turn, fault) if (fault := timing.claim(turn.call)) else None
        self._held.append(MessageBatch(message.opcode, [message.data]))
        if not self._struck or (self._handshake.endpoint.api.is_socket and self._struck[0].is_done):
            self._let_go(reply)
        else:
            reply.wake_s = _CATCH_UP_S if self._handshake.endpoint.api.is_socket else _QUIET_S

    def _let_go(self, reply: Actions) -> None:
        """The true answer is recorded, and the app gets what the fault makes of it."""
        held, self._held, strike = self._held, [], None
        if self._struck:
            (turn, fault), self._struck, reply.wake_s = self._struck, None, None
            strike = Strike.of(self._session, fault, turn.call, turn.start or 0, turn.start or 0)
        reply.to_app += strike.applied(held) if strike else held

    @_guarded
    def wake(self) -> Actions:
        __tracebackhide__ = True
        reply = self._reply([])
        if self._live:
            self._let_go(reply)
        elif self._catching_up:
            raise self._cannot_go_live("the server did not answer the messages before it as it once did")
        elif self._session.is_open:
            return self._diverged(None, None)
        return reply

    @_guarded
    def leave(self) -> ConnectionState:
        __tracebackhide__ = True
        if self._live:
            self._live.leave()
        elif self._catching_up:
            raise self._cannot_go_live("the app closed the connection before the server had caught up")
        else:
            self._playing.leave()
            self._check_audio()
        return self._place

    def _check_audio(self) -> None:
        """Audio that is still less than any recorded run will now never match, unless a fault cut it."""
        __tracebackhide__ = True
        session, playing = self._session, self._playing
        if playing.audio and not any(turn.strike for turn in playing.turns):
            from cuemark.session.websocket import misses

            message = misses.at_message(playing, None, has_left=True)
            playing.audio.clear()
            raise session.miss(message)
