"""What cuemark raises and warns with. Every layer may import this module."""

from __future__ import annotations

from pathlib import Path


class CassetteError(Exception):
    """A cassette or a store cannot be read or written."""

    def __init__(self, message: str, *, path: Path | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class CassetteMiss(BaseException):
    """A call has no recording.

    It is not an `Exception`: SDKs would retry one and report it as a connection error.
    """

    def __init__(self, message: str, *, key: str | None = None, path: Path | None = None) -> None:
        super().__init__(message)
        self.key = key
        self.path = path


class CassetteWarning(UserWarning):
    """Something was recorded but not saved."""


class OptionError(ValueError):
    """An option has an unknown name or a bad value."""
