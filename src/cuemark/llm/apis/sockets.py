"""The APIs that are spoken over a WebSocket. The body of a turn lists the client's messages in `send`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, ClassVar

from cuemark.llm.apis.common.base import Api, Body, Content, Event
from cuemark.llm.apis.common.billing import Billing, in_google_usage, in_openai_usage
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import count, has_any, joined, last, total
from cuemark.llm.apis.gemini import Gemini, function_calls, said, usage_metadata
from cuemark.llm.apis.openai_responses import OpenAIResponses
from cuemark.llm.apis.openai_rules import openai_rules
from cuemark.llm.conversation.layout import CacheRules, Layout, Section, sections
from cuemark.llm.conversation.values import Usage
from cuemark.wire.jsonio import dig, objects


def _asked(body: Body) -> Body:
    return last(one for one in objects(body.get("send")) if one.get("type") == "response.create")


class SocketApi(Api):
    is_socket = True
    # Ids that a client may make up for a message. They do not count, and the server repeats them.
    echoed: ClassVar[tuple[str, ...]] = ()
    # The field by which events name their request, where each message is a turn and turns overlap.
    lane: ClassVar[str] = ""
    has_error_events: ClassVar[bool] = True  # without them, it says what went wrong only as it closes

    def normalise(self, body: Body) -> None:
        left_out = {*self.echoed, *self.tags}
        if isinstance(sent := body.get("send"), list):
            body["send"] = [
                {name: v for name, v in one.items() if name not in left_out} if type(one) is dict else one
                for one in sent
            ]

    def request_fields(self, body: Body) -> Body:
        envelope = ("send", "after", "type", "event_id")  # the first two are cuemark's own
        return {name: value for name, value in (body | _asked(body)).items() if name not in envelope}

    def is_first(self, event: Event) -> bool:
        """Whether the model's answer has begun with this event."""
        return event.get("type") == "response.created"


def _held_by_the_server(body: Body, added: list[Any], rules: CacheRules) -> Layout:
    head = [*sections(body, "tools", "tools"), *sections(body, "system", "instructions")]
    return Layout([*head, Section("history", "send", added)], rules, follows=body.get("after"))


class ResponsesSocket(SocketApi, OpenAIResponses):
    path = r"/responses$"
    echoed = ("event_id", "stream_id")
    lane = "stream_id"

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return super().is_last(chunk, event) or event.get("type") == "error"

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        asked = _asked(body)
        return super().layout(asked, provider, model) if asked else None


class Realtime(SocketApi, OpenAIResponses):
    name = "openai-realtime"
    path = r"/realtime$"
    tags = frozenset()
    answer_fields = ()
    echoed = ("event_id",)

    def _reported(self, events: Sequence[Event]) -> Any:
        done = last(event for event in events if self.is_last(b"", event))
        return dig(done, "response", "usage") or done.get("usage")

    def usage(self, events: Sequence[Event]) -> Usage:
        found = self._reported(events)
        cached = count(found, "input_token_details", "cached_tokens")
        return Usage(count(found, "input_tokens"), count(found, "output_tokens"), cached)

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        found = self._reported(events)
        return in_openai_usage("", dig(found, "input_token_details"), dig(found, "output_token_details"))

    def read(self, events: Sequence[Event]) -> Content:
        delta = re.compile(r"response\.(output_)?(text|audio_transcript)\.delta")
        output = objects(last(event.get("response") for event in events).get("output"))
        parts = (part for item in output for part in objects(item.get("content")))
        deltas = joined(e.get("delta") for e in events if delta.fullmatch(str(e.get("type"))))
        text = deltas or joined(part.get("text") or part.get("transcript") for part in parts)
        return super().read(events)._replace(text=text)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return event.get("type") == "response.done"

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        items = [one.get("item") for one in objects(body.get("send")) if "item" in one]
        return _held_by_the_server(body, items, openai_rules(body, provider, model))


class GeminiLive(SocketApi):
    name = "gemini-live"
    path = r"[./]BidiGenerateContent(Constrained)?$"
    has_error_events = False
    dialect = Dialect(stops=stops(end="turnComplete"))

    def usage(self, events: Sequence[Event]) -> Usage:
        found = usage_metadata(events)
        answer = count(found, "responseTokenCount", otherwise=count(found, "candidatesTokenCount"))
        output = total(answer, count(found, "thoughtsTokenCount"))
        return Usage(count(found, "promptTokenCount"), output, count(found, "cachedContentTokenCount"))

    def billing(self, events: Sequence[Event], request: Body) -> Billing:
        found = usage_metadata(events)
        answered = found.get("responseTokensDetails") or found.get("candidatesTokensDetails")
        lists = found.get("promptTokensDetails"), found.get("cacheTokensDetails"), answered
        return in_google_usage("", "tokenCount", *lists)

    def read(self, events: Sequence[Event]) -> Content:
        contents = objects([event.get("serverContent") for event in events])
        parts = [part for content in contents for part in objects(dig(content, "modelTurn", "parts"))]
        calls = [call for event in events for call in objects(dig(event, "toolCall", "functionCalls"))]
        text = said(parts) or joined(dig(content, "outputTranscription", "text") for content in contents)
        return Content(text, function_calls(calls), parts, any(map(self.is_first, events)))

    def is_first(self, event: Event) -> bool:
        content: Any = event.get("serverContent")
        is_said = isinstance(content, dict) and ("modelTurn" in content or "outputTranscription" in content)
        return is_said or "toolCall" in event

    def finish_reason(self, events: Sequence[Event]) -> str | None:
        contents = [event.get("serverContent") for event in events]
        return next((name for name in ("interrupted", "turnComplete") if has_any(contents, name)), None)

    def is_last(self, chunk: bytes, event: Event) -> bool:
        return "toolCall" in event or bool(dig(event, "serverContent", "turnComplete"))

    def layout(self, body: Body, provider: str, model: str) -> Layout | None:
        sent = [one.get("clientContent") or one.get("client_content") for one in objects(body.get("send"))]
        added = [turn for content in sent for turn in objects(dig(content, "turns"))]
        return _held_by_the_server(body, added, CacheRules(enabled=False))

    def write_tool(self, name: str, description: str, schema: Body) -> Body:
        return Gemini().write_tool(name, description, schema)


SOCKET_APIS = (ResponsesSocket(), Realtime(), GeminiLive())
