"""Anthropic Messages, also on Vertex."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from cuemark.providers.base import Api, Event, ToolCall, ToolCallParts, Usage, count, joined, last, total
from cuemark.wire.jsonio import dig, objects


class Anthropic(Api):
    name = "anthropic"
    path = re.compile(
        r"/v1/messages$|/publishers/anthropic/models/(?P<model>[^/:]+):(?:(?P<stream>streamR)|r)awPredict$"
    )
    inert = frozenset({"metadata"})

    def plain_endpoint(self, path: str, query: list[tuple[str, str]]) -> tuple[str, list[tuple[str, str]]]:
        # Only older SDKs add `?beta=true`; the `anthropic-beta` header carries the meaning.
        return path.replace(":streamRawPredict", ":rawPredict"), [p for p in query if p != ("beta", "true")]

    def usage(self, events: Sequence[Event]) -> Usage:
        found: dict[str, Any] = {}
        for event in events:
            given = last([dig(event, "message", "usage"), event.get("usage")])
            found |= {name: value for name, value in given.items() if value is not None}
        read, write = count(found, "cache_read_input_tokens"), count(found, "cache_creation_input_tokens")
        return Usage(
            total(count(found, "input_tokens"), read, write), count(found, "output_tokens"), read, write
        )

    def text(self, events: Sequence[Event]) -> str:
        return joined(
            block.get("text")
            for event in events
            for block in objects(event.get("content"))
            or objects([event.get("content_block"), event.get("delta")])
        )

    def tool_calls(self, events: Sequence[Event]) -> list[ToolCall]:
        parts = ToolCallParts()
        for event in events:
            blocks = dict(enumerate(objects(event.get("content"))))
            for slot, block in [*blocks.items(), (event.get("index"), event.get("content_block"))]:
                if dig(block, "type") == "tool_use":
                    parts.add(
                        slot, name=dig(block, "name"), id=dig(block, "id"), arguments=dig(block, "input")
                    )
            parts.add(event.get("index"), arguments=dig(event, "delta", "partial_json"))
        return parts.calls()

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("type") == "message_stop"
