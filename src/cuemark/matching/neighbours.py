"""The other cassette that holds a call, as after a test was renamed."""

from __future__ import annotations

from itertools import chain, islice
from pathlib import Path

_MAX_NEIGHBOURS = 2000
_MAX_NEIGHBOUR_BYTES = 100_000_000


def neighbour(key: str, path: Path, root: Path) -> Path | None:
    """Another cassette that holds `key`: one in the same folder, or failing that under `root`."""
    budget, wanted = _MAX_NEIGHBOUR_BYTES, f'"{key}"'.encode()
    others = chain(path.parent.glob("*.json"), root.rglob("*.json") if root != path.parent else ())
    for other in islice(others, _MAX_NEIGHBOURS):
        try:
            budget -= other.stat().st_size
            if budget > 0 and other != path and wanted in other.read_bytes():
                return other
        except OSError:
            continue
    return None
