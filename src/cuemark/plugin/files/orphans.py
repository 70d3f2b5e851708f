"""Which cassettes no test owns, judged by what pytest collected and ran.

A file is an orphan only if collection shows that its owner is gone. That a test did not run is never
such evidence. Where something else could still want the file, it is kept, with the reason.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from cuemark import portable
from cuemark.errors import CallSkipped, CassetteError
from cuemark.plugin.files import naming
from cuemark.plugin.files.ownership import NamedFor, Ownership
from cuemark.secrets import parameter_ids
from cuemark.storage.fileformat.contents import StoredCalls
from cuemark.storage.importers import reading

_IDLE = "its test did not use it, but a hook may give it a cassette in another run"
# The `pytest_generate_tests` hooks of these packages apply to every test, and follow only its source.
_STEADY_HOOKS = ("_pytest.", "anyio.", "pytest_asyncio.")

Exported = dict[str, list[str] | dict[str, str]]


@dataclass
class RunFacts:
    """What a run saw. Paths are relative to pytest's root, and a test is `file::Class.name[id]`."""

    collected: set[str] = field(default_factory=set)  # folders, and files that were collected whole
    tests: dict[str, str] = field(default_factory=dict)  # with the cassette that each would use
    marked: set[str] = field(default_factory=set)  # the tests with a marker or a fixture of a recorder
    open_ended: set[str] = field(default_factory=set)  # the functions that may have other cases elsewhere
    defined: set[str] = field(default_factory=set)  # `file::name` of all that each module holds
    fixtures: set[str] = field(default_factory=set)  # registered or asked for
    started: set[str] = field(default_factory=set)  # with cassettes on, as is `passed`
    passed: set[str] = field(default_factory=set)
    opened: set[str] = field(default_factory=set)
    missed: set[str] = field(default_factory=set)  # keys
    troubles: set[str] = field(default_factory=set)  # why nothing can be judged
    roots: set[str] = field(default_factory=set)  # of the projects that were collected

    def seen_from(self, root: Path, pytests_root: Path) -> RunFacts:
        """With paths relative to a project's root, and without the tests of other projects."""
        if root == pytests_root:
            return self

        def moved(name: str) -> str:
            path, colons, rest = name.partition("::")
            return portable.relative(pytests_root / path, root) + colons + rest

        tests = {moved(test): moved(path) for test, path in self.tests.items()}
        tests = {test: path for test, path in tests.items() if not test[:3] == path[:3] == "../"}
        names = ("collected", "marked", "open_ended", "defined", "started", "passed", "opened")
        sets: dict[str, Any] = {name: set(map(moved, getattr(self, name))) for name in names}
        sets["marked"] &= tests.keys()
        return replace(self, tests=tests, **sets)

    def export(self) -> Exported:
        return {name: list(value) if isinstance(value, set) else value for name, value in vars(self).items()}

    def merge(self, exported: Exported) -> None:
        for name, value in exported.items():
            getattr(self, name).update(value)


@dataclass(frozen=True, slots=True)
class FileVerdict:
    path: Path
    is_orphan: bool
    reason: str


def is_open_ended(item: pytest.Item) -> bool:
    """Whether a flag or another machine may well give this test's function other cases."""
    hooks = item.ihook.pytest_generate_tests.get_hookimpls()
    return (
        any(not hook.function.__module__.startswith(_STEADY_HOOKS) for hook in hooks)
        or any(hasattr(getattr(item, part, None), "pytest_generate_tests") for part in ("module", "cls"))
        or any("empty parameter set" in str(mark.kwargs.get("reason")) for mark in item.own_markers)
    )


def _has_namesake(module: Path) -> bool:
    """Whether a folder or a file with another suffix has the name of this test file, which is gone."""
    return module.with_suffix("").exists() or any(module.parent.glob(f"{module.stem}.*"))


def _unless_renamed(path: Path, reason: str, successors: Iterable[str]) -> FileVerdict:
    if successor := next(iter(successors), None):
        return FileVerdict(path, False, f"it may be for {successor}, which has no recording and did not pass")
    return FileVerdict(path, True, reason)


class OrphanFinder:
    """`scope` is the files and folders that pytest was asked to collect."""

    def __init__(self, facts: RunFacts, config: pytest.Config, root: Path, scope: Sequence[Path]) -> None:
        self._facts, self._config, self._root, self._scope = facts, config, root, scope
        self._folder = self._root / naming.FOLDER
        self._ownership = Ownership(config, root, ((test, root / path) for test, path in facts.tests.items()))

    def verdicts(self) -> Iterator[FileVerdict]:
        """One for each cassette in scope that this run saw no owner of."""
        facts = self._facts
        idle = facts.passed - facts.marked
        opened = {portable.identity(self._root / path) for path in facts.opened}
        for parent, folders, names in os.walk(self._folder):
            folders.sort()
            for path in (Path(parent, name) for name in sorted(names) if name.endswith(".json")):
                owners = self._ownership.owners_of(path)
                if (
                    owners <= idle
                    and portable.identity(path) not in opened
                    and (verdict := self._judge(path))
                ):
                    yield FileVerdict(path, False, _IDLE) if owners else verdict

    def _relative(self, path: Path) -> str:
        return portable.relative(path, self._root)

    def _in_scope(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._scope))

    @cached_property
    def _left_out(self) -> list[Path]:
        """The suite's test files that pytest was not asked to collect whole."""
        found: list[Path] = []
        skipped = self._config.getini("norecursedirs")
        for parent, folders, names in os.walk(self._root):
            if self._in_scope(Path(parent)) or "pyvenv.cfg" in names or "conda-meta" in folders:
                folders.clear()
                continue
            folders[:] = [name for name in folders if not any(fnmatch(name, each) for each in skipped)]
            found += [path for name in names if self._ownership.is_test_file(path := Path(parent, name))]
        places = (self._root == self._config.rootpath and self._config.getini("testpaths")) or ["."]
        suite = [Path(os.path.abspath(self._root / place)) for place in places]
        return sorted(
            path
            for path in found
            if not self._in_scope(path)
            and any(fnmatch(str(part), str(place)) for part in (path, *path.parents) for place in suite)
        )

    @cached_property
    def _unproven(self) -> dict[str, Path]:
        """The tests that have no cassette and have not shown that they need none, with where it would be."""
        facts = self._facts
        paths = {test: self._root / facts.tests[test] for test in sorted(facts.tests.keys() - facts.passed)}
        return {test: path for test, path in paths.items() if not path.exists()}

    @cached_property
    def _lacking(self) -> dict[str, Path]:
        """Those of them that use a recorder. Any may be the new name of a test that seems gone."""
        return {test: path for test, path in self._unproven.items() if test in self._facts.marked}

    def _judge(self, path: Path) -> FileVerdict | None:
        place = self._root / path.parent.relative_to(self._folder)
        owner = self._ownership.named_for(path)
        module = owner.module
        is_modules = path.parent != self._folder and (
            self._ownership.is_test_file(module) or self._relative(module) in self._facts.collected
        )
        if is_modules and not self._was_seen(module):
            return None
        try:
            with warnings.catch_warnings(action="ignore", category=CallSkipped):
                file = reading.read(path)
        except reading.NotACassette:
            return None
        except CassetteError:
            return FileVerdict(path, False, "it cannot be read")
        if not isinstance(file, StoredCalls):
            return None
        verdict: FileVerdict | None
        users = {str(test) for entry in file.entries for test in entry.get("tests", ())}
        if owner.is_fixture and not users:
            if is_modules and self._has_lost_owner(owner):
                verdict = self._of_gone_owner(path, module)
            else:
                verdict = self._of_fixture(path, owner) if is_modules or self._was_seen(place) else None
        elif users or not is_modules:
            verdict = None if self._left_out else self._of_named(path, users)
        else:
            verdict = self._of_test(path, owner)
        if verdict and verdict.is_orphan and not users and naming.is_for_outsider(path.parent):
            return FileVerdict(path, False, "its owner is outside this project")
        if verdict and verdict.is_orphan and self._seems_wanted(path, file):
            return FileVerdict(
                path, False, "a test without its recording seems to want it, as after a rename"
            )
        return verdict

    def _was_seen(self, place: Path) -> bool:
        """Whether a file or folder in scope is gone or was collected, and so not ignored or skipped whole."""
        is_collected = self._relative(place) in self._facts.collected
        return self._in_scope(place) and (is_collected or not place.exists())

    def _seems_wanted(self, path: Path, file: StoredCalls) -> bool:
        is_missed = any(entry["key"] in self._facts.missed for entry in file.entries)
        return is_missed or any(path.name == wanted.name for wanted in self._lacking.values())

    def _has_lost_owner(self, fixture: NamedFor) -> bool:
        """Whether the module or the class that a fixture's cassette is named for is gone."""
        name = f"{self._relative(fixture.module)}::{fixture.classes.partition('.')[0]}"
        return not fixture.module.exists() or bool(fixture.classes and name not in self._facts.defined)

    @cached_property
    def _moved_to(self) -> Path | None:
        """A test file that this run left out, and that has no cassettes yet."""
        return next((one for one in self._left_out if not naming.folder_of(self._root, one).exists()), None)

    def _of_gone_owner(self, path: Path, module: Path) -> FileVerdict:
        source = self._relative(module)
        if other := self._moved_to:
            moved = f"its test may have moved to {self._relative(other)}, which this run left out"
            return FileVerdict(path, False, moved)
        if module.exists():
            successors = (test for test in self._lacking if test.startswith(f"{source}::"))
            return _unless_renamed(path, "its class is gone", successors)
        if _has_namesake(module):
            return FileVerdict(path, False, f"it may belong to another file named like {source}")
        successors = (test for test, wanted in self._lacking.items() if not wanted.parent.exists())
        return _unless_renamed(path, f"{source} is gone", successors)

    def _of_test(self, path: Path, test: NamedFor) -> FileVerdict:
        module, source = test.module, self._relative(test.module)
        if function := self._ownership.collected_function(test):
            return self._of_case(path, function, has_id="[" in path.name)
        if not self._ownership.is_test_name(test):
            return FileVerdict(
                path, False, "it is not named like a test, and does not say which tests use it"
            )
        if not module.exists() or self._moved_to:
            return self._of_gone_owner(path, module)
        outermost = test.name.partition(".")[0]
        owner = f"{source}::{outermost}"
        has_tests = any(other.startswith(f"{owner}.") for other in self._facts.tests)
        if owner in self._facts.defined and not has_tests:
            return FileVerdict(
                path, False, f"{source} still defines {outermost}, though it was not collected"
            )
        successors = (other for other in self._lacking if other.startswith(f"{source}::"))
        return _unless_renamed(path, "its test is gone", successors)

    def _of_case(self, path: Path, function: str, *, has_id: bool) -> FileVerdict:
        if not has_id and function in self._facts.tests:
            return FileVerdict(path, False, _IDLE)
        if function in self._facts.open_ended:
            return FileVerdict(path, False, "its test's cases are computed, so another run may have this one")
        successors = (case for case in self._lacking if case.partition("[")[0] == function)
        return _unless_renamed(path, "its test no longer has this case", successors)

    def _of_fixture(self, path: Path, fixture: NamedFor) -> FileVerdict | None:
        if fixture.function in self._facts.fixtures:
            return None
        waiting = (self._root / self._facts.tests[test] for test in self._facts.marked - self._facts.started)
        if any(cassette.is_relative_to(path.parent) for cassette in waiting):
            return FileVerdict(path, False, "its fixture may be renamed, and not all tests near it ran")
        return FileVerdict(path, True, "its fixture is gone")

    @cached_property
    def _by_hidden_name(self) -> dict[str, str]:
        return {parameter_ids.hidden(test): test for test in self._facts.tests}

    def _is_done_with(self, user: str) -> bool:
        """Whether a test that a cassette lists is gone, or has passed without it."""
        source, _, name = user.partition("::")
        function, bracket, case = name.partition("[")
        function = f"{source}::{function.replace('::', '.').partition('@')[0]}"  # xdist appends `@group`
        case = re.sub(r"\]@[^\]]*$", "]", case)
        test = f"{function}{bracket}{case}"
        if f"/{self._root.name}/" in f"/{source}" and not (self._root / source).exists():
            # A run from above the package listed it.
            test = f"/{test}".partition(f"/{self._root.name}/")[2]
        if (test := self._by_hidden_name.get(test, test)) in self._facts.tests:
            return test in self._facts.passed
        return bool(name) and function not in self._facts.open_ended and self._was_seen(self._root / source)

    def _of_named(self, path: Path, users: set[str]) -> FileVerdict:
        """A shared cassette, or one that `use_cassette` opens, which any test may do as it runs."""
        if not users:
            return FileVerdict(path, False, "it does not say which tests use it")
        if not all(map(self._is_done_with, users)):
            return FileVerdict(path, False, "a test that used it did not run, or did not pass")
        sources = {user.partition("::")[0] for user in users}
        started = self._facts.started
        successors = (
            test for test in self._unproven if test not in started or test.partition("::")[0] in sources
        )
        return _unless_renamed(path, "no test uses it any more", successors)
