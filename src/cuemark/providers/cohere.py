"""Cohere Chat, versions 1 and 2."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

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
from cuemark.providers.layout import Layout, Section, sections
from cuemark.wire.jsonio import dig, objects


def _as_version_2(message: Body) -> Body:
    rest = {name: value for name, value in message.items() if name != "message"}
    return rest | {"content": message.get("message")}


class Cohere(Api):
    name = "cohere"
    path = re.compile(r"/v[12]/chat$")

    def usage(self, events: Sequence[Event]) -> Usage:
        found = last(
            event.get("usage") or dig(event, "delta", "usage") or dig(event.get("response", event), "meta")
            for event in events
        )
        tokens = found.get("tokens")
        return Usage(
            count(tokens, "input_tokens"), count(tokens, "output_tokens"), count(found, "cached_tokens")
        )

    def text(self, events: Sequence[Event]) -> str:
        return joined(
            joined(part.get("text") for part in objects(dig(event, "message", "content")))
            or dig(event, "delta", "message", "content", "text")
            or (event.get("event_type", "text-generation") == "text-generation" and event.get("text"))
            for event in events
        )

    def tool_calls(self, events: Sequence[Event]) -> list[ToolCall]:
        parts = ToolCallParts()
        for event in events:
            whole = objects(dig(event, "message", "tool_calls") or event.get("tool_calls"))
            for slot, call in [
                *enumerate(whole),
                (event.get("index"), dig(event, "delta", "message", "tool_calls")),
            ]:
                tool = last([call, dig(call, "function")])
                arguments = tool.get("arguments", tool.get("parameters"))
                parts.add(slot, name=tool.get("name"), id=dig(call, "id"), arguments=arguments)
        return parts.calls()

    def content(self, events: Sequence[Event]) -> list[Any]:
        messages = [last([event.get("message"), dig(event, "delta", "message")]) for event in events]
        return [
            block
            for message in messages
            for block in [
                message.get("tool_plan") and {"thinking": message["tool_plan"]},
                *(objects(message.get("content")) or objects([message.get("content")])),
            ]
        ]

    def has_content(self, event: Event) -> bool:
        message = last([event.get("message"), dig(event, "delta", "message")])
        parts = [event, message, message.get("content"), *objects(message.get("content"))]
        return has_any(parts, "text", "thinking", "tool_plan", "tool_calls", "tool_call_delta")

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(dig(event.get("delta", event), "finish_reason") for event in events)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("type") == "message-end" or event.get("event_type") == "stream-end"

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        return Layout(
            [
                *sections(body, "setting", "safety_mode", "thinking"),
                *sections(body, "tools", "tools"),
                *sections(body, "system", "preamble"),
                *sections(body, "history", "messages"),
                # Version 1 sends the newest message apart from those before it.
                Section(
                    "history", "chat_history", list(map(_as_version_2, objects(body.get("chat_history"))))
                ),
                Section("history", "message", body.get("message") or None),
            ]
        )
