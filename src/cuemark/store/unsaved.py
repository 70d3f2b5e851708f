"""Good responses from runs that failed. They were paid for, so they wait outside the repository."""

from __future__ import annotations

import os
from pathlib import Path

from cuemark.errors import CassetteError
from cuemark.store import disk
from cuemark.store.file import CassetteFile


def path_for(cassette: Path) -> Path:
    from platformdirs import user_cache_dir

    folder = os.environ.get("CUEMARK_CACHE_DIR") or user_cache_dir("cuemark")
    return Path(folder, "unsaved", f"{disk.path_digest(cassette)}.json")


def open_for(cassette: Path, test: str) -> CassetteFile:
    path = path_for(cassette)
    try:
        return CassetteFile(path, test=test)
    except CassetteError as error:
        raise CassetteError(f"{error} (It holds unsaved responses for {cassette}.)", path=path) from None
