"""Swapping functions in every module that has imported them, and swapping them back."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any


class _Sites:
    """Where modules bind the watched functions. A search is slow, so one serves every `Rebinding`."""

    def __init__(self) -> None:
        self._watched: set[int] = set()
        self._homes: set[str] = set()
        self._modules: dict[str, Any] = {}
        self._spaces: dict[str, dict[str, Any]] = {}
        self._sizes: dict[str, int] = {}
        self._sites: dict[str, list[str]] = {}

    def watch(self, real: Any, replacement: Any) -> None:
        self._watched |= {id(real), id(replacement)}
        self._homes.add(getattr(real, "__module__", ""))
        self._sizes = {}

    def search(self) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
        """A module is searched again only if it is new, has grown, or may have had a function mocked."""
        if (modules := sys.modules.copy()) != self._modules:
            for name, module in modules.items():
                if self._modules.get(name) is not module and issubclass(type(module), ModuleType):
                    # `vars` would load a lazy module.
                    self._spaces[name] = object.__getattribute__(module, "__dict__")
                    self._sizes.pop(name, None)
            self._modules = modules
        sizes = dict(zip(self._spaces, map(len, self._spaces.values()), strict=True))
        grown = [] if sizes == self._sizes else [n for n, size in sizes.items() if self._sizes.get(n) != size]
        self._sizes = sizes
        for name in (*grown, *self._homes & self._spaces.keys()):
            space = self._spaces[name]
            if not self._watched.isdisjoint(map(id, space.values())):
                self._sites[name] = [
                    bound for bound, value in space.copy().items() if id(value) in self._watched
                ]
        return ((name, self._spaces[name], sites) for name, sites in self._sites.items())


_lock = threading.RLock()
_sites = _Sites()


class Rebinding:
    """`pairs` are originals with their replacements. `applies` chooses the modules, by name.

    A replacement can outlive its use in a closure or a default value, so it must then act as the original.
    """

    def __init__(self, pairs: Iterable[tuple[Any, Any]], applies: Callable[[str], bool] = bool) -> None:
        pairs = list(pairs)
        self.replacements = {id(original): replacement for original, replacement in pairs}
        self.originals = {id(replacement): original for original, replacement in pairs}
        self.applies = applies
        with _lock:
            for pair in pairs:
                _sites.watch(*pair)


def switch(on: bool, *rebindings: Rebinding) -> None:
    """Put the replacements in place, or the originals back."""
    with _lock:
        found = list(_sites.search())
        for rebinding in rebindings:
            swaps = rebinding.replacements if on else rebinding.originals
            for name, space, sites in found:
                if not on or rebinding.applies(name):
                    for bound in sites:
                        if (swap := swaps.get(id(space.get(bound)))) is not None:
                            space[bound] = swap
