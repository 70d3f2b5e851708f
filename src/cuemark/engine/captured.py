"""Redirecting a built-in function in place, for code that already holds it.

`default_factory=datetime.now` keeps the function in a closure, or inside pydantic's compiled validator,
where no name can be rebound. So the function object itself is pointed at a stand-in. Python has no
way to do that, and this writes CPython's `PyCFunctionObject`. Tested with CPython 3.11 and 3.15.
"""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable, Collection
from functools import cache, partial
from pkgutil import resolve_name
from types import BuiltinFunctionType
from typing import Any

_METH_VARARGS_KEYWORDS = 3
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache  # a function only borrows its definition
def _calling_self(name: str) -> _MethodDef:
    call = ctypes.cast(ctypes.pythonapi.PyObject_Call, ctypes.c_void_p)
    return _MethodDef(name.encode(), call, _METH_VARARGS_KEYWORDS, None)


def _fields(function: Any) -> Any:
    """Its definition, `__self__`, `__module__`, weak references and vectorcall."""
    return (ctypes.c_void_p * 5).from_address(id(function) + object.__basicsize__)


def methods(classes: Collection[type], names: Collection[str]) -> list[Any]:
    """Each look-up of a built-in class method makes a new function. These are the ones still held."""
    return [
        holder
        for holder in gc.get_referrers(*classes)
        if type(holder) is BuiltinFunctionType and holder.__name__ in names
    ]


class _Target(partial[Any]):
    """A function is pickled as an attribute of its `__self__`, so this is pickled as the real owner."""

    def __reduce__(self) -> tuple[Any, ...]:
        owner = self.args[0].__self__
        name = f"{owner.__module__}:{owner.__qualname__}" if isinstance(owner, type) else owner.__name__
        return resolve_name, (name,)


class Redirection:
    """While it is on, `function` calls `stand_in(real, ...)`, which it only borrows from this object."""

    def __init__(self, function: Any, stand_in: Callable[..., Any]) -> None:
        self.function, self._own = function, _fields(function)[:]
        self.real = _new_function(*self._own[:3])  # this also keeps `__self__` alive
        self._target = _Target(stand_in, self.real)

    def switch(self, on: bool) -> None:
        fields = _fields(self.function)
        definition, target, _, _, vectorcall = self._own
        if on:
            definition, target = ctypes.addressof(_calling_self(self.real.__name__)), id(self._target)
        # One write, so that no thread meets half of it.
        fields[:] = [definition, target, fields[2], fields[3], None if on else vectorcall]
