"""A scripted answer, before it has the shape of any API."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from cuemark.errors import CassetteError
from cuemark.providers.base import Body, Event, ToolCall
from cuemark.providers.endpoints import Endpoint
from cuemark.wire import jsonio

Finish = Literal["stop", "length", "tool_calls", "content_filter"]

CREATED_S = 1_767_225_600
CREATED = "2026-01-01T00:00:00Z"
SIGNATURE = "c2NyaXB0ZWQ="  # of reasoning

_WORD = re.compile(r"\s*\S{1,24}|\s+")


@dataclass(slots=True, kw_only=True)
class Answer:
    """`request` is the body that it answers. `input_tokens` includes the cached ones."""

    endpoint: Endpoint
    request: Body
    model: str
    id: str
    text: str
    reasoning: str
    refusal: str
    tool_calls: list[ToolCall]
    finish: Finish
    input_tokens: int
    output_tokens: int
    cache_read: int
    cache_write: int | None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def uncached_tokens(self) -> int:
        return self.input_tokens - self.cache_read - (self.cache_write or 0)

    @property
    def said(self) -> str:
        """The text, for an API that has no field for a refusal."""
        return self.text or self.refusal

    def reason(self, *, stop: str, length: str, tool_calls: str, content_filter: str) -> str:
        """The finish reason, for an API that has no field for a refusal."""
        if self.finish == "stop":
            return content_filter if self.refusal else stop
        return {"length": length, "tool_calls": tool_calls, "content_filter": content_filter}[self.finish]


class Shape(Protocol):
    """A module of this package."""

    def whole(self, answer: Answer) -> Body: ...
    def events(self, answer: Answer) -> Iterator[Event]: ...


def words(text: str) -> list[str]:
    """`text` in the pieces that a stream delivers."""
    return _WORD.findall(text)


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


def given(**fields: object) -> Body:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value}
