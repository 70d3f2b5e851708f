"""Ollama's own chat and generate endpoints."""

from __future__ import annotations

from collections.abc import Iterator

from cuemark.providers.answers.base import CREATED, Answer, as_object, given, words
from cuemark.providers.base import Body, Event


def _line(answer: Answer, text: str = "", **more: object) -> Body:
    is_chat = answer.endpoint.path.endswith("/chat")
    said = (
        {"message": {"role": "assistant", "content": text, **more}} if is_chat else {"response": text, **more}
    )
    return {"model": answer.model, "created_at": CREATED, **said, "done": False}


def _calls(answer: Answer) -> list[Body]:
    return [
        {"id": call.id, "function": {"index": index, "name": call.name, "arguments": as_object(call)}}
        for index, call in enumerate(answer.tool_calls)
    ]


def _ending(answer: Answer) -> Body:
    return {
        "done": True,
        "done_reason": "length" if answer.finish == "length" else "stop",
        "prompt_eval_count": answer.input_tokens,
        "prompt_eval_cached_count": answer.cache_read,
        "eval_count": answer.output_tokens,
    }


def whole(answer: Answer) -> Body:
    return _line(
        answer, answer.said, **given(thinking=answer.reasoning, tool_calls=_calls(answer))
    ) | _ending(answer)


def events(answer: Answer) -> Iterator[Event]:
    yield from (_line(answer, thinking=word) for word in words(answer.reasoning))
    yield from (_line(answer, word) for word in words(answer.said))
    yield from (_line(answer, tool_calls=[call]) for call in _calls(answer))
    yield _line(answer) | _ending(answer)
