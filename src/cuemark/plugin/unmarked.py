"""Failing the import, the fixture or the test that calls a remote model outside any cassette."""

from __future__ import annotations

import atexit
from collections.abc import Generator
from functools import partial

import pytest

from cuemark import hooks
from cuemark.intercept import ca_store, ownership
from cuemark.intercept.outside import Outside
from cuemark.plugin import configuration

_PLUGIN = "cuemark-unmarked"


class Unmarked:
    def __init__(self, outside: Outside) -> None:
        self._outside = outside

    def _fail_on_miss(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        """Whether or not the app swallowed it."""
        if misses := self._outside.misses:
            report.outcome, report.longrepr = "failed", f"CassetteMiss: {misses[0]}"
            vars(report).pop("wasxfail", None)
            misses.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        self._fail_on_miss(report := (yield))
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        self._fail_on_miss(report := (yield))
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        allowed = ("live",) if self._outside.options.vcr_marker else ("live", "vcr")
        self._outside.is_allowed = any(marker.name in allowed for marker in item.iter_markers())
        try:
            return (yield)
        finally:
            self._outside.is_allowed = False


def _refuse_at_exit(outside: Outside) -> None:
    atexit.register(hooks.install)
    atexit.register(ownership.outside.append, outside)


def watch(config: pytest.Config, arguments: object) -> None:
    """From here on, follow the work of cassettes, and in a replay run refuse calls outside them."""
    if config.pluginmanager.has_plugin(_PLUGIN):
        return
    run = configuration.from_flags(arguments, str(config.rootpath))
    outside = Outside(options := run.resolve({}))
    config.pluginmanager.register(Unmarked(outside), _PLUGIN)
    if is_outermost := hooks.install():  # not inside another pytest run
        config.add_cleanup(hooks.uninstall)
    ca_store.runs.append(options)
    config.add_cleanup(partial(ca_store.runs.remove, options))
    if options.is_offline and options.unmarked == "fail" and not run.disabled:
        ownership.outside.append(outside)
        config.add_cleanup(lambda: ownership.outside.remove(outside))
        if is_outermost:
            # Exit handlers run last first, so those that the run registers are between these two.
            atexit.register(ownership.outside.clear)
            config.add_cleanup(partial(_refuse_at_exit, outside))
