"""A value that a test gave to `cassette.reply`, as the structured output that a request asks for."""

from __future__ import annotations

import json
from dataclasses import fields, is_dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from cuemark.errors import CassetteError
from cuemark.llm.answers.json_schema import mismatch
from cuemark.llm.apis.common.asked_output import output_schema, tool_choice
from cuemark.llm.apis.common.base import Body
from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.calls import Call
from cuemark.llm.conversation.messages import Tool
from cuemark.llm.conversation.values import ToolCall
from cuemark.wire.jsonio import dig
from cuemark.wire.text import one_line

# Pydantic AI offers its output tools beside the app's, and does not always force them.
_OUTPUT_TOOL = "final_result"
KINDS = "a string, a dict, a list, a dataclass or a pydantic model"
_UNCHECKED = "To send it unchecked, give it as a string, or in tool_calls=[cuemark.ToolCall(...)]."


def is_value(given: object) -> bool:
    is_model = is_dataclass(given) or hasattr(given, "model_dump")
    return isinstance(given, dict | list) or (is_model and not callable(given))


def _read_name(name: str, field: Any) -> str:
    choices = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((one for one in choices if isinstance(one, str)), name)


def _renamed(value: Any, dumped: Any) -> Any:
    """Pydantic may write a field under one name and read it under another, which the schema has."""
    if getattr(value, "__pydantic_root_model__", False):
        return _renamed(value.root, dumped)
    if isinstance(value, list | tuple) and isinstance(dumped, list) and len(value) == len(dumped):
        return list(map(_renamed, value, dumped))
    if isinstance(value, dict) and isinstance(dumped, dict) and len(value) == len(dumped):
        return dict(zip(dumped, map(_renamed, value.values(), dumped.values()), strict=True))
    if not isinstance(dumped, dict):
        return dumped
    renamed, by_alias = {}, getattr(value, "model_config", {}).get("validate_by_alias", True)
    for name, field in getattr(type(value), "model_fields", {}).items():
        if (written := field.serialization_alias or name) in dumped:
            read = _read_name(name, field) if by_alias else name
            renamed[read] = _renamed(getattr(value, name), dumped.pop(written))
    return renamed | dumped


def _plain(value: Any) -> Any:
    if isinstance(value, ToolCall):
        raise TypeError("it holds a ToolCall, which belongs in tool_calls=[...], with when= to pick its call")
    if is_value(value):
        if hasattr(value, "model_dump"):  # as pydantic would read it back, so without computed fields
            return _renamed(value, value.model_dump(mode="json", by_alias=True, round_trip=True))
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def as_json(value: object) -> str:
    """Raises `TypeError` if it has no JSON."""
    __tracebackhide__ = True
    try:
        return json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"reply(): the value is not JSON: {error}.") from None


def _fitted(data: Any, schema: Body | None) -> Any:
    """Providers want an object at the top, so frameworks ask for a list as the only field of one."""
    names = dig(schema, "properties")
    is_wrapped = isinstance(data, list) and isinstance(names, dict) and len(names) == 1
    return dict.fromkeys(names, data) if is_wrapped else data


def _tool_call(data: Any, tools: list[Tool], name: str) -> ToolCall:
    calls = {tool.name: ToolCall(tool.name, _fitted(data, tool.schema)) for tool in tools}
    faults = {tool.name: mismatch(calls[tool.name].arguments, tool.schema) for tool in tools}
    if not (fitting := [tool for tool in tools if not faults[tool.name]]):
        lines = (f"  {one_line(tool)}: {fault}" for tool, fault in faults.items())
        heading = f"{name} does not fit the schema of a tool that the request asks for."
        raise CassetteError("\n".join([heading, *lines, _UNCHECKED]))
    # A tool that requires nothing fits any value.
    named = [
        tool
        for tool in fitting
        if all(field in (dig(tool.schema, "properties") or ()) for field in calls[tool.name].arguments)
    ]
    if len(chosen := named or fitting) > 1:
        listed = ", ".join(one_line(tool.name) for tool in chosen)
        raise CassetteError(f"{name} fits several tools: {listed}. Name one with tool_calls=[ToolCall(...)].")
    return calls[chosen[0].name]


def as_answer(
    value: object, tool_calls: list[ToolCall], call: Call, body: Body, number: int
) -> tuple[str, list[ToolCall]]:
    """The text and the tool calls that give `value` to `call`. `number` is the reply's, for an error."""
    if isinstance(value, str):
        return value, tool_calls
    if not is_value(value):
        raise CassetteError(f"The `text` function of reply {number} returned {value!r:.80}, not {KINDS}.")
    name = f"Reply {number}"
    try:
        data = json.loads(as_json(value))
    except TypeError as error:
        raise CassetteError(f"{name}: {error}") from None
    schema, choice = output_schema(body, DIALECT), tool_choice(body, DIALECT)
    offered = [tool for tool in call.tools if choice.names is None or tool.name in choice.names]
    for_output = [tool for tool in offered if tool.name.startswith(_OUTPUT_TOOL)]
    tools = for_output or [tool for tool in offered if tool.schema is not None and choice.is_forced]
    if tools and not tool_calls:
        return "", [_tool_call(data, tools, name)]
    if fault := mismatch(data := _fitted(data, schema), schema):
        raise CassetteError(f"{name} does not fit the request's schema.\n  {fault}\n{_UNCHECKED}")
    return as_json(data), tool_calls
