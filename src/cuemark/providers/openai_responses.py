"""OpenAI Responses."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from cuemark.providers.base import Answer, Api, Body, Event, Usage
from cuemark.providers.layout import TEMPLATE_SETTINGS, Layout, Section, Steps, sections, text_paths
from cuemark.providers.openai_chat import openai_effort, openai_rules, output_tokens
from cuemark.providers.reading import (
    count,
    has_any,
    joined,
    last,
    last_text,
)
from cuemark.wire.jsonio import dig, objects

_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_SERVER_CALLS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
)


def _visible(tool: Any) -> Any:
    """What the model sees of a tool until a search loads it."""
    if dig(tool, "type") == "namespace":
        return tool | {"tools": [one for one in objects(tool.get("tools")) if not one.get("defer_loading")]}
    if dig(tool, "defer_loading") is True:
        return {n: tool.get(n) for n in ("type", "name", "description", "server_label", "server_description")}
    return tool


def _items(events: Sequence[Event]) -> list[Event]:
    done = objects(
        [event.get("item") for event in events if event.get("type") == "response.output_item.done"]
    )
    return done or objects(last(event.get("response", event) for event in events).get("output"))


def _has_content(event: Event) -> bool:
    kind = str(event.get("type"))
    if kind.startswith("response.") and kind.endswith(".delta"):
        return bool(event.get("delta"))
    items = objects([event.get("item")]) if kind == "response.output_item.added" else _items([event])
    parts = (part for item in items for part in objects(item.get("content")) + objects(item.get("summary")))
    is_call = any(str(item.get("type")).endswith("_call") for item in items)
    return is_call or has_any(parts, "text", "refusal", "transcript")


class OpenAIResponses(Api):
    name = "openai-responses"
    path = re.compile(r"/responses(/compact)?$")
    inert = frozenset({"metadata", "safety_identifier"})  # `store=False` cannot be continued

    def usage(self, events: Sequence[Event]) -> Usage:
        found = last(event.get("usage") or dig(event, "response", "usage") for event in events)
        return Usage(
            count(found, "input_tokens"),
            output_tokens(found, "input_tokens", "output_tokens"),
            count(found, "input_tokens_details", "cached_tokens"),
            count(found, "input_tokens_details", "cache_write_tokens"),
        )

    def prefix_usage(self, events: Sequence[Event], billed: Usage) -> Usage:
        ran = (
            item.get("type") in _SERVER_CALLS or item.get("execution") == "server" for item in _items(events)
        )
        return Usage() if any(ran) else billed

    def read(self, events: Sequence[Event]) -> Answer:
        calls, parts, blocks = [], [], []
        for item in _items(events):
            if item.get("type") in ("function_call", "custom_tool_call"):
                calls.append(
                    (item.get("name"), item.get("arguments", item.get("input")), item.get("call_id"))
                )
            if item.get("type") == "message":
                parts += objects(item.get("content"))
            blocks += objects(item.get("content")) if item.get("type") == "message" else [item]
        deltas = joined(e.get("delta") for e in events if e.get("type") in _TEXT_DELTAS)
        thoughts = (e.get("delta") for e in events if e.get("type") in _REASONING_DELTAS)
        return Answer(
            deltas or joined(part.get("text") or part.get("refusal") for part in parts),
            calls,
            blocks or [{"thinking": thought} for thought in thoughts if thought],  # it broke off early
            any(map(_has_content, events)),
        )

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        response = last(event.get("response") for event in events) or last(events)
        details = last([response.get("incomplete_details"), response.get("status_details")])  # or Realtime's
        return last_text([response.get("status"), details.get("reason")])

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("type") in ("response.completed", "response.incomplete", "response.failed")

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        server_edits = bool(body.get("context_management")) or body.get("truncation") == "auto"
        tools = objects(body.get("tools"))
        searches = any(str(tool.get("type")).startswith("web_search") for tool in tools)
        rules = openai_rules(body, provider, model)._replace(server_edits=server_edits, hidden_input=searches)
        return Layout(
            [
                *(sections(body, "setting", *TEMPLATE_SETTINGS) if provider != "openai" else []),
                *sections(body, "setting", "prompt_cache_key", "service_tier", "parallel_tool_calls"),
                openai_effort(body, "reasoning.effort", model),
                *sections(body, "setting", "text.verbosity", "prompt"),
                Section("tools", "tools", list(map(_visible, tools))),
                *sections(body, "setting", "text.format"),
                *sections(body, "system", "instructions"),
                *sections(body, "history", "input"),
            ],
            rules,
            follows=body.get("previous_response_id"),
            thread=dig(body, "conversation", "id") or body.get("conversation"),
        )

    def is_answer(self, event: Event) -> bool:
        return last([event, event.get("response")]).get("object") == "response"

    def response_id(self, events: Sequence[Event]) -> Any:
        return dig(events, 0, "response", "id") or dig(events, 0, "id")

    def tool_outputs(self, message: Body) -> list[Steps]:
        is_output = str(message.get("type")).endswith("_call_output")
        return text_paths(message.get("output"), "output") if is_output else []
