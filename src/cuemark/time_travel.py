"""Moving the wall clock through time-machine, or through freezegun while the test has frozen it.

Each library keeps a stack of blocks, and shows the innermost. We add at most one block, called the trip.
"""

from __future__ import annotations

import datetime
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import BuiltinFunctionType
from typing import Any

from cuemark import real_clock
from cuemark.patching import Patches

# The classes themselves, also if this is imported under a freeze or a mock of `datetime.datetime`.
CLASSES: dict[str, Any] = {base.__name__: base for base in import_module("_datetime").datetime.__mro__}
_trip: Any = None


def is_frozen() -> bool:
    return datetime.datetime.__module__.startswith("freezegun")


def is_on_trip() -> bool:
    return _trip is not None


def is_held() -> bool:
    """Whether any block, ours or the test's, decides the wall clock."""
    return is_frozen() or real_clock.escape_hatch() is not None


def holds_monotonic() -> bool:
    """Whether the test may have stopped the event loop's clock. time-machine does so before 3.0."""
    return is_frozen() or (hasattr(real_clock.escape_hatch(), "monotonic") and not is_on_trip())


@contextmanager
def _unmocked() -> Iterator[None]:
    """time-machine writes into these objects as C structs, and can crash on a replacement."""
    mocked = [
        (vars(time), name, vars(time)[name], own)
        for name, own in vars(real_clock.TIME).items()
        if type(own) is BuiltinFunctionType and type(vars(time)[name]) is not BuiltinFunctionType
    ]
    mocked += [(vars(datetime), name, vars(datetime)[name], CLASSES[name]) for name in ("date", "datetime")]
    for space, name, _, own in mocked:
        space[name] = own
    try:
        yield
    finally:
        for space, name, mock, _ in mocked:
            space[name] = mock


@cache
def time_machine() -> Any:
    with _unmocked():
        return import_module("time_machine")


def start(moment_us: int, *, tick: bool, utc_offset_s: int = 0) -> None:
    global _trip
    seconds, microseconds = divmod(moment_us, 10**6)  # a float would round them
    if is_frozen():  # time-machine refuses to start
        factory, shown = _read_freeze()
        factory.move_to(shown)  # reading steps a freeze that has `auto_tick_seconds`
        moment = CLASSES["datetime"].fromtimestamp(seconds, datetime.UTC).replace(microsecond=microseconds)
        offset = datetime.timedelta(seconds=utc_offset_s)
        tick = type(factory) is _factory_class(tick=True)  # or the event loop's clock would stop
        _trip = sys.modules["freezegun"].freeze_time(moment, tz_offset=offset, tick=tick)
        _trip.start()
        return
    with _unmocked():
        _trip = time_machine().travel(seconds, tick=tick)
        _trip.start().shift(datetime.timedelta(microseconds=microseconds))
        time.time()  # it ticks from the first reading


def stop() -> None:
    global _trip
    if _trip is not None and is_frozen():
        _trip.stop()
    elif _trip is not None:
        with _unmocked():
            _trip.stop()
    _trip = None


def shift(microseconds: int) -> None:
    """Move the innermost block."""
    delta = datetime.timedelta(microseconds=microseconds)
    if is_frozen():
        factory, shown = _read_freeze()
        factory.move_to(shown + delta)  # `tick` would rewind a ticking one
    else:
        # No documented name gives a block that has begun already. Tested with 2.19 and 3.6.
        names = vars(time_machine())
        (names.get("traveller_stack") or names["coordinates_stack"])[-1].shift(delta)


@cache
def _factory_class(**options: object) -> type:
    with sys.modules["freezegun"].freeze_time("2000-01-01", **options) as factory:
        return type(factory)


def _read_freeze() -> tuple[Any, datetime.datetime]:
    """The innermost freeze's factory and its time. Only `start` returns it, so see which one is asked."""
    asked: list[tuple[Any, datetime.datetime]] = []

    def note(call: Callable[[], datetime.datetime], factory: Any, *_: object) -> datetime.datetime:
        asked.append((factory, shown := call()))
        return shown

    patches = Patches()
    for kind in {_factory_class(), _factory_class(tick=True), _factory_class(auto_tick_seconds=1)}:
        patches.wrap(kind, "__call__", note)
    try:
        datetime.datetime.now()
    finally:
        patches.undo()
    return asked[0]
