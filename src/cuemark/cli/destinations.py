"""Where `import` and `export` write when no folder is given, so that the other tool finds each file."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuemark.cli import complain
from cuemark.cli.batch import InputFile
from cuemark.storage.importers import reading

FOLDER = "cassettes"
_PATTERNS = ("test_*.py", "*_test.py")


@dataclass(frozen=True, slots=True)
class CollectedTest:
    source: Path
    ours: Path  # its cassette, from the folder `cassettes`
    user: str  # its name in a shared cassette
    theirs: Path  # where pytest-recording looks for its cassette


@dataclass(frozen=True, slots=True)
class CollectedSuite:
    tests: list[CollectedTest] = field(default_factory=list)
    failed: bool = False


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _test_files_in(root: Path) -> list[Path]:
    return [path for folder in ("", "tests/**/") for name in _PATTERNS for path in root.glob(folder + name)]


def _collect(files: Collection[Path], project: Path) -> CollectedSuite:
    """Import `files` in a pytest process of their own. No test runs."""
    if not files:
        return CollectedSuite()
    with tempfile.TemporaryDirectory() as scratch:
        answer, listed = Path(scratch, "owners.json"), Path(scratch, "files")
        # argparse reads the list in the file system's encoding, and before 3.12 in the locale's.
        encoding = sys.getfilesystemencoding() if sys.version_info >= (3, 12) else None
        listed.write_text("\n".join(map(str, files)), encoding, errors="surrogateescape")
        command = [
            sys.executable,
            "-m",
            "pytest",
            "--collect-only",
            "-qqq",
            "-p",
            "cuemark.plugin.vcr.export",
        ]
        command += [f"--cassette-owners={answer}", "-o", f"cache_dir={scratch}", f"@{listed}"]
        done = subprocess.run(
            command, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        nothing = {"tests": [], "errors": 1}
        found: Any = json.loads(answer.read_bytes()) if answer.exists() else nothing
    if found["errors"]:
        ending = "\n".join((done.stdout + done.stderr).strip().splitlines()[-15:])
        complain(
            f"pytest could not collect every test, so some cassettes cannot be named after theirs:\n{ending}"
        )
    tests = [
        CollectedTest(Path(t["source"]), Path(t["ours"]), t["user"], Path(t["theirs"]))
        for t in found["tests"]
    ]
    return CollectedSuite(tests, bool(found["errors"]))


def _root_and_module(path: Path) -> tuple[Path, Path] | None:
    """The pytest root above a test's cassette, and the test's file."""
    for folder in path.parents[1:]:
        if folder.name == FOLDER:
            module = Path(f"{folder.parent / path.parent.relative_to(folder)}.py")
            if module.is_file():
                return folder.parent, module
    return None


def users_of(paths: list[Path]) -> tuple[dict[Path, list[CollectedTest]], bool]:
    """The tests that use each cassette, and whether collecting failed."""
    modules: dict[Path, set[Path]] = {}
    shared_in: set[Path] = set()  # the roots with a cassette that may be any test's
    for path in paths:
        if owner := _root_and_module(path):
            modules.setdefault(owner[0], set()).add(owner[1])
        elif not _path_of_block(path):
            shared_in.update(folder.parent for folder in path.parents if folder.name == FOLDER)
    for root in shared_in:
        modules.setdefault(root, set()).update(_test_files_in(root))
    users: dict[Path, list[CollectedTest]] = {}
    failed = False
    for root, files in modules.items():
        found = _collect(sorted(files), root)
        failed |= found.failed
        for test in found.tests:
            users.setdefault(root / FOLDER / test.ours, []).append(test)
    return users, failed


def _path_of_block(path: Path) -> Path | None:
    """The YAML file in the project that a plain `vcr.use_cassette` opens, if `path` is our file for it."""
    for folder in path.parents:
        if (folder.parent.name, folder.name) == (FOLDER, "vcr") and not _root_and_module(path):
            theirs = path.relative_to(folder).with_suffix("")
            if theirs.suffix in (".yaml", ".yml", "") and "_up" not in theirs.parts:
                return folder.parents[1] / theirs
    return None


def of_export(source: InputFile, to: Path | None) -> Path:
    if not to and (block := _path_of_block(absolute(source.path))):
        return block
    name = reading.stem(source.path)
    path = to / source.relative if to else source.path
    return path.with_name(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")


def of_import(source: InputFile, root: Path) -> Path:
    """The name of a converted file, from the folder of our cassettes."""
    path, name = absolute(source.path), reading.stem(source.path)
    if path.parent.parent.name == FOLDER:  # pytest-recording's layout
        module = path.parent.parent.with_name(f"{path.parent.name}.py")
        if module.is_file() and module.is_relative_to(root):
            from cuemark.plugin.files import naming

            return module.relative_to(root).with_suffix("") / naming.file_name(name)
    return Path(*(part for part in source.relative.parent.parts if part != FOLDER), f"{name}.json")


def of_part(path: Path, conversations: list[str]) -> str:
    """The name of the cassette with some conversations of the file or folder `path`."""
    from cuemark.plugin.files import naming

    name = re.sub(r"(?i)\.(json|jsonl|ndjson|log)(\.gz)?$", "", path.name)
    return naming.file_name("-".join(filter(None, [name, "+".join(dict.fromkeys(conversations))])))
