"""Asking pytest which tests own which cassettes, so that vcrpy finds the exported files."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuemark.cli import complain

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


def test_files_in(root: Path) -> list[Path]:
    return [path for folder in ("", "tests/**/") for name in _PATTERNS for path in root.glob(folder + name)]


def collect(files: Collection[Path], project: Path) -> CollectedSuite:
    """Import `files` in a pytest process of their own. No test runs."""
    if not files:
        return CollectedSuite()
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
