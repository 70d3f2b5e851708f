"""OpenAI Responses."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from cuemark.llm.apis.common.base import (
    Api,
    Body,
    BrokenStream,
    Content,
    Event,
    NamedEvent,
    Sample,
    Scripted,
    ScriptedError,
    StreamFormat,
)
from cuemark.llm.apis.common.billing import Billing, in_openai_usage, tier_of
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import count, has_any, joined, last, last_text, miss_in_words
from cuemark.llm.apis.common.writing import CREATED_S, SIGNATURE, as_text, given, words
from cuemark.llm.apis.openai_chat import OpenAIChat, output_tokens
from cuemark.llm.apis.openai_rules import (
    OPENAI,
    asks_for_12_hours,
    only_warms_the_cache,
    openai_effort,
    openai_request_rules,
    openai_rules,
    openai_settings,
    puts_instructions_last,
)
from cuemark.llm.conversation.layout import (
    Layout,
    Section,
    Steps,
    sections,
    setting,
    template_settings,
    text_paths,
)
from cuemark.llm.conversation.values import Usage
from cuemark.wire.jsonio import dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Breaches, RequestView, Rule
    from cuemark.llm.conversation.messages import Message

_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_SERVER_CALLS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
)
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_MISS_REASONS = {
    "model_changed": "the model changed",
    "prompt_cache_key_changed": "the prompt_cache_key changed",
    "tools_changed": "the tools changed",
    "text_format_changed": "the output format changed",
    "reasoning_effort_changed": "the reasoning effort changed",
    "verbosity_changed": "the verbosity changed",
    "context_compacted": "the history was compacted",
    "input_changed": "earlier input changed",
    "service_tier_changed": "the service tier changed",
    "comparison_response_not_found": "it has no record of the call to compare with",
    "unavailable": "it cannot tell why",
}
_ECHOED: Body = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}
# For each type of item or part: the field that a stream fills, and the name of its events.
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "summary_text": ("text", "reasoning_summary_text"),
}


def _visible(tool: Any) -> Any:
    """What the model sees of a tool until a search loads it."""
    if dig(tool, "type") == "namespace":
        return tool | {"tools": [one for one in objects(tool.get("tools")) if not one.get("defer_loading")]}
    if dig(tool, "defer_loading") is True:
        return {n: tool.get(n) for n in ("type", "name", "description", "server_label", "server_description")}
    return tool


def _items(events: Sequence[Event]) -> list[Event]:
    done = objects(
        [event.get("item") for event in events if event.get("type") == "response.output_item.done"]
    )
    return done or objects(last(event.get("response", event) for event in events).get("output"))


def _has_content(event: Event) -> bool:
    kind = str(event.get("type"))
    if kind.startswith("response.") and kind.endswith(".delta"):
        return bool(event.get("delta"))
    items = objects([event.get("item")]) if kind == "response.output_item.added" else _items([event])
    parts = (part for item in items for part in objects(item.get("content")) + objects(item.get("summary")))
    is_call = any(str(item.get("type")).endswith("_call") for item in items)
    return is_call or has_any(parts, "text", "refusal", "transcript")


def _offered(request: Body, name: str) -> tuple[Body, Any]:
    """The tool of this name and its namespace. A deferred tool that is in none is its own."""
    holders = [request, *objects(request.get("input"))]  # a search's result brings tools too
    tools = [tool for holder in holders for tool in objects(holder.get("tools"))]
    spaces = [tool for tool in tools if tool.get("type") == "namespace"]
    found = [(tool, tool.get("defer_loading") and name) for tool in tools if tool not in spaces]
    found += [(tool, space.get("name")) for space in spaces for tool in objects(space.get("tools"))]
    return next((pair for pair in found if pair[0].get("name") == name), ({}, None))


def _encrypts(answer: Scripted) -> bool:
    """OpenAI does unasked."""
    included = answer.request.get("include")
    is_asked = isinstance(included, list) and "reasoning.encrypted_content" in included
    return is_asked or answer.provider == "openai"


def _written_items(answer: Scripted, status: str) -> Iterator[Body]:
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        sealed = given(encrypted_content=_encrypts(answer) and SIGNATURE)
        yield {"id": f"rs_{answer.id}", "type": "reasoning", "summary": summary, **sealed}
    if answer.text or not answer.tool_calls:
        part: Body = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
        content = [{"type": "refusal", "refusal": answer.refusal} if answer.refusal else part]
        yield {
            "id": f"msg_{answer.id}",
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": content,
        }
    for index, call in enumerate(answer.tool_calls):
        tool, namespace = _offered(answer.request, call.name)
        kind, prefix = (
            ("custom_tool_call", "ctc") if tool.get("type") == "custom" else ("function_call", "fc")
        )
        yield {
            "id": f"{prefix}_{answer.id}_{index}",
            "type": kind,
            "status": status,
            "call_id": call.id,
            "name": call.name,
            **given(namespace=namespace),
            _STREAMED[kind][0]: as_text(call),
        }


def _filling(holder: Body, place: Body) -> Iterator[Event]:
    field, name = _STREAMED[holder["type"]]
    place = place | {key: holder[key] for key in ("logprobs",) if key in holder}
    for word in words(holder[field]):
        yield {"type": f"response.{name}.delta", **place, "delta": word}
    yield {"type": f"response.{name}.done", **place, field: holder[field]}


def _item_events(item: Body, index: int) -> Iterator[Event]:
    place = {"item_id": item["id"], "output_index": index}
    added = {"type": "response.output_item.added", "output_index": index}
    begun = item | {"status": "in_progress"} if "status" in item else item
    if item["type"] in _STREAMED:
        yield added | {"item": begun | {_STREAMED[item["type"]][0]: ""}}
        yield from _filling(item, place)
    else:
        field, name = (
            ("summary", "reasoning_summary_part") if "summary" in item else ("content", "content_part")
        )
        [part], place[f"{field}_index"] = item[field], 0
        yield added | {"item": begun | {field: []}}
        yield {"type": f"response.{name}.added", **place, "part": part | {_STREAMED[part["type"]][0]: ""}}
        yield from _filling(part, place)
        yield {"type": f"response.{name}.done", **place, "part": part}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _call_ids(asked: RequestView, ending: str) -> list[Any]:
    kinds = (f"function_call{ending}", f"custom_tool_call{ending}")
    return [item["call_id"] for _, item in asked.items() if item.get("type") in kinds and item.get("call_id")]


def _outputs_without_call(asked: RequestView) -> Breaches:
    """The server may hold the call, or the request may refer to it by its id alone."""
    refers = (item.get("type") == "item_reference" or item.keys() == {"id"} for _, item in asked.items())
    if asked.is_continued or any(refers):
        return []
    # The call may be of another type, such as a search for tools.
    calls = {str(item.get("call_id")) for _, item in asked.items() if str(item.get("type")).endswith("_call")}
    return ({"id": one} for one in _call_ids(asked, "_output") if str(one) not in calls)


def _calls_without_output(asked: RequestView) -> Breaches:
    outputs = set(map(str, _call_ids(asked, "_output")))
    return ({"id": one} for one in (*asked.open_calls, *_call_ids(asked, "")) if str(one) not in outputs)


def _is_issued_reasoning(item: Body) -> bool:
    return item.get("type") == "reasoning" and bool(item.get("id"))


def _reasoning_alone(asked: RequestView) -> Breaches:
    """Reasoning that the server holds goes with the item that it led to."""
    for at, item in asked.items():
        after = dig(asked.history, at + 1)
        is_alone = after is None or (dig(after, "role") and not dig(after, "id"))
        if _is_issued_reasoning(item) and is_alone and asked.body.get("store") is not False:
            yield {"id": item["id"]}


def _unknown_choice(asked: RequestView) -> Breaches:
    choice, tools = asked.body.get("tool_choice"), objects(asked.body.get("tools"))
    names = [one.get("name") for tool in tools for one in (tool, *objects(tool.get("tools")))]
    if dig(choice, "type") != "function" or (name := dig(choice, "name")) in names:
        return []
    has_more_tools = "prompt" in asked.body or has_any(asked.history, "tools")
    return [] if has_more_tools else [{"name": name}]


class OpenAIResponses(Api):
    name = "openai-responses"
    path = r"/responses(/compact)?$"
    usual_path = "/v1/responses"
    tags = frozenset({"metadata", "safety_identifier"})
    aliases = ("responses",)
    request_id_header = "x-request-id"
    answer_fields: ClassVar[tuple[str, ...]] = ("output",)
    sample = Sample("input", "gpt-4.1", has_system_role=True)
    maker = OpenAIChat.maker
    dialect = Dialect(
        text_types=("input_text", "output_text"),
        remarks=("phase",),
        opaque=("encrypted_content",),
        call_id=("call_id",),
        arguments=("action", "queries", "code", "revised_prompt"),
        app_tools=("custom_tool", "computer", "local_shell", "apply_patch"),
        image_tools=("image_generation",),
        sealed_reasoning=("encrypted_content",),
        reasoning_types=("reasoning",),
        media_addresses=("file_url",),
        uncached_json=(b'"file_url":',),
        output_schema=("text.format",),
        stops=stops(
            end="completed",
            length="max_output_tokens",
            filtered="content_filter",
            pending="queued in_progress",
        ),
    )

    def rules(self) -> Sequence[Rule]:
        from cuemark.llm.apis.common import rules as r

        unsealed = r.any_item(lambda item: _is_issued_reasoning(item) and not item.get("encrypted_content"))
        return [
            r.Rule(
                "result-without-call",
                OPENAI,
                _outputs_without_call,
                "No tool call found for function call output with call_id {id}.",
                param="input",
            ),
            r.Rule(
                "call-without-result",
                OPENAI,
                _calls_without_output,
                "No tool output found for function call {id}.",
                param="input",
            ),
            r.Rule(
                "call-without-result",
                ("deepseek",),
                _calls_without_output,
                "No tool output found for tool call {id}.",
                "invalid_request_error",
            ),
            r.Rule(
                "reasoning-without-its-item",
                OPENAI,
                _reasoning_alone,
                "Item '{id}' of type 'reasoning' was provided without its required following item.",
                param="input",
            ),
            r.Rule(
                "lost-signature",
                OPENAI,
                r.only_if(lambda body: body.get("store") is False, unsealed),
                "Item with id '{id}' not found. Items are not persisted when `store` is set to false. "
                "Try again with `store` set to true, or remove this item from your input.",
                param="input",
                status=404,
                named_only=True,
            ),
            r.Rule(
                "reasoning-status",
                OPENAI,
                r.any_item(lambda item: item.get("type") == "reasoning" and "status" in item),
                "Unknown parameter: 'input[{at}].status'.",
                "unknown_parameter",
                "input[{at}].status",
            ),
            r.Rule(
                "tool-call-id",
                OPENAI,
                r.illegal_id,
                "Invalid 'id': '{id}'. Expected an ID that begins with 'fc'.",
                "invalid_value",
            ),
            r.Rule(
                "tool-choice",
                OPENAI,
                _unknown_choice,
                "Tool choice '{name}' not found in 'tools' parameter.",
                param="tool_choice",
            ),
            *openai_request_rules("", "text.format", ""),
            r.Rule(
                r.OVERFLOW,
                OPENAI,
                r.too_long,
                "Your input exceeds the context window of this model. "
                "Please adjust your input and try again.",
                "context_length_exceeded",
                "input",
            ),
        ]

    def legal_id(self, provider: str) -> str | None:
        return r"fc.*" if provider in OPENAI else None

    def usage(self, events: Sequence[Event]) -> Usage:
        found = last(event.get("usage") or dig(event, "response", "usage") for event in events)
        return Usage(
            count(found, "input_tokens"),
            output_tokens(found, "input_tokens", "output_tokens"),
            count(found, "input_tokens_details", "cached_tokens"),
            count(found, "input_tokens_details", "cache_write_tokens"),
        )

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        answer = last(event.get("response", event) for event in events[-1:])
        tier, found = tier_of(answer.get("service_tier"), request.get("service_tier")), answer.get("usage")
        details = dig(found, "input_tokens_details"), dig(found, "output_tokens_details")
        billing = in_openai_usage(tier, *details)
        return billing._replace(keeps_longer=True) if asks_for_12_hours(request) else billing

    def cache_diagnostics(self, events: Sequence[Event]) -> str | None:
        found = last(dig(event.get("response", event), "prompt_cache_diagnostics") for event in events)
        if not (kind := last_text([found.get("type"), found.get("reason")])) or kind == "cache_hit":
            return None
        return miss_in_words("OpenAI", kind, _MISS_REASONS, count(found, "cache_missed_tokens"))

    def prefix_usage(self, events: Sequence[Event], billed: Usage) -> Usage:
        ran = (
            item.get("type") in _SERVER_CALLS or item.get("execution") == "server" for item in _items(events)
        )
        return Usage() if any(ran) else billed

    def read(self, events: Sequence[Event]) -> Content:
        calls, parts, blocks = [], [], []
        for item in _items(events):
            if item.get("type") in ("function_call", "custom_tool_call"):
                calls.append(
                    (item.get("name"), item.get("arguments", item.get("input")), item.get("call_id"))
                )
            if item.get("type") == "message":
                parts += objects(item.get("content"))
            blocks += objects(item.get("content")) if item.get("type") == "message" else [item]
        deltas = joined(e.get("delta") for e in events if e.get("type") in _TEXT_DELTAS)
        thoughts = (e.get("delta") for e in events if e.get("type") in _REASONING_DELTAS)
        return Content(
            deltas or joined(part.get("text") or part.get("refusal") for part in parts),
            calls,
            blocks or [{"thinking": thought} for thought in thoughts if thought],  # it broke off early
            any(map(_has_content, events)),
        )

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        response = last(event.get("response") for event in events) or last(events)
        details = last([response.get("incomplete_details"), response.get("status_details")])  # or Realtime's
        return last_text([response.get("status"), details.get("reason")])

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("type") in ("response.completed", "response.incomplete", "response.failed")

    def has_failed(self, event: Event) -> bool:
        kind = event.get("type")  # Realtime has one event for every ending
        return kind == "response.failed" or (
            kind == "response.done" and dig(event, "response", "status") == "failed"
        )

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        server_edits = bool(body.get("context_management")) or body.get("truncation") == "auto"
        tools = objects(body.get("tools"))
        searches = any(str(tool.get("type")).startswith("web_search") for tool in tools)
        rules = openai_rules(body, provider, model)._replace(server_edits=server_edits, hidden_input=searches)
        is_last = puts_instructions_last(model) and body.get("input")
        return Layout(
            [
                *(template_settings(body) if provider != "openai" else []),
                *openai_settings(body),
                openai_effort(body, "reasoning.effort", model),
                setting(body, "text.verbosity", "medium"),
                setting(body, "prompt"),
                Section("tools", "tools", list(map(_visible, tools)), sent=tools),
                setting(body, "text.format", {"type": "text"}),
                *sections(body, "uncached" if is_last else "system", "instructions"),
                *sections(body, "history", "input"),
            ],
            rules,
            follows=body.get("previous_response_id"),
            thread=dig(body, "conversation", "id") or body.get("conversation"),
        )

    def is_answer(self, event: Event) -> bool:
        return last([event, event.get("response")]).get("object") == "response"

    def response_id(self, events: Sequence[Event]) -> Any:
        return dig(events, 0, "response", "id") or dig(events, 0, "id")

    def tool_outputs(self, message: Body) -> list[Steps]:
        is_output = str(message.get("type")).endswith("_call_output")
        return text_paths(message.get("output"), "output") if is_output else []

    def generates(self, path: str, model: str, request: Body) -> bool:
        return not path.endswith("/compact") and not only_warms_the_cache(request)

    def write(self, answer: Scripted) -> Body:
        reason = _INCOMPLETE.get(answer.finish)
        status = "incomplete" if reason else "completed"
        return {
            "id": f"resp_{answer.id}",
            "object": "response",
            "created_at": CREATED_S,
            "model": answer.model,
            "status": status,
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            **{name: answer.request.get(name, default) for name, default in _ECHOED.items()},
            "output": list(_written_items(answer, status)),
            "usage": {
                "input_tokens": answer.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": answer.cache_read,
                    "cache_write_tokens": answer.cache_write or 0,
                },
                "output_tokens": answer.output_tokens,
                "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
                "total_tokens": answer.total_tokens,
            },
        }

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        done = self.write(answer)
        begun: Body = done | {
            "status": "in_progress",
            "incomplete_details": None,
            "output": [],
            "usage": None,
        }
        found = [{"type": f"response.{name}", "response": begun} for name in ("created", "in_progress")]
        for index, item in enumerate(done["output"]):
            found += _item_events(item, index)
        found.append({"type": f"response.{done['status']}", "response": done})
        return (event | {"sequence_number": number} for number, event in enumerate(found))

    def stream_format(self, plain_path: str) -> StreamFormat:
        return StreamFormat(name_field="type")

    def write_stream_error(self, error: ScriptedError, stream: BrokenStream) -> list[NamedEvent]:
        found = self.write_error(error)["error"]
        found["code"] = found["code"] or "server_error"
        return [("error", {"type": "error", "error": found, "sequence_number": stream.served})]

    def write_tool(self, name: str, description: str, schema: Body) -> Body:
        return {"type": "function", "name": name, "description": description, "parameters": schema}

    def write_message(self, message: Message) -> list[Body]:
        calls = [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": json.dumps(c.arguments)}
            for c in message.tool_calls
        ]
        results = [
            {"type": "function_call_output", "call_id": r.id, "output": r.text} for r in message.tool_results
        ]
        return [*calls, *results] or [{"role": message.role, "content": message.text}]
