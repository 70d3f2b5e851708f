"""Amazon Bedrock Converse. An event is `{its type: its payload}`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cuemark.llm.apis.anthropic import claude_effort, claude_rules, claude_thinking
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
    assembled,
    assembled_calls,
    count,
    has_any,
    joined,
    last,
    last_text,
    total,
)
from cuemark.llm.apis.common.writing import SIGNATURE, as_object, as_text, words
from cuemark.llm.conversation.layout import (
    CITATIONS,
    MINUTE_S,
    CacheRules,
    Layout,
    Steps,
    parts,
    sections,
    setting,
)
from cuemark.llm.conversation.values import ToolCall, Usage
from cuemark.wire.jsonio import dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Rule
    from cuemark.llm.conversation.messages import Message

_OTHER_MODELS = CacheRules(markers_only=True, max_markers=4, ttl_s=5 * MINUTE_S)
_TOOL_BLOCKS = ("toolUse", "toolResult")
_ERRORS = {
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


def _delta(piece: Event) -> Any:
    """In the shape of its block. A result's delta is the bare list of its content."""
    content = dig(piece, "delta", "toolResult")
    return {"toolResult": {"content": content}} if isinstance(content, list) else piece.get("delta")


def _reported(events: Sequence[Event]) -> Event:
    return last(event.get("usage") or dig(event, "metadata", "usage") for event in events)


def _tool_use(call: ToolCall) -> Body:
    return {"toolUse": {"toolUseId": call.id, "name": call.name, "input": as_object(call)}}


def _reason(answer: Scripted) -> str:
    return answer.reason(
        stop="end_turn", length="max_tokens", tool_calls="tool_use", content_filter="content_filtered"
    )


def _metadata(answer: Scripted) -> Body:
    # Nova's own format, through InvokeModel, has the longer names.
    is_converse = answer.path.endswith(("/converse", "/converse-stream"))
    tokens = "InputTokens" if is_converse else "InputTokenCount"
    usage: Body = {
        "inputTokens": answer.uncached_tokens,
        "outputTokens": answer.output_tokens,
        "totalTokens": answer.total_tokens,
        f"cacheRead{tokens}": answer.cache_read,
        f"cacheWrite{tokens}": answer.cache_write or 0,
    }
    if is_converse and answer.cache_write:
        written = {"1h": answer.hour_writes, "5m": answer.cache_write - answer.hour_writes}
        usage["cacheDetails"] = [{"ttl": ttl, "inputTokens": part} for ttl, part in written.items() if part]
    return {"usage": usage, "metrics": {"latencyMs": 0}}


def _streamed_blocks(answer: Scripted) -> Iterator[tuple[Body | None, list[Body]]]:
    """How each block starts, which only a tool call says, and its deltas."""
    if answer.reasoning:
        pieces = [*({"text": word} for word in words(answer.reasoning)), {"signature": SIGNATURE}]
        yield None, [{"reasoningContent": piece} for piece in pieces]
    if answer.said:
        yield None, [{"text": word} for word in words(answer.said)]
    for call in answer.tool_calls:
        start = {"toolUse": {"toolUseId": call.id, "name": call.name}}
        yield start, [{"toolUse": {"input": word}} for word in words(as_text(call))]


def _exception(error: ScriptedError) -> str:
    usual = "ValidationException" if error.status < 500 else "InternalServerException"
    return error.code or _ERRORS.get(error.status, usual)


def _tool_ids(message: Body) -> tuple[list[Any], list[Any]]:
    """A tool that the server ran has its result in the same message."""
    blocks = objects(message.get("content"))
    calls, results = ([dig(b, name, "toolUseId") for b in blocks if name in b] for name in _TOOL_BLOCKS)
    for_app = [one for one in calls if one not in results]
    return for_app, [] if message.get("role") == "assistant" else results


def _is_unsigned(block: Body) -> bool:
    reasoning = dig(block, "reasoningContent", "reasoningText")
    return bool(reasoning) and not dig(reasoning, "signature")


class Bedrock(Api):
    """What Converse and InvokeModel share: AWS's streams and errors."""

    request_id_header = "x-amzn-requestid"
    maker = ("bedrock", "")

    def rules(self) -> Sequence[Rule]:
        from cuemark.llm.apis.common import rules as r

        return [r.Rule(r.OVERFLOW, ("bedrock",), r.too_long, "Input is too long for requested model.")]

    def has_failed(self, event: Event) -> bool:
        return any(name.endswith("Exception") for name in event)

    def stream_format(self, plain_path: str) -> StreamFormat:
        return StreamFormat("eventstream")

    def write_error(self, error: ScriptedError) -> Body:
        return {"message": error.message}

    def write_error_headers(self, error: ScriptedError) -> list[tuple[str, str]]:
        return [("x-amzn-errortype", _exception(error))]

    def write_stream_error(self, error: ScriptedError, stream: BrokenStream) -> list[NamedEvent]:
        name = _exception(error)
        return [(name[0].lower() + name[1:], self.write_error(error))]


class BedrockConverse(Bedrock):
    name = "bedrock-converse"
    path = r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$"
    usual_path = "/model/{model}/converse"
    tags = frozenset({"requestMetadata"})
    stream_suffix = "-stream"
    aliases = ("bedrock", "converse")
    answer_fields = ("output",)
    sample = Sample("messages", "anthropic.claude-sonnet-4-5")
    dialect = Dialect(
        binding=("reasoningContent.reasoningText.signature", "reasoningContent.redactedContent"),
        stop_reason=("stopReason",),
        cache_markers=("cachePoint",),
        payloads=("inputSchema", "json"),
        opaque=("bytes",),
        definitions=("toolSpec", "systemTool"),
        calls=("toolUse",),
        results=("toolResult",),
        schema=("inputSchema",),
        call_id=("toolUseId",),
        reasoning=("reasoningContent", "reasoningText"),
        image_json=(b'"image":{',),
        output_schema=("outputConfig",),
        tool_choice=("toolConfig.toolChoice",),
        free_choices=({"auto": {}},),
        stops=stops(
            end="end_turn stop_sequence",
            tool_calls="tool_use",
            length="max_tokens",
            filtered="content_filtered guardrail_intervened",
        ),
    )

    def rules(self) -> Sequence[Rule]:
        from cuemark.llm.apis.common import rules as r

        pairs, aws = r.Pairing(_tool_ids, merged=("user", "assistant"), skipped=("system",)), ("bedrock",)
        tools = r.Definitions(
            lambda body: [t.get("toolSpec") for t in objects(dig(body, "toolConfig", "tools"))]
        )
        uses_tools = r.any_part(lambda part: has_any([part], *_TOOL_BLOCKS))
        invalid = (
            "1 validation error detected: Value '{name}' at 'toolConfig.tools.{at}.member.toolSpec.name' "
            "failed to satisfy constraint: Member must "
        )
        return [
            r.Rule(
                "tools-without-config",
                aws,
                r.only_if(lambda body: not body.get("toolConfig"), uses_tools),
                "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
            ),
            r.Rule(
                "result-without-call",
                aws,
                pairs.result_without_call,
                "The number of toolResult blocks at messages.{at}.content exceeds the number of toolUse "
                "blocks of previous turn.",
                models="claude",
            ),
            r.Rule(
                "call-without-result",
                aws,
                pairs.call_without_result,
                "Expected toolResult blocks at messages.{after}.content for the following Ids: {ids}",
                models="claude",
            ),
            r.Rule(
                "lost-signature",
                aws,
                r.any_part(_is_unsigned),
                "The model returned the following errors: "
                "messages.{at}.content.{part}.thinking.signature: Field required",
                models="claude",
            ),
            r.Rule(
                "tool-call-id", aws, r.illegal_id, "Value '{id}' at 'toolUseId' failed to satisfy constraint"
            ),
            r.Rule(
                "tool-name",
                aws,
                tools.illegal_name,
                invalid + "satisfy regular expression pattern: [a-zA-Z0-9_-]+",
            ),
            r.Rule(
                "tool-name-length", aws, tools.name_over(64), invalid + "have length less than or equal to 64"
            ),
            *super().rules(),
        ]

    def legal_id(self, provider: str) -> str | None:
        return r"[a-zA-Z0-9_.:-]{1,64}"

    def normalise(self, body: Body) -> None:
        if dig(body, "toolConfig", "toolChoice") == {"auto": {}}:
            body["toolConfig"] = {
                name: item for name, item in body["toolConfig"].items() if name != "toolChoice"
            }

    def usage(self, events: Sequence[Event]) -> Usage:
        found = _reported(events)
        # Nova's own format, through InvokeModel, has the longer names.
        read = count(found, "cacheReadInputTokens", otherwise=count(found, "cacheReadInputTokenCount"))
        write = count(found, "cacheWriteInputTokens", otherwise=count(found, "cacheWriteInputTokenCount"))
        return Usage(
            total(count(found, "inputTokens"), read, write), count(found, "outputTokens"), read, write
        )

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        holders = (dig(events, -1, "metadata") or dig(events, -1), request)
        latency = last_text(dig(holder, "performanceConfig", "latency") for holder in reversed(holders))
        return Billing(tier_of(latency) or tier_of(*(dig(one, "serviceTier", "type") for one in holders)))

    def hour_writes(self, events: Sequence[Event]) -> int | None:
        hourly = (part for part in objects(_reported(events).get("cacheDetails")) if part.get("ttl") == "1h")
        return total(*(count(part, "inputTokens") for part in hourly))

    def read(self, events: Sequence[Event]) -> Content:
        whole = [pair for e in events for pair in enumerate(objects(dig(e, "output", "message", "content")))]
        deltas = (last([event.get("contentBlockStart"), event.get("contentBlockDelta")]) for event in events)
        streamed = [(d.get("contentBlockIndex"), d.get("start") or _delta(d)) for d in deltas]
        pieces = [*whole, *streamed]
        uses = ((slot, last([dig(piece, "toolUse")])) for slot, piece in pieces)
        return Content(
            joined(dig(piece, "text") for _, piece in pieces),
            assembled_calls((slot, u.get("name"), u.get("input"), u.get("toolUseId")) for slot, u in uses),
            [block for _, block in whole] or assembled(streamed),
            has_any((piece for _, piece in pieces), "text", "reasoningContent", "toolUse"),
        )

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(dig(event.get("messageStop", event), "stopReason") for event in events)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return "metadata" in event

    def has_stopped(self, event: Event) -> bool:
        return "messageStop" in event

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        extra = "additionalModelRequestFields"
        choice = [setting(body, "toolConfig.toolChoice", {"auto": {}})]
        claude = "claude" in model
        return Layout(
            [
                *sections(body, "tools", "toolConfig.tools"),
                *([] if claude else choice),  # Nova's recordings lose the system prompt to it
                *sections(body, "setting", "outputConfig.textFormat", f"{extra}.output_config.format"),
                *sections(body, "setting", CITATIONS),
                *sections(body, "system", "system"),
                claude_thinking(body, f"{extra}.thinking", model),
                claude_effort(body, "outputConfig.effort", model),
                claude_effort(body, f"{extra}.output_config.effort", model),
                *sections(body, "setting", f"{extra}.reasoningConfig", f"{extra}.reasoning_effort"),
                *(choice if claude else []),
                *sections(body, "history", "messages"),
            ],
            claude_rules(last([body.get(extra)]), model) if claude else _OTHER_MODELS,
        )

    def tool_outputs(self, message: Body) -> list[Steps]:
        return [
            ("content", index, "toolResult", "content", inner, name)
            for index, block in parts(message.get("content"))
            for inner, part in parts(dig(block, "toolResult", "content"))
            for name in ("text", "json")
            if name in part
        ]

    def write(self, answer: Scripted) -> Body:
        content: list[Body] = []
        if answer.reasoning:
            content.append(
                {"reasoningContent": {"reasoningText": {"text": answer.reasoning, "signature": SIGNATURE}}}
            )
        if answer.said:
            content.append({"text": answer.said})
        content += map(_tool_use, answer.tool_calls)
        message = {"role": "assistant", "content": content}
        return {"output": {"message": message}, "stopReason": _reason(answer), **_metadata(answer)}

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        yield {"messageStart": {"role": "assistant"}}
        for index, (start, deltas) in enumerate(_streamed_blocks(answer)):
            if start:
                yield {"contentBlockStart": {"contentBlockIndex": index, "start": start}}
            yield from (
                {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}} for delta in deltas
            )
            yield {"contentBlockStop": {"contentBlockIndex": index}}
        yield {"messageStop": {"stopReason": _reason(answer)}}
        yield {"metadata": _metadata(answer)}

    def write_tool(self, name: str, description: str, schema: Body) -> Body:
        return {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema}}}

    def write_message(self, message: Message) -> list[Body]:
        if message.role == "tool":
            results = [
                {"toolResult": {"toolUseId": r.id, "content": [{"text": r.text}]}}
                for r in message.tool_results
            ]
            return [{"role": "user", "content": results}]
        content = list(map(_tool_use, message.tool_calls)) or [{"text": message.text}]
        return [{"role": message.role, "content": content}]
