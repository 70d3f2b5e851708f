"""Cohere Chat, versions 1 and 2."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cuemark.providers.base import Answer, Api, Body, Event, Usage
from cuemark.providers.layout import Layout, Section, sections
from cuemark.providers.reading import (
    assembled_calls,
    count,
    has_any,
    joined,
    last,
    last_text,
)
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

    def read(self, events: Sequence[Event]) -> Answer:
        texts, calls, blocks, holders = [], [], [], []
        for event in events:
            message = last([event.get("message"), dig(event, "delta", "message")])
            content = objects(message.get("content")) or objects([message.get("content")])
            is_text = event.get("event_type", "text-generation") == "text-generation"  # in version 1
            texts.append(joined(part.get("text") for part in content) or (is_text and event.get("text")))
            asked = message.get("tool_calls") or event.get("tool_calls")
            for slot, call in [*enumerate(objects(asked)), (event.get("index"), asked)]:
                tool = last([call, dig(call, "function")])
                arguments = tool.get("arguments", tool.get("parameters"))
                calls.append((slot, tool.get("name"), arguments, dig(call, "id")))
            blocks += [message.get("tool_plan") and {"thinking": message["tool_plan"]}, *content]
            holders += [event, message, *content]
        has_content = has_any(holders, "text", "thinking", "tool_plan", "tool_calls", "tool_call_delta")
        return Answer(joined(texts), assembled_calls(calls), blocks, has_content)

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
