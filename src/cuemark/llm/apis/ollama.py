"""Ollama's own chat and generate endpoints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cuemark.llm.apis.common.base import Api, Body, Content, Event, Scripted, ScriptedError, StreamFormat
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import count, function_call, has_any, joined, last, last_text
from cuemark.llm.apis.common.writing import CREATED, FRAME_MS, HEAD_MS, as_object, given, words
from cuemark.llm.conversation.layout import Layout, sections
from cuemark.llm.conversation.values import Part, Usage
from cuemark.wire.jsonio import dig, objects


def _read_part(block: Body) -> Part | None:
    """A message has its images in a field beside its text."""
    return Part("media", "image") if block.keys() == {"images"} else None


def _line(answer: Scripted, text: str = "", **more: object) -> Body:
    is_chat = answer.path.endswith("/chat")
    said = (
        {"message": {"role": "assistant", "content": text, **more}} if is_chat else {"response": text, **more}
    )
    return {"model": answer.model, "created_at": CREATED, **said, "done": False}


def _calls(answer: Scripted) -> list[Body]:
    return [
        {"id": call.id, "function": {"index": index, "name": call.name, "arguments": as_object(call)}}
        for index, call in enumerate(answer.tool_calls)
    ]


def _ending(answer: Scripted) -> Body:
    reading_ns, writing_ns = int(HEAD_MS * 1e6), int(FRAME_MS * 1e6) * max(answer.output_tokens, 1)
    return {
        "done": True,
        "done_reason": "length" if answer.finish == "length" else "stop",
        "prompt_eval_count": answer.input_tokens,
        "prompt_eval_cached_count": answer.cache_read,
        "eval_count": answer.output_tokens,
        "load_duration": 0,
        "prompt_eval_duration": reading_ns,
        "eval_duration": writing_ns,
        "total_duration": reading_ns + writing_ns,
    }


class Ollama(Api):
    name = "ollama"
    path = r"/api/(chat|generate)$"
    streams_by_default = True
    has_ambiguous_path = True
    answer_fields = ("done", "response")
    dialect = Dialect(
        read_part=(_read_part,), output_schema=("format",), stops=stops(end="stop", length="length")
    )

    def usage(self, events: Sequence[Event]) -> Usage:
        found = last(events)
        return Usage(
            count(found, "prompt_eval_count"),
            count(found, "eval_count"),
            count(found, "prompt_eval_cached_count"),
        )

    def read(self, events: Sequence[Event]) -> Content:
        holders = objects([holder for event in events for holder in (event, event.get("message"))])
        calls = (call for event in events for call in objects(dig(event, "message", "tool_calls")))
        return Content(
            joined(event.get("response") or dig(event, "message", "content") for event in events),
            list(map(function_call, calls)),
            [{"thinking": holder["thinking"]} for holder in holders if holder.get("thinking")],
            has_any(holders, "response", "content", "thinking", "tool_calls"),
        )

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(event.get("done_reason") for event in events)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("done") is True

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        return Layout(
            [
                *sections(body, "setting", "think", "template", "options.num_ctx"),
                *sections(body, "tools", "tools"),
                *sections(body, "system", "system"),
                *sections(body, "history", "messages", "prompt"),
            ]
        )

    def generates(self, path: str, model: str, request: Body) -> bool:
        return bool(request.get("messages") or request.get("prompt"))  # with neither, it loads the model

    def can_call_tools(self, request: Body) -> bool:
        return "messages" in request

    def write(self, answer: Scripted) -> Body:
        more = given(thinking=answer.reasoning, tool_calls=_calls(answer))
        return _line(answer, answer.said, **more) | _ending(answer)

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        yield from (_line(answer, thinking=word) for word in words(answer.reasoning))
        yield from (_line(answer, word) for word in words(answer.said))
        yield from (_line(answer, tool_calls=[call]) for call in _calls(answer))
        yield _line(answer) | _ending(answer)

    def stream_format(self, plain_path: str) -> StreamFormat:
        return StreamFormat("ndjson")

    def write_error(self, error: ScriptedError) -> Body:
        return {"error": error.message}
