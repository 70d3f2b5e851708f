"""Anthropic Messages, also on Vertex."""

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
    total,
)
from cuemark.providers.layout import (
    HOUR_S,
    MINUTE_S,
    CacheRules,
    Layout,
    Section,
    Steps,
    parts,
    sections,
    text_paths,
)
from cuemark.wire.jsonio import dig, objects

# The shortest prefix that each model caches. The first match counts; other models take 1,024.
_MINIMUM_TOKENS = (
    (r"(opus|fable|mythos)-5|-5[-.]5\b", 512),
    (r"opus-4[-.][56]\b|haiku-4", 4096),
    (r"opus-4[-.]7\b|haiku", 2048),
)


def claude_rules(body: Body, model: str) -> CacheRules:
    """Claude's rules, through whichever API it is reached."""
    return CacheRules(
        markers_only=True,
        auto_marker=bool(body.get("cache_control")),
        max_markers=4,
        lookback=20,
        server_edits=bool(body.get("context_management")),
        images_reset=True,
        minimum_tokens=next((n for pattern, n in _MINIMUM_TOKENS if re.search(pattern, model)), 1024),
        ttl_s=HOUR_S if dig(body, "cache_control", "ttl") == "1h" else 5 * MINUTE_S,
    )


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

    def has_content(self, event: Event) -> bool:
        blocks = [*objects(event.get("content")), event.get("content_block"), event.get("delta")]
        return has_any(blocks, "text", "thinking", "data", "name")

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(event.get("stop_reason") or dig(event, "delta", "stop_reason") for event in events)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("type") == "message_stop"

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        rules = claude_rules(body, model)
        if "claude" not in model and provider != "anthropic":  # servers that copy the API need no markers
            rules = rules._replace(markers_only=False, minimum_tokens=0, ttl_s=None)
        thinking = None if dig(body, "thinking", "type") == "disabled" else body.get("thinking")
        return Layout(
            [
                *sections(body, "tools", "tools"),
                *sections(body, "setting", "speed", "output_config.format", "output_format"),
                *sections(body, "system", "system"),
                Section("setting", "thinking", thinking),
                *sections(body, "setting", "output_config.effort", "tool_choice"),
                *sections(body, "history", "messages"),
            ],
            rules,
            follows=dig(body, "thread", "previous_message_id"),
        )

    def response_id(self, events: Sequence[Event]) -> Any:
        return dig(events, 0, "message", "id") or dig(events, 0, "id")

    def tool_outputs(self, message: Body) -> list[Steps]:
        return [
            path
            for index, block in parts(message.get("content"))
            if block.get("type") == "tool_result"
            for path in text_paths(block.get("content"), "content", index, "content")
        ]
