"""LiteLLM's `StandardLoggingPayload`, and the rows of its proxy's spend log.

Both have the request before LiteLLM translated it, so they may lack the markers that it puts in.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from cuemark.llm.apis.openai_responses import OpenAIResponses
from cuemark.llm.conversation.values import Lack, Usage
from cuemark.storage.logs.logged import Json, LogFormat, LoggedCall, document, seconds
from cuemark.storage.logs.shapes import chat_answer, chat_url, no_prompt
from cuemark.wire import jsonio
from cuemark.wire.jsonio import dig

_CHAT = re.compile(r"a?(completion|responses|anthropic_messages)|")  # a failure may have no type
# A call that is given no session gets a random id, or that of its trace.
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_REDACTED = "redacted-by-litellm"
# One fixed word first is much faster to search for than either of two.
_CUT = re.compile(rb"truncated(?:(?<=\(litellm_truncated) skipped|(?<=\[base64_data truncated):)")
_NOT_SETTINGS = ("system", "instructions", "input", "metadata", "litellm_metadata", "secret_fields")


def _object(value: Any) -> Json:
    return found if isinstance(found := document(value), dict) else {}


def _request(row: Json, model: str) -> Json | None:
    """None if the messages were left out, redacted, or cut as a whole."""
    if "model_parameters" in row:
        given, messages = _object(row["model_parameters"]), row.get("messages")
        system = given.get("instructions")  # any other is among the messages
    else:
        given = _object(row.get("proxy_server_request"))
        messages = given.get("messages") or given.get("input")
        system = given.get("system") or given.get("instructions")
    if not isinstance(messages, list) or not messages or dig(messages, -1, "content") == _REDACTED:
        return None
    if system and dig(messages, 0, "content") != system:
        messages = [{"role": "system", "content": system}, *messages]
    settings = {name: value for name, value in given.items() if name not in _NOT_SETTINGS}
    return {**settings, "model": model, "messages": messages}


def _lacks(request: Json, usage: Usage) -> frozenset[Lack]:
    sent = jsonio.dump(request)
    lacks: set[Lack] = {"text"} if _CUT.search(sent) else set()
    was_marked = "claude" in request["model"] and (usage.cache_read or usage.cache_write)
    if was_marked and b'"cache_control"' not in sent:
        lacks.add("markers")
    return frozenset(lacks)


def _answer(row: Json) -> tuple[Json, Usage]:
    response = _object(row.get("response"))
    counts = _object(row.get("metadata")).get("usage_object") or response.get("usage") or {}
    details = counts.get("prompt_tokens_details") or {}
    writes = (
        details.get("cache_write_tokens"),
        details.get("cache_creation_tokens"),
        counts.get("cache_creation_input_tokens"),
    )
    usage = Usage(
        int(row["prompt_tokens"]),
        int(row["completion_tokens"]),
        details.get("cached_tokens"),
        next((count for count in writes if count is not None), None),
    )
    hour_writes = dig(details, "cache_creation_token_details", "ephemeral_1h_input_tokens")
    if "output" in response:
        said = OpenAIResponses().read([response])
        return chat_answer(usage, text=said.text, tool_calls=said.tool_calls, hour_writes=hour_writes), usage
    answer = chat_answer(usage, hour_writes=hour_writes)
    return answer | {"choices": response.get("choices") or answer["choices"]}, usage


def _session(row: Json) -> str:
    if "trace_id" in row and row.get("session_id"):
        return str(row["session_id"])
    given = str(row.get("trace_id") or row.get("session_id") or "")
    return "" if _RANDOM_ID.fullmatch(given) else given


def _status(row: Json) -> int:
    if row.get("status") != "failure":
        return 200
    error = row.get("error_information") or _object(row.get("metadata")).get("error_information")
    code = str(dig(error, "error_code"))
    return int(code) if re.fullmatch(r"[45]\d\d", code) else 500


class LiteLLMLog(LogFormat):
    name = "LiteLLM's logging payloads and spend logs"

    @staticmethod
    def has(row: Json) -> bool:
        return row.keys() >= {"call_type", "startTime", "prompt_tokens"}

    def calls(self, record: Json) -> Iterator[LoggedCall]:
        # `cache_hit` is about LiteLLM's own cache of answers: such a call reached no provider.
        if not _CHAT.fullmatch(record["call_type"]) or record.get("cache_hit") in (True, "True", "true"):
            return
        provider, session = record.get("custom_llm_provider") or "", _session(record)
        model = re.sub(rf"^({re.escape(provider)}/)?((converse|invoke|responses)/)?", "", record["model"])
        request, (answer, usage), status = _request(record, model), _answer(record), _status(record)
        sent_s, deployment = seconds(record["startTime"]), record.get("model_id")
        id = record.get("id") or record.get("request_id")
        yield LoggedCall(
            url=chat_url(provider, model),
            request=request or no_prompt(model, session),
            response=answer if status == 200 else {"error": {"message": "The call failed."}},
            sent_s=sent_s,
            duration_ms=(seconds(record["endTime"]) - sent_s) * 1000 if record.get("endTime") else None,
            status=status,
            id=f"{id} {sent_s:.2f}" if id else "",  # some servers give every answer one id
            session=session,
            headers={"x-litellm-model-id": str(deployment)} if deployment else {},
            lacks=_lacks(request, usage) if request else frozenset({"prompt"}),
        )
