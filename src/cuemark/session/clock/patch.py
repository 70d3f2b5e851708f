"""The clocks that the app sees while a cassette moves or stops them.

- Each clock is the real one plus the time skipped so far. A `Showing` with a moment stops the wall
  clock there instead.
- The test's own `freeze_time` or `travel` is a block. Of blocks and moments, the innermost decides
  the wall clock, and a skip moves it.
- Blocks and cassettes can end in any order, so everything of ours is taken away while a block
  starts or stops.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any

from wrapt import ObjectProxy

from cuemark import real_clock, time_travel
from cuemark.patching import Patches
from cuemark.session.clock import functions


@dataclass(eq=False)
class Showing:
    """One cassette's hold on the clocks. `moves` says whether skips move a stopped wall clock."""

    moment_us: int | None = None  # since the epoch
    utc_offset_s: int = 0
    moves: bool = True
    skipped_us: int = 0


_lock = threading.RLock()
_patches = Patches()
_showings: list[Showing] = []
_layers: list[object] = []  # showings with a moment, and blocks that began after the first showing
_is_changing = False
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


def _stopped() -> Showing | None:
    return next((layer for layer in _layers[-1:] if isinstance(layer, Showing)), None)


def _start_trip() -> None:
    if (stopped := _stopped()) and stopped.moment_us is not None:
        _set_zone(None if time_travel.is_frozen() else stopped)
        time_travel.start(
            stopped.moment_us + stopped.skipped_us, tick=False, utc_offset_s=stopped.utc_offset_s
        )
    elif functions.skipped_us and not time_travel.is_held():
        time_travel.start(real_clock.wall_ns() // 1000 + functions.skipped_us, tick=True)


@contextmanager
def _own_blocks() -> Iterator[None]:
    """A block that starts or stops in here is not the test's."""
    global _is_changing
    with _lock:
        before, _is_changing = _is_changing, True
        try:
            yield
        finally:
            _is_changing = before


@contextmanager
def _changing() -> Iterator[None]:
    with _own_blocks():
        time_travel.stop()
        _set_zone(None)
        try:
            yield
        finally:
            functions.switch(bool(_showings) and not time_travel.is_frozen())
            _start_trip()


def _around_block(starts: bool, method: Any, block: object, arguments: Any, keywords: Any) -> Any:
    with _lock:
        if _is_changing:
            return method(*arguments, **keywords)
        with _changing():
            functions.switch(False)  # both libraries must meet the real functions
            result = method(*arguments, **keywords)
            if starts and _showings:
                _layers.append(block)
            elif block in _layers:
                _layers.remove(block)
            return result


def _watch(kind: type) -> None:
    _patches.wrap(kind, "start", partial(_around_block, True))
    _patches.wrap(kind, "stop", partial(_around_block, False))


def _watch_freezegun() -> None:
    if freeze_time := getattr(sys.modules.get("freezegun"), "freeze_time", None):
        _watch(type(freeze_time("2000-01-01")))


class _Loader(ObjectProxy):  # type: ignore[type-arg]
    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.__wrapped__
        if module.__name__ == "freezegun" and _showings:
            with _changing():
                functions.switch(False)  # it keeps the functions that it finds
                self.__wrapped__.exec_module(module)
                _watch_freezegun()
        else:
            self.__wrapped__.exec_module(module)
            functions.spare(module)


class _Imports:
    """A finder that sees freezegun or a spared package being imported inside a cassette."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if (
            name in self._finding
            or name in sys.modules
            or not (name == "freezegun" or functions.is_spared(name))
        ):
            return None
        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


_imports = _Imports()


def show(showing: Showing) -> None:
    with _changing():
        if not _showings:
            _watch(time_travel.time_machine().travel)
            _watch_freezegun()
            sys.meta_path.insert(0, _imports)
        _showings.append(showing)
        if showing.moment_us is not None:
            _layers.append(showing)


def hide(showing: Showing) -> None:
    with _changing():
        _showings.remove(showing)
        if showing in _layers:
            _layers.remove(showing)
        if not _showings:
            functions.skipped_us = 0
            _layers.clear()
            _patches.undo()
            if _imports in sys.meta_path:  # pytester puts the list back by itself
                sys.meta_path.remove(_imports)


def is_stopped() -> bool:
    """Whether real time passes unseen by the app."""
    return _stopped() is not None or (time_travel.is_held() and not time_travel.is_on_trip())


def skip(microseconds: int, is_gap: bool) -> None:
    """Only a recorded gap moves a stopped wall clock, since only that is the same on every run."""
    with _own_blocks():
        if _showings and not time_travel.is_frozen():
            functions.skipped_us += microseconds
        for showing in _showings:
            showing.skipped_us += microseconds * (is_gap and showing.moves)
        if not time_travel.is_held():
            _start_trip()
        elif (stopped := _stopped()) is None or (is_gap and stopped.moves):
            time_travel.shift(microseconds)
