"""Cohere Chat, versions 1 and 2."""

from __future__ import annotations

from collections.abc import Iterator

from cuemark.providers.answers.base import Answer, as_function, as_object, as_text, given, words
from cuemark.providers.base import Body, Event
from cuemark.providers.endpoints import Endpoint


def is_version_1(endpoint: Endpoint) -> bool:
    return endpoint.path.endswith("/v1/chat")


def _usage(answer: Answer) -> Body:
    tokens = {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens}
    return {"billed_units": tokens, "tokens": tokens, "cached_tokens": answer.cache_read}


def _reason(answer: Answer) -> str:
    tools, filtered = (
        ("COMPLETE", "ERROR_TOXIC") if is_version_1(answer.endpoint) else ("TOOL_CALL", "COMPLETE")
    )
    return answer.reason(stop="COMPLETE", length="MAX_TOKENS", tool_calls=tools, content_filter=filtered)


def _texts(answer: Answer) -> Body:
    return given(thinking=answer.reasoning) | (
        given(text=answer.said) if answer.tool_calls else {"text": answer.said}
    )


def whole(answer: Answer) -> Body:
    if is_version_1(answer.endpoint):
        calls = [{"name": call.name, "parameters": as_object(call)} for call in answer.tool_calls]
        ids = {"response_id": answer.id, "generation_id": answer.id}
        return {
            **ids,
            "text": answer.said,
            **given(tool_calls=calls),
            "finish_reason": _reason(answer),
            "meta": _usage(answer),
        }
    content = [{"type": kind, kind: text} for kind, text in _texts(answer).items()]
    message = {
        "role": "assistant",
        **given(content=content, tool_calls=list(map(as_function, answer.tool_calls))),
    }
    return {"id": answer.id, "message": message, "finish_reason": _reason(answer), "usage": _usage(answer)}


def _events_1(answer: Answer) -> Iterator[Event]:
    def event(kind: str, **fields: object) -> Event:
        return {"is_finished": kind == "stream-end", "event_type": kind, **fields}

    response = whole(answer)
    yield event("stream-start", generation_id=answer.id)
    yield from (event("text-generation", text=word) for word in words(answer.said))
    if answer.tool_calls:
        yield event("tool-calls-generation", tool_calls=response["tool_calls"])
    yield event("stream-end", response=response, finish_reason=_reason(answer))


def _events_2(answer: Answer) -> Iterator[Event]:
    def event(kind: str, index: int, **message: object) -> Event:
        return {"type": kind, "index": index, **given(delta=given(message=message))}

    yield {"type": "message-start", "id": answer.id, "delta": {"message": {"role": "assistant"}}}
    for index, (kind, text) in enumerate(_texts(answer).items()):
        yield event("content-start", index, content={"type": kind, kind: ""})
        yield from (event("content-delta", index, content={kind: word}) for word in words(text))
        yield event("content-end", index)
    for index, call in enumerate(answer.tool_calls):
        start = as_function(call) | {"function": {"name": call.name, "arguments": ""}}
        yield event("tool-call-start", index, tool_calls=start)
        for word in words(as_text(call)):
            yield event("tool-call-delta", index, tool_calls={"function": {"arguments": word}})
        yield event("tool-call-end", index)
    yield {"type": "message-end", "delta": {"finish_reason": _reason(answer), "usage": _usage(answer)}}


def events(answer: Answer) -> Iterator[Event]:
    return _events_1(answer) if is_version_1(answer.endpoint) else _events_2(answer)
