"""Amazon Bedrock InvokeModel, which carries each model's own format."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from cuemark.errors import CassetteError
from cuemark.llm.apis.anthropic import Anthropic
from cuemark.llm.apis.bedrock_converse import Bedrock, BedrockConverse
from cuemark.llm.apis.common.base import Api, Body, Content, Event, Scripted
from cuemark.llm.apis.common.billing import Billing
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import count, joined, last, last_text
from cuemark.llm.apis.common.writing import words
from cuemark.llm.apis.openai_chat import OpenAIChat
from cuemark.llm.conversation.layout import Layout
from cuemark.llm.conversation.values import Usage
from cuemark.wire import jsonio
from cuemark.wire.jsonio import dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Rule
METRICS = "amazon-bedrock-invocationMetrics"
_NO_TEXT = r"embed|rerank|image|canvas|reel|stability"


def _native(events: Sequence[Event]) -> tuple[Api, list[Event]]:
    """The API whose format the model speaks, and the model's own events."""
    inner = objects([dig(event, "chunk", "bytes") or event for event in events])
    first = inner[0] if inner else {}
    if "choices" in first:
        return OpenAIChat(), inner
    return Anthropic() if "type" in first else BedrockConverse(), inner


def _shape(answer: Scripted) -> Api | None:
    """None for a model that only completes text."""
    request = answer.request
    if "messages" not in request:
        return OpenAIChat() if "deepseek" in answer.model else None
    if "anthropic_version" in request:
        return Anthropic()
    is_nova = "nova" in answer.model or request.keys() & {"schemaVersion", "inferenceConfig"}
    return BedrockConverse() if is_nova else OpenAIChat()


def _continuation(answer: Scripted, text: str, *, is_last: bool) -> Body:
    def reason(stop: str, length: str, content_filter: str) -> str | None:
        found = answer.reason(stop=stop, length=length, tool_calls=stop, content_filter=content_filter)
        return found if is_last else None

    model, request, output_tokens = answer.model, answer.request, answer.output_tokens
    if "inputText" in request:  # Titan
        result = {"outputText": text, "completionReason": reason("FINISH", "LENGTH", "CONTENT_FILTERED")}
        counted = {"inputTextTokenCount": answer.input_tokens}
        if answer.streamed:
            return counted | result | {"index": 0, "totalOutputTextTokenCount": output_tokens}
        return counted | {"results": [result | {"tokenCount": output_tokens}]}
    if "llama" in model or "max_gen_len" in request:
        counts = {"prompt_token_count": answer.input_tokens, "generation_token_count": output_tokens}
        return {"generation": text, **counts, "stop_reason": reason("stop", "length", "stop")}
    if "mistral" in model:
        return {"outputs": [{"text": text, "stop_reason": reason("stop", "length", "stop")}]}
    raise CassetteError(
        f"cuemark does not know the InvokeModel format of {model}, so it cannot script it. "
        "Record this call, or send it through the Converse API."
    )


class BedrockInvoke(Bedrock):
    name = "bedrock-invoke"
    path = r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$"
    stream_suffix = "-with-response-stream"
    also_embeds = True
    dialect = Dialect(
        stops=stops(end="FINISH STOP_CRITERIA_MET", length="LENGTH", filtered="CONTENT_FILTERED")
    )

    def rules(self) -> Sequence[Rule]:
        return [*super().rules(), *Anthropic().rules()]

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

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        api, inner = _native(events)
        return api.billing(inner, request)

    def hour_writes(self, events: Sequence[Event]) -> int | None:
        api, inner = _native(events)
        return api.hour_writes(inner)

    def cache_diagnostics(self, events: Sequence[Event]) -> str | None:
        api, inner = _native(events)
        return api.cache_diagnostics(inner)

    def usage_in_headers(self, headers: Mapping[str, str]) -> Usage:
        given = (headers.get(f"x-amzn-bedrock-{side}-token-count", "") for side in ("input", "output"))
        return Usage(*(int(value) if value.isdecimal() else None for value in given))

    def read(self, events: Sequence[Event]) -> Content:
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

    def has_stopped(self, event: Event) -> bool:
        return bool(dig(event, "chunk", "bytes", "type") == "message_stop")

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        if "anthropic_version" in body:
            return Anthropic().layout(body, "anthropic", model)
        return (BedrockConverse() if "nova" in model else OpenAIChat()).layout(body, provider, model)

    def generates(self, path: str, model: str, request: Body) -> bool:
        """The id of a custom model or an inference profile does not say, and then only the fields do."""
        is_titan = "titan-t" in model or "textGenerationConfig" in request
        return not re.search(_NO_TEXT, model) and (
            is_titan or bool(request.keys() & {"messages", "message", "prompt"})
        )

    def can_call_tools(self, request: Body) -> bool:
        return bool(request.keys() & {"messages", "message"})

    def count_choices(self, request: Body) -> int:
        return OpenAIChat().count_choices(request)

    def write(self, answer: Scripted) -> Body:
        shape = _shape(answer)
        return shape.write(answer) if shape else _continuation(answer, answer.said, is_last=True)

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        if shape := _shape(answer):
            own = list(shape.write_stream(answer))
        else:
            own = [_continuation(answer, word, is_last=False) for word in words(answer.said)]
            own.append(_continuation(answer, "", is_last=True))
        is_apart = isinstance(shape, Anthropic | BedrockConverse)  # they count cached tokens apart
        own[-1][METRICS] = {
            "inputTokenCount": answer.uncached_tokens if is_apart else answer.input_tokens,
            "outputTokenCount": answer.output_tokens,
            "invocationLatency": 0,
            "firstByteLatency": 0,
        }
        return ({"chunk": {"bytes": b64encode(jsonio.dump(event)).decode()}} for event in own)

    def write_headers(self, answer: Scripted) -> list[tuple[str, str]]:
        counts = {} if answer.streamed else {"input": answer.input_tokens, "output": answer.output_tokens}
        counted = [(f"x-amzn-bedrock-{side}-token-count", str(tokens)) for side, tokens in counts.items()]
        return super().write_headers(answer) + counted

    def write_tool(self, name: str, description: str, schema: Body) -> Body:
        return Anthropic().write_tool(name, description, schema)
