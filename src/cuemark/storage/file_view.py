"""A cassette file as one test sees it, which is the `Store` of most cassettes.

Several tests may share a file. Each call then lists the tests that use it, so that a test gets its
own answer where two recorded the same request, and a call goes only when no test is left for it.
Every change reads the file again under a lock, and so keeps what other processes have saved.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from cuemark import real_clock
from cuemark.errors import CassetteError, MergeConflict
from cuemark.secrets import parameter_ids
from cuemark.storage import parsed
from cuemark.storage.base import Kept, Stats, parse_slot
from cuemark.storage.fileformat import document
from cuemark.storage.fileformat.contents import Row, StoredCalls, salvage
from cuemark.storage.fileformat.grouping import Groups
from cuemark.wire.messages import Context, Excuse, Recording

if TYPE_CHECKING:
    from cuemark.storage.fileformat.conflicts import Sides

T = TypeVar("T")


@dataclass(slots=True)
class _FileChange:
    """What changes, by position in the file."""

    replaced: dict[int, Row | None] = field(default_factory=dict)  # None deletes
    inserted: dict[int, list[Row]] = field(default_factory=dict)  # before this position

    def reuse_requests(self, rows: list[Row]) -> None:
        """A call that is recorded again keeps its stored request, so those that refer to it need no check."""
        gone: dict[str, list[Row]] = {}
        for at in sorted(self.replaced, reverse=True):
            if self.replaced[at] is None:
                gone.setdefault(rows[at].entry["key"], []).append(rows[at])
        for row in chain.from_iterable(self.inserted.values()):
            if (same := gone.get(row.entry["key"])) and (old := same.pop().request).says(row.request):
                row.request = old

    def applied(self, rows: list[Row]) -> list[Row]:
        if not self.replaced and self.inserted.keys() == {len(rows)}:
            return rows + self.inserted[len(rows)]
        result, start = [], 0
        for at in sorted({*self.replaced, *self.inserted}):
            result += rows[start:at] + self.inserted.get(at, [])
            start = at + (at in self.replaced)
            result += filter(None, [self.replaced.get(at)])
        return result + rows[start:]


def _by_moment(calls: StoredCalls) -> Groups:
    """The calls by key and `recorded_at`, which tell nearly all of them apart."""
    rows = calls.rows
    return calls.groups("moment", lambda i: [(rows[i].entry["key"], str(rows[i].entry.get("recorded_at")))])


def _in_both(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """What two sorted lists have in common. It only walks the shorter one."""
    few, many = sorted((first, second), key=len)
    return [one for one in few if (at := bisect_left(many, one)) < len(many) and many[at] == one]


class FileView:
    """In a file that tests share, `test` names the one whose calls come first. With `resolves`, a file with
    a merge conflict is read as far as both sides agree, and the next change replaces it. With `merges`,
    it is read as the calls of both sides.

    `is_store` says that it was given as `store`, and is not the cassette's own file.
    """

    kind = "file"
    can_list = True

    def __init__(
        self,
        path: Path,
        *,
        test: str = "",
        resolves: bool = False,
        merges: bool = False,
        is_store: bool = False,
    ) -> None:
        self.path = path
        self.test = test  # the name under which the file lists it
        self._hits = self._misses = 0
        self._resolves, self._merges, self._is_store = resolves, merges, is_store
        self._undecided: dict[str, Sides] | None = None  # while it has conflict marks and `merges`
        self.disputed: set[str] | None = None  # while it has conflict marks, the tests that they concern
        self._use(self._read())
        if (hidden := parameter_ids.hidden(test)) != test and self._of_test(hidden):
            self.test = hidden

    @property
    def cache(self) -> Any:
        return self

    def hide_test(self) -> None:
        """List this test without its parameter id, also where the file has that already."""
        old, self.test = self.test, parameter_ids.hidden(self.test)

        def renamed(row: Row) -> Row:
            return row.with_excuse(Excuse(test=old)).with_tests(sorted({*row.tests, self.test} - {old}))

        if self._of_test(old):
            self._change(
                lambda: _FileChange({at: renamed(self._calls.rows[at]) for at in self._of_test(old)})
            )

    def _read(self) -> StoredCalls:
        self.disputed = self._undecided = None
        try:
            return parsed.read(self.path)
        except MergeConflict as conflict:
            if self._is_store and not self._resolves:  # which `accept` leaves alone
                advice = "In a file that is only a store, `resolves=True` keeps what both sides agree on."
                raise MergeConflict(f"{conflict} {advice}", path=self.path, line=conflict.line) from None
            if not (self._resolves or self._merges):
                raise
        if self._merges:
            from cuemark.storage import merges

            calls, self._undecided = merges.read(self.path)
            self.disputed = set()  # no test loses its calls
            return calls
        calls, self.disputed = salvage(document.read(self.path) or b"", self.path)
        return calls

    @cached_property
    def sides(self) -> list[set[Recording]]:
        """The calls of each side, if a merge has left this test those of both. Otherwise empty."""
        if not self._merges:
            return []
        from cuemark.storage import merges
        from cuemark.storage.fileformat.conflicts import ids_of

        for test in dict.fromkeys([self.test, ""]):
            sides = merges.noted(self.path, test) if self._undecided is None else self._undecided.get(test)
            if sides:
                ids = ids_of(self._calls.entries)
                held = {ids[index]: self._calls.recording(index) for index in self._of_test(test)}
                if held.keys() == set(chain.from_iterable(sides)):
                    return [{held[id] for id in side} for side in sides]
        return []

    def borrow(self, other: Path) -> None:
        """Answer from another file until the next change, which is made to this one."""
        self._use(parsed.read(other))

    def _use(self, calls: StoredCalls) -> None:
        self._calls = calls
        self._index = calls.groups("key", lambda index: (calls.rows[index].entry["key"],))
        self._chosen: dict[str, Sequence[int]] = {}
        self._contexts: list[Context] | None = None

    def _of_test(self, test: str) -> Sequence[int]:
        """The calls that list `test`. The empty name has those that list none."""
        rows = self._calls.rows
        by_test = self._calls.groups(
            "test", lambda index: {*rows[index].tests} if rows[index].entry.get("tests") else ("",)
        )
        return by_test.get(test, ())

    @property
    def exists(self) -> bool:
        """Whether the file was there when it was last read or written."""
        return self._calls.exists

    @property
    def stats(self) -> Stats:
        """This object's hits and misses, and the file's number of calls and size."""
        return Stats(self._hits, self._misses, len(self._calls.rows), self._calls.bytes)

    def _answers(self, key: str) -> Sequence[int]:
        """Of the calls with one key, this test's own; failing that, those of one other test."""
        indexes = self._index.get(key, ())
        if len(indexes) < 2:
            return indexes
        if key not in self._chosen:
            own = _in_both(indexes, self._of_test(self.test))
            other = next(iter(self._calls.rows[indexes[0]].tests), "")
            self._chosen[key] = own or _in_both(indexes, self._of_test(other))
        return self._chosen[key]

    def _find(self, key: str, occurrence: int) -> int | None:
        answers = self._answers(key)
        return answers[occurrence - 1] if 0 < occurrence <= len(answers) else None

    def _unexpired(self, index: int | None) -> Recording | None:
        if index is None:
            return None
        expires_at = self._calls.rows[index].entry.get("expires_at")
        if expires_at is not None and isinstance(expires_at, int | float) and expires_at <= real_clock.wall():
            return None
        return self._calls.recording(index)

    def get(self, key: str, occurrence: int = 1) -> Recording | None:
        if (recording := self._unexpired(self._find(key, occurrence))) is None:
            self._misses += 1
        else:
            self._hits += 1
        return recording

    def peek(self, keys: Iterable[str]) -> Mapping[str, Recording]:
        return {name: found for name in keys if (found := self._unexpired(self._find(*parse_slot(name))))}

    def first_slots(self) -> list[str]:
        return list(dict.fromkeys(row.entry["key"] for row in self._calls.rows))

    def own_keys(self, keys: Sequence[str]) -> list[str]:
        return []

    def may_be_own(self, recording: Recording) -> bool:
        return self._is_store or any(own is recording for own in self.own())

    def applies_ttl(self, key: str) -> bool:
        return False

    def ping(self) -> None:
        """It was read on opening."""

    def put(self, name: str, recording: Recording | None, ttl: float = 0) -> None:
        """Fill the slot `name`, for `ttl` seconds if that is not 0. None empties it."""
        expiry = {"expires_at": round(real_clock.wall() + ttl, 3)} if ttl else {}
        row = Row.of(recording, [self.test] if self.test else [], **expiry) if recording else None

        def edit() -> _FileChange:
            if (index := self._find(*parse_slot(name))) is not None:
                return _FileChange({index: row})
            return _FileChange(inserted={len(self._calls.rows): [row]} if row else {})

        self._change(edit)

    def clear(self) -> None:
        """Delete every call, and so the file."""
        self._change(lambda: _FileChange(dict.fromkeys(range(len(self._calls.rows)))))

    def recordings(self) -> list[Recording]:
        """Every call in the file, in order."""
        return list(self.derived("recording", lambda recording: recording))

    def keys_by_exact(self) -> Mapping[str, str]:
        return self._calls.keys_by_exact()

    def answers(self, key: str) -> list[Recording]:
        """This test's answers to `key`, in order."""
        return list(map(self._calls.recording, self._answers(key)))

    def contexts(self) -> list[Context]:
        """The context of each of `own()`. It decodes no response."""
        if self._contexts is None:
            self._contexts = list(map(self._calls.context, self._own()))
        return self._contexts

    def all_contexts(self) -> list[Context]:
        return list(map(self._calls.context, range(len(self._calls.rows))))

    def _own(self) -> Sequence[int]:
        unlisted = self._of_test("")
        return sorted({*unlisted, *self._of_test(self.test)}) if self.test else unlisted

    def own(self) -> list[Recording]:
        """The calls that list this test, or list none."""
        return list(map(self._calls.recording, self._own()))

    def own_alone(self) -> list[Recording]:
        """The calls that list this test and no other."""
        rows = self._calls.rows
        return [self._calls.recording(i) for i in self._own() if rows[i].entry.get("tests") == [self.test]]

    def stored_keys(self) -> list[str]:
        """The stored key of each of `own()`. It decodes nothing."""
        return [self._calls.rows[index].entry["key"] for index in self._own()]

    def count_unused(self, used: Iterable[Recording | None]) -> int:
        """How many of `own()` are not among `used`. It decodes nothing."""
        identities, rows = set(map(id, used)) - {id(None)}, self._calls.rows
        return len([index for index in self._own() if id(rows[index].recording) not in identities])

    def position(self, recording: Recording) -> int | None:
        """Where `recordings()` has this very object."""
        found = self._calls.groups("recording", lambda index: (self._calls.recording(index),)).get(recording)
        return found[0] if found else None

    def expires(self, recording: Recording) -> bool:
        """Whether it was stored with an expiry of its own."""
        return (at := self.position(recording)) is not None and "expires_at" in self._calls.rows[at].entry

    def derived(self, name: Hashable, derive: Callable[[Recording], T]) -> Sequence[T]:
        """`derive` of every call, in order. A result is kept for later tests, while its call is in the file.

        `name` identifies the function and all that its result depends on.
        """
        return self._calls.derived(name, derive)

    def labels(self, name: Hashable, label_at: Callable[[int], T | None]) -> Collection[T]:
        """The different labels of the calls. A later test labels only calls that were added since."""
        groups = self._calls.groups(name, lambda index: {label_at(index)} - {None})
        return cast(Collection[T], groups.keys())

    def rekey(self, name: Hashable, keys_at: Callable[[int], Collection[str] | None]) -> None:
        """Find each call by `keys_at` of its position, if that gives any. `name` is as in `derived`."""
        rows = self._calls.rows
        self._index = self._calls.groups(("key", name), lambda i: keys_at(i) or {rows[i].entry["key"]})
        self._chosen = {}

    def commit(self, kept: Sequence[Kept], dropped: Sequence[Recording], ttl: float = 0) -> None:
        if self._is_store:  # others may use any call, so only those that are replaced go
            dropped = list(self.peek(one.slot for one in kept if one.is_new).values())
        # A recording that also answered a similar request was used twice, and is still one call.
        excuses = {one.recording: one.excuse for one in kept}
        is_decided = self.sides and len(excuses) + len(dropped) >= len(self._own())
        self.save(list(excuses), dropped, excuses)
        if is_decided:
            from cuemark.storage import merges

            merges.forget(self.path, self.test)

    def save(
        self,
        used: Sequence[Recording],
        dropped: Sequence[Recording] = (),
        excuses: Mapping[Recording, Excuse] | None = None,
    ) -> None:
        """In one change, keep all of `used`, adding the new ones in this order, and remove `dropped`.

        Each of `excuses` takes the place of its test's earlier one on that recording.
        """
        seen = self._calls
        self._change(lambda: self._saving(used, dropped, excuses or {}, seen))

    def _saving(
        self,
        used: Sequence[Recording],
        dropped: Sequence[Recording],
        excuses: Mapping[Recording, Excuse],
        seen: StoredCalls,
    ) -> _FileChange:
        """`seen` is the file as it was when these recordings were read from it."""
        rows, edit = self._calls.rows, _FileChange()
        tests = [self.test] if self.test else []
        moments = {(one.key, str(one.recorded_at)) for one in (*used, *dropped)}
        then, now = _by_moment(seen), _by_moment(self._calls)
        source = {id(seen.rows[i].recording): seen.rows[i] for one in moments for i in then.get(one, ())}
        untaken = {one: list(now.get(one, ())) for one in moments}

        def take(recording: Recording) -> int | None:
            """Where the file holds this recording, if it does."""
            row, candidates = source.get(id(recording)), untaken[recording.key, str(recording.recorded_at)]
            for position, index in enumerate(candidates):
                if (
                    id(recording) not in source
                    and self._calls.recording(index).response == recording.response
                ):
                    return candidates.pop(position)  # another process read it from this file
                row = row or Row.of(recording)  # another worker may have saved this very answer
                if rows[index].entry["response"] == row.entry["response"]:
                    return candidates.pop(position)
            return None

        # New calls follow the stored call that the test made before them.
        leading: list[Recording] = []
        following: dict[int, list[Recording]] = {}
        found: list[int] = []
        for recording in used:
            excuse = excuses.get(recording)
            at = take(recording)
            if self.sides and at is not None and found and at < found[-1] and rows[at].tests == tests:
                edit.replaced[at], at = None, None  # the merge could only guess its place
            if at is None:
                new = replace(recording, excuses=excuse.among(())) if excuse else recording
                (following.setdefault(found[-1] + 1, []) if found else leading).append(new)
                continue
            found.append(at)
            row = rows[at].with_excuse(excuse) if excuse else rows[at]
            if (listed := row.tests) and self.test and self.test not in listed:
                row = row.with_tests(sorted([*listed, self.test]))
            if row is not rows[at]:
                edit.replaced[at] = row
        for at in map(take, dropped):
            if at is not None:
                found.append(at)
                others = [test for test in rows[at].tests if test != self.test]
                if not others or others != rows[at].tests:
                    row = rows[at].with_excuse(Excuse(test=self.test))
                    edit.replaced[at] = row.with_tests(others) if others else None
        if leading:
            following.setdefault(found[0] if found else len(rows), []).extend(leading)
        edit.inserted = {at: [Row.of(one, tests) for one in new] for at, new in following.items()}
        edit.reuse_requests(rows)
        return edit

    def _change(self, plan: Callable[[], _FileChange]) -> None:
        from cuemark.storage import disk

        try:
            with disk.locked(self.path):
                self._use(calls := self._read())
                if (edit := plan()) == _FileChange() and self.disputed is None:
                    return
                if self._undecided:
                    from cuemark.storage import merges

                    merges.note(self.path, self._undecided)
                if rows := edit.applied(calls.rows):
                    changed = calls.with_rows(rows)
                    disk.replace(self.path, changed.data or b"")
                else:
                    changed = StoredCalls(self.path, None)
                    disk.remove(self.path)
                self._use(parsed.keep(changed))
        except OSError as error:
            raise CassetteError(
                f"Cannot save the cassette {self.path}: {error.strerror or error}. The file is as it was.",
                path=self.path,
            ) from error
