"""The two sides of a cassette in which a merge has left conflict marks.

They come from git's index if it still has them. The marks alone may not give them: git also merges the
lines that only one side changed, which can blend two recordings into one that nobody made.

The first test that is saved takes the marks out. Which side had which calls of the file's other tests is
then noted in the user's cache folder. Without that note, such a test merely has spare recordings.
"""

from __future__ import annotations

import subprocess
from contextlib import suppress
from pathlib import Path

import orjson

from cuemark.errors import CassetteError
from cuemark.storage import disk
from cuemark.storage.fileformat import conflicts, document
from cuemark.storage.fileformat.conflicts import Sides
from cuemark.storage.fileformat.contents import StoredCalls, marked_side

_BASE, _OURS, _THEIRS = 1, 2, 3  # git's stages


def _staged(path: Path, stage: int) -> bytes | None:
    real = path.resolve()
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "cat-file", "blob", f":{stage}:./{real.name}"]
        return subprocess.run(command, cwd=real.parent, capture_output=True, check=True).stdout
    return None


def _marked(path: Path) -> list[StoredCalls]:
    data = document.read(path) or b""
    with suppress(CassetteError):
        ours, theirs = marked_side(data, path, 1), marked_side(data, path, 2)
        for one, other in ((ours, theirs), (theirs, ours)):
            if not all(document.is_as_written(entry) or entry in other.entries for entry in one.entries):
                break
        else:
            return [ours, theirs]
    remedy = " Bring them back with `git checkout --merge` on this file, or take one side of the merge."
    problem = "its merge conflict does not give two whole sides, and git's index does not have them"
    raise document.unreadable(path, problem, remedy=remedy)


def read(path: Path) -> tuple[StoredCalls, dict[str, Sides]]:
    """As `conflicts.merge` gives them."""
    if (ours := _staged(path, _OURS)) and (theirs := _staged(path, _THEIRS)):
        sides = [StoredCalls(path, data) for data in (ours, theirs, _staged(path, _BASE))]
    else:
        sides = [*_marked(path), StoredCalls(path, None)]
    return conflicts.merge(path, *sides)


def _note_path(path: Path, test: str) -> Path:
    return disk.cache_file("merged", path, test, ".json")


def note(path: Path, undecided: dict[str, Sides]) -> None:
    """The caller holds the cassette's lock."""
    for test, sides in undecided.items():
        with suppress(OSError):
            disk.replace(_note_path(path, test), orjson.dumps(sides))


def noted(path: Path, test: str) -> Sides:
    with suppress(OSError, ValueError):
        return list(orjson.loads(_note_path(path, test).read_bytes()))
    return []


def forget(path: Path, test: str) -> None:
    with suppress(OSError):
        _note_path(path, test).unlink()
