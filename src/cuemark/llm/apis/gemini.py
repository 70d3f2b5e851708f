"""Gemini generateContent, also on Vertex."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cuemark.llm.apis.common.base import (
    Api,
    Body,
    Content,
    Event,
    Sample,
    Scripted,
    ScriptedError,
    StreamFormat,
)
from cuemark.llm.apis.common.billing import Billing, in_google_usage, tier_of
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import RawCall, count, has_any, joined, last, last_text, total
from cuemark.llm.apis.common.writing import as_object, asked_count, given, words
from cuemark.llm.conversation.layout import CacheRules, Layout, Steps, parts, sections
from cuemark.llm.conversation.values import Part, Usage
from cuemark.wire.jsonio import as_text, dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Breaches, RequestView, Rule, Test
    from cuemark.llm.conversation.messages import Message

_SIGNATURES = ("thoughtSignature", "thought_signature")
_SIGNS_CALLS = r"gemini-([3-9]|[a-z-]+-latest)"
# "skip_thought_signature_validator", which Google takes for a call that no model of its own made.
_SCRIPTED_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
_GOOGLE = ("google", "vertex")
_ERRORS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def _read_part(part: Body) -> Part | None:
    """The tools that Google runs."""
    if code := part.get("executableCode"):
        return Part("provider call", as_text(dig(code, "code")), "code_execution")
    if ran := part.get("codeExecutionResult"):
        return Part(
            "provider result", as_text(dig(ran, "output") or dig(ran, "outcome") or ""), "code_execution"
        )
    if used := part.get("toolCall"):
        return Part("provider call", as_text(dig(used, "args") or ""), str(dig(used, "toolType")))
    if used := part.get("toolResponse"):
        return Part("provider result", as_text(dig(used, "response") or ""), str(dig(used, "toolType")))
    return None


def usage_metadata(events: Sequence[Event]) -> Body:
    return last(event.get("usageMetadata") for event in events)


def said(parts: list[Event]) -> str:
    return joined(part.get("text") for part in parts if not part.get("thought"))


def function_calls(calls: list[Event]) -> list[RawCall]:
    return [(call["name"], call.get("args"), call.get("id")) for call in calls if "name" in call]


def _with_sources(parts: list[Event], events: Sequence[Event]) -> list[Any]:
    candidates = [dig(event, "candidates", 0) for event in events]
    grounding = last(dig(candidate, "groundingMetadata") for candidate in candidates)
    pages = last(dig(candidate, "urlContextMetadata") for candidate in candidates).get("urlMetadata")
    queries, sources = grounding.get("webSearchQueries"), grounding.get("groundingChunks")
    ran = [at for at, part in enumerate(parts) if isinstance(part.get("toolResponse"), dict)]
    if not ran:
        return [
            (queries or sources) and {"type": "search_call", "queries": queries, "results": sources},
            pages and {"type": "url_context_call", "results": pages},
            *parts,
        ]
    if sources:  # the parts name the tools that ran, and the metadata has what those found
        result = parts[ran[-1]]["toolResponse"]
        found = last([result.get("response")]) | {"sources": sources}
        return [*parts[: ran[-1]], {"toolResponse": result | {"response": found}}, *parts[ran[-1] + 1 :]]
    return parts


def google_status(error: ScriptedError) -> str:
    return error.code or _ERRORS.get(error.status, "INVALID_ARGUMENT" if error.status < 500 else "INTERNAL")


def gemini_rules(model: str, stored: object, *, enabled: bool) -> CacheRules:
    """`stored` is the name of the explicit cache that the request uses, if any."""
    # No minimum is strict: 2.5 Flash has read from prompts of 328 tokens.
    minimum = 1024 if "2.5-flash" in model else 2048 if "gemini-2" in model else 4096
    return CacheRules(minimum_tokens=minimum, enabled=enabled, reads_stored=bool(stored))


def call_signature(answer: Scripted, index: int) -> str | None:
    """Of the calls in one answer, Gemini 3 signs the first."""
    return _SCRIPTED_SIGNATURE if index == 0 and re.search(_SIGNS_CALLS, answer.model) else None


def _written_parts(answer: Scripted, cut: Callable[[str], list[str]]) -> list[Body]:
    parts: list[Body] = [{"text": text, "thought": True} for text in cut(answer.reasoning) if text]
    parts += ({"text": text} for text in cut(answer.said) if text)
    for index, call in enumerate(answer.tool_calls):
        # Vertex AI's messages have no id.
        call_id = given(id="aiplatform" not in answer.path and call.id)
        part = {"functionCall": {"name": call.name, "args": as_object(call), **call_id}}
        parts.append(part | given(thoughtSignature=call_signature(answer, index)))
    return parts or [{"text": ""}]


def _count_choices(request: Body) -> int:
    return asked_count(dig(request, "generationConfig", "candidateCount"))


def _chunk(answer: Scripted, parts: list[Body], *, is_last: bool) -> Body:
    candidate: Body = {"content": {"role": "model", "parts": parts}}
    usage: Body = {"promptTokenCount": answer.input_tokens, "totalTokenCount": answer.input_tokens}
    if is_last:
        candidate["finishReason"] = answer.reason(
            stop="STOP", length="MAX_TOKENS", tool_calls="STOP", content_filter="SAFETY"
        )
        usage["candidatesTokenCount"], usage["totalTokenCount"] = answer.visible_tokens, answer.total_tokens
        usage["cachedContentTokenCount"] = answer.cache_read
        usage |= given(thoughtsTokenCount=answer.reasoning_tokens)
    return {
        "candidates": [candidate | {"index": index} for index in range(_count_choices(answer.request))],
        "usageMetadata": usage,
        "modelVersion": answer.model,
        "responseId": answer.id,
    }


def _tool_ids(content: Body) -> tuple[list[Any], list[Any]]:
    """Calls and results go by their names, since they need no ids."""
    held = objects(content.get("parts"))
    calls = (part.get("functionCall") or part.get("function_call") for part in held)
    results = (part.get("functionResponse") or part.get("function_response") for part in held)
    return [dig(one, "name") for one in calls if one], [dig(one, "name") for one in results if one]


def _unsigned_calls(asked: RequestView) -> Breaches:
    """Only the steps since the user last spoke are checked, and of each only the first call."""
    for at, content in reversed(asked.items()):
        calls, results = _tool_ids(content)
        if content.get("role") != "model" and not results:
            return
        step = [content]  # a stream's pieces may be kept as one content each
        while at >= len(step) and dig(asked.history, at - len(step), "role") == "model":
            step.append(asked.history[at - len(step)])
        held = (part for one in step for part in objects(one.get("parts")))
        call_parts = (part for part in held if has_any([part], *Gemini.dialect.calls))
        if calls and not has_any(call_parts, *_SIGNATURES):
            yield {"name": calls[0], "position": at + 1}


def signature_rule(test: Test) -> Rule:
    from cuemark.llm.apis.common import rules as r

    message = (
        "Function call is missing a thought_signature in functionCall parts. This is required for tools to "
        "work correctly. Additional data, function call `default_api:{name}` , position {position}."
    )
    return r.Rule("lost-signature", _GOOGLE, test, message, models=_SIGNS_CALLS)


def google_overflow() -> Rule:
    from cuemark.llm.apis.common import rules as r

    message = "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."
    return r.Rule(r.OVERFLOW, _GOOGLE, r.too_long, message)


class Gemini(Api):
    name = "gemini"
    path = r"/(?P<model>[^/:]+):(?:(?P<stream>streamG)|g)enerateContent$"
    usual_path = "/v1beta/models/{model}:generateContent"
    tags = frozenset({"labels"})
    aliases = ("google", "vertex")
    answer_fields = ("candidates", "promptFeedback")
    sample = Sample("contents", "gemini-2.5-flash")
    maker = ("google", r"\bgemini-")
    dialect = Dialect(
        history=("contents",),
        binding=_SIGNATURES,
        stop_reason=("finishReason",),
        roles=(("model", "assistant"),),
        parts=("parts",),
        payloads=("args", "parametersJsonSchema", "parameters_json_schema", "response"),
        opaque=_SIGNATURES,
        read_part=(_read_part,),
        definition_lists=("functionDeclarations", "function_declarations"),
        calls=("functionCall", "function_call"),
        results=("functionResponse", "function_response"),
        schema=("parametersJsonSchema", "parameters_json_schema"),
        arguments=("args",),
        output=("response",),
        signatures=_SIGNATURES,
        reasoning_flags=("thought",),
        media=("inlineData", "inline_data", "fileData"),
        media_facts=("mimeType",),
        media_addresses=("fileUri", "file_uri"),
        output_schema=tuple(
            f"generationConfig.response{name}" for name in ("Schema", "JsonSchema", "MimeType", "Modalities")
        ),
        answer_count=("generationConfig.candidateCount",),
        tool_choice=("toolConfig.functionCallingConfig",),
        free_choices=({"mode": "AUTO"},),
        stops=stops(
            end="STOP", length="MAX_TOKENS", filtered="SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII"
        ),
    )

    def rules(self) -> Sequence[Rule]:
        from cuemark.llm.apis.common import rules as r

        pairs = r.Pairing(_tool_ids, merged=("user", "model", "function", "tool"))
        return [
            r.Rule(
                "result-without-call",
                _GOOGLE,
                pairs.results_after_no_calls,
                "Please ensure that function response turn comes immediately after a function call turn.",
            ),
            r.Rule(
                "call-without-result",
                _GOOGLE,
                pairs.unequal_counts,
                "Please ensure that the number of function response parts is equal to the number of "
                "function call parts of the function call turn.",
            ),
            signature_rule(_unsigned_calls),
            google_overflow(),
        ]

    def plain_endpoint(self, path: str, query: list[tuple[str, str]]) -> tuple[str, list[tuple[str, str]]]:
        if not path.endswith(":streamGenerateContent"):
            return path, query
        # SSE is the usual stream, so it is the JSON array that the key must mark.
        rest = [pair for pair in query if pair != ("alt", "sse")]
        path = path.replace(":streamGenerateContent", ":generateContent")
        return path, [*rest, ("alt", "array")] if rest == query else rest

    def model_name(self, given: str) -> str:
        return given.rpartition("/")[2]  # over gRPC it is the name of a resource

    def normalise(self, body: Body) -> None:
        if body.get("toolConfig") == {"functionCallingConfig": {"mode": "AUTO"}} and body.get("tools"):
            del body["toolConfig"]

    def usage(self, events: Sequence[Event]) -> Usage:
        found = usage_metadata(events)
        output = total(count(found, "candidatesTokenCount"), count(found, "thoughtsTokenCount"))
        sent = total(count(found, "promptTokenCount"), count(found, "toolUsePromptTokenCount"))
        return Usage(sent, output, count(found, "cachedContentTokenCount"))

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        found = usage_metadata(events)
        tier = tier_of(found.get("serviceTier"), found.get("trafficType"), request.get("serviceTier"))
        lists = (found.get(f"{side}TokensDetails") for side in ("prompt", "cache", "candidates"))
        return in_google_usage(tier, "tokenCount", *lists)

    def prefix_usage(self, events: Sequence[Event], billed: Usage) -> Usage:
        found = usage_metadata(events)
        return Usage(count(found, "promptTokenCount")) if found.get("toolUsePromptTokenCount") else billed

    def read(self, events: Sequence[Event]) -> Content:
        parts = [
            part
            for event in events
            for candidate in objects(event.get("candidates"))
            if not candidate.get("index")
            for part in objects(dig(candidate, "content", "parts"))
        ]
        return Content(
            said(parts),
            function_calls(objects([part.get("functionCall") for part in parts])),
            _with_sources(parts, events),
            has_any(parts, "text", "functionCall", "inlineData", "executableCode"),
        )

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        return last_text(
            dig(event, "candidates", 0, "finishReason") or dig(event, "promptFeedback", "blockReason")
            for event in events
        )

    def finish_message(self, events: Sequence[Event]) -> str | None:
        feedback = last(event.get("promptFeedback") for event in events)
        if feedback.get("blockReason"):
            return f"The prompt was blocked. {feedback.get('blockReasonMessage') or ''}"
        return last_text(dig(event, "candidates", 0, "finishMessage") for event in events)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return bool(dig(event, "candidates", 0, "finishReason"))

    def has_stopped(self, event: Event) -> bool:
        return bool(dig(event, "promptFeedback", "blockReason"))

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        return Layout(
            [
                *sections(body, "setting", "cachedContent"),
                *sections(body, "system", "systemInstruction", "system_instruction"),
                *sections(body, "tools", "tools"),
                *sections(body, "history", "contents"),
            ],
            gemini_rules(
                model, body.get("cachedContent"), enabled=dig(body, "cacheControl", "mode") != "OFF"
            ),
        )

    def answering_model(self, events: Sequence[Event]) -> str | None:
        return last_text([dig(events, 0, "modelVersion")])

    def is_answer(self, event: Event) -> bool:
        return "candidates" in event and "usageMetadata" in event

    def tool_outputs(self, message: Body) -> list[Steps]:
        return [
            ("parts", index, name, "response")
            for index, part in parts(message.get("parts"))
            for name in self.dialect.results  # on the wire, and in the SDK
            if dig(part, name, "response")
        ]

    def count_choices(self, request: Body) -> int:
        return _count_choices(request)

    def write(self, answer: Scripted) -> Body:
        return _chunk(answer, _written_parts(answer, lambda text: [text]), is_last=True)

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        parts = _written_parts(answer, words)
        return (_chunk(answer, [part], is_last=part is parts[-1]) for part in parts)

    def stream_format(self, plain_path: str) -> StreamFormat:
        return StreamFormat("array" if "alt=array" in plain_path else "sse", newline=b"\r\n")

    def write_error(self, error: ScriptedError) -> Body:
        found = {"code": error.status, "message": error.message, "status": google_status(error)}
        if error.retry_after_s is not None:
            delay = f"{error.retry_after_s:g}s"
            found["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
        return {"error": found}

    def write_tool(self, name: str, description: str, schema: Body) -> Body:
        return {"functionDeclarations": [{"name": name, "description": description, "parameters": schema}]}

    def write_message(self, message: Message) -> list[Body]:
        parts: list[Body] = [
            {"functionCall": {"id": c.id, "name": c.name, "args": c.arguments}} for c in message.tool_calls
        ]
        for result in message.tool_results:
            response = {"id": result.id, "name": result.name, "response": {"output": result.text}}
            parts.append({"functionResponse": response})
        role = "model" if message.role == "assistant" else "user"
        return [{"role": role, "parts": parts or [{"text": message.text}]}]


class GeminiOverGrpc(Gemini):
    path = r"^/google\.[\w.]+\.(Generative|Prediction)Service/(?P<stream>Stream)?GenerateContent$"

    def plain_endpoint(self, path: str, query: list[tuple[str, str]]) -> tuple[str, list[tuple[str, str]]]:
        return path.replace("/StreamGenerateContent", "/GenerateContent"), query
