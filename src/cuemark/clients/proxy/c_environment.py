"""The environment that C and Rust code reads, and that a new process inherits.

`os.putenv` sets it and leaves `os.environ` alone. So Python's clients do not see our variables, and
`os.environ` always says what the user wants, for the proxy's own calls and for the undoing.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count, takewhile

Changes = Mapping[str, str | None]  # None removes a variable

TOKEN = os.urandom(8).hex()  # by which the proxy knows the code that reads this environment
_lock = threading.RLock()
_lasting: Changes = {}
_users: Changes = {}  # the user's own values, as far as `keep` was told them
_brief: dict[object, Changes] = {}  # while a process is started
_ours: Changes = {}  # what is set now


def put(changes: Changes) -> None:
    for name, value in changes.items():
        if value is None:
            os.unsetenv(name)
        else:
            os.putenv(name, value)


def _apply() -> None:
    global _ours
    wanted = _lasting
    for changes in _brief.values():
        wanted = {**wanted, **changes}
    if ended := _ours.keys() - wanted:
        put({name: _users[name] if name in _users else os.environ.get(name) for name in ended})
    put(wanted)
    _ours = wanted


def has_changed(name: str) -> bool:
    return name in _ours


def as_the_user_has_them() -> Changes:
    """The changes that would undo ours."""
    return {name: os.environ.get(name) for name in _ours}


def keep(changes: Changes, users: Changes) -> None:
    """`changes` take the place of the last that were kept. `users` spares the slow reads of `os.environ`."""
    global _lasting, _users
    with _lock:
        _lasting, _users = changes, users
        _apply()


@contextmanager
def changed(changes: Changes) -> Iterator[None]:
    """For a way to start a process that takes no environment."""
    key = object()
    try:
        with _lock:
            _brief[key] = changes
            _apply()
        yield
    finally:
        with _lock:
            _brief.pop(key, None)
            _apply()


def _after_a_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _brief.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_a_fork)


def _entries() -> Iterator[str]:
    import ctypes

    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.GetEnvironmentStringsW.restype = ctypes.c_void_p
        start = at = kernel.GetEnvironmentStringsW()
        while entry := ctypes.wstring_at(at):
            at += len(entry.encode("utf-16-le", "surrogatepass")) + 2
            yield entry
        kernel.FreeEnvironmentStringsW(ctypes.c_void_p(start))
    elif table := ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ"):
        yield from map(os.fsdecode, takewhile(bool, map(table.__getitem__, count())))


def inherited() -> dict[str, str]:
    """What a child would get without us. `os.environ` lacks what `os.putenv` or a C library has set."""
    with _lock:
        try:
            entries = list(_entries())
        except (ImportError, OSError, ValueError):  # a Python without ctypes, or a static one
            return dict(os.environ)
        undoing = as_the_user_has_them()
    # On Windows a name may start with "=", and its case does not count.
    pairs = [(one[:at], one[at + 1 :]) for one in entries if (at := one.find("=", 1)) > 0]
    found = {name.upper() if os.name == "nt" else name: value for name, value in [*pairs, *undoing.items()]}
    return {name: value for name, value in found.items() if value is not None}
