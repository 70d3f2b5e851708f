"""Making vcrpy replay and never record, and noting what it is asked and what it answers.

vcrpy has no hooks for either, so this uses private names of its `Cassette`. Tested with versions 6 to 10.
"""

from __future__ import annotations

import copy
import os
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
import wrapt

from cuemark.config.options import DEFAULTS
from cuemark.errors import CassetteError
from cuemark.foreign import dialects
from cuemark.foreign.allowance import Allowance, PastLimit
from cuemark.masking import parameter_ids
from cuemark.migrate.keys import KeyWatch
from cuemark.migrate.notes import Played, Test, absolute
from cuemark.patching import Patches
from cuemark.plugin import naming
from cuemark.plugin.vcr.hooks import Hooks
from cuemark.plugin.vcr.options import block_path, translate
from cuemark.providers.calls import Call
from cuemark.providers.endpoints import resolve
from cuemark.wire.messages import Request

_NO_ANSWER = {"status": {"code": 0}}
_EMPTY = {"status": {"code": 200, "message": "OK"}, "headers": {}, "body": {"string": b""}}
_LONG_BYTES = 10_000


@dataclass(frozen=True, slots=True)
class _Opened:
    """Where the calls of one of vcrpy's cassettes go."""

    path: Path
    is_block: bool
    options: dict[str, Any]
    hooks: Hooks | None


def _request(theirs: Any) -> Request:
    return dialects.of_vcrpy(theirs, _NO_ANSWER, Allowance(0)).request


def _as_stored_today(cassette: Any, request: Any, stored: Request) -> Request | None:
    """What the project's filters and serializer leave of a request. Loading filters it a second time."""
    serializing = import_module("vcr.serialize")
    filtered = cassette.filter_request(copy.deepcopy(request))
    if not filtered:
        return None
    # Writing YAML is slow, so the response is left out, and so is a long body that has not changed.
    today = _request(filtered)
    is_same = len(today.body) > _LONG_BYTES and (today.json or today.body) == (stored.json or stored.body)
    with suppress(Exception):  # the project's code, which may want a whole file or a persister of its own
        content = {"requests": [written := copy.deepcopy(filtered)], "responses": [copy.deepcopy(_EMPTY)]}
        if is_same:
            written.body = b"{}"
        text = serializing.serialize(content, cassette._serializer)
        filtered = cassette.filter_request(serializing.deserialize(text, cassette._serializer)[0][0])
        today = _request(filtered)
    return replace(today, body=stored.body) if is_same else today


def _without_rewriting(original: Any, instance: None, args: Any, kwargs: Any) -> Any:
    """In its "rewrite" mode, pytest-recording deletes the file before vcrpy sees it."""
    return {**original(*args, **kwargs), "record_mode": "none"}


class VcrWatch:
    def __init__(self, root: Path, running: Callable[[], Test], keys: KeyWatch) -> None:
        self._root, self._running, self._keys = root, running, keys
        self._items: list[pytest.Item] = []
        self._opening: pytest.Item | None = None  # the test whose own cassette is being opened
        self._thread = threading.local()
        self._patches = Patches()
        sys.addaudithook(self._note_file)
        wrapt.register_post_import_hook(self._patch, "vcr")
        wrapt.register_post_import_hook(
            lambda module: self._patches.wrap(module, "merge_kwargs", _without_rewriting),
            "pytest_recording._vcr",
        )

    def _patch(self, vcr: ModuleType) -> None:
        cassette, wrap = vcr.cassette.Cassette, self._patches.wrap
        wrap(vcr.VCR, "get_merged_config", self._configure)
        cassette.requests = property(partial(self._requests, cassette.requests.fget))
        wrap(cassette, "_load", self._load)
        wrap(cassette, "_save", self._close)
        wrap(cassette, "play_response", self._play)
        wrap(vcr.errors.CannotOverwriteExistingCassetteException, "__init__", self._refuse)

    @cached_property
    def _names(self) -> naming.Names:
        return naming.Names(self._root, self._items)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if str(report.outcome) == "rerun":
            self._running().calls.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        before = self._opening
        # A suite's own fixture of that name still runs after the move, and opens a block.
        is_theirs = fixturedef.func.__module__ in ("pytest_recording.plugin", "pytest_vcr")
        is_markers = is_theirs and fixturedef.argname in ("vcr", "vcr_cassette")
        self._opening = request.node if is_markers else None
        try:
            return (yield)
        finally:
            self._opening = before

    def _requests(self, original: Callable[[Any], Any], cassette: Any) -> Any:
        self._running().reads_requests = True
        return original(cassette)

    def _configure(self, original: Any, vcr: Any, args: Any, kwargs: Any) -> Any:
        self._thread.options = translate(vars(vcr) | kwargs).options
        self._thread.hooks = Hooks.of(vars(vcr) | kwargs)
        return original(*args, **kwargs | {"record_mode": "none"})

    def _note_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A persister may read any file, or several."""
        if event == "open" and getattr(self._thread, "is_loading", False):
            path = arguments[0]
            if (
                isinstance(path, str | Path)
                and not str(path).endswith((".py", ".pyc"))
                and os.path.isfile(path)
            ):
                self._running().old_files.add(Path(absolute(path)))

    def _load(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> None:
        cassette.record_mode = import_module("vcr.record_mode").RecordMode.NONE
        item, options, test = self._opening, getattr(self._thread, "options", {}), self._running()
        self._thread.is_loading = True
        try:
            original(*args, **kwargs)
        finally:
            self._thread.is_loading = False
        if item:
            rules = DEFAULTS.redact
            path = self._names.path_of(item, rules, is_recording=True)
            if path in test.old_files:
                path = path.with_name(
                    naming.file_name(parameter_ids.scrubbed(naming.name_of(item), rules), ambiguous=True)
                )
            test.cassette = path
        else:
            path = block_path(self._root, cassette._path)
        cassette.cuemark = _Opened(path, not item, options, getattr(self._thread, "hooks", None))
        test.open_cassettes += 1

    def _close(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> None:
        """In place of saving."""
        test = self._running()
        test.open_cassettes = max(0, test.open_cassettes - 1)

    def _play(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> Any:
        response = original(*args, **kwargs)
        stored = next(request for request, answer in cassette.data if answer is response)
        self._note(cassette, args[0], response, stored)
        return response

    def _refuse(self, original: Any, error: Any, args: Any, kwargs: Any) -> None:
        original(*args, **kwargs)
        self._note(error.cassette, error.failed_request, _NO_ANSWER, None)

    def _note(self, cassette: Any, request: Any, response: Any, stored: Any) -> None:
        if not (opened := getattr(cassette, "cuemark", None)):
            return
        with suppress(*dialects.MALFORMED, PastLimit):  # the last run shows it as a miss
            exchange = dialects.of_vcrpy(request, response, Allowance(1 << 30))
            credentials = self._keys.sent_with(Call(None, resolve(exchange.request.url), exchange.request))
            played = Played(opened.path, opened.is_block, opened.options, exchange, credentials=credentials)
            if left := cassette.filter_request(copy.deepcopy(request)):
                played = replace(played, unserialized=_request(left))
            try:
                if opened.hooks:
                    exchange = replace(exchange, request=opened.hooks.request(exchange.request))
                    played = replace(played, exchange=exchange)
            except CassetteError as error:
                played = replace(played, objection=str(error))
            if stored:
                filtered = _as_stored_today(cassette, request, _request(stored))
                played = replace(played, filtered=filtered, stored=_request(stored))
            self._running().calls.append(played)
