"""The one place that chooses, for each call of an open cassette, to replay, record, pass or miss."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn

from cuemark.errors import CassetteMiss
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import OTHER, Endpoint, resolve
from cuemark.llm.llm_calls import may_be_llm_call
from cuemark.matching.query import Query
from cuemark.session.decisions import (
    THE_TEST,
    THE_TEST_ASIDE,
    Caller,
    Decision,
    Later,
    Pass,
    Play,
    Record,
    RecordThenPlay,
)
from cuemark.session.record.answered import AnsweredCall, says_retry
from cuemark.session.replay import refresh
from cuemark.session.replay.player import Player
from cuemark.session.routes import routing
from cuemark.session.routes.from_vcrpy import Refusal, held_hosts, was_refused
from cuemark.session.state import Deciding, SessionState
from cuemark.wire import codings
from cuemark.wire.messages import Context, Request, is_transient

if TYPE_CHECKING:
    from cuemark.session.token_exchanges import TokenExchanges
    from cuemark.session.websocket.player import RecordedTurns
    from cuemark.wire.protocols.websocket_actions import ConnectionState, Conversation


_LOOK_UP = "look up this call"


class Session(SessionState):
    takes_only_models = False  # as the cassette of a fixture does that tests without one use too
    _turns: RecordedTurns | None = None  # once it has opened a WebSocket

    @cached_property
    def _held_hosts(self) -> Collection[tuple[str, int | None]]:
        return held_hosts(self.recordings)

    @cached_property
    def on_close(self) -> dict[str, Callable[[Session], None]]:
        """By a name, so that each is there once."""
        return {}

    def close(self, *, failed: bool) -> None:
        for function in tuple(self.on_close.values()):
            function(self)
        super().close(failed=failed)

    @cached_property
    def _token_exchanges(self) -> TokenExchanges:
        from cuemark.session.token_exchanges import TokenExchanges

        return TokenExchanges(self)

    def _is_held(self, endpoint: Endpoint) -> bool:
        return (endpoint.host, endpoint.port) in self._held_hosts

    @property
    def holds_more_than_models(self) -> bool:
        requests = (one.request for one in self.recordings.own())
        return any(
            one and not routing.is_for_a_model(one, resolve(one.url, self.options.providers), self.options)
            for one in requests
        )

    def _role(self, request: Request, endpoint: Endpoint) -> routing.CallRole:
        role = routing.role(request, endpoint, self.options)
        if not self.takes_only_models or routing.is_for_a_model(request, endpoint, self.options):
            return role
        # A recorded call to a model may need a login first.
        may_need_one = not self.is_offline or (self.file and self.file.exists)
        return role if role == "token" and may_need_one else "pass"

    def needs_body(self, request: Request) -> bool:
        if self.own_servers.has(endpoint := resolve(request.url, self.options.providers)):
            return False
        if self.takes_only_models and not may_be_llm_call(request, endpoint):
            return self._role(request, endpoint) != "pass"
        return not routing.passes_any_body(request, self.options) or self._is_held(endpoint)

    def decide(self, request: Request, caller: Caller, *, is_retry: bool = False) -> Decision | Later:
        __tracebackhide__ = True
        options = self.options
        endpoint = resolve(request.url, options.providers)
        if endpoint.loopback and self.own_servers.has(endpoint):
            return Pass()
        steady = codings.steady(request)
        role = self._role(steady, endpoint)
        if role in ("pass", "tracing", "download") and self._is_held(endpoint):
            role = "capture"
        if role == "withheld" and not self.is_watching:
            return self._make_up(role, request)
        if role == "token" and (exchange := self._exchange(steady, caller)):
            return exchange
        if role != "capture" or "upgrade" in request.headers:
            passes = role == "pass" or not self.is_offline or (role == "token" and self._verifier)
            return Pass() if passes else self._make_up(role, request)

        query = Query(self.recordings, call := Call(None, endpoint, request, aside=caller.is_aside), steady)
        if caller is not THE_TEST and caller is not THE_TEST_ASIDE:
            call.context = Context(sender=caller.sender)
            self.senders.moved_on(caller.sender)
        with Deciding(self, _LOOK_UP, query):
            call.tenant = self._tenant_of(request)
            if caller.serves is not None:
                self._note_serving(call, caller.serves)
            elif endpoint.loopback and self.own_servers.recognise(call):
                return Pass()
            decision = self._at_once(query)
        if decision is None:
            return Later(partial(self._search, query), partial(self._after_search, query, is_retry))
        if self.observers:
            self.observe(call)
        return decision

    def _exchange(self, request: Request, caller: Caller) -> Play | Record | None:
        from cuemark.wire.protocols import grpc

        is_plain_http = "upgrade" not in request.headers and not grpc.is_call(request)
        if not is_plain_http or self._verifier:
            return None
        with self.lock:
            return self._token_exchanges.decide(
                request, caller.sender, keeps_refusals=not self.takes_only_models
            )

    def socket(
        self, request: Request, caller: Caller, earlier: ConnectionState | None = None
    ) -> Conversation | None:
        __tracebackhide__ = True
        from cuemark.session.websocket.conversation import SocketConversation
        from cuemark.session.websocket.player import RecordedTurns

        endpoint = resolve(request.url, self.options.providers)
        if self.own_servers.has(endpoint) or self._role(request, endpoint) == "pass":
            return None
        call = Call(None, endpoint, request, context=Context(sender=caller.sender), aside=caller.is_aside)
        with Deciding(self, _LOOK_UP, Query(self.recordings, call, request)):
            call.tenant = self._tenant_of(request)
            with self.lock.released():
                for script in self.scripts():
                    script.check_socket(call)
            self._turns = self._turns or RecordedTurns()
        return SocketConversation(self, self._turns, call, earlier)

    def _tenant_of(self, request: Request) -> str:
        if isinstance(self.options.tenant, str):
            return self.options.tenant
        with self.lock.released():
            return self.options.tenant_of(request)

    def _is_scripted(self, call: Call) -> bool:
        with self.lock.released():  # an outer cassette's script has the lock of that one
            return any(script.answer(call) for script in self.scripts())

    def _find(self, query: Query) -> bool:
        if found := query.find(self.lookup.fast) or query.find(self.lookup.slow):
            query.was_retried = is_transient(found.response) and bool(self.recordings.due(found.key))
        return bool(found)

    def _note_serving(self, call: Call, port: int) -> None:
        for use in self.own_servers.adopt(call, port, self.uses):
            self.withdraw(use.call)
            self.recordings.used[use.call.key or ""] -= 1
            if use.recorder:
                self.forget(use.recorder)

    def _at_once(self, query: Query) -> Play | None:
        """The answer, if memory has it."""
        if self.timing and (player := self.timing.preempt(query.call)):
            self.calls.append(query.call)
            return Play(player)
        if (self._script or self._outer) and self._is_scripted(query.call):
            self.calls.append(query.call)
            self.outcome.scripted += 1
            if self.saver:
                self.saver.scripted.append(query.call)
            return Play(self._player(query.call))
        if not self.lookup.may_block and self._find(query):
            return self._replay(query)
        return None

    def _search(self, query: Query) -> None:
        __tracebackhide__ = True
        with Deciding(self, _LOOK_UP, query):
            if self.lookup.may_block and self._find(query):
                return
            try:
                if self.is_offline:
                    raise self._unmatched(query)
                if self.options.record == "all":  # before paying for an answer that could not be saved
                    self.recordings.store_for(query.keyed.key).ping()
            finally:
                self.recordings.count(query.keyed.key, None)

    def _after_search(self, query: Query, is_retry: bool) -> Decision:
        __tracebackhide__ = True
        with Deciding(self, _LOOK_UP, query):
            decision: Decision = self._replay(query) if query.found else self._record(query, is_retry)
            if self._verifier and self.is_open and query.found and isinstance(decision, Play):
                self.check_live(query.call)
                decision = self._verifier.ask_again(query.call, query.found.response, decision)
        if query.found:
            self.observe(query.call)
        return decision

    def _make_up(self, role: routing.CallRole, request: Request) -> Play:
        from cuemark.session.routes import made_up

        endpoint = resolve(request.url)
        advice = f"To let it through, set exclude_hosts=[{endpoint.host!r}]."
        if role == "capture":
            raise self.miss(f"This client's connection to {endpoint.host} cannot be replayed. {advice}")
        reason = f"cuemark replays offline, and does not record downloads from {endpoint.host}. {advice}"
        return Play(Player(made_up.answer(role, request, endpoint), reason=reason))

    def _player(self, call: Call) -> Player:
        def overrun() -> NoReturn:
            __tracebackhide__ = True
            from cuemark.session import misses

            misses.overrun(self, call)

        if self.options.vcr_marker and was_refused(call.response):
            return Refusal(call.response)
        if self.timing:
            return self.timing.play(call, overrun)
        player = Player(refresh.encoded(call.response), self.scale, overrun)
        if self.scale:
            call.delivery = player.delivery
        return player

    def _replay(self, query: Query) -> Play:
        call, found = query.call, query.found
        assert found
        call.key, call.response, call.replayed = found.key, refresh.refreshed(found, call.request), True
        call.recorded_at, call.context = found.recording.recorded_at, found.recording.context
        call.similar = found.origin == "similar"
        self.calls.append(call)
        self.note_replayed(
            AnsweredCall(call=call, origin=found.origin, recording=found.recording, replaces=found.replaces)
        )
        if self.is_open and query.was_retried:
            self._with_timing().expect_retry()
        player = self._player(call)
        if self.senders.are_several and self.options.replay == "burst":
            player.turns = self.senders.turns(found.recording)
        # A model's stream answers only its own request.
        if call.endpoint.api is OTHER and call.response.offsets_ms and call.response.framing != "whole":
            player.holds = self.senders.holds(found.recording)
        return Play(player)

    def _record(self, query: Query, is_retry: bool) -> Record | RecordThenPlay:
        __tracebackhide__ = True
        call, keyed = query.call, query.keyed
        if self.is_offline:  # it closed during the search
            raise self._unmatched(query)
        self.check_live(call)
        call.key, use = keyed.key, self.begin_live(call)
        use.keyed, use.replaces, use.is_retry = keyed, query.expired, is_retry or says_retry(call.request)
        use.recorder = recorder = self.recorder_for(call, partial(self.arrived, use))
        self.senders.last_recorder[call.context.sender] = recorder

        def player() -> Player:
            use.call = copy(call)  # the true answer is the one that is saved
            return self._player(call)

        is_altered = self.timing and self.timing.alters(call)
        return RecordThenPlay(recorder, player) if is_altered else Record(recorder)

    def _unmatched(self, query: Query) -> CassetteMiss:
        from cuemark.session import misses

        return misses.unmatched(self, query)
