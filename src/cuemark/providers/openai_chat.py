"""OpenAI Chat Completions, and the many APIs that copy it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from cuemark.providers.base import Api, Event, ToolCall, ToolCallParts, Usage, count, joined, last
from cuemark.wire.jsonio import dig, objects


def _messages(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """The message, or the deltas, of the first choice."""
    for event in events:
        for choice in objects(event.get("choices")):
            if not choice.get("index"):
                yield last([{"content": choice.get("text")}, choice.get("delta"), choice.get("message")])


class OpenAIChat(Api):
    name = "openai-chat"
    path = re.compile(r"/completions$")
    inert = frozenset({"metadata", "safety_identifier", "store"})

    def usage(self, events: Sequence[Event]) -> Usage:
        found = last(event.get("usage") or dig(event, "x_groq", "usage") for event in events)
        elsewhere = count(found, "prompt_cache_hit_tokens", otherwise=count(found, "cached_tokens"))
        return Usage(
            count(found, "prompt_tokens"),
            count(found, "completion_tokens"),
            count(found, "prompt_tokens_details", "cached_tokens", otherwise=elsewhere),
            count(found, "prompt_tokens_details", "cache_write_tokens"),
        )

    def text(self, events: Sequence[Event]) -> str:
        contents = (message.get("content") for message in _messages(events))
        # Mistral's reasoning models answer with a list of parts.
        return joined(joined(part.get("text") for part in objects(item)) or item for item in contents)

    def tool_calls(self, events: Sequence[Event]) -> list[ToolCall]:
        parts = ToolCallParts()
        ids: dict[str, Any] = {}  # some servers give every call the same index, and a new id
        for message in _messages(events):
            for position, call in enumerate(objects(message.get("tool_calls"))):
                index = str(call.get("index", position))
                ids[index] = call.get("id") or ids.get(index)
                tool = last([call.get("custom"), call.get("function")])
                arguments = tool.get("arguments", tool.get("input"))
                parts.add((index, ids[index]), name=tool.get("name"), id=ids[index], arguments=arguments)
        return parts.calls()

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return chunk.strip() in (b"data: [DONE]", b"data:[DONE]")
