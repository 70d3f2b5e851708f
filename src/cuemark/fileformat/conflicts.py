"""What can be saved of a cassette in which a merge has left conflict marks."""

from __future__ import annotations

import re
from pathlib import Path

from cuemark.errors import CassetteError
from cuemark.fileformat.contents import Row, StoredCalls, render
from cuemark.wire import jsonio
from cuemark.wire.messages import Recording

_HUNK = re.compile(rb"^<{7} .*?\n(.*?)(?:^\|{7}.*?)?^={7}\r?\n(.*?)^>{7} [^\n]*\n?", re.M | re.S)
_TESTS = re.compile(rb'"tests":\s*\[\r?\n(.*?)^\s*\]', re.M | re.S)
_NAME = re.compile(rb'"(?:[^"\\\n]|\\.)*"')


def _side(data: bytes, path: Path, group: int) -> dict[bytes, tuple[Recording, list[str]]]:
    calls, found = StoredCalls(path, _HUNK.sub(lambda hunk: hunk[group], data)), {}
    for index, row in enumerate(calls.rows):
        one = calls.recording(index)
        body = one.request.body if one.request else b""
        found[jsonio.dump(row.entry | {"request": None}) + body] = one, row.tests
    return found


def salvage(data: bytes, path: Path) -> tuple[StoredCalls, set[str]]:
    """The calls of the tests that both sides agree on, and the names of the other tests.

    One side of a disputed call may be a blend of two recordings, so neither is trusted.
    """
    try:
        ours, theirs = _side(data, path, 1), _side(data, path, 2)
    except CassetteError:
        names = (name for listed in _TESTS.findall(data) for name in _NAME.findall(listed))
        return StoredCalls(path, None), {str(jsonio.parse(name)) for name in names}
    disputed = {test for call in ours.keys() ^ theirs.keys() for test in (ours | theirs)[call][1]}
    rows = [
        Row.of(recording, left)
        for recording, tests in ours.values()
        if (left := [test for test in tests if test not in disputed])
    ]
    return StoredCalls(path, render(rows) if rows else None), disputed
