"""The hooks that run tests and fixtures inside their cassettes."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import suppress
from typing import Any, cast

import pytest

from cuemark.errors import CassetteError, CassetteMiss, MissCause, OptionError
from cuemark.llm.keys import folders
from cuemark.plugin import unmarked
from cuemark.plugin.attempt import CONFIG_FIXTURE, Attempt
from cuemark.plugin.detection import uses_cassette
from cuemark.plugin.failing import CAUSE, MissGrouper, cache_failure, enforce, fail
from cuemark.plugin.files import naming
from cuemark.plugin.fixtures.registry import FixtureRegistry
from cuemark.plugin.fixtures.shared import XUNIT
from cuemark.plugin.suite import Suite
from cuemark.plugin.summary import Summary
from cuemark.session.call_log import CallLog
from cuemark.session.cassette import Cassette, log_of
from cuemark.session.session import Session
from cuemark.storage.file_view import FileView
from cuemark.wire.text import printable

_FROM_FORK = "cuemark_from_fork"  # an attribute of a report
# The modules whose fixtures need no cassette.
_MAKE_NO_CALLS = (
    "_pytest.",
    "pytest_asyncio.",
    "xdist.",
    "pytest_recording.",
    "pytest_vcr",
    "cuemark.plugin.vcr.",
)


def _is_vcrs(item: pytest.Item) -> bool:
    return bool(item.get_closest_marker("vcr")) and not uses_cassette(item)


class Runner:
    def __init__(self, config: pytest.Config) -> None:
        self.suite = Suite(config)
        folders.add_base_temp(config.option.basetemp)
        self._config = config
        self._is_only_planning = config.getoption("setupplan", False)  # no fixture runs, and each gives None
        self._attempt: Attempt | None = None
        self._process = os.getpid()
        self._fixtures = FixtureRegistry(self.suite)
        unmarked.watch(config, config.option)

    def begin(self, item: pytest.Item) -> Attempt:
        item.stash[naming.ROOT] = self.suite.project_of(item).root
        self._attempt = Attempt(item, self.suite)
        return self._attempt

    def cassette_for(self, request: pytest.FixtureRequest) -> Cassette:
        __tracebackhide__ = True
        if _is_vcrs(request.node):
            pytest.fail(
                "This test has @pytest.mark.vcr, so vcrpy replays it and it has no cuemark cassette. Use "
                "@pytest.mark.cassette instead, or set vcr_marker = true in [tool.cuemark].",
                pytrace=False,
            )
        attempt = self._attempt or self.begin(request.node)  # it may be asked for by `getfixturevalue`
        return attempt.open()

    def sessions(self) -> list[Session]:
        """The sessions of the shared fixtures that are set up, and then the running test's."""
        in_use = self._attempt and self._attempt.in_use
        return [*self._fixtures.sessions(), *([in_use.session] if in_use else [])]

    def calls_for(self, request: pytest.FixtureRequest) -> CallLog:
        """The calls of the running test, whether we or vcrpy answer them."""
        if _is_vcrs(request.node):
            from cuemark.plugin.vcr.beside import watch

            return watch(request)
        return log_of(self.cassette_for(request))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if self._is_only_planning:
            return (yield)
        name = fixturedef.argname
        is_builtin = fixturedef.func.__module__.startswith(_MAKE_NO_CALLS)
        is_ours = name == "cassette_server" and fixturedef.func.__module__ == __package__
        if name in (CONFIG_FIXTURE, "vcr_config") or is_ours or (is_builtin and not XUNIT.match(name)):
            return (yield)
        if fixturedef.scope == "function":
            try:
                if self._attempt:
                    self._attempt.open_before(name)
            except BaseException as error:
                cache_failure(error, request)
                raise
            return (yield)
        try:
            return (yield from self._fixtures.set_up(fixturedef, request, self._attempt))
        except (CassetteError, OptionError) as error:
            fail(error, request)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if os.getpid() != self._process:
            self.suite.summary = Summary()  # the parent has counted the rest
            self._fixtures.enter_fork()
        self._fixtures.end_those_of_other_projects(item)
        yield from self._phase()
        if self._attempt and not self._is_only_planning:
            self._attempt.end_setup()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield from self._phase()
        if self._attempt:
            self._attempt.after_call()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            yield from self._phase(is_last=True)
        finally:
            self._close()

    def _phase(self, *, is_last: bool = False) -> Generator[None, None, None]:
        """Wrap one phase. A test may first ask for its cassette during it, so look for that afterwards."""
        __tracebackhide__ = True
        try:
            yield
        except BaseException as error:
            if self._attempt:
                self._attempt.end_phase(error, is_last=is_last)
            if isinstance(error, CassetteMiss):
                fail(error)
            raise
        if self._attempt:
            self._attempt.end_phase(None, is_last=is_last)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        error = call.excinfo and call.excinfo.value  # unittest puts its own in this one's place
        report = yield  # unittest's failures and subtests show only here
        enforce(report, error)
        if report.when == "setup" and (cause := getattr(report, CAUSE, None)):
            self._add_own_cost(item, cause)
        attempt = self._attempt
        is_expected = report.skipped and hasattr(report, "wasxfail")
        if attempt and not report.passed:
            attempt.note_failure(is_expected=is_expected)
        # A test that xfails before its cassette opens has shown as little as a skipped one.
        has_begun = report.when != "setup" or bool(attempt and attempt.in_use)
        is_green = (is_expected and has_begun) or (report.passed and report.when == "call")
        self._fixtures.note_result(item, report, attempt, is_green=is_green)
        if report.when == "teardown" and os.getpid() != self._process:
            # Under pytest-forked this process ends now, and only its reports reach the parent.
            setattr(report, _FROM_FORK, self._output().hex())
        return report

    @pytest.hookimpl(tryfirst=True)  # before xdist passes the report on
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if os.getpid() == self._process and (output := vars(report).pop(_FROM_FORK, None)):
            self.merge(bytes.fromhex(output))
        if report.failed:
            self.suite.summary.unpassed[report.nodeid] = "failed"
        elif report.skipped:
            self.suite.summary.unpassed.setdefault(report.nodeid, "skipped")

    def _add_own_cost(self, item: pytest.Item, cause: dict[str, Any]) -> None:
        """After a fixture's miss, the test's own calls may have to be recorded again too."""
        from cuemark.matching.misses.causes import with_calls_of

        with suppress(CassetteError, OptionError):
            if str(path := self.suite.path_of(item)) != cause["cassette"]:
                cause["own"] = with_calls_of(
                    cast(MissCause, cause), FileView(path, test=naming.user_of(item))
                )

    def _close(self) -> None:
        __tracebackhide__ = True
        attempt = self._attempt
        if attempt is None:
            return
        self.begin(attempt.item)  # a plugin may run the same test again
        if attempt.in_use:
            verdict = attempt.close()
            late = attempt.unreported_miss() if attempt.verdict in ("passed", "xfailed") else None
            try:
                self._fixtures.finish_test(attempt, attempt.in_use.session, verdict)
            except CassetteError as error:
                fail(error)
            if late:
                fail(late)

    def end(self) -> None:
        """The test is over, even if an interrupt skipped its teardown."""
        if self._attempt:
            self._attempt.verdict = "stopped"
            self._close()
        self._attempt = None

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.testsfailed > 1:
            self._config.pluginmanager.register(MissGrouper(self._config))
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["cuemark"] = self._output()
        elif not self._fixtures.save_waiting() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _output(self) -> bytes:
        """What an xdist worker or a forked test tells its parent as it ends."""
        import pickle

        if trial := self.suite.summary.trial:
            trial.settle()
        return pickle.dumps((self.suite.summary, self._fixtures.hand_over()))

    def merge(self, pickled: bytes) -> None:
        """Take over what an xdist worker or a forked test did."""
        import pickle

        summary, fixture_results = pickle.loads(pickled)
        self.suite.summary.merge(summary)
        self._fixtures.merge(fixture_results)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        self.suite.summary.write(terminalreporter)
        if compared := self.suite.compared():
            is_full = self._config.option.verbose > 1
            terminalreporter.section("cuemark: this run beside its recordings")
            for line in compared.lines(is_full=is_full):
                terminalreporter.write_line(printable(line))
            if not is_full:
                terminalreporter.write_line("To see every change: -vv, or --cassette-report=report.html")
            terminalreporter.write_line("To record the answers that were kept: --cassette-record=missing")
