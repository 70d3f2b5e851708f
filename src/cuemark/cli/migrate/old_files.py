"""Which of vcrpy's files a moved suite no longer needs. In doubt, a file is needed."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cuemark.cli.migrate.runs import MovedTest, RunNotes


def _function(name: str) -> str:
    return name.partition("[")[0]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower())) - {"test"}


def _test_files(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not re.match(r"\.|(node_modules|site-packages)$", name)]
        yield from (Path(folder, name) for name in names if re.fullmatch(r"test_.*\.py|.*_test\.py", name))


def _split(text: str, functions: set[str]) -> tuple[str, str]:
    """The source of these functions, with their decorators, and the rest of a module."""
    lines, inside = text.split("\n"), set[int]()
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)) if functions else ():
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name in functions:
                start = min(part.lineno for part in (node, *node.decorator_list))
                inside.update(range(start - 1, node.end_lineno or start))
    rest = (line for at, line in enumerate(lines) if at not in inside)
    return "\n".join(lines[at] for at in sorted(inside)), "\n".join(rest)


class _LeftOut:
    """The tests that have not passed on both. Only running a test tells which files it reads."""

    def __init__(self, before: RunNotes, moved: set[str]) -> None:
        self._root = before.root
        tests = [test for name, test in before.tests.items() if name not in moved]
        self._read = {path for test in tests if test.name for path in test.old_files}
        self._read |= {path for test in before.tests.values() for path in test.child_files}
        self._unrun = [test for test in tests if test.name and not test.cassette and not test.old_files]
        known: dict[Path, set[str]] = {source: set() for source in _test_files(before.root)}
        for test in filter(lambda test: test.source.is_file(), before.tests.values()):
            known.setdefault(test.source, set()).add(_function(test.name))
        for test in self._unrun:
            known.get(test.source, set()).discard(_function(test.name))
        # Of each module with tests that were skipped, deselected or not even collected:
        self._ran: dict[Path, str] = {}
        self._rest: dict[Path, str] = {}
        with_unrun = {test.source for test in self._unrun}
        for source, functions in known.items():
            ran, rest = _split(source.read_text("utf-8", "replace"), functions)
            if source in with_unrun or "def test" in rest:
                self._ran[source], self._rest[source] = ran, rest

    def may_own(self, path: Path, reader: MovedTest) -> bool:
        stem = re.escape(_function(path.stem).rpartition(".")[2])
        quoted = rf"""["'/]{stem}(\.\w+)?["']"""
        for module, text in self._rest.items():
            # A folder that is named after a module is not another's.
            may_reach = module == reader.source or reader.source.stem not in path.parts
            names_folder = re.search(rf"""["'/]{re.escape(reader.source.stem)}["'/]""", text)
            if (may_reach or names_folder) and re.search(quoted, text):
                return True
            if may_reach and module != reader.source and re.search(rf"def {stem}\(", text):
                return True
        if path in self._read:
            return True
        words = _words(str(path.relative_to(self._root)))
        if not _words(_function(reader.name)) <= words:  # a fixture may give all its tests that name
            return reader.source in self._ran and not re.search(quoted, self._ran[reader.source])
        return any(
            test.source == reader.source
            and _words(_function(test.name)) <= words
            and _words(test.name) >= _words(reader.name) & words
            for test in self._unrun
        )


def no_longer_read(before: RunNotes, after: RunNotes) -> list[Path]:
    moved = before.passed & after.passed
    left_out = _LeftOut(before, moved)
    readers = {path: before.tests[name] for name in sorted(moved) for path in before.tests[name].old_files}
    return sorted(
        path
        for path, reader in readers.items()
        if path.is_relative_to(before.root)
        and path.is_file()
        and str(path) not in after.touched
        and not left_out.may_own(path, reader)
    )
