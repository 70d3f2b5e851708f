"""What the cassettes of one pytest run have in common: their options, their paths and their summary."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from cuemark import portable
from cuemark.clients.placeholders import Scripting
from cuemark.errors import CassetteError, CassetteMiss, OptionError
from cuemark.matching.config.options import DEFAULTS, Options
from cuemark.matching.config.run import Run
from cuemark.plugin import configuration
from cuemark.plugin.detection import FOUND, asks_for_cassette
from cuemark.plugin.files import naming
from cuemark.plugin.projects import Project, projects_of
from cuemark.plugin.summary import Summary
from cuemark.secrets import parameter_ids
from cuemark.session.session import Session
from cuemark.session.state import CassetteKind
from cuemark.storage.file_view import FileView

if TYPE_CHECKING:
    from cuemark.plugin.files.renames import Renames
    from cuemark.review.trial import TrialResult


def _test_id() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]


class _BlockOutcomes:
    """The use that one test's `use_cassette` blocks have made of one file so far."""

    def __init__(self) -> None:
        self.used_keys: list[str] = []
        self.unused = 0


class Suite:
    def __init__(self, config: pytest.Config) -> None:
        self.root = config.rootpath
        self.collected: list[pytest.Item] = []  # every cassette test, selected or not
        self.found = config.stash.setdefault(FOUND, [])
        self._config = config
        self.summary = Summary()
        self.own_ports: set[int] = set()  # the port of `cassette_server`, once it listens
        self.on_finish: list[Callable[[str, Session], None]] = []  # given each closed cassette and its owner
        self.projects = projects_of(config)
        self._run = configuration.from_flags(config.option, str(self.root))
        self._run.test, self._run.on_close = self._test_in_project, self._report_block
        self._run_of = cache(partial(configuration.for_project, self._run))
        self._names = cache(lambda root: naming.CassetteNames(root, self.collected))
        self._renames = cache(self._find_renames)
        self._projects: dict[pytest.Item, Project] = {}
        self._project_of_file = cache(self._find_project_of_file)
        self._of_fixture: Project | None = None
        self._blocks: dict[tuple[Path, str], _BlockOutcomes] = {}
        self._started_in = config.invocation_params.dir

    @property
    def run(self) -> Run:
        """The run as the test, the fixture or the import that is under way sees it."""
        node = self.projects.node
        if self._of_fixture:
            return self._run_of(self._of_fixture)
        if isinstance(node, pytest.Item):
            return self._run_of(self.project_of(node))
        return self._run_of(self.projects.of_node(node)) if node else self._run

    @contextmanager
    def within(self, project: Project) -> Iterator[None]:
        """Make `project` the current one while a fixture's cassette opens. It may not be the test's."""
        outer, self._of_fixture = self._of_fixture, project
        try:
            yield
        finally:
            self._of_fixture = outer

    def _test_in_project(self) -> str:
        test, item = _test_id(), self.projects.node
        if not test or not isinstance(item, pytest.Item) or (root := self.project_of(item).root) == self.root:
            return test
        return f"{portable.relative(item.path, root)}::{test.partition('::')[2]}"

    def holding(self, folder: Path, is_under: Callable[[Path], bool]) -> Project:
        """The project whose root has the cassette, by `is_under`, or else the usual one for `folder`."""
        usual = self.projects.of_folder(folder)
        others = [root for root in self.projects.others(folder) if root != usual.root]
        if others and not is_under(usual.root) and (root := next(filter(is_under, others), None)):
            return self.projects.at(root, folder)
        return usual

    def project_of(self, item: pytest.Item) -> Project:
        if item not in self._projects:
            has_shared = any(marker.args for marker in item.iter_markers("cassette"))
            known = None if has_shared else self._project_of_file(item.path)
            self._projects[item] = known or self.holding(
                item.path.parent, partial(self._is_recorded_under, item)
            )
        return self._projects[item]

    def _find_project_of_file(self, source: Path) -> Project | None:
        """The usual project, if no other root has a folder for this file. Otherwise each test must look."""
        usual = self.projects.of_folder(source.parent)
        others = (root for root in self.projects.others(source.parent) if root != usual.root)
        if source.suffix != ".py" or any(os.path.isdir(naming.folder_of(root, source)) for root in others):
            return None
        return usual

    def _is_recorded_under(self, item: pytest.Item, root: Path) -> bool:
        with suppress(CassetteError, OptionError, OSError):  # its own run reports those
            shared, _ = configuration.from_markers(item.iter_markers("cassette"))
            if shared:
                return bool(FileView(naming.shared_path(root, shared), test=naming.user_of(item, root)).own())
            path = self._names(root).path_of(item, DEFAULTS)
            return naming.was_recorded(path, root, item.path)
        return False

    def _find_renames(self, root: Path) -> Renames:
        from cuemark.plugin.files.ownership import Ownership
        from cuemark.plugin.files.renames import Renames

        found = self._with_paths(node for node in self.found if isinstance(node, pytest.Item))
        ownership = Ownership(
            self._config, root, ((naming.user_of(item, root), path) for item, path in found)
        )
        in_use = (path for _, path in self._with_paths(self.collected))
        return Renames(ownership, root, in_use, self._run.started_at)

    def _with_paths(self, items: Iterable[pytest.Item]) -> Iterator[tuple[pytest.Item, Path]]:
        for item in items:
            with suppress(OptionError):  # its own run reports a bad marker
                yield item, self.path_of(item)

    def _former(self, root: Path, path: Path, fits: Callable[[FileView], bool]) -> Path | None:
        return self._renames(root).former(path, fits)

    def path_of(self, item: pytest.Item, options: Options = DEFAULTS) -> Path:
        """The cassette of a test, shared or its own. With `options` that write, it may be renamed."""
        shared, _ = configuration.from_markers(item.iter_markers("cassette"))
        root = self.project_of(item).root
        if shared:
            return naming.shared_path(root, shared)
        return self._names(root).path_of(item, options)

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

    def session(
        self, item: pytest.Item, path: Path, options: Options, kind: CassetteKind, test: str = ""
    ) -> Session:
        root = (self._of_fixture or self.project_of(item)).root
        session = Session(
            path,
            options,
            kind=kind,
            test=test,
            command=partial(self._command, item),
            root=root / naming.FOLDER,
            live=self._run.disabled,
            since=self._run.started_at if kind == "fixture" else None,
            former=None if test else partial(self._former, root, path),
        )
        session.own_servers.ports |= self.own_ports
        return session

    def report(self, session: Session, owner: str = "", *, is_waiting: bool = False) -> None:
        """A cassette has closed. One whose save is waiting joins the summary later."""
        if session.options.record == "compare":
            from cuemark.review.trial import Trial

            self.summary.trial = self.summary.trial or Trial()
            self.summary.trial.add(owner or _test_id(), session)
        elif (borrowed := session.recordings.borrowed) and (is_waiting or session.path.exists()):
            old, new = (portable.relative(path, self._started_in) for path in (borrowed, session.path))
            self.summary.notes.append(
                f"Copied answers from {old} to {new}. "
                "If no test owns the old file, --cassette-prune removes it."
            )
        if not is_waiting:
            self.summary.add(session.path, session.outcome, owner)
        session.on_miss = partial(self._note_late_miss, session.misses, len(session.misses))
        for listener in self.on_finish:
            listener(owner or _test_id(), session)

    def compared(self) -> TrialResult | None:
        """The run beside its recordings, if a cassette had `record="compare"`."""
        if not (trial := self.summary.trial):
            return None
        hide = partial(parameter_ids.scrubbed, rules=self._run.resolve({}).redact)
        return trial.result(self.summary.unpassed, hide)

    def _report_block(self, session: Session) -> None:
        """A test may open a file several times. A call is unused only if none of those blocks used it."""
        so_far = self._blocks.setdefault((session.path, _test_id()), _BlockOutcomes())
        outcome = session.outcome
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
