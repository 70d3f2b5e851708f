"""Patching a class that C or Rust has made immutable, through a subclass that takes its name."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from cuemark.patching import Patches

_subclasses: dict[type, type] = {}


def patchable(module: ModuleType, name: str, patches: Patches) -> Any:
    """Without patches, a subclass that the app still holds does what its base does."""
    base = getattr(module, name)

    def new(kind: type, *args: Any, **kwargs: Any) -> Any:
        return base.__new__(kind, *args, **kwargs)

    def undo() -> None:
        if getattr(module, name) is kind:
            setattr(module, name, base)

    # The same one each time, or `from pycurl import Curl` would escape the next run's patches.
    kind = _subclasses.setdefault(base, type(name, (base,), {"__new__": new}))
    setattr(module, name, kind)
    patches.on_undo(undo)
    return kind
