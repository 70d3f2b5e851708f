"""The cassettes that this process has parsed lately, so that tests which share one do not each parse it.

What is kept is used only while the file is the same. A file's times move in ticks, so a second change
within one tick may not show in them. Until that tick is surely over, the bytes are compared.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cuemark import real_clock
from cuemark.storage.fileformat import document
from cuemark.storage.fileformat.contents import StoredCalls

MIN_BYTES = 16 << 10  # a smaller file is quick to parse
MAX_FILES = 8
MAX_BYTES = 32 << 20  # of all files but the latest, which is kept whatever its size
_ALWAYS_COMPARED_BYTES = 256 << 10
_FINE_TICK_NS, _COARSE_TICK_NS = 100_000_000, 3_000_000_000  # with room to spare; FAT counts in 2 s


class _Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


class _ParsedFile(NamedTuple):
    calls: StoredCalls
    stamp: _Stamp | None


_kept: dict[Path, _ParsedFile] = {}  # the latest last. Each step on it is atomic, so it needs no lock.


def _settled_stamp(path: Path) -> _Stamp | None:
    """A stamp that any later change will alter. None if the file changed too recently to be sure of that."""
    if os.name == "nt":  # `st_ctime` is the time of creation there, and a copy can keep the other time
        return None
    now_ns = real_clock.wall_ns()
    with suppress(OSError):
        found = os.stat(path)
        tick_ns = _FINE_TICK_NS if found.st_mtime_ns % 10_000_000 else _COARSE_TICK_NS
        if max(found.st_mtime_ns, found.st_ctime_ns) + tick_ns < now_ns:
            return _Stamp(found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return None


def keep(calls: StoredCalls, stamp: _Stamp | None = None) -> StoredCalls:
    if _kept:
        _kept.pop(calls.path, None)
    if calls.bytes >= MIN_BYTES:
        room = MAX_BYTES
        for age, (path, older) in enumerate(reversed(_kept.copy().items()), 1):
            room -= older.calls.bytes
            if room < 0 or age >= MAX_FILES:
                _kept.pop(path, None)
        _kept[calls.path] = _ParsedFile(calls, stamp)
    return calls


def read(path: Path) -> StoredCalls:
    """The calls that the file has now."""
    if not _kept or (kept := _kept.get(path)) is None:
        return keep(StoredCalls(path, document.read(path)))
    stamp = _settled_stamp(path)  # before reading, so that a change in between shows the next time
    if stamp and stamp == kept.stamp and stamp.size > _ALWAYS_COMPARED_BYTES:
        return keep(kept.calls, stamp)
    if document.holds(path, kept.calls.data or b""):
        return keep(kept.calls, stamp)
    return keep(kept.calls.changed_to(document.read(path)), stamp)


def forget() -> None:
    _kept.clear()


if hasattr(os, "register_at_fork"):  # a thread that the child lacks may hold a file's lock
    os.register_at_fork(after_in_child=forget)
