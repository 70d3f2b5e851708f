"""What one open cassette holds, from opening it to saving it. HTTP calls and WebSockets share it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cuemark import real_clock
from cuemark.errors import CassetteError, CassetteMiss, MergeConflict
from cuemark.llm import credential_variables
from cuemark.llm.calls import Call
from cuemark.matching.config.options import Options
from cuemark.matching.lookup import Lookup
from cuemark.matching.query import Query
from cuemark.matching.recordings import FormerFileSearch, Recordings
from cuemark.session import app_frames
from cuemark.session.call_log import CallLog, MissedCall
from cuemark.session.decisions import miss_class, setting_aside
from cuemark.session.record import expected_breaks
from cuemark.session.record.answered import AnsweredCall, Outcome, Verdict
from cuemark.session.record.recorder import Recorder
from cuemark.session.replay.senders import Senders
from cuemark.session.routes.own_servers import OwnServers
from cuemark.storage.base import Stats, stats_of
from cuemark.wire import jsonio

if TYPE_CHECKING:
    from cuemark.session.record.saving import Save, Saver
    from cuemark.session.replay.embeddings import Embedder
    from cuemark.session.replay.faults import Fault
    from cuemark.session.replay.script import Reply, Script
    from cuemark.session.replay.time_and_faults import TimeAndFaults
    from cuemark.session.verifying import Verifier

# Who opened the cassette: `use_cassette` or a command, pytest for a test, or pytest for a wider fixture.
CassetteKind = Literal["block", "test", "fixture"]

BLOCK_COMMAND = 'use_cassette(..., record="{}")'.format
_SCALES = {"burst": 0, "paced": 1, "virtual": 1}


def _only_watching(options: Options) -> Options:
    from cuemark.storage.memory import MemoryCache

    return replace(
        options, record="all", replay="burst", clock="real", semantic=None, store=(MemoryCache(),) * 2
    )


class SessionState(CallLog):
    """`test` names this user of a shared file. `command` gives the way to record in a mode, and `root`
    is where to look for a cassette of a renamed test. A `live` session only watches: it reads
    and writes nothing. `since` is when the run began, where the file is opened more than once in it.
    """

    def __init__(
        self,
        path: Path,
        options: Options,
        *,
        kind: CassetteKind = "block",
        test: str = "",
        command: Callable[[str], str] = BLOCK_COMMAND,
        root: Path | None = None,
        live: bool = False,
        since: float | None = None,
        former: FormerFileSearch | None = None,
    ) -> None:
        super().__init__(path, options := _only_watching(options) if live else options)
        self.kind, self.command, self.root, self.is_watching = kind, command, root, live
        self.is_open = False
        self.outcome = Outcome()
        self.uses: list[AnsweredCall] = []
        self.thread: threading.Thread | None = None  # the one that opened it
        self.on_miss: Callable[[], None] | None = None
        self.on_reply: Callable[[], None] | None = None
        self._script: Script | None = None
        self._outer: SessionState | None = None
        self._process = os.getpid()
        try:
            self.recordings = Recordings(
                path, test, options, self._keying, None if live else since, self.lock
            )
        except MergeConflict as error:
            advice = f"For this one: {command('accept')}"
            raise CassetteError(f"{error} {advice}", path=path, line=error.line) from None
        self.file = self.recordings.file
        if former and self.file and not self.file.exists and options.record != "all":
            self.recordings.may_be_renamed(former)
        self.lookup = Lookup(self.recordings, self.outcome.notes)
        self.senders = Senders(self.recordings)
        self.own_servers = OwnServers(self.recordings)
        self.scale = _SCALES.get(options.replay, 1 / options.ff_divisor)  # real seconds for each recorded one

        # A plain replay loads none of these.
        self.saver: Saver | None = None
        self._verifier: Verifier | None = None
        self.timing: TimeAndFaults | None = None
        if options.saves and not live:
            from cuemark.session.record import saving

            self.saver = saving.Saver(self.recordings, self.outcome, is_block=kind == "block")
        if options.record == "verify":
            from cuemark.session import verifying

            self._verifier = verifying.Verifier(self, self.outcome)
        if options.replay == "virtual" or options.clock == "recorded":
            self._with_timing()

    def _with_timing(self) -> TimeAndFaults:
        if self.timing is None:
            from cuemark.session.replay.time_and_faults import TimeAndFaults

            self.timing = TimeAndFaults(self.recordings, self.scale)
        return self.timing

    @property
    def is_offline(self) -> bool:
        """Work that outlives its cassette can still replay, but nothing would save what it recorded."""
        is_replay = self.options.is_offline or self._verifier is not None
        return is_replay or not (self.is_open or self.is_watching)

    @property
    def under_way(self) -> set[Recorder]:
        """The calls that are being recorded at this moment."""
        return {use.recorder for use in self.uses.copy() if use.recorder and not use.recorder.has_ended}

    @property
    def has_new_answers(self) -> bool:
        return any(use.is_new for use in self.uses)

    @property
    def stats(self) -> Stats:
        held = [stats_of(store.cache) for store in self.recordings.stores]
        misses = self.outcome.missed + sum(use.origin == "live" for use in self.uses)
        return Stats(self.outcome.replayed, misses, sum(s.size for s in held), sum(s.bytes for s in held))

    def open(self) -> None:
        self.is_open, self.thread = True, threading.current_thread()
        if self.timing:
            self.timing.open()

    def nest_in(self, outer: SessionState) -> None:
        """A block's calls count for the budgets around it, and get the replies that were scripted there."""
        self._outer = outer
        for around in outer._outwards():
            around.blocks.append(self.calls)

    def _outwards(self) -> Iterator[SessionState]:
        yield self
        if self._outer:
            yield from self._outer._outwards()

    def scripts(self) -> list[Script]:
        """Its own, and then those of the cassettes around it."""
        return [around._script for around in self._outwards() if around._script]

    def inject(self, fault: Fault) -> None:
        if not self.is_open:
            super().inject(fault)
        self._with_timing().inject(fault)

    def script(self) -> Script:
        from cuemark.session.replay.script import Script

        with self.lock:
            self._script = self._script or Script(self.calls, self.lock)
            return self._script

    def reply(self, reply: Reply) -> None:
        if not self.is_open:
            super().reply(reply)
        with self.lock:
            self.script().add(reply)
        if self.on_reply:
            self.on_reply()

    def embed(self, embedder: Embedder) -> None:
        if not self.is_open:
            super().embed(embedder)
        self.script().embedder = embedder
        if self.on_reply:
            self.on_reply()

    def aside(self) -> AbstractContextManager[None]:
        return setting_aside() if self.is_open else super().aside()

    def miss(self, message: str, key: str | None = None, *, call: Call | None = None) -> CassetteMiss:
        """A miss to raise. It is noted too, since an SDK or the app may swallow it."""
        miss = miss_class(self.thread)("", key=key, path=self.path)
        if call:  # first, since its own secrets may be in the message
            self.missed_calls.append(MissedCall(call, len(self.calls), miss))
        miss.args = (self.scrub(message),)
        app_frames.note(miss, self.scrub)
        self.misses.append(miss)
        self.outcome.missed += 1
        self.senders.stop_waiting()
        if self.on_miss:
            self.on_miss()
        return miss

    def check_live(self, call: Call) -> None:
        """Raises `CassetteError` if `call` must not be sent."""
        for script in self.scripts():
            script.check_live(call)

    def note_replayed(self, use: AnsweredCall, *, is_repeat: bool = False) -> None:
        """`is_repeat`: its recording has answered before, and a fault kept that from the app."""
        if not is_repeat:
            self.uses.append(use)
        self.outcome.replayed += 1
        self.outcome.accepted += use.call.context.accepted

    def take_back(self, use: AnsweredCall) -> None:
        """Undo `note_replayed`: a WebSocket's later messages have left this recording."""
        self.uses[:] = [other for other in self.uses if other is not use]
        self.outcome.replayed -= 1
        self.outcome.accepted -= use.call.context.accepted

    def begin_live(self, call: Call) -> AnsweredCall:
        """Note a call that is sent now. The caller gives it its recorder at once."""
        credential_variables.note(call)
        self.calls.append(call)
        self.uses.append(use := AnsweredCall(call=call, origin="live"))
        self._stamp(call)
        return use

    def recorder_for(self, call: Call, on_end: Callable[[Call], None]) -> Recorder:
        """A frame's time is the call's stamp plus the recorder's offset, so both start at one moment."""
        self._stamp(call)
        return Recorder(call, self.options, on_end)

    def _stamp(self, call: Call) -> None:
        shown = self.timing.moment if self.timing else None
        if moment := real_clock.moment(shown):
            call.context = replace(
                call.context, delay_ms=round((real_clock.wall() - moment.timestamp()) * 1000, 1)
            )
        call.recorded_at = shown or real_clock.timestamp(real_clock.wall())

    def arrived(self, use: AnsweredCall, call: Call) -> None:
        """The answer to a live call has ended."""
        if self.saver:
            self.saver.arrived(use)
        self.observe(call)

    def forget(self, recorder: Recorder) -> None:
        """Leave a live call out of what is saved, because it was we who cut it short."""
        with self.lock:
            for index in reversed(range(len(self.uses))):
                if self.uses[index].recorder is recorder:
                    use = self.uses.pop(index)
                    return self.saver.forget(use) if self.saver else None

    def share(self) -> None:
        """Give the answers recorded so far to the other processes of this run."""
        with self.lock:
            if self.saver:
                self.saver.share(self.uses)

    def report_drift(self, *, failed: bool, is_last: bool) -> None:
        if self._verifier:
            with self.lock:
                drift = self._verifier.report(self.command("all"), is_last=is_last)
            if drift and not failed:  # it would hide the test's own error
                drift.args = (self.scrub(str(drift)),)
                self.misses.append(drift)

    def close(self, *, failed: bool) -> None:
        """A fixture's session is opened again for its teardown."""
        self.is_open = False
        self.senders.stop_waiting()
        reasons = self.timing.close() if self.timing else []
        for reason in reasons + (self._script.problems() if self._script else []):
            if not failed:  # it would hide the error that caused it
                self.miss(reason)
        self.report_drift(failed=failed, is_last=True)

    def conclude(self, verdict: Verdict) -> Save | None:
        """End the run. Returns what there is to save, if it is a recording run."""
        for use in self.uses:
            if use.recorder:
                use.recorder.end("closed")
        # Not under the lock, which the audit takes after its own.
        expected = self._expected_breaks() if verdict in ("passed", "xfailed") else {}
        with self.lock:
            verdict = "failed" if self.misses else verdict
            if verdict in ("passed", "xfailed") and (file := self.file):
                self.outcome.unused = file.count_unused([use.recording for use in self.uses])
                if self.kind == "test" and self.options.record == "none":
                    self.outcome.notes += expected_breaks.stale_notes(
                        self.calls, self.uses, expected, self.recordings
                    )
            save = self.saver.prepare(self.calls, self.uses, verdict, expected) if self.saver else None
            if self.options.volatile:
                self.options.volatile.forget()
        self.outcome.notes[:] = map(self.scrub, self.outcome.notes)
        if save and save.objection:
            save.objection = self.scrub(save.objection)
        return save

    def finish(self, verdict: Verdict) -> Outcome:
        """End the run, and save what it recorded unless it failed. A fork leaves that to its parent."""
        if os.getpid() == self._process and (save := self.conclude(verdict)) and self.saver:
            with self.lock:
                self.saver.save(save)
        return self.outcome


class Deciding:
    """Holds a session's lock. An error becomes a miss, or an SDK would retry it as a connection error."""

    __slots__ = ("_doing", "_query", "_session")

    def __init__(self, session: SessionState, doing: str, query: Query | None = None) -> None:
        self._session, self._doing, self._query = session, doing, query

    def __enter__(self) -> None:
        self._session.lock.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        session, query = self._session, self._query
        session.lock.__exit__(None, None, None)
        if not isinstance(error, Exception) or isinstance(error, CassetteMiss):
            return
        if isinstance(error, RecursionError) and query and jsonio.is_too_deep(query.steady.json):
            raise session.miss(f"A JSON body is {jsonio.PAST_THE_LIMIT}.") from None
        is_ours = isinstance(error, CassetteError)
        message = str(error) if is_ours else f"cuemark could not {self._doing}: {error!r}"
        raise session.miss(message, call=query.call if query else None) from error
