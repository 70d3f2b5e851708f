"""The smallest things in a conversation, alike for each API. Every replay loads these."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple

from cuemark.wire import jsonio

# A "tool" is a definition. The app runs a "tool call", and the provider runs a "provider call".
PartKind = Literal[
    "text",
    "thinking",
    "refusal",
    "media",
    "tool",
    "tool call",
    "tool result",
    "provider call",
    "provider result",
]
# What a log may leave out of a call. "settings" are such as thinking, and "text" is cut from long strings.
Lack = Literal["prompt", "system", "tools", "markers", "settings", "text"]
SAID = ("text", "refusal")  # the kinds that make up the text of a message or an answer


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts as the provider gave them, with None for each that it did not give.

    `input_tokens` includes `cache_read` and `cache_write`: those read from and written to the prompt cache.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


class Rates(NamedTuple):
    """Dollars for a token of a prompt: uncached, read, written, and written for the longer lifetime."""

    input: float
    read: float
    write: float
    hour_write: float

    def of(self, usage: Usage, hour_writes: int | None) -> float:
        """The price of a prompt's text."""
        read, written = usage.cache_read or 0, usage.cache_write or 0
        fresh, hourly = (usage.input_tokens or 0) - read - written, min(hour_writes or 0, written)
        return (
            fresh * self.input + read * self.read + (written - hourly) * self.write + hourly * self.hour_write
        )


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool that the model asked for. `arguments` is parsed JSON, or the text if it is not JSON."""

    name: str
    arguments: Any
    id: str | None = None


class Part(NamedTuple):
    """One thing in a prompt or an answer, as a person reads it.

    `name` is a tool's and `id` is its call's. The `text` of a call is its arguments, and that of media
    says what it is.
    """

    kind: PartKind
    text: str
    name: str = ""
    id: str = ""


class Stop(Enum):
    """Why a model stopped."""

    END = "end"
    TOOL_CALLS = "tool calls"
    LENGTH = "length"
    FILTERED = "filtered"
    PENDING = "pending"  # it has not: the provider is still at work, and a later call fetches the answer
    OTHER = "other"

    @property
    def is_early(self) -> bool:
        return self not in (Stop.END, Stop.TOOL_CALLS, Stop.PENDING)


def tool_call(name: Any, arguments: Any, id: Any = None) -> ToolCall:
    if isinstance(arguments, str):
        parsed = jsonio.parse(arguments.encode(errors="replace"))
        arguments = arguments if parsed is None else parsed
    return ToolCall(str(name), {} if arguments in (None, "") else arguments, id)


def tool_calls_in(parts: Sequence[Part]) -> list[ToolCall]:
    return [tool_call(part.name, part.text, part.id or None) for part in parts if part.kind == "tool call"]
