"""Anthropic Messages."""

from __future__ import annotations

from collections.abc import Iterator

from cuemark.providers.answers.base import SIGNATURE, Answer, as_object, as_text, words
from cuemark.providers.base import Body, Event


def _ending(answer: Answer) -> Body:
    reason = answer.reason(
        stop="end_turn", length="max_tokens", tool_calls="tool_use", content_filter="refusal"
    )
    details = {"type": "refusal", "category": None, "explanation": answer.refusal or None}
    return {
        "stop_reason": reason,
        "stop_sequence": None,
        "stop_details": details if reason == "refusal" else None,
    }


def _message(answer: Answer, content: list[Body]) -> Body:
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": content,
        **_ending(answer),
        "usage": {
            "input_tokens": answer.uncached_tokens,
            "cache_creation_input_tokens": answer.cache_write or 0,
            "cache_read_input_tokens": answer.cache_read,
            "output_tokens": answer.output_tokens,
        },
    }


def whole(answer: Answer) -> Body:
    content: list[Body] = []
    if answer.reasoning:
        content.append({"type": "thinking", "thinking": answer.reasoning, "signature": SIGNATURE})
    if answer.said or not answer.tool_calls:
        content.append({"type": "text", "text": answer.said})
    for call in answer.tool_calls:
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call)})
    return _message(answer, content)


def _blocks(answer: Answer) -> Iterator[tuple[Body, list[Body]]]:
    """How each block starts, and its deltas."""
    if answer.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": word} for word in words(answer.reasoning)]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if answer.said or not answer.tool_calls:
        yield (
            {"type": "text", "text": ""},
            [{"type": "text_delta", "text": word} for word in words(answer.said)],
        )
    for call in answer.tool_calls:
        deltas = [{"type": "input_json_delta", "partial_json": word} for word in words(as_text(call))]
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas


def events(answer: Answer) -> Iterator[Event]:
    message, ending = _message(answer, []), _ending(answer)
    usage = message["usage"]
    yield {
        "type": "message_start",
        "message": message | dict.fromkeys(ending) | {"usage": usage | {"output_tokens": 0}},
    }
    for index, (block, deltas) in enumerate(_blocks(answer)):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}
