"""Amazon Bedrock Converse. An event is `{its type: its payload}`."""

from __future__ import annotations

from collections.abc import Iterator

from cuemark.providers.answers.base import SIGNATURE, Answer, as_object, as_text, words
from cuemark.providers.base import Body, Event


def _reason(answer: Answer) -> str:
    return answer.reason(
        stop="end_turn", length="max_tokens", tool_calls="tool_use", content_filter="content_filtered"
    )


def _metadata(answer: Answer) -> Body:
    # Nova's own format, through InvokeModel, has the longer names.
    tokens = "InputTokenCount" if answer.endpoint.api.name == "bedrock-invoke" else "InputTokens"
    usage = {
        "inputTokens": answer.uncached_tokens,
        "outputTokens": answer.output_tokens,
        "totalTokens": answer.total_tokens,
        f"cacheRead{tokens}": answer.cache_read,
        f"cacheWrite{tokens}": answer.cache_write or 0,
    }
    return {"usage": usage, "metrics": {"latencyMs": 0}}


def whole(answer: Answer) -> Body:
    content: list[Body] = []
    if answer.reasoning:
        content.append(
            {"reasoningContent": {"reasoningText": {"text": answer.reasoning, "signature": SIGNATURE}}}
        )
    if answer.said or not answer.tool_calls:
        content.append({"text": answer.said})
    for call in answer.tool_calls:
        content.append({"toolUse": {"toolUseId": call.id, "name": call.name, "input": as_object(call)}})
    message = {"role": "assistant", "content": content}
    return {"output": {"message": message}, "stopReason": _reason(answer), **_metadata(answer)}


def _blocks(answer: Answer) -> Iterator[tuple[Body | None, list[Body]]]:
    """How each block starts, which only a tool call says, and its deltas."""
    if answer.reasoning:
        pieces = [*({"text": word} for word in words(answer.reasoning)), {"signature": SIGNATURE}]
        yield None, [{"reasoningContent": piece} for piece in pieces]
    if answer.said or not answer.tool_calls:
        yield None, [{"text": word} for word in words(answer.said) or [""]]
    for call in answer.tool_calls:
        start = {"toolUse": {"toolUseId": call.id, "name": call.name}}
        yield start, [{"toolUse": {"input": word}} for word in words(as_text(call))]


def events(answer: Answer) -> Iterator[Event]:
    yield {"messageStart": {"role": "assistant"}}
    for index, (start, deltas) in enumerate(_blocks(answer)):
        if start:
            yield {"contentBlockStart": {"contentBlockIndex": index, "start": start}}
        yield from ({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}} for delta in deltas)
        yield {"contentBlockStop": {"contentBlockIndex": index}}
    yield {"messageStop": {"stopReason": _reason(answer)}}
    yield {"metadata": _metadata(answer)}
