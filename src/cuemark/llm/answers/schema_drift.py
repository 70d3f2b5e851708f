"""How the form of an answer has changed. Its words, its numbers and its optional fields may change freely."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from cuemark.llm.calls import Call
from cuemark.llm.conversation.values import Usage
from cuemark.wire import jsonio

FieldPath = tuple[str, ...]
Schema = dict[FieldPath, set[str]]  # the types that were seen at each place

_TYPES = {dict: "an object", list: "a list", str: "a string", bool: "a boolean", type(None): "null"}
# An API's other fields come and go with the wording, the load or the cache.
_ESSENTIAL = frozenset({"id", "model", "role", "data", "embedding", "embeddings"})
# The model or the app chooses what is in these.
_FREE_FORM = frozenset({"args", "arguments", "input", "parameters", "metadata", "tools", "tool_calls"})
_MAX_DEPTH = 8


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


def changes(recorded: Call, live: Call) -> Iterator[str]:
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
