"""One open cassette. `decide` is the one place that chooses to replay, record, pass or miss."""

from __future__ import annotations

import os
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn

from cuemark.clock import realtime
from cuemark.config.options import Options
from cuemark.engine import as_live, garbage, routing
from cuemark.engine.call_log import CallLog
from cuemark.engine.decisions import Decision, Pass, Play, Record, RecordThenPlay
from cuemark.engine.player import Player
from cuemark.engine.recorder import Recorder
from cuemark.engine.uses import Outcome, Use, Verdict, is_transient, says_retry
from cuemark.errors import CassetteError, CassetteMiss
from cuemark.matching.lookup import Lookup
from cuemark.matching.recordings import Recordings
from cuemark.matching.sources import Found, Query
from cuemark.providers import credential_variables
from cuemark.providers.calls import Call
from cuemark.providers.endpoints import resolve
from cuemark.store.base import Stats, stats_of
from cuemark.store.file import CassetteFile
from cuemark.wire import jsonio, text, uploads
from cuemark.wire.messages import Request

if TYPE_CHECKING:
    from cuemark.engine.faults import Fault
    from cuemark.engine.saving import Save, Saver
    from cuemark.engine.time_and_faults import TimeAndFaults

# Who opened the cassette: `use_cassette` or a command, pytest for a test, or pytest for a wider fixture.
Kind = Literal["block", "test", "fixture"]

_SCALES = {"burst": 0, "paced": 1, "virtual": 1}  # real seconds for each recorded second


def _only_watching(options: Options) -> Options:
    from cuemark.store.memory import MemoryCache

    return replace(
        options, record="all", replay="burst", clock="real", semantic=None, store=(MemoryCache(),) * 2
    )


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
        command: Callable[[str], str] = 'use_cassette(..., record="{}")'.format,
        root: Path | None = None,
        live: bool = False,
        since: float | None = None,
    ) -> None:
        super().__init__(path, options := _only_watching(options) if live else options)
        self.kind = kind
        self.is_open = False
        self.outcome = Outcome()
        self.own_ports: set[int] = set()  # loopback servers that answer from this cassette
        self.on_miss: Callable[[], None] | None = None
        self._command, self._root, self._live = command, root, live
        self._uses: list[Use] = []
        self._recordings = Recordings(path, test, options, self._keying, None if live else since)
        self._lookup = Lookup(self._recordings, self.outcome.notes)
        self.saver: Saver | None = None
        if options.record != "none" and not live:
            from cuemark.engine import saving

            self.saver = saving.Saver(self._lookup, self.outcome, self._lock, is_block=kind == "block")
        self._process = os.getpid()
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
        for reason in self._time_and_faults.close() if self._time_and_faults else ():
            if not failed:  # it would hide the error that caused it
                self.miss(reason)

    @property
    def file(self) -> CassetteFile | None:
        return self._recordings.file

    @property
    def stats(self) -> Stats:
        held = [stats_of(store.cache) for store in self._recordings.stores]
        misses = self.outcome.missed + sum(use.origin == "live" for use in self._uses)
        return Stats(self.outcome.replayed, misses, sum(s.size for s in held), sum(s.bytes for s in held))

    def inject(self, fault: Fault) -> None:
        if not self.is_open:
            super().inject(fault)
        self._with_time_and_faults().inject(fault)

    def miss(self, message: str, key: str | None = None) -> CassetteMiss:
        """A miss to raise. It is noted too, since an SDK or the app may swallow it."""
        miss = CassetteMiss(message, key=key, path=self.path)
        self.misses.append(miss)
        self.outcome.missed += 1
        if self.on_miss:
            self.on_miss()
        return miss

    def decide(self, request: Request, *, is_retry: bool = False) -> Decision:
        """`is_retry` says that the HTTP library is sending the request again by itself."""
        __tracebackhide__ = True
        options = self.options
        endpoint = resolve(request.url, options.providers)
        if endpoint.port in self.own_ports and endpoint.loopback:
            return Pass()
        if (size := len(request.body)) >= garbage.HUGE_BYTES:
            garbage.note_huge_body(size)
        steady = uploads.steady(request)
        document = jsonio.parse(steady.body)
        role = routing.role(request, endpoint, document, options)
        if role != "capture" or "upgrade" in request.headers:
            return Pass() if role == "pass" or options.record != "none" else self._make_up(role, request)

        call = Call(None, endpoint, request)
        try:
            call.tenant = options.tenant_of(request)
            if not isinstance(call.tenant, str):
                raise CassetteError(
                    f"The `tenant` function returned {type(call.tenant).__name__}, not a string."
                )
            with self._lock:
                decision = self._answer(Query(self._recordings, call, steady, document), is_retry)
        except Exception as error:  # an SDK would retry it, and call it a connection error
            if isinstance(error, RecursionError) and jsonio.is_too_deep(document):
                raise self.miss(f"A JSON body is {jsonio.PAST_THE_LIMIT}.") from None
            is_ours = isinstance(error, CassetteError)
            raise self.miss(
                str(error) if is_ours else f"cuemark could not look up this call: {error!r}"
            ) from error
        if isinstance(decision, Play):
            self._observe(call)
        return decision

    def _answer(self, query: Query, is_retry: bool) -> Decision:
        __tracebackhide__ = True
        if self._time_and_faults and (player := self._time_and_faults.preempt(query.call)):
            self.calls.append(query.call)
            return Play(player)
        if found := self._lookup.find(query):
            return self._replay(query.call, found)
        try:
            if self.options.record == "none":
                raise self._explained(query)
            return self._record(query, is_retry)
        finally:
            self._lookup.count(query.keyed.key)

    def _make_up(self, role: routing.Role, request: Request) -> Play:
        from cuemark.engine import made_up

        endpoint = resolve(request.url)
        advice = f"To let it through, set exclude_hosts=[{endpoint.host!r}]."
        if role == "capture":
            raise self.miss(f"A WebSocket to {endpoint.host} cannot be recorded or replayed. {advice}")
        reason = f"cuemark replays offline, and does not record downloads from {endpoint.host}. {advice}"
        return Play(Player(made_up.answer(role, request, endpoint), reason=reason))

    def _player(self, call: Call) -> Player:
        overrun = partial(self._overrun, call)
        if self._time_and_faults:
            return self._time_and_faults.play(call, overrun)
        return Player(as_live.encoded(call.response), self._scale, overrun)

    def _replay(self, call: Call, found: Found) -> Play:
        call.key, call.response, call.replayed = found.key, as_live.refreshed(found, call.request), True
        call.recorded_at, call.context = found.recording.recorded_at, found.recording.context
        self.calls.append(call)
        self._uses.append(Use(call=call, origin=found.origin, recording=found.recording))
        self.outcome.replayed += 1
        if self.is_open and is_transient(call.response) and self._recordings.due(found.key):
            self._with_time_and_faults().expect_retry()
        return Play(self._player(call))

    def _record(self, query: Query, is_retry: bool) -> Record | RecordThenPlay:
        call, keyed, timing = query.call, query.keyed, self._time_and_faults
        if os.getpid() != self._process:
            raise CassetteError(
                "A forked process cannot record into its parent's cassette. Use `cassette_server`."
            )
        if self.options.record == "all":  # before paying for an answer that could not be saved
            self._recordings.store_for(keyed.key).ping()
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

    def _explained(self, query: Query) -> CassetteMiss:
        from cuemark.matching.explain import explain

        return self.miss(
            explain(query, self._root or self.path.parent, self._command("missing")), query.keyed.key
        )

    def _overrun(self, call: Call) -> NoReturn:
        __tracebackhide__ = True
        from cuemark.matching.explain import shown_path

        raise self.miss(
            f"The app read further into {call.request.method} {text.one_line(call.endpoint.plain)} "
            f"than it did when recording: {shown_path(self.path)} holds only the first "
            f"{len(call.response.chunks)} frame(s).\n"
            f"If that is intended: {self._command('all')}",
            call.key,
        )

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
        with self._lock:
            verdict = "failed" if self.misses else verdict
            if verdict in ("passed", "xfailed") and (file := self._recordings.file):
                self.outcome.unused = file.count_unused([use.recording for use in self._uses])
            save = self.saver.prepare(self._uses, verdict) if self.saver else None
            if self.options.volatile:
                self.options.volatile.forget()
        return save

    def finish(self, verdict: Verdict) -> Outcome:
        """End the run, and save what it recorded unless it failed."""
        if (save := self.conclude(verdict)) and self.saver:
            with self._lock:
                self.saver.save(save)
        return self.outcome
