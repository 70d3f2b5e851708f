"""`pytest --cassette-prune`: noting what a run collects and opens, then removing the orphans.

Under xdist the workers take the notes, and the controller removes the files. After an incomplete run nothing
is removed. Collection cannot see a test that only another machine defines, so a removed file goes to the
user's cache folder.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from cuemark import portable
from cuemark.errors import OptionError
from cuemark.plugin.detection import uses_cassette
from cuemark.plugin.files import naming
from cuemark.plugin.files.orphans import FileVerdict, OrphanFinder, RunFacts, is_open_ended
from cuemark.plugin.fixtures.shared import XUNIT
from cuemark.storage import disk
from cuemark.wire.text import printable

if TYPE_CHECKING:
    from cuemark.plugin.suite import Suite
    from cuemark.session.call_log import CallLog

_OUTPUT = "cuemark-prune"
_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


def _registered_fixtures(session: pytest.Session) -> set[str]:
    """The names of all fixtures. pytest has no public list of them. Tested with 8.2 and 9.2."""
    manager: Any = session._fixturemanager
    if hasattr(manager, "_arg2fixturedefs"):
        return set(manager._arg2fixturedefs)
    return {definition.argname for definition in manager._get_all_fixture_defs()}


class Trash:
    """Where removed cassettes go. Each run has its own folder, so that no file overwrites another."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def folder(self) -> Path:
        parent = disk.cache_folder() / "pruned"
        parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{self._root.name}-{date.today()}-", dir=parent))

    def take(self, path: Path) -> None:
        target = self.folder / path.relative_to(self._root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
        with suppress(OSError):  # at the first folder that is not empty
            for folder in path.parents:
                if folder == self._root / naming.FOLDER:
                    break
                folder.rmdir()


class Pruner:
    def __init__(self, config: pytest.Config, suite: Suite) -> None:
        self._config, self._suite = config, suite
        self._facts = RunFacts()
        self._items: list[pytest.Item] = []
        self._partial: set[str] = set()  # modules with a part that was not collected
        self._lines: list[str] = []
        suite.on_finish.append(self._note_opened)

    def _relative(self, path: Path) -> str:
        return portable.relative(path, self._suite.root)

    def _name(self, item: pytest.Item) -> str:
        return f"{self._relative(item.path)}::{naming.name_of(item)}"

    def _note_opened(self, owner: str, cassette: CallLog) -> None:
        self._facts.opened.add(self._relative(cassette.path))
        self._facts.missed.update(miss.key for miss in cassette.misses if miss.key)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.failed:
            self._facts.troubles.add("there were errors in collection")
        source = self._relative(collector.path)
        if not report.passed:
            self._partial.add(source)
        elif isinstance(collector, pytest.File | pytest.Directory):
            self._facts.collected.add(source)
            self._facts.roots.add(self._relative(self._suite.projects.of_node(collector).root))
            if type(collector) is pytest.Module:
                self._facts.defined.update(f"{source}::{name}" for name in dir(collector.obj))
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

    def _note_collection(self, session: pytest.Session) -> None:
        facts = self._facts
        for fixture in _registered_fixtures(session):
            facts.fixtures.add(xunit[1] if (xunit := XUNIT.match(fixture)) else fixture)
        for item in self._items:
            name = self._name(item)
            try:
                facts.tests[name] = self._relative(self._suite.path_of(item))
            except OptionError:
                facts.troubles.add(f"the pytest marker of {name} is wrong")
                continue
            if uses_cassette(item) or item.get_closest_marker("vcr"):
                facts.marked.add(name)
            if is_open_ended(item):
                facts.open_ended.add(name.partition("[")[0])
            facts.roots.add(self._relative(self._suite.project_of(item).root))
            facts.fixtures.update(getattr(item, "fixturenames", ()))
        facts.collected -= self._partial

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
            self._note_collection(session)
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
            self._act(list(self._verdicts()))

    def _verdicts(self) -> Iterator[tuple[Trash, FileVerdict]]:
        """Each project is judged as in a run of its own."""
        here = self._suite.root
        for root in sorted({here, *(Path(os.path.abspath(here / one)) for one in self._facts.roots)}):
            trash = Trash(root)
            finder = OrphanFinder(self._facts.seen_from(root, here), self._config, root, self._scope())
            yield from ((trash, verdict) for verdict in finder.verdicts())

    def _act(self, verdicts: list[tuple[Trash, FileVerdict]]) -> None:
        removing, count = self._config.option.cassette_prune == "delete", 0
        filled: dict[Path, None] = {}
        for trash, verdict in verdicts:
            action, reason = "Kept", verdict.reason
            if verdict.is_orphan:
                try:
                    if removing:
                        trash.take(verdict.path)
                        filled[trash.folder] = None
                    action, count = "Removed" if removing else "Unowned", count + 1
                except OSError as error:
                    reason = f"it cannot be moved ({error.strerror})"
            self._lines.append(f"{action} {self._relative(verdict.path)}: {reason}.")
        kept = f", {len(verdicts) - count} kept in doubt" if len(verdicts) > count else ""
        self._lines.append(f"{count} {'removed' if removing else 'unowned'}{kept}")
        self._lines += [f"To restore a file, copy it back from {folder}" for folder in filled]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("cassette prune")
        for line in self._lines:
            terminalreporter.write_line(printable(line))
