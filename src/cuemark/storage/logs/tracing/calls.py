"""A call from what a tracer kept of it: the bodies themselves where it has them, or else made-up ones."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from cuemark.llm.apis.common.writing import given
from cuemark.llm.apis.registry import APIS
from cuemark.llm.conversation.values import Lack, tool_calls_in
from cuemark.llm.reading.blocks import message_blocks
from cuemark.llm.reading.parts import block_parts
from cuemark.storage.logs.logged import Json, LoggedCall
from cuemark.storage.logs.shapes import chat_answer, chat_url, no_prompt, url_of
from cuemark.storage.logs.tracing.counts import Counts, usage_of
from cuemark.storage.logs.tracing.messages import chat_messages
from cuemark.wire.jsonio import dig, objects

_SDK_OPTIONS = ("extra_headers", "extra_query", "extra_body", "model_kwargs", "timeout", "stream")
# The fields of a request that a Responses answer repeats, and that bear on the cache.
_REPEATED = (
    "instructions",
    "tools",
    "previous_response_id",
    "conversation",
    "prompt_cache_key",
    "reasoning",
    "text",
)
_STATUS = re.compile(r"Error code: ([45]\d\d)")  # as the SDKs of OpenAI and Anthropic begin a message


def is_request(value: Any) -> bool:
    """Whether it is all that an SDK's method was given."""
    return isinstance(value, dict) and "model" in value and bool(value.get("messages") or value.get("input"))


def _body(arguments: Json) -> Json:
    fields = {**arguments, **(arguments.get("model_kwargs") or {}), **(arguments.get("extra_body") or {})}
    return {name: value for name, value in fields.items() if value is not None and name not in _SDK_OPTIONS}


def _chat_request(body: Json) -> Json | None:
    history = body.get("messages") or body.get("input")
    if not history or body.get("previous_response_id") or body.get("conversation"):
        return None
    system = body.get("system") or body.get("instructions")
    opening = [{"role": "system", "content": system}] if system else []
    rest = {name: value for name, value in body.items() if name not in ("system", "instructions", "input")}
    return rest | {"messages": opening + chat_messages(history if isinstance(history, list) else [history])}


def _chat_answer(output: Any, counts: Counts, finish: str | None) -> Json:
    """`output` is an API's answer, or its messages, or its text."""
    if isinstance(output, dict) and (api := next((api for api in APIS if api.is_answer(output)), None)):
        content = api.read([output])
        text, calls, finish = content.text, content.tool_calls, api.finish_reason([output])
    else:
        messages = chat_messages(filter(None, output if isinstance(output, list) else [output]))
        blocks = (block for message in messages for block in message_blocks(message))
        parts = [part for block in blocks for part in block_parts("assistant", block.value)]
        text, calls = "".join(part.text for part in parts if part.kind == "text"), tool_calls_in(parts)
    finish = {"tool_call": "tool_calls"}.get(finish or "", finish) or ("tool_calls" if calls else "stop")
    usage, hour_writes = usage_of(counts), counts.get("hour")
    return chat_answer(usage, text=text, tool_calls=calls, finish=finish, hour_writes=hour_writes)


def _uses_tools(messages: Any) -> bool:
    return any(message.get("tool_calls") or message.get("role") == "tool" for message in objects(messages))


@dataclass(slots=True, kw_only=True)
class Traced:
    """`arguments` are a request's fields, and are None if the prompt is lost."""

    id: str
    provider: str
    model: str
    arguments: Json | None
    output: Any
    counts: Counts
    lacks: set[Lack]
    start_s: float
    end_s: float | None
    session: str = ""
    answer_id: str = ""  # the provider's. Some give every answer the same
    finish: str | None = None
    error: str | None = None

    def logged(self) -> LoggedCall:
        url, request, response = self._own_bodies() or self._made_up_bodies()
        status = 200
        if self.error is not None:
            status = int(found[1]) if (found := _STATUS.search(self.error)) else 500
            response = {"error": {"message": "The log says that this call failed."}}
        headers = dig(self.arguments, "extra_headers") or {}
        return LoggedCall(
            url=url,
            request=request,
            response=response,
            sent_s=self.start_s,
            duration_ms=None if self.end_s is None else max(0, self.end_s - self.start_s) * 1000,
            status=status,
            id=self.id,
            session=self.session,
            headers={name.lower(): value for name, value in headers.items() if isinstance(value, str)},
            lacks=frozenset(self.lacks),
        )

    def _own_bodies(self) -> tuple[str, Json, Json] | None:
        if not self.arguments or not dig(self.output, "usage"):
            return None
        body, is_responses = _body(self.arguments), self.output.get("object") == "response"
        if is_responses and not is_request(body):
            history = body.get("input") or chat_messages(body.get("messages") or [])
            body = given(
                model=self.model, input=history, **{name: self.output.get(name) for name in _REPEATED}
            )
            if dig(history, 0, "role") == "system" and dig(history, 0, "content") == body.get("instructions"):
                body.pop("instructions", None)
        is_known = is_responses or self.output.get("type") == "message" or "choices" in self.output
        if is_known and is_request(body) and ("input" in body) == is_responses:
            return url_of(self.provider, self.model, self.output), body, self.output
        return None

    def _made_up_bodies(self) -> tuple[str, Json, Json]:
        answer = _chat_answer(self.output, self.counts, self.finish)
        answer["model"] = self.model
        if request := _chat_request(_body(self.arguments or {})):
            request.setdefault("model", self.model)
            uses_tools = _uses_tools([answer["choices"][0]["message"], *request["messages"]])
            if uses_tools and not (request.get("tools") or request.get("functions")):
                self.lacks.add("tools")
        else:
            request, self.lacks = no_prompt(self.model, self.session), {"prompt"}
        return chat_url(self.provider, self.model), request, answer
