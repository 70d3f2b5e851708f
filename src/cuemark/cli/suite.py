"""Asking pytest which tests own which cassettes, so that tests find the converted files."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cuemark.cli import complain
from cuemark.foreign import reading

FOLDER = "cassettes"
_PATTERNS = ("test_*.py", "*_test.py")


@dataclass(frozen=True, slots=True)
class Test:
    source: Path
    ours: Path  # its cassette, from the folder `cassettes`
    user: str  # its name in a shared cassette
    names: list[str]  # of vcrpy's cassette for it
    extras: list[str]  # more cassettes that its marker reads

    @property
    def folder(self) -> Path:
        """Where pytest-recording keeps its cassettes."""
        return self.source.parent / FOLDER / self.source.stem

    @property
    def theirs(self) -> Path:
        return self.folder / f"{self.names[0].removesuffix('.yaml')}.yaml"


@dataclass(frozen=True, slots=True)
class Suite:
    root: Path
    tests: list[Test] = field(default_factory=list)
    failed: bool = False


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _bare(path: Path) -> Path:
    return absolute(path.with_name(reading.stem(path) or path.name))


def test_files_near(cassettes: Iterable[Path], project: Path) -> list[Path]:
    """The test files that may own vcrpy's `cassettes`. Nothing outside `project` is ever collected."""

    @cache
    def near(folder: Path) -> list[Path]:
        if not folder.is_relative_to(project):
            return []
        if (
            folder.parent.name == FOLDER
            and (module := folder.parent.with_name(f"{folder.name}.py")).is_file()
        ):
            return [module] if module.is_relative_to(project) else []
        if here := [path for pattern in _PATTERNS for path in folder.glob(pattern)]:
            return here
        if folder == project:
            return [path for pattern in _PATTERNS for path in folder.glob(f"tests/**/{pattern}")]
        return near(folder.parent)

    return sorted({path for folder in {absolute(path).parent for path in cassettes} for path in near(folder)})


def collect(files: Collection[Path], project: Path) -> Suite:
    """Import `files` in a pytest process of their own. No test runs."""
    if not files:
        return Suite(project)
    with tempfile.TemporaryDirectory() as scratch:
        answer, listed = Path(scratch, "owners.json"), Path(scratch, "files")
        # argparse reads the list in the file system's encoding, and before 3.12 in the locale's.
        encoding = sys.getfilesystemencoding() if sys.version_info >= (3, 12) else None
        listed.write_text("\n".join(map(str, files)), encoding, errors="surrogateescape")
        command = [sys.executable, "-m", "pytest", "--collect-only", "-qqq", "-p", "cuemark.plugin.owners"]
        command += [f"--cassette-owners={answer}", "-o", f"cache_dir={scratch}", f"@{listed}"]
        done = subprocess.run(
            command, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        nothing = {"root": project, "tests": [], "errors": 1}
        found: Any = json.loads(answer.read_bytes()) if answer.exists() else nothing
    if found["errors"]:
        ending = "\n".join((done.stdout + done.stderr).strip().splitlines()[-15:])
        complain(
            f"pytest could not collect every test, so some cassettes cannot be named after theirs:\n{ending}"
        )
    tests = [
        Test(Path(t["source"]), Path(t["ours"]), t["user"], t["names"], t["extras"]) for t in found["tests"]
    ]
    return Suite(Path(found["root"]), tests, bool(found["errors"]))


def sources_of(tests: list[Test], cassettes: Collection[Path]) -> Iterator[tuple[Test, list[Path]]]:
    """The files among `cassettes` that vcrpy reads for each test, in its order."""
    by_place = {_bare(path): path for path in cassettes}
    by_name: dict[str, list[Path]] = {}
    for place in by_place:
        by_name.setdefault(place.name, []).append(place)
    modules: dict[str, set[Path]] = {}
    for test in tests:
        modules.setdefault(test.names[0], set()).add(test.source)

    def own(test: Test) -> Path | None:
        usual = (_bare(folder / name) for folder in (test.folder, test.folder.parent) for name in test.names)
        if found := next((place for place in usual if place in by_place), None):
            return found
        # The suite has a `vcr_cassette_dir` of its own. A name counts if it cannot be another test's.
        named = [place for place in by_name.get(test.names[0], ()) if place not in taken]
        rivals = modules[test.names[0]] - {test.source}
        if rivals or len(named) > 1:
            is_distinct = all(rival.stem != test.source.stem for rival in rivals)
            named = [place for place in named if is_distinct and place.parent.name == test.source.stem]
        return named[0] if len(named) == 1 else None

    taken = {_bare(folder / test.names[0]) for test in tests for folder in (test.folder, test.folder.parent)}
    for test in tests:
        places = dict.fromkeys([own(test), *(_bare(test.folder / extra) for extra in test.extras)])
        if paths := [by_place[place] for place in places if place in by_place]:
            yield test, paths
