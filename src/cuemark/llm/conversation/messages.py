"""Tools, messages and answers, alike for each API."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cuemark.llm.conversation.values import SAID, Part, Stop, ToolCall, Usage, tool_calls_in


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool that a request offers. One that is built into the provider has no schema."""

    name: str
    description: str = ""
    schema: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool gave. `id` is that of its call, and `text` is JSON if the result was data."""

    name: str
    text: str
    id: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """`role` is "user", "assistant", "system", or "tool" for the results of the assistant's tool calls."""

    role: str
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_results: list[ToolResult] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Answer:
    """What a model answered. Of several choices, it is the first."""

    parts: Sequence[Part] = ()  # in order, but the tool calls for the app come last
    stop: Stop | None = None
    raw_stop: str | None = None  # in the API's own word
    stop_message: str | None = None  # what the provider says of an early stop
    usage: Usage = field(default_factory=Usage)  # all that was billed
    id: str | None = None  # by which a later request can continue this answer
    model: str | None = None
    error: str | None = None
    cache_diagnostics: str | None = None  # the provider's own account of a cache miss
    has_ended: bool = True  # until then, nothing else is known
    is_ok: bool = True  # the provider took the request
    is_scripted: bool = False
    turn_link: str | None = None  # the id of a WebSocket's turn, which is empty while the turn can grow

    @property
    def prompt_usage(self) -> Usage:
        """The counts of the prompt as it was sent. More is billed if the provider ran tools."""
        return self.usage

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if part.kind in SAID)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return tool_calls_in(self.parts)
