"""Changing a file so that neither a crash nor another process can corrupt it."""

from __future__ import annotations

import hashlib
import os
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from cuemark.portable import identity, patiently, real_path
from cuemark.storage.lock_folder import lock_folder


def cache_folder() -> Path:
    """Where we keep the files that belong to the user and not to a repository."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("CUEMARK_CACHE_DIR") or user_cache_dir("cuemark"))


def _digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


def path_digest(path: Path) -> str:
    return _digest(real_path(path))


def cache_file(kind: str, cassette: Path, test: str, suffix: str) -> Path:
    """Where the cache folder has this kind of file for one test of one cassette."""
    owner = hashlib.sha256(test.encode(errors="surrogatepass")).hexdigest()[:16]
    return cache_folder() / kind / f"{path_digest(cassette)}-{owner}{suffix}"


def locked(path: Path, timeout_s: float = 120) -> AbstractContextManager[object]:
    """A lock on `path` among processes and threads. Its file stays out of the repository."""
    from filelock import FileLock

    lock_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(lock_folder() / _digest(identity(path)), timeout=timeout_s)


def replace(path: Path, data: bytes) -> None:
    """Put `data` at `path`, whole or not at all. The caller holds the lock."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    # One name for each file, so that the next save clears up after a process that was killed.
    partial = path.with_name(f".{path_digest(path)[:12]}.partial")
    try:
        partial.unlink(missing_ok=True)  # it may be read-only
        with open(partial, "wb") as file:
            if os.name != "nt":  # its only mode is read-only, and such a file cannot be cleared up
                with suppress(OSError):  # the file is new, or its file system has no modes
                    shutil.copymode(path, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        patiently(lambda: os.replace(partial, path))
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def remove(path: Path) -> None:
    """The caller holds the lock."""
    patiently(path.unlink)
