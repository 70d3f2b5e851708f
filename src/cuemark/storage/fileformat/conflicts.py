"""One cassette from the two sides of a merge.

Each test is merged by itself. If only one side changed its calls, it gets those. If both did, it gets the
calls of both, and its next run shows which it needs.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from itertools import chain
from pathlib import Path

from cuemark.storage.fileformat.call import Entry, excuses_of
from cuemark.storage.fileformat.contents import Row, StoredCalls, render
from cuemark.wire import jsonio

Sides = list[list[str]]  # for each side, the ids of a test's calls
_Calls = dict[str, Row]  # by id, in order


def ids_of(entries: list[Entry]) -> list[str]:
    """What tells calls apart, whichever tests list them and however their requests are shortened."""
    seen, ids = Counter[str](), []
    for entry in entries:
        text = jsonio.dump([entry.get(name) for name in ("key", "recorded_at", "accepted", "response")])
        seen[digest := hashlib.sha256(text).hexdigest()[:16]] += 1
        ids.append(f"{digest}#{seen[digest]}")
    return ids


def _by_id(calls: StoredCalls) -> _Calls:
    for index in range(len(calls.rows)):
        _ = calls.recording(index).request  # what it repeats may not be in the merged file
    return dict(zip(ids_of(calls.entries), calls.rows, strict=True))


def _by_test(calls: _Calls) -> dict[str, _Calls]:
    """The empty name has the calls that list no test."""
    found: dict[str, _Calls] = {}
    for id, row in calls.items():
        for test in row.tests or [""]:
            found.setdefault(test, {})[id] = row
    return found


def _is_same(one: _Calls, other: _Calls, test: str) -> bool:
    def told(calls: _Calls) -> list[object]:
        return [(id, [e for e in excuses_of(row.entry) if e.test == test]) for id, row in calls.items()]

    return told(one) == told(other)


def _not_outdated(side: _Calls, other: _Calls, base: _Calls) -> _Calls:
    """An old or an accepted answer gives way to one that the other side has recorded for its request."""

    def is_new(id: str, row: Row) -> bool:
        return id not in base and not row.entry.get("accepted")

    recorded = {row.entry["key"] for id, row in other.items() if is_new(id, row)}
    return {
        id: row
        for id, row in side.items()
        if id in other or is_new(id, row) or row.entry["key"] not in recorded
    }


def _sides_of(test: str, ours: _Calls, theirs: _Calls, base: _Calls) -> list[_Calls]:
    if _is_same(theirs, ours, test) or _is_same(theirs, base, test):
        return [ours]
    if _is_same(ours, base, test):
        return [theirs]
    return [_not_outdated(ours, theirs, base), _not_outdated(theirs, ours, base)]


def _in_order(ours: _Calls, theirs: _Calls) -> list[str]:
    """Between two calls that both sides have, ours come first."""
    before: dict[str, list[str]] = {}
    waiting: list[str] = []
    for id in theirs:
        if id in ours:
            before[id], waiting = waiting, []
        else:
            waiting.append(id)
    return [*chain.from_iterable([*before.get(id, ()), id] for id in ours), *waiting]


def merge(
    path: Path, ours: StoredCalls, theirs: StoredCalls, base: StoredCalls
) -> tuple[StoredCalls, dict[str, Sides]]:
    """The merged calls, and the sides of each test that has those of both."""
    versions = [_by_id(calls) for calls in (ours, theirs, base)]
    tests = list(map(_by_test, versions))
    rows: _Calls = {}
    users: dict[str, set[str]] = {}
    undecided = {}
    for test in tests[0] | tests[1]:
        sides = _sides_of(test, *(version.get(test, {}) for version in tests))
        if len(sides) > 1:
            undecided[test] = [list(side) for side in sides]
        for id, row in chain.from_iterable(side.items() for side in sides):
            users.setdefault(id, set()).add(test)
            rows.setdefault(id, row)
            for excuse in (excuse for excuse in excuses_of(row.entry) if excuse.test == test):
                rows[id] = rows[id].with_excuse(excuse)
    kept = (id for id in _in_order(*versions[:2]) if id in rows)
    merged = [rows[id].with_tests([] if "" in users[id] else sorted(users[id])) for id in kept]
    return StoredCalls(path, render(merged)), undecided
