"""Reading the real time, whatever a test does to `time`. Every layer may import this module."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from datetime import datetime
from importlib.util import module_from_spec
from types import BuiltinFunctionType
from typing import Any

# A second copy of the module, which mocks and freezegun do not know of.
TIME: Any = module_from_spec(time.__spec__)
TIME.__spec__.loader.exec_module(TIME)
_builtins: dict[str, Any] = {}


def builtins() -> dict[str, Any]:
    """The function objects of `time` itself. One is missing until it has been seen without a mock."""
    for name, value in vars(time).copy().items():
        if type(value) is BuiltinFunctionType and value.__self__ is time:
            _builtins.setdefault(name, value)
    return _builtins


builtins()


def escape_hatch() -> Any:
    """time-machine's way to the real `time`, or None unless it travels."""
    hatch = getattr(sys.modules.get("time_machine"), "escape_hatch", None)
    return hatch.time if hatch and hatch.is_travelling() else None


def wall_ns() -> int:
    """time-machine reaches every copy of the module."""
    try:
        return int((escape_hatch() or TIME).time_ns())
    except ValueError:  # another thread has just stopped travelling
        return int(TIME.time_ns())


def wall() -> float:
    return wall_ns() / 10**9


now: Callable[[], float] = TIME.perf_counter
monotonic = now  # time-machine 2 turns `time.monotonic` into the wall clock
pause: Callable[[float], None] = TIME.sleep


def moment(text: str | None) -> datetime | None:
    """A `recorded_at` as an aware datetime, or None if it is no date. With no offset it is local time."""
    try:
        parsed = datetime.fromisoformat(text or "")
        return parsed if parsed.tzinfo else parsed.astimezone()
    except (ValueError, OverflowError, OSError):
        return None


def timestamp(seconds: float) -> str:
    """ISO 8601 in local time, with the UTC offset."""
    local = time.localtime(seconds)
    zone = time.strftime("%z", local)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', local)}.{int(seconds % 1 * 1e6):06d}{zone[:3]}:{zone[3:]}"
