"""What cuemark raises and warns with. Every layer may import this module."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any, TypedDict


class CassetteError(Exception):
    """A cassette or a store cannot be read, written or used as asked.

    `path` and `line` say where, and are None if that is not known.
    """

    def __init__(self, message: str, *, path: Path | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class MissCause(TypedDict):
    """Why a call had no recording, to group tests by. It is plain data, so that xdist can send it."""

    name: str  # equal for misses that have the same cause
    lines: list[str]
    can_accept: bool
    can_record: bool  # False if the provider would refuse the request
    calls: int  # how many calls recording again would make; then their recorded tokens and price
    tokens: int
    usd: float | None


class MergeConflict(CassetteError):
    """A cassette holds a merge conflict."""


class CassetteMiss(BaseException):
    """A call has no recording. `key` is the call's key and `path` the cassette's file, where there is one.

    It is not an `Exception`: SDKs would retry one and report it as a connection error.
    """

    cause: MissCause | None = None
    _stack: TracebackType | None = None  # the app's frames, as they were when it made the call
    _scrub: Callable[[str], str] = str  # for what is later shown with the message, such as those frames

    def __init__(self, message: str, *, key: str | None = None, path: Path | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        """Frames and known secrets stay in this process."""
        return type(self), self.args, {"key": self.key, "path": self.path, "cause": self.cause}


class CassetteMissInWorker(CassetteMiss, ConnectionError):
    """A miss on a thread that did not open the cassette. It is an `Exception`, so that thread lives on."""


class Drift(CassetteMiss, AssertionError):
    """`record="verify"` could not confirm a recording. It fails its test in every way that a miss does."""


class CassetteWarning(UserWarning):
    """Something to know about a cassette that fails no test, such as a recording that was not saved."""


class CallSkipped(UserWarning):
    """One call of a file cannot be read. The others can."""


class OptionError(ValueError):
    """An option has an unknown name or a bad value."""
