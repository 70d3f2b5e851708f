"""Cohere Chat, versions 1 and 2."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cuemark.providers.base import Api, Event, ToolCall, ToolCallParts, Usage, count, joined, last
from cuemark.wire.jsonio import dig, objects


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

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("type") == "message-end" or event.get("event_type") == "stream-end"
