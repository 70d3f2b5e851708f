"""What a session can decide about a call. A miss is raised."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cuemark.engine.player import Player
from cuemark.engine.recorder import Recorder


@dataclass(slots=True)
class Pass:
    """Send it, and keep nothing."""


@dataclass(slots=True)
class Play:
    player: Player


@dataclass(slots=True)
class Record:
    recorder: Recorder


@dataclass(slots=True)
class RecordThenPlay:
    """Read the live response to its end, and give the app what `player` makes of it."""

    recorder: Recorder
    player: Callable[[], Player]


Decision = Pass | Play | Record | RecordThenPlay
