"""Using a store that may offer no more than its protocol asks.

Beyond the protocols a store may have a `ttl` parameter on `set`; `keys()`, which lists its slots;
and `peek(keys)`, which reads several without counting them as look-ups.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from cuemark.errors import CassetteError
from cuemark.providers.keys import STREAM
from cuemark.store.base import parse_slot
from cuemark.store.file import CassetteFile
from cuemark.store.values import storable
from cuemark.wire.messages import Recording


def is_semantic(store: Any) -> bool:
    """Whether it is a `SemanticCache`, asked without importing one."""
    return getattr(store, "kind", None) == "semantic" and hasattr(store, "index")


def read(store: Any, slot: str) -> Any:
    return store.get_stream(slot) if slot.startswith(STREAM) else store.get(slot)


def checked(store: Any, slot: str, found: Any) -> Recording:
    """What `store` gave for `slot`, as a recording."""
    if type(found) is Recording:
        key = parse_slot(slot)[0]
        return found if found.key == key else replace(found, key=key)
    try:
        return storable(slot, found)
    except TypeError as error:
        raise CassetteError(f"{type(store).__name__} did not give back what it was given. {error}") from None


def set_plain(store: Any, slot: str, response: Any, ttl: float) -> None:
    from inspect import signature

    if ttl and "ttl" in signature(store.set).parameters:
        store.set(slot, response, ttl=ttl)
    else:
        store.set(slot, response)


def can_list(store: Any) -> bool:
    return hasattr(store, "keys") or isinstance(store, CassetteFile)


def first_slots(store: Any) -> list[str] | None:
    """The keys that `store` holds, without those of repeats, or None if it cannot say."""
    if isinstance(store, CassetteFile):
        return list(dict.fromkeys(recording.key for recording in store.recordings()))
    if not hasattr(store, "keys"):
        return None
    return [key for key in store.keys() if "#" not in key or parse_slot(key)[1] == 1]  # noqa: SIM118


def peek(store: Any, keys: Iterable[str]) -> dict[str, Recording]:
    if hasattr(store, "peek"):
        return dict(store.peek(keys))
    return {key: checked(store, key, found) for key in keys if (found := read(store, key)) is not None}
