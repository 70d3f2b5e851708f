"""What the shipped stores accept from their callers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace

from cuemark.storage.base import parse_slot
from cuemark.wire.framing import as_recording
from cuemark.wire.messages import Frame, Recording, Response

Storable = Recording | Response | Iterable[Frame]


def storable(key: str, value: object) -> Recording:
    """`value` as a recording of `key` that depends on no open cassette."""
    if not isinstance(key, str) or not key:
        raise TypeError(f"A store's key is a string that is not empty, not {key!r}.")
    if isinstance(value, Response):
        value = Recording(value)
    if not isinstance(value, Recording):
        wanted = "A store holds a Recording, a Response or a list of Frame"
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise TypeError(f"{wanted}, not {type(value).__name__}.")
        frames = list(value)
        for number, frame in enumerate(frames):
            if not isinstance(frame, Frame):
                raise TypeError(f"{wanted}, but item {number} is {type(frame).__name__}.")
            if not isinstance(frame.chunk, bytes):
                raise TypeError(f"The chunk of frame {number} is {type(frame.chunk).__name__}, not bytes.")
        value = as_recording(frames)
    return replace(value, key=parse_slot(key)[0], source=value.request)


def limit(name: str, value: float) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a number of 0 or more, not {value!r}. 0 is unlimited.")
    return value


class BothTiers(ABC):
    """Makes a `Cache` a `StreamCache` too. A prefix keeps the keys of streams apart."""

    @abstractmethod
    def get(self, key: str) -> Recording | None:
        """The recording of `key`, or None if there is none or it has expired."""

    @abstractmethod
    def set(self, key: str, response: Storable, ttl: float = 0) -> None:
        """Store a `Recording`, a `Response` or a list of `Frame`, for `ttl` seconds if that is not 0."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete the recording of `key`, if there is one."""

    def get_stream(self, key: str) -> Recording | None:
        """`get`, for the key of a stream."""
        return self.get(key)

    def set_stream(self, key: str, frames: Iterable[Frame], ttl: float = 0) -> None:
        """`set`, for the key of a stream."""
        self.set(key, frames, ttl)

    def delete_stream(self, key: str) -> None:
        """`delete`, for the key of a stream."""
        self.delete(key)
