"""Options that hold for a whole run: `[tool.cuemark]`, and pytest's flags."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from cuemark import real_clock
from cuemark.matching import config
from cuemark.matching.config import options
from cuemark.matching.config.pyproject import in_checkout, settings_at
from cuemark.secrets.handed_out import HandedOut

ON_VCRPY = "CUEMARK_ON_VCRPY"  # `cuemark migrate` sets this variable to run a moved suite on vcrpy again
# These must stay as they were when a call was recorded, or it may not be found.
_OF_THE_RECORDING = frozenset({"tenant", "providers", "key_headers", "store", "clock", "volatile"})
_INHERITED = ("redact", "unmarked")


@lru_cache(maxsize=64)
def from_pyproject(folder: str) -> Mapping[str, Any]:
    """The checked `[tool.cuemark]` table of the nearest `pyproject.toml` at or above `folder`."""
    if not (found := settings_at(Path(folder))):
        return {}
    path, table = found
    if ON_VCRPY in os.environ:
        table = {**table, "vcr_marker": False}
    return options.check(table, f"[tool.cuemark] of {path}")


def of_package(root: Path, package: Path, *, is_own_root: bool) -> Mapping[str, Any]:
    """The settings of a package whose cassettes are under `root`. Its own table wins.

    Cassettes under another's root were recorded with that root's settings, and must go on replaying.
    What any table above the package hides stays hidden, and its guard on unmarked calls holds.
    """
    own, of_root = from_pyproject(str(package)), from_pyproject(str(root))
    if not is_own_root:
        own = {name: value for name, value in own.items() if name not in _OF_THE_RECORDING}
    above = (one for one in in_checkout(package)[1:] if one != root and (one / "pyproject.toml").is_file())
    is_nested = (package / "pyproject.toml").is_file()
    tables = [from_pyproject(str(one)) for one in above] if is_nested else []
    inherited = [{name: table[name] for name in _INHERITED if name in table} for table in reversed(tables)]
    return options.combine(*inherited, of_root, own if is_nested and package != root else {})


@dataclass
class Run:
    """What pytest tells `use_cassette`. Outside pytest it has the defaults."""

    root: str | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    disabled: bool = False
    settings: Mapping[str, Any] | None = None  # by default, the table at `root`
    started_at: float = field(default_factory=real_clock.wall)
    test: Callable[[], str] = str  # the running test's id
    keys_read: set[str] = field(default_factory=set)  # variables that shared setup read while recording
    # The cassettes and tests that have sent each key. The app may have cached those answers.
    senders: dict[str, set[tuple[Path, str]]] = field(default_factory=dict)
    # What changed requests have gained, and for each id that was not saved, how to save its answer after all.
    new_words: set[str] = field(default_factory=set)
    unsaved_ids: dict[str, list[Callable[[], None]]] = field(default_factory=dict)
    handed_out: HandedOut = field(default_factory=HandedOut)
    on_close: Callable[[Any], None] | None = None  # is given each `Session` that `use_cassette` ends

    def resolve(self, given: Mapping[str, Any], fixture: Mapping[str, Any] | None = None) -> options.Options:
        """Options from checked layers: `given` wins, then the flags, the fixture, the file."""
        table = from_pyproject(self.root or os.getcwd()) if self.settings is None else self.settings
        merged = options.combine(table, fixture or {}, self.flags, given)
        if self.flags.get("record") in ("accept", "verify", "compare") and merged["record"] != "none":
            merged["record"] = self.flags["record"]  # these promise not to go live, or not to write
        return options.Options(**merged) if merged else options.DEFAULTS


_WITHOUT_PYTEST = Run()


def current() -> Run:
    return cast(Run, config.runs[-1]()) if config.runs else _WITHOUT_PYTEST
