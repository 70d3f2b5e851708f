"""Gemini generateContent."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from cuemark.providers.answers.base import Answer, as_object, given, words
from cuemark.providers.base import Body, Event
from cuemark.wire.jsonio import dig


def _parts(answer: Answer, cut: Callable[[str], list[str]]) -> list[Body]:
    parts: list[Body] = [{"text": text, "thought": True} for text in cut(answer.reasoning) if text]
    parts += ({"text": text} for text in cut(answer.said) if text)
    for call in answer.tool_calls:
        # Vertex AI's messages have no id.
        call_id = given(id="aiplatform" not in answer.endpoint.path and call.id)
        parts.append({"functionCall": {"name": call.name, "args": as_object(call), **call_id}})
    return parts or [{"text": ""}]


def _chunk(answer: Answer, parts: list[Body], *, is_last: bool) -> Body:
    candidate: Body = {"content": {"role": "model", "parts": parts}}
    usage = {"promptTokenCount": answer.input_tokens, "totalTokenCount": answer.input_tokens}
    if is_last:
        candidate["finishReason"] = answer.reason(
            stop="STOP", length="MAX_TOKENS", tool_calls="STOP", content_filter="SAFETY"
        )
        usage["candidatesTokenCount"], usage["totalTokenCount"] = answer.output_tokens, answer.total_tokens
        usage["cachedContentTokenCount"] = answer.cache_read
    count = count if type(count := dig(answer.request, "generationConfig", "candidateCount")) is int else 1
    return {
        "candidates": [candidate | {"index": index} for index in range(count)],
        "usageMetadata": usage,
        "modelVersion": answer.model,
        "responseId": answer.id,
    }


def whole(answer: Answer) -> Body:
    return _chunk(answer, _parts(answer, lambda text: [text]), is_last=True)


def events(answer: Answer) -> Iterator[Event]:
    parts = _parts(answer, words)
    return (_chunk(answer, [part], is_last=part is parts[-1]) for part in parts)
