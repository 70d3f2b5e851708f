"""Which test owns which cassette, and whom a cassette that no test owns was named for.

Pruning and the search for a renamed test's cassette both start here. They differ in the proof that they
need before they call a file an orphan, since only pruning removes it.
"""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import pytest

from cuemark import portable
from cuemark.plugin.files import naming


class NamedFor(NamedTuple):
    """What a cassette's path says about its owner, which may not exist any more."""

    module: Path
    name: str  # of a test or a fixture, with its classes and without its parameters
    is_fixture: bool

    @property
    def classes(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def function(self) -> str:
        return self.name.rpartition(".")[2]


class Ownership:
    """`tests` has each test, as `file::Class.name[id]` under `root`, with the cassette that it uses."""

    def __init__(self, config: pytest.Config, root: Path, tests: Iterable[tuple[str, Path]]) -> None:
        self._config, self._root = config, root
        self._owners: dict[object, set[str]] = {}
        self._functions: dict[tuple[str, str], str] = {}  # by module and the start of their cassettes' names
        for test, path in tests:
            self._owners.setdefault(portable.identity(path), set()).add(test)
            function = test.partition("[")[0]
            module, _, name = function.partition("::")
            self._functions[module, naming.function_in(naming.file_name(name))] = function

    def owners_of(self, path: Path) -> set[str]:
        """The tests that would use this file, under any spelling of its path."""
        return self._owners.get(portable.identity(path), set())

    def named_for(self, path: Path) -> NamedFor:
        place = self._root / path.parent.relative_to(self._root / naming.FOLDER)
        name = naming.function_in(path.name)
        is_fixture = name.startswith(naming.FIXTURE_PREFIX)
        return NamedFor(Path(f"{place}.py"), name.removeprefix(naming.FIXTURE_PREFIX), is_fixture)

    def collected_function(self, owner: NamedFor) -> str | None:
        """The test function of that name, as `file::Class.name`, if pytest has collected any case of it."""
        name = naming.FIXTURE_PREFIX * owner.is_fixture + owner.name  # a doctest in fixture.py has the prefix
        return self._functions.get((portable.relative(owner.module, self._root), name))

    def is_test_file(self, path: Path) -> bool:
        return any(map(path.match, self._config.getini("python_files")))

    def is_test_name(self, owner: NamedFor) -> bool:
        return any(
            fnmatch(owner.function, f"{prefix}*") for prefix in self._config.getini("python_functions")
        )
