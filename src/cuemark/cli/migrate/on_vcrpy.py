"""Running a suite on vcrpy: noting what vcrpy is asked, and choosing what it answers.

The suite gets the answers that it will later get from cuemark. Each later request may depend on them, so they
cannot be corrected after the run.
"""

from __future__ import annotations

import copy
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from http.client import responses
from pathlib import Path
from typing import Any

import pytest

from cuemark.cli.migrate.keys import KeyWatch
from cuemark.cli.migrate.runs import MovedTest, RunNotes, VcrCall, absolute
from cuemark.errors import CassetteError
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import resolve
from cuemark.matching.config.options import DEFAULTS, Options
from cuemark.plugin.attempt import config_of
from cuemark.plugin.files import naming
from cuemark.plugin.vcr import internals
from cuemark.plugin.vcr.hooks import RecordHooks
from cuemark.plugin.vcr.options import block_path, translate
from cuemark.secrets import parameter_ids
from cuemark.session.routes.from_vcrpy import refusal
from cuemark.storage.importers import dialects
from cuemark.storage.importers.size_limit import Allowance, PastLimit
from cuemark.wire.messages import Request, Response, grouped

_EMPTY = {"status": {"code": 200, "message": "OK"}, "headers": {}, "body": {"string": b""}}
_LONG_BYTES = 10_000


_NO_ANSWER = {"status": {"code": 0}}


def _request_of(theirs: Any) -> Request:
    return dialects.of_vcrpy(theirs, _NO_ANSWER, Allowance(0)).request


def _digest(request: Any, response: Any) -> str:
    """Names a call of an old file, whichever test has loaded it."""
    return hashlib.sha256(ascii((request.method, request.uri, response)).encode()).hexdigest()


def _content(theirs: Any) -> object:
    with suppress(*dialects.MALFORMED, PastLimit):
        request = _request_of(theirs)
        return request.method, request.url, request.json or request.body
    return object()


def _best_first(cassette: Any, request: Any, matches: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """vcrpy takes the first match, and by default ignores the body. We prefer this very request's."""
    if len(matches) < 2:
        return matches
    sent = _content(cassette.filter_request(request))
    own = [match for match in matches if _content(cassette.data[match[0]][0]) == sent]
    unplayed = [match for match in own if not cassette.play_counts[match[0]]]
    return unplayed + own[-1:] + matches


def _playable(response: Response) -> dict[str, Any]:
    """vcrpy fails on some old answers, such as one whose headers describe the body before it was decoded."""
    headers = grouped(response.headers)
    for name in ("content-encoding", "transfer-encoding"):
        headers.pop(name, None)
    if response.body and "content-length" in headers:
        headers["content-length"] = [str(len(response.body))]
    status = {"code": response.status, "message": responses.get(response.status, "")}
    return {"status": status, "headers": headers, "body": {"string": response.body}}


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
    filtered = cassette.filter_request(copy.deepcopy(request))
    if not filtered:
        return None
    # Writing YAML is slow, so the response is left out, and so is a long body that has not changed.
    today = _request_of(filtered)
    is_same = len(today.body) > _LONG_BYTES and (today.json or today.body) == (stored.json or stored.body)
    with suppress(Exception):  # the project's code, which may want a whole file or a persister of its own
        written = copy.deepcopy(filtered)
        if is_same:
            written.body = b"{}"
        filtered = cassette.filter_request(
            internals.saved_and_loaded(cassette, written, copy.deepcopy(_EMPTY))
        )
        today = _request_of(filtered)
    return replace(today, body=stored.body) if is_same else today


@dataclass(slots=True)
class _Loading:
    files: set[Path] = field(default_factory=set)
    held: set[str] = field(default_factory=set)  # the digests of their calls
    kept: list[str] = field(default_factory=list)  # of those that the project's filters leave


class VcrWatch:
    def __init__(
        self, notes: RunNotes, running: Callable[[], MovedTest], keys: KeyWatch, as_is: Collection[str]
    ) -> None:
        self._notes, self._root, self._running, self._keys = notes, notes.root, running, keys
        self._as_is = as_is
        self._items: list[pytest.Item] = []
        self._opening: pytest.Item | None = None  # the test whose own cassette is being opened
        self._thread = threading.local()
        sys.addaudithook(self._note_file)
        internals.replay_only(
            on_options=self._note_options,
            on_requests_read=self._note_requests_read,
            on_close=self._close,
            on_refusal=self._refuse,
            load=self._load,
            append=self._append,
            matches=self._matches,
            can_play=self._can_play,
            play=self._play,
        )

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

    def _note_requests_read(self) -> None:
        self._running().reads_requests = True

    def _note_options(self, given: Mapping[str, Any]) -> None:
        self._thread.options, self._thread.hooks = translate(given).options, RecordHooks.of(given)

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
        loading.held.add(name := _digest(*args))
        original(*args, **kwargs)
        if len(cassette.data) > len(loading.kept):
            loading.kept.append(name)

    def _load(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> None:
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
            path = self._names.path_of(item, Options(record="missing", redact=rules))
            if path in test.old_files:
                path = path.with_name(
                    naming.file_name(parameter_ids.scrubbed(naming.name_of(item), rules), ambiguous=True)
                )
            test.cassette = path
        else:
            path = block_path(self._root, internals.path_of(cassette))
        cassette.cuemark = _Opened(
            path, not item, options, getattr(self._thread, "hooks", None), loading.kept
        )
        test.open_cassettes += 1

    def _close(self) -> None:
        test = self._running()
        test.open_cassettes = max(0, test.open_cassettes - 1)

    @property
    def _is_as_is(self) -> bool:
        return self._running().id in self._as_is

    def _matches(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> Any:
        matches = original(*args, **kwargs)
        return matches if self._is_as_is else iter(_best_first(cassette, args[0], list(matches)))

    def _can_play(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception:  # a matcher's, which the app may take for a failed connection
            self._note(cassette, args[0], _NO_ANSWER)
            if self._is_as_is:
                raise
            raise refusal() from None

    def _play(self, original: Any, cassette: Any, args: Any, kwargs: Any) -> Any:
        response = original(*args, **kwargs)
        index = next(index for index, (_, answer) in enumerate(cassette.data) if answer is response)
        if answer := self._note(cassette, args[0], response, index):
            return response if self._is_as_is else _playable(answer)
        self._note(cassette, args[0], _NO_ANSWER)  # we cannot read it, and vcrpy is about to fail on it too
        return response

    def _refuse(self, error: Any) -> None:
        self._note(error.cassette, error.failed_request, _NO_ANSWER)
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
                played = replace(played, unserialized=_request_of(left))
            try:
                if opened.hooks:
                    exchange = replace(exchange, request=opened.hooks.request(exchange.request))
                    played = replace(played, exchange=exchange)
            except CassetteError as error:
                played = replace(played, objection=str(error))
            if index is not None:
                stored = _request_of(cassette.data[index][0])
                filtered = _as_stored_today(cassette, request, stored)
                answer = opened.digests[index] if index < len(opened.digests) else ""  # a test may append
                played = replace(played, filtered=filtered, stored=stored, answer=answer)
            self._running().calls.append(played)
            return exchange.response
        return None
