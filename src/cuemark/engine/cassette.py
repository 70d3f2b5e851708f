"""A cassette in use. `decide` is the one place that chooses to replay, record, pass or miss."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from cuemark.config.options import Options
from cuemark.engine import routing, saving
from cuemark.engine.player import Playback
from cuemark.engine.recorder import Recorder
from cuemark.engine.retries import Retries
from cuemark.engine.saving import Outcome, Use
from cuemark.engine.stage import Stage
from cuemark.errors import CassetteError, CassetteMiss
from cuemark.matching.lookup import Found, Lookup, NotFound
from cuemark.providers.calls import Call
from cuemark.providers.endpoints import resolve
from cuemark.store.access import is_semantic
from cuemark.store.base import Nowhere, Stats
from cuemark.wire import jsonio, text, uploads
from cuemark.wire.messages import Request

if TYPE_CHECKING:
    from cuemark.prompt_cache.audit.assertions import PromptCache

# None lets the call pass, live and unrecorded.
Decision = Playback | Recorder | None


class Calls:
    """Some calls, and the checks on them."""

    def __init__(self, path: Path, calls: list[Call]) -> None:
        self.path = path
        self.calls = calls
        self.observers: list[Callable[[Call], None]] = []  # told of each call once its answer is known

    def scrubber(self) -> Callable[[str], str]:
        """A function that takes out of a text the secrets of the calls so far."""
        return str

    def scrub(self, message: str) -> str:
        return self.scrubber()(message)

    @cached_property
    def prompt_cache(self) -> PromptCache:
        from cuemark.prompt_cache.audit.assertions import PromptCache

        return PromptCache(self.calls, scrub=self.scrub)


class Cassette(Calls):
    """`calls` is what this run sent, in order, and `misses` what will fail its test.

    `test` names this user of a shared file. `command` gives the way to record in a mode, and `root`
    is where to look for a cassette of a renamed test. A `live` cassette only watches: it reads
    and writes nothing. `since` is when the run began, where the file is opened more than once in it.
    """

    def __init__(
        self,
        path: Path,
        options: Options,
        *,
        test: str = "",
        command: Callable[[str], str] = 'use_cassette(..., record="{}")'.format,
        root: Path | None = None,
        live: bool = False,
        since: float | None = None,
    ) -> None:
        super().__init__(path, [])
        if live:
            options = replace(
                options, record="all", replay="burst", clock="real", semantic=None, store=(Nowhere(),) * 2
            )
        self._live = live
        self.options = options
        self.misses: list[CassetteMiss] = []
        self.outcome = Outcome()
        self.own_ports: set[int] = set()  # loopback servers that answer from this cassette
        self.is_test = root is not None  # pytest opened it for a test or a fixture
        self._command, self._root = command, root
        self._lock = threading.RLock()
        self._uses: list[Use] = []
        self._lookup = Lookup(path, test, options, self.calls)
        if options.semantic is not None or any(map(is_semantic, options.store)):
            from cuemark.matching.similar import Fallback

            self._lookup.fallback = Fallback(self._lookup, options, test, path).find
        self._lookup.since = None if live else since
        self._process = os.getpid()
        self.on_miss: Callable[[], None] | None = None
        self.stage = Stage(options, self._lookup)

    @cached_property
    def _retries(self) -> Retries:
        return Retries()

    def __repr__(self) -> str:
        return f"<Cassette {self.path}, {len(self.calls)} calls>"

    @property
    def stats(self) -> Stats:
        """This run's hits and misses, with the size of the store."""
        tiers = self._lookup.tiers
        stores = {id(store): store for store in (tiers.plain, tiers.streams)}.values()
        held = [stats for store in stores if isinstance(stats := getattr(store, "stats", None), Stats)]
        misses = self.outcome.missed + sum(use.recorder is not None for use in self._uses)
        return Stats(self.outcome.replayed, misses, sum(s.size for s in held), sum(s.bytes for s in held))

    def inject(self, fault: Any) -> None:
        """Make a coming call fail in the way that `fault`, from `cuemark.faults`, describes."""
        self.stage.inject(fault)

    def scrubber(self) -> Callable[[str], str]:
        with self._lock:
            return self._lookup.keying.redactor_for_messages().text

    def miss(self, message: str, key: str | None = None) -> CassetteMiss:
        """A miss to raise. It is noted too, since an SDK or the app may swallow it."""
        miss = CassetteMiss(message, key=key, path=self.path)
        self.misses.append(miss)
        self.outcome.missed += 1
        if self.on_miss:
            self.on_miss()
        return miss

    def decide(self, request: Request, *, is_retry: bool = False) -> Decision:
        __tracebackhide__ = True
        options = self.options
        endpoint = resolve(request.url, options.providers)
        if endpoint.port in self.own_ports and endpoint.loopback:
            return None
        steady = uploads.steady(request)
        document = jsonio.parse(steady.body)
        role = routing.role(request, endpoint, document, options)
        if role != "capture" or "upgrade" in request.headers:
            return None if role == "pass" or options.record != "none" else self._stand_in(role, request)

        call = Call(None, endpoint, request)
        try:
            call.tenant = self._tenant(request)
            with self._lock:
                decision = self._answer(call, steady, document, is_retry)
        except Exception as error:  # an SDK would retry it, and call it a connection error
            kind = (
                "" if isinstance(error, CassetteError) else f"cuemark could not look up this call: {error!r}"
            )
            raise self.miss(kind or str(error)) from error
        if isinstance(decision, Playback):
            self._observe(call)
        return decision

    def _answer(self, call: Call, steady: Request, document: Any, is_retry: bool) -> Playback | Recorder:
        __tracebackhide__ = True
        if preempted := self.stage.preempt(call):
            self.calls.append(call)
            return preempted
        found = self._lookup.find(call, steady, document)
        if isinstance(found, Found):
            return self._replay(call, found)
        if self.options.record == "none":
            raise self._explained(found)
        return self._record(call, found, is_retry)

    def _tenant(self, request: Request) -> str:
        tenant = self.options.tenant_of(request)
        if not isinstance(tenant, str):
            raise CassetteError(f"The `tenant` function returned {type(tenant).__name__}, not a string.")
        return tenant

    def _stand_in(self, role: routing.Role, request: Request) -> Playback:
        from cuemark.engine import made_up

        endpoint = resolve(request.url)
        advice = f"To let it through, set exclude_hosts=[{endpoint.host!r}]."
        if role == "capture":
            raise self.miss(f"A WebSocket to {endpoint.host} cannot be recorded or replayed. {advice}")
        reason = f"cuemark replays offline, and does not record downloads from {endpoint.host}. {advice}"
        return Playback(made_up.answer(role, request, endpoint), 0, partial(self._overrun, None), reason)

    def _replay(self, call: Call, found: Found) -> Playback:
        call.key, call.response, call.replayed = found.key, found.response, True
        call.recorded_at = found.recording.recorded_at
        self.calls.append(call)
        self._uses.append(Use(call, found.recording, found.origin == "unsaved"))
        self.outcome.replayed += 1
        return self.stage.play(call, partial(self._overrun, call))

    def _record(self, call: Call, missing: NotFound, is_retry: bool) -> Recorder:
        if os.getpid() != self._process:
            raise CassetteError(
                "A forked process cannot record into its parent's cassette. Use `cassette_server`."
            )
        is_retry = is_retry or self._retries.is_retry(call.request, missing.keyed.key)
        call.key, call.recorded_at = missing.keyed.key, self.stage.timestamp()
        self.calls.append(call)
        use = Use(call, None, True, None, missing.keyed, missing.expired, is_retry)
        self._uses.append(use)
        use.recorder = recorder = Recorder(call, self.options, self._observe)
        if self.stage.alters(call):

            def instead() -> Playback:
                use.call = copy(call)  # the true answer is the one that is saved
                return self.stage.play(call, partial(self._overrun, call))

            recorder.instead = instead
        return recorder

    def forget(self, recorder: Recorder) -> None:
        """Leave a live call out of what is saved, because it was we who cut it short."""
        with self._lock:
            self._uses = [use for use in self._uses if use.recorder is not recorder]

    def _observe(self, call: Call) -> None:
        for observer in self.observers:
            observer(call)

    def _explained(self, missing: NotFound) -> CassetteMiss:
        from cuemark.matching.explain import explain

        root = self._root or self.path.parent
        message = explain(missing, self._lookup, self.options, self.path, root, self._command("missing"))
        return self.miss(message, missing.keyed.key)

    def _overrun(self, call: Call | None) -> NoReturn:
        __tracebackhide__ = True
        from cuemark.matching.explain import shown_path

        assert call is not None  # a stand-in is never cut short
        raise self.miss(
            f"The app read further into {call.request.method} {text.one_line(call.endpoint.plain)} "
            f"than it did when recording: {shown_path(self.path)} holds only the first "
            f"{len(call.response.chunks)} frame(s).\n"
            f"If that is intended: {self._command('all')}",
            call.key,
        )

    def share(self) -> None:
        """Give the answers recorded so far to the other processes of this run."""
        with self._lock:
            if not self._live:
                saving.share(self._uses, self._lookup)

    def finish(self, *, passed: bool, drop_unused: bool = False) -> Outcome:
        """End the run, and save what it recorded unless it failed. `drop_unused` is that option's default."""
        options, outcome, lookup = self.options, self.outcome, self._lookup
        for use in self._uses:
            if use.recorder:
                use.recorder.end("closed")
        with self._lock:
            outcome.notes += lookup.notes
            if passed and not self.misses and lookup.file:
                outcome.unused = lookup.file.count_unused([use.recording for use in self._uses])
            if options.record != "none" and not self._live:
                drop = drop_unused if options.drop_unused is None else options.drop_unused
                saving.finish(
                    self._uses, lookup, options, outcome, passed=passed and not self.misses, drop=drop
                )
            if options.volatile:
                options.volatile.forget()
        return outcome
