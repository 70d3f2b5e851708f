"""`pytest --cassette-prune`: noting what a run collects and opens, then removing the orphans.

xdist's workers do the noting and its controller the removing. If any part of the picture is
missing, nothing is removed.
"""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from cuemark.engine.cassette import Cassette
from cuemark.errors import OptionError
from cuemark.plugin import naming
from cuemark.plugin.marking import uses_cassette
from cuemark.plugin.orphans import Facts, Judge, Verdict
from cuemark.wire.text import printable

if TYPE_CHECKING:
    from cuemark.plugin.runner import Runner

_OUTPUT = "cuemark-prune"
_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class Pruner:
    def __init__(self, config: pytest.Config, runner: Runner) -> None:
        self._config, self._runner = config, runner
        self._facts = Facts()
        self._items: list[pytest.Item] = []
        self._partial: set[str] = set()  # modules with a part that was not collected
        self._lines: list[str] = []
        runner.on_finish.append(self._note_opened)

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._runner.root)).as_posix()

    def _name(self, item: pytest.Item) -> str:
        return f"{self._relative(item.path)}::{naming.name_of(item)}"

    def _note_opened(self, owner: str, cassette: Cassette) -> None:
        self._facts.opened.add(self._relative(cassette.path))
        self._facts.missed.update(miss.key for miss in cassette.misses if miss.key)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed:
            self._facts.troubles.add("there were errors in collection")
        if not report.passed:
            self._partial.add(self._relative(collector.path))
        elif isinstance(collector, pytest.File):
            self._facts.modules.add(self._relative(collector.path))
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._config.option.no_cassettes or self._config.option.setuponly:
            return report  # such a run says nothing about which recordings a test needs
        self._facts.started.add(self._name(item))
        if not report.passed:
            self._facts.passed.discard(self._name(item))
        elif report.when == "call":
            self._facts.passed.add(self._name(item))
        return report

    def _scope(self) -> list[Path]:
        """The files and folders asked for. One that is narrowed to some tests is not among them."""
        here = self._config.invocation_params.dir
        return [Path(os.path.abspath(here / given)) for given in self._config.args if "::" not in given]

    def _note_items(self) -> None:
        facts, scope = self._facts, self._scope()
        for item in self._items:
            name = self._name(item)
            try:
                facts.tests[name] = self._relative(self._runner.path_of(item))
            except OptionError:
                facts.troubles.add(f"the marker of {name} is wrong")
                continue
            if uses_cassette(item) or item.get_closest_marker("vcr"):
                facts.marked.add(name)
            function = f"{self._relative(item.path)}::{naming.name_of(item).partition('[')[0]}"
            facts.parameters[function] = list(getattr(getattr(item, "callspec", None), "params", ()))
        root = self._runner.root
        facts.modules = {
            module
            for module in facts.modules - self._partial
            if any(map(Path(os.path.abspath(root / module)).is_relative_to, scope))
        }

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error or _OUTPUT not in getattr(node, "workeroutput", ()):
            self._facts.troubles.add("an xdist worker was lost")
        else:
            self._facts.merge(node.workeroutput[_OUTPUT])

    @pytest.hookimpl(trylast=True)  # after the last fixtures have closed their cassettes
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        config, facts = self._config, self._facts
        if self._items or not config.pluginmanager.has_plugin("dsession"):
            self._note_items()
        if hasattr(config, "workeroutput"):
            config.workeroutput[_OUTPUT] = facts.export()
            return
        if config.getoption("lf", False):
            facts.troubles.add("--lf hides tests")
        if not facts.troubles and (exitstatus not in _FINISHED or session.shouldfail):
            facts.troubles.add("the run was cut short")
        if facts.troubles:
            self._lines = [f"No cassette was pruned: {' and '.join(sorted(facts.troubles))}."]
        else:
            judge = Judge(facts, self._runner.root, self._scope(), config.getini)
            self._act(list(judge.verdicts()))

    def _act(self, verdicts: list[Verdict]) -> None:
        removing, count = self._config.option.cassette_prune == "delete", 0
        for verdict in verdicts:
            action, reason = "Kept", verdict.reason
            if verdict.is_orphan:
                try:
                    if removing:
                        self._remove(verdict.path)
                    action, count = "Removed" if removing else "Unowned", count + 1
                except OSError as error:
                    reason = f"it cannot be removed ({error.strerror})"
            self._lines.append(f"{action} {self._relative(verdict.path)}: {reason}.")
        kept = f", {len(verdicts) - count} kept in doubt" if len(verdicts) > count else ""
        self._lines.append(f"{count} {'removed' if removing else 'unowned'}{kept}")

    def _remove(self, path: Path) -> None:
        path.unlink()
        with suppress(OSError):  # at the first folder that is not empty
            for folder in path.parents:
                if folder == self._runner.root / naming.FOLDER:
                    break
                folder.rmdir()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("cassette prune")
        for line in self._lines:
            terminalreporter.write_line(printable(line))
