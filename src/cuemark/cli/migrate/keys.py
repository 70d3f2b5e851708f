"""Which keys a suite reads from the environment, so that it gets placeholders for those and no others."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator

import pytest

from cuemark.cli.migrate.runs import COLLECTION, MovedTest, RunNotes
from cuemark.clients import placeholders
from cuemark.llm import credential_variables
from cuemark.llm.calls import Call
from cuemark.llm.credential_variables import is_api_key
from cuemark.patching import Patches
from cuemark.plugin.files import naming
from cuemark.secrets import looks
from cuemark.secrets.roles import PLACEHOLDER

# SDKs look for these beside the usual key, and behave otherwise if they find them.
_ALTERNATIVES = ("_AUTH_TOKEN", "_SESSION_TOKEN", "_SECURITY_TOKEN", "_AD_TOKEN", "_BEDROCK")


def wanted(notes: RunNotes, given: dict[str, set[str]]) -> dict[str, set[str]]:
    """`given`, and the keys that each failed test looked for in vain."""
    failed = {
        name: {key for key in test.keys_missing if not key.endswith(_ALTERNATIVES)}
        for name, test in notes.tests.items()
        if test.outcome == "failed" or (name == COLLECTION and test.why)
    }
    outside = {key for key in notes.tests[COLLECTION].keys_missing if not key.endswith(_ALTERNATIVES)}
    if outside and failed and not any(failed.values()):  # the app read its key as it was imported
        failed[COLLECTION] = outside
    return given | {name: keys | given.get(name, set()) for name, keys in failed.items() if keys}


def read_outside(notes: RunNotes) -> set[str]:
    """The keys that the suite reads where no cassette can give it a placeholder."""
    tests = (notes.tests[name] for name in notes.passed)
    outside = [
        test
        for test in tests
        if (test.asks_outside and not test.cassette) or (test.child_asks and not test.calls)
    ]
    return {key for test in (*outside, notes.tests[COLLECTION]) for key in test.keys_read}


class KeyWatch:
    """Notes the keys that each test asks for, and holds the placeholders that it is `given`."""

    def __init__(
        self, running: Callable[[], MovedTest], secrets: set[str], given: dict[str, set[str]]
    ) -> None:
        self._running, self._secrets, self._given = running, secrets, given
        self._outside = dict(os.environ)
        self._is_ours = False
        placeholders.hold(given.get(COLLECTION, ()))
        placeholders.on_key_asked(Patches(), self._note)

    def _is_from_outside(self, name: str, value: str) -> bool:
        """A suite that makes up its own key needs none from us. A real one comes from a `.env` file."""
        is_given = value in (self._outside.get(name), PLACEHOLDER)
        return is_given or not looks.is_placeholder(value)

    def _note(self, name: str, value: str) -> None:
        if self._is_ours:
            return
        test = self._running()
        test.asks_outside |= not test.open_cassettes
        if not value:
            test.keys_missing.add(name)
        elif self._is_from_outside(name, value):
            test.keys_read.add(name)

    def sent_with(self, call: Call) -> frozenset[str]:
        """The variables that hold a call's credentials, which its client may have read long before."""
        self._is_ours = True
        try:
            credential_variables.note(call)
            held = {name: os.environ.get(name, "") for name in call.context.credentials or ()}
            self._secrets.update(value for name, value in os.environ.items() if is_api_key(name))
        finally:
            self._is_ours = False
        return frozenset(name for name, value in held.items() if value and self._is_from_outside(name, value))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        placeholders.hold(names := self._given.get(naming.user_of(item), ()))
        try:
            return (yield)
        finally:
            placeholders.release(names)
