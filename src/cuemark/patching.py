"""Patches that can be undone, also when another library has patched the same name since."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from wrapt import FunctionWrapper

# As in wrapt: the original, the object that it is bound to, the arguments and the keywords.
Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]

_subclasses: dict[type, type] = {}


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


class _InClass(FunctionWrapper):  # type: ignore[type-arg]
    """`mock.patch` takes a method from its class's dict, and calls it as a plain function."""

    _self_class: type | tuple[()] = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if args and isinstance(args[0], self._self_class):
            return self.__get__(args[0], type(args[0]))(*args[1:], **kwargs)
        return super().__call__(*args, **kwargs)


class Patch(NamedTuple):
    owner: object
    name: str
    wrapper: Wrapper
    below: Any  # None if the owner only inherited the name
    layer: object
    switch: list[bool]  # emptied to turn it off. wrapt tests that for each call, without running our code


class Patches:
    def __init__(self) -> None:
        self._applied: list[Patch] = []
        self.latest: dict[tuple[object, str], Patch] = {}  # by class or module, and name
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

    def retry(self) -> None:
        waiting, self._waiting = self._waiting, []
        for owner, name, wrapper in waiting:
            self.wrap_below_others(owner, name, wrapper)

    def wrap(self, owner: object, name: str, wrapper: Wrapper) -> None:
        """Send calls of a function in a class or a module through `wrapper`."""
        if (earlier := self.latest.get((owner, name))) and earlier.wrapper is wrapper:
            return  # under gevent, two modules have the same class
        below, switch = vars(owner).get(name), [True]
        kind: Any = _InModule if isinstance(owner, ModuleType) else _InClass
        layer = kind(below or getattr(owner, name), wrapper, switch)
        if kind is _InModule:
            layer._self_name = f"{vars(owner)['__name__']}:{name}"
        else:
            layer._self_class = owner if isinstance(owner, type) else ()
        setattr(owner, name, layer)
        self._applied.append(patch := Patch(owner, name, wrapper, below, layer, switch))
        self.latest[owner, name] = patch

    def subclass(self, module: ModuleType, name: str) -> Any:
        """For a class that C or Rust has made immutable: a subclass takes its name, and can be patched.

        Without patches, a subclass that the app still holds does what its base does.
        """
        base = getattr(module, name)

        def new(kind: type, *args: Any, **kwargs: Any) -> Any:
            return base.__new__(kind, *args, **kwargs)

        def undo() -> None:
            if getattr(module, name) is kind:
                setattr(module, name, base)

        # The same one each time, or `from pycurl import Curl` would escape the next run's patches.
        kind = _subclasses.setdefault(base, type(name, (base,), {"__new__": new}))
        setattr(module, name, kind)
        self.on_undo(undo)
        return kind

    def undo(self) -> None:
        """A patch that lies under another library's stays there, and only passes calls on."""
        self._waiting.clear()
        self.latest.clear()
        while self._undoers:
            self._undoers.pop()()
        while self._applied:
            patch = self._applied.pop()
            patch.switch.clear()
            if vars(patch.owner).get(patch.name) is not patch.layer:
                continue
            if patch.below is None:
                delattr(patch.owner, patch.name)
            else:
                setattr(patch.owner, patch.name, patch.below)
