"""Tools, messages and answers, alike for each API, and a generation: a prompt with its answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from cuemark.llm.conversation.prompts import Block, Prompt
from cuemark.llm.conversation.values import SAID, Lack, Part, Rates, Stop, ToolCall, Usage, tool_calls_in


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
    hour_writes: int | None = None  # of the written tokens, those with the longer lifetime
    rates: Rates | None = None
    began_ms: float | None = None  # from the request to the first sign of it, or else to its end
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


@dataclass(eq=False, slots=True, kw_only=True)
class Generation:
    """One prompt and its answer, from a call or from any other record of one."""

    provider: str
    site: str = ""  # the host, where the provider has a cache for each
    api: str = ""
    tenant: str = ""
    sent_s: float | None = None  # since 1970
    headers: Callable[[], Mapping[str, str]] = dict  # those that may choose a cache, secrets included
    lacks: frozenset[Lack] | None = None  # None unless it comes from a log
    transcript: str = ""  # an agent begins another conversation on purpose, so two are never compared
    batch: str = ""  # the name of the batch of which it is an item
    prompt: Prompt
    answer: Answer

    @property
    def scope(self) -> tuple[str, ...]:
        """Generations can share a prompt cache only within one scope."""
        return self.provider, self.site, self.api, self.tenant


def usage_of(prompt: Prompt, answer: Answer) -> Usage:
    """The counts of `answer` that measure `prompt`, with None for each that has more in it."""
    usage = answer.prompt_usage
    if prompt.uncached and usage.input_tokens:
        share = prompt.offsets[-1] / (prompt.offsets[-1] + prompt.uncached_bytes)
        cached = (usage.cache_read or 0) + (usage.cache_write or 0)
        usage = replace(usage, input_tokens=max(cached, round(share * usage.input_tokens)))
    rules = prompt.rules
    is_inflated = rules.hidden_input or (rules.media_uncached and any(run.has_media for run in prompt.runs))
    return replace(usage, input_tokens=None) if is_inflated and not answer.is_scripted else usage


def messages_of(prompt: Prompt) -> list[Message]:
    """The history as it was sent, without what the server holds."""
    names: dict[str, str] = {}  # of tools, by the id of a call
    found = []
    for role, parts in _turns(prompt):
        names |= {part.id: part.name for part in parts if part.kind == "tool call" and part.id}
        results = [
            ToolResult(part.name or names.get(part.id, ""), part.text, part.id or None)
            for part in parts
            if part.kind == "tool result"
        ]
        # A model's text is cut wherever a citation ends, and the parts of the app's are paragraphs.
        text = ("" if role == "assistant" else "\n").join(p.text for p in parts if p.kind in SAID)
        found.append(Message(role, text, tool_calls_in(parts), results))
    return found


def _turns(prompt: Prompt) -> list[tuple[str, list[Part]]]:
    """The role and parts of each message. Some APIs have an item for each tool call and each result."""
    turns: list[tuple[str, list[Part]]] = []
    for is_first, block in _history_by_item(prompt):
        role, parts = turns[-1] if turns else ("", [])
        says_more = all(any(part.kind in SAID for part in one) for one in (parts, block.parts))
        goes_on = not is_first or role == "tool" or (role == "assistant" and not says_more)
        if block.role == role and goes_on:
            parts += block.parts
        else:
            turns.append((block.role, [*block.parts]))
    return turns


def _history_by_item(prompt: Prompt) -> Iterator[tuple[bool, Block]]:
    """Each block of the history, and whether it begins an item of the request's list."""
    position = 0
    for item in chain.from_iterable(run.items for run in prompt.runs):
        for at, block in enumerate(piece.block for piece in item if piece.block):
            if (position := position + 1) > prompt.head:
                yield at == 0, block
