"""Finding a project's `[tool.cuemark]`. Every pytest run loads this, so it checks nothing."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from cuemark.errors import OptionError


@lru_cache(maxsize=32)
def _parsed(text: str) -> dict[str, Any]:
    """A run asks about each file several times, and parsing a long one takes milliseconds."""
    import tomllib

    return tomllib.loads(text)


def tools_in(path: Path) -> Any:
    """The `[tool]` table of a `pyproject.toml`. Callers share it, and must not change it."""
    try:
        return _parsed(path.read_text("utf-8-sig")).get("tool", {})
    except ValueError as error:
        raise OptionError(f"Cannot read {path}: {error}") from None


def settings_at(folder: Path) -> tuple[Path, Any] | None:
    """The nearest `pyproject.toml` at or above `folder` with its table, if it has one."""
    for parent in (folder, *folder.parents):
        if (path := parent / "pyproject.toml").is_file():
            table = tools_in(path).get("cuemark")
            return None if table is None else (path, table)
    return None


def in_checkout(folder: Path) -> list[Path]:
    """`folder` and those above it, up to the top of its git checkout."""
    folders = [folder, *folder.parents]
    top = next((at for at, one in enumerate(folders) if os.path.exists(one / ".git")), len(folders))
    return folders[: top + 1]
