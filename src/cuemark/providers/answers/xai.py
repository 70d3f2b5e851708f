"""xAI's chat service over gRPC."""

from __future__ import annotations

from collections.abc import Iterator

from cuemark.providers.answers.base import Answer, as_function, words
from cuemark.providers.base import Body, Event


def _response(answer: Answer, field: str, *, is_last: bool = False, **message: object) -> Body:
    output: Body = {field: {"role": "ROLE_ASSISTANT", **message}}
    response = {"id": answer.id, "model": answer.model, "outputs": [output]}
    if not is_last:
        return response
    stop = "REASON_STOP"
    output["finish_reason"] = answer.reason(
        stop=stop, length="REASON_MAX_LEN", tool_calls="REASON_TOOL_CALLS", content_filter=stop
    )
    usage = {
        "prompt_tokens": answer.input_tokens,
        "cached_prompt_text_tokens": answer.cache_read,
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.total_tokens,
    }
    return response | {"usage": usage}


def _calls(answer: Answer) -> list[Body]:
    return [as_function(call) | {"type": "TOOL_CALL_TYPE_CLIENT_SIDE_TOOL"} for call in answer.tool_calls]


def whole(answer: Answer) -> Body:
    return _response(
        answer,
        "message",
        is_last=True,
        content=answer.said,
        reasoning_content=answer.reasoning,
        tool_calls=_calls(answer),
    )


def events(answer: Answer) -> Iterator[Event]:
    yield from (_response(answer, "delta", reasoning_content=word) for word in words(answer.reasoning))
    yield from (_response(answer, "delta", content=word) for word in words(answer.said))
    yield from (_response(answer, "delta", tool_calls=[call]) for call in _calls(answer))
    yield _response(answer, "delta", is_last=True)
