"""Amazon Bedrock Converse."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from cuemark.providers.anthropic import claude_effort, claude_rules, claude_thinking
from cuemark.providers.base import Answer, Api, Body, Event, Usage
from cuemark.providers.layout import CITATIONS, MINUTE_S, CacheRules, Layout, Steps, parts, sections
from cuemark.providers.reading import (
    assembled,
    assembled_calls,
    count,
    has_any,
    joined,
    last,
    last_text,
    total,
)
from cuemark.wire.jsonio import dig, objects

_OTHER_MODELS = CacheRules(markers_only=True, max_markers=4, ttl_s=5 * MINUTE_S)


def _delta(piece: Event) -> Any:
    """In the shape of its block. A result's delta is the bare list of its content."""
    content = dig(piece, "delta", "toolResult")
    return {"toolResult": {"content": content}} if isinstance(content, list) else piece.get("delta")


def _reported(events: Sequence[Event]) -> Event:
    return last(event.get("usage") or dig(event, "metadata", "usage") for event in events)


class BedrockConverse(Api):
    name = "bedrock-converse"
    path = re.compile(r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$")
    inert = frozenset({"requestMetadata"})
    stream_suffix = "-stream"

    def normalise(self, body: Body) -> None:
        if dig(body, "toolConfig", "toolChoice") == {"auto": {}}:
            body["toolConfig"] = {
                name: item for name, item in body["toolConfig"].items() if name != "toolChoice"
            }

    def usage(self, events: Sequence[Event]) -> Usage:
        found = _reported(events)
        # Nova's own format, through InvokeModel, has the longer names.
        read = count(found, "cacheReadInputTokens", otherwise=count(found, "cacheReadInputTokenCount"))
        write = count(found, "cacheWriteInputTokens", otherwise=count(found, "cacheWriteInputTokenCount"))
        return Usage(
            total(count(found, "inputTokens"), read, write), count(found, "outputTokens"), read, write
        )

    def hour_writes(self, events: Sequence[Event]) -> int | None:
        hourly = (part for part in objects(_reported(events).get("cacheDetails")) if part.get("ttl") == "1h")
        return total(*(count(part, "inputTokens") for part in hourly))

    def read(self, events: Sequence[Event]) -> Answer:
        whole = [pair for e in events for pair in enumerate(objects(dig(e, "output", "message", "content")))]
        deltas = (last([event.get("contentBlockStart"), event.get("contentBlockDelta")]) for event in events)
        streamed = [(d.get("contentBlockIndex"), d.get("start") or _delta(d)) for d in deltas]
        pieces = [*whole, *streamed]
        uses = ((slot, last([dig(piece, "toolUse")])) for slot, piece in pieces)
        return Answer(
            joined(dig(piece, "text") for _, piece in pieces),
            assembled_calls((slot, u.get("name"), u.get("input"), u.get("toolUseId")) for slot, u in uses),
            [block for _, block in whole] or assembled(streamed),
            has_any((piece for _, piece in pieces), "text", "reasoningContent", "toolUse"),
        )

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(dig(event.get("messageStop", event), "stopReason") for event in events)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return "metadata" in event

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        extra = "additionalModelRequestFields"
        choice = sections(body, "setting", "toolConfig.toolChoice")
        claude = "claude" in model
        return Layout(
            [
                *sections(body, "tools", "toolConfig.tools"),
                *([] if claude else choice),  # Nova's recordings lose the system prompt to it
                *sections(body, "setting", "outputConfig.textFormat", f"{extra}.output_config.format"),
                *sections(body, "setting", CITATIONS),
                *sections(body, "system", "system"),
                claude_thinking(body, f"{extra}.thinking"),
                claude_effort(body, "outputConfig.effort", model),
                claude_effort(body, f"{extra}.output_config.effort", model),
                *sections(body, "setting", f"{extra}.reasoningConfig", f"{extra}.reasoning_effort"),
                *(choice if claude else []),
                *sections(body, "history", "messages"),
            ],
            claude_rules(last([body.get(extra)]), model) if claude else _OTHER_MODELS,
        )

    def tool_outputs(self, message: Body) -> list[Steps]:
        return [
            ("content", index, "toolResult", "content", inner, name)
            for index, block in parts(message.get("content"))
            for inner, part in parts(dig(block, "toolResult", "content"))
            for name in ("text", "json")
            if name in part
        ]
