"""OpenAI Chat Completions, the older Completions, and the many APIs that copy them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from zlib import crc32

from cuemark.errors import CassetteError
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
from cuemark.llm.apis.common.writing import (
    CREATED_S,
    FRAME_MS,
    HEAD_MS,
    as_function,
    as_text,
    asked_count,
    given,
    words,
)
from cuemark.llm.apis.gemini import call_signature, signature_rule
from cuemark.llm.apis.openai_rules import (
    OPENAI,
    only_warms_the_cache,
    openai_effort,
    openai_generation,
    openai_request_rules,
    openai_rules,
    openai_settings,
)
from cuemark.llm.conversation.layout import Layout, Steps, sections, setting, template_settings, text_paths
from cuemark.llm.conversation.values import Usage
from cuemark.wire.jsonio import dig, objects

if TYPE_CHECKING:
    from cuemark.llm.apis.common.rules import Breaches, RequestView, Rule
    from cuemark.llm.conversation.messages import Message

_CONTENT = ("content", "reasoning", "reasoning_content", "refusal", "audio", "tool_calls", "function_call")
_CACHE_READS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")
_ALWAYS_COUNT = ("deepseek", "groq", "mistral", "openrouter")  # in a stream's finishing chunk
_OWN_TYPES = ("groq", "mistral")  # theirs have no `refusal` and no `content_filter`
_DONE = ("", b"[DONE]")


def output_tokens(usage: Body, sent: str, answered: str) -> int | None:
    """Most servers count reasoning within the answer. xAI counts it beside, as its total shows."""
    output, reasoning = count(usage, answered), count(usage, f"{answered}_details", "reasoning_tokens")
    if output is None or not reasoning:
        return output
    whole = count(usage, "total_tokens")
    is_beside = whole == total(count(usage, sent), output, reasoning) if whole else reasoning > output
    return output + reasoning if is_beside else output


def _reported(events: Sequence[Event]) -> Body:
    given = (event.get("usage") or dig(event, "x_groq", "usage") for event in reversed(events))
    return next((usage for usage in given if usage and isinstance(usage, dict)), {})


def _messages(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """The message, or the deltas, of the first choice."""
    for event in events:
        for choice in objects(event.get("choices")):
            if not choice.get("index"):
                found = choice.get("message") or choice.get("delta")
                yield found if found and isinstance(found, dict) else {"content": choice.get("text")}


def _call_pieces(messages: list[Event]) -> Iterator[tuple[Any, Any, Any, Any]]:
    ids: dict[str, Any] = {}  # some servers give every call the same index, and a new id
    for message in messages:
        legacy = [{"function": function} for function in objects([message.get("function_call")])]
        for position, call in enumerate(objects(message.get("tool_calls")) or legacy):
            index = str(call.get("index", position))
            ids[index] = call.get("id") or ids.get(index)
            tool = last([call.get("custom"), call.get("function")])
            yield (index, ids[index]), tool.get("name"), tool.get("arguments", tool.get("input")), ids[index]


def _blocks(messages: list[Event]) -> list[Any]:
    blocks: list[Any] = []
    ran: dict[str, Any] = {}  # Groq sends a tool again once it has its output
    for message in messages:
        thought = message.get("reasoning") or message.get("reasoning_content")
        content = message.get("content")
        blocks += [thought and {"thinking": thought}]
        blocks += content if isinstance(content, list) else [content]
        blocks += [message.get("refusal") and {"refusal": message["refusal"]}]
        blocks += objects(message.get("images"))
        for tool in objects(message.get("executed_tools")):
            ran[str(tool.get("index"))] = {"name": tool.get("type"), **tool, "type": "server_tool_use"}
    sounds = assembled((0, message.get("audio")) for message in messages)
    return [*ran.values(), *blocks, *({"audio": sound} for sound in sounds if sound.get("data"))]


def _is_chat(answer: Scripted) -> bool:
    return "messages" in answer.request or answer.path.endswith("/fim/completions")


def _envelope(answer: Scripted, kind: str) -> Body:
    kind = kind if _is_chat(answer) else "text_completion"
    return {"id": f"chatcmpl-{answer.id}", "object": kind, "created": CREATED_S, "model": answer.model}


def _choice(
    answer: Scripted, index: int, field: str | None, message: Body, finish: str | None = None
) -> Body:
    """`field` is None for the older Completions, which have only text."""
    content = message if field else message.get("content") or ""
    logprobs = {} if answer.provider == "mistral" else {"logprobs": None}
    return {"index": index, field or "text": content, **logprobs, "finish_reason": finish}


def _usage(answer: Scripted) -> Body:
    sent, answered = {"cached_tokens": answer.cache_read}, {"reasoning_tokens": answer.reasoning_tokens}
    usage: Body = {
        "prompt_tokens": answer.input_tokens,
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.total_tokens,
        "prompt_tokens_details": sent,
    }
    if answer.cache_write is not None:
        sent["cache_write_tokens"] = answer.cache_write
    if _is_openais(answer):
        sent["audio_tokens"] = 0
        answered |= {"audio_tokens": 0, "accepted_prediction_tokens": 0, "rejected_prediction_tokens": 0}
    if answer.provider != "mistral":
        usage["completion_tokens_details"] = answered
    if answer.provider == "deepseek":
        usage["prompt_cache_hit_tokens"] = answer.cache_read
        usage["prompt_cache_miss_tokens"] = answer.input_tokens - answer.cache_read
    if answer.provider == "groq":
        reading_s, writing_s = HEAD_MS / 1000, FRAME_MS / 1000 * max(answer.output_tokens, 1)
        usage |= {"queue_time": 0.0, "prompt_time": reading_s, "completion_time": writing_s}
        usage["total_time"] = reading_s + writing_s
    return usage


def _is_openais(answer: Scripted) -> bool:
    """Azure serves other makers' models too."""
    return answer.provider == "openai" or (
        answer.provider == "azure" and bool(openai_generation(answer.model))
    )


def _is_legacy(answer: Scripted) -> bool:
    """Whether the request offers `functions`, which came before `tools`."""
    return bool(answer.request.get("functions")) and not answer.request.get("tools")


def _finish(answer: Scripted) -> str:
    if answer.finish == "content_filter" and answer.provider in _OWN_TYPES:
        return "stop"
    if answer.finish != "tool_calls":
        return answer.finish
    choice = answer.request.get("function_call" if _is_legacy(answer) else "tool_choice")
    is_named = dig(choice, "name") or dig(choice, "function", "name")
    if is_named and openai_generation(answer.model) in ((3, 0), (3, 5), (4, 0)):  # up to GPT-4o
        return "stop"
    return "function_call" if _is_legacy(answer) else "tool_calls"


def _texts(answer: Scripted) -> dict[str, str]:
    """By the field that each is in."""
    if answer.provider in _OWN_TYPES:
        return {"content": answer.said}
    return {"content": answer.text, "refusal": answer.refusal}


def _thought(answer: Scripted, text: str) -> Body:
    """Reasoning as the fields of a message or a delta. OpenAI only counts it."""
    if not text or _is_openais(answer):
        return {}
    if answer.provider == "mistral":
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}
    is_short = answer.provider in ("groq", "openrouter", "cerebras", "ollama")
    return {"reasoning" if is_short else "reasoning_content": text}


def _written_calls(answer: Scripted) -> list[Body]:
    if _is_legacy(answer) and len(answer.tool_calls) > 1:
        raise CassetteError(
            f"{len(answer.tool_calls)} tool calls were scripted in one reply, but a request with "
            "`functions` gets one at a time. Give each its own reply."
        )
    custom = [dig(tool, "custom", "name") for tool in objects(answer.request.get("tools"))]
    calls = []
    for index, call in enumerate(answer.tool_calls):
        written = as_function(call)
        if call.name in custom:
            written = {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": as_text(call)}}
        if answer.provider in ("google", "vertex") and (signature := call_signature(answer, index)):
            written["extra_content"] = {"google": {"thought_signature": signature}}
        calls.append(written)
    return calls


def _calling(answer: Scripted, calls: list[Body]) -> Body:
    """Tool calls, or pieces of them, as the field of a message or a delta."""
    if calls and _is_legacy(answer):
        return {"function_call": calls[0]["function"]}
    return given(tool_calls=calls)


def _pieces(answer: Scripted, call: Body) -> list[Body]:
    if answer.provider in ("groq", "mistral", "google", "vertex"):  # they send a call in one piece
        return [call]
    kind = call["type"]
    field = "input" if kind == "custom" else "arguments"
    return [
        call | {kind: call[kind] | {field: ""}},
        *({kind: {field: word}} for word in words(call[kind][field])),
    ]


def _message(answer: Scripted) -> Body:
    texts = _texts(answer)
    message: Body = {"role": "assistant", **{field: text or None for field, text in texts.items()}}
    if not answer.said and not answer.tool_calls:
        message["content"] = ""
    thought = _thought(answer, answer.reasoning)
    if "content" in thought and answer.said:
        thought["content"].append({"type": "text", "text": answer.said})
    return message | thought | _calling(answer, _written_calls(answer))


def _deltas(answer: Scripted) -> list[Body]:
    deltas: list[Body] = [
        {"role": "assistant", "content": None if answer.tool_calls or answer.refusal else ""}
    ]
    deltas += filter(None, (_thought(answer, word) for word in words(answer.reasoning)))
    for field, text in _texts(answer).items():
        deltas += [{field: word} for word in words(text)]
    for index, call in enumerate(_written_calls(answer)):
        deltas += [_calling(answer, [{"index": index, **piece}]) for piece in _pieces(answer, call)]
    return deltas


def _tool_ids(message: Body) -> tuple[list[Any], list[Any]]:
    results = [message.get("tool_call_id")] if message.get("role") == "tool" else []
    return [call.get("id") for call in objects(message.get("tool_calls"))], results


def _unsigned_calls(asked: RequestView) -> Breaches:
    """At Gemini, in the steps since the user last spoke."""
    for at, message in reversed(asked.items()):
        if message.get("role") == "user":
            return
        first = dig(message, "tool_calls", 0)
        if first and not dig(first, "extra_content", "google", "thought_signature"):
            yield {"name": dig(first, "function", "name"), "position": at + 1}


def _ends_with_an_answer(request: Body) -> bool:
    message = dig(request, "messages", -1)
    return dig(message, "role") == "assistant" and not message.get("prefix")


class OpenAIChat(Api):
    name = "openai-chat"
    path = r"/completions$"
    usual_path = "/v1/chat/completions"
    tags = frozenset({"metadata", "safety_identifier"})
    usage_advice = 'Send stream_options={"include_usage": True} and record again'
    aliases = ("openai", "azure", "deepseek", "groq", "litellm", "mistral", "openrouter")
    answer_fields = ("choices",)
    sample = Sample("messages", "gpt-4.1", has_system_role=True)
    maker = ("openai", r"^(gpt-\d|o\d)")
    dialect = Dialect(
        roles=(("developer", "system"), ("function", "tool")),
        remarks=("prefix",),
        cache_markers=("prompt_cache_breakpoint",),
        opaque=("image_url",),
        definitions=("function", "custom"),
        calls=("function_call", "function", "custom"),
        call_id=("tool_call_id",),
        app_tools=("custom",),
        reasoning=("reasoning", "reasoning_content", "reasoning_text"),
        sealed_reasoning=("reasoning_details", "reasoning_opaque", "thinking_blocks"),
        media=("image_url",),
        media_addresses=("image_url",),
        uncached_json=(b'"image_url":', b'"file_data":', b'"file_id":', b'"input_audio":'),
        output_schema=("response_format",),
        answer_count=("n",),
        answer_form=("modalities", "logprobs"),
        stops=stops(
            end="stop eos eos_token",
            tool_calls="tool_calls function_call",
            length="length",
            filtered="content_filter",
        ),
    )

    def rules(self) -> Sequence[Rule]:
        from cuemark.llm.apis.common import rules as r

        pairs, alike, mistral = r.Pairing(_tool_ids, merged=("tool",)), (*OPENAI, "deepseek"), ("mistral",)
        needed = (
            ("parallel_tool_calls", "tools", "are specified"),
            ("metadata", "store", "is enabled"),
            ("stream_options", "stream", "is enabled"),
        )
        return [
            r.Rule(
                "result-without-call",
                alike,
                pairs.result_without_call,
                "Invalid parameter: messages with role 'tool' must be a response to a preceeding message "
                "with 'tool_calls'.",
                param="messages.[{at}].role",
            ),
            r.Rule(
                "call-without-result",
                alike,
                pairs.call_without_result,
                "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                "'tool_call_id'. The following tool_call_ids did not have response messages: {ids}",
                param="messages.[{after}].role",
            ),
            r.Rule(
                "part-without-type",
                OPENAI,
                r.any_part(lambda part: "type" not in part),
                "Missing required parameter: 'messages[{at}].content[{part}].type'.",
                "missing_required_parameter",
                "messages[{at}].content[{part}].type",
            ),
            r.Rule(
                "tool-call-id",
                OPENAI,
                r.illegal_id,
                "Invalid tool call id '{id}': string too long. "
                "Expected a string with maximum length 40, but got a string with length {length} instead.",
                "string_above_max_length",
            ),
            *openai_request_rules(".function", "response_format", ".json_schema"),
            *(
                r.Rule(
                    f"{field}-without-{other}",
                    OPENAI,
                    r.needs(field, other),
                    f"The '{field}' parameter is only allowed when '{other}' {state}.",
                    param=field,
                )
                for field, other, state in needed
            ),
            r.Rule(
                r.OVERFLOW,
                OPENAI,
                r.too_long,
                "Input tokens exceed the configured limit of {window} tokens. Your messages resulted in "
                "{tokens} tokens. Please reduce the length of the messages.",
                "context_length_exceeded",
                "messages",
            ),
            r.Rule(
                r.OVERFLOW,
                ("deepseek",),
                r.too_long,
                "This model's maximum context length is {window} tokens. However, your messages resulted in "
                "{tokens} tokens. Please reduce the length of the messages.",
            ),
            r.Rule(
                "result-without-call",
                mistral,
                pairs.results_after_no_calls,
                "Unexpected role 'tool' after role 'user'",
            ),
            r.Rule(
                "call-without-result",
                mistral,
                pairs.unequal_counts,
                "Not the same number of function calls and responses",
            ),
            r.Rule(
                "last-role",
                mistral,
                r.when(_ends_with_an_answer),
                "Expected last role User or Tool (or Assistant with prefix True) "
                "for serving but got assistant",
            ),
            r.Rule(
                "tool-call-id",
                mistral,
                r.illegal_id,
                "Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.",
            ),
            r.Rule(
                r.OVERFLOW,
                mistral,
                r.too_long,
                "Prompt contains {tokens} tokens and 0 draft tokens, "
                "too large for model with {window} maximum context length",
            ),
            signature_rule(_unsigned_calls),
            r.Rule("one-choice", ("groq",), r.outside("n", 1, 1), "'n' : number must be at most 1"),
            r.Rule(
                "frequency-penalty",
                ("google",),
                r.when(lambda body: body.get("frequency_penalty") is not None),
                'Invalid JSON payload received. Unknown name "frequency_penalty": Cannot find field.',
            ),
        ]

    def legal_id(self, provider: str) -> str | None:
        return {"openai": r".{1,40}", "azure": r".{1,40}", "mistral": r"[a-zA-Z0-9]{9}"}.get(provider)

    def hour_writes(self, events: Sequence[Event]) -> int | None:
        details = dig(_reported(events), "prompt_tokens_details", "cache_creation_token_details")  # LiteLLM's
        return count(details, "ephemeral_1h_input_tokens")

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        found = _reported(events)
        served = found.get("service_tier") or dig(events, -1, "service_tier")
        tier = tier_of(served, request.get("service_tier"), request.get("speed"))
        details = found.get("prompt_tokens_details"), found.get("completion_tokens_details")
        return in_openai_usage(tier, *details)

    def usage(self, events: Sequence[Event]) -> Usage:
        found = _reported(events)
        elsewhere = next((count(found, name) for name in _CACHE_READS if name in found), None)
        return Usage(
            count(found, "prompt_tokens"),
            output_tokens(found, "prompt_tokens", "completion_tokens"),
            count(found, "prompt_tokens_details", "cached_tokens", otherwise=elsewhere),
            count(found, "prompt_tokens_details", "cache_write_tokens"),
        )

    def prefix_usage(self, events: Sequence[Event], billed: Usage) -> Usage:
        return Usage() if has_any(_messages(events), "executed_tools") else billed  # Groq ran them

    def read(self, events: Sequence[Event]) -> Content:
        messages = list(_messages(events))
        contents = (message.get("content") or message.get("refusal") for message in messages)
        # Mistral's reasoning models answer with a list of parts.
        text = joined(joined(p.get("text") for p in objects(c)) if type(c) is list else c for c in contents)
        return Content(
            text, assembled_calls(_call_pieces(messages)), _blocks(messages), has_any(messages, *_CONTENT)
        )

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        choices = (choice for event in events for choice in objects(event.get("choices")))
        return last_text(choice.get("finish_reason") for choice in choices if not choice.get("index"))

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return chunk.strip() in (b"data: [DONE]", b"data:[DONE]")

    def has_stopped(self, event: Event) -> bool:
        return bool(dig(event, "choices", 0, "finish_reason"))

    def has_failed(self, event: Event) -> bool:
        return any(
            str(choice.get("finish_reason")).lower() == "error" for choice in objects(event.get("choices"))
        )

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        rules = openai_rules(body, provider, model)
        searches = "web_search_options" in body or "-search" in model or model.endswith(":online")
        # A server that runs an open model enforces the format as it samples, and puts nothing in the prompt.
        has_format = rules.minimum_tokens or provider not in ("", "localhost")
        return Layout(
            [
                *(template_settings(body) if provider != "openai" else []),
                *openai_settings(body),
                openai_effort(body, "reasoning_effort", model),
                openai_effort(body, "reasoning.effort", model),
                *sections(body, "setting", "reasoning.enabled", "reasoning.max_tokens", "thinking"),
                setting(body, "verbosity", "medium"),
                *sections(body, "tools", "tools", "functions"),
                *([setting(body, "response_format", {"type": "text"})] if has_format else []),
                *sections(body, "history", "messages", "prompt"),
            ],
            rules._replace(hidden_input=searches),
        )

    def is_answer(self, event: Event) -> bool:
        return any(isinstance(dig(event, "choices", 0, name), dict) for name in ("message", "delta"))

    def tool_outputs(self, message: Body) -> list[Steps]:
        is_output = message.get("role", message.get("type")) in ("tool", "function")  # LangChain says `type`
        return text_paths(message.get("content"), "content") if is_output else []

    def generates(self, path: str, model: str, request: Body) -> bool:
        return not only_warms_the_cache(request)

    def can_call_tools(self, request: Body) -> bool:
        return "messages" in request

    def count_choices(self, request: Body) -> int:
        prompt = request.get("prompt")  # a list of numbers is one prompt, in tokens
        is_several = isinstance(prompt, list) and isinstance(dig(prompt, 0), str | list)
        return asked_count(request.get("n")) * (len(prompt or ()) if is_several else 1)

    def write(self, answer: Scripted) -> Body:
        field, message = "message" if _is_chat(answer) else None, _message(answer)
        indexes = range(self.count_choices(answer.request))
        choices = [_choice(answer, index, field, message, _finish(answer)) for index in indexes]
        return _envelope(answer, "chat.completion") | {"choices": choices, "usage": _usage(answer)}

    def write_headers(self, answer: Scripted) -> list[tuple[str, str]]:
        name = "mistral-correlation-id" if answer.provider == "mistral" else "x-request-id"
        return [(name, f"req_{answer.id}")]

    def write_tool_id(self, provider: str, unique: str) -> str:
        if provider == "mistral":  # it takes back only nine letters and digits
            return f"s{crc32(unique.encode()):08x}"
        return super().write_tool_id(provider, unique)

    def write_stream(self, answer: Scripted) -> Iterator[Event]:
        envelope = _envelope(answer, "chat.completion.chunk")
        field, indexes = "delta" if _is_chat(answer) else None, range(self.count_choices(answer.request))
        for delta in _deltas(answer):
            for index in indexes:
                yield {**envelope, "choices": [_choice(answer, index, field, delta)]}
        usage = given(usage=answer.provider in _ALWAYS_COUNT and _usage(answer))
        if answer.provider == "groq":
            usage["x_groq"] = {"id": f"req_{answer.id}", "usage": usage["usage"]}
        for index in indexes:
            yield {**envelope, "choices": [_choice(answer, index, field, {}, _finish(answer))], **usage}
        if dig(answer.request, "stream_options", "include_usage") and not usage:
            yield envelope | {"choices": [], "usage": _usage(answer)}

    def stream_format(self, plain_path: str) -> StreamFormat:
        return StreamFormat(end=(_DONE,))

    def write_error(self, error: ScriptedError) -> Body:
        usual = super().write_error(error)
        if error.provider == "openrouter":
            return {"error": {"code": error.status, "message": error.message}}
        if error.provider == "mistral":
            kind, code = (
                ("rate_limited", "1300") if error.status == 429 else (usual["error"]["type"], error.code)
            )
            return {"object": "error", "message": error.message, "type": kind, "param": None, "code": code}
        return usual

    def write_stream_error(self, error: ScriptedError, stream: BrokenStream) -> list[NamedEvent]:
        body = self.write_error(error)
        if error.provider not in ("mistral", "openrouter"):
            return [("error" if error.provider == "groq" else "", body)]
        chunk: Body = {
            name: stream.first[name] for name in ("id", "object", "created", "model") if name in stream.first
        }
        chunk["choices"] = [{"index": 0, "delta": {"content": ""}, "finish_reason": "error"}]
        return [("", chunk if error.provider == "mistral" else chunk | body), _DONE]

    def write_message(self, message: Message) -> list[Body]:
        if message.role == "tool":
            return [{"role": "tool", "tool_call_id": r.id, "content": r.text} for r in message.tool_results]
        # With the spaces that an app gets from `json.dumps`.
        spaced = (replace(call, arguments=json.dumps(call.arguments)) for call in message.tool_calls)
        calls = given(tool_calls=list(map(as_function, spaced)))
        return [{"role": message.role, "content": message.text or None, **calls}]
