"""Cohere Chat, versions 1 and 2."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from cuemark.llm.apis.common.base import (
    Api,
    Body,
    BrokenStream,
    Content,
    Event,
    NamedEvent,
    Scripted,
    ScriptedError,
    StreamFormat,
)
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import assembled_calls, count, has_any, joined, last, last_text
from cuemark.llm.apis.common.writing import as_function, as_object, as_text, given, words
from cuemark.llm.conversation.layout import Layout, Section, sections
from cuemark.llm.conversation.values import Part, Usage
from cuemark.wire import jsonio
from cuemark.wire.jsonio import dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Rule


def _read_part(block: Body) -> Part | None:
    return Part("thinking", joined([block["tool_plan"]])) if block.get("tool_plan") else None


def _with_results(results: object) -> list[Body]:
    """Version 1's results of tools as a message, if there are any."""
    blocks = [
        {
            "type": "tool_result",
            "name": dig(one, "call", "name"),
            "content": jsonio.as_text(one.get("outputs")),
        }
        for one in objects(results)
    ]
    return [{"role": "user", "content": blocks}] if blocks else []


def _as_version_2(message: Body) -> Body:
    if results := _with_results(message.get("tool_results")):
        return results[0]
    rest = {name: value for name, value in message.items() if name != "message"}
    calls = [
        {"function": {"name": call.get("name"), "arguments": call.get("parameters")}}
        for call in objects(message.get("tool_calls"))
    ]
    return rest | {"content": message.get("message"), **given(tool_calls=calls)}


def _is_version_1(path: str) -> bool:
    return path.endswith("/v1/chat")


def _usage(answer: Scripted) -> Body:
    tokens = {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens}
    return {"billed_units": tokens, "tokens": tokens, "cached_tokens": answer.cache_read}


def _reason(answer: Scripted) -> str:
    tools, filtered = ("COMPLETE", "ERROR_TOXIC") if _is_version_1(answer.path) else ("TOOL_CALL", "COMPLETE")
    return answer.reason(stop="COMPLETE", length="MAX_TOKENS", tool_calls=tools, content_filter=filtered)


def _plan(answer: Scripted) -> str:
    """What a model that does not think says before its tool calls."""
    return answer.text if answer.tool_calls and not answer.reasoning else ""


def _texts(answer: Scripted) -> Body:
    if _plan(answer):
        return {}
    return given(thinking=answer.reasoning) | (
        given(text=answer.said) if answer.tool_calls else {"text": answer.said}
    )


def _events_1(answer: Scripted, response: Body) -> Iterator[Event]:
    def event(kind: str, **fields: object) -> Event:
        return {"is_finished": kind == "stream-end", "event_type": kind, **fields}

    yield event("stream-start", generation_id=answer.id)
    yield from (event("text-generation", text=word) for word in words(answer.said))
    if answer.tool_calls:
        yield event("tool-calls-generation", tool_calls=response["tool_calls"])
    yield event("stream-end", response=response, finish_reason=_reason(answer))


def _events_2(answer: Scripted) -> Iterator[Event]:
    def event(kind: str, index: int, **message: object) -> Event:
        return {"type": kind, "index": index, **given(delta=given(message=message))}

    yield {"type": "message-start", "id": answer.id, "delta": {"message": {"role": "assistant"}}}
    for word in words(_plan(answer)):
        yield {"type": "tool-plan-delta", "delta": {"message": {"tool_plan": word}}}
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


class Cohere(Api):
    name = "cohere"
    path = r"/v[12]/chat$"
    has_ambiguous_path = True
    request_id_header = "x-debug-trace-id"
    answer_fields = ("finish_reason", "text", "id")
    dialect = Dialect(
        roles=(("chatbot", "assistant"),),
        read_part=(_read_part,),
        schema=("parameter_definitions",),
        stops=stops(
            end="COMPLETE STOP_SEQUENCE", tool_calls="TOOL_CALL", length="MAX_TOKENS", filtered="ERROR_TOXIC"
        ),
    )

    def rules(self) -> Sequence[Rule]:
        from cuemark.llm.apis.common import rules as r

        # Version 1 can drop the oldest turns itself, so only `faults.context_overflow` gives this.
        message = "too many tokens: total number of tokens in the prompt cannot exceed {window}"
        return [r.Rule(r.OVERFLOW, (), r.too_long, message)]

    def usage(self, events: Sequence[Event]) -> Usage:
        found = last(
            event.get("usage") or dig(event, "delta", "usage") or dig(event.get("response", event), "meta")
            for event in events
        )
        tokens = found.get("tokens")
        return Usage(
            count(tokens, "input_tokens"), count(tokens, "output_tokens"), count(found, "cached_tokens")
        )

    def read(self, events: Sequence[Event]) -> Content:
        texts, calls, blocks, holders = [], [], [], []
        for event in events:
            message = last([event.get("message"), dig(event, "delta", "message")])
            content = objects(message.get("content")) or objects([message.get("content")])
            is_text = event.get("event_type", "text-generation") == "text-generation"  # in version 1
            texts.append(joined(part.get("text") for part in content) or (is_text and event.get("text")))
            asked = message.get("tool_calls") or event.get("tool_calls")
            for slot, call in [*enumerate(objects(asked)), (event.get("index"), asked)]:
                tool = last([call, dig(call, "function")])
                arguments = tool.get("arguments", tool.get("parameters"))
                calls.append((slot, tool.get("name"), arguments, dig(call, "id")))
            blocks += [message.get("tool_plan") and {"thinking": message["tool_plan"]}, *content]
            holders += [event, message, *content]
        has_content = has_any(holders, "text", "thinking", "tool_plan", "tool_calls", "tool_call_delta")
        return Content(joined(texts), assembled_calls(calls), blocks, has_content)

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(dig(event.get("delta", event), "finish_reason") for event in events)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("type") == "message-end" or event.get("event_type") == "stream-end"

    def has_failed(self, event: Event) -> bool:
        reasons = (event.get("finish_reason"), dig(event, "delta", "finish_reason"))
        return any(str(reason).lower() == "error" for reason in reasons)

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        return Layout(
            [
                *sections(body, "setting", "safety_mode", "thinking"),
                *sections(body, "tools", "tools"),
                *sections(body, "system", "preamble"),
                *sections(body, "history", "messages"),
                # Version 1 sends the newest message apart from those before it.
                Section(
                    "history", "chat_history", list(map(_as_version_2, objects(body.get("chat_history"))))
                ),
                Section("history", "message", body.get("message") or None),
                Section("history", "tool_results", _with_results(body.get("tool_results")) or None),
            ]
        )

    def write(self, answer: Scripted) -> Body:
        if _is_version_1(answer.path):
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
            **given(content=content, tool_plan=_plan(answer)),
            **given(tool_calls=list(map(as_function, answer.tool_calls))),
        }
        return {
            "id": answer.id,
            "message": message,
            "finish_reason": _reason(answer),
            "usage": _usage(answer),
        }

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        return _events_1(answer, self.write(answer)) if _is_version_1(answer.path) else _events_2(answer)

    def stream_format(self, plain_path: str) -> StreamFormat:
        is_version_1 = _is_version_1(plain_path.partition("?")[0])
        return StreamFormat("ndjson") if is_version_1 else StreamFormat(name_field="type")

    def write_error(self, error: ScriptedError) -> Body:
        return {"id": "00000000-0000-0000-0000-000000000000", "message": error.message}

    def write_stream_error(self, error: ScriptedError, stream: BrokenStream) -> list[NamedEvent]:
        if stream.framing == "sse":
            delta = {"error": error.message, "finish_reason": "ERROR"}
            return [("message-end", {"type": "message-end", "delta": delta})]
        end = {"is_finished": True, "event_type": "stream-end", "finish_reason": "ERROR"}
        return [("", end | {"response": {"text": ""}})]
