"""Failing the import, the fixture or the test that calls a remote model outside any cassette."""

from __future__ import annotations

import atexit
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from cuemark.clients import ca_store, hooks, placeholders
from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.outside import Outside
from cuemark.errors import OptionError
from cuemark.plugin import configuration
from cuemark.plugin.detection import GUARD
from cuemark.plugin.files import naming
from cuemark.plugin.projects import Project, projects_of
from cuemark.session import app_frames


class UnmarkedGuard:
    """Refuses calls outside cassettes, and holds the placeholders of `placeholders = "run"`.

    Both go by the settings of the project that is being collected or run.
    """

    def __init__(self, config: pytest.Config, given: Any) -> None:
        self._run = configuration.from_flags(given, str(config.rootpath))
        self._projects = projects_of(config)
        self._is_asked_for = bool(given.cassette_record or given.cassette_replay)
        self._with_cassette_tests: set[Path] = set()
        self._project: Project | None = None
        self._held: dict[Project, Callable[[], None]] = {}
        self.options = self._run.resolve({})
        self._outside = Outside(self.options)

    def note_cassette_test(self, project: Project) -> None:
        if project.root not in self._with_cassette_tests:
            self._with_cassette_tests.add(project.root)
            self._project = None
            self.follow(project)

    def follow(self, project: Project, *, keeps_others: bool = False) -> None:
        if project == self._project:
            return
        self._project = project
        try:
            run = configuration.for_project(self._run, project)
        except OptionError as error:
            raise pytest.UsageError(str(error)) from None
        self._outside.options = options = run.resolve({})
        is_used = (
            self._is_asked_for or project.root in self._with_cassette_tests or self._projects.is_used(project)
        )
        self._guard(is_on=is_used and options.is_offline and options.unmarked == "fail" and not run.disabled)
        if self.options.is_offline and not keeps_others:
            for other in self._held.keys() - {project}:
                self._held.pop(other)()
        if options.placeholders == "run" and not run.disabled and project not in self._held:
            self._held[project] = placeholders.for_the_run(run, project.root / naming.FOLDER)

    def _guard(self, *, is_on: bool) -> None:
        if is_on and self._outside not in ownership.outside:
            ownership.outside.append(self._outside)
        elif not is_on and self._outside in ownership.outside:
            ownership.outside.remove(self._outside)

    def close(self, *, is_outermost: bool) -> None:
        for undo in self._held.values():
            undo()
        if is_outermost and self._outside in ownership.outside:
            atexit.register(hooks.install)
            atexit.register(ownership.outside.append, self._outside)
        self._guard(is_on=False)

    def _fail_on_miss(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        """A refused call fails the test, even if the app caught the exception."""
        if misses := self._outside.misses:
            report.outcome, report.longrepr = "failed", app_frames.message(misses[0])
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
        self.follow(self._projects.of_node(item))
        allowed = ("live",) if self._outside.options.vcr_marker else ("live", "vcr")
        self._outside.is_allowed = any(marker.name in allowed for marker in item.iter_markers())
        try:
            return (yield)
        finally:
            self._outside.is_allowed = False


def watch(config: pytest.Config, arguments: object) -> UnmarkedGuard:
    """Patch the clients for the rest of the run, and in a replay refuse calls outside cassettes."""
    guard: UnmarkedGuard | None = config.pluginmanager.get_plugin(GUARD)
    if guard:
        return guard
    config.pluginmanager.register(guard := UnmarkedGuard(config, arguments), GUARD)
    if is_outermost := hooks.install():  # not inside another pytest run
        config.add_cleanup(hooks.uninstall)
        # Exit handlers run last first, so those that the run registers are between this and `close`'s.
        atexit.register(ownership.outside.clear)
    ca_store.runs.append(options := guard.options)
    config.add_cleanup(partial(ca_store.runs.remove, options))
    config.add_cleanup(partial(guard.close, is_outermost=is_outermost))
    projects = projects_of(config)
    guard.follow(projects.of_node(projects.node) if projects.node else projects.of_folder(config.rootpath))
    return guard
