"""What a store is.

A store maps slots to recordings. The first answer to a request is in the slot named by its key;
when a test sends the same request again, the later answers are in `key#2`, `key#3` and so on.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from cuemark.wire.messages import Frame, Recording


@dataclass(frozen=True, slots=True)
class Stats:
    """Look-ups that found something and that did not, and how many recordings and bytes are held."""

    hits: int = 0
    misses: int = 0
    size: int = 0
    bytes: int = 0

    @property
    def hit_rate(self) -> float:
        return self.hits / (self.hits + self.misses) if self.hits else 0.0


class Kept(NamedTuple):
    """A recording that a run used, and its place in the store."""

    slot: str
    recording: Recording
    is_new: bool


@runtime_checkable
class Cache(Protocol):
    """Holds the answers to calls that are not streamed."""

    def get(self, key: str) -> Recording | None: ...
    def set(self, key: str, response: Recording) -> None: ...
    def delete(self, key: str) -> None: ...
    def clear(self) -> None: ...


@runtime_checkable
class StreamCache(Protocol):
    """Holds streams. `frames` is a `Recording`; a store that keeps it whole keeps its status and headers."""

    def get_stream(self, key: str) -> Sequence[Frame] | None: ...
    def set_stream(self, key: str, frames: Iterable[Frame], ttl: float = 0) -> None: ...
    def delete_stream(self, key: str) -> None: ...


class Nowhere:
    """The store of a run without cassettes. It never holds anything."""

    def get(self, key: str) -> None: ...
    def set(self, key: str, response: Recording) -> None: ...
    def delete(self, key: str) -> None: ...
    def clear(self) -> None: ...
    def get_stream(self, key: str) -> None: ...
    def set_stream(self, key: str, frames: Iterable[Frame], ttl: float = 0) -> None: ...
    def delete_stream(self, key: str) -> None: ...


def kind_of(cache: object) -> str:
    """The store's `kind`, such as "file" or "redis", or "unknown" if it does not say."""
    kind = getattr(cache, "kind", None)
    return kind if isinstance(kind, str) and kind else "unknown"


def slot(key: str, occurrence: int) -> str:
    return f"{key}#{occurrence}" if occurrence > 1 else key


def parse_slot(name: str) -> tuple[str, int]:
    key, _, occurrence = name.rpartition("#")
    return (key, int(occurrence)) if key and occurrence.isdecimal() else (name, 1)
