"""Patches that can be undone, also when another library has patched the same name since."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wrapt import FunctionWrapper

# As in wrapt: the original, the object that it is bound to, the arguments and the keywords.
Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


@dataclass(eq=False)
class _Patch:
    owner: object
    name: str
    below: object  # None if the owner only inherited the name
    is_on: bool = True
    layer: object = None


class Patches:
    def __init__(self) -> None:
        self._applied: list[_Patch] = []

    def wrap(self, owner: object, name: str, wrapper: Wrapper) -> None:
        """Send calls of a function in a class or a module through `wrapper`."""
        patch = _Patch(owner, name, vars(owner).get(name))
        patch.layer = FunctionWrapper(patch.below or getattr(owner, name), wrapper, lambda: patch.is_on)
        setattr(owner, name, patch.layer)
        self._applied.append(patch)

    def undo(self) -> None:
        """A patch that lies under another library's stays there, and only passes calls on."""
        while self._applied:
            patch = self._applied.pop()
            patch.is_on = False
            if vars(patch.owner).get(patch.name) is not patch.layer:
                continue
            if patch.below is None:
                delattr(patch.owner, patch.name)
            else:
                setattr(patch.owner, patch.name, patch.below)
