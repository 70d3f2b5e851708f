"""Amazon Bedrock InvokeModel, which carries each model's own format."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from cuemark.providers.anthropic import Anthropic
from cuemark.providers.base import Answer, Api, Body, Event, Usage
from cuemark.providers.bedrock_converse import BedrockConverse
from cuemark.providers.layout import Layout
from cuemark.providers.openai_chat import OpenAIChat
from cuemark.providers.reading import (
    count,
    joined,
    last,
    last_text,
)
from cuemark.wire.jsonio import dig, objects

METRICS = "amazon-bedrock-invocationMetrics"


def _native(events: Sequence[Event]) -> tuple[Api, list[Event]]:
    """The API whose format the model speaks, and the model's own events."""
    inner = objects([dig(event, "chunk", "bytes") or event for event in events])
    first = inner[0] if inner else {}
    if "choices" in first:
        return OpenAIChat(), inner
    return Anthropic() if "type" in first else BedrockConverse(), inner


class BedrockInvoke(Api):
    name = "bedrock-invoke"
    path = re.compile(r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$")
    stream_suffix = "-with-response-stream"

    def usage(self, events: Sequence[Event]) -> Usage:
        api, inner = _native(events)
        if (usage := api.usage(inner)) != Usage():
            return usage
        if metrics := last(event.get(METRICS) for event in inner):
            return Usage(count(metrics, "inputTokenCount"), count(metrics, "outputTokenCount"))
        body = last(inner)  # Llama, or Titan
        return Usage(
            count(body, "prompt_token_count", otherwise=count(body, "inputTextTokenCount")),
            count(body, "generation_token_count", otherwise=count(dig(body, "results", 0), "tokenCount")),
        )

    def prefix_usage(self, events: Sequence[Event], billed: Usage) -> Usage:
        api, inner = _native(events)
        return api.prefix_usage(inner, billed)

    def hour_writes(self, events: Sequence[Event]) -> int | None:
        api, inner = _native(events)
        return api.hour_writes(inner)

    def cache_diagnostics(self, events: Sequence[Event]) -> str | None:
        api, inner = _native(events)
        return api.cache_diagnostics(inner)

    def usage_in_headers(self, headers: Mapping[str, str]) -> Usage:
        given = (headers.get(f"x-amzn-bedrock-{side}-token-count", "") for side in ("input", "output"))
        return Usage(*(int(value) if value.isdecimal() else None for value in given))

    def read(self, events: Sequence[Event]) -> Answer:
        api, inner = _native(events)
        answer = api.read(inner)
        text = answer.text or joined(
            event.get("generation")
            or event.get("outputText")
            or dig(event, "results", 0, "outputText")
            or dig(event, "outputs", 0, "text")
            for event in inner
        )
        return answer._replace(text=text, has_content=answer.has_content or bool(text))

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        api, inner = _native(events)
        answers = (last([event, dig(event, "results", 0), dig(event, "outputs", 0)]) for event in inner)
        return api.finish_reason(inner) or last_text(
            answer.get("stop_reason") or answer.get("completionReason") for answer in answers
        )

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return dig(event, "chunk", "bytes", METRICS) is not None

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        if "anthropic_version" in body:
            return Anthropic().layout(body, "anthropic", model)
        return (BedrockConverse() if "nova" in model else OpenAIChat()).layout(body, provider, model)
