"""Saving a shared fixture's new answers together with the tests whose prompts may quote them.

These saves wait for the end of the run. Fixtures that one test links, and their tests, form a group.

- If a group overwrites answers that still replay, every test that could be broken by it must have
  passed. Then all of it is saved, and otherwise none. Under xdist the controller does this.
- Any other group can break no test. A test is saved if its fixtures can be, and a fixture if one of its
  tests is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from cuemark.engine import unchanged
from cuemark.engine.saving import Save, Saver
from cuemark.engine.session import Session
from cuemark.engine.uses import Verdict
from cuemark.errors import CassetteError
from cuemark.plugin import naming
from cuemark.plugin.shared_fixtures import SharedFixture
from cuemark.plugin.summary import Summary


@dataclass(kw_only=True)
class PendingSave:
    """The save of a test or of a fixture."""

    save: Save
    owner: str
    fixtures: set[Path]  # the cassettes with new answers that it used; for a fixture, its own
    has_failed: bool
    is_fixture: bool = False
    needs: set[str] = field(default_factory=set)  # the tests that may have recordings which quote it
    users: set[str] = field(default_factory=set)  # the tests that used it in this run
    saver: Saver | None = None  # None once it has left its process
    turn: Callable[[], AbstractContextManager[object]] = nullcontext


def _groups(waiting: Sequence[PendingSave]) -> Iterator[list[PendingSave]]:
    """Fixtures come first in each, so that after a kill `missing` finishes the rest from the journal."""
    linked: dict[Path, set[Path]] = {}
    for one in waiting:
        merged = one.fixtures.union(*(linked.get(path, ()) for path in one.fixtures))
        linked.update(dict.fromkeys(merged, merged))
    groups: dict[Path, list[PendingSave]] = {}
    for one in sorted(waiting, key=lambda one: not one.is_fixture):
        groups.setdefault(min(linked[min(one.fixtures)]), []).append(one)
    yield from groups.values()


def _without_failed_attempts(waiting: Sequence[PendingSave]) -> list[PendingSave]:
    """A plugin may run a failed test again, with its fixtures. Then the later attempt counts."""
    last = {(one.owner, one.save.path): one for one in waiting}
    return [one for one in waiting if not one.has_failed or one is last[one.owner, one.save.path]]


def _is_overwriting(group: Sequence[PendingSave]) -> bool:
    return any(one.is_fixture and one.save.is_overwriting for one in group)


def _lacks_a_fixture(group: Sequence[PendingSave]) -> bool:
    """A forked test may have used a fixture that its parent set up."""
    held = {one.save.path for one in group if one.is_fixture}
    return any(one.fixtures - held for one in group)


def _portable(one: PendingSave) -> PendingSave:
    return replace(one, save=one.saver.portable(one.save), saver=None, turn=nullcontext) if one.saver else one


def _replace_quoted_fixtures(group: Sequence[PendingSave]) -> None:
    """A fixture keeps its old ids only if no changed request in its group can have come from the new ones."""
    fixtures = [one.save for one in group if one.is_fixture]
    words = {word for one in group for word in one.save.new_words}
    if unchanged.may_quote(words, {word for save in fixtures for word in save.new_ids}):
        for save in fixtures:
            save.write_changes = None


class Together:
    """`passed` says of each test that has run, unless it was skipped, whether it passed."""

    def __init__(self, summary: Summary, passed: Mapping[str, bool]) -> None:
        self.has_error = False
        self._summary, self._passed = summary, passed
        self._waiting: list[PendingSave] = []

    def add(self, session: Session, verdict: Verdict, owner: str, fixtures: set[Path]) -> PendingSave:
        save = session.conclude(verdict)
        assert save and session.saver
        session.saver.postpone(save)
        one = PendingSave(
            save=save, owner=owner, fixtures=fixtures, has_failed=verdict == "failed", saver=session.saver
        )
        self._waiting.append(one)
        return one

    def add_fixture(
        self, fixture: SharedFixture, verdict: Verdict, has_recording: Callable[[pytest.Item], bool]
    ) -> None:
        one = self.add(fixture.session, verdict, fixture.owner, {fixture.session.path})
        one.is_fixture, one.users, one.turn = True, set(fixture.results), fixture.turn
        if one.save.is_overwriting:
            one.needs = {naming.id_of(user) for user in fixture.users if has_recording(user)}

    def hand_over(self) -> list[PendingSave]:
        """In a worker or a fork: settle what it can, and give the rest for its parent to `merge`."""
        handed: list[PendingSave] = []
        for group in _groups(_without_failed_attempts(self._waiting)):
            if _is_overwriting(group) or _lacks_a_fixture(group):
                handed += map(_portable, group)
            else:
                self._save_what_passed(group)
        self._waiting = []
        return handed

    def merge(self, waiting: list[PendingSave], *, has_error: bool) -> None:
        self._waiting += waiting
        self.has_error |= has_error

    def settle(self) -> None:
        for group in _groups(_without_failed_attempts(self._waiting)):
            if _is_overwriting(group):
                reason = self._obstacle(group)
                _replace_quoted_fixtures(group)
                for one in group:
                    self._settle(one, reason)
                    reason = reason or ("another cassette could not be saved" if self.has_error else "")
            else:
                self._save_what_passed(group)
        self._waiting = []

    def _obstacle(self, group: Sequence[PendingSave]) -> str:
        unproven = {test for one in group for test in one.needs if not self._passed.get(test)}
        unproven |= {test for one in group for test in one.users if self._passed.get(test) is False}
        rule = "a shared fixture is recorded again only together with all of its tests"
        if unproven:
            return f"{rule}, and {min(unproven)} did not pass"
        unsaved = next((one for one in group if one.save.objection), None)
        return f"{rule}, and {unsaved.owner} cannot be saved" if unsaved else ""

    def _save_what_passed(self, group: Sequence[PendingSave]) -> None:
        fixtures = [one for one in group if one.is_fixture]
        tests = [one for one in group if not one.is_fixture]
        sound = {one.save.path for one in fixtures if not one.save.objection}
        held_back = {one.owner for one in tests if not one.fixtures <= sound}
        saved = set()
        for one in fixtures:
            is_unproven = one.users and one.users <= held_back
            if not self._settle(one, "none of its tests could be saved" if is_unproven else ""):
                saved.add(one.save.path)
        for one in tests:
            self._settle(one, "" if one.fixtures <= saved else "a shared fixture that it uses was not saved")

    def _settle(self, one: PendingSave, reason: str) -> str:
        """Save it, unless there is a reason not to. Returns the reason."""
        reason = one.save.objection or reason
        if reason:
            one.save.give_up(reason)
        else:
            try:
                with one.turn():
                    one.save.commit()
            except CassetteError as error:
                self.has_error = True
                one.save.outcome.not_saved, reason = str(error), f"{one.owner} could not be saved"
        self._summary.add(one.save.path, one.save.outcome)
        return reason
