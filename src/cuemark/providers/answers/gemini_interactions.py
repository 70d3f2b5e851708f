"""Gemini's Interactions API."""

from __future__ import annotations

from collections.abc import Iterator

from cuemark.providers.answers.base import CREATED, SIGNATURE, Answer, as_object, as_text, words
from cuemark.providers.base import Body, Event


def _text(text: str) -> Body:
    return {"type": "text", "text": text}


def _steps(answer: Answer) -> Iterator[tuple[Body, Body, list[Body]]]:
    """Each step as a stream starts it, what the whole step has besides, and the deltas that bring that."""
    if answer.reasoning:
        deltas: list[Body] = [
            {"type": "thought_summary", "content": _text(word)} for word in words(answer.reasoning)
        ]
        deltas.append({"type": "thought_signature", "signature": SIGNATURE})
        yield {"type": "thought"}, {"signature": SIGNATURE, "summary": [_text(answer.reasoning)]}, deltas
    if answer.said or not answer.tool_calls:
        yield (
            {"type": "model_output"},
            {"content": [_text(answer.said)]},
            list(map(_text, words(answer.said))),
        )
    for call in answer.tool_calls:
        start: Body = {"type": "function_call", "id": call.id, "name": call.name, "arguments": {}}
        yield start, {"arguments": as_object(call)}, [{"type": "arguments_delta", "arguments": as_text(call)}]


def _started(answer: Answer) -> Body:
    return {"id": answer.id, "object": "interaction", "model": answer.model, "status": "in_progress"}


def _ended(answer: Answer) -> Body:
    status = answer.reason(
        stop="completed", length="incomplete", tool_calls="requires_action", content_filter="incomplete"
    )
    usage = {
        "total_input_tokens": answer.input_tokens,
        "total_cached_tokens": answer.cache_read,
        "total_output_tokens": answer.output_tokens,
        "total_tokens": answer.total_tokens,
    }
    return _started(answer) | {"status": status, "usage": usage, "created": CREATED, "updated": CREATED}


def whole(answer: Answer) -> Body:
    return _ended(answer) | {"steps": [start | rest for start, rest, _ in _steps(answer)]}


def events(answer: Answer) -> Iterator[Event]:
    yield {"event_type": "interaction.created", "interaction": _started(answer)}
    for index, (start, _, deltas) in enumerate(_steps(answer)):
        yield {"event_type": "step.start", "index": index, "step": start}
        yield from ({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas)
        yield {"event_type": "step.stop", "index": index}
    yield {"event_type": "interaction.completed", "interaction": _ended(answer)}
