"""Setting placeholder credentials in the environment, and seeing which keys the app reads from it.

`os.environ` has no hooks, so both patch its class, which is private. Tested with Python 3.11 to 3.15.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterator
from types import ModuleType
from typing import Any

from cuemark.llm.credential_variables import is_api_key
from cuemark.patching import Patches
from cuemark.secrets.roles import PLACEHOLDER

_lock = threading.Lock()
_held: list[Collection[str]] = []
_replaced: dict[str, str | None] = {}  # each variable that we set, and what it was
_watches: list[set[str]] = []
_watching = Patches()
_listed: dict[str, str] = {}
read_in_run: set[str] = set()


def _get(name: str) -> str | None:
    """Read a variable by the name object in `_listed`, so that it does not count as read by the app."""
    return os.environ.get(_listed.setdefault(name, "".join([*name])))


def is_users(name: str) -> bool:
    """Whether the variable has a value that is not ours."""
    return _get(name) not in (None, "", PLACEHOLDER)


def is_holding() -> bool:
    return bool(_held)


def hold(names: Collection[str]) -> None:
    """Give each of these that has no value a placeholder, until a matching `release`."""
    with _lock:
        _held.append(names)
        for name in names:
            # CI systems pass a secret that a fork may not see as an empty string.
            if not (value := _get(name)):
                _replaced.setdefault(name, value)
                os.environ[name] = PLACEHOLDER


def release(names: Collection[str]) -> None:
    with _lock:
        _held.remove(names)
        for name in names:
            if name not in _replaced or any(name in others for others in _held):
                continue
            value = _replaced.pop(name)
            if _get(name) != PLACEHOLDER:  # the test has changed it
                continue
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _setdefault(original: Any, environ: Any, args: Any, kwargs: Any) -> Any:
    """The app would have found the variable unset."""
    name = args[0] if args else kwargs.get("key")
    if _replaced.get(name, "") is None and environ.get(name) == PLACEHOLDER:
        del environ[name]
    return original(*args, **kwargs)


def install(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module._Environ, "setdefault", _setdefault)


def _names(original: Any, environ: object, args: Any, kwargs: Any) -> Iterator[Any]:
    """Many libraries go through all variables. They get names that `_value` can tell by their identity."""
    for name in original():
        yield _listed.setdefault(name, name) if isinstance(name, str) and is_api_key(name) else name


def _value(original: Any, environ: object, args: Any, kwargs: Any) -> Any:
    value, name = original(*args, **kwargs), args[0]
    if value and isinstance(name, str) and is_api_key(name) and _listed.get(name) is not name:
        for names in tuple(_watches):
            names.add(name)
    return value


def watch(names: set[str]) -> None:
    """Until `unwatch`, add to `names` each key that is set and that the app asks for by name."""
    with _lock:
        if not _watches:
            _watching.wrap(os._Environ, "__iter__", _names)
            _watching.wrap(os._Environ, "__getitem__", _value)
        _watches.append(names)


def unwatch(names: set[str]) -> None:
    with _lock:
        _watches[:] = [other for other in _watches if other is not names]
        if not _watches:
            _watching.undo()


def watch_whole_run() -> Callable[[], None]:
    """Fill `read_in_run`. Returns the undoing."""

    def undo() -> None:
        unwatch(read_in_run)
        read_in_run.clear()

    watch(read_in_run)
    return undo
