"""The cassette file as a store.

Several tests may share a file. Each call then lists the tests that use it, so that a test gets its
own answer where two recorded the same request, and a call goes only when no test is left for it.
Every change reads the file again under a lock, and so keeps what other processes have saved.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cuemark.clock import real
from cuemark.errors import CassetteError
from cuemark.fileformat.call import Entry
from cuemark.fileformat.contents import Row, StoredCalls, render
from cuemark.store import disk
from cuemark.store.base import Stats, parse_slot
from cuemark.store.values import BothTiers, Value, limit, storable
from cuemark.wire.messages import Context, Recording


def _identity(entry: Entry) -> tuple[str, str]:
    return entry["key"], str(entry.get("recorded_at"))


class CassetteFile(BothTiers):
    """A `Cache` and a `StreamCache` in one JSON file. `test` names the user of a shared file."""

    kind = "file"

    def __init__(self, path: str | os.PathLike[str], *, test: str = "") -> None:
        self.path = path if isinstance(path, Path) else Path(path)
        self._test = test
        self._hits = self._misses = 0
        self._read()

    def _read(self) -> None:
        self._calls = StoredCalls(self.path)
        self._index: dict[str, list[int]] = {}
        for index, entry in enumerate(self._calls.entries):
            self._index.setdefault(entry["key"], []).append(index)

    @property
    def exists(self) -> bool:
        return self._calls.exists

    @property
    def stats(self) -> Stats:
        return Stats(self._hits, self._misses, len(self._calls.entries), self._calls.bytes)

    def _answers(self, indexes: list[int]) -> list[int]:
        """Of the calls with one key, this test's own; failing that, those of one other test."""
        if len(indexes) < 2:
            return indexes
        tests = [self._calls.entries[index].get("tests") or [""] for index in indexes]
        user = self._test if any(self._test in names for names in tests) else tests[0][0]
        return [index for index, names in zip(indexes, tests, strict=True) if user in names]

    def _find(self, key: str) -> int | None:
        key, occurrence = parse_slot(key) if "#" in key else (key, 1)
        answers = self._answers(self._index.get(key, []))
        return answers[occurrence - 1] if 0 < occurrence <= len(answers) else None

    def get(self, key: str) -> Recording | None:
        index = self._find(key)
        expires_at = None if index is None else self._calls.entries[index].get("expires_at")
        if index is None or (isinstance(expires_at, int | float) and expires_at <= real.wall()):
            self._misses += 1
            return None
        self._hits += 1
        return self._calls.recording(index)

    def set(self, key: str, response: Value, ttl: float = 0) -> None:
        row = Row.of(storable(key, response), [self._test] if self._test else [])
        if limit("ttl", ttl):
            row.entry["expires_at"] = round(real.wall() + ttl, 3)

        def change(rows: list[Row]) -> list[Row]:
            index = self._find(key)
            return [*rows, row] if index is None else [*rows[:index], row, *rows[index + 1 :]]

        self._change(change)

    def delete(self, key: str) -> None:
        self._change(lambda rows: [row for index, row in enumerate(rows) if index != self._find(key)])

    def clear(self) -> None:
        self._change(lambda rows: [])

    def recordings(self) -> list[Recording]:
        """Every call in the file, in order."""
        return [self._calls.recording(index) for index in range(len(self._calls.entries))]

    def answers(self, key: str) -> list[Recording]:
        """This test's answers to `key`, in order."""
        return list(map(self._calls.recording, self._answers(self._index.get(key, []))))

    def contexts(self) -> list[Context]:
        """The context of each of `own()`. It decodes no response."""
        return list(map(self._calls.context, self._own()))

    def _own(self) -> list[int]:
        return [i for i, e in enumerate(self._calls.entries) if "tests" not in e or self._test in e["tests"]]

    def own(self) -> list[Recording]:
        """The calls that list this test, or list none."""
        return list(map(self._calls.recording, self._own()))

    def own_alone(self) -> list[Recording]:
        """The calls that list this test and no other."""
        entries = self._calls.entries
        return [self._calls.recording(i) for i in self._own() if entries[i].get("tests") == [self._test]]

    def count_unused(self, used: Iterable[Recording | None]) -> int:
        """How many of `own()` are not among `used`. It decodes nothing."""
        identities = set(map(id, used))
        return len(
            set(self._own()) - {i for i, recording in self._calls.decoded() if id(recording) in identities}
        )

    def rekey(self, key_of: Callable[[Recording], str]) -> None:
        """Find calls by these keys too. The file does not change."""
        index: dict[str, list[int]] = {}
        for position, recording in enumerate(self.recordings()):
            for key in {recording.key, key_of(recording)}:
                index.setdefault(key, []).append(position)
        self._index = index

    def save(self, used: Sequence[Recording], dropped: Sequence[Recording] = ()) -> None:
        """In one change, hold all of `used`, in this order where they are new, and give up `dropped`."""
        before = {id(recording): self._calls.entries[i] for i, recording in self._calls.decoded()}
        tests = [self._test] if self._test else []

        def change(rows: list[Row]) -> list[Row]:
            same: dict[tuple[str, str], list[Row]] = {}
            for row in rows:
                same.setdefault(_identity(row.entry), []).append(row)

            def take(recording: Recording) -> Row | None:
                """The row that holds this recording, if the file has one."""
                entry = before.get(id(recording))
                identity = _identity(entry) if entry else (recording.key, str(recording.recorded_at))
                candidates = same.get(identity, [])
                for position, row in enumerate(candidates):
                    entry = entry or Row.of(recording).entry  # another worker may have saved this very answer
                    if row.entry["response"] == entry["response"]:
                        return candidates.pop(position)
                return None

            # New calls follow the stored call that the test made before them.
            following: dict[int, list[Row]] = {}
            anchor = first = None
            for recording in used:
                if found := take(recording):
                    found.tests = sorted({*found.tests, *tests}) if found.tests else []
                    anchor, first = found, first or found
                else:
                    following.setdefault(id(anchor), []).append(Row.of(recording, tests))
            gone = set()
            for found in filter(None, map(take, dropped)):
                found.tests = [test for test in found.tests if test != self._test]
                first = first or found
                if not found.tests:
                    gone.add(id(found))
            result = []
            for row in rows:
                result += following.pop(id(None), []) if row is first else []
                result += [] if id(row) in gone else [row]
                result += following.pop(id(row), [])
            return result + following.pop(id(None), [])

        self._change(change)

    def _change(self, change: Callable[[list[Row]], list[Row]]) -> None:
        try:
            with disk.locked(self.path):
                self._read()
                rows = self._calls.rows()
                before = [(id(row.entry), row.tests) for row in rows]
                rows = change(rows)
                if [(id(row.entry), row.tests) for row in rows] == before:
                    return
                if rows:
                    disk.replace(self.path, render(rows))
                else:
                    self.path.unlink()
                self._read()
        except OSError as error:
            raise CassetteError(
                f"Cannot save the cassette {self.path}: {error.strerror or error}. The file is as it was.",
                path=self.path,
            ) from error
