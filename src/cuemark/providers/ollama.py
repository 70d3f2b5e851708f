"""Ollama's own chat and generate endpoints."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cuemark.providers.base import Answer, Api, Body, Event, Usage
from cuemark.providers.layout import Layout, sections
from cuemark.providers.reading import (
    count,
    function_call,
    has_any,
    joined,
    last,
    last_text,
)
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

    def read(self, events: Sequence[Event]) -> Answer:
        holders = objects([holder for event in events for holder in (event, event.get("message"))])
        calls = (call for event in events for call in objects(dig(event, "message", "tool_calls")))
        return Answer(
            joined(event.get("response") or dig(event, "message", "content") for event in events),
            list(map(function_call, calls)),
            [{"thinking": holder["thinking"]} for holder in holders if holder.get("thinking")],
            has_any(holders, "response", "content", "thinking", "tool_calls"),
        )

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
