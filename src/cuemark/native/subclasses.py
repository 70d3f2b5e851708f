"""Patching a class that C or Rust has made immutable, through a subclass that takes its name."""

from __future__ import annotations

from types import ModuleType
from typing import Any


def patchable(module: ModuleType, name: str) -> Any:
    """The subclass stays. Without patches, it does what its base does."""
    base = getattr(module, name)
    if base.__module__ == __name__:
        return base

    def new(kind: type, *args: Any, **kwargs: Any) -> Any:
        return base.__new__(kind, *args, **kwargs)

    setattr(module, name, kind := type(name, (base,), {"__new__": new}))
    return kind
