"""New calls of a large file that wait to be written together.

A file is replaced whole, so thousands of quick tests that each added a call would spend their time on
copying it. Calls that come right after a write therefore wait for a later save, or for the end of the run.

- Only calls at the end of the file wait, so they can follow whatever another process saves meanwhile.
- This process sees them at once. The journal keeps their answers until they are written.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from pathlib import Path

from cuemark import real_clock
from cuemark.errors import CassetteError
from cuemark.storage import parsed
from cuemark.storage.fileformat.contents import Row, StoredCalls

MIN_BYTES = 256 << 10  # a smaller file is quick to write
BYTES_PER_S = 10 << 20  # the pace at which a file may be written over and over


def _identity(row: Row) -> tuple[str, ...]:
    return row.entry["key"], str(row.entry.get("recorded_at")), *row.tests


class _WaitingCalls:
    """`calls` is `on_disk` with the waiting calls at its end."""

    def __init__(self, on_disk: StoredCalls) -> None:
        self.on_disk = self.calls = on_disk
        self.when_written: list[Callable[[], None]] = []

    def follow(self, on_disk: StoredCalls) -> None:
        # Another worker may have taken one of these answers from the journal, and saved it.
        saved = set(map(_identity, on_disk.rows)).difference(map(_identity, self.on_disk.rows))
        waiting = [row for row in self.calls.rows[len(self.on_disk.rows) :] if _identity(row) not in saved]
        self.calls = on_disk.with_rows(on_disk.rows + waiting) if waiting else on_disk
        self.on_disk = on_disk


_batches: dict[Path, _WaitingCalls] = {}
_next_write_at: dict[Path, float] = {}
_lock = threading.RLock()


def read(path: Path) -> StoredCalls:
    """The calls that the file has now, and those that wait for it."""
    if not _batches or (batch := _batches.get(path)) is None:
        return parsed.read(path)
    with _lock:
        if (on_disk := parsed.read(path)) is not batch.on_disk:
            batch.follow(on_disk)
        return batch.calls


def put_off(before: StoredCalls, after: StoredCalls) -> bool:
    """Whether the calls that `after` adds to `before` now wait. The caller holds the file's lock."""
    if real_clock.monotonic() >= _next_write_at.get(after.path, 0):
        return False
    with _lock:
        batch = _batches.setdefault(after.path, _WaitingCalls(before))
        if batch.calls is not before:  # a reader has just seen a change that was made without the lock
            return False
        batch.calls = after
    return True


def write(calls: StoredCalls) -> StoredCalls:
    """Make the file hold `calls`, which came from `read`. The caller holds the file's lock."""
    from cuemark.storage import disk

    if calls.rows:
        disk.replace(calls.path, calls.data or b"")
    else:
        calls = StoredCalls(calls.path, None)
        disk.remove(calls.path)
    if calls.bytes >= MIN_BYTES:
        _next_write_at[calls.path] = real_clock.monotonic() + calls.bytes / BYTES_PER_S
    else:
        _next_write_at.pop(calls.path, None)
    with _lock:
        batch = _batches.pop(calls.path, None)
        parsed.keep(calls)
    for action in batch.when_written if batch else ():
        action()
    return calls


def when_written(path: Path, action: Callable[[], None]) -> None:
    """Run `action` once no call waits for this file, which is usually now."""
    with _lock:
        if batch := _batches.get(path):
            return batch.when_written.append(action)
    action()


def cannot_save(path: Path, error: OSError) -> CassetteError:
    reason = error.strerror or error
    return CassetteError(f"Cannot save the cassette {path}: {reason}. The file is as it was.", path=path)


@atexit.register
def write_all() -> list[CassetteError]:
    """For the end of a run. The answers of a file that cannot be written stay in the journal."""
    errors = []
    for path in list(_batches):
        from cuemark.storage import disk

        try:
            with disk.locked(path):
                write(read(path))
        except (OSError, CassetteError) as error:
            errors.append(cannot_save(path, error) if isinstance(error, OSError) else error)
            _batches.pop(path, None)
    return errors


def _leave_to_the_parent() -> None:
    global _lock
    _batches.clear()
    _lock = threading.RLock()  # a thread that the child lacks may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
