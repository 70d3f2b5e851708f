"""Recordings that `missing` dropped as unused. They are kept in the user's cache folder, beside the journal.

Each test of each cassette has one file, with the latest first. A folder that cannot be used stops nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import orjson

from cuemark import real_clock
from cuemark.storage import disk
from cuemark.storage.fileformat.call import MALFORMED, decode, encode
from cuemark.storage.journal import JournalEntry
from cuemark.wire.messages import Recording

_MAX_EARLIER = 100  # besides those of the latest run
_MAX_AGE_S = 30 * 86400  # of a file that has not changed, since its test may be gone


def path_beside(journal: Path) -> Path:
    return journal.parent.with_name("dropped") / journal.name


def _id(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


def line(recording: Recording) -> bytes:
    return orjson.dumps(encode(recording))


def _lines(path: Path) -> list[bytes]:
    with suppress(OSError):
        return path.read_bytes().splitlines()
    return []


def read(path: Path) -> list[JournalEntry]:
    answers = []
    for text in _lines(path):
        with suppress(*MALFORMED):
            answers.append(JournalEntry(_id(text), decode(orjson.loads(text))))
    return answers


@cache
def _remove_old(folder: Path) -> None:
    for file in folder.iterdir():
        with suppress(OSError):
            if real_clock.wall() - file.stat().st_mtime > _MAX_AGE_S:
                file.unlink()


def update(path: Path, new: Sequence[bytes], gone: Collection[str]) -> None:
    with suppress(OSError), disk.locked(path):
        earlier = [text for text in _lines(path) if _id(text) not in gone]
        if lines := [*new, *earlier[:_MAX_EARLIER]]:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            disk.replace(path, b"\n".join(lines))
            _remove_old(path.parent)
        else:
            disk.remove(path)
