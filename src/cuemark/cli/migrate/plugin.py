"""The pytest plugin of the runs that `cuemark migrate` makes. Each process writes its notes as it ends."""

from __future__ import annotations

import json
import os
import pickle
import sys
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from cuemark.cli.migrate import runs
from cuemark.cli.migrate.runs import COLLECTION, MovedTest, RunNotes, RunOptions
from cuemark.llm.credential_variables import is_api_key
from cuemark.patching import Patches
from cuemark.plugin.files import naming


class Outcomes:
    """How each test ends, and which files the suite needs."""

    def __init__(self, root: Path, folder: Path) -> None:
        self._folder = folder
        self.notes = RunNotes(root, {COLLECTION: MovedTest(root, "", "")})
        self.test = self.notes.tests[COLLECTION]
        self._is_listing = False  # pytest looks at every file of a folder
        sys.addaudithook(self._note_open)
        Patches().wrap(os, "stat", self._stat)
        self._children = folder / f"{os.getpid()}.children"
        self._children.touch()
        self._read_bytes = 0
        sys.audit("cuemark.migrate.children", str(self._children))  # for offline/sitecustomize.py

    def _touch(self, path: object) -> None:
        if isinstance(path, str | Path):
            self.notes.touched.add(runs.absolute(path))

    def _note_open(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._touch(arguments[0])

    def _stat(self, original: Any, module: None, args: Any, kwargs: Any) -> Any:
        if args and not self._is_listing:
            self._touch(args[0])
        return original(*args, **kwargs)

    def _note_children(self) -> None:
        """What child processes have logged since the last time counts for the running test."""
        with self._children.open("rb") as log:
            log.seek(self._read_bytes)
            lines = log.read().split(b"\n")[:-1]
        for line in lines:
            self._read_bytes += len(line) + 1
            kind, name = json.loads(line)
            if kind != "variable":
                self._touch(name)
            elif is_api_key(name):
                self.test.child_asks = True
                os.environ.get(name)  # so that `KeyWatch` sees it
            if kind == "cassette":
                self.test.child_files.add(Path(name))

    def pytest_collection_finish(self) -> None:
        self._note_children()

    def write(self) -> None:
        (self._folder / f"{os.getpid()}{runs.SUFFIX}").write_bytes(pickle.dumps(self.notes))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        before, self._is_listing = self._is_listing, isinstance(collector, pytest.Directory | pytest.Session)
        try:
            return (yield)
        finally:
            self._is_listing = before

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.test.why += f"{report.nodeid}: {report.longreprtext.splitlines()[-1].lstrip('E ')}\n"

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.notes.tests[naming.user_of(item)] = MovedTest(item.path, item.nodeid, item.name)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self.test = self.notes.tests.setdefault(
            naming.user_of(item), MovedTest(item.path, item.nodeid, item.name)
        )
        try:
            return (yield)
        finally:
            self.test = self.notes.tests[COLLECTION]
            with open(self._folder / runs.PROGRESS, "a") as progress:
                print(len(item.session.items), file=progress)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = self.test
        if test is self.notes.tests[COLLECTION]:  # xdist's controller
            return
        self._note_children()
        if report.when == "setup":
            test.outcome, test.why = "not run", ""
        if test.outcome == "failed":
            return
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            test.outcome, test.why = "failed", crash.message if crash else report.longreprtext
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "It failed as expected."
            test.outcome, test.why = "skipped", reason
        elif report.passed and report.when == "call":
            test.outcome = "passed"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    folder = Path(os.environ[runs.FOLDER])
    options: RunOptions = pickle.loads((folder / runs.OPTIONS).read_bytes())
    outcomes = Outcomes(early_config.rootpath, folder)
    early_config.pluginmanager.register(outcomes)
    early_config.add_cleanup(outcomes.write)
    if options.is_on_vcrpy:
        from cuemark.cli.migrate.keys import KeyWatch
        from cuemark.cli.migrate.on_vcrpy import VcrWatch

        running = partial(getattr, outcomes, "test")
        keys = KeyWatch(running, outcomes.notes.secrets, options.placeholders)
        early_config.pluginmanager.register(keys)
        early_config.pluginmanager.register(VcrWatch(outcomes.notes, running, keys, options.as_is))
    try:
        return (yield)
    except Exception as error:
        outcomes.test.why = f"{error}\n"
        raise
