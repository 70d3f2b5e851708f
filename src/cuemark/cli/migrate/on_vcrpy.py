"""Making vcrpy replay and never record, and noting what it is asked and what it answers.

vcrpy has no hooks for either, so this uses private names of its `Cassette`. Tested with versions 6 to 10.
"""

from __future__ import annotations

import copy
import os
import sys
import threading
from collections.abc import Callable, Collection, Generator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
import wrapt

from cuemark.cli.migrate.answers import NO_ANSWER, best_first, digest, playable, request_of
from cuemark.cli.migrate.keys import KeyWatch
from cuemark.cli.migrate.notes import MovedTest, Notes, VcrCall, absolute
from cuemark.errors import CassetteError
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import resolve
from cuemark.matching.config.options import DEFAULTS
from cuemark.patching import Patches
from cuemark.plugin.attempt import config_of
from cuemark.plugin.files import naming
from cuemark.plugin.vcr.hooks import RecordHooks
from cuemark.plugin.vcr.options import block_path, translate
from cuemark.secrets import parameter_ids
from cuemark.session.routes.from_vcrpy import refusal
from cuemark.storage.importers import dialects
from cuemark.storage.importers.size_limit import Allowance, PastLimit
from cuemark.wire.messages import Request, Response

_EMPTY = {"status": {"code": 200, "message": "OK"}, "headers": {}, "body": {"string": b""}}
_LONG_BYTES = 10_000


@dataclass(frozen=True, slots=True)
class _Opened:
    """Where the calls of one of vcrpy's cassettes go."""

    path: Path
    is_block: bool
    options: dict[str, Any]
    hooks: RecordHooks | None
    digests: list[str]  # in the order of its `data`


def _as_stored_today(cassette: Any, request: Any, stored: Request) -> Request | None:
    """What the project's filters and serializer leave of a request. Loading filters it a second time."""
    serializing = import_module("vcr.serialize")
    filtered = cassette.filter_request(copy.deepcopy(request))
    if not filtered:
        return None
    # Writing YAML is slow, so the response is left out, and so is a long body that has not changed.
    today = request_of(filtered)
    is_same = len(today.body) > _LONG_BYTES and (today.json or today.body) == (stored.json or stored.body)
    with suppress(Exception):  # the project's code, which may want a whole file or a persister of its own
        content = {"requests": [written := copy.deepcopy(filtered)], "responses": [copy.deepcopy(_EMPTY)]}
        if is_same:
            written.body = b"{}"
        text = serializing.serialize(content, cassette._serializer)
        filtered = cassette.filter_request(serializing.deserialize(text, cassette._serializer)[0][0])
        today = request_of(filtered)
    return replace(today, body=stored.body) if is_same else today


def _without_rewriting(original: Any, instance: None, args: Any, kwargs: Any) -> Any:
    """In its "rewrite" mode, pytest-recording deletes the file before vcrpy sees it."""
    return {**original(*args, **kwargs), "record_mode": "none"}


@dataclass(slots=True)
class _Loading:
    files: set[Path] = field(default_factory=set)
    held: set[str] = field(default_factory=set)  # the digests of their calls
    kept: list[str] = field(default_factory=list)  # of those that the project's filters leave


class VcrWatch:
    def __init__(
        self, notes: Notes, running: Callable[[], MovedTest], keys: KeyWatch, as_is: Collection[str]
    ) -> None:
        self._notes, self._root, self._running, self._keys = notes, notes.root, running, keys
        self._as_is = as_is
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
        wrap(cassette, "append", self._append)
        wrap(cassette, "_responses", self._matches)
        wrap(cassette, "can_play_response_for", self._can_play)
        wrap(cassette, "_save", self._close)
        wrap(cassette, "play_response", self._play)
        wrap(vcr.errors.CannotOverwriteExistingCassetteException, "__init__", self._refuse)

    @cached_property
    def _names(self) -> naming.CassetteNames:
        return naming.CassetteNames(self._root, self._items)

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
        self._thread.hooks = RecordHooks.of(vars(vcr) | kwargs)
        return original(*args, **kwargs | {"record_mode": "none"})

    def _note_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A persister may read any file, or several."""
        if event == "open" and (loading := getattr(self._thread, "loading", None)):
            path = arguments[0]
            if (
                isinstance(path, str | Path)
                and not str(path).endswith((".py", ".pyc"))
                and os.path.isfile(path)
            ):
                loading.files.add(Path(absolute(path)))

    def _append(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> None:
        if not (loading := getattr(self._thread, "loading", None)):
            original(*args, **kwargs)
            return
        loading.held.add(name := digest(*args))
        original(*args, **kwargs)
        if len(cassette.data) > len(loading.kept):
            loading.kept.append(name)

    def _load(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> None:
        cassette.record_mode = import_module("vcr.record_mode").RecordMode.NONE
        item, options, test = self._opening, getattr(self._thread, "options", {}), self._running()
        loading = self._thread.loading = _Loading()
        try:
            original(*args, **kwargs)
        finally:
            self._thread.loading = None
            test.old_files |= loading.files
        for file in loading.files:
            self._notes.answers.setdefault(file, set()).update(loading.held)
        if item:
            rules = config_of(item).get("redact", DEFAULTS.redact)
            # A function of the suite's cannot be sent to the process that writes the cassettes.
            own = {"headers": [*rules.headers], "fields": [*rules.fields], "values": [*rules.values]}
            if any(own.values()):
                options = {**options, "redact": [options.get("redact", {}), own]}
            path = self._names.path_of(item, rules, is_recording=True)
            if path in test.old_files:
                path = path.with_name(
                    naming.file_name(parameter_ids.scrubbed(naming.name_of(item), rules), ambiguous=True)
                )
            test.cassette = path
        else:
            path = block_path(self._root, cassette._path)
        cassette.cuemark = _Opened(
            path, not item, options, getattr(self._thread, "hooks", None), loading.kept
        )
        test.open_cassettes += 1

    def _close(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> None:
        """In place of saving."""
        test = self._running()
        test.open_cassettes = max(0, test.open_cassettes - 1)

    @property
    def _is_as_is(self) -> bool:
        return self._running().id in self._as_is

    def _matches(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> Any:
        matches = original(*args, **kwargs)
        return matches if self._is_as_is else iter(best_first(cassette, args[0], list(matches)))

    def _can_play(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception:  # a matcher's, which the app may take for a failed connection
            self._note(cassette, args[0], NO_ANSWER)
            if self._is_as_is:
                raise
            raise refusal() from None

    def _play(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> Any:
        response = original(*args, **kwargs)
        index = next(index for index, (_, answer) in enumerate(cassette.data) if answer is response)
        if answer := self._note(cassette, args[0], response, index):
            return response if self._is_as_is else playable(answer)
        self._note(cassette, args[0], NO_ANSWER)  # we cannot read it, and vcrpy is about to fail on it too
        return response

    def _refuse(self, original: Any, error: Any, args: Any, kwargs: Any) -> None:
        original(*args, **kwargs)
        self._note(error.cassette, error.failed_request, NO_ANSWER)
        if not self._is_as_is:  # the app may quote it in its next prompt
            error.args = refusal().args

    def _note(self, cassette: Any, request: Any, response: Any, index: int | None = None) -> Response | None:
        """`index` is that of the old call that answers. Returns the answer as we read it."""
        if not (opened := getattr(cassette, "cuemark", None)):
            return None
        with suppress(*dialects.MALFORMED, PastLimit):  # the last run shows it as a miss
            exchange = dialects.of_vcrpy(request, response, Allowance(1 << 30))
            credentials = self._keys.sent_with(Call(None, resolve(exchange.request.url), exchange.request))
            played = VcrCall(opened.path, opened.is_block, opened.options, exchange, credentials=credentials)
            if left := cassette.filter_request(copy.deepcopy(request)):
                played = replace(played, unserialized=request_of(left))
            try:
                if opened.hooks:
                    exchange = replace(exchange, request=opened.hooks.request(exchange.request))
                    played = replace(played, exchange=exchange)
            except CassetteError as error:
                played = replace(played, objection=str(error))
            if index is not None:
                stored = request_of(cassette.data[index][0])
                filtered = _as_stored_today(cassette, request, stored)
                answer = opened.digests[index] if index < len(opened.digests) else ""  # a test may append
                played = replace(played, filtered=filtered, stored=stored, answer=answer)
            self._running().calls.append(played)
            return exchange.response
        return None
