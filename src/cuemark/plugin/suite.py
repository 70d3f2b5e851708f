"""What the cassettes of one pytest run have in common: their options, their paths and their summary."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from cuemark import portable
from cuemark.config.options import DEFAULTS, Options
from cuemark.engine.session import Session
from cuemark.engine.state import Kind
from cuemark.errors import CassetteMiss, OptionError
from cuemark.intercept.credentials import Scripting
from cuemark.plugin import configuration, naming
from cuemark.plugin.marking import FOUND, asks_for_cassette
from cuemark.plugin.summary import Summary

if TYPE_CHECKING:
    from cuemark.plugin.renames import Renames
    from cuemark.store.file import CassetteFile


def _test_id() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]


@dataclass(slots=True)
class _Openings:
    """What one test's blocks have made of one file so far."""

    used_keys: list[str]
    unused: int = 0


class Suite:
    def __init__(self, config: pytest.Config) -> None:
        self.root = config.rootpath
        self.collected: list[pytest.Item] = []  # every cassette test, selected or not
        self.found = config.stash.setdefault(FOUND, [])
        self.taken: dict[str, str] = {}  # the orphan that each new cassette took its answers from
        self._config = config
        self.summary = Summary()
        self.own_ports: set[int] = set()  # that of `cassette_server`
        self.on_finish: list[Callable[[str, Session], None]] = []  # told the owner of each finished cassette
        self.run = configuration.from_flags(config.option, str(self.root))
        self.run.test, self.run.on_close = _test_id, self._report_block
        self._blocks: dict[tuple[Path, str], _Openings] = {}
        self._started_in = config.invocation_params.dir

    @cached_property
    def _names(self) -> naming.Names:
        return naming.Names(self.root, self.collected)

    @cached_property
    def renames(self) -> Renames:
        from cuemark.plugin.renames import Renames

        wanted = []
        for item in self.collected:
            with suppress(OptionError):  # its own run reports a bad marker
                wanted.append(self.path_of(item))
        return Renames(self._config, wanted, self.found, self.run.started_at)

    def _former(self, path: Path, fits: Callable[[CassetteFile], bool]) -> Path | None:
        return self.renames.former(path, fits)

    def path_of(self, item: pytest.Item, options: Options = DEFAULTS) -> Path:
        """The cassette of a test, shared or its own. `options` are given to open it."""
        shared, _ = configuration.from_markers(item.iter_markers("cassette"))
        if shared:
            return naming.shared_path(self.root, shared)
        return self._names.path_of(item, options.redact, is_recording=options.saves)

    def _may_be_scripted(self, item: pytest.Item) -> bool:
        with suppress(OptionError):  # its own run reports a bad marker
            return asks_for_cassette(item) and not self.path_of(item).exists()
        return False

    def scripting(self, items: Sequence[pytest.Item]) -> Scripting:
        found = set(map(self._may_be_scripted, items))
        return "none" if True not in found else "some" if False in found else "all"

    def _command(self, item: pytest.Item, mode: str) -> str:
        source = portable.relative(item.path, self._started_in)
        target = f"{source}::{item.nodeid.partition('::')[2]}"
        return f"pytest {portable.quoted(target)} --cassette-record={mode}"

    def session(self, item: pytest.Item, path: Path, options: Options, kind: Kind, test: str = "") -> Session:
        session = Session(
            path,
            options,
            kind=kind,
            test=test,
            command=partial(self._command, item),
            root=self.root / naming.FOLDER,
            live=self.run.disabled,
            since=self.run.started_at if kind == "fixture" else None,
            former=None if test else partial(self._former, path),
        )
        session.own_servers.ports |= self.own_ports
        return session

    def report(self, session: Session, owner: str = "", *, is_waiting: bool = False) -> None:
        """A cassette has closed. One whose save is waiting joins the summary later."""
        if session.borrowed:
            self.taken[str(session.path)] = str(session.borrowed)
        if not is_waiting:
            self.summary.add(session.path, session.outcome, owner)
        session.on_miss = partial(self._note_late_miss, session.misses, len(session.misses))
        for listener in self.on_finish:
            listener(owner or _test_id(), session)

    def _report_block(self, session: Session) -> None:
        """A test may open a file several times. A call is unused only if none of those blocks used it."""
        so_far, outcome = self._blocks.setdefault((session.path, _test_id()), _Openings([])), session.outcome
        so_far.used_keys += [use.recording.key for use in session.uses if use.recording]
        if outcome.unused and session.file:
            left = Counter(session.file.stored_keys()) - Counter(so_far.used_keys)
            outcome.unused = min(outcome.unused, left.total())
        if so_far.unused:
            self.summary.withdraw_unused(session.path, so_far.unused)
        so_far.unused = outcome.unused
        self.report(session)

    def _note_late_miss(self, misses: list[CassetteMiss], earlier: int) -> None:
        if len(misses) == earlier + 1:
            self.summary.notes.append(str(misses[-1]))
