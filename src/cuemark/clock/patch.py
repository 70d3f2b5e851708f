"""The clocks that the app sees while a cassette moves or stops them.

- Each clock is the real one plus the time skipped so far. A `Showing` with a moment stops the wall
  clock there instead.
- `datetime` and `date` stay the classes that they are. freezegun swaps them for subclasses, which
  SDKs, pydantic and orjson do not take for dates, and which cannot spare a request signer.
- Callers in `_SPARED` get the real time: they sign requests, time tests, or wait on the system.
- Under the test's own `freeze_time` all of this stands aside, and a skip moves the frozen time.
"""

from __future__ import annotations

import ctypes
import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from types import FrameType
from typing import Any

from wrapt import register_post_import_hook, wrap_function_wrapper

from cuemark.clock import realtime
from cuemark.clock.rebinding import Rebinding

_SPARED = frozenset(
    {
        *("asyncio", "concurrent", "multiprocessing", "queue", "selectors", "socket", "ssl", "subprocess"),
        *("threading", "trio", "filelock", "redis", "urllib3", "freezegun"),
        *("_pytest", "execnet", "hypothesis", "pytest_benchmark", "pytest_timeout", "xdist"),
        *("aiobotocore", "azure", "botocore", "msal"),
    }
)
_SPARED_PARTS = ("google.auth", "google.oauth2", "cuemark.store", "cuemark.plugin", "cuemark.cli")
_lock = threading.RLock()


@dataclass(eq=False)
class Showing:
    """One cassette's hold on the clocks. `moves` says whether skips move a stopped wall clock."""

    moment_us: int | None = None  # since the epoch
    utc_offset_s: int = 0
    moves: bool = True
    skipped_us: int = 0
    freeze: Any = None  # shows the moment, if the cassette opened inside the test's own freeze


_showings: list[Showing] = []
_stopped: Showing | None = None  # the innermost that has a moment
_skipped_us = 0  # since the first of `_showings` began


def _is_app(caller: FrameType) -> bool:
    name = str(caller.f_globals.get("__name__"))
    return _functions.is_on and name.partition(".")[0] not in _SPARED and not name.startswith(_SPARED_PARTS)


def _wall_ns() -> int:
    if (stopped := _stopped) and stopped.moment_us is not None:
        return (stopped.moment_us + stopped.skipped_us * stopped.moves) * 1000
    return int(realtime.ORIGINALS["time_ns"]()) + _skipped_us * 1000


def _wall() -> float:
    return _wall_ns() / 10**9


class _StandIn:
    """For a function of `time`. It is an object since, like a built-in, it must not bind as a method."""

    def __init__(self, name: str, shown: Callable[..., Any]) -> None:
        self.__name__, self.__wrapped__, self._shown = name, realtime.ORIGINALS[name], shown

    def __call__(self, *arguments: Any) -> Any:
        if _is_app(sys._getframe().f_back or sys._getframe()):
            return self._shown(self.__wrapped__, *arguments)
        if realtime.freeze() and (frozen := getattr(time, self.__name__)) is not self:
            return frozen(*arguments)
        return self.__wrapped__(*arguments)


def _of_seconds(real: Any, seconds: float | None = None) -> Any:
    return real(_wall() if seconds is None else seconds)


_SHOWN: dict[str, Callable[..., Any]] = {
    "time": lambda real: _wall(),
    "time_ns": lambda real: _wall_ns(),
    **dict.fromkeys(("monotonic", "perf_counter"), lambda real: real() + _skipped_us / 10**6),
    **dict.fromkeys(("monotonic_ns", "perf_counter_ns"), lambda real: real() + _skipped_us * 1000),
    **dict.fromkeys(("localtime", "gmtime", "ctime"), _of_seconds),
    "asctime": lambda real, *given: real(*given or [time.localtime(_wall())]),
    "strftime": lambda real, form, *given: real(form, *given or [time.localtime(_wall())]),
}
_stand_ins = [_StandIn(name, shown) for name, shown in _SHOWN.items()]
_functions = Rebinding(((stand_in.__wrapped__, stand_in) for stand_in in _stand_ins), _SPARED)


def _now(cls: Any, tz: tzinfo | None = None) -> Any:
    if _is_app(sys._getframe(1)):
        return cls.fromtimestamp(_wall(), tz)
    return _real_methods["now"](cls, tz)


def _utcnow(cls: Any) -> Any:
    real = _real_methods["utcnow"](cls)  # with its deprecation warning, where there is one
    return cls.fromtimestamp(_wall(), UTC).replace(tzinfo=None) if _is_app(sys._getframe(1)) else real


def _today(cls: Any) -> Any:
    return cls.fromtimestamp(_wall() if _is_app(sys._getframe(1)) else realtime.wall())


def _real_class(name: str) -> Any:
    """The class itself, even under a freeze."""
    return next(
        base for base in reversed(getattr(sys.modules["datetime"], name).__mro__) if base.__name__ == name
    )


_OWNERS = {"now": _real_class("datetime"), "utcnow": _real_class("datetime"), "today": _real_class("date")}
_real_methods = {name: vars(owner)[name] for name, owner in _OWNERS.items()}
_shown_methods = {"now": classmethod(_now), "utcnow": classmethod(_utcnow), "today": classmethod(_today)}


def _switch(on: bool) -> None:
    if on != _functions.is_on:
        _functions.switch(on)
        for name, owner in _OWNERS.items():
            # A built-in class refuses `setattr`, so this writes to the dict behind its read-only view.
            # Tested with CPython 3.11 and 3.15.
            gc.get_referents(vars(owner))[0][name] = (_shown_methods if on else _real_methods)[name]
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


_own_zone: list[str | None] = []  # the process's TZ, while another is set


def _set_zone(showing: Showing | None) -> None:
    """Take on the recorder's UTC offset if it is not this machine's. Windows has no way to."""
    if _own_zone:
        if (own := _own_zone.pop()) is None:
            os.environ.pop("TZ", None)
        else:
            os.environ["TZ"] = own
        time.tzset()
    if showing is None or showing.moment_us is None or sys.platform == "win32":
        return
    if time.localtime(showing.moment_us // 10**6).tm_gmtoff != showing.utc_offset_s:
        hours, minutes = divmod(abs(showing.utc_offset_s) // 60, 60)
        sign, west = "+-" if showing.utc_offset_s >= 0 else "-+"  # POSIX counts hours west of Greenwich
        _own_zone.append(os.environ.get("TZ"))
        os.environ["TZ"] = f"<{sign}{hours:02}{minutes:02}>{west}{hours}:{minutes:02}"
        time.tzset()


def _settle(*, aside: bool = False) -> None:
    global _stopped, _skipped_us
    with _lock:
        on = bool(_showings) and not aside and realtime.freeze() is None
        stopped = next((s for s in reversed(_showings) if s.moment_us is not None and on), None)
        if stopped is not _stopped:
            _stopped = stopped
            _set_zone(stopped)
        if not _showings:
            _skipped_us = 0
        _switch(on)


def show(showing: Showing) -> None:
    with _lock:
        if showing.moment_us is not None and realtime.freeze():
            api = sys.modules["freezegun.api"]
            moment = api.real_datetime.fromtimestamp(showing.moment_us / 10**6, UTC)
            offset, ignore = timedelta(seconds=showing.utc_offset_s), list(api.ignore_lists[-1])
            showing.freeze = api.freeze_time(moment, offset, ignore, tick=api.tick_flags[-1])
            showing.freeze.start()
        _showings.append(showing)
        _settle()


def hide(showing: Showing) -> None:
    with _lock:
        _showings.remove(showing)
        if showing.freeze:
            showing.freeze.stop()
            showing.freeze = None
        _settle()


def is_stopped() -> bool:
    """Whether real time passes unseen by the app."""
    return _stopped is not None or realtime.freeze() is not None


def skip(microseconds: int, is_gap: bool) -> None:
    """Only a recorded gap moves a stopped wall clock, since only that is the same on every run."""
    global _skipped_us
    with _lock:
        if freeze := realtime.freeze():
            freeze.time_to_freeze += timedelta(microseconds=microseconds)  # `tick` would rewind a ticking one
        elif _showings:
            _skipped_us += microseconds
            for showing in _showings:
                showing.skipped_us += microseconds * is_gap


def _make_way_for(api: Any) -> None:
    """freezegun finds the clocks by identity and remembers where they were, so it must meet real ones.

    It has no hook for that. Tested with freezegun 1.5.
    """

    def around(method: Any, instance: Any, arguments: Any, keywords: Any) -> Any:
        with _lock:
            _settle(aside=True)
            try:
                return method(*arguments, **keywords)
            finally:
                _settle()

    with _lock:
        _settle(aside=True)  # it may just have imported the stand-ins
        api._real_time_object_ids.update(id(stand_in.__wrapped__) for stand_in in _stand_ins)
        wrap_function_wrapper(api, "_freeze_time.start", around)
        wrap_function_wrapper(api, "_freeze_time.stop", around)
        _settle()


register_post_import_hook(_make_way_for, "freezegun.api")
