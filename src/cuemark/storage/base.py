"""What a store is.

A store maps slots to recordings. The first answer to a request is in the slot named by its key;
when a test sends the same request again, the later answers are in `key#2`, `key#3` and so on.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from cuemark.wire.messages import Excuse, Frame, Recording


@dataclass(frozen=True, slots=True)
class Stats:
    """`hits` and `misses` count look-ups. `size` is how many recordings are held, and `bytes` their size."""

    hits: int = 0
    misses: int = 0
    size: int = 0
    bytes: int = 0

    @property
    def hit_rate(self) -> float:
        """The share of look-ups that were hits, from 0 to 1."""
        return self.hits / (self.hits + self.misses) if self.hits else 0.0


class Kept(NamedTuple):
    """A recording that a run used, and its place in the store."""

    slot: str
    recording: Recording
    is_new: bool
    excuse: Excuse  # replaces the one that its test stored before


@runtime_checkable
class Cache(Protocol):
    """What a store needs to hold the answers to calls that are not streamed.

    `get` returns the `Recording` that `set` was given for that key, or None.
    """

    def get(self, key: str) -> Recording | None: ...
    def set(self, key: str, response: Recording) -> None: ...
    def delete(self, key: str) -> None: ...
    def clear(self) -> None: ...


@runtime_checkable
class StreamCache(Protocol):
    """What a store needs to hold streams. Their keys start with "stream:".

    `frames` is a `Recording`. Keep that object, and not only its frames, or its status and headers are
    lost. `ttl` is the seconds to keep it, and 0 is forever.
    """

    def get_stream(self, key: str) -> Sequence[Frame] | None: ...
    def set_stream(self, key: str, frames: Iterable[Frame], ttl: float = 0) -> None: ...
    def delete_stream(self, key: str) -> None: ...


class Store(Protocol):
    """A store as one test uses it. `caches.adapt` gives the one behind whatever the user gave."""

    can_list: bool

    @property
    def cache(self) -> Any:
        """What holds the recordings, and may have a `kind` and `stats`. It lasts as long as they do."""

    def get(self, key: str, occurrence: int = 1) -> Recording | None: ...

    def commit(self, kept: Sequence[Kept], dropped: Sequence[Recording], ttl: float) -> None:
        """Save the result of a run: all that it used, and what it has shown that it does without."""

    def applies_ttl(self, key: str) -> bool:
        """Whether the recording of `key` has no date, so that the store must expire it."""

    def ping(self) -> None:
        """Raise if the store is known to be unreachable."""

    def first_slots(self) -> list[str]:
        """The keys that it holds, if it can list them."""

    def own_keys(self, keys: Sequence[str]) -> list[str]:
        """Those of `keys` that it knows to be this cassette's."""

    def may_be_own(self, recording: Recording) -> bool:
        """False if the store knows that another test recorded it, and this one did not."""

    def peek(self, keys: Iterable[str]) -> Mapping[str, Recording]:
        """The first answers to `keys`, without counting them as look-ups."""


class Wrapping:
    """A cache that keeps its recordings in another one, as `SemanticCache` does."""

    cache: Any


def stats_of(cache: object) -> Stats:
    return stats if isinstance(stats := getattr(cache, "stats", None), Stats) else Stats()


def kind_of(cache: object) -> str:
    """The store's `kind`, such as "file" or "redis", or "unknown" if it does not say."""
    kind = getattr(cache, "kind", None)
    return kind if isinstance(kind, str) and kind else "unknown"


def slot(key: str, occurrence: int) -> str:
    return f"{key}#{occurrence}" if occurrence > 1 else key


def parse_slot(name: str) -> tuple[str, int]:
    key, _, occurrence = name.rpartition("#")
    return (key, int(occurrence)) if key and occurrence.isdecimal() else (name, 1)
