"""A cassette file opened to be looked at, or to be converted from or to another recorder's format.

Another recorder's calls are scrubbed and keyed as ours are.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cuemark.errors import CallSkipped, CassetteError
from cuemark.llm import llm_calls
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import OTHER, resolve
from cuemark.llm.keys import keys
from cuemark.matching.config.options import Options
from cuemark.matching.config.run import current
from cuemark.matching.keying import Keying
from cuemark.matching.sources import imported
from cuemark.prompt_cache.waste.logs import LogAudit
from cuemark.secrets import looks, parameter_ids
from cuemark.secrets.markers import REDACTED
from cuemark.secrets.redaction import Redactor
from cuemark.session.call_log import CallLog
from cuemark.session.cassette import Cassette
from cuemark.session.routes import routing
from cuemark.storage.base import Stats
from cuemark.storage.fileformat.contents import StoredCalls
from cuemark.storage.importers import reading
from cuemark.storage.importers.dialects import ImportedCall
from cuemark.storage.logs.reading import Log, format_of
from cuemark.wire import jsonio
from cuemark.wire.messages import Context, Recording, Request, Response
from cuemark.wire.protocols import grpc

_NOT_REPLAYED = {"pass": "a loopback server", "tracing": "a tracing service", "download": "a download site"}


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


@dataclass(frozen=True, slots=True)
class Converted:
    recordings: list[Recording]
    notes: list[str]  # what the user should know before replaying them


def call_of(exchange: ImportedCall, options: Options) -> Call:
    """The call as the file has it: with its secrets, and without a key."""
    request = exchange.request
    tenant = options.tenant_of(request)
    endpoint = resolve(request.url, options.providers)
    context = Context(accepted=imported.ANSWER in request.headers.get(imported.UNKNOWN, ""))
    return Call(None, endpoint, request, exchange.response, True, tenant, exchange.recorded_at, context)


def role_of(call: Call, options: Options) -> routing.CallRole:
    return routing.role(call.request, call.endpoint, options)


def redactor_of(keying: Keying, calls: list[Call]) -> Redactor:
    """The redactor, once it also knows the secrets in the bodies of `calls`."""
    redactor = keying.secrets.redactor()
    for call in calls:
        llm = llm_calls.has_model_content(call.request, call.endpoint)
        redactor.request(call.request, llm=llm)
        redactor.learn_response(call.response, llm=llm)
    return redactor


def _without_placeholders(call: Call, was_parsed: bool, options: Options) -> tuple[Call, list[str]]:
    """The call without the key's headers that a filter replaced, and the parts of its key that are lost."""
    request, endpoint, unknown = call.request, call.endpoint, []
    # A filter may have taken out cookies, or the answers that set them, and left no trace.
    request = replace(request, headers={n: v for n, v in request.headers.items() if n != "cookie"})
    counted = keys.keyed_headers(endpoint, request.headers, options.key_headers)
    replaced = {name for name, value in counted.items() if looks.is_mask(value)}
    headers = {name: value for name, value in request.headers.items() if name not in replaced}
    # Every client sends the first, and Anthropic demands the second.
    always = ["user-agent", *(["anthropic-version"] if endpoint.provider == "anthropic" else [])]
    if replaced or any(name not in headers or looks.is_mask(headers[name]) for name in always):
        unknown.append(imported.HEADERS)
    if (
        was_parsed
        and b'"properties"' in request.body
        and request.body == jsonio.dump(request.json, sort=True)
    ):
        unknown.append(imported.ORDER)
    if imported.ORDER in headers.get(imported.UNKNOWN, "") and imported.ORDER not in unknown:
        unknown.append(imported.ORDER)  # exported by us
    return replace(call, request=replace(request, headers=headers)), unknown


def convert(file: reading.Foreign, path: Path, options: Options) -> Converted:
    """What recording these calls would have stored. Token exchanges are left out, but their secrets count."""
    calls = [call_of(exchange, options) for exchange in file.exchanges]
    keying, kept, lost = Keying(options, calls), [], []
    keying.secrets.known.reads_filtered = True
    notes = []
    try:
        # These can hand out a credential that later requests then carry.
        redactor_of(keying, [call for call in calls if call.endpoint.api is OTHER])
        for exchange, call in zip(file.exchanges, calls, strict=True):
            role, host = role_of(call, options), call.endpoint.host
            if role == "token":
                notes.append(f"A token exchange with {host} is left out; replay makes up a token.")
                continue
            if role == "withheld":
                notes.append(f"A coding agent's side call to {host} is left out; replay refuses it.")
                continue
            if role != "capture" and not routing.chosen(host, call.endpoint.port, options):
                notes.append(
                    f"Calls to {host}, {_NOT_REPLAYED[role]}, replay only with include_hosts=[{host!r}]."
                )
            call, unknown = _without_placeholders(call, exchange.was_parsed, options)
            kept.append((call, keying.sent(call)))
            lost.append(unknown)
        recordings = keying.recordings(kept)
    except RecursionError:
        raise CassetteError(f"Cannot read the cassette {path}: it is nested too deeply.", path=path) from None
    for index, (recording, unknown) in enumerate(zip(recordings, lost, strict=True)):
        if unknown and (request := recording.request):
            headers = {**request.headers, imported.UNKNOWN: ", ".join(unknown)}
            recordings[index] = replace(recording, source=replace(request, headers=headers))
    return Converted(recordings, list(dict.fromkeys(notes)))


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


def recordings_of(file: StoredCalls) -> list[Recording]:
    return list(map(file.recording, range(len(file.entries))))


def _call_of_recording(recording: Recording, number: int, path: Path) -> Call:
    try:
        return Call.of(recording)
    except ValueError:
        warnings.warn(
            f"In {path}, call {number} has a bad URL, so its request is not read.", CallSkipped, stacklevel=1
        )
        return Call.of(replace(recording, source=None))


def calls_of(recordings: list[Recording], path: Path) -> list[Call]:
    return [_call_of_recording(recording, number, path) for number, recording in enumerate(recordings)]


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
    return replace(call, excuses=tuple(excuse for excuse in call.excuses if excuse.test == test))


def _scrubbed_calls(file: StoredCalls | reading.Foreign, path: Path) -> list[Call]:
    if isinstance(file, StoredCalls):
        recordings = recordings_of(file)
    else:
        recordings = convert(file, path, current().resolve({})).recordings
    return calls_of(recordings, path)


def audit_of(log: Log) -> LogAudit:
    """Reads the whole log, and keeps little of it."""
    options = current().resolve({})

    def scrubber(calls: list[Call]) -> Callable[[str], str]:
        return redactor_of(Keying(options, calls), calls).text

    audit = LogAudit(partial(call_of, options=options), scrubber)
    audit.read(log)
    return audit


def _read(path: Path) -> StoredCalls | reading.Foreign:
    if path.is_file() and (kind := format_of(path)):
        return reading.Foreign([call.imported() for call in Log({path: kind})], path.stat().st_size)
    return reading.read(path)


def load(path: str | os.PathLike[str]) -> Cassette:
    """The calls in a cassette file of ours, vcrpy's or cassetter's, or in a HAR file, without secrets."""
    path = Path(path)
    file = _read(path)
    return Cassette(_Loaded(path, _scrubbed_calls(file, path), file.bytes))


def load_by_test(path: Path) -> dict[str, CallLog]:
    """As `load`, but apart for each test that shares the file. The name is empty where it lists none."""
    file = reading.read(path)
    calls = _scrubbed_calls(file, path)
    return {
        test: _Loaded(path, [as_seen_by(test, calls[index]) for index in group], file.bytes)
        for test, group in by_test(file, len(calls)).items()
    }
