"""Which cassettes no test owns.

A file is an orphan only on evidence that its owner is gone. That a test did not run is never such
evidence. Where something else could still read the file, it is kept, with the reason.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

from cuemark.errors import CassetteError
from cuemark.fileformat.contents import StoredCalls
from cuemark.foreign import reading
from cuemark.plugin import naming
from cuemark.plugin.project_files import Project

# The functions for which pytest makes each of these fixtures.
_XUNIT = {
    "setup_module": ["setup_module", "teardown_module", "setUpModule", "tearDownModule"],
    "setup_class": ["setup_class", "teardown_class"],
    "setUpClass": ["setUpClass", "tearDownClass"],
}
_HASH = re.compile(r"-[0-9a-f]{8}$")
_CASE_HOOK = "def pytest_generate_tests"
_IDLE = "its test did not use it, but a hook may give it the marker in another run"


@dataclass
class Facts:
    """What a run saw. Paths are relative to pytest's root, and a test is `file::Class.name[id]`."""

    modules: set[str] = field(default_factory=set)  # collected to their last test
    tests: dict[str, str] = field(default_factory=dict)  # with the cassette that each would use
    marked: set[str] = field(default_factory=set)  # the tests with a marker or a fixture of a recorder
    parameters: dict[str, list[str]] = field(default_factory=dict)  # of each test function
    started: set[str] = field(default_factory=set)  # with cassettes on, as is `passed`
    passed: set[str] = field(default_factory=set)
    opened: set[str] = field(default_factory=set)
    missed: set[str] = field(default_factory=set)  # keys
    troubles: set[str] = field(default_factory=set)  # why nothing can be judged

    def export(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, set) else value for name, value in vars(self).items()}

    def merge(self, exported: dict[str, Any]) -> None:
        for part in fields(self):
            getattr(self, part.name).update(exported[part.name])


@dataclass(frozen=True, slots=True)
class Verdict:
    path: Path
    is_orphan: bool
    reason: str


def _unless_renamed(path: Path, reason: str, heirs: Iterable[str]) -> Verdict:
    if heir := next(iter(heirs), None):
        return Verdict(path, False, f"it may be for {heir}, which has no recording and did not pass")
    return Verdict(path, True, reason)


class Judge:
    """`scope` is the files and folders that pytest was asked to collect; `ini` gives its settings."""

    def __init__(self, facts: Facts, root: Path, scope: Sequence[Path], ini: Callable[[str], Any]) -> None:
        self._facts, self._root, self._scope = facts, root, scope
        self._patterns, self._prefixes = ini("python_files"), ini("python_functions")
        self._folder = root / naming.FOLDER
        self._project = Project(root)

    def verdicts(self) -> Iterator[Verdict]:
        """One for each cassette in scope that this run saw no owner of."""
        facts = self._facts
        idle = facts.passed - facts.marked
        wanted = {path for test, path in facts.tests.items() if test not in idle}
        owned = {reading.identity(self._root / path) for path in wanted | facts.opened}
        unused = {reading.identity(self._root / facts.tests[test]) for test in idle & facts.tests.keys()}
        for parent, folders, names in os.walk(self._folder):
            folders.sort()
            for path in (Path(parent, name) for name in sorted(names) if name.endswith(".json")):
                if (identity := reading.identity(path)) not in owned and (verdict := self._judge(path)):
                    yield Verdict(path, False, _IDLE) if identity in unused else verdict

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._root)).as_posix()

    def _is_test_file(self, path: Path) -> bool:
        return any(fnmatch(path.name, pattern) or path.match(pattern) for pattern in self._patterns)

    def _in_scope(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._scope))

    @cached_property
    def _uncollected(self) -> list[Path]:
        files = filter(self._is_test_file, self._project.files)
        return [path for path in files if self._relative(path) not in self._facts.modules]

    @cached_property
    def _is_whole_suite(self) -> bool:
        return not any("cassette" in self._project.module(path).text for path in self._uncollected)

    @cached_property
    def _lacking(self) -> dict[str, Path]:
        """The tests that have no cassette and have not shown that they need none, with where it would be."""
        facts = self._facts
        paths = {test: self._root / facts.tests[test] for test in sorted(facts.marked - facts.passed)}
        return {test: path for test, path in paths.items() if not path.exists()}

    @cached_property
    def _lacking_names(self) -> set[str]:
        return {path.name for path in self._lacking.values()}

    @cached_property
    def _in_new_files(self) -> list[str]:
        return [test for test, path in self._lacking.items() if not path.parent.exists()]

    @cached_property
    def _case_hooks(self) -> list[Path]:
        return [path for path in self._project.files if _CASE_HOOK in self._project.module(path).text]

    @cached_property
    def _functions(self) -> dict[tuple[str, str], str]:
        """Each test function, by its module and the name that its cassettes start with."""
        found = {}
        for function in self._facts.parameters:
            module, _, name = function.partition("::")
            found[module, _HASH.sub("", naming.file_name(name).removesuffix(".json"))] = name
        return found

    @cached_property
    def _classes(self) -> set[tuple[str, str]]:
        return {
            (module, name) for (module, _), test in self._functions.items() for name in test.split(".")[:-1]
        }

    def _judge(self, path: Path) -> Verdict | None:
        place = self._root / path.parent.relative_to(self._folder)
        module = Path(f"{place}.py")
        is_modules = path.parent != self._folder and (
            self._is_test_file(module) or self._relative(module) in self._facts.modules
        )
        if is_modules and not self._in_scope(module):
            return None
        if is_modules and module.exists() and self._relative(module) not in self._facts.modules:
            return None  # ignored, skipped whole, or narrowed to some of its tests
        try:
            file = reading.read(path)
        except reading.NotACassette:
            return None
        except CassetteError:
            return Verdict(path, False, "it cannot be read")
        if not isinstance(file, StoredCalls):
            return None
        users = {str(test) for entry in file.entries for test in entry.get("tests", ())}
        if path.name.startswith(naming.FIXTURE_PREFIX) and not users:
            verdict = self._of_fixture(path) if is_modules or self._in_scope(place) else None
        elif users or not is_modules:
            verdict = self._of_named(path, users) if self._is_whole_suite else None
        else:
            verdict = self._of_test(path, module)
        if verdict and verdict.is_orphan and (doubt := self._doubt(path, file)):
            return Verdict(path, False, doubt)
        return verdict

    def _doubt(self, path: Path, file: StoredCalls) -> str:
        keys = (entry["key"] for entry in file.entries)
        if path.name in self._lacking_names or not self._facts.missed.isdisjoint(keys):
            return "a test without its recording seems to want it, as after a rename"
        if source := self._project.quoted.get(path.stem):
            return f"{self._relative(source)} names it"
        return ""

    def _of_test(self, path: Path, module: Path) -> Verdict:
        source = self._relative(module)
        start, has_id, _ = _HASH.sub("", path.stem).partition("[")
        if function := self._functions.get((source, start)):
            return self._of_case(path, module, function, bool(has_id))
        name = start.rpartition(".")[2]
        if not any(fnmatch(name, f"{prefix}*") for prefix in self._prefixes):
            return Verdict(path, False, "it is not named like a test, and does not say which tests use it")
        for other in self._uncollected:
            if name in self._project.module(other).words:
                return Verdict(path, False, f"its test may have moved to {self._relative(other)}")
        if not module.exists():
            if module.with_suffix("").exists() or any(module.parent.glob(f"{module.stem}.*")):
                return Verdict(path, False, f"it may belong to another file named like {source}")
            return _unless_renamed(path, f"{source} is gone", self._in_new_files)
        gone = next((name for name in start.split(".") if (source, name) not in self._classes), "")
        if gone in self._project.module(module).words or "import *" in self._project.module(module).text:
            return Verdict(path, False, f"{source} may still define {gone}, though it was not collected")
        heirs = (test for test in self._lacking if test.startswith(f"{source}::"))
        return _unless_renamed(path, "its test is gone", heirs)

    def _of_case(self, path: Path, module: Path, function: str, has_id: bool) -> Verdict:
        test = f"{self._relative(module)}::{function}"
        parameters = self._facts.parameters[test]
        if not has_id and not parameters:
            return Verdict(path, False, _IDLE)
        is_hooked = any(hook == module or not self._is_test_file(hook) for hook in self._case_hooks)
        if is_hooked or (has_id and not self._project.module(module).fixes_parameters(function, parameters)):
            return Verdict(path, False, "its test's cases are computed, so another run may have this one")
        heirs = (case for case in self._lacking if case.partition("[")[0] == test)
        return _unless_renamed(path, "its test no longer has this case", heirs)

    def _of_fixture(self, path: Path) -> Verdict | None:
        name = _HASH.sub("", path.stem).partition("[")[0].rpartition(".")[2]
        if name in self._project.quoted or not self._project.functions.isdisjoint(_XUNIT.get(name, [name])):
            return None
        # An installed plugin may define it.
        if any(name in self._project.module(source).words for source in self._project.files):
            return Verdict(path, False, f"the fixture {name} is still asked for")
        waiting = (self._root / self._facts.tests[test] for test in self._facts.marked - self._facts.started)
        if any(cassette.is_relative_to(path.parent) for cassette in waiting):
            return Verdict(path, False, "its fixture may be renamed, and not all tests near it ran")
        return Verdict(path, True, "its fixture is gone")

    def _is_done_with(self, user: str) -> bool:
        """Whether a test that a cassette lists is gone, or has passed without it."""
        source, _, name = user.partition("::")
        function, bracket, case = name.partition("[")
        test = f"{source}::{function.replace('::', '.')}{bracket}{case}"
        if test in self._facts.tests:
            return test in self._facts.passed
        module = self._root / source
        if not module.exists():
            return bool(name)
        gone = re.split(r"::|\.|@", function)[-1] not in self._project.module(module).words
        return source in self._facts.modules and gone

    def _of_named(self, path: Path, users: set[str]) -> Verdict | None:
        """A shared cassette, or one that `use_cassette` opens."""
        if path.stem in self._project.quoted:
            return None
        if not users:
            return Verdict(path, False, "it does not say which tests use it")
        if not all(map(self._is_done_with, users)):
            return Verdict(path, False, "a test that used it did not run, or did not pass")
        return Verdict(path, True, "no test uses it any more")
