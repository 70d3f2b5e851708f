"""Gemini's Interactions API, also on Vertex. Its first schema had `outputs` where `steps` are now."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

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
from cuemark.llm.apis.common.billing import Billing, in_google_usage, tier_of
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import (
    assembled,
    assembled_calls,
    count,
    has_any,
    joined,
    last,
    last_text,
    total,
)
from cuemark.llm.apis.common.writing import CREATED, SIGNATURE, as_object, as_text, words
from cuemark.llm.apis.gemini import gemini_rules, google_overflow, google_status
from cuemark.llm.conversation.layout import Layout, Section, Steps, parts, sections, text_paths
from cuemark.llm.conversation.values import Usage
from cuemark.wire.jsonio import dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Rule
_ROLES = {"user_input": "user", "model_output": "assistant", "system_input": "system"}
_CONTENT_TYPES = ("text", "image", "audio", "video", "document")


def _states(events: Sequence[Event]) -> Iterator[Any]:
    """A plain answer is the interaction, and some events of a stream carry it."""
    return (event.get("interaction", event) for event in events)


def _reported(events: Sequence[Event]) -> dict[str, Any]:
    return last(dig(state, "usage") for state in _states(events))


def _pieces(events: Sequence[Event]) -> list[tuple[Any, Event]]:
    """The answer's steps, or a stream's pieces of them, each with the index of its step."""
    streamed = [
        (event.get("index"), piece)
        for event in events
        for piece in objects([event.get("step"), event.get("content"), event.get("delta")])
    ]
    whole = last(_states(events))
    steps = objects(whole.get("steps") or whole.get("outputs"))
    # A stored interaction also lists what it was asked.
    asked = max(
        (at for at, step in enumerate(steps) if step.get("type") in ("user_input", "function_result")),
        default=-1,
    )
    return streamed or list(enumerate(steps[asked + 1 :]))


def _blocks(steps: list[Event]) -> list[Event]:
    return [
        block
        for step in steps
        for block in (objects(step.get("content")) if step.get("type") == "model_output" else [step])
    ]


def _as_message(item: Any) -> Any:
    """A step, or a piece of the user's content, as a message with a role."""
    kind = str(dig(item, "type"))
    if kind in _ROLES:
        return item | {"role": _ROLES[kind]}
    if kind in _CONTENT_TYPES:
        return {"role": "user", "content": item}
    return item


def _text(text: str) -> Body:
    return {"type": "text", "text": text}


def _steps(answer: Scripted) -> Iterator[tuple[Body, Body, list[Body]]]:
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


def _started(answer: Scripted) -> Body:
    return {"id": answer.id, "object": "interaction", "model": answer.model, "status": "in_progress"}


def _ended(answer: Scripted) -> Body:
    status = answer.reason(
        stop="completed", length="incomplete", tool_calls="requires_action", content_filter="incomplete"
    )
    usage = {
        "total_input_tokens": answer.input_tokens,
        "total_cached_tokens": answer.cache_read,
        "total_output_tokens": answer.visible_tokens,
        "total_thought_tokens": answer.reasoning_tokens,
        "total_tokens": answer.total_tokens,
    }
    return _started(answer) | {"status": status, "usage": usage, "created": CREATED, "updated": CREATED}


class GeminiInteractions(Api):
    name = "gemini-interactions"
    path = r"/(v1\w*|locations/[\w-]+)/interactions$"
    has_common_path = True
    answer_fields = ("id", "status")
    dialect = Dialect(
        text_types=("user_input", "model_output"),
        call_id=("call_id",),
        result_types=("function_result",),
        reasoning_types=("thought",),
        tool_choice=("generation_config.tool_choice",),
        stops=stops(end="completed", tool_calls="requires_action", length="incomplete"),
    )

    def rules(self) -> Sequence[Rule]:
        return [google_overflow()]

    def usage(self, events: Sequence[Event]) -> Usage:
        found = _reported(events)
        return Usage(
            total(count(found, "total_input_tokens"), count(found, "total_tool_use_tokens")),
            total(count(found, "total_output_tokens"), count(found, "total_thought_tokens")),
            count(found, "total_cached_tokens"),
        )

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        served = last_text(dig(state, "service_tier") for state in _states(events))
        found = _reported(events)
        lists = (found.get(f"{side}_tokens_by_modality") for side in ("input", "cached", "output"))
        return in_google_usage(tier_of(served, request.get("service_tier")), "tokens", *lists)

    def prefix_usage(self, events: Sequence[Event], billed: Usage) -> Usage:
        found = _reported(events)
        sent = count(found, "initial_input_tokens", otherwise=count(found, "total_input_tokens"))
        return billed if sent == billed.input_tokens else Usage(sent)

    def read(self, events: Sequence[Event]) -> Content:
        pieces = _pieces(events)
        steps = [step for _, step in pieces]
        return Content(
            joined(block.get("text") for block in _blocks(steps) if block.get("type") == "text"),
            assembled_calls(
                (slot, p.get("type") == "function_call" and p.get("name"), p.get("arguments"), p.get("id"))
                for slot, p in pieces
            ),
            _blocks(assembled(pieces)),
            has_any(steps, "text", "content", "summary", "name", "arguments", "data"),
        )

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        status = last_text(dig(state, "status") for state in _states(events))
        return None if status in ("in_progress", "queued") else status

    def is_last(self, chunk: bytes, event: Event) -> bool:
        is_end = event.get("event_type") in ("interaction.completed", "interaction.complete")
        return is_end or chunk.rstrip().endswith(b"data: [DONE]")

    def has_failed(self, event: Event) -> bool:
        is_state = str(event.get("object") or event.get("event_type")).startswith("interaction")
        return is_state and dig(event.get("interaction", event), "status") == "failed"

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        given, control = body.get("input"), body.get("cache_control")
        history = list(map(_as_message, given)) if isinstance(given, list) else _as_message(given)
        is_enabled = "off" not in (control, dig(control, "mode"))
        return Layout(
            [
                *sections(body, "setting", "agent", "cached_content"),
                *sections(body, "system", "system_instruction"),
                *sections(body, "tools", "tools"),
                Section("history", "input", history),
            ],
            gemini_rules(model, body.get("cached_content"), enabled=is_enabled),
            follows=body.get("previous_interaction_id"),
        )

    def is_answer(self, event: Event) -> bool:
        return event.get("object") == "interaction" or str(event.get("event_type")).startswith("interaction.")

    def response_id(self, events: Sequence[Event]) -> Any:
        return last_text(dig(state, "id") for state in _states(events))

    def tool_outputs(self, message: Body) -> list[Steps]:
        in_turn = [(("content", index), part) for index, part in parts(message.get("content"))]
        return [
            path
            for where, step in [((), message), *in_turn]
            if step.get("type") == "function_result"
            for path in (
                [(*where, "result")]
                if isinstance(step.get("result"), dict)
                else text_paths(step.get("result"), *where, "result")
            )
        ]

    def write(self, answer: Scripted) -> Body:
        return _ended(answer) | {"steps": [start | rest for start, rest, _ in _steps(answer)]}

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        yield {"event_type": "interaction.created", "interaction": _started(answer)}
        for index, (start, _, deltas) in enumerate(_steps(answer)):
            yield {"event_type": "step.start", "index": index, "step": start}
            yield from ({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas)
            yield {"event_type": "step.stop", "index": index}
        yield {"event_type": "interaction.completed", "interaction": _ended(answer)}

    def stream_format(self, plain_path: str) -> StreamFormat:
        return StreamFormat(name_field="event_type", end=(("done", b"[DONE]"),))

    def write_error(self, error: ScriptedError) -> Body:
        return {"error": {"code": google_status(error).lower(), "message": error.message}}

    def write_stream_error(self, error: ScriptedError, stream: BrokenStream) -> list[NamedEvent]:
        return [("error", self.write_error(error) | {"event_type": "error"})]

    def write_tool(self, name: str, description: str, schema: Body) -> Body:
        return {"type": "function", "name": name, "description": description, "parameters": schema}
