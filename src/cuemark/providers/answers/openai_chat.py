"""OpenAI Chat Completions, and the older Completions."""

from __future__ import annotations

from collections.abc import Iterator

from cuemark.providers.answers.base import CREATED_S, Answer, as_function, as_text, given, words
from cuemark.providers.base import Body, Event
from cuemark.wire.jsonio import dig

_ALWAYS_COUNT = ("deepseek", "groq", "mistral", "openrouter")  # in a stream's finishing chunk


def _is_chat(answer: Answer) -> bool:
    return "messages" in answer.request or answer.endpoint.path.endswith("/fim/completions")


def _envelope(answer: Answer, kind: str) -> Body:
    kind = kind if _is_chat(answer) else "text_completion"
    return {"id": f"chatcmpl-{answer.id}", "object": kind, "created": CREATED_S, "model": answer.model}


def _indexes(answer: Answer) -> range:
    return range(count if type(count := answer.request.get("n")) is int else 1)


def _choice(index: int, field: str | None, message: Body, finish: str | None = None) -> Body:
    """`field` is None for the older Completions, which have only text."""
    content = message if field else message.get("content") or ""
    return {"index": index, field or "text": content, "logprobs": None, "finish_reason": finish}


def _usage(answer: Answer) -> Body:
    details = {"cached_tokens": answer.cache_read}
    if answer.cache_write is not None:
        details["cache_write_tokens"] = answer.cache_write
    return {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.total_tokens,
        "prompt_tokens_details": details,
    }


def _reasoning_field(answer: Answer) -> str:
    is_short = answer.endpoint.provider in ("groq", "openrouter", "cerebras", "ollama")
    return "reasoning" if is_short else "reasoning_content"


def whole(answer: Answer) -> Body:
    is_instead = answer.tool_calls or answer.refusal
    message: Body = {
        "role": "assistant",
        "content": answer.text or (None if is_instead else ""),
        "refusal": answer.refusal or None,
    }
    if answer.reasoning:
        message[_reasoning_field(answer)] = answer.reasoning
    if answer.tool_calls:
        message["tool_calls"] = list(map(as_function, answer.tool_calls))
    field = "message" if _is_chat(answer) else None
    choices = [_choice(index, field, message, answer.finish) for index in _indexes(answer)]
    return _envelope(answer, "chat.completion") | {"choices": choices, "usage": _usage(answer)}


def _deltas(answer: Answer) -> list[Body]:
    deltas: list[Body] = [
        {"role": "assistant", "content": None if answer.tool_calls or answer.refusal else ""}
    ]
    texts = {_reasoning_field(answer): answer.reasoning, "content": answer.text, "refusal": answer.refusal}
    for field, text in texts.items():
        deltas += [{field: word} for word in words(text)]
    for index, call in enumerate(answer.tool_calls):
        start = {"index": index, **as_function(call)}
        if answer.endpoint.provider in ("groq", "mistral"):  # they send a call in one piece
            deltas.append({"tool_calls": [start]})
            continue
        deltas.append({"tool_calls": [start | {"function": {"name": call.name, "arguments": ""}}]})
        for word in words(as_text(call)):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": word}}]})
    return deltas


def events(answer: Answer) -> Iterator[Event]:
    envelope = _envelope(answer, "chat.completion.chunk")
    field, indexes = "delta" if _is_chat(answer) else None, _indexes(answer)
    for delta in _deltas(answer):
        for index in indexes:
            yield {**envelope, "choices": [_choice(index, field, delta)]}
    usage = given(usage=answer.endpoint.provider in _ALWAYS_COUNT and _usage(answer))
    for index in indexes:
        yield {**envelope, "choices": [_choice(index, field, {}, answer.finish)], **usage}
    if dig(answer.request, "stream_options", "include_usage") and not usage:
        yield envelope | {"choices": [], "usage": _usage(answer)}
