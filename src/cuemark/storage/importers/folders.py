"""Finding the files to read in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

_NEVER_CASSETTES = ("node_modules", "__pycache__", "site-packages")


def files_under(
    folder: Path, suffixes: tuple[str, ...], on_error: Callable[[OSError], None]
) -> Iterator[Path]:
    """In a fixed order, and without hidden files."""
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in _NEVER_CASSETTES)
        for name in sorted(names):
            if name.lower().endswith(suffixes) and not name.startswith("."):
                yield Path(parent, name)
