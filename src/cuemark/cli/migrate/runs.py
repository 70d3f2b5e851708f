"""Running a project's suite offline in a child process, and the notes that the run sends back.

The notes hold secrets, so they are on disk only while the run lasts.
"""

from __future__ import annotations

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os import getcwd
from os.path import isabs, join, normpath
from pathlib import Path
from typing import Any, Literal

from cuemark.errors import CassetteError
from cuemark.llm.credential_variables import is_api_key
from cuemark.matching.config.run import ON_VCRPY
from cuemark.secrets.redaction import Redactor
from cuemark.storage.importers.dialects import ImportedCall
from cuemark.wire.messages import Request

FOLDER = "CUEMARK_MIGRATE_NOTES"  # the variable that names the folder for the next three
OPTIONS, PROGRESS, SUFFIX = "options", "progress", ".notes"
COLLECTION = ""  # in place of a test's id, for what happens outside all tests
_POLL_S = 0.2


def absolute(path: str | Path) -> str:
    """This may run on the suite's event loop, where blockbuster replaces `abspath` with one that raises."""
    return normpath(path if isabs(path) else join(getcwd(), path))


@dataclass(frozen=True, slots=True, kw_only=True)
class RunOptions:
    is_on_vcrpy: bool
    placeholders: dict[str, set[str]] = field(default_factory=dict)  # the keys to set for each test
    as_is: Collection[str] = ()  # the tests that get vcrpy's answers, also where cuemark's would differ


@dataclass(frozen=True, slots=True)
class VcrCall:
    """A call that vcrpy answered or refused."""

    cassette: Path  # ours
    is_block: bool  # of a plain `vcr.use_cassette`
    options: dict[str, Any]  # the project's options for vcrpy, as ours
    exchange: ImportedCall  # the request as the app sent it, less what its hooks hide
    filtered: Request | None = None  # as the project would store it today
    stored: Request | None = None  # the one that vcrpy matched; None if it refused the call
    credentials: frozenset[str] = frozenset()
    unserialized: Request | None = None  # as vcrpy's filters and hooks leave it
    objection: str = ""  # why the suite's hooks forbid storing it
    answer: str = ""  # the digest of the old call that answered it


@dataclass(slots=True)
class MovedTest:
    source: Path
    id: str
    name: str
    outcome: Literal["not run", "passed", "skipped", "failed"] = "not run"
    why: str = ""  # the reason, if it did not pass
    cassette: Path | None = None  # ours, if it has the marker
    open_cassettes: int = 0
    asks_outside: bool = False  # whether it looked for an API key with no cassette open
    reads_requests: bool = False  # whether it read `requests` of vcrpy's cassette
    calls: list[VcrCall] = field(default_factory=list)
    old_files: set[Path] = field(default_factory=set)  # those that vcrpy loaded for it
    keys_read: set[str] = field(default_factory=set)  # variables that the suite does not set itself
    keys_missing: set[str] = field(default_factory=set)
    child_asks: bool = False  # whether a child process looked for an API key
    child_files: set[Path] = field(default_factory=set)  # those that vcrpy loaded in its child processes


@dataclass(eq=False)
class RunNotes:
    root: Path
    tests: dict[str, MovedTest] = field(default_factory=dict)
    touched: set[str] = field(default_factory=set)  # the files that were opened or looked for
    secrets: set[str] = field(default_factory=set)  # the values of credentials in the environment
    answers: dict[Path, set[str]] = field(default_factory=dict)  # the digests of each old file's calls

    @property
    def passed(self) -> set[str]:
        return {name for name, test in self.tests.items() if test.outcome == "passed"}

    def merge(self, other: RunNotes) -> None:
        """Each xdist worker collects every test, and runs some."""
        for name, test in other.tests.items():
            known = self.tests.setdefault(name, test)
            if name == COLLECTION:
                known.keys_read |= test.keys_read
                known.keys_missing |= test.keys_missing
                known.old_files |= test.old_files
                known.child_files |= test.child_files
                known.calls, known.why = known.calls or test.calls, known.why or test.why
            elif test.outcome != "not run":
                self.tests[name] = test
        self.touched |= other.touched
        self.secrets |= other.secrets
        for path, digests in other.answers.items():
            self.answers.setdefault(path, set()).update(digests)


def _environment(options: RunOptions, folder: Path, closed_port: int) -> dict[str, str]:
    """Without the user's proxies, which would reach the network. The run on cuemark also gets no keys."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and (options.is_on_vcrpy or not is_api_key(name))
    }
    path = [str(Path(__file__).with_name("offline")), os.environ.get("PYTHONPATH")]
    return kept | {
        **({ON_VCRPY: "1"} if options.is_on_vcrpy else {}),
        FOLDER: str(folder),
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "CUEMARK_OFFLINE_PROXY": f"http://127.0.0.1:{closed_port}",
        "CUEMARK_OFFLINE_PROJECT": os.getcwd(),
        "CUEMARK_OFFLINE_SINCE": str(time.time()),
    }


def _wait(process: subprocess.Popen[bytes], folder: Path, show: Callable[[int, int], None]) -> None:
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_S)
        with suppress(FileNotFoundError):
            if totals := (folder / PROGRESS).read_text().split():
                show(len(totals), int(totals[0]))


def run(
    arguments: Sequence[str], options: RunOptions, show: Callable[[int, int], None]
) -> tuple[RunNotes, str]:
    """The run's notes, and the end of what pytest printed. `show` is told how many tests of all are done."""
    with tempfile.TemporaryDirectory(prefix="cuemark-") as scratch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # it never listens, and nobody else can
        folder, log = Path(scratch), Path(scratch, "log")
        (folder / OPTIONS).write_bytes(pickle.dumps(options))
        command = [sys.executable, "-m", "pytest", "-p", "cuemark.cli.migrate.plugin", *arguments]
        command += ["--tb=line"]  # a traceback parses its test file, and only the message is shown
        command += ["-rN"]  # the short summary cuts lines, and half a key is not recognised as a secret
        command += ["--maxfail=0", "--continue-on-collection-errors", "-o", f"cache_dir={folder / 'cache'}"]
        environment = _environment(options, folder, closed.getsockname()[1])
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            try:
                _wait(process, folder, show)
            finally:
                process.kill()
                process.wait()
        ending = "\n".join(log.read_text(errors="replace").strip().splitlines()[-15:])
        ending = Redactor(environ=os.environ).text(ending)  # the run on vcrpy has the user's keys
        found: list[RunNotes] = [pickle.loads(path.read_bytes()) for path in folder.glob(f"*{SUFFIX}")]
    if not found:
        raise CassetteError(f"pytest did not run the suite:\n{ending}")
    for other in found[1:]:
        found[0].merge(other)
    return found[0], ending
