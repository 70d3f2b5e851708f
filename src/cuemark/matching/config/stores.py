"""The `store` and `matcher` options, which may name their values so that `pyproject.toml` can hold them."""

from __future__ import annotations

from functools import cache
from typing import Any

from cuemark.errors import CassetteError
from cuemark.storage.base import Cache, StreamCache, Wrapping

_STORES = "'file', 'memory', a Redis URL such as 'redis://localhost:6379/0', a Cache or a StreamCache"


@cache
def _named(name: str) -> Any:
    """One store for each name in a process, so that cassettes share its contents and its connections."""
    __tracebackhide__ = True
    from cuemark.storage.memory import MemoryCache
    from cuemark.storage.redis_ import RedisCache
    from cuemark.storage.redis_connection import SCHEMES

    if name == "memory":
        return MemoryCache()
    if not name.strip().startswith(SCHEMES):
        raise ValueError(f"it must be {_STORES}.")  # a mistyped URL may hold a password
    try:
        return RedisCache(name)
    except CassetteError as error:
        raise ValueError(str(error)) from None


def _tiers_of(store: Any) -> tuple[bool, bool]:
    """Whether `store` can hold plain responses, and whether streams."""
    if store is None:
        return True, True
    if isinstance(store, Wrapping):
        return _tiers_of(store.cache)
    if isinstance(store, type):
        raise ValueError(f"{store.__name__} is a class. Give an instance of it.")
    can = isinstance(store, Cache), isinstance(store, StreamCache)
    if not any(can):
        raise ValueError(
            f"{type(store).__name__} is neither a Cache (get, set, delete, clear) "
            "nor a StreamCache (get_stream, set_stream, delete_stream)."
        )
    return can


def stores(value: Any) -> tuple[Any, ...]:
    """The stores of plain responses and of streams, in which None is the cassette file. Empty if both are."""
    __tracebackhide__ = True
    given = list(value) if isinstance(value, list | tuple) else [value]
    if len(given) > 2:
        raise ValueError(f"it takes one store, or two (plain responses, then streams), not {len(given)}.")
    for at, store in enumerate(given):
        if isinstance(store, str):
            given[at] = None if store == "file" else _named(store)
    can = list(map(_tiers_of, given))
    if len(given) == 1:
        given = [given[0] if able else None for able in can[0]]
    elif given and not (can[0][0] and can[1][1]):
        if not (can[1][0] and can[0][1]):
            raise ValueError("of two stores, one must be a Cache and the other a StreamCache.")
        given.reverse()
    return tuple(given) if any(store is not None for store in given) else ()


def matcher(value: Any) -> Any:
    """A checked matcher, or the name of one. Nothing is loaded yet."""
    if isinstance(value, str):
        if value != "lexical" and value.partition(":")[0] != "embedding":
            raise ValueError(
                f"{value!r} is not 'lexical', 'embedding' or 'embedding:<folder or model name>'."
            )
    elif value is not None and (
        isinstance(value, type) or not all(hasattr(value, name) for name in ("match", "index", "remove"))
    ):
        raise ValueError("it must be 'lexical', 'embedding', or an object with match, index and remove.")
    return value
