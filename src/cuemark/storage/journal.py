"""Live answers that no cassette holds yet. They are kept in the user's cache folder for the next run.

Each test of each cassette has one file of JSON lines. An answer is appended as it arrives, and a line
with only its id removes it. A line that does not parse was cut short by a crash, and is skipped.
Writers hold a lock and name the ids that they change, so processes keep each other's answers.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path

import orjson

from cuemark import waiting
from cuemark.errors import CassetteError
from cuemark.storage import disk
from cuemark.storage.file_view import FileView
from cuemark.storage.fileformat.call import MALFORMED, Entry, decode, encode
from cuemark.wire.messages import Recording

_MAX_FAILURES = 2  # the run that paid for an answer, and one more


@dataclass(frozen=True, slots=True)
class JournalEntry:
    id: str
    recording: Recording
    failed_at: tuple[float, ...] = ()  # each time that a test failed with it


def _line(answer: JournalEntry) -> Entry:
    return {"id": answer.id, "failed_at": answer.failed_at, "call": encode(answer.recording)}


def _read(path: Path) -> dict[str, Entry]:
    lines: dict[str, Entry] = {}
    with suppress(OSError), open(path, "rb") as file:
        for text in file:
            with suppress(*MALFORMED):
                line = orjson.loads(text)
                if "call" in line:
                    lines[line["id"]] = line
                else:
                    del lines[line["id"]]
    return lines


def _private(name: str, flags: int) -> int:
    try:
        return os.open(name, flags, 0o600)
    except FileNotFoundError:
        Path(name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.open(name, flags, 0o600)


def rewrite(path: Path, gone: Collection[str], changed: Mapping[str, JournalEntry] | None = None) -> None:
    """Remove and replace answers by id. One that another process has removed stays removed."""
    changed = changed or {}
    with suppress(OSError), disk.locked(path):
        lines = [
            _line(changed[id]) if id in changed else line
            for id, line in _read(path).items()
            if id not in gone
        ]
        if lines:
            disk.replace(path, b"\n".join(map(orjson.dumps, lines)))
        else:
            disk.remove(path)


class Journal:
    """One test's unsaved answers.

    Failures after `since` do not count yet, so that all workers of a run get the same answers.
    The session's lock guards all but `flush`.
    """

    def __init__(self, cassette: Path, test: str, since: float | None) -> None:
        self._cassette, self._test, self._since = cassette, test, since
        self.path = disk.cache_file("journal", cassette, test, ".jsonl")
        self.error: OSError | None = None  # why an answer could not be written
        self.ids: set[str] = set()  # of all that it has read or added
        self._waiting: dict[str, deque[JournalEntry]] = {}
        self._served: dict[Recording, JournalEntry] = {}
        self._unwritten: deque[bytes] = deque()
        self._writing = threading.Lock()
        path = self.path
        self._file_lock = cache(lambda process: disk.locked(path))  # slow to make, and a fork needs its own
        import_module("filelock")  # now, since a thread beside a busy event loop imports slowly
        for id, line in _read(self.path).items():
            self.ids.add(id)
            with suppress(*MALFORMED):
                answer = JournalEntry(id, decode(line["call"]), tuple(map(float, line["failed_at"])))
                if not self.is_spent(answer):
                    self.offer(answer)

    def offer(self, answer: JournalEntry) -> None:
        """Serve `answer` after those that its key already has."""
        self._waiting.setdefault(answer.recording.key, deque()).append(answer)

    def take_over_version_1(self, key_of: Callable[[Recording], str]) -> None:
        """Version 1 kept the answers of failed tests in a cassette file."""
        path = self.path.parent.with_name("unsaved") / f"{disk.path_digest(self._cassette)}.json"
        with suppress(CassetteError):
            file = FileView(path, test=self._test)
            for old in (held := file.own()):
                self.offer(self.add(replace(old, key=key_of(old)), failed_at=(0,)))
            if held and self.flush():
                file.save([], held)

    def is_spent(self, answer: JournalEntry) -> bool:
        """Whether the test has failed with it too often for it to be served again."""
        return sum(not self._is_recent(moment) for moment in answer.failed_at) >= _MAX_FAILURES

    def _is_recent(self, moment: float) -> bool:
        return self._since is not None and moment >= self._since

    def failed(self, answer: JournalEntry, now: float) -> JournalEntry:
        is_counted = any(map(self._is_recent, answer.failed_at))
        return answer if is_counted else replace(answer, failed_at=(*answer.failed_at, now))

    def recordings(self) -> list[Recording]:
        """The answers that have not been served."""
        return [answer.recording for answers in self._waiting.values() for answer in answers]

    def next_for(self, key: str) -> Recording | None:
        answers = self._waiting.get(key)
        return answers[0].recording if answers else None

    def serve(self, recording: Recording) -> None:
        """Use up the next answer to its key. `recording` is that answer, as the session will hold it."""
        self._served[recording] = self._waiting[recording.key].popleft()

    def served_as(self, recording: Recording | None) -> JournalEntry | None:
        return self._served.get(recording) if recording else None

    def add(self, recording: Recording, failed_at: tuple[float, ...] = ()) -> JournalEntry:
        answer = JournalEntry(os.urandom(12).hex(), recording, failed_at)
        self.ids.add(answer.id)
        self._unwritten.append(b"\n" + orjson.dumps(_line(answer)))  # the line before it may be cut short
        return answer

    def remove(self, answer: JournalEntry) -> None:
        self._unwritten.append(b"\n" + orjson.dumps({"id": answer.id}))

    def supersede(self, key: str) -> None:
        """Remove the answers to `key` that were passed over."""
        for answer in self._waiting.pop(key, ()):
            self.remove(answer)

    def write(self) -> None:
        """Write what was added and removed: at once, unless that would block an event loop."""
        waiting.run_in_background(self.flush)

    def flush(self) -> bool:
        """Whether all is written. A cache folder that cannot be written to does not stop a recording."""
        with self._writing:
            if lines := [self._unwritten.popleft() for _ in range(len(self._unwritten))]:
                try:
                    with self._file_lock(os.getpid()), open(self.path, "ab", opener=_private) as file:
                        file.write(b"".join(lines))
                except OSError as error:
                    self.error = error
        return self.error is None
