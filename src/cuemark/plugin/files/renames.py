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

from cuemark.errors import CassetteError
from cuemark.matching.misses.neighbours import likeness
from cuemark.plugin.files import naming
from cuemark.plugin.files.ownership import Ownership
from cuemark.storage.file_view import FileView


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
    """`in_use` has the cassettes of the tests of this run, which began at the time `began`."""

    def __init__(self, ownership: Ownership, root: Path, in_use: Iterable[Path], began: float) -> None:
        self._ownership, self._root = ownership, root
        # Another xdist worker may have saved some of them already.
        self._new = [path for path in in_use if not path.exists() or path.stat().st_mtime > began]
        self._names: dict[Path, set[str]] = {}
        self._matches: dict[tuple[Path, ...], dict[Path, Path]] = {}

    def _defines(self, source: Path, name: str) -> bool:
        if source not in self._names:
            names = _defined(ast.parse(source.read_bytes()))
            self._names[source] = {naming.function_in(naming.file_name(one)) for one in names}
        return name in self._names[source]

    def _is_orphan(self, path: Path) -> bool:
        ownership, owner = self._ownership, self._ownership.named_for(path)
        if ownership.owners_of(path) or not ownership.is_test_file(owner.module):
            return False
        if not owner.is_fixture and not ownership.is_test_name(owner):
            return False
        if not owner.module.exists():
            return True
        if owner.is_fixture:
            return bool(owner.classes) and not self._defines(owner.module, owner.classes)
        has_other_cases = bool(ownership.collected_function(owner))
        return has_other_cases or not self._defines(owner.module, owner.name)

    @cached_property
    def _orphans(self) -> list[FileView]:
        found = []
        for path in sorted((self._root / naming.FOLDER).glob("*/**/*.json")):
            with suppress(CassetteError, OSError, SyntaxError, ValueError):  # in doubt, it is not one
                if self._is_orphan(path):
                    file = FileView(path)
                    found += [file] if len(file.own()) == file.stats.size else []  # it lists no tests
        return found

    def _matched(self, holders: tuple[Path, ...]) -> dict[Path, Path]:
        """One orphan for each new cassette, the most alike first. All workers get the same result."""
        if holders not in self._matches:
            pairs = [(new, old) for new in self._new for old in holders]
            matches, free = self._matches.setdefault(holders, {}), set(holders)
            for new, old in sorted(pairs, key=lambda pair: likeness(*pair), reverse=True):
                if new not in matches and old in free:
                    matches[new] = old
                    free.remove(old)
        return self._matches[holders]

    def former(self, path: Path, fits: Callable[[FileView], bool]) -> Path | None:
        """The orphan that most likely was the cassette `path`, of those that fit."""
        is_fixture = path.name.startswith(naming.FIXTURE_PREFIX)
        holders = tuple(
            file.path
            for file in self._orphans
            if file.path.name.startswith(naming.FIXTURE_PREFIX) == is_fixture and fits(file)
        )
        if len(holders) > 1 and (matched := self._matched(holders).get(path)):
            return matched
        return max(holders, key=lambda old: likeness(path, old), default=None)
