"""Which project a test belongs to, and whether that project uses cuemark. Every pytest run loads this.

pytest has one root for a run, which depends on its arguments. A test's own root is the one that pytest would
choose for its file alone. Cassettes that were recorded under another root stay there, and are found there.
"""

from __future__ import annotations

import re
from collections.abc import Container
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pytest

from cuemark.errors import OptionError
from cuemark.matching.config.pyproject import in_checkout, settings_at, tools_in

_MAX_FILES = 20  # to look into, since `cassettes/` may be full of another recorder's
_PROJECTS = pytest.StashKey["Projects"]()
_ONLY_PYTESTS = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
_SECTIONS = {"tox.ini": rb"(?m)^\[pytest\]", "setup.cfg": rb"(?m)^\[tool:pytest\]"}


def settings_of(root: Path) -> Container[str] | None:
    """The names in `[tool.cuemark]`, or None. A bad file is reported later, if the project uses us."""
    try:
        found = settings_at(root)
    except OptionError:
        return None
    return found and (found[1] if isinstance(found[1], dict) else ())


def has_cassettes(root: Path) -> bool:
    """Whether a project has cassettes of ours. This is known before anything is imported."""
    files = islice(filter(Path.is_file, (root / "cassettes").rglob("*.json")), _MAX_FILES)
    return any(b'"cuemark":' in path.read_bytes() for path in files)


class Project(NamedTuple):
    root: Path  # it has the cassettes
    package: Path  # the nearest folder with a pyproject.toml, up to the test's own root
    is_own_root: bool = True


def _configures_pytest(folder: Path) -> bool:
    if any((folder / name).is_file() for name in _ONLY_PYTESTS):
        return True
    for name, section in _SECTIONS.items():
        with suppress(OSError):
            if re.search(section, (folder / name).read_bytes()):
                return True
    with suppress(OSError, OptionError):
        return "pytest" in tools_in(folder / "pyproject.toml")
    return False


def _has_store(root: Path) -> bool:
    with suppress(OptionError):
        if found := settings_at(root):
            return found[0].parent == root and isinstance(found[1], dict) and "store" in found[1]
    return False


def _has_folder(root: Path) -> bool:
    with suppress(OSError):  # it may be another user's
        return (root / "cassettes").is_dir()
    return False


class Projects:
    def __init__(self, config: pytest.Config) -> None:
        self.node: pytest.Item | pytest.Collector | None = None  # the one that is being collected or run
        self._rootpath, self._has_ini = config.rootpath, config.inipath is not None
        given = config.known_args_namespace
        self._is_root_given = bool(given.rootdir or given.inifilename)
        self._own_root = cache(self._find_own_root)
        self._beside = cache(self._find_beside)
        self.others = cache(self._find_others)
        self.of_folder = cache(self._choose)
        self.is_used = cache(self._is_used)

    def _find_own_root(self, folder: Path) -> Path | None:
        """As pytest's documentation has it, under "Finding the rootdir"."""
        folders, fallback = (folder, *folder.parents), None
        for one in folders:
            if (one == self._rootpath and self._has_ini and not fallback) or _configures_pytest(one):
                return one
            fallback = fallback or (one if (one / "pyproject.toml").is_file() else None)
        return fallback or next((one for one in folders if (one / "setup.py").is_file()), None)

    def _find_beside(self, own: Path) -> list[Path]:
        """Sibling folders with cassettes. With no settings above them, `pytest a b` has `a` for its root."""
        with suppress(OSError):
            if not (own / ".git").exists() and not self._own_root(own.parent):
                return sorted(filter(_has_folder, own.parent.iterdir()))
        return []

    def at(self, root: Path, folder: Path) -> Project:
        """The project of the tests in `folder` whose cassettes are under `root`."""
        own = self._own_root(folder) or root
        below = (one for one in (folder, *folder.parents) if one.is_relative_to(own))
        package = next((one for one in below if (one / "pyproject.toml").is_file()), own)
        return Project(root, package, root == own)

    def _choose(self, folder: Path) -> Project:
        """Where new cassettes go. A package whose cassettes are all under an outer root keeps that root."""
        own = self._own_root(folder)
        if self._is_root_given or not own:
            return self.at(self._rootpath, folder)
        if not _has_folder(own):
            for outer in in_checkout(own)[1:]:
                is_stored = _has_store(outer) and settings_of(own) is None
                if is_stored or (outer / "cassettes" / own.relative_to(outer)).is_dir():
                    return self.at(outer, folder)
        return self.at(own, folder)

    def _find_others(self, folder: Path) -> list[Path]:
        """The roots that an earlier run may have had for the tests in `folder`, the nearest first."""
        own = self._own_root(folder)
        above = filter(_has_folder, dict.fromkeys([*in_checkout(own or folder), self._rootpath]))
        return [*above, *(self._beside(own) if own else ())]

    def of_node(self, node: pytest.Item | pytest.Collector) -> Project:
        is_folder = isinstance(node, pytest.Directory | pytest.Session)
        return self.of_folder(node.path if is_folder else node.path.parent)

    def _is_used(self, project: Project) -> bool:
        """Whether it has cassettes of ours, or has settings of ours or lies below some."""
        folders = {project.root, *in_checkout(project.package)}
        return any(settings_of(one) is not None for one in folders) or has_cassettes(project.root)


def projects_of(config: pytest.Config) -> Projects:
    if _PROJECTS not in config.stash:
        config.stash[_PROJECTS] = Projects(config)
    return config.stash[_PROJECTS]
