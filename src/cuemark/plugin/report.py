"""`--cassette-report`. Each process summarises its own cassettes, and the main one writes the page."""

from __future__ import annotations

import os
import pickle
import re
from collections.abc import Generator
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

_OUTPUT, _FROM_FORK = "cuemark-report", "cuemark_entries"
# pytest shortens a long value, and what is left of a secret would not be recognised.
_SHORTENED = re.compile(r"[\w+/=-]*\.\.\.[\w+/=-]*")


class Reporter:
    def __init__(self, config: pytest.Config, suite: Suite) -> None:
        self._config, self._suite = config, suite
        self._path = config.invocation_params.dir / config.option.cassette_report
        self._entries: list[tuple[str, PageEntry]] = []  # each with its owner
        self._problems: list[str] = []
        self._outcomes: dict[str, str] = {}
        self._reasons: dict[str, str] = {}  # of failed tests, not yet scrubbed
        self._latest: list[tuple[str, PageEntry, Clean]] = []  # of the running test, with their scrubbers
        self._said = ""
        self._process = os.getpid()
        try:
            html.check_target(self._path)
        except OptionError as error:
            raise pytest.UsageError(str(error)) from None
        suite.on_finish.append(self._add)

    def _add(self, owner: str, cassette: CallLog) -> None:
        if not (cassette.calls or cassette.misses or cassette.missed_calls):
            return
        file = shown_path(cassette.path)
        name = parameter_ids.scrubbed(owner, cassette.options.redact)
        try:
            entry = entry_of(cassette, name or file, file)
            self._entries.append((owner, entry))
            self._latest.append((owner, entry, cassette.scrub))
        except (CassetteError, RecursionError) as error:  # asking for a report must not fail a test
            self._problems.append(cassette.scrub(f"{name} is left out: {error}"))

    @pytest.hookimpl(tryfirst=True)  # before its fixtures close
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if calls := beside.watched(item):
            self._add(item.nodeid, calls)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown" and os.getpid() != self._process:  # as under pytest-forked
            setattr(report, _FROM_FORK, pickle.dumps([one[:2] for one in self._latest]).hex())
        return report

    @pytest.hookimpl(tryfirst=True)  # before xdist passes the report on
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if pickled := vars(report).pop(_FROM_FORK, None):
            self._entries += pickle.loads(bytes.fromhex(pickled))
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
            entries, compared = (entry for _, entry in self._entries), self._suite.compared()
            index = html.write(
                self._path, entries, self._problems, trial=compared.as_data() if compared else None
            )
            self._said = html.headline(self._path, index["totals"])
        except CassetteError as error:
            self._said = str(error)
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._said:
            terminalreporter.write_line(self._said)
