"""Reporting once the misses that have one cause.

Their tests still fail one by one, for the counts, for JUnit files and for other plugins. Only pytest's own
list of failures goes without them, unless it is asked for by `-vv`.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from cuemark import portable
from cuemark.matching.misses.causes import bill
from cuemark.matching.misses.explain import shown_path
from cuemark.plugin.failing import CAUSE
from cuemark.wire.text import printable

_MAX_TESTS = 5
_MAX_FILES = 3


@contextmanager
def _showing(stats: dict[str, list[Any]], reports: dict[str, list[Any]]) -> Iterator[None]:
    before = {kind: stats[kind] for kind in reports}
    stats.update(reports)
    try:
        yield
    finally:
        stats.update(before)


def _message(reports: list[Any], config: pytest.Config) -> Iterator[str]:
    causes = [getattr(report, CAUSE) for report in reports]
    tests = list(dict.fromkeys(str(config.cwd_relative_nodeid(report.nodeid)) for report in reports))
    shown = tests if config.get_verbosity() > 0 else tests[:_MAX_TESTS]
    files = sorted({one["cassette"] for one in causes})
    yield f"No recording matches their requests{f' in {shown_path(Path(files[0]))}' * (len(files) == 1)}."
    yield from causes[0]["lines"]
    if places := sorted({line for one in causes for line in one["called_from"]}):
        yield "Called from:"
        yield from places[:_MAX_FILES]
    yield "The tests:"
    yield from (f"  {test}" for test in shown)
    if len(tests) > len(shown):
        yield f"  and {len(tests) - len(shown)} more, which -v lists"
    # Tests that use one fixture all fail with its miss.
    owners = {
        (one["cassette"], r.nodeid if r.when == "call" else ""): one
        for r, one in zip(reports, causes, strict=True)
    }
    yield bill([*owners.values(), *(one["own"] for one in causes if "own" in one)])
    files = sorted({test.partition("::")[0] for test in tests})
    given = config.args if config.args_source is pytest.Config.ArgsSource.ARGS else []
    command = " ".join(["pytest", *map(portable.quoted, files if len(files) <= _MAX_FILES else given)])
    if all(one["can_accept"] for one in causes):
        yield f"To keep the recorded answers, with no API key: {command} --cassette-record=accept"
    yield f"To ask the provider: {command} --cassette-record=missing"


class SameCause:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._all: dict[str, list[Any]] = {}
        self._groups: list[list[Any]] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_outside_pytests(self, terminalreporter: Any) -> Generator[None, None, None]:
        stats = terminalreporter.stats
        self._all = {kind: stats[kind] for kind in ("failed", "error") if kind in stats}
        by_cause: dict[str, list[Any]] = {}
        for report in (report for reports in self._all.values() for report in reports):
            if (cause := getattr(report, CAUSE, None)) and cause["name"] and self._config.get_verbosity() < 2:
                by_cause.setdefault(cause["name"], []).append(report)
        self._groups = [group for group in by_cause.values() if len({one.nodeid for one in group}) > 1]
        told = {id(report) for group in self._groups for report in group}
        rest = {kind: [one for one in reports if id(one) not in told] for kind, reports in self._all.items()}
        with _showing(stats, rest):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_inside_pytests(self, terminalreporter: Any) -> Generator[None, None, None]:
        for group in self._groups:
            count = len({report.nodeid for report in group})
            terminalreporter.section(f"CassetteMiss in {count} tests, with one cause", red=True, bold=True)
            for line in filter(None, _message(group, self._config)):
                terminalreporter.write_line(printable(line))
        with _showing(terminalreporter.stats, self._all):
            return (yield)
