"""`--cassette-report`. Each process digests its own cassettes, and the one that pytest began in writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from cuemark.engine.call_log import CallLog
from cuemark.errors import CassetteError, OptionError
from cuemark.matching.explain import shown_path
from cuemark.plugin import beside_vcr
from cuemark.report import page
from cuemark.report.entry import Entry, entry_of

if TYPE_CHECKING:
    from cuemark.plugin.suite import Suite

_OUTPUT = "cuemark-report"


class Reporter:
    def __init__(self, config: pytest.Config, suite: Suite) -> None:
        self._config = config
        self._path = config.invocation_params.dir / config.option.cassette_report
        self._entries: list[tuple[str, Entry]] = []  # each with its owner
        self._problems: list[str] = []
        self._outcomes: dict[str, str] = {}
        self._said = ""
        try:
            page.check_target(self._path)
        except OptionError as error:
            raise pytest.UsageError(str(error)) from None
        suite.on_finish.append(self._add)

    def _add(self, owner: str, cassette: CallLog) -> None:
        if not cassette.calls and not cassette.misses:
            return
        file = shown_path(cassette.path)
        try:
            self._entries.append((owner, entry_of(cassette, owner or file, file)))
        except (CassetteError, RecursionError) as error:  # asking for a report must not fail a test
            self._problems.append(cassette.scrub(f"{owner} is left out: {error}"))

    @pytest.hookimpl(tryfirst=True)  # before its fixtures close
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if calls := beside_vcr.watched(item):
            self._add(item.nodeid, calls)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._outcomes.get(report.nodeid) != "failed" and (report.when == "call" or not report.passed):
            is_expected = report.skipped and hasattr(report, "wasxfail")
            self._outcomes[report.nodeid] = "xfailed" if is_expected else report.outcome

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if output := getattr(node, "workeroutput", {}).pop(_OUTPUT, None):
            self._entries += output["entries"]
            self._problems += output["problems"]
        elif error:
            self._problems.append(f"Worker {node.gateway.id} was lost, so its tests are left out.")

    @pytest.hookimpl(trylast=True)  # after the teardown of the last fixtures
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_OUTPUT] = {"entries": self._entries, "problems": self._problems}
            return
        if self._config.option.collectonly:
            return
        for owner, entry in self._entries:
            entry["summary"]["outcome"] = self._outcomes.get(owner, "")
        try:
            index = page.write(self._path, (entry for _, entry in self._entries), self._problems)
            self._said = page.headline(self._path, index["totals"])
        except CassetteError as error:
            self._said = str(error)
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._said:
            terminalreporter.write_line(self._said)
