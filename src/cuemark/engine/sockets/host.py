"""What the WebSockets of one cassette share, and the parts of its session that they use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from cuemark.engine.uses import Outcome, Use
from cuemark.errors import CassetteMiss
from cuemark.matching.recordings import Recordings
from cuemark.matching.turns import Stored
from cuemark.providers.calls import Call

if TYPE_CHECKING:
    from threading import RLock

    from cuemark.engine.time_and_faults import TimeAndFaults


class Cassette(Protocol):
    is_open: bool
    calls: list[Call]
    outcome: Outcome

    @property
    def kind(self) -> str: ...
    @property
    def is_offline(self) -> bool: ...
    def miss(self, message: str, key: str | None = None) -> CassetteMiss: ...


@dataclass(kw_only=True)
class Host:
    session: Cassette
    lock: RLock
    recordings: Recordings
    uses: list[Use]
    scale: float  # real seconds for each recorded second
    may_block: bool
    command: Callable[[str], str]
    timing: Callable[[], TimeAndFaults | None]
    observe: Callable[[Call], None]
    arrived: Callable[[Use, Call], None]
    stored: dict[str, list[Stored]] | None = None  # by the link of the turn before
    opened: set[Stored] = field(default_factory=set)  # a connection follows it, and may yet turn to another
    taken: set[Stored] = field(default_factory=set)
    spoiled: set[Stored] = field(default_factory=set)  # a fault kept it from the app, which may ask again
