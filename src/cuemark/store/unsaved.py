"""Good responses from runs that failed. They were paid for, so they wait outside the repository."""

from __future__ import annotations

from pathlib import Path

from cuemark.errors import CassetteError
from cuemark.store import disk
from cuemark.store.file import CassetteFile


def path_for(cassette: Path) -> Path:
    return disk.cache_folder() / "unsaved" / f"{disk.path_digest(cassette)}.json"


def open_for(cassette: Path, test: str) -> CassetteFile:
    path = path_for(cassette)
    try:
        return CassetteFile(path, test=test)
    except CassetteError as error:
        raise CassetteError(f"{error} (It holds unsaved responses for {cassette}.)", path=path) from None
