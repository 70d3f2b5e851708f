"""The real clocks, whatever a test does to `time`. Every layer may import this module."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from datetime import datetime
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


def moment(text: str | None) -> datetime | None:
    """A `recorded_at` as an aware datetime, or None if it is no date. With no offset it is local time."""
    try:
        parsed = datetime.fromisoformat(text or "")
        return parsed if parsed.tzinfo else parsed.astimezone()
    except (ValueError, OverflowError, OSError):
        return None
