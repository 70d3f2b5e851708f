"""What the APIs share when they write a scripted answer."""

from __future__ import annotations

import re

from cuemark.errors import CassetteError
from cuemark.llm.apis.common.base import Body
from cuemark.llm.conversation.values import ToolCall
from cuemark.wire import jsonio

CREATED_S = 1_767_225_600
CREATED = "2026-01-01T00:00:00Z"
SIGNATURE = "c2NyaXB0ZWQ="  # of reasoning
HEAD_MS, FRAME_MS = 300.0, 20.0  # until an answer starts, and for each frame or token

_WORD = r"\s*\S{1,24}|\s+"


def words(text: str) -> list[str]:
    """`text` in the pieces that a stream delivers."""
    return re.findall(_WORD, text)


def as_text(call: ToolCall) -> str:
    return jsonio.as_text(call.arguments)


def as_object(call: ToolCall) -> Body:
    arguments = jsonio.parse(as_text(call).encode(errors="replace"))
    if not isinstance(arguments, dict):
        raise CassetteError(
            f"This API gives a tool's arguments as a JSON object, and those scripted for {call.name!r} "
            f"are not one: {call.arguments!r}. Give them as a dict."
        )
    return arguments


def as_function(call: ToolCall) -> Body:
    """A tool call in OpenAI's shape, which others copy."""
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": as_text(call)}}


def asked_count(value: object) -> int:
    """How many choices a field such as `n` asks for."""
    return value if type(value) is int and value > 0 else 1


def given(**fields: object) -> Body:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value}
