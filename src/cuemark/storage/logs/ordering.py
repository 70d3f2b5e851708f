"""Putting calls in the order of time, in memory that does not grow with their number."""

from __future__ import annotations

import heapq
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO

from cuemark.storage.logs.logged import LoggedCall

_HELD_BYTES = 48 << 20  # of the log. More goes to temporary files, which have no name


def _time(call: LoggedCall) -> float:
    return call.sent_s or 0


def _stored(calls: list[LoggedCall], file: IO[bytes]) -> Iterator[LoggedCall]:
    for call in sorted(calls, key=_time):
        pickle.dump(call, file, pickle.HIGHEST_PROTOCOL)
    file.seek(0)
    return (pickle.load(file) for _ in range(len(calls)))


def by_time(sized: Iterable[tuple[LoggedCall, int]]) -> Iterator[LoggedCall]:
    """Each call comes with the bytes that it took in the log. Calls of one moment keep their order."""
    with ExitStack() as files:
        runs: list[Iterator[LoggedCall]] = []
        held: list[LoggedCall] = []
        held_bytes = 0
        for call, size_bytes in sized:
            held.append(call)
            if (held_bytes := held_bytes + size_bytes) > _HELD_BYTES:
                runs.append(_stored(held, files.enter_context(tempfile.TemporaryFile())))
                held, held_bytes = [], 0
        yield from heapq.merge(*runs, sorted(held, key=_time), key=_time)
