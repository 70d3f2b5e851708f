"""What cuemark raises and warns with. Every layer may import this module."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict


class CassetteError(Exception):
    """A cassette or a store cannot be read or written."""

    def __init__(self, message: str, *, path: Path | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class Cause(TypedDict):
    """What a miss may have in common with those of other tests. It is plain data, to travel from xdist."""

    name: str  # equal for misses that have the same cause
    lines: list[str]
    can_accept: bool
    calls: int  # that recording again would make, with their recorded tokens and price
    tokens: int
    usd: float | None


class MergeConflict(CassetteError):
    """A cassette holds conflict marks."""


class CassetteMiss(BaseException):
    """A call has no recording.

    It is not an `Exception`: SDKs would retry one and report it as a connection error.
    """

    cause: Cause | None = None

    def __init__(self, message: str, *, key: str | None = None, path: Path | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.path = path


class Drift(CassetteMiss, AssertionError):
    """`record="verify"` could not confirm a recording. It fails its test in every way that a miss does."""


class CassetteWarning(UserWarning):
    """Something was recorded but not saved."""


class CallSkipped(UserWarning):
    """One call of a file cannot be read. The others can."""


class OptionError(ValueError):
    """An option has an unknown name or a bad value."""
