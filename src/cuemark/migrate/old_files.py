"""Which of vcrpy's files a moved suite no longer needs. In doubt, a file is needed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cuemark.migrate.notes import COLLECTION, Notes, Test


def _function(name: str) -> str:
    return name.partition("[")[0]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower())) - {"test"}


def _test_files(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not re.match(r"\.|(node_modules|site-packages)$", name)]
        yield from (Path(folder, name) for name in names if re.fullmatch(r"test_.*\.py|.*_test\.py", name))


class _LeftOut:
    """The tests that have not passed on both. Only running a test tells which files it reads."""

    def __init__(self, before: Notes, moved: set[str]) -> None:
        self._tests = [test for name, test in before.tests.items() if name not in moved | {COLLECTION}]
        self._read = {path for test in self._tests for path in test.old_files}
        self._unrun = [test for test in self._tests if not test.cassette and not test.old_files]
        self._root = before.root
        collected = {test.source for test in before.tests.values()}
        sources = {*collected, *_test_files(before.root)}
        self._texts = {path: path.read_text("utf-8", "replace") for path in sources if path.is_file()}
        # A file that was named with `::` has tests that pytest has not collected.
        names = {(test.source, _function(test.name)) for test in before.tests.values()}
        self._uncollected = {
            source
            for source, text in self._texts.items()
            if any((source, name) not in names for name in re.findall(r"def (test\w*)", text))
        }

    def _is_named_in(self, module: Path, path: Path, reader: Test) -> bool:
        """In a string, or as a test's name. A folder that is named after a module is not another's."""
        text, stem = self._texts.get(module, ""), re.escape(_function(path.stem).rpartition(".")[2])
        quoted = rf"""["'/]{stem}(\.\w+)?["']"""
        if module == reader.source:
            return bool(re.search(rf"(vcr|cassette)\([^)]*{quoted}", text))
        if reader.source.stem in path.parts and reader.source.stem not in text:
            return False
        return bool(re.search(rf"{quoted}|def {stem}\(", text))

    def may_own(self, path: Path, reader: Test) -> bool:
        modules = self._uncollected | {test.source for test in self._unrun}
        if path in self._read or any(self._is_named_in(module, path, reader) for module in modules):
            return True
        words = _words(str(path.relative_to(self._root)))
        if not _words(_function(reader.name)) <= words:  # any test of its module may have given that name
            return reader.source in modules
        return any(
            test.source == reader.source
            and _words(_function(test.name)) <= words
            and _words(test.name) >= _words(reader.name) & words
            for test in self._unrun
        )


def safe_to_delete(before: Notes, after: Notes) -> list[Path]:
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
