"""Ollama's own chat and generate endpoints."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from cuemark.providers.base import (
    Api,
    Body,
    Event,
    ToolCall,
    Usage,
    count,
    has_any,
    joined,
    last,
    last_text,
    tool_call,
)
from cuemark.providers.layout import Layout, sections
from cuemark.wire.jsonio import dig, objects


class Ollama(Api):
    name = "ollama"
    path = re.compile(r"/api/(chat|generate)$")
    streams_by_default = True

    def usage(self, events: Sequence[Event]) -> Usage:
        found = last(events)
        return Usage(
            count(found, "prompt_eval_count"),
            count(found, "eval_count"),
            count(found, "prompt_eval_cached_count"),
        )

    def text(self, events: Sequence[Event]) -> str:
        return joined(event.get("response") or dig(event, "message", "content") for event in events)

    def tool_calls(self, events: Sequence[Event]) -> list[ToolCall]:
        return [
            tool_call(dig(call, "function", "name"), dig(call, "function", "arguments"), call.get("id"))
            for event in events
            for call in objects(dig(event, "message", "tool_calls"))
        ]

    def content(self, events: Sequence[Event]) -> list[Any]:
        thoughts = (event.get("thinking") or dig(event, "message", "thinking") for event in events)
        return [{"thinking": thought} for thought in thoughts if thought]

    def has_content(self, event: Event) -> bool:
        return has_any([event, event.get("message")], "response", "content", "thinking", "tool_calls")

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(event.get("done_reason") for event in events)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("done") is True

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        return Layout(
            [
                *sections(body, "setting", "think", "template", "options.num_ctx"),
                *sections(body, "tools", "tools"),
                *sections(body, "system", "system"),
                *sections(body, "history", "messages", "prompt"),
            ]
        )
