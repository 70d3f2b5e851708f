"""The app's own frames behind a miss. An SDK's say nothing, and their arguments can hold keys."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from traceback import format_exception
from types import FrameType, TracebackType

from cuemark.errors import CassetteError, CassetteMiss
from cuemark.wire.text import shown_path

_FramePosition = tuple[FrameType, int, int]  # with its instruction and its line, which move on as it runs

_MAX_SHOWN = 4


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_the_apps(frame: FrameType) -> bool:
    file, package = frame.f_code.co_filename, _package(frame)
    is_installed = "site-packages" in file or "dist-packages" in file or file.startswith("<")
    return not (is_installed or package in sys.stdlib_module_names or package == "cuemark")


def _traceback(inner_first: Iterable[_FramePosition]) -> TracebackType | None:
    made = None
    for frame, instruction, line in takewhile(lambda place: _package(place[0]) != "_pytest", inner_first):
        if _is_the_apps(frame):
            made = TracebackType(made, frame, instruction, line)
    return made


def _running(frame: FrameType | None) -> Iterator[_FramePosition]:
    while frame:
        yield frame, frame.f_lasti, frame.f_lineno or 0
        frame = frame.f_back


def _places(traceback: TracebackType | None) -> Iterator[_FramePosition]:
    while traceback:
        yield traceback.tb_frame, traceback.tb_lasti, traceback.tb_lineno or 0
        traceback = traceback.tb_next


def note(miss: CassetteMiss, scrub: Callable[[str], str] | None = None) -> None:
    """Keep the frames that are running now, unless it has some. The app may never see it raised."""
    miss._stack = miss._stack or _traceback(_running(sys._getframe()))
    miss._scrub = scrub or miss._scrub


def of(miss: CassetteMiss) -> TracebackType | None:
    """An async call is looked up on a thread of ours, and has only the frames that its miss went through."""
    return miss._stack or _traceback(reversed(list(_places(miss.__traceback__))))


def lines(miss: CassetteMiss) -> list[str]:
    """One for each of the last frames, with the calling line at the end."""
    shown = []
    for frame, _, line in list(_places(of(miss)))[-_MAX_SHOWN:]:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        source = linecache.getline(file, line).strip()
        shown.append(miss._scrub(f"  {shown_path(Path(file))}:{line}: in {function}: {source}"))
    return shown


def error_of(function: str, error: Exception) -> CassetteError:
    """For what a function of the test's has raised. Its frames are shown, without the one that called it."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    return CassetteError(f"{function} raised:\n{''.join(format_exception(type(error), error, frames))}")


def message(miss: CassetteMiss) -> str:
    shown = lines(miss)
    return "\n".join([f"CassetteMiss: {miss}", *(["Called from:", *shown] if shown else [])])
