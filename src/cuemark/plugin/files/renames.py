"""The cassettes that renamed tests have left behind, and which test each belongs to now.

A test with no cassette copies the answers of the orphan that holds its calls. The orphan stays until it is
pruned, so a wrong guess loses nothing. A run of one test collects no others, so it reads their source.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pytest

from cuemark.errors import CassetteError
from cuemark.matching.misses.neighbours import likeness
from cuemark.plugin.files import naming
from cuemark.plugin.files.orphans import is_test_file, is_test_name
from cuemark.storage.file import CassetteFile
from cuemark.storage.importers.reading import identity


def _defined(node: ast.AST, prefix: str = "") -> Iterator[str]:
    """The names that a module's source gives, also under an `if`, as in `TestAgent.test_turns`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield prefix + child.name
            yield from _defined(child, f"{prefix}{child.name}.") if isinstance(child, ast.ClassDef) else ()
        elif isinstance(child, ast.alias):
            yield prefix + (child.asname or child.name)
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield prefix + child.id
        else:
            yield from _defined(child, prefix)


class Renames:
    """`wanted` has the cassette of every test that pytest has come across, and `heirs` those that it runs."""

    def __init__(
        self, config: pytest.Config, root: Path, wanted: Iterable[Path], heirs: Iterable[Path], began: float
    ) -> None:
        self._config, self._root = config, root
        self._wanted = set(wanted)
        self._functions = {(path.parent, naming.function_in(path.name)) for path in self._wanted}
        # Another xdist worker may have saved some of them already.
        self._heirs = [path for path in heirs if not path.exists() or path.stat().st_mtime > began]
        self._names: dict[Path, set[str]] = {}
        self._matches: dict[tuple[Path, ...], dict[Path, Path]] = {}

    def _defines(self, source: Path, name: str) -> bool:
        if source not in self._names:
            names = _defined(ast.parse(source.read_bytes()))
            self._names[source] = {naming.function_in(naming.file_name(one)) for one in names}
        return name in self._names[source]

    def _is_orphan(self, path: Path) -> bool:
        place = self._root / path.parent.relative_to(self._root / naming.FOLDER)
        source, name = Path(f"{place}.py"), naming.function_in(path.name)
        is_fixture = name.startswith(naming.FIXTURE_PREFIX)
        if not (is_fixture or is_test_name(name, self._config)) or not is_test_file(source, self._config):
            return False
        if not source.exists():
            return True
        if is_fixture:
            owner = name.removeprefix(naming.FIXTURE_PREFIX).rpartition(".")[0]
            return bool(owner) and not self._defines(source, owner)
        has_other_cases = (path.parent, name) in self._functions
        return has_other_cases or not self._defines(source, name)

    @cached_property
    def _orphans(self) -> list[CassetteFile]:
        owned, found = set(map(identity, self._wanted)), []
        for path in sorted((self._root / naming.FOLDER).glob("*/**/*.json")):
            with suppress(CassetteError, OSError, SyntaxError, ValueError):  # in doubt, it is not one
                if identity(path) not in owned and self._is_orphan(path):
                    file = CassetteFile(path)
                    found += [file] if len(file.own()) == file.stats.size else []  # it lists no tests
        return found

    def _matched(self, holders: tuple[Path, ...]) -> dict[Path, Path]:
        """One orphan for each new cassette, the most alike first. All workers get the same result."""
        if holders not in self._matches:
            pairs = [(heir, old) for heir in self._heirs for old in holders]
            matches, free = self._matches.setdefault(holders, {}), set(holders)
            for heir, old in sorted(pairs, key=lambda pair: likeness(*pair), reverse=True):
                if heir not in matches and old in free:
                    matches[heir] = old
                    free.remove(old)
        return self._matches[holders]

    def former(self, path: Path, fits: Callable[[CassetteFile], bool]) -> Path | None:
        """The orphan that most likely was the cassette `path`, of those that fit."""
        kin = path.name.startswith(naming.FIXTURE_PREFIX)
        holders = tuple(
            file.path
            for file in self._orphans
            if file.path.name.startswith(naming.FIXTURE_PREFIX) == kin and fits(file)
        )
        if len(holders) > 1 and (matched := self._matched(holders).get(path)):
            return matched
        return max(holders, key=lambda old: likeness(path, old), default=None)
