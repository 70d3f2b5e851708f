"""Whether the answer to one request could also have been given to another."""

from __future__ import annotations

from typing import Any

from cuemark.llm.answers.refusals import breaches_of
from cuemark.llm.apis.common.asked_output import setting_at
from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import OTHER, Endpoint
from cuemark.llm.keys import keyed_lists, keys
from cuemark.wire.jsonio import dig
from cuemark.wire.messages import Request
from cuemark.wire.text import one_line

# The settings that decide the shape of an answer.
_MEANINGS = {
    **dict.fromkeys(DIALECT.output_schema, "output schema"),
    **dict.fromkeys(DIALECT.answer_count, "number of answers"),
    **dict.fromkeys(DIALECT.answer_form, "form of the answer"),
    **dict.fromkeys(DIALECT.tool_choice, "choice of tool"),
}
# One answer in plain text, which is the shape that a request without the field asks for.
_PLAIN = frozenset(map(repr, (None, 1, False, ["text"], ["TEXT"], "text/plain", {"type": "text"})))
_PROSE = ("description", "title", "examples")


def _without_prose(schema: Any, *, names: bool = False) -> Any:
    """`names` says that the keys are the names of properties, one of which may be `title`."""
    if isinstance(schema, list):
        return list(map(_without_prose, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        name: _without_prose(value, names=not names and name == "properties")
        for name, value in schema.items()
        if names or name not in _PROSE
    }


def _schemas(call: Call) -> dict[str, Any]:
    return {tool.name: _without_prose(tool.schema or {}) for tool in call.tools}


def _takes(before: Any, after: Any, arguments: Any) -> bool:
    """Whether arguments that were made for one schema suit the other. An optional addition does no harm."""
    if before == after or not all(isinstance(one, dict) for one in (before, after, arguments)):
        return bool(before == after)
    rest = ({n: v for n, v in one.items() if n not in ("properties", "required")} for one in (before, after))
    return (
        next(rest) == next(rest)
        and all(name in arguments for name in after.get("required") or ())
        and all(dig(before, "properties", name) == dig(after, "properties", name) for name in arguments)
    )


def is_same_api(recorded: Call, sent: Call) -> bool:
    before, after = recorded.endpoint, sent.endpoint
    is_same_place = before.api is after.api
    if before.api is OTHER:
        is_same_place = (before.provider, before.path) == (after.provider, after.path)
    return is_same_place and recorded.request.method == sent.request.method


def refused_id(recorded: Request, sent: Request, endpoint: Endpoint) -> str:
    """Says so if `sent` has a new tool-call id that its provider would refuse."""
    legal = endpoint.api.legal_id(endpoint.provider)
    known = keyed_lists.refused_ids(recorded.json, legal)
    new = [given for given in keyed_lists.refused_ids(sent.json, legal) if given not in known]
    return f"{endpoint.provider} would refuse the tool-call id {one_line(new[0])!r}" if new else ""


def _new_breach(recorded: Call, sent: Call) -> str:
    """What the provider answered to a request that broke a rule holds for another that breaks it."""
    found = breaches_of(sent)
    known = {breach.rule.name for breach in breaches_of(recorded)} if found else ()
    return next(
        (f"it would be refused by {one}".rstrip(".") for one in found if one.rule.name not in known), ""
    )


def new_refusal(recorded: Call, sent: Call) -> str:
    """Why the provider would refuse `sent` for something that `recorded` did not have."""
    return refused_id(recorded.request, sent.request, sent.endpoint) or _new_breach(recorded, sent)


def misfit(recorded: Call, sent: Call) -> str:
    """Why `sent`, a call to the same API, could not have had the answer of `recorded`. Empty if it could."""
    before, after = recorded.request.json, sent.request.json
    if keys.is_streamed(recorded.endpoint, before) != keys.is_streamed(sent.endpoint, after):
        return "one of the two requests is streamed and the other is not"
    if refusal := new_refusal(recorded, sent):
        return refusal
    for path, what in _MEANINGS.items():
        old, new = (_without_prose(setting_at(body, path)) for body in (before, after))
        is_free = path in DIALECT.tool_choice and new in DIALECT.free_choices
        if old != new and not {repr(old), repr(new)} <= _PLAIN and not is_free:
            return f"the {what} has changed, at {path}"
    if sent.endpoint.api is OTHER:
        counts = [
            len(given) if isinstance(given := dig(body, "input"), list) else 1 for body in (before, after)
        ]
        return "" if counts[0] == counts[1] else f"the answer is for {counts[0]} input(s), not {counts[1]}"
    old_tools, new_tools = _schemas(recorded), _schemas(sent)
    for tool in recorded.tool_calls:
        if tool.name in old_tools and tool.name not in new_tools:
            return f"the answer calls the tool {one_line(tool.name)!r}, which is gone"
        if not _takes(old_tools.get(tool.name), new_tools.get(tool.name), tool.arguments):
            return f"the answer calls the tool {one_line(tool.name)!r}, whose schema has changed"
    return ""
