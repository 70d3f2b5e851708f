"""How a miss fails a test, and how misses with one cause are reported once.

A failure shows our message alone. The app's frames are kept for `--pdb`. An SDK's frames are dropped: they
say nothing, and their arguments can hold keys.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import pytest

from cuemark import portable
from cuemark.errors import CassetteMiss, Drift
from cuemark.session import app_frames
from cuemark.wire.text import printable, shown_path

CAUSE = "cuemark_cause"
_OURS = "is_from_cuemark"  # a subclass would change the name that pytest prints
_MAX_TESTS = 5
_MAX_FILES = 3


def fail(error: BaseException, fixture_request: Any = None) -> NoReturn:
    """Fail the test with `error`'s message. With `fixture_request`, all tests of that fixture fail."""
    __tracebackhide__ = True
    message, frames = str(error), None
    if isinstance(error, CassetteMiss) and not isinstance(error, Drift):
        message, frames = app_frames.message(error), app_frames.of(error)
    failure = pytest.fail.Exception(message, False)
    vars(failure)[_OURS] = error
    if fixture_request:
        cache_failure(failure, fixture_request)
    raise failure.with_traceback(frames) from None


def cache_failure(error: BaseException, fixture_request: Any) -> None:
    """Store `error` as the fixture's result, so that its later tests fail with it too.

    pytest does that only for what the fixture itself raised. After a hook's error it cannot set it up again.
    """
    definition = fixture_request._fixturedef  # nothing public does this; tested with 8.2 and 9.2
    raised = (error, None) if pytest.version_tuple >= (8, 3) else error  # 8.3 added the traceback
    definition.cached_result = (None, definition.cache_key(fixture_request), raised)


def enforce(report: pytest.TestReport, error: BaseException | None) -> None:
    """Make the report a failure if we raised `error`, even if the test is xfail or went on to skip."""
    ours = getattr(error, _OURS, None)
    if isinstance(ours, CassetteMiss) and ours.cause:
        more = {"cassette": str(ours.path), "called_from": app_frames.lines(ours)[-1:]}
        vars(report)[CAUSE] = {**ours.cause, **more}  # xdist sends it with the report
    # For a unittest class, pytest reports what the test itself raised, with the SDK's frames.
    if ours and not (report.failed and str(error) in report.longreprtext):
        report.outcome, report.longrepr = "failed", str(error)
        vars(report).pop("wasxfail", None)


@contextmanager
def _showing(stats: dict[str, list[Any]], reports: dict[str, list[Any]]) -> Iterator[None]:
    before = {kind: stats[kind] for kind in reports}
    stats.update(reports)
    try:
        yield
    finally:
        stats.update(before)


def _message(reports: list[Any], config: pytest.Config) -> Iterator[str]:
    from cuemark.matching.misses.causes import bill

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
    if not any(one["can_record"] for one in causes):
        return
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


class MissGrouper:
    """Prints one message for all the tests whose misses have one cause.

    They still fail one by one, for the counts, for JUnit files and for other plugins. Only pytest's own list
    of failures leaves them out, unless `-vv` asks for it.
    """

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
