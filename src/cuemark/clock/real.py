"""The real clocks, whatever a test does to `time`. Every layer may import this module."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

# Taken on import, before a test can mock them. Under a freeze, freezegun has put the real ones aside.
ORIGINALS: dict[str, Any] = {
    name: getattr(sys.modules.get("freezegun.api"), f"real_{name}", function)
    for name, function in vars(time).items()
    if callable(function)
}
# freezegun, and our own virtual time, swap any module attribute that is a real clock. A partial hides each.
now: Callable[[], float] = partial(ORIGINALS["perf_counter"])
wall: Callable[[], float] = partial(ORIGINALS["time"])
monotonic: Callable[[], float] = partial(ORIGINALS["monotonic"])
