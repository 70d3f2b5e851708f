"""What Windows does in its own way: paths, shell words, busy files, and waking a socket's reader."""

from __future__ import annotations

import os
import re
import shlex
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

_T = TypeVar("_T")
_RETRY_WAITS_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8)

_PLAIN_ON_WINDOWS = re.compile(r"[\w./:=+-]+", re.ASCII)


def relative(path: str | os.PathLike[str], start: str | os.PathLike[str]) -> str:
    """`path` as seen from `start`, with forward slashes. On another Windows drive it stays absolute."""
    try:
        found = os.path.relpath(path, start)
    except ValueError:
        found = os.path.abspath(path)
    return found.replace(os.path.sep, "/")


def real_path(path: str | os.PathLike[str]) -> str:
    """`path` with its links followed. It stays the same while other processes make or replace the file.

    `os.path.realpath` does not on Windows. It opens the file to ask for its name, and it keeps the prefix of
    a long path if the file or a folder appears between two of its looks.
    """
    folder, name = os.path.split(path)
    is_plain = name not in ("", os.curdir, os.pardir) and not os.path.islink(path)
    found = os.path.join(os.path.realpath(folder), name) if is_plain else os.path.realpath(path)
    return found.replace("\\\\?\\UNC\\", "\\\\", 1).removeprefix("\\\\?\\")


def identity(path: str | os.PathLike[str]) -> str:
    """The same for every name that links, or a file system that ignores case, give one file."""
    return real_path(path).casefold()


def quoted(argument: str) -> str:
    """One argument of a command that the user will paste into a shell."""
    if not _has_windows_shell():
        return shlex.quote(argument)
    if _PLAIN_ON_WINDOWS.fullmatch(argument):
        return argument
    # Only double quotes work in both cmd and PowerShell. Backslashes count double before one.
    escaped = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", argument)
    return f'"{escaped}"'


def assignment(name: str, value: str) -> str:
    """The line that sets an environment variable in the user's shell."""
    if not _has_windows_shell():
        return f"export {name}={shlex.quote(value)}"
    if "PROMPT" in os.environ:  # cmd sets it, and PowerShell does not
        return f'set "{name}={value}"'
    escaped = value.replace("'", "''")
    return f"$env:{name} = '{escaped}'"


def wake_reader(connection: socket.socket) -> None:
    """End `connection` under a thread that waits to read it. It acts below TLS, which is in use."""
    socket.socket.shutdown(connection, socket.SHUT_RDWR)
    if os.name == "nt":  # there the read would go on until the server hangs up too
        socket.SocketType.close(connection)


def _has_windows_shell() -> bool:
    return os.name == "nt" and "MSYSTEM" not in os.environ  # Git Bash sets it


def patiently(action: Callable[[], _T]) -> _T:
    """Windows refuses to change a file that is open elsewhere, and to open one that is being replaced."""
    for wait_s in _RETRY_WAITS_S:
        with suppress(PermissionError):
            return action()
        threading.Event().wait(wait_s)  # the test may have mocked `time.sleep`
    return action()
