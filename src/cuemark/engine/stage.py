"""How the answers of one cassette are played."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from cuemark.engine.lookup import Lookup
from cuemark.engine.options import Options
from cuemark.engine.playback import Playback
from cuemark.providers.calls import Call


class Stage:
    def __init__(self, options: Options, lookup: Lookup) -> None:
        self._scale = {"paced": 1, "fast-forward": 1 / options.ff_divisor}.get(options.replay, 0)

    def open(self) -> None:
        """The cassette comes into use."""

    def close(self) -> list[str]:
        """The cassette goes out of use. Returns the reasons, if any, for which its test must fail."""
        return []

    def inject(self, fault: Any) -> None:
        raise NotImplementedError

    def preempt(self, call: Call) -> Playback | None:
        """An answer that takes the place of `call`'s own, which is then neither used up nor recorded."""
        return None

    def alters(self, call: Call) -> bool:
        """Whether a live `call` must be recorded whole first, and then be given to `play`."""
        return False

    def play(self, call: Call, overrun: Callable[[], NoReturn]) -> Playback:
        """Serve `call.response`."""
        return Playback(call.response, self._scale, overrun)
