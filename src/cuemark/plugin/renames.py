"""The cassettes that renamed tests have left behind, and which test each belongs to now.

A test with no cassette reads the orphan that holds its calls, and saves them under its own name.
Orphans are removed only when the run ends, so the order of tests and of xdist workers does not matter.
Unlike pruning, this must judge in a run of a single test, so it also reads the tests' source.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, reduce
from pathlib import Path

import pytest

from cuemark.errors import CassetteError
from cuemark.foreign.reading import identity
from cuemark.masking import parameter_ids
from cuemark.matching.neighbours import likeness
from cuemark.plugin import naming
from cuemark.plugin.orphans import has_namesake, is_open_ended, is_test_file, is_test_name
from cuemark.plugin.pruned import Bin
from cuemark.store.file import CassetteFile

_MAKES_TESTS = re.compile(rb"import \*|\b(globals|locals|vars|setattr|exec)\(")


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


class _Module:
    """A test file that exists. `nodes` is what pytest has found in it, selected or not."""

    def __init__(self, path: Path, nodes: list[pytest.Item | pytest.Collector]) -> None:
        self._source = path.read_bytes()
        self._defined = {naming.function_in(naming.file_name(n)) for n in _defined(ast.parse(self._source))}
        self._imported = next((node.module for node in nodes if isinstance(node, pytest.Function)), None)
        self._cases: dict[str, list[pytest.Item]] = {}
        for node in nodes:
            if isinstance(node, pytest.Item):
                self._cases.setdefault(naming.function_in(naming.file_name(naming.name_of(node))), []).append(
                    node
                )

    def may_define(self, name: str) -> bool:
        if name in self._defined:
            return True
        if self._imported:
            return (
                reduce(lambda owner, part: getattr(owner, part, None), name.split("."), self._imported)
                is not None
            )
        return name.partition(".")[0] in self._defined or bool(_MAKES_TESTS.search(self._source))

    def may_own(self, file: str) -> bool:
        function = naming.function_in(file)
        if not (cases := self._cases.get(function)):
            return self.may_define(function)
        tests = [form for name in map(naming.name_of, cases) for form in (name, parameter_ids.hidden(name))]
        names = (naming.file_name(test, ambiguous=flag) for test in tests for flag in (False, True))
        return file.casefold() in map(str.casefold, names) or is_open_ended(cases[0])


class Renames:
    """`wanted` has the collected tests' cassettes, and `found` every node that pytest has come across."""

    def __init__(
        self,
        config: pytest.Config,
        wanted: list[Path],
        found: list[pytest.Item | pytest.Collector],
        began: float,
    ) -> None:
        self._config, self._wanted, self._found, self._began = config, wanted, found, began
        self._modules: dict[Path, _Module] = {}
        self._matches: dict[tuple[Path, ...], dict[Path, Path]] = {}

    @cached_property
    def _heirs(self) -> list[Path]:
        """The cassettes that collected tests lacked when the run began."""
        return [path for path in self._wanted if not path.exists() or path.stat().st_mtime > self._began]

    def _is_orphan(self, path: Path) -> bool:
        root = self._config.rootpath
        place = root / path.parent.relative_to(root / naming.FOLDER)
        source, name = Path(f"{place}.py"), naming.function_in(path.name)
        is_fixture = name.startswith(naming.FIXTURE_PREFIX)
        if not (is_fixture or is_test_name(name, self._config)) or not is_test_file(source, self._config):
            return False
        if not source.exists():
            return not has_namesake(source)
        if source not in self._modules:
            self._modules[source] = _Module(source, [one for one in self._found if one.path == source])
        if is_fixture:
            owner = name.removeprefix(naming.FIXTURE_PREFIX).rpartition(".")[0]
            return bool(owner) and not self._modules[source].may_define(owner)
        return not self._modules[source].may_own(path.name)

    @cached_property
    def _orphans(self) -> list[CassetteFile]:
        owned, found = set(map(identity, self._wanted)), []
        for path in sorted((self._config.rootpath / naming.FOLDER).glob("*/**/*.json")):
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

    def rivals(self) -> list[str] | None:
        """The cassettes that an orphan's other calls may be meant for. None if there is no telling."""
        is_narrowed = self._config.getoption("lf", False) or any("::" in one for one in self._config.args)
        return None if is_narrowed else list(map(str, self._heirs))


def remove_taken(root: Path, taken: dict[str, str], rivals: list[str] | None) -> Iterator[str]:
    """`taken` has the orphan that each new cassette read. Yields lines for the summary."""
    bin_, is_settled = Bin(root), rivals is not None and all(Path(one).exists() for one in rivals)
    for new, old in ((Path(new), Path(old)) for new, old in sorted(taken.items())):
        with suppress(CassetteError, OSError):
            if not new.exists() or not old.exists():
                continue
            before, after = (sorted(one.key for one in CassetteFile(path).own()) for path in (old, new))
            names = [path.relative_to(root).as_posix() for path in (old, new)]
            if {*before}.isdisjoint(after):
                continue
            if is_settled or (len(before) <= len(after) and {*before} <= {*after}):
                bin_.take(old)
                yield "Renamed {} to {}.".format(*names)
            else:
                yield "Kept {}: {} took only some of its calls.".format(*names)
