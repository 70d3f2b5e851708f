"""What the processes of a pytest run tell `cuemark migrate`. It holds secrets, and is kept only briefly."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from os import getcwd
from os.path import isabs, join, normpath
from pathlib import Path
from typing import Any, Literal

from cuemark.storage.importers.dialects import ImportedCall
from cuemark.wire.messages import Request

FOLDER = "CUEMARK_MIGRATE_NOTES"  # the variable that says where they go
ORDERS, PROGRESS, SUFFIX = "orders", "progress", ".notes"
COLLECTION = ""  # in place of a test's id, for what happens outside all tests


def absolute(path: str | Path) -> str:
    """This may run on the suite's event loop, where blockbuster replaces `abspath` with one that raises."""
    return normpath(path if isabs(path) else join(getcwd(), path))


@dataclass(frozen=True, slots=True, kw_only=True)
class Orders:
    """What a run is to do."""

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
    objection: str = ""  # why its hooks do not let us store it
    answer: str = ""  # the digest of the old call that answered it


@dataclass(slots=True)
class MovedTest:
    source: Path
    id: str
    name: str
    outcome: Literal["not run", "passed", "skipped", "failed"] = "not run"
    why: str = ""  # it did not pass
    cassette: Path | None = None  # ours, if it has the marker
    open_cassettes: int = 0
    asks_outside: bool = False  # for a key, with no cassette open
    reads_requests: bool = False  # those that vcrpy has recorded
    calls: list[VcrCall] = field(default_factory=list)
    old_files: set[Path] = field(default_factory=set)  # those that vcrpy loaded for it
    keys_read: set[str] = field(default_factory=set)  # variables that the suite does not set itself
    keys_missing: set[str] = field(default_factory=set)
    child_asks: bool = False  # for a key
    child_files: set[Path] = field(default_factory=set)  # those that vcrpy loaded in its child processes


@dataclass(eq=False)
class Notes:
    root: Path
    tests: dict[str, MovedTest] = field(default_factory=dict)
    touched: set[str] = field(default_factory=set)  # the files that were opened or looked for
    secrets: set[str] = field(default_factory=set)  # the values of credentials in the environment
    answers: dict[Path, set[str]] = field(default_factory=dict)  # the digests of each old file's calls

    @property
    def passed(self) -> set[str]:
        return {name for name, test in self.tests.items() if test.outcome == "passed"}

    def merge(self, other: Notes) -> None:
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
