"""Another recorder's calls, scrubbed and keyed as ours are."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from cuemark.errors import CassetteError
from cuemark.llm import llm_calls
from cuemark.llm.calls import LOGGED, TRANSCRIPT, Call
from cuemark.llm.endpoints import OTHER, resolve
from cuemark.llm.keys import keys
from cuemark.matching.config.options import Options
from cuemark.matching.keying import Keying
from cuemark.matching.sources import imported
from cuemark.secrets import looks, markers
from cuemark.secrets.redaction import Redactor
from cuemark.session.routes import routing
from cuemark.storage.importers.dialects import ImportedCall
from cuemark.wire import jsonio
from cuemark.wire.messages import Context, Recording

_NOT_REPLAYED = {"pass": "a loopback server", "tracing": "a tracing service", "download": "a download site"}


@dataclass(frozen=True, slots=True)
class Converted:
    recordings: list[Recording]
    notes: list[str]  # what the user should know before replaying them
    places: list[int]  # of each recording among the file's calls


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
    has_schema = was_parsed and b'"properties"' in request.body
    is_sorted = has_schema and request.body == jsonio.dump(request.json, sort=True)
    if is_sorted or imported.ORDER in headers.get(imported.UNKNOWN, ""):  # our own export says so
        unknown.append(imported.ORDER)
    return replace(call, request=replace(request, headers=headers)), unknown


def _accounts(call: Call) -> dict[str, str]:
    """The headers that choose a logged call's prompt cache, and that are not stored."""
    endpoint, headers = call.endpoint, call.request.headers
    if LOGGED not in headers or endpoint.api is OTHER:
        return {}
    stored = keys.keyed_headers(endpoint, headers)
    return {
        name: value for name, value in keys.cache_headers(endpoint, headers).items() if name not in stored
    }


def _of_a_log(calls: list[Call], scrub: Callable[[str], str]) -> Iterator[dict[str, str]]:
    """For each call, the headers without which it would not be judged as its log is. None is in the key.

    They say what the log lacked and, if one host was called under several accounts, tell those apart.
    """
    accounts, first, mixed = list(map(_accounts, calls)), dict[str, dict[str, str]](), set()
    for call, account in zip(calls, accounts, strict=True):
        if account and first.setdefault(call.endpoint.host, account) != account:
            mixed.add(call.endpoint.host)
    for call, account in zip(calls, accounts, strict=True):
        noted = {
            name: markers.counted(value) for name, value in account.items() if call.endpoint.host in mixed
        }
        yield noted | {
            name: scrub(value) for name in (LOGGED, TRANSCRIPT) if (value := call.request.headers.get(name))
        }


def convert(exchanges: list[ImportedCall], path: Path, options: Options) -> Converted:
    """What recording these calls would have stored. Token exchanges are left out, but their secrets count."""
    calls = [call_of(exchange, options) for exchange in exchanges]
    keying, kept, lost = Keying(options, calls), [], []
    keying.secrets.known.reads_filtered = True
    notes, places = [], []
    try:
        # These can hand out a credential that later requests then carry.
        redactor_of(keying, [call for call in calls if call.endpoint.api is OTHER])
        for place, (exchange, call) in enumerate(zip(exchanges, calls, strict=True)):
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
            places.append(place)
        recordings = keying.recordings(kept)
    except RecursionError:
        raise CassetteError(f"Cannot read the cassette {path}: it is nested too deeply.", path=path) from None
    scrub = cache(keying.secrets.redactor().text)
    for index, noted in enumerate(_of_a_log([call for call, _ in kept], scrub)):
        if lost[index]:
            noted[imported.UNKNOWN] = ", ".join(lost[index])
        if noted and (request := recordings[index].request):
            request = replace(request, headers={**request.headers, **noted})
            recordings[index] = replace(recordings[index], source=request)
    return Converted(recordings, list(dict.fromkeys(notes)), places)
