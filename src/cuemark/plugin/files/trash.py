"""Removing a cassette so that it can be restored."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import suppress
from datetime import date
from functools import cached_property
from pathlib import Path

from cuemark.plugin.files import naming
from cuemark.storage import disk


class Bin:
    """Where removed cassettes go. Each run has its own folder, so that no file overwrites another."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def folder(self) -> Path:
        parent = disk.cache_folder() / "pruned"
        parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{self._root.name}-{date.today()}-", dir=parent))

    def take(self, path: Path) -> None:
        target = self.folder / path.relative_to(self._root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
        with suppress(OSError):  # at the first folder that is not empty
            for folder in path.parents:
                if folder == self._root / naming.FOLDER:
                    break
                folder.rmdir()
