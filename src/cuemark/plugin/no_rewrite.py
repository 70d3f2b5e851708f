"""Keeping pytest from rewriting our modules, as it does all of a plugin's package.

It would ignore the bytecode that pip has compiled, and compile them again in each new environment.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import pytest


class _NoRewriteFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path, target) if name.startswith("cuemark.") else None


def leave_as_compiled(config: pytest.Config) -> None:
    sys.meta_path.insert(0, finder := _NoRewriteFinder())
    config.add_cleanup(partial(_remove, finder))


def _remove(finder: _NoRewriteFinder) -> None:
    sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]
