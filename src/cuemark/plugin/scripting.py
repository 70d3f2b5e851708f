"""Which tests script their answers. Their fixtures need placeholder keys before `reply` is called."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cuemark.intercept.credentials import Scripting


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


@lru_cache(maxsize=4096)
def _replies(function: FunctionType, depth: int = 3) -> bool:
    """Whether `cassette.reply` is written in it, or in a function of the project's that it names."""
    names = set(_names(function.__code__))
    with suppress(OSError):
        if "reply" in names and "cassette.reply" in inspect.getsource(function):
            return True
    named = [function.__globals__.get(name) for name in names] if depth else []
    named += [vars(module).get(name) for module in named if type(module) is ModuleType for name in names]
    return any(
        type(other) is FunctionType
        and "-packages" not in other.__code__.co_filename
        and _replies(other, depth - 1)
        for other in named
    )


def _scripts(item: Any) -> bool:
    """No public API gives a test's fixtures; tested with pytest 8.2 and 9.2."""
    if "cassette" not in getattr(item, "fixturenames", ()):
        return False
    fixtures = (one.func for chain in item._fixtureinfo.name2fixturedefs.values() for one in chain)
    functions = (
        inspect.unwrap(getattr(one, "__func__", one)) for one in (getattr(item, "obj", item), *fixtures)
    )
    return any(type(function) is FunctionType and _replies(function) for function in functions)


def among(items: Sequence[Any]) -> Scripting:
    found = set(map(_scripts, items))
    return "none" if True not in found else "some" if False in found else "all"
