"""Working through the files and folders that a command was given."""

from __future__ import annotations

import gc
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from cuemark.cli import OK, TROUBLE, complain
from cuemark.errors import CallSkipped, CassetteError
from cuemark.storage.importers.folders import files_under
from cuemark.storage.importers.reading import SUFFIXES, NotACassette, OtherData
from cuemark.storage.logs import reading as logs
from cuemark.storage.logs.logged import LogFormat
from cuemark.wire.text import counted

T = TypeVar("T")

_WORTH_PROCESSES = 4 << 20  # bytes of work from which worker processes save time
_BYTES_PER_FILE = 4096  # what opening a file costs, counted as work
_MAX_WORKERS = 32
_QUIET_S = 1.0


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file to read. `folder` is the argument under which it was found, or None if it was named itself."""

    path: Path
    folder: Path | None
    bytes: int

    @property
    def relative(self) -> Path:
        return self.path.relative_to(self.folder) if self.folder else Path(self.path.name)


@dataclass(frozen=True, slots=True)
class _FileProblem:
    message: str
    is_other_kind: bool = False
    is_other_data: bool = False
    is_yaml: bool = False


def _attempt(work: Callable[[Path], T], path: Path) -> T | _FileProblem:
    # A file's objects live until its work is done, so a collection meanwhile frees nothing and only
    # makes later ones slower. One collection afterwards frees them all.
    gc.disable()
    try:
        return work(path)
    except CassetteError as error:
        is_yaml = path.name.lower().removesuffix(".gz").endswith((".yaml", ".yml"))
        return _FileProblem(
            str(error), isinstance(error, NotACassette), isinstance(error, OtherData), is_yaml
        )
    except OSError as error:
        return _FileProblem(f"{path}: {error}")
    except (RecursionError, MemoryError):
        return _FileProblem(f"{path} is nested too deeply or is too large to work on.")
    except Exception as error:  # even after a bug of ours, the other files are worked on
        return _FileProblem(f"cuemark failed on {path} with {type(error).__name__}. Please report this bug.")
    finally:
        gc.collect(0)
        gc.enable()


def _attempt_noting_skips(work: Callable[[Path], T], path: Path) -> tuple[T | _FileProblem, list[str]]:
    with warnings.catch_warnings(record=True, action="always", category=CallSkipped) as caught:
        result = _attempt(work, path)
    return result, list(dict.fromkeys(str(one.message) for one in caught if one.category is CallSkipped))


class Progress:
    """A count on stderr, once the work has taken long enough to need one."""

    def __init__(self, label: str, noun: str) -> None:
        self._label, self._noun = label, noun
        self._in_place = sys.stderr.isatty()
        self._due = time.monotonic() + _QUIET_S
        self._shown = False

    def show(self, done: int, total: int) -> None:
        if (now := time.monotonic()) >= self._due and done < total:
            self._due, self._shown = now + (0.1 if self._in_place else 5), self._in_place
            line = f"{self._label} {done:,} of {total:,} {self._noun}"
            print(line, end="\r" if self._in_place else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._shown:
            self._shown = False
            print("\x1b[K", end="", file=sys.stderr, flush=True)


class Batch:
    """The cassettes under some paths. A bad file or call is named on stderr, and the work goes on.

    YAML files that are no cassettes share one line. In a folder, such a JSON file is passed over.
    `with_logs`, all the logs among them are one log, which `read_log` works on and `map` does not.
    """

    def __init__(
        self, paths: Iterable[str | os.PathLike[str]], *, may_be_empty: bool = False, with_logs: bool = False
    ) -> None:
        self._may_be_empty = may_be_empty
        self._suffixes = SUFFIXES + logs.SUFFIXES if with_logs else SUFFIXES
        self._known = f" {logs.KNOWN}" if with_logs else ""
        self.logs: dict[Path, type[LogFormat]] = {}
        self.errors: list[dict[str, str]] = []  # each with its "file" and "error"
        self.skipped: list[Path] = []
        self._paths = list(map(Path, paths))
        found: dict[str, InputFile] = {}
        for path in self._paths:
            for source in self._expand(path):
                found.setdefault(os.path.abspath(source.path), source)
        self.sources = [one for one in found.values() if not (with_logs and self._takes_as_log(one))]

    def _takes_as_log(self, source: InputFile) -> bool:
        path = source.path
        try:
            kind = logs.format_of(path) if path.is_file() else None  # a pipe can be read only once
        except OSError as error:
            self._unreadable(error)
            return True
        if kind:
            self.logs[path] = kind
        elif not path.name.lower().endswith(logs.SUFFIXES):
            return False
        elif not source.folder:
            why = f"is not a log of a known format.{self._known}" if source.bytes else "is empty."
            self.fail(path, f"{path} {why}")
        return True

    def read_log(self, work: Callable[[logs.Log], T]) -> T:
        """`work` on the one log that all of `logs` make up. Its bad rows are named afterwards."""
        total_mb = sum(path.stat().st_size for path in self.logs) >> 20
        reading, judging = Progress("Reading", "MB"), Progress("Judging", "calls")
        log = logs.Log(self.logs, lambda size_bytes: reading.show(size_bytes >> 20, total_mb), judging.show)
        gc.disable()  # as for a cassette
        try:
            result = work(log)
        finally:
            gc.enable()
            reading.clear()
            judging.clear()
        for problem in log.problems:
            complain(problem)
        if log.bad_rows > log.calls or not log.calls:
            first = next(iter(self.logs))
            found = f"{counted(log.calls, 'call')} to a model and {counted(log.bad_rows, 'bad row')}"
            self.fail(first, f"The log in {first}{' and others' * (len(self.logs) > 1)} has {found}.")
        return result

    @property
    def status(self) -> int:
        """The exit code, as far as bad files decide it."""
        return TROUBLE if self.errors else OK

    def fail(self, path: Path, message: str) -> None:
        self.errors.append({"file": str(path), "error": message})
        complain(message)

    def _unreadable(self, error: OSError) -> None:
        self.fail(Path(error.filename), f"Cannot read {error.filename}: {error.strerror}.")

    def _source(self, path: Path, folder: Path | None) -> Iterator[InputFile]:
        try:
            yield InputFile(path, folder, path.stat().st_size)
        except OSError as error:
            self._unreadable(error)

    def _expand(self, path: Path) -> Iterator[InputFile]:
        if not os.path.isdir(path):
            yield from self._source(path, None)
            return
        for file in files_under(path, self._suffixes, self._unreadable):
            yield from self._source(file, path)

    @contextmanager
    def _mapper(self) -> Iterator[Callable[..., Iterator[Any]]]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        load = sum(source.bytes + _BYTES_PER_FILE for source in self.sources)
        workers = min(cores, _MAX_WORKERS, len(self.sources), 1 + load // _WORTH_PROCESSES)
        if workers < 2:
            yield map
            return
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

        sys.stdout.flush()
        # Workers ignore Ctrl-C, and the parent ends the pool.
        pool = ProcessPoolExecutor(workers, initializer=partial(signal.signal, signal.SIGINT, signal.SIG_IGN))
        try:
            yield partial(pool.map, chunksize=max(1, min(32, len(self.sources) // (workers * 16))))
        except BrokenExecutor:
            raise CassetteError("A worker process was killed, most likely because memory ran out.") from None
        finally:
            pool.shutdown(cancel_futures=True)

    def map(self, work: Callable[[Path], T], label: str) -> Iterator[tuple[InputFile, T]]:
        """`work` on each cassette, in order. `label`, such as "Checking", heads the progress line.

        Much work is spread over processes, so `work` and its results must pickle.
        """
        progress, worked, self.skipped = Progress(label, "files"), False, []
        with self._mapper() as mapper:
            results = mapper(partial(_attempt_noting_skips, work), [source.path for source in self.sources])
            for done, (source, (result, skips)) in enumerate(zip(self.sources, results, strict=True), 1):
                for skip in skips:
                    progress.clear()
                    self.fail(source.path, skip)
                if not isinstance(result, _FileProblem):
                    worked = True
                    if sys.stdout.isatty():
                        progress.clear()
                    yield source, result
                elif result.is_other_data and result.is_yaml:
                    worked = True
                    self.skipped.append(source.path)
                elif not (result.is_other_kind and source.folder):
                    progress.clear()
                    self.fail(source.path, result.message + self._known * result.is_other_data)
                progress.show(done, len(self.sources))
        progress.clear()
        if len(self.skipped) > 1:
            complain(
                f"Skipped {len(self.skipped):,} files that are not cassettes, such as {self.skipped[0]}."
            )
        elif self.skipped:
            complain(f"Skipped {self.skipped[0]}: it is not a cassette.")
        if not (worked or self.logs or self.errors or self._may_be_empty):
            places = ", ".join(f"'{path}'" for path in self._paths)
            self.fail(self._paths[0], f"There is no cassette in {places}.{self._known}")
