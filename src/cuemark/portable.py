"""What Windows does in its own way: paths, shell words, and waking a socket's reader."""

from __future__ import annotations

import os
import re
import shlex
import socket

_PLAIN_ON_WINDOWS = re.compile(r"[\w./:=+-]+", re.ASCII)


def relative(path: str | os.PathLike[str], start: str | os.PathLike[str]) -> str:
    """`path` as seen from `start`, with forward slashes. On another Windows drive it stays absolute."""
    try:
        found = os.path.relpath(path, start)
    except ValueError:
        found = os.path.abspath(path)
    return found.replace(os.path.sep, "/")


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
