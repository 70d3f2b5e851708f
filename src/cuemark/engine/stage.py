"""How the answers of one cassette are played.

A plain replay needs none of `direction`, so that is loaded only for a cassette that does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from cuemark.clock import realtime
from cuemark.config.options import Options
from cuemark.engine.player import Playback
from cuemark.errors import CassetteError
from cuemark.matching.lookup import Lookup
from cuemark.providers.calls import Call

if TYPE_CHECKING:
    from cuemark.engine.direction import Direction
    from cuemark.engine.faults import Fault

_SCALES = {"burst": 0, "paced": 1, "virtual": 1}


class Stage:
    def __init__(self, options: Options, lookup: Lookup) -> None:
        self._options, self._lookup = options, lookup
        self._scale = _SCALES.get(options.replay, 1 / options.ff_divisor)
        self._is_open = False
        self._direction: Direction | None = None
        if options.replay == "virtual" or options.clock == "recorded":
            self._directed()

    def _directed(self) -> Direction:
        if self._direction is None:
            from cuemark.engine.direction import Direction

            self._direction = Direction(self._options, self._lookup, self._scale)
        return self._direction

    def open(self) -> None:
        """The cassette comes into use."""
        self._is_open = True
        if self._direction:
            self._direction.open()

    def close(self) -> list[str]:
        """The cassette goes out of use. Returns the reasons, if any, for which its test must fail."""
        self._is_open = False
        return self._direction.close() if self._direction else []

    def timestamp(self) -> str:
        """The `recorded_at` of a call that is recorded now."""
        return (self._direction and self._direction.moment) or realtime.timestamp(realtime.wall())

    def inject(self, fault: Fault) -> None:
        if not self._is_open:
            raise CassetteError("This cassette is not in use, so no call will meet the fault.")
        self._directed().inject(fault)

    def preempt(self, call: Call) -> Playback | None:
        """An answer that takes the place of `call`'s own, which is then neither used up nor recorded."""
        return self._direction.preempt(call) if self._direction else None

    def alters(self, call: Call) -> bool:
        """Whether a live `call` must be recorded whole first, and then be given to `play`."""
        return self._direction is not None and self._direction.alters(call)

    def play(self, call: Call, overrun: Callable[[], NoReturn]) -> Playback:
        """Serve `call.response`."""
        if self._direction:
            return self._direction.play(call, overrun)
        return Playback(call.response, self._scale, overrun)
