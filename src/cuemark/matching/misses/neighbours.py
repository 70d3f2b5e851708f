"""The other cassette that holds a call, as after a test was renamed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

_MAX_NEIGHBOURS = 2000
_MAX_NEIGHBOUR_BYTES = 100_000_000


def likeness(one: Path, other: Path) -> tuple[float, float]:
    """How alike two cassettes' names are: first by their words in any order, then as they are spelled."""
    from rapidfuzz import fuzz

    names = [
        re.sub(r"(-[0-9a-f]{8})?\.json$", "", f"{path.parent.name}/{path.name}") for path in (one, other)
    ]
    first, second = (re.sub(r"[\W_]+", " ", name) for name in names)
    return fuzz.token_sort_ratio(first, second), fuzz.ratio(str(one), str(other))


def _holders(key: str, path: Path, root: Path) -> Iterator[Path]:
    budget, wanted = _MAX_NEIGHBOUR_BYTES, f'"{key}"'.encode()
    others = chain(path.parent.glob("*.json"), root.rglob("*.json") if root != path.parent else ())
    for other in dict.fromkeys(islice(others, _MAX_NEIGHBOURS)):
        try:
            budget -= other.stat().st_size
            if budget > 0 and other != path and wanted in other.read_bytes():
                yield other
        except OSError:
            continue


def neighbour(key: str, path: Path, root: Path) -> Path | None:
    """Of the other cassettes that hold `key`, beside `path` or under `root`, the one named most like it."""
    return max(sorted(_holders(key, path, root)), key=lambda other: likeness(path, other), default=None)
