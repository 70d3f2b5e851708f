"""The real clocks, whatever a test does to `time`. Every layer may import this module."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial


def _real(name: str) -> Callable[[], float]:
    # freezegun swaps any module attribute that is a real clock, so each is held in a partial. If this
    # module is first imported under a freeze, the real ones are the ones that freezegun put aside.
    return partial(getattr(sys.modules.get("freezegun.api"), f"real_{name}", None) or getattr(time, name))


wall = _real("time")
monotonic = _real("monotonic")
