"""The `[tool.cuemark]` table of the project's `pyproject.toml`. Nothing that it has is taken away."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from cuemark.errors import OptionError
from cuemark.matching.config import options
from cuemark.storage import disk

_BOM = "\ufeff"


def _read(path: Path) -> str:
    return path.read_bytes().decode() if path.is_file() else ""


def _parse(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(_read(path).removeprefix(_BOM).replace("\r\n", "\n"))
    except (TOMLKitError, UnicodeError) as error:
        raise OptionError(f"Cannot read {path}: {error}") from None


def _literal(text: str) -> Any:
    """A pattern is easier to read without a second level of backslashes."""
    return tomlkit.string(text, literal="\\" in text and "'" not in text and text.isprintable())


class ProjectSettings:
    def __init__(self, root: Path) -> None:
        self.path = root / "pyproject.toml"
        self.changed: list[str] = []
        self._document = _parse(self.path)
        if "cuemark" not in self._document.get("tool", {}):
            # Text at the end leaves every other line where it is, however the tables are ordered.
            text = self._document.as_string()
            gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
            self._document = tomlkit.parse(f"{text}{gap}[tool.cuemark]\n")
        if not self.path.exists():  # the new file hides the one above it
            above = filter(Path.is_file, (folder / self.path.name for folder in root.parents))
            inherited = _parse(next(above, self.path)).unwrap().get("tool", {}).get("cuemark", {})
            self._table.update(inherited)

    @property
    def _table(self) -> Any:
        document: Any = self._document
        return document["tool"]["cuemark"]

    def checked(self) -> Mapping[str, Any]:
        return options.check(self._document.unwrap()["tool"]["cuemark"], f"[tool.cuemark] of {self.path}")

    def has(self, name: str) -> bool:
        return name in self._table

    def set(self, name: str, value: object) -> None:
        if self._table.get(name) != value:
            self._table[name] = value
            self.changed.append(f"{name} = {tomlkit.item(value).as_string()}")

    def add(self, name: str, values: Iterable[str]) -> None:
        """Add to a list. `name` may be that of a list in a table, as in `redact.headers`."""
        *outer, last = name.split(".")
        for value in values:
            table = self._table
            for part in outer:
                if part not in table:
                    table[part] = tomlkit.inline_table()
                if isinstance(table[part], list):
                    table[part].append(tomlkit.inline_table())
                table = table[part][-1] if isinstance(table[part], list) else table[part]
            if not isinstance(held := table.get(last), list):
                table[last] = tomlkit.array().multiline(not outer)
                table[last].extend([held] if held else [])
            if value not in table[last]:
                table[last].append(_literal(value))
                self.changed.append(f"{name} += {_literal(value).as_string()}")

    def save(self) -> None:
        before, text = _read(self.path), self._document.as_string()
        text = text.replace("\n", "\r\n") if "\r\n" in before else text
        if self.changed:
            with disk.locked(self.path):
                disk.replace(self.path, (_BOM * before.startswith(_BOM) + text).encode())
