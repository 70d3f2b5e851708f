"""Running tests inside their cassettes.

A test's cassette opens before its first fixture of function scope, and closes after its last
teardown. It is saved only if all three phases passed, or failed as expected. A miss fails the phase in
which it happened.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from cuemark import portable
from cuemark.config import options
from cuemark.engine.call_log import CallLog
from cuemark.engine.cassette import Cassette, log_of
from cuemark.engine.session import Kind, Session
from cuemark.engine.uses import Verdict
from cuemark.errors import CassetteError, CassetteMiss, OptionError
from cuemark.masking import folders
from cuemark.plugin import configuration, naming, shared_fixtures, unmarked
from cuemark.plugin.failing import fail, insist
from cuemark.plugin.interruption import Interruption
from cuemark.plugin.shared_fixtures import XUNIT, SharedFixture, may_ask_later, upstream
from cuemark.plugin.summary import Summary
from cuemark.use import InUse

if TYPE_CHECKING:
    from cuemark.plugin.together import Together

_CONFIG = "cassette_config"
# These say what a recording is, so a shared fixture cannot take them from the test that happens to be first.
_NOT_INHERITED = frozenset(
    {"tenant", "providers", "volatile", "key_headers", "store", "semantic", "matcher", "clock"}
)


@dataclass
class _Test:
    item: Any
    in_use: InUse | None = None
    verdict: Verdict = "passed"
    ran: bool = False
    fixtures: set[Path] = field(default_factory=set)  # shared ones with new answers, which it may quote
    reported: int = 0  # misses that have already failed a phase
    configuring: bool = False
    config: Mapping[str, Any] | None = field(default=None, repr=False)


class Runner:
    def __init__(self, config: pytest.Config) -> None:
        self.root = config.rootpath
        self.collected: list[pytest.Item] = []  # every cassette test, selected or not
        self.summary = Summary()
        self.on_finish: list[Callable[[str, Session], None]] = []  # told the owner of each finished cassette
        self.run = configuration.from_flags(config.option, str(self.root))
        folders.add_base_temp(config.option.basetemp)
        self.run.test, self.run.on_close = self._test_id, self._report
        self._config = config
        self._test: _Test | None = None
        self._fixtures: list[SharedFixture] = []  # those that are set up
        # Not cached properties, which pytest 8.2 reads when it registers a plugin.
        self._names, self._users = cache(self._find_names), cache(self._find_users)
        self._late_askers = cache(lambda: list(filter(may_ask_later, self.collected)))
        self._passed: dict[str, bool] = {}  # by test; a skipped one is absent
        self._together: Together | None = None
        self._interruption = Interruption(self._unreported_miss)
        config.add_cleanup(self._interruption.close)
        unmarked.watch(config, config.option)

    def _test_id(self) -> str:
        return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]

    def _report(self, session: Session, owner: str = "", *, is_waiting: bool = False) -> None:
        if not is_waiting:
            self.summary.add(session.path, session.outcome)
        session.on_miss = partial(self._note_late_miss, session.misses, len(session.misses))
        for listener in self.on_finish:
            listener(owner or self._test_id(), session)

    def _note_late_miss(self, misses: list[CassetteMiss], earlier: int) -> None:
        if len(misses) == earlier + 1:
            self.summary.notes.append(str(misses[-1]))

    def begin(self, item: pytest.Item) -> None:
        self._test = _Test(item)

    def _find_names(self) -> naming.Names:
        return naming.Names(self.root, self.collected)

    def path_of(self, item: pytest.Item, *, is_recording: bool = False) -> Path:
        """The cassette of a test, shared or its own."""
        shared, _ = configuration.from_markers(item.iter_markers("cassette"))
        if shared:
            return naming.shared_path(self.root, shared)
        return self._names().path_of(item, is_recording=is_recording)

    def _command(self, item: pytest.Item, mode: str) -> str:
        source = portable.relative(item.path, self._config.invocation_params.dir)
        target = f"{source}::{item.nodeid.partition('::')[2]}"
        return f"pytest {portable.quoted(target)} --cassette-record={mode}"

    def _session(
        self,
        item: pytest.Item,
        path: Path,
        chosen: options.Options,
        kind: Kind,
        test: str = "",
    ) -> Session:
        command, root = partial(self._command, item), self.root / naming.FOLDER
        since = self.run.started_at if kind == "fixture" else None
        return Session(
            path,
            chosen,
            kind=kind,
            test=test,
            command=command,
            root=root,
            live=self.run.disabled,
            since=since,
        )

    def _configured(self, test: _Test) -> Mapping[str, Any]:
        # Items have no public request. Tested with pytest 9.2.
        if test.config is None and hasattr(test.item, "_request"):
            test.configuring = True
            try:
                test.config = options.check(
                    test.item._request.getfixturevalue(_CONFIG), f"the {_CONFIG} fixture"
                )
            finally:
                test.configuring = False
        return test.config or {}

    def _open(self, test: _Test) -> Cassette:
        __tracebackhide__ = True
        if test.in_use is None:
            item = test.item
            try:
                shared, marked = configuration.from_markers(item.iter_markers("cassette"))
                chosen = self.run.resolve(marked, self._configured(test))
                owner = naming.user_of(item) if shared else ""
                path = self.path_of(item, is_recording=chosen.record != "none")
                in_use = InUse(self._session(item, path, chosen, "test", owner))
                in_use.__enter__()
            except (CassetteError, OptionError) as error:
                fail(error)
            in_use.session.on_miss = self._interruption.arm
            test.in_use = in_use
        return test.in_use.cassette

    def cassette_for(self, request: pytest.FixtureRequest) -> Cassette:
        __tracebackhide__ = True
        if request.node.get_closest_marker("vcr") and not request.node.get_closest_marker("cassette"):
            pytest.fail(
                "vcrpy replays this test, so it has no cuemark cassette. Use one marker.", pytrace=False
            )
        if self._test is None:  # asked for by `getfixturevalue`
            self._test = _Test(request.node)
        return self._open(self._test)

    def calls_for(self, request: pytest.FixtureRequest) -> CallLog:
        """The calls of the running test, whether we or vcrpy answer them."""
        if request.node.get_closest_marker("vcr") and not request.node.get_closest_marker("cassette"):
            from cuemark.plugin.beside_vcr import watch

            return watch(request)
        return log_of(self.cassette_for(request))

    def _find_users(self) -> dict[str, list[pytest.Item]]:
        users: dict[str, list[pytest.Item]] = {}
        for item in self.collected:
            for name in getattr(item, "fixturenames", ()):
                users.setdefault(name, []).append(item)
        return users

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        __tracebackhide__ = True
        test, name, item = self._test, fixturedef.argname, request._pyfuncitem
        is_builtin = fixturedef.func.__module__.startswith(("_pytest.", "pytest_asyncio.", "xdist."))
        if name == _CONFIG or (is_builtin and not XUNIT.match(name)):
            return (yield)
        if fixturedef.scope == "function":
            if (
                test
                and not test.configuring
                and (test.config is not None or name not in upstream(item, [_CONFIG]))
            ):
                self._open(test)
            return (yield)
        try:
            return (yield from self._set_up_shared(fixturedef, request))
        except (CassetteError, OptionError) as error:
            fail(error, request)

    def _options_for_shared(self, name: str, request: Any) -> options.Options:
        item = request._pyfuncitem
        config = {} if name in upstream(item, [_CONFIG]) else self._configured(self._test or _Test(item))
        own = configuration.from_markers(item.iter_markers("cassette"))[1]
        scope = configuration.from_markers(request.node.iter_markers("cassette"))[1]
        marked = {**scope, **{option: own[option] for option in own.keys() - _NOT_INHERITED}}
        return self.run.resolve(marked, config)

    def _set_up_shared(self, definition: Any, request: Any) -> Generator[None, object, object]:
        """A fixture that has a cassette uses it, whichever test asks."""
        __tracebackhide__ = True
        name, item = definition.argname, request._pyfuncitem
        users = [user for user in self._users().get(name, ()) if request.node in user.listchain()]
        askers = [user for user in self._late_askers() if request.node in user.listchain()]
        path_of = partial(shared_fixtures.path_of, definition, request, self.root)
        is_needed = bool(self._test or users) or path_of(is_recording=False).exists()
        if not is_needed and not askers:
            return (yield)
        chosen = self._options_for_shared(name, request)
        if not is_needed and chosen.record == "none" and not chosen.store:
            return (yield)
        fixture = SharedFixture(definition, request, users + askers, is_needed=is_needed)

        def make(path: Path, chosen: options.Options) -> Session:
            session = self._session(item, path, chosen, "fixture")
            self._fixtures.append(fixture)
            request.addfinalizer(partial(self._fixtures.remove, fixture))
            return session

        return (
            yield from fixture.set_up(path_of(is_recording=chosen.record != "none"), chosen, make, self._end)
        )

    def _waiting(self) -> Together:
        """Only a run that records a shared fixture loads it."""
        if self._together is None:
            from cuemark.plugin.together import Together

            self._together = Together(self.summary, self._passed)
        return self._together

    def _end(self, fixture: SharedFixture, verdict: Verdict) -> None:
        session = fixture.session
        if session.saver and not fixture.is_needed:
            session.conclude("stopped")
            return session.saver.discard()
        is_waiting = bool(session.saver) and session.has_new_answers
        try:
            if is_waiting:
                self._waiting().add_fixture(fixture, verdict, partial(self._has_recording, fixture))
            else:
                with fixture.turn():
                    session.finish(verdict)
        finally:
            self._report(session, fixture.owner, is_waiting=is_waiting)

    def _has_recording(self, fixture: SharedFixture, item: pytest.Item) -> bool:
        """In a store, any test may have one."""
        is_stored = any("store" in marker.kwargs for marker in item.iter_markers("cassette"))
        return is_stored or bool(fixture.session.options.store) or self.path_of(item).exists()

    def _phase(self, *, is_last: bool = False) -> Generator[None, None, None]:
        """Let a phase run. Whatever it raises after a miss most likely followed from the miss."""
        __tracebackhide__ = True
        try:
            try:
                yield
            finally:
                self._interruption.disarm()
        except (KeyboardInterrupt, pytest.exit.Exception):
            if self._test:
                self._test.verdict = "stopped"
            raise
        except BaseException as error:
            if self._test and is_last:  # the reports of the others come before the cassette closes
                self._test.verdict = "failed"
            self._raise_miss(error)
            if self._test and self._test.in_use:
                self._test.in_use.credentials.explain(error)
            raise
        self._raise_miss(None)

    def _unreported_miss(self) -> CassetteMiss | None:
        test = self._test
        return (
            next(iter(test.in_use.cassette.misses[test.reported :]), None) if test and test.in_use else None
        )

    def _raise_miss(self, error: BaseException | None) -> None:
        __tracebackhide__ = True
        test, miss = self._test, self._unreported_miss()
        if miss and test and test.in_use:
            test.reported, test.verdict = len(test.in_use.cassette.misses), "failed"
        miss = miss or (error if isinstance(error, CassetteMiss) else None)
        if miss:
            fail(miss)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield from self._phase()
        if self._test:
            self._open(self._test)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield from self._phase()
        if (test := self._test) and test.in_use:
            test.ran = True
            if test.in_use.cassette.options.prefix_stable:
                test.in_use.cassette.prompt_cache.verify_suite_setting()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        error = call.excinfo and call.excinfo.value  # unittest puts its own in this one's place
        report = yield  # unittest's failures and subtests show only here
        insist(report, error)
        is_expected = report.skipped and hasattr(report, "wasxfail")
        if (test := self._test) and not report.passed and test.verdict in ("passed", "xfailed"):
            test.verdict = "xfailed" if is_expected else "failed"
            test.ran |= is_expected
        self._note_result(item, report, is_green=is_expected or (report.passed and report.when == "call"))
        return report

    def _note_result(self, item: pytest.Item, report: pytest.TestReport, *, is_green: bool) -> None:
        if report.passed and report.when == "teardown":
            return
        name, test = naming.user_of(item), self._test
        if report.when == "setup":
            self._passed.pop(name, None)  # a plugin may run the same test again
        if is_green or report.failed:
            self._passed[name] = is_green and self._passed.get(name, True)
        for fixture in self._fixtures if report.when != "teardown" else ():
            if not fixture.session.saver:
                continue
            if is_used := fixture.is_used_by(item):
                fixture.is_needed |= test is not None
                if is_green or not report.passed:
                    fixture.results[name] = "passed" if self._passed.get(name) else "failed"
            if (
                test
                and fixture.session.has_new_answers
                and (is_used or (fixture.is_needed and may_ask_later(item)))
            ):
                test.fixtures.add(fixture.session.path)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            yield from self._phase(is_last=True)
        finally:
            self._close()

    def _close(self) -> None:
        __tracebackhide__ = True
        test = self._test
        if test is None:
            return
        self._test = _Test(test.item)  # a plugin may run the same test again
        if test.in_use:
            session = test.in_use.session
            test.in_use.__exit__(test.verdict != "passed")
            self._interruption.disarm()
            late = session.misses[test.reported :] if test.verdict in ("passed", "xfailed") else []
            verdict = "stopped" if test.verdict == "passed" and not test.ran else test.verdict
            is_waiting = bool(session.saver and test.fixtures)
            try:
                if is_waiting:
                    self._waiting().add_test(session, verdict, naming.user_of(test.item), test.fixtures)
                else:
                    session.finish(verdict)
            except CassetteError as error:
                fail(error)
            finally:
                self._report(session, test.item.nodeid, is_waiting=is_waiting)
            if late:
                fail(late[0])

    def end(self) -> None:
        """The test is over, even if an interrupt skipped its teardown."""
        if self._test:
            self._test.verdict = "stopped"
            self._close()
        self._test = None

    def pytest_enter_pdb(self) -> None:
        self._interruption.disarm()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        together = self._together
        if hasattr(self._config, "workeroutput"):
            waiting = together.hand_over() if together else b""
            self._config.workeroutput["cuemark"] = (self.summary.export(), self._passed, waiting)
        elif together:
            together.settle()
            if together.has_error and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def merge(self, output: tuple[dict[str, Any], dict[str, bool], bytes]) -> None:
        """Take over what an xdist worker did, and what it left to be saved."""
        summary, passed, waiting = output
        self.summary.merge(summary)
        self._passed.update({test: value and self._passed.get(test, True) for test, value in passed.items()})
        if waiting:
            self._waiting().merge(waiting)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        self.summary.write(terminalreporter)
