"""The functions that modules find in `time` and `datetime` while a cassette moves the clocks.

- The app gets replacements for what time-machine leaves alone, such as `monotonic`.
- A spared package gets the real time, since it signs requests, times tests or waits on the system.
  time-machine moves the clock for every caller, so the package's own imports are replaced.
"""

from __future__ import annotations

import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from types import ModuleType
from typing import Any

from wrapt import CallableObjectProxy

from cuemark import real_clock, time_travel

# Only these get a proxy for `datetime` too. Hypothesis, for one, compares the classes by identity.
_SIGNERS = ("aiobotocore", "azure", "botocore", "google.auth", "google.oauth2", "msal", "urllib3")
_TIMERS = (
    *("asyncio", "concurrent", "multiprocessing", "queue", "selectors", "socket", "ssl", "subprocess"),
    *("threading", "trio", "filelock", "redis", "cuemark.storage", "cuemark.plugin", "cuemark.cli"),
    *("_pytest", "execnet", "hypothesis", "pytest_benchmark", "pytest_timeout", "xdist"),
)
_STOPWATCHES = ("monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns")
skipped_us = 0  # since the first of the open cassettes began to move the clocks
_monotonic_lead_ns = 0


class _Sites:
    """Where modules bind the watched functions. A search is slow, so one serves every `Rebinding`."""

    def __init__(self) -> None:
        self._watched: set[int] = set()
        self._homes: set[str] = set()
        self._modules: dict[str, Any] = {}
        self._spaces: dict[str, dict[str, Any]] = {}
        self._sizes: dict[str, int] = {}
        self._sites: dict[str, list[str]] = {}

    def watch(self, original: Any, replacement: Any) -> None:
        self._watched |= {id(original), id(replacement)}
        self._homes.add(getattr(original, "__module__", ""))
        self._sizes = {}

    def search(self) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
        """A module is searched again only if it is new, has grown, or may have had a function mocked."""
        if (modules := sys.modules.copy()) != self._modules:
            for name, module in modules.items():
                if self._modules.get(name) is not module and issubclass(type(module), ModuleType):
                    # `vars` would load a lazy module.
                    self._spaces[name] = object.__getattribute__(module, "__dict__")
                    self._sizes.pop(name, None)
            self._modules = modules
        sizes = dict(zip(self._spaces, map(len, self._spaces.values()), strict=True))
        grown = [] if sizes == self._sizes else [n for n, size in sizes.items() if self._sizes.get(n) != size]
        self._sizes = sizes
        for name in (*grown, *self._homes & self._spaces.keys()):
            space = self._spaces[name]
            if not self._watched.isdisjoint(map(id, space.values())):
                self._sites[name] = [
                    bound for bound, value in space.copy().items() if id(value) in self._watched
                ]
        return ((name, self._spaces[name], sites) for name, sites in self._sites.items())


_lock = threading.RLock()
_sites = _Sites()


class Rebinding:
    """A swap of functions in every module that has imported them.

    `pairs` are originals with their replacements. `applies` chooses the modules, by name.
    A replacement can outlive its use in a closure or a default value, so it must then act as the original.
    """

    def __init__(self, pairs: Iterable[tuple[Any, Any]], applies: Callable[[str], bool] = bool) -> None:
        pairs = list(pairs)
        self.replacements = {id(original): replacement for original, replacement in pairs}
        self.originals = {id(replacement): original for original, replacement in pairs}
        self.applies = applies
        with _lock:
            for pair in pairs:
                _sites.watch(*pair)


def rebind(on: bool, *rebindings: Rebinding) -> None:
    """Put the replacements in place, or the originals back."""
    with _lock:
        found = list(_sites.search())
        for rebinding in rebindings:
            swaps = rebinding.replacements if on else rebinding.originals
            for name, space, sites in found:
                if not on or rebinding.applies(name):
                    for bound in sites:
                        if (swap := swaps.get(id(space.get(bound)))) is not None:
                            space[bound] = swap


def _is_in(packages: tuple[str, ...], module: str) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


is_spared = cache(partial(_is_in, _SIGNERS + _TIMERS))
_is_signer = cache(partial(_is_in, _SIGNERS))


@cache
def _is_app(module: str) -> bool:
    return not _is_in((*_SIGNERS, *_TIMERS, "freezegun", "time_machine"), module)


def _stopwatch(name: str, ahead_us: int) -> float:
    """time-machine 2 turns `monotonic` into the wall clock, so there it runs on from the last switch."""
    if name.startswith("perf_counter"):
        ns = real_clock.TIME.perf_counter_ns()
    elif hasattr(time_travel.time_machine().escape_hatch.time, "monotonic"):
        ns = real_clock.TIME.perf_counter_ns() + _monotonic_lead_ns
    else:
        ns = real_clock.TIME.monotonic_ns()
    shown: int = ns + ahead_us * 1000
    return shown if name.endswith("_ns") else shown / 10**9


def _moved(name: str, original: Any, *given: Any) -> Any:
    if name in _STOPWATCHES:
        return _stopwatch(name, skipped_us)
    if given and given[0] is not None:
        return original(*given)
    return original(time.time() if name == "ctime" else time.localtime())


def _unmoved(name: str, original: Any, *given: Any) -> Any:
    """Only our own trip is hidden. The test's `travel` reaches a spared package as it always does."""
    if not time_travel.is_on_trip():
        return original(*given)
    if name == "strftime":
        return original(*given, time.localtime(real_clock.wall())) if len(given) == 1 else original(*given)
    if name in ("gmtime", "localtime"):
        return original(given[0] if given and given[0] is not None else real_clock.wall())
    if name in _STOPWATCHES:
        return _stopwatch(name, 0)
    return real_clock.wall() if name == "time" else real_clock.wall_ns()


class _ClockFunction:
    """It is an object since, like a built-in, it must not bind as a method."""

    def __init__(self, original: Any, behaviour: Callable[..., Any]) -> None:
        self.__name__, self.__wrapped__, self._behaviour = original.__name__, original, behaviour

    def __call__(self, *given: Any) -> Any:
        if _active:
            return self._behaviour(self.__name__, self.__wrapped__, *given)
        if time_travel.is_frozen() and (frozen := getattr(time, self.__name__)) is not self:
            return frozen(*given)
        return self.__wrapped__(*given)


class _SparedModule(CallableObjectProxy):  # type: ignore[type-arg]
    def __getattr__(self, name: str) -> Any:
        return _spare(getattr(self.__wrapped__, name), _active)


class _SparedClass(CallableObjectProxy):  # type: ignore[type-arg]
    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.__wrapped__)

    def __subclasscheck__(self, subclass: type) -> bool:
        return issubclass(subclass, self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapped__, name)
        return partial(self._read, name) if name in ("now", "today", "utcnow") else value

    def _read(self, name: str, tz: datetime.tzinfo | None = None) -> Any:
        seconds = (
            real_clock.wall() if time_travel.is_on_trip() and not time_travel.is_frozen() else time.time()
        )
        if name == "utcnow":
            return self.fromtimestamp(seconds, datetime.UTC).replace(tzinfo=None)
        return self.fromtimestamp(seconds, tz) if tz else self.fromtimestamp(seconds)


@cache
def _rebindings(*builtins: Any) -> list[Rebinding]:
    """For the app, for every spared package, and for signers."""

    def pairs(behaviour: Callable[..., Any], *names: str) -> list[tuple[Any, Any]]:
        return [(each, _ClockFunction(each, behaviour)) for each in builtins if each.__name__ in names]

    unmoved = pairs(_unmoved, *_STOPWATCHES, "time", "time_ns", "gmtime", "localtime", "strftime")
    classes = [
        (time_travel.CLASSES[name], _SparedClass(time_travel.CLASSES[name])) for name in ("date", "datetime")
    ]
    return [
        Rebinding(pairs(_moved, *_STOPWATCHES, "ctime", "asctime"), _is_app),
        Rebinding([*unmoved, (time, _SparedModule(time))], is_spared),
        Rebinding([*classes, (datetime, _SparedModule(datetime))], _is_signer),
    ]


_active: list[Rebinding] = []


def _spare(value: object, rebindings: list[Rebinding]) -> Any:
    """What a spared package gets in place of `value`."""
    if rebindings:
        value = rebindings[0].originals.get(id(value), value)
    for sparing in rebindings[1:]:
        value = sparing.replacements.get(id(value), value)
    return value


def spare(module: ModuleType) -> None:
    """For a module that has been imported since the switch."""
    rebindings = _active if _is_signer(module.__name__) else _active[:2]
    vars(module).update({name: _spare(value, rebindings) for name, value in vars(module).copy().items()})


def switch(on: bool) -> None:
    global _monotonic_lead_ns
    if on != bool(_active):
        _monotonic_lead_ns = real_clock.TIME.monotonic_ns() - real_clock.TIME.perf_counter_ns()
        rebindings = _rebindings(*real_clock.builtins().values()) if on else _active.copy()
        _active[:] = rebindings if on else []
        rebind(on, *rebindings)
