"""The shared fixtures of a run: which get a cassette, how their tests did, and whose saves must wait."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from cuemark.matching.config.options import DEFAULTS, Options
from cuemark.plugin import configuration
from cuemark.plugin.attempt import Attempt, config_of, needed_for_config
from cuemark.plugin.detection import Project, uses_cassette
from cuemark.plugin.files import naming
from cuemark.plugin.fixtures import shared
from cuemark.plugin.fixtures.shared import SharedFixture, may_ask_later, names_getfixturevalue
from cuemark.plugin.suite import Suite
from cuemark.session.record.answered import Verdict
from cuemark.session.session import Session
from cuemark.use import ActiveCassette

if TYPE_CHECKING:
    from cuemark.plugin.fixtures.group_save import Together
    from cuemark.plugin.worker_output import WorkerOutput

# These decide which recording a call gets, so a shared fixture cannot take them from its first test.
_NOT_INHERITED = frozenset(
    {"tenant", "providers", "volatile", "key_headers", "store", "semantic", "matcher", "clock"}
)


def _by_fixture(items: Iterable[pytest.Item]) -> dict[str, list[pytest.Item]]:
    users: dict[str, list[pytest.Item]] = {}
    for item in items:
        for name in getattr(item, "fixturenames", ()):
            users.setdefault(name, []).append(item)
    return users


def _gets(item: Any, definition: Any, request: Any) -> bool:
    """Whether `item` would get this very setup, and not that of another fixture of the name."""
    definitions = item._fixtureinfo.name2fixturedefs.get(definition.argname, ())
    for other in reversed(definitions):
        if other is definition:
            return request.node in item.listchain()
        if definition.argname not in other.argnames:  # it does not build on the one that it overrides
            break
    return False


class Sharing:
    """Its methods take None as the attempt of a test that has no cassette."""

    def __init__(self, suite: Suite) -> None:
        self.passed: dict[str, bool] = {}  # by test; a skipped one is absent
        self.together: Together | None = None
        self._suite = suite
        self._fixtures: list[SharedFixture] = []  # those that are set up
        self._of_parent: list[SharedFixture] | None = None  # in a forked test, those that it inherited

    def enter_fork(self) -> None:
        """The parent saves what was waiting, and the fixtures that it had set up."""
        self.passed, self.together = {}, None
        self._of_parent = self._fixtures.copy()

    @cached_property
    def _users(self) -> dict[str, list[pytest.Item]]:
        return _by_fixture(self._suite.collected)

    @cached_property
    def _users_without_cassettes(self) -> dict[str, list[pytest.Item]]:
        items = (node for node in self._suite.found if isinstance(node, pytest.Item))
        return _by_fixture(item for item in items if not uses_cassette(item))

    @cached_property
    def _late_askers(self) -> list[pytest.Item]:
        return list(filter(may_ask_later, self._suite.collected))

    def sessions(self) -> list[Session]:
        return [fixture.session for fixture in self._fixtures.copy() if hasattr(fixture, "session")]

    def _options(self, name: str, request: Any, attempt: Attempt | None, project: Project) -> Options:
        item = request._pyfuncitem
        config: Mapping[str, Any] = {}
        if name not in needed_for_config(item):
            config = attempt.config() if attempt else config_of(item)
        own = configuration.from_markers(item.iter_markers("cassette"))[1]
        scope = configuration.from_markers(request.node.iter_markers("cassette"))[1]
        marked = {**scope, **{option: own[option] for option in own.keys() - _NOT_INHERITED}}
        with self._suite.within(project):
            return self._suite.run.resolve(marked, config)

    def _is_for_others_too(self, definition: Any, request: Any, session: Session) -> bool:
        """Whether a test with no cassette uses the fixture. A replay of some files goes by the recording."""
        others = self._users_without_cassettes.get(definition.argname, ())
        if any(_gets(other, definition, request) for other in others):
            return True
        if session.options.record in ("missing", "all"):
            return False
        return shared.has_unseen_tests(definition, request) and not session.holds_more_than_models

    def _project_of(self, definition: Any, request: Any) -> Project:
        """That of the place where a fixture is defined. One from a plugin has a cassette in each project."""
        if (place := shared.defined_in(definition, request)) is None:
            return self._suite.project_of(request._pyfuncitem)

        def is_under(root: Path) -> bool:
            return naming.was_recorded(shared.path_of(definition, request, root, DEFAULTS), root, place)

        return self._suite.holding(place if place.is_dir() else place.parent, is_under)

    def end_those_of_other_projects(self, item: pytest.Item) -> None:
        """A test may quote a plugin's fixture, so it needs the answers that its own project has."""
        for fixture in reversed(self._fixtures.copy()):
            if not fixture.only_for or fixture not in self._fixtures or not fixture.session.calls:
                continue
            if fixture.is_used_by(item) and fixture.only_for != self._suite.project_of(item).root:
                fixture.tear_down()

    def set_up(
        self, definition: Any, request: Any, attempt: Attempt | None
    ) -> Generator[None, object, object]:
        """A fixture that has a cassette uses it, whichever test asks."""
        __tracebackhide__ = True
        name, item = definition.argname, request._pyfuncitem
        users = [user for user in self._users.get(name, ()) if _gets(user, definition, request)]
        askers = [user for user in self._late_askers if request.node in user.listchain()]
        project = self._project_of(definition, request)
        path_of = partial(shared.path_of, definition, request, project.root)
        if is_of_plugin := shared.defined_in(definition, request) is None:
            users = [user for user in users if self._suite.project_of(user).root == project.root]
        is_needed = bool(attempt or users) or path_of(DEFAULTS).exists()
        if not is_needed and not any(map(names_getfixturevalue, askers)):
            return (yield)
        chosen = self._options(name, request, attempt, project)
        if not is_needed and not chosen.saves and not chosen.store:
            return (yield)
        fixture = SharedFixture(definition, request, users + askers, is_needed=is_needed)
        fixture.is_forked = self._of_parent is not None
        fixture.only_for = project.root if is_of_plugin else None

        def make(path: Path, chosen: Options) -> ActiveCassette:
            with self._suite.within(project):
                session = self._suite.session(item, path, chosen, "fixture")
            session.takes_only_models = attempt is None or self._is_for_others_too(
                definition, request, session
            )
            self._fixtures.append(fixture)
            request.addfinalizer(partial(self._fixtures.remove, fixture))
            return ActiveCassette(session, partial(self._suite.scripting, users or [item]))

        path = path_of(chosen)
        return (yield from fixture.set_up(path, chosen, make, self._finish_fixture))

    def note_result(
        self, item: pytest.Item, report: pytest.TestReport, attempt: Attempt | None, *, is_green: bool
    ) -> None:
        if report.passed and report.when == "teardown":
            return
        name = naming.id_of(item)
        if report.when == "setup":
            self.passed.pop(name, None)  # a plugin may run the same test again
        if is_green or report.failed:
            self.passed[name] = is_green and self.passed.get(name, True)
        for fixture in self._fixtures if report.when != "teardown" else ():
            if attempt is None and not fixture.session.takes_only_models and fixture.is_used_by(item):
                self._suite.summary.notes.append(
                    f"{item.nodeid} has no cassette and asks for the {fixture.owner} only as it runs, so all "
                    "its calls are in a cassette. To keep them live, make it an argument of the test."
                )
            if not fixture.session.saver:
                continue
            if is_used := fixture.is_used_by(item):
                fixture.is_needed |= attempt is not None
                if is_green or not report.passed:
                    fixture.results[name] = "passed" if self.passed.get(name) else "failed"
            if (
                attempt
                and fixture.session.has_new_answers
                and (is_used or (fixture.is_needed and may_ask_later(item)))
            ):
                attempt.fixtures.add(fixture.session.path)

    def _waiting(self) -> Together:
        """Only a run that records a shared fixture loads it."""
        if self.together is None:
            from cuemark.plugin.fixtures.group_save import Together

            self.together = Together(self._suite.summary, self.passed)
        return self.together

    def finish_test(self, attempt: Attempt, session: Session, verdict: Verdict) -> None:
        """Save it now, or later if it may quote a fixture's new answers."""
        is_waiting = bool(session.saver and attempt.fixtures)
        try:
            if is_waiting:
                self._waiting().add(session, verdict, naming.id_of(attempt.item), attempt.fixtures)
            else:
                session.finish(verdict)
        finally:
            self._suite.report(session, attempt.item.nodeid, is_waiting=is_waiting)

    def _finish_fixture(self, fixture: SharedFixture, verdict: Verdict) -> None:
        session = fixture.session
        if fixture in (self._of_parent or ()):
            return None
        if session.saver and not fixture.is_needed:
            session.conclude("stopped")
            return session.saver.discard()
        is_waiting = bool(session.saver) and session.has_new_answers
        try:
            if is_waiting:
                self._waiting().add_fixture(fixture, verdict, partial(self._has_recording, fixture))
            else:
                with fixture.turn():
                    session.finish(verdict)
        finally:
            self._suite.report(session, fixture.owner, is_waiting=is_waiting)

    def _has_recording(self, fixture: SharedFixture, item: pytest.Item) -> bool:
        """In a store, any test may have one."""
        is_stored = any("store" in marker.kwargs for marker in item.iter_markers("cassette"))
        return is_stored or bool(fixture.session.options.store) or self._suite.path_of(item).exists()

    def merge(self, output: WorkerOutput) -> None:
        """Take over the results of an xdist worker or a forked test, and what it left to be saved."""
        for test, has_passed in output.passed.items():
            self.passed[test] = has_passed and self.passed.get(test, True)
        if output.waiting or output.has_save_error:
            self._waiting().merge(output.waiting, has_error=output.has_save_error)
