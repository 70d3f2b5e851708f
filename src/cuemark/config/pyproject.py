"""Finding a project's `[tool.cuemark]`. Every pytest run loads this, so it checks nothing."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

from cuemark.errors import OptionError


def settings_at(folder: Path) -> tuple[Path, Any] | None:
    """The nearest `pyproject.toml` at or above `folder` with its table, if it has one."""
    for parent in (folder, *folder.parents):
        if (path := parent / "pyproject.toml").is_file():
            try:
                table = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("cuemark")
            except ValueError as error:
                raise OptionError(f"Cannot read {path}: {error}") from None
            return None if table is None else (path, table)
    return None
