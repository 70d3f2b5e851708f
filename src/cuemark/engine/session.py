"""One open cassette. `decide` is the one place that chooses to replay, record, pass or miss."""

from __future__ import annotations

import os
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn

from cuemark.clock import real, realtime
from cuemark.config.options import Options
from cuemark.engine import as_live, excusing, garbage, routing
from cuemark.engine.call_log import CallLog, MissedCall
from cuemark.engine.decisions import (
    THE_TEST,
    Caller,
    Decision,
    Later,
    Pass,
    Play,
    Record,
    RecordThenPlay,
)
from cuemark.engine.from_vcrpy import Refusal, is_held, was_refused
from cuemark.engine.own_servers import OwnServers
from cuemark.engine.player import Player
from cuemark.engine.recorder import Recorder
from cuemark.engine.senders import Senders
from cuemark.engine.uses import Outcome, Use, Verdict, is_transient, says_retry
from cuemark.errors import CassetteError, CassetteMiss, MergeConflict
from cuemark.matching.lookup import Lookup
from cuemark.matching.recordings import Recordings
from cuemark.matching.sources import Query
from cuemark.providers import credential_variables
from cuemark.providers.calls import Call
from cuemark.providers.endpoints import resolve
from cuemark.store.base import Stats, stats_of
from cuemark.store.file import CassetteFile
from cuemark.wire import jsonio, uploads
from cuemark.wire.messages import Context, Request

if TYPE_CHECKING:
    from cuemark.engine.faults import Fault
    from cuemark.engine.misses import Misses
    from cuemark.engine.replies import Reply
    from cuemark.engine.saving import Save, Saver
    from cuemark.engine.script import Script
    from cuemark.engine.sockets.host import Host
    from cuemark.engine.time_and_faults import TimeAndFaults
    from cuemark.engine.verifying import Verifier
    from cuemark.matching.former import Finder
    from cuemark.wire.conversation import Conversation, Place

# Who opened the cassette: `use_cassette` or a command, pytest for a test, or pytest for a wider fixture.
Kind = Literal["block", "test", "fixture"]

BLOCK_COMMAND = 'use_cassette(..., record="{}")'.format
_SCALES = {"burst": 0, "paced": 1, "virtual": 1}  # real seconds for each recorded second


def _only_watching(options: Options) -> Options:
    from cuemark.store.memory import MemoryCache

    return replace(
        options, record="all", replay="burst", clock="real", semantic=None, store=(MemoryCache(),) * 2
    )


class _Deciding:
    """Holds a session's lock. An error becomes a miss, or an SDK would retry it as a connection error."""

    def __init__(self, session: Session, query: Query) -> None:
        self._session, self._query = session, query

    def __enter__(self) -> None:
        self._session._lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        self._session._lock.release()
        if isinstance(error, RecursionError) and jsonio.is_too_deep(self._query.steady.json):
            raise self._session.miss(f"A JSON body is {jsonio.PAST_THE_LIMIT}.") from None
        if isinstance(error, CassetteError):
            raise self._session.miss(str(error), call=self._query.call) from error
        if isinstance(error, Exception):
            raise self._session.miss(
                f"cuemark could not look up this call: {error!r}", call=self._query.call
            ) from error


class Session(CallLog):
    """`test` names this user of a shared file. `command` gives the way to record in a mode, and `root`
    is where to look for a cassette of a renamed test. A `live` session only watches: it reads
    and writes nothing. `since` is when the run began, where the file is opened more than once in it.
    """

    def __init__(
        self,
        path: Path,
        options: Options,
        *,
        kind: Kind = "block",
        test: str = "",
        command: Callable[[str], str] = BLOCK_COMMAND,
        root: Path | None = None,
        live: bool = False,
        since: float | None = None,
        former: Finder | None = None,
    ) -> None:
        super().__init__(path, options := _only_watching(options) if live else options)
        self.kind = kind
        self.is_open = False
        self.outcome = Outcome()
        self.on_miss: Callable[[], None] | None = None
        self.on_reply: Callable[[], None] | None = None
        self._script: Script | None = None
        self._outer: Session | None = None
        self._command, self._root, self._live = command, root, live
        self._uses: list[Use] = []
        try:
            self._recordings = Recordings(path, test, options, self._keying, None if live else since)
        except MergeConflict as error:
            advice = f"Take one side of the merge, or replace the file: {command('all')}"
            raise CassetteError(f"{error} {advice}", path=path, line=error.line) from None
        if former and self.file and not self.file.exists and options.record != "all":
            self._recordings.may_be_renamed(former)
        self._lookup = Lookup(self._recordings, self.outcome.notes)
        self.saver: Saver | None = None
        if options.saves and not live:
            from cuemark.engine import saving

            self.saver = saving.Saver(self._lookup, self.outcome, self._lock, is_block=kind == "block")
        self._verifier: Verifier | None = None
        if options.record == "verify":
            from cuemark.engine import verifying

            self._verifier = verifying.Verifier(self, self.outcome)
        self.senders = Senders(self._recordings)
        self._sockets: Host | None = None
        self.own_servers = OwnServers(self._recordings)
        self._process = os.getpid()
        self._huge_bytes = 0
        self._scale = _SCALES.get(options.replay, 1 / options.ff_divisor)
        self._time_and_faults: TimeAndFaults | None = None
        if options.replay == "virtual" or options.clock == "recorded":
            self._with_time_and_faults()

    def _with_time_and_faults(self) -> TimeAndFaults:
        """A plain replay does not load it."""
        if self._time_and_faults is None:
            from cuemark.engine.time_and_faults import TimeAndFaults

            self._time_and_faults = TimeAndFaults(self._recordings, self._scale)
        return self._time_and_faults

    def open(self) -> None:
        self.is_open = True
        if self._time_and_faults:
            self._time_and_faults.open()

    def close(self, *, failed: bool) -> None:
        """A fixture's session is opened again for its teardown."""
        self.is_open = False
        self.senders.stop_waiting()
        reasons = self._time_and_faults.close() if self._time_and_faults else []
        for reason in reasons + (self._script.problems() if self._script else []):
            if not failed:  # it would hide the error that caused it
                self.miss(reason)
        self.report_drift(failed=failed, is_last=True)

    def report_drift(self, *, failed: bool, is_last: bool) -> None:
        if self._verifier:
            with self._lock:
                drift = self._verifier.report(self._command("all"), is_last=is_last)
            if drift and not failed:  # it would hide the test's own error
                self.misses.append(drift)

    @property
    def file(self) -> CassetteFile | None:
        return self._recordings.file

    @property
    def uses(self) -> list[Use]:
        return self._uses.copy()

    @property
    def borrowed(self) -> Path | None:
        return self._recordings.borrowed

    @property
    def stats(self) -> Stats:
        held = [stats_of(store.cache) for store in self._recordings.stores]
        misses = self.outcome.missed + sum(use.origin == "live" for use in self._uses)
        return Stats(self.outcome.replayed, misses, sum(s.size for s in held), sum(s.bytes for s in held))

    def inject(self, fault: Fault) -> None:
        if not self.is_open:
            super().inject(fault)
        self._with_time_and_faults().inject(fault)

    def reply(self, reply: Reply) -> None:
        from cuemark.engine.script import Script

        if not self.is_open:
            super().reply(reply)
        with self._lock:
            self._script = self._script or Script(self.calls)
            self._script.add(reply)
        if self.on_reply:
            self.on_reply()

    def miss(self, message: str, key: str | None = None, *, call: Call | None = None) -> CassetteMiss:
        """A miss to raise. It is noted too, since an SDK or the app may swallow it."""
        miss = CassetteMiss(message, key=key, path=self.path)
        self.misses.append(miss)
        if call:
            self.missed_calls.append(MissedCall(call, len(self.calls), miss))
        self.outcome.missed += 1
        self.senders.stop_waiting()
        if self.on_miss:
            self.on_miss()
        return miss

    @property
    def is_watching(self) -> bool:
        return self._live

    @property
    def is_offline(self) -> bool:
        """Work that outlives its cassette can still replay, but nothing would save what it recorded."""
        is_replay = self.options.is_offline or self._verifier is not None
        return is_replay or not (self.is_open or self._live)

    def needs_body(self, request: Request) -> bool:
        if self.own_servers.has(endpoint := resolve(request.url, self.options.providers)):
            return False
        return not routing.passes_any_body(request, self.options) or is_held(endpoint, self._recordings)

    def decide(self, request: Request, caller: Caller, *, is_retry: bool = False) -> Decision | Later:
        __tracebackhide__ = True
        options = self.options
        endpoint = resolve(request.url, options.providers)
        if self.own_servers.has(endpoint):
            return Pass()
        if (size := len(request.body)) >= garbage.HUGE_BYTES:
            self._huge_bytes = garbage.collect_if_due(self._huge_bytes) + size
        steady = uploads.steady(request)
        role = routing.role(steady, endpoint, options)
        if role in ("pass", "tracing", "download") and is_held(endpoint, self._recordings):
            role = "capture"
        if role == "withheld" and not self._live:
            return self._make_up(role, request)
        if role != "capture" or "upgrade" in request.headers:
            passes = role == "pass" or not self.is_offline or (role == "token" and self._verifier)
            return Pass() if passes else self._make_up(role, request)

        query = Query(self._recordings, call := Call(None, endpoint, request), steady)
        if caller is not THE_TEST:
            call.context = Context(sender=caller.sender)
            self.senders.moved_on(caller.sender)
        with _Deciding(self, query):
            call.tenant = options.tenant_of(request)
            if not isinstance(call.tenant, str):
                kind = type(call.tenant).__name__
                raise CassetteError(f"The `tenant` function returned {kind}, not a string.")
            if caller.serves is not None:
                self._note_serving(call, caller.serves)
            elif endpoint.loopback and self.own_servers.recognise(call):
                return Pass()
            decision = self._at_once(query)
        if decision is None:
            return Later(partial(self._search, query), partial(self._after_search, query, is_retry))
        self._observe(call)
        return decision

    def socket(self, request: Request, caller: Caller, earlier: Place | None = None) -> Conversation | None:
        from cuemark.engine.sockets import conversation, host

        endpoint = resolve(request.url, self.options.providers)
        if self.own_servers.has(endpoint) or routing.role(request, endpoint, self.options) == "pass":
            return None
        with self._lock:
            self._sockets = self._sockets or host.Host(
                session=self,
                lock=self._lock,
                recordings=self._recordings,
                uses=self._uses,
                scale=self._scale,
                may_block=self._lookup.may_block,
                command=self._command,
                timing=lambda: self._time_and_faults,
                observe=self._observe,
                arrived=self._arrived,
            )
        call = Call(None, endpoint, request, context=Context(sender=caller.sender))
        call.tenant = self.options.tenant_of(request)
        if self._script:
            with _Deciding(self, Query(self._recordings, call, request)):
                self._script.check_socket(call)
        return conversation.SocketConversation(self._sockets, call, earlier)

    def _note_serving(self, call: Call, port: int) -> None:
        for use in self.own_servers.adopt(call, port, self._uses):
            self.calls.remove(use.call)
            self._recordings.used[use.call.key or ""] -= 1
            if use.recorder:
                self.forget(use.recorder)

    def nest_in(self, outer: Session) -> None:
        """A block's calls count for the budgets around it, and get the replies that were scripted there."""
        self._outer = outer
        around: Session | None = outer
        while around:
            around.blocks.append(self.calls)
            around = around._outer

    def _is_scripted(self, call: Call) -> bool:
        with self._lock:
            is_mine = self._script and self._script.answer(call)
        return bool(is_mine or (self._outer and self._outer._is_scripted(call)))

    def _at_once(self, query: Query) -> Play | None:
        """The answer, if memory has it."""
        if self._time_and_faults and (player := self._time_and_faults.preempt(query.call)):
            self.calls.append(query.call)
            return Play(player)
        if (self._script or self._outer) and self._is_scripted(query.call):
            self.calls.append(query.call)
            self.outcome.scripted += 1
            if self.saver:
                self.saver.scripted.append(query.call)
            return Play(self._player(query.call))
        if not self._lookup.may_block and self._lookup.find(query):
            return self._replay(query)
        return None

    def _search(self, query: Query) -> None:
        __tracebackhide__ = True
        with _Deciding(self, query):
            if self._lookup.may_block and self._lookup.find(query):
                return
            try:
                if self.is_offline:
                    raise self._wording().unmatched(query)
                if self.options.record == "all":  # before paying for an answer that could not be saved
                    self._recordings.store_for(query.keyed.key).ping()
            finally:
                self._recordings.count(query.keyed.key, None)

    def _after_search(self, query: Query, is_retry: bool) -> Decision:
        __tracebackhide__ = True
        with _Deciding(self, query):
            decision: Decision = self._replay(query) if query.found else self._record(query, is_retry)
            if self._verifier and self.is_open and query.found and isinstance(decision, Play):
                if self._script:
                    self._script.check_live(query.call)
                decision = self._verifier.ask_again(query.call, query.found.response, decision)
        if query.found:
            self._observe(query.call)
        return decision

    def _make_up(self, role: routing.Role, request: Request) -> Play:
        from cuemark.engine import made_up

        endpoint = resolve(request.url)
        advice = f"To let it through, set exclude_hosts=[{endpoint.host!r}]."
        if role == "capture":
            raise self.miss(f"This client's WebSocket to {endpoint.host} cannot be replayed. {advice}")
        reason = f"cuemark replays offline, and does not record downloads from {endpoint.host}. {advice}"
        return Play(Player(made_up.answer(role, request, endpoint), reason=reason))

    def _player(self, call: Call) -> Player:
        def overrun() -> NoReturn:
            __tracebackhide__ = True
            self._wording().overrun(call)

        if self.options.vcr_marker and was_refused(call.response):
            return Refusal(call.response)
        if self._time_and_faults:
            return self._time_and_faults.play(call, overrun)
        player = Player(as_live.encoded(call.response), self._scale, overrun)
        if self._scale:
            call.delivery = player.delivery
        return player

    def _replay(self, query: Query) -> Play:
        call, found = query.call, query.found
        assert found
        call.key, call.response, call.replayed = found.key, as_live.refreshed(found, call.request), True
        call.recorded_at, call.context = found.recording.recorded_at, found.recording.context
        self.calls.append(call)
        self._uses.append(
            Use(call=call, origin=found.origin, recording=found.recording, replaces=found.replaces)
        )
        self.outcome.replayed += 1
        self.outcome.accepted += call.context.accepted
        if self.is_open and is_transient(call.response) and self._recordings.due(found.key):
            self._with_time_and_faults().expect_retry()
        player = self._player(call)
        if self.senders.are_several and self.options.replay == "burst":
            player.turns = self.senders.turns(found.recording)
        return Play(player)

    def _record(self, query: Query, is_retry: bool) -> Record | RecordThenPlay:
        call, keyed, timing = query.call, query.keyed, self._time_and_faults
        if self.is_offline:  # it closed during the search
            raise self._wording().unmatched(query)
        if self._script:
            self._script.check_live(call)
        if timing and (moment := real.moment(timing.moment)):
            call.context = replace(call.context, delay_ms=round((real.wall() - moment.timestamp()) * 1000, 1))
        call.key = keyed.key
        credential_variables.note(call)
        call.recorded_at = (timing and timing.moment) or realtime.timestamp(realtime.wall())
        self.calls.append(call)
        use = Use(
            call=call,
            origin="live",
            keyed=keyed,
            replaces=query.expired,
            is_retry=is_retry or says_retry(call.request),
        )
        use.recorder = recorder = Recorder(call, self.options, partial(self._arrived, use))
        self._uses.append(use)
        self.senders.last_recorder[call.context.sender] = recorder

        def player() -> Player:
            use.call = copy(call)  # the true answer is the one that is saved
            return self._player(call)

        return RecordThenPlay(recorder, player) if timing and timing.alters(call) else Record(recorder)

    def _arrived(self, use: Use, call: Call) -> None:
        if self.saver:
            self.saver.arrived(use)
        self._observe(call)

    def forget(self, recorder: Recorder) -> None:
        """Leave a live call out of what is saved, because it was we who cut it short."""
        with self._lock:
            for index in reversed(range(len(self._uses))):
                if self._uses[index].recorder is recorder:
                    use = self._uses.pop(index)
                    return self.saver.forget(use) if self.saver else None

    def _wording(self) -> Misses:
        from cuemark.engine.misses import Misses

        notes = [self._script.tally] if self._script else []
        return Misses(self, self._command, self._root or self.path.parent, notes)

    @property
    def under_way(self) -> set[Recorder]:
        """The calls that are being recorded at this moment."""
        return {use.recorder for use in self.uses if use.recorder and not use.recorder.has_ended}

    @property
    def has_new_answers(self) -> bool:
        return any(use.is_new for use in self._uses)

    def share(self) -> None:
        """Give the answers recorded so far to the other processes of this run."""
        with self._lock:
            if self.saver:
                self.saver.share(self._uses)

    def conclude(self, verdict: Verdict) -> Save | None:
        """End the run. Returns what there is to save, if it is a recording run."""
        for use in self._uses:
            if use.recorder:
                use.recorder.end("closed")
        # Not under the lock, which the audit takes after its own.
        expected = self._expected_breaks() if verdict in ("passed", "xfailed") else {}
        with self._lock:
            verdict = "failed" if self.misses else verdict
            if verdict in ("passed", "xfailed") and (file := self._recordings.file):
                self.outcome.unused = file.count_unused([use.recording for use in self._uses])
                if self.kind == "test" and self.options.record == "none":
                    self.outcome.notes += excusing.stale_notes(self._uses, expected, self._recordings)
            save = self.saver.prepare(self._uses, verdict, expected) if self.saver else None
            if self.options.volatile:
                self.options.volatile.forget()
        return save

    def finish(self, verdict: Verdict) -> Outcome:
        """End the run, and save what it recorded unless it failed. A fork leaves that to its parent."""
        if os.getpid() == self._process and (save := self.conclude(verdict)) and self.saver:
            with self._lock:
                self.saver.save(save)
        return self.outcome
