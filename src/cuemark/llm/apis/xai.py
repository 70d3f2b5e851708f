"""xAI's chat service over gRPC, which xai-sdk calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cuemark.llm.apis.common.base import Api, Body, Content, Event, Scripted
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import count, function_call, has_any, joined, last, last_text, total
from cuemark.llm.apis.common.writing import as_function, words
from cuemark.llm.conversation.layout import Layout, Steps, sections, setting, text_paths
from cuemark.llm.conversation.values import Usage
from cuemark.wire.jsonio import dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Rule
_ROLES = (
    *((f"role_{role}", role) for role in ("user", "assistant", "system", "tool")),
    ("role_developer", "system"),
    ("role_function", "tool"),
)


def _messages(events: Sequence[Event]) -> Iterator[tuple[int, Event]]:
    """The assistant's messages or deltas, each with the index of its output."""
    for event in events:
        for output in objects(event.get("outputs")):
            message = last([output.get("message"), output.get("delta")])
            if message.get("role", "ROLE_ASSISTANT") == "ROLE_ASSISTANT":
                yield count(output, "index") or 0, message


def _is_for_the_app(call: Event) -> bool:
    return call.get("type") in (None, "TOOL_CALL_TYPE_CLIENT_SIDE_TOOL")


def _response(answer: Scripted, field: str, *, is_last: bool = False, **message: object) -> Body:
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
        "completion_tokens": answer.visible_tokens,
        "reasoning_tokens": answer.reasoning_tokens,
        "total_tokens": answer.total_tokens,
    }
    return response | {"usage": usage}


def _calls(answer: Scripted) -> list[Body]:
    return [as_function(call) | {"type": "TOOL_CALL_TYPE_CLIENT_SIDE_TOOL"} for call in answer.tool_calls]


class XaiChat(Api):
    name = "xai-chat"
    path = r"^/xai_api\.Chat/GetCompletion(?P<stream>Chunk)?$"
    tags = frozenset({"safety_identifier"})
    stream_suffix = "Chunk"
    aliases = ("xai",)
    dialect = Dialect(
        roles=_ROLES,
        stops=stops(end="REASON_STOP", tool_calls="REASON_TOOL_CALLS", length="REASON_MAX_LEN"),
    )

    def rules(self) -> Sequence[Rule]:
        from cuemark.llm.apis.common import rules as r

        message = "This model's maximum prompt length is {window} but the request contains {tokens} tokens."
        return [r.Rule(r.OVERFLOW, ("xai",), r.too_long, message)]

    def usage(self, events: Sequence[Event]) -> Usage:
        found = last(event.get("usage") for event in events)
        output = total(count(found, "completion_tokens"), count(found, "reasoning_tokens"))
        cached = count(found, "cached_prompt_text_tokens", otherwise=0 if found else None)  # 0 is never sent
        return Usage(count(found, "prompt_tokens"), output, cached)

    def read(self, events: Sequence[Event]) -> Content:
        found = list(_messages(events))
        asked = (call for _, message in found for call in objects(message.get("tool_calls")))
        # Outputs are the steps of one answer if the server ran tools, and otherwise the `n` choices.
        has_steps = not all(map(_is_for_the_app, asked))
        messages = [message for index, message in found if has_steps or not index]
        calls, blocks = [], []
        for message in messages:
            thought = message.get("reasoning_content")
            blocks += [thought and {"thinking": thought}, message.get("content")]
            for call in objects(message.get("tool_calls")):
                if not _is_for_the_app(call):
                    blocks.append(call | {"type": "server_tool_use"})
                elif dig(call, "function", "name"):
                    calls.append(function_call(call))
        has_content = has_any((message for _, message in found), "content", "reasoning_content", "tool_calls")
        return Content(joined(message.get("content") for message in messages), calls, blocks, has_content)

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(
            output.get("finish_reason") for event in events for output in objects(event.get("outputs"))
        )

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return any(output.get("finish_reason") for output in objects(event.get("outputs")))

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        return Layout(
            [
                *sections(body, "setting", "reasoning_effort"),
                *sections(body, "tools", "tools"),
                setting(body, "response_format", {"type": "text"}),
                *sections(body, "history", "messages"),
            ],
            follows=body.get("previous_response_id"),
        )

    def response_id(self, events: Sequence[Event]) -> Any:
        return next((event["id"] for event in events if event.get("id")), None)

    def tool_outputs(self, message: Body) -> list[Steps]:
        return text_paths(message.get("content"), "content") if message.get("role") == "ROLE_TOOL" else []

    def write(self, answer: Scripted) -> Body:
        return _response(
            answer,
            "message",
            is_last=True,
            content=answer.said,
            reasoning_content=answer.reasoning,
            tool_calls=_calls(answer),
        )

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        yield from (_response(answer, "delta", reasoning_content=word) for word in words(answer.reasoning))
        yield from (_response(answer, "delta", content=word) for word in words(answer.said))
        yield from (_response(answer, "delta", tool_calls=[call]) for call in _calls(answer))
        yield _response(answer, "delta", is_last=True)
