"""Anthropic Messages, also on Vertex."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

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
from cuemark.llm.apis.common.billing import Billing, tier_of
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import (
    RawCall,
    assembled,
    assembled_calls,
    count,
    has_any,
    joined,
    last,
    last_text,
    miss_in_words,
    total,
)
from cuemark.llm.apis.common.writing import SIGNATURE, as_object, as_text, given, words
from cuemark.llm.conversation.layout import (
    CITATIONS,
    HOUR_S,
    MINUTE_S,
    CacheRules,
    Layout,
    Section,
    Steps,
    parts,
    sections,
    setting,
    template_settings,
    text_paths,
)
from cuemark.llm.conversation.values import ToolCall, Usage
from cuemark.wire.jsonio import dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Breaches, RequestView, Rule
    from cuemark.llm.conversation.messages import Message

# The shortest prefix that each model caches. The first match counts; other models take 1,024.
_MINIMUM_TOKENS = (
    (r"(opus|fable|mythos)-5|-5[-.][5-9]\b", 512),
    (r"opus-4[-.][56]\b|haiku-4", 4096),
    (r"opus-4[-.]7\b|haiku|mythos-preview", 2048),
)
_STRIPS_THINKING = r"claude-3|(haiku|sonnet)-4(?![-.][6-9]\b)|opus-4(?![-.][5-9]\b)"
_MEDIUM_EFFORT = r"(opus|haiku)-5[-.]5\b|-5[-.]6\b"
_THINKS_BY_DEFAULT = r"(opus|sonnet|haiku)-[5-9]\b|fable|mythos"
_MISS_REASONS = {
    "model_changed": "the model or its speed changed",
    "system_changed": "the system prompt changed",
    "tools_changed": "the tools changed",
    "messages_changed": "an earlier message changed",
    "previous_message_not_found": "it has no record of the call to compare with",
    "unavailable": "it cannot tell why, as when a parameter such as thinking or tool_choice changed",
}
_ERRORS = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_MAX_MARKERS = 4


class _Claude(NamedTuple):
    """What a model's name says."""

    effort: str
    thinking: Body
    strips_thinking: bool
    minimum_tokens: int


@lru_cache(maxsize=256)
def _claude(model: str) -> _Claude:
    return _Claude(
        "medium" if re.search(_MEDIUM_EFFORT, model) else "high",
        {"type": "adaptive" if re.search(_THINKS_BY_DEFAULT, model) else "disabled"},
        bool(re.search(_STRIPS_THINKING, model)),
        next((tokens for pattern, tokens in _MINIMUM_TOKENS if re.search(pattern, model)), 1024),
    )


def claude_effort(body: Body, path: str, model: str) -> Section:
    return setting(body, path, _claude(model).effort)


def claude_thinking(body: Body, path: str, model: str) -> Section:
    return setting(body, path, _claude(model).thinking)


def claude_rules(body: Body, model: str) -> CacheRules:
    """Claude's rules, through whichever API it is reached."""
    claude, marker, editing = _claude(model), body.get("cache_control"), body.get("context_management")
    is_chosen = editing and any(
        str(edit.get("type")).startswith("clear_thinking") for edit in objects(dig(editing, "edits"))
    )
    return CacheRules(
        markers_only=True,
        auto_marker=bool(marker),
        max_markers=_MAX_MARKERS,
        lookback=20,
        server_edits=bool(editing),
        images_reset=True,
        strips_reasoning=claude.strips_thinking and not is_chosen,
        minimum_tokens=claude.minimum_tokens,
        ttl_s=HOUR_S if marker and dig(marker, "ttl") == "1h" else 5 * MINUTE_S,
        shorter_ttl_s=5 * MINUTE_S,
        longer_ttl_s=HOUR_S,
    )


def _reported(events: Sequence[Event]) -> dict[str, Any]:
    """The usage object. A stream's later counts replace its earlier ones."""
    if len(events) == 1 and "message" not in events[0]:
        return last([events[0].get("usage")])
    found: dict[str, Any] = {}
    for event in events:
        counts = last([dig(event, "message", "usage"), event.get("usage")])
        found |= {name: value for name, value in counts.items() if value is not None}
    return found


def _billed(events: Sequence[Event]) -> list[dict[str, Any]]:
    """The top-level counts leave out those of a compaction."""
    found = _reported(events)
    return [found, *[step for step in objects(found.get("iterations")) if step.get("type") == "compaction"]]


def _summed(*counts: dict[str, Any]) -> Usage:
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    fresh, output, read, write = map(total, *[[count(found, name) for name in names] for found in counts])
    return Usage(total(fresh, read, write), output, read, write)


def _call(piece: Event) -> RawCall:
    if piece.get("type") == "tool_use":
        return piece.get("name"), piece.get("input"), piece.get("id")
    return None, piece.get("partial_json"), None


def _tool_use(call: ToolCall) -> Body:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call)}


def _ending(answer: Scripted) -> Body:
    reason = answer.reason(
        stop="end_turn", length="max_tokens", tool_calls="tool_use", content_filter="refusal"
    )
    details = {"type": "refusal", "category": None, "explanation": answer.refusal or None}
    return {
        "stop_reason": reason,
        "stop_sequence": None,
        "stop_details": details if reason == "refusal" else None,
    }


def _input_usage(answer: Scripted) -> Body:
    return {
        "input_tokens": answer.uncached_tokens,
        "cache_creation_input_tokens": answer.cache_write or 0,
        "cache_read_input_tokens": answer.cache_read,
    }


def _output_usage(answer: Scripted) -> Body:
    details = given(thinking_tokens=answer.reasoning_tokens)
    return {"output_tokens": answer.output_tokens, **given(output_tokens_details=details)}


def _message(answer: Scripted, content: list[Body], output_usage: Body) -> Body:
    lifetimes = {
        "ephemeral_5m_input_tokens": (answer.cache_write or 0) - answer.hour_writes,
        "ephemeral_1h_input_tokens": answer.hour_writes,
    }
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": content,
        **_ending(answer),
        "usage": {**_input_usage(answer), "cache_creation": lifetimes, **output_usage},
    }


def _streamed_blocks(answer: Scripted) -> Iterator[tuple[Body, list[Body]]]:
    """How each block starts, and its deltas."""
    if answer.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": word} for word in words(answer.reasoning)]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if answer.said:
        yield (
            {"type": "text", "text": ""},
            [{"type": "text_delta", "text": word} for word in words(answer.said)],
        )
    for call in answer.tool_calls:
        deltas = [{"type": "input_json_delta", "partial_json": word} for word in words(as_text(call))]
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas


def _tool_ids(message: Body) -> tuple[list[Any], list[Any]]:
    blocks = objects(message.get("content"))
    calls = [block.get("id") for block in blocks if block.get("type") == "tool_use"]
    return calls, [block.get("tool_use_id") for block in blocks if block.get("type") == "tool_result"]


def _too_many_markers(asked: RequestView) -> Breaches:
    if asked.data.count(b'"cache_control"') <= _MAX_MARKERS:
        return []
    blocks = [*objects(asked.body.get("tools")), *objects(asked.body.get("system"))]
    blocks += (block for message in asked.history for block in objects(dig(message, "content")))
    blocks += [inner for block in blocks for inner in objects(block.get("content"))]
    found = sum(bool(block.get("cache_control")) for block in blocks)
    return [{"count": found}] if found > _MAX_MARKERS else []


def _has_budget(request: Body) -> bool:
    return bool(dig(request, "thinking", "type") == "enabled")


class Anthropic(Api):
    name = "anthropic"
    path = r"/v1/messages$|/publishers/anthropic/models/(?P<model>[^/:]+):(?:(?P<stream>streamR)|r)awPredict$"
    usual_path = "/v1/messages"
    tags = frozenset({"metadata"})
    aliases = ("claude", "anthropic-messages")
    answer_fields = ("content",)
    tool_id_prefix = "toolu"
    request_id_header = "request-id"
    overloaded_status = 529
    sample = Sample("messages", "claude-sonnet-4-5")
    maker = ("anthropic", "^claude")
    dialect = Dialect(
        binding_types=("redacted_thinking",),
        stop_reason=("stop_reason",),
        cache_markers=("cache_control",),
        payloads=("input_schema",),
        schema=("input_schema",),
        call_id=("tool_use_id",),
        arguments=("partial_json",),
        result_types=("tool_result",),
        link_types=("web_search_result",),
        reasoning_types=("thinking", "redacted_thinking"),
        media_facts=("media_type",),
        image_json=(b'"type":"image',),
        output_schema=("output_config.format", "output_format"),
        free_choices=({"type": "auto"},),
        stops=stops(
            end="end_turn stop_sequence", tool_calls="tool_use", length="max_tokens", filtered="refusal"
        ),
    )

    def rules(self) -> Sequence[Rule]:
        from cuemark.llm.apis.common import rules as r

        pairs = r.Pairing(_tool_ids, merged=("user", "assistant"), skipped=("system",))
        forces_tool = r.when(lambda body: dig(body, "tool_choice", "type") in ("any", "tool"))
        rules = (
            (
                "result-without-call",
                pairs.result_without_call,
                "messages.{at}: unexpected `tool_use_id` found in `tool_result` blocks: {ids}. Each "
                "`tool_result` block must have a corresponding `tool_use` block in the previous message.",
            ),
            (
                "call-without-result",
                pairs.call_without_result,
                "messages.{at}: `tool_use` ids were found without `tool_result` blocks immediately after: "
                "{ids}. Each `tool_use` block must have a corresponding `tool_result` block in the next "
                "message.",
            ),
            ("tool-call-id", r.illegal_id, "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"),
            (
                "empty-text",
                r.any_part(lambda part: part.get("type") == "text" and part.get("text") == ""),
                "messages: text content blocks must be non-empty",
            ),
            (
                "lost-signature",
                r.any_part(lambda part: part.get("type") == "thinking" and not part.get("signature")),
                "messages.{at}.content.{part}.thinking.signature: Field required",
            ),
            (
                "null-system",
                r.when(lambda body: body.get("system", "") is None),
                "system: Input should be a valid list",
            ),
            (
                "cache-markers",
                _too_many_markers,
                "A maximum of 4 blocks with cache_control may be provided. Found {count}.",
            ),
            (
                "thinking-budget",
                r.only_if(_has_budget, r.outside("thinking.budget_tokens", low=1024)),
                "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024",
            ),
            (
                "thinking-temperature",
                r.only_if(_has_budget, r.outside("temperature", 1, 1)),
                "`temperature` may only be set to 1 when thinking is enabled.",
            ),
            (
                "thinking-top-k",
                r.only_if(_has_budget, r.when(lambda body: body.get("top_k") is not None)),
                "`top_k` must be unset when thinking is enabled.",
            ),
            (
                "thinking-top-p",
                r.only_if(_has_budget, r.outside("top_p", low=0.95)),
                "`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled.",
            ),
            (
                "thinking-forced-tool",
                r.only_if(_has_budget, forces_tool),
                "Thinking may not be enabled when tool_choice forces tool use.",
            ),
            (r.OVERFLOW, r.too_long, "prompt is too long: {tokens} tokens > {window} maximum"),
        )
        # The clouds serve other models through this API too.
        return [
            r.Rule(name, providers, test, message, models=models)
            for providers, models in ((("anthropic",), ""), (("bedrock", "vertex", "azure"), "claude"))
            for name, test, message in rules
        ]

    def legal_id(self, provider: str) -> str | None:
        return r"[a-zA-Z0-9_-]+" if provider in ("anthropic", "bedrock", "vertex") else None

    def plain_endpoint(self, path: str, query: list[tuple[str, str]]) -> tuple[str, list[tuple[str, str]]]:
        # Only older SDKs add `?beta=true`; the `anthropic-beta` header carries the meaning.
        return path.replace(":streamRawPredict", ":rawPredict"), [p for p in query if p != ("beta", "true")]

    def usage(self, events: Sequence[Event]) -> Usage:
        return _summed(*_billed(events))

    def prefix_usage(self, events: Sequence[Event], billed: Usage) -> Usage:
        if steps := objects(_reported(events).get("iterations")):
            return _summed(steps[0])
        blocks = (
            b for event in events for b in objects(event.get("content") or [event.get("content_block")])
        )
        if not any(block.get("type") in ("server_tool_use", "mcp_tool_use") for block in blocks):
            return billed
        # A stream opens with the counts of its first step. A plain answer has only the sums.
        return replace(_summed(last([dig(events, 0, "message", "usage")])), output_tokens=None)

    def hour_writes(self, events: Sequence[Event]) -> int | None:
        return total(
            *(count(found, "cache_creation", "ephemeral_1h_input_tokens") for found in _billed(events))
        )

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        found = _reported(events)  # its priority tier is capacity that is paid for in advance
        is_batch = found.get("service_tier") == "batch"
        tier = "batch" if is_batch else tier_of(found.get("speed"), request.get("speed"))
        return Billing(tier, is_regional=(found.get("inference_geo") or request.get("inference_geo")) == "us")

    def cache_diagnostics(self, events: Sequence[Event]) -> str | None:
        holders = (holder for event in events for holder in (event, event.get("message"), event.get("delta")))
        reason = last(dig(holder, "diagnostics", "cache_miss_reason") for holder in holders)
        if not isinstance(kind := reason.get("type"), str):
            return None
        return miss_in_words("Anthropic", kind, _MISS_REASONS, count(reason, "cache_missed_input_tokens"))

    def read(self, events: Sequence[Event]) -> Content:
        whole = [pair for event in events for pair in enumerate(objects(event.get("content")))]
        streamed = [
            (event.get("index", ...), piece)  # the delta that ends the message has none
            for event in events
            for piece in objects([event.get("content_block"), event.get("delta")])
        ]
        pieces = [piece for _, piece in whole + streamed]
        return Content(
            joined(piece.get("text") for piece in pieces),
            assembled_calls((slot, *_call(piece)) for slot, piece in whole + streamed),
            [block for _, block in whole] or assembled(pair for pair in streamed if pair[0] is not ...),
            has_any(pieces, "text", "thinking", "data", "name"),
        )

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(event.get("stop_reason") or dig(event, "delta", "stop_reason") for event in events)

    def finish_message(self, events: Sequence[Event]) -> str | None:
        return last_text(dig(event.get("delta", event), "stop_details", "explanation") for event in events)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("type") == "message_stop"

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        rules = claude_rules(body, model)
        is_copy = "claude" not in model and provider != "anthropic"
        if is_copy:  # servers that copy the API need no markers
            rules = rules._replace(markers_only=False, minimum_tokens=0, ttl_s=None)
            rules = rules._replace(shorter_ttl_s=None, longer_ttl_s=None)
        return Layout(
            [
                *(template_settings(body) if is_copy else []),
                *sections(body, "tools", "tools"),
                *sections(body, "setting", "speed", "output_config.format", "output_format", CITATIONS),
                *sections(body, "system", "system"),
                claude_thinking(body, "thinking", model),
                claude_effort(body, "output_config.effort", model),
                setting(body, "tool_choice", "auto", {"type": "auto"}),
                *sections(body, "history", "messages"),
            ],
            rules,
            follows=dig(body, "thread", "previous_message_id"),
            held=("tools", "system", CITATIONS),
        )

    def is_answer(self, event: Event) -> bool:
        return event.get("type") == "message_start" or (
            event.get("type") == "message" and "stop_reason" in event
        )

    def response_id(self, events: Sequence[Event]) -> Any:
        return dig(events, 0, "message", "id") or dig(events, 0, "id")

    def tool_outputs(self, message: Body) -> list[Steps]:
        return [
            path
            for index, block in parts(message.get("content"))
            if block.get("type") == "tool_result"
            for path in text_paths(block.get("content"), "content", index, "content")
        ]

    def write(self, answer: Scripted) -> Body:
        content: list[Body] = []
        if answer.reasoning:
            content.append({"type": "thinking", "thinking": answer.reasoning, "signature": SIGNATURE})
        if answer.said:
            content.append({"type": "text", "text": answer.said})
        content += map(_tool_use, answer.tool_calls)
        return _message(answer, content, _output_usage(answer))

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        message, ending = _message(answer, [], {"output_tokens": 0}), _ending(answer)
        yield {"type": "message_start", "message": message | dict.fromkeys(ending)}
        for index, (block, deltas) in enumerate(_streamed_blocks(answer)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": ending,
            "usage": _input_usage(answer) | _output_usage(answer),
        }
        yield {"type": "message_stop"}

    def stream_format(self, plain_path: str) -> StreamFormat:
        return StreamFormat(name_field="type")

    def write_error(self, error: ScriptedError) -> Body:
        kind = _ERRORS.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
        return {"type": "error", "error": {"type": error.code or kind, "message": error.message}}

    def write_stream_error(self, error: ScriptedError, stream: BrokenStream) -> list[NamedEvent]:
        return [("error", self.write_error(error))]

    def write_tool(self, name: str, description: str, schema: Body) -> Body:
        return {"name": name, "description": description, "input_schema": schema}

    def write_message(self, message: Message) -> list[Body]:
        if message.role == "tool":
            results = [
                {"type": "tool_result", "tool_use_id": r.id, "content": r.text} for r in message.tool_results
            ]
            return [{"role": "user", "content": results}]
        return [{"role": message.role, "content": list(map(_tool_use, message.tool_calls)) or message.text}]
