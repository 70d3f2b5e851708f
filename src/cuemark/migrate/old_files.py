"""Which of vcrpy's files a moved suite no longer needs. In doubt, a file is needed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cuemark.migrate.notes import COLLECTION, Notes, Test


def _function(name: str) -> str:
    return name.partition("[")[0]


def _test_files(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not re.match(r"\.|(node_modules|site-packages)$", name)]
        yield from (Path(folder, name) for name in names if re.fullmatch(r"test_.*\.py|.*_test\.py", name))


class _LeftOut:
    """The tests that have not passed on both. Only running a test tells which files it reads."""

    def __init__(self, before: Notes, moved: set[str]) -> None:
        self._tests = [test for name, test in before.tests.items() if name not in moved | {COLLECTION}]
        self._read = {path for test in self._tests for path in test.old_files}
        self._unrun = [test for test in self._tests if test.outcome != "failed" and not test.old_files]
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

    def may_own(self, path: Path, reader: Test) -> bool:
        if path in self._read:
            return True
        modules = self._uncollected | {test.source for test in self._unrun}
        if _function(reader.name) in path.stem and reader.name:
            unrun = {_function(test.name) for test in self._unrun if test.source == reader.source}
            if _function(reader.name) in unrun and path.stem.endswith(_function(reader.name)):
                return True  # all cases of the test share it
            if reader.source.stem in path.parts:
                return False
            modules -= {reader.source}
        elif reader.source in modules:
            return True
        named = re.compile(rf"\b{re.escape(_function(path.stem).rpartition('.')[2])}\b")
        return any(named.search(self._texts.get(module, "")) for module in modules)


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
