"""Patches that can be undone, also when another library has patched the same name since."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from wrapt import FunctionWrapper

# As in wrapt: the original, the object that it is bound to, the arguments and the keywords.
Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


def class_from(module: str, kind: type) -> Any:
    """The base of `kind` that `module` defines, since truststore, for one, puts a subclass in its place.

    It is `kind` itself if there is none, as with gevent's socket.
    """
    return next((base for base in kind.__mro__ if base.__module__ == module), kind)


class _InModule(FunctionWrapper):  # type: ignore[type-arg]
    """Pickled by name, like the function itself, as in `pool.map(os.system, commands)`."""

    _self_name = ""

    def __reduce_ex__(self, protocol: object) -> Any:
        from pkgutil import resolve_name

        return resolve_name, (self._self_name,)


@dataclass(eq=False)
class _Patch:
    owner: object
    name: str
    wrapper: Wrapper
    below: Any  # None if the owner only inherited the name
    is_on: bool = True
    layer: object = None


class Patches:
    def __init__(self) -> None:
        self._applied: list[_Patch] = []
        self._layers: dict[tuple[object, str], object] = {}
        self._undoers: list[Callable[[], object]] = []
        self._waiting: list[tuple[type, str, Wrapper]] = []

    def wrap_below_others(self, owner: type, name: str, wrapper: Wrapper) -> None:
        """As `wrap`, but while another library's patch is there, leave it to a later `retry`."""
        method = getattr(owner, name)
        home = getattr(method, "__module__", "").partition(".")[0]
        if home == owner.__module__.partition(".")[0] and not hasattr(method, "__wrapped__"):
            self.wrap(owner, name, wrapper)
        else:
            self._waiting.append((owner, name, wrapper))

    def on_undo(self, undo: Callable[[], object]) -> None:
        """For a change that is no wrapper."""
        self._undoers.append(undo)

    def is_on_top(self, owner: type, name: str) -> bool:
        """Whether our patch is the first to get calls of this method."""
        layer = self._layers.get((owner, name))
        return layer is not None and vars(owner).get(name) is layer

    def retry(self) -> None:
        waiting, self._waiting = self._waiting, []
        for owner, name, wrapper in waiting:
            self.wrap_below_others(owner, name, wrapper)

    def wrap(self, owner: object, name: str, wrapper: Wrapper) -> None:
        """Send calls of a function in a class or a module through `wrapper`."""
        if any(one.owner is owner and one.name == name and one.wrapper is wrapper for one in self._applied):
            return  # under gevent, two modules have the same class

        def bound(original: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            __tracebackhide__ = True
            if instance is None and args and isinstance(owner, type) and isinstance(args[0], owner):
                # `mock.patch` takes a method from its class's dict, and calls it as a plain function.
                return wrapper(partial(original, args[0]), args[0], args[1:], kwargs)
            return wrapper(original, instance, args, kwargs)

        patch = _Patch(owner, name, wrapper, vars(owner).get(name))
        kind = _InModule if isinstance(owner, ModuleType) else FunctionWrapper
        patch.layer = kind(patch.below or getattr(owner, name), bound, lambda: patch.is_on)
        if isinstance(patch.layer, _InModule):
            patch.layer._self_name = f"{vars(owner)['__name__']}:{name}"
        setattr(owner, name, patch.layer)
        self._applied.append(patch)
        self._layers[owner, name] = patch.layer

    def undo(self) -> None:
        """A patch that lies under another library's stays there, and only passes calls on."""
        self._waiting.clear()
        self._layers.clear()
        while self._undoers:
            self._undoers.pop()()
        while self._applied:
            patch = self._applied.pop()
            patch.is_on = False
            if vars(patch.owner).get(patch.name) is not patch.layer:
                continue
            if patch.below is None:
                delattr(patch.owner, patch.name)
            else:
                setattr(patch.owner, patch.name, patch.below)
