"""Watching the calls of a test that vcrpy records and replays.

Each call is the request as the app sends it now, with the answer that vcrpy gave. vcrpy matches on
the URL by default, so the request in its file may be another.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from cuemark.llm.keys import keys
from cuemark.matching.config import run as settings
from cuemark.matching.config.options import Options
from cuemark.plugin.vcr import internals
from cuemark.session.call_log import CallLog
from cuemark.session.files import foreign
from cuemark.session.routes import routing
from cuemark.session.session import Session
from cuemark.storage.importers import dialects
from cuemark.storage.importers.size_limit import Allowance, PastLimit
from cuemark.use import ActiveCassette
from cuemark.wire import codings

_WATCHED = pytest.StashKey[CallLog]()
_PLUGIN = "cuemark-beside-vcr"


class _Watched(CallLog):
    def __init__(self, theirs: Any, options: Options) -> None:
        super().__init__(Path(internals.path_of(theirs)), options)
        internals.watch_calls(theirs, self._note)

    def _note(self, sent: Any, answer: Any, replayed: bool) -> None:
        try:
            exchange = dialects.of_vcrpy(sent, answer, Allowance(0))
        except (*dialects.MALFORMED, PastLimit):
            return  # such as aiohttp's FormData; watching must not break the call
        call, options = foreign.call_of(exchange, self.options), self.options
        steady = codings.steady(call.request)
        if routing.role(steady, call.endpoint, options) != "capture":
            return
        key = keys.key_of(steady, steady.json, call.endpoint, call.tenant, options.key_headers)
        call = replace(call, key=key, replayed=replayed)
        with self.lock:
            self.calls.append(call)
        self.observe(call)


def _keep(node: pytest.Item, calls: CallLog) -> CallLog:
    node.stash[_WATCHED] = calls
    node.addfinalizer(lambda: node.stash.__delitem__(_WATCHED))  # a plugin may run the test again
    return calls


class _Early:
    """Starts to watch as vcrpy's cassette opens, since other fixtures may call before ours are set up."""

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        value = yield
        if (
            fixturedef.argname in ("vcr", "vcr_cassette")
            and fixturedef.scope == "function"
            and {"prompt_cache", "ledger"}.intersection(request.fixturenames)
            and internals.is_cassette(value)
            and _WATCHED not in request.node.stash
        ):
            _keep(request.node, _Watched(value, settings.current().resolve({})))
        return value


def prepare(config: pytest.Config) -> None:
    """Call this before a test that has vcrpy's marker and asks for our fixtures."""
    if not config.pluginmanager.has_plugin(_PLUGIN):
        config.pluginmanager.register(_Early(), _PLUGIN)


def watched(item: pytest.Item) -> CallLog | None:
    """The calls of a running test, if it has asked for them."""
    return item.stash.get(_WATCHED, None)


def watch(request: pytest.FixtureRequest) -> CallLog:
    """The calls of the running test, which has vcrpy's marker."""
    __tracebackhide__ = True
    node = request.node
    # pytest-vcr has both fixtures, and its cassette is the first. pytest-recording has the second.
    names = [name for name in ("vcr_cassette", "vcr") if name in request.fixturenames]
    theirs = request.getfixturevalue(names[0]) if names else NotImplemented
    if found := watched(node):
        return found
    options = settings.current().resolve({})
    if theirs is None:  # --disable-recording: the calls are live
        in_use = ActiveCassette(Session(node.path, options, live=True))
        request.addfinalizer(in_use.__exit__)
        in_use.__enter__()
        return _keep(node, in_use.session)
    if not internals.is_cassette(theirs):
        pytest.fail(
            "This test has @pytest.mark.vcr, but neither pytest-recording nor pytest-vcr has opened a "
            "cassette for it, so there are no calls to watch. Install one, or use @pytest.mark.cassette.",
            pytrace=False,
        )
    return _keep(node, _Watched(theirs, options))
