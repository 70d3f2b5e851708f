"""`--cassette-report`. Each process summarises its own cassettes, and the main one writes the page."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import pytest

from cuemark.errors import CassetteError, OptionError
from cuemark.plugin.vcr import beside
from cuemark.review.page import html
from cuemark.review.page.entry import PageEntry, entry_of
from cuemark.review.page.verdict import Clean
from cuemark.secrets import parameter_ids
from cuemark.session.call_log import CallLog
from cuemark.wire.text import one_line, shown_path

if TYPE_CHECKING:
    from cuemark.plugin.suite import Suite

# pytest shortens a long value, and what is left of a secret would not be recognised.
_SHORTENED = re.compile(r"[\w+/=-]*\.\.\.[\w+/=-]*")


class Reporter:
    def __init__(self, config: pytest.Config, suite: Suite) -> None:
        self._config, self._suite = config, suite
        self._path = config.invocation_params.dir / config.option.cassette_report
        self._outcomes: dict[str, str] = {}
        self._reasons: dict[str, str] = {}  # of failed tests, not yet scrubbed
        self._latest: list[tuple[str, PageEntry, Clean]] = []  # of the running test, with their scrubbers
        self._said = ""
        try:
            html.check_target(self._path)
        except OptionError as error:
            raise pytest.UsageError(str(error)) from None
        suite.on_finish.append(self._add)

    def _add(self, owner: str, cassette: CallLog) -> None:
        if not (cassette.calls or cassette.misses or cassette.missed_calls):
            return
        file, summary = shown_path(cassette.path), self._suite.summary
        name = parameter_ids.scrubbed(owner, cassette.options.redact)
        try:
            entry = entry_of(cassette, name or file, file)
            summary.page_entries.append((owner, entry))
            self._latest.append((owner, entry, cassette.scrub))
        except (CassetteError, RecursionError) as error:  # asking for a report must not fail a test
            summary.page_problems.append(cassette.scrub(f"{name} is left out: {error}"))

    @pytest.hookimpl(tryfirst=True)  # before its fixtures close
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if calls := beside.watched(item):
            self._add(item.nodeid, calls)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._outcomes.get(report.nodeid) != "failed" and (report.when == "call" or not report.passed):
            is_expected = report.skipped and hasattr(report, "wasxfail")
            self._outcomes[report.nodeid] = "xfailed" if is_expected else report.outcome
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            self._reasons.setdefault(report.nodeid, crash.message if crash else report.longreprtext)
        if report.when == "teardown":
            if reason := self._reasons.pop(report.nodeid, ""):
                self._give_reason(report.nodeid, reason)
            self._latest.clear()

    def _give_reason(self, test: str, reason: str) -> None:
        for _, _, scrub in self._latest:
            reason = scrub(reason)
        line = one_line(_SHORTENED.sub("…", reason.strip().partition("\n")[0][:2000]), 300)
        for owner, entry, _ in self._latest:
            if owner == test:
                entry["summary"]["reason"] = line

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            problem = f"Worker {node.gateway.id} was lost, so its tests are left out."
            self._suite.summary.page_problems.append(problem)

    @pytest.hookimpl(trylast=True)  # after the teardown of the last fixtures
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workeroutput") or self._config.option.collectonly:
            return
        summary = self._suite.summary
        for owner, entry in summary.page_entries:
            entry["summary"]["outcome"] = self._outcomes.get(owner, "")
        try:
            entries, compared = (entry for _, entry in summary.page_entries), self._suite.compared()
            index = html.write(
                self._path, entries, summary.page_problems, trial=compared.as_data() if compared else None
            )
            self._said = html.headline(self._path, index["totals"])
        except CassetteError as error:
            self._said = str(error)
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._said:
            terminalreporter.write_line(self._said)
