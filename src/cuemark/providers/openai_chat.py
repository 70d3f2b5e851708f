"""OpenAI Chat Completions, and the many APIs that copy it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from cuemark.providers.anthropic import claude_rules
from cuemark.providers.base import (
    Api,
    Body,
    Event,
    ToolCall,
    ToolCallParts,
    Usage,
    count,
    has_any,
    joined,
    last,
    last_text,
)
from cuemark.providers.layout import HOUR_S, MINUTE_S, CacheRules, Layout, Steps, sections, text_paths
from cuemark.wire.jsonio import dig, objects

_OPENAI_MODEL = re.compile(r"\bgpt-(\d)(?:\.(\d+))?|\bo\d\b")
_CONTENT = ("content", "reasoning", "reasoning_content", "refusal", "audio", "tool_calls", "function_call")
_OTHER_PROVIDERS = {"groq": CacheRules(ttl_s=2 * HOUR_S), "deepseek": CacheRules(step_tokens=64)}


def openai_rules(body: Body, provider: str, model: str) -> CacheRules:
    """The rules of whichever model answers through one of OpenAI's APIs."""
    if "claude" in model:  # a gateway that forwards markers
        return claude_rules(body, model)
    found = _OPENAI_MODEL.search(model)
    if not found and provider not in ("openai", "azure"):
        return _OTHER_PROVIDERS.get(provider, CacheRules())
    if not found or (int(found[1] or 0), int(found[2] or 0)) < (5, 6):
        ttl_s = 24 * HOUR_S if body.get("prompt_cache_retention") == "24h" else 5 * MINUTE_S
        return CacheRules(minimum_tokens=1024, step_tokens=128, ttl_s=ttl_s)
    explicit = dig(body, "prompt_cache_options", "mode") == "explicit"
    return CacheRules(
        markers_only=True,
        auto_marker=not explicit,
        lookback=1 if explicit else None,
        minimum_tokens=1024,
        ttl_s=12 * HOUR_S if dig(body, "prompt_cache_options", "ttl") == "12h" else 30 * MINUTE_S,
    )


def _messages(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """The message, or the deltas, of the first choice."""
    for event in events:
        for choice in objects(event.get("choices")):
            if not choice.get("index"):
                found = choice.get("message") or choice.get("delta")
                yield found if found and isinstance(found, dict) else {"content": choice.get("text")}


class OpenAIChat(Api):
    name = "openai-chat"
    path = re.compile(r"/completions$")
    inert = frozenset({"metadata", "safety_identifier", "store"})

    def usage(self, events: Sequence[Event]) -> Usage:
        given = (event.get("usage") or dig(event, "x_groq", "usage") for event in reversed(events))
        found = next((usage for usage in given if usage and isinstance(usage, dict)), {})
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
        return joined(joined(p.get("text") for p in objects(c)) if type(c) is list else c for c in contents)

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

    def has_content(self, event: Event) -> bool:
        return has_any(_messages([event]), *_CONTENT)

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        choices = (choice for event in events for choice in objects(event.get("choices")))
        return last_text(choice.get("finish_reason") for choice in choices if not choice.get("index"))

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return chunk.strip() in (b"data: [DONE]", b"data:[DONE]")

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        return Layout(
            [
                *sections(body, "setting", "prompt_cache_key", "service_tier", "parallel_tool_calls"),
                *sections(body, "setting", "reasoning_effort", "reasoning.effort", "thinking", "verbosity"),
                *sections(body, "tools", "tools", "functions"),
                *sections(body, "setting", "response_format"),
                *sections(body, "history", "messages", "prompt"),
            ],
            openai_rules(body, provider, model),
        )

    def tool_outputs(self, message: Body) -> list[Steps]:
        is_output = message.get("role") in ("tool", "function")
        return text_paths(message.get("content"), "content") if is_output else []
