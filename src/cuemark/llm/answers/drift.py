"""Comparing a provider's answer of today with the recorded one.

Its form must not change. Its words, its numbers and its optional fields may change freely.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cuemark.llm import llm_calls
from cuemark.llm.answers.failures import Failure, failure_of
from cuemark.llm.calls import Call
from cuemark.llm.conversation.values import Stop, Usage
from cuemark.llm.generations import answer_of
from cuemark.wire import jsonio
from cuemark.wire.jsonio import dig
from cuemark.wire.protocols import grpc

# "unverified": the provider gave nothing to compare. "skipped": the call cannot be checked on any day.
DriftResult = Literal["unchanged", "drifted", "unverified", "skipped"]

_GONE = r"not.?found|not exist|no longer|expired"
_RETIRED = re.compile(
    rf"model\b.{{0,200}}({_GONE}|deprecat|decommission|retired|was removed|end of (its )?life)"
    r"|model identifier is invalid|(unknown|invalid) model|models/\S+ is not found|^model: ",
    re.I,
)
_HELD_BY_THE_SERVER = re.compile(
    rb'"(previous_(response|message)_id|file_?(id|uri)|cached_?content|vector_store_ids|encrypted_content)"'
    rb'\s*:\s*["\[]|"item_reference"|"id"\s*:\s*"(rs|msg|fc)_',
    re.I,
)

FieldPath = tuple[str, ...]
Schema = dict[FieldPath, set[str]]  # the types that were seen at each place

_TYPES = {dict: "an object", list: "a list", str: "a string", bool: "a boolean", type(None): "null"}
# An API's other fields come and go with the wording, the load or the cache.
_ESSENTIAL = frozenset({"id", "model", "role", "data", "embedding", "embeddings"})
# The model or the app chooses what is in these.
_FREE_FORM = frozenset({"args", "arguments", "input", "parameters", "metadata", "tools", "tool_calls"})
_MAX_DEPTH = 8


@dataclass(frozen=True, slots=True)
class Check:
    result: DriftResult
    what: str = ""  # not scrubbed; empty where there is nothing to tell


def _could_change_something(call: Call) -> bool:
    body = call.request.json
    tools = dig(body, "tools")
    has_mcp = isinstance(tools, list) and any(dig(t, "type") == "mcp" or dig(t, "mcp") for t in tools)
    return has_mcp or any(dig(body, name) for name in ("mcp_servers", "conversation", "conversation_id"))


def reason_not_to_send(recorded: Call) -> Check | None:
    """Why a recorded call must not be sent again, if so. Only running a model is known to be harmless."""
    request, endpoint = recorded.request, recorded.endpoint
    if not llm_calls.runs_a_model(request, endpoint) or grpc.TURN in request.headers:
        is_to_provider = request.method == "POST" and llm_calls.has_model_content(request, endpoint)
        return Check("skipped", f"POST {endpoint.path} may change something" if is_to_provider else "")
    if _could_change_something(recorded):
        return Check("skipped", "it has an MCP server or a stored conversation, which it could change")
    if not recorded.status or ((failure := failure_of(recorded)) and failure.is_outage):
        return Check("skipped", "its recording is an outage, a refused key or no answer at all")
    return None


def _error_message(call: Call) -> str:
    places = (answer_of(call).error, dig(call.events, 0, "message"), dig(call.events, 0, "detail"))
    return next((text for text in places if isinstance(text, str)), call.response.header("grpc-message"))


def _failed(recorded: Call, live: Call, failure: Failure) -> Check:
    message, model = _error_message(live), live.model or "its model"
    is_refusal = live.status in (400, 403, 404, 410)
    is_retired = _RETIRED.search(message) or dig(live.events, 0, "error", "code") == "model_not_found"
    quotes_an_id = is_refusal and not is_retired and _HELD_BY_THE_SERVER.search(live.request.body)
    if quotes_an_id and (live.status == 404 or re.search(f"{_GONE}|decrypt", message, re.I)):
        return Check("skipped", "it quotes an id from the recording, which the provider no longer has")
    # The message of a refusal may quote a part of the key.
    if failure.is_outage or re.search(r"api.?key|credit balance|billing", message, re.I):
        is_key = live.status in (400, 401, 402, 403)
        return Check(
            "unverified", f"the call {failure.what}{'. Check its key and account' if is_key else ''}"
        )
    if not live.status or live.ending != "complete":
        return Check("unverified", f"the call {failure.what}")
    said = f": {message}" if message else ""
    if is_refusal and is_retired:
        return Check("drifted", f"{model} is retired or unknown (status {live.status}){said}")
    if live.status != recorded.status:
        return Check("drifted", f"the status is {live.status}, where it was {recorded.status}{said}")
    return Check("drifted", f"the answer's shape has changed: the call {failure.what}")


def _shape(values: Sequence[Any], unread: frozenset[str] = frozenset()) -> Schema:
    """The types at each path. Objects of different `type` are told apart, as each has its own fields."""
    shape: Schema = defaultdict(set)

    def note(value: Any, path: FieldPath) -> None:
        shape[path].add(_TYPES.get(type(value), "a number"))
        if len(path) >= _MAX_DEPTH or (path and path[-1] in unread):
            return
        if isinstance(value, list):
            for item in value:
                note(item, (*path, "[]"))
        elif isinstance(value, dict):
            if unread and isinstance(kind := value.get("type"), str):
                shape[path := (*path, f"<{kind}>")].add("an object")
            for name, item in value.items():
                note(item, (*path, name))

    for value in values:
        note(value, ())
    return dict(shape)


def _named(path: FieldPath) -> str:
    return ".".join(step for step in path if not step.startswith("<")).replace(".[]", "[]") or "its top level"


def _retyped(before: Schema, after: Schema) -> Iterator[str]:
    for path, types in before.items():
        old, new = types - {"null"}, after.get(path, set()) - {"null"}
        if old and new and not old & new:
            yield f"has {min(new)} at {_named(path)}, where it had {min(old)}"


def _lost(before: Schema, after: Schema) -> list[FieldPath]:
    """The fields that had a value, and are missing from an object that is still there."""
    return [
        path
        for path, types in before.items()
        if path and types != {"null"} and path not in after and "an object" in after.get(path[:-1], ())
    ]


def _required(request: Any) -> set[str] | None:
    """The fields that a request's schemas require. None if it has no schema."""
    names: set[str] | None = None
    pending = [request]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            if isinstance(value.get("properties"), dict):
                listed = value.get("required")
                names = (names or set()) | set(map(str, listed if isinstance(listed, list) else ()))
    return names


def _in_data(what: str, old: Sequence[Any], new: Sequence[Any], required: set[str] | None) -> Iterator[str]:
    """The changes in JSON that the model wrote. With no schema, its top-level fields are required."""
    before, after = _shape(old), _shape(new)
    yield from (f"{what} {change}" for change in _retyped(before, after))
    for path in _lost(before, after):
        if len(path) == 1 if required is None else path[-1] in required:
            yield f"{what} has lost {_named(path)}"


def _in_content(recorded: Call, live: Call) -> Iterator[str]:
    required = _required(recorded.request.json)
    for name in dict.fromkeys(tool.name for tool in recorded.tool_calls):
        old, new = ([t.arguments for t in call.tool_calls if t.name == name] for call in (recorded, live))
        # Other tools' schemas may require a field that is optional in this one.
        schemas = [tool.schema for tool in recorded.tools if tool.name == name]
        yield from _in_data(f"the input of {name}", old, new, _required(schemas))
    if recorded.tool_calls or live.tool_calls or not recorded.text.strip():
        return  # a model may or may not say something before it calls a tool
    old_data, new_data = (jsonio.parse(call.text.encode(errors="replace")) for call in (recorded, live))
    if not live.text.strip():
        yield "the answer has no text"
    elif isinstance(old_data, dict | list) and new_data is None:
        yield "the answer is no longer JSON"
    elif isinstance(old_data, dict | list):
        yield from _in_data("the answer's JSON", [old_data], [new_data], required)


def _dimensions(call: Call) -> int | None:
    vector = jsonio.dig(call.events, 0, "data", 0, "embedding") or jsonio.dig(call.events, 0, "embeddings", 0)
    return len(vector) if isinstance(vector, list | str) else None


def _changes_of_form(recorded: Call, live: Call) -> Iterator[str]:
    """The changes of form between two successful, complete answers to one request."""
    if recorded.response.framing != live.response.framing:
        yield f"the body's format is {live.response.framing!r}, where it was {recorded.response.framing!r}"
        return
    yield from _in_content(recorded, live)
    before, after = _shape(recorded.events, _FREE_FORM), _shape(live.events, _FREE_FORM)
    yield from (f"the response {change}" for change in _retyped(before, after))
    yield from (f"the response has lost {_named(p)}" for p in _lost(before, after) if p[-1] in _ESSENTIAL)
    if live.usage == Usage() != recorded.usage:  # one count may be left out: Ollama's, for a cached prompt
        yield "the response has lost its usage"
    if _dimensions(recorded) != _dimensions(live):
        yield "the embedding has another length"


def _differences(recorded: Call, live: Call) -> Iterator[str]:
    old, new = (", ".join(sorted({tool.name for tool in call.tool_calls})) for call in (recorded, live))
    before, after = recorded.finish_reason, live.finish_reason
    ends_in_time = answer_of(live).stop in (Stop.END, Stop.TOOL_CALLS)
    is_shorter = answer_of(recorded).stop is Stop.LENGTH and ends_in_time  # a matter of wording
    if old != new:
        yield f"it calls {new or 'no tool'}, where it called {old or 'no tool'}"
    elif before and before != after and not is_shorter:
        yield f"the finish reason is {after or 'missing'}, where it was {before}"
    else:  # either of those changes the shape too
        yield from (f"its shape has changed: {change}" for change in _changes_of_form(recorded, live))


def compare(recorded: Call, live: Call) -> list[Check]:
    """At least one check, and all with the same result."""
    failure, expected = failure_of(live), failure_of(recorded)
    if failure and failure != expected:
        return [_failed(recorded, live, failure)]
    if live.status != recorded.status:
        return [Check("drifted", f"the status is {live.status}, where it was {recorded.status}")]
    if live.ending != "complete":
        return [Check("unverified", "the app stopped reading before the answer had ended")]
    if failure or live.status >= 300 or recorded.ending != "complete":  # only the status can be compared
        return [Check("unchanged")]
    found = dict.fromkeys(_differences(recorded, live))
    return [Check("drifted", what) for what in found] or [Check("unchanged", _other_model(recorded, live))]


def _other_model(recorded: Call, live: Call) -> str:
    """A note if another model answered. That is not drift: aliases move, and routers choose."""
    old, new = answer_of(recorded).model, answer_of(live).model
    return f"it is answered by {new}, where it was by {old}" if old and new and old != new else ""
