"""A cassette or a log opened to be looked at, or to be converted to another recorder's format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from cuemark.llm.calls import Call
from cuemark.matching.config.options import Options
from cuemark.matching.config.run import current
from cuemark.matching.sources import imported
from cuemark.secrets import parameter_ids
from cuemark.secrets.markers import REDACTED
from cuemark.session.call_log import CallLog
from cuemark.session.cassette import Cassette
from cuemark.session.files import calls as files
from cuemark.session.files import logs
from cuemark.storage.base import Stats
from cuemark.storage.fileformat.contents import StoredCalls
from cuemark.storage.importers import reading
from cuemark.storage.logs.reading import Log
from cuemark.wire.messages import Request, Response
from cuemark.wire.protocols import grpc

_K = TypeVar("_K")


class _Loaded(CallLog):
    """Its `calls` are all that the file holds, in order."""

    def __init__(self, path: Path, calls: list[Call], size_bytes: int) -> None:
        project = current().resolve({})
        super().__init__(path, Options(redact=project.redact, allow_breaks=project.allow_breaks))
        self.calls += calls
        self._size_bytes = size_bytes

    def scrubber(self) -> Callable[[str], str]:
        """Stored bodies have lost their secret fields. Only a rule of the user's can be newer than that."""
        return super().scrubber() if self.options.redact.fields else self._keying.secrets.redactor().text

    @property
    def stats(self) -> Stats:
        return Stats(size=len(self.calls), bytes=self._size_bytes)


def for_vcrpy(file: StoredCalls, user: str) -> tuple[list[tuple[Request, Response]], list[str]]:
    """The calls that vcrpy can replay, and notes on what it cannot.

    Of a shared cassette, only the calls of `user`: vcrpy would give it another test's answers.
    """
    calls, notes = [], []
    names = {user, parameter_ids.hidden(user)}
    own = [index for index, row in enumerate(file.rows) if names.intersection(row.tests)]
    for index in own or range(len(file.entries)):
        recording = file.recording(index)
        request, response = recording.request, recording.response
        if request is None or not response.status:
            notes.append(f"Call {index} is left out: vcrpy cannot replay a call that got no answer.")
            continue
        if response.turn or grpc.is_call(request):
            kind = "a WebSocket" if response.turn else "gRPC"
            notes.append(f"Call {index} is left out: vcrpy cannot replay {kind}.")
            continue
        if response.ending != "complete":
            notes.append(
                f"Call {index} ended early ({response.ending}); vcrpy serves what there is as complete."
            )
        if REDACTED in request.url.partition("?")[0]:
            notes.append(
                f"Call {index} has a scrubbed URL. vcrpy needs filter_sensitive_data for {REDACTED}."
            )
        if recording.context.accepted:
            notes.append(f"Call {index} was answered for an earlier request, and vcrpy will not say so.")
            unknown = f"{request.headers.get(imported.UNKNOWN, '')} {imported.ANSWER}".strip()
            request = replace(request, headers={**request.headers, imported.UNKNOWN: unknown})
        calls.append((request, response))
    return calls, notes


def by_test(file: StoredCalls | reading.Foreign, count: int) -> dict[str, list[int]]:
    """The tests that share a cassette do not continue each other's conversations."""
    if not isinstance(file, StoredCalls):
        return {"": list(range(count))}
    groups: dict[str, list[int]] = {}
    for index, entry in enumerate(file.entries):
        for test in entry.get("tests") or [""]:
            groups.setdefault(str(test), []).append(index)
    return groups


def as_seen_by(test: str, call: Call) -> Call:
    """`call` without other tests' excuses. One that lists no test keeps them all."""
    if not test or not call.excuses:
        return call
    own = tuple(excuse for excuse in call.excuses if excuse.test == test)
    return replace(call, excuses=own, aside=any(excuse.is_aside for excuse in own))


def _loaded(path: Path, found: files.NumberedCalls) -> CallLog:
    return _Loaded(path, list(found.calls.values()), found.bytes)


def load(
    path: str | os.PathLike[str], *, conversation: str | int | Sequence[str | int] | None = None
) -> Cassette:
    """The calls in a cassette of ours, vcrpy's or cassetter's, a HAR file or a log, without secrets.

    A log may be a folder. `conversation` keeps only the calls of the one, or those, that `cuemark check`
    names so. A log of more than 100 MB needs it.
    """
    return Cassette(_loaded(Path(path), files.read(Path(path), files.ids_of(conversation))))


def load_conversations(log: Log, groups: Mapping[_K, Iterable[int]]) -> dict[_K, CallLog]:
    """As `load`, for each group of calls, which are given by their places in `LogAudit.rows`."""
    path = next(iter(log.files))
    found = logs.by_number(log, groups)
    return {name: _loaded(path, files.of_log(found.pop(name), path)) for name in groups}


def load_by_test(path: Path) -> dict[str, CallLog]:
    """As `load`, but apart for each test that shares the file. The name is empty where it lists none."""
    file = reading.read(path)
    calls = files.scrubbed_calls(file, path)
    return {
        test: _Loaded(path, [as_seen_by(test, calls[index]) for index in group], file.bytes)
        for test, group in by_test(file, len(calls)).items()
    }
