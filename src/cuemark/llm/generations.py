"""A call in the terms of the conversation model."""

from __future__ import annotations

from bisect import bisect_right
from functools import cache, partial
from typing import Any, get_args

from cuemark.llm import prices
from cuemark.llm.apis.registry import stop_of
from cuemark.llm.calls import (
    BATCHED,
    LOGGED,
    PENDING,
    TRANSCRIPT,
    Call,
    api_of,
    content_of,
    hour_writes_of,
    layout_of,
)
from cuemark.llm.conversation.messages import Answer, Generation
from cuemark.llm.conversation.once import once
from cuemark.llm.conversation.prompts import Prompt
from cuemark.llm.conversation.values import Lack, Part, Rates, Stop, ToolCall, Usage
from cuemark.llm.endpoints import OTHER
from cuemark.llm.keys.keys import cache_headers
from cuemark.llm.reading.parts import answer_parts
from cuemark.llm.reading.prompts import PromptReader
from cuemark.real_clock import moment
from cuemark.wire.jsonio import as_text, dig

_DENSEST_BYTES, _ADDED_TOKENS = 2, 800


class _CallAnswer(Answer):
    """Reads each field when it is asked for, since the call may be in flight and most users need few."""

    def __init__(self, call: Call) -> None:
        self._call = call

    @property
    def parts(self) -> list[Part]:
        return answer_parts(content_of(self._call).blocks, self.text, self.tool_calls)

    @property
    def text(self) -> str:
        return self._call.text

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self._call.tool_calls

    @property
    def stop(self) -> Stop | None:
        stop = stop_of(self.raw_stop)
        return Stop.TOOL_CALLS if stop is Stop.END and self.tool_calls else stop  # some have no word for it

    @property
    def raw_stop(self) -> str | None:
        return self._call.finish_reason

    @property
    def stop_message(self) -> str | None:
        return api_of(self._call).finish_message(self._call.events)

    @property
    def usage(self) -> Usage:
        return self._call.usage

    @property
    def prompt_usage(self) -> Usage:
        call = self._call
        return call.usage if call.scripted else api_of(call).prefix_usage(call.events, call.usage)

    @property
    def hour_writes(self) -> int | None:
        return hour_writes_of(self._call)

    @property
    def rates(self) -> Rates | None:
        return prices.rates_of(self._call, self.usage)

    @property
    def began_ms(self) -> float | None:
        response = self._call.response
        return response.offsets_ms[0] if response.offsets_ms else response.end_ms

    @property
    def id(self) -> str | None:
        found = api_of(self._call).response_id(self._call.events)
        return str(found) if found else None

    @property
    def model(self) -> str | None:
        return api_of(self._call).answering_model(self._call.events)

    @property
    def error(self) -> str | None:
        call = self._call
        said = call.status >= 400 and as_text(dig(call.events, -1, "message") or "")
        return api_of(call).error(call.events) or said or None

    @property
    def cache_diagnostics(self) -> str | None:
        return api_of(self._call).cache_diagnostics(self._call.events)

    @property
    def has_ended(self) -> bool:
        return self._call.response is not PENDING

    @property
    def is_ok(self) -> bool:
        return self._call.response.is_ok

    @property
    def is_scripted(self) -> bool:
        return self._call.scripted

    @property
    def turn_link(self) -> str | None:
        turn = self._call.response.turn
        return (turn.link or "") if turn else None


class _LoggedAnswer(_CallAnswer):
    """Its call is over, so what the audit asks for several times is read once."""

    has_ended = True

    @once
    def usage(self) -> Usage:
        usage = super().usage
        is_possible = (usage.cache_read or 0) + (usage.cache_write or 0) <= (usage.input_tokens or 0)
        return usage if is_possible else Usage(usage.input_tokens, usage.output_tokens)

    @once
    def is_ok(self) -> bool:
        return super().is_ok

    @once
    def prompt_usage(self) -> Usage:
        return api_of(self._call).prefix_usage(self._call.events, self.usage)

    @once
    def hour_writes(self) -> int | None:
        return super().hour_writes

    @once
    def rates(self) -> Rates | None:
        return super().rates


def answer_of(call: Call) -> Answer:
    """It follows the call: once a response has ended, the same object tells of that response."""
    return _LoggedAnswer(call) if LOGGED in call.request.headers else _CallAnswer(call)


@cache
def _lacks(listed: str, needs_markers: bool) -> frozenset[Lack]:
    found = frozenset(lack for lack in get_args(Lack) if lack in listed.split())
    return found if needs_markers else found - {"markers"}


def prompt_of(call: Call, reader: PromptReader, body: Any = None) -> Prompt | None:
    """`body` is the request's, if the call does not hold it whole."""
    api = api_of(call)
    if body is None and api is not OTHER:
        body = reader.bodies.parse(call.request.body)
    if not isinstance(body, dict):
        return None
    model = call.endpoint.model_of(body)
    return reader.read(api.layout(body, call.provider, model), model)


def settings_of(call: Call) -> dict[str, Any]:
    """The fields of a request that are not its prompt."""
    layout = layout_of(call)
    hidden = {"model", *(s.path for s in (layout.sections if layout else ()) if s.kind != "setting")}
    # One field may hold both, as Bedrock's does with the tools and the choice of tool.
    rest = {
        name: {inner: item for inner, item in value.items() if f"{name}.{inner}" not in hidden}
        if isinstance(value, dict)
        else value
        for name, value in sorted(api_of(call).request_fields(call.request.json).items())
        if name not in hidden
    }
    return {name: value for name, value in rest.items() if value != {}}


def _is_cut(prompt: Prompt, answer: Answer) -> bool:
    """Whether far more tokens were billed than its text can have, with what a provider adds for tools."""
    if (answer.prompt_usage.input_tokens or 0) <= prompt.offsets[-1] / _DENSEST_BYTES + _ADDED_TOKENS:
        return False
    is_held = prompt.follows or prompt.thread or prompt.rules.reads_stored or prompt.rules.hidden_input
    has_more = any(part.kind in ("media", "thinking") for block in prompt.history for part in block.parts)
    return not (is_held or has_more or prompt.uncached)


def _mark_as_billed(prompt: Prompt, answer: Answer) -> None:
    """A log may lack the markers, or have the request before a gateway added them."""
    usage, offsets = answer.prompt_usage, prompt.offsets
    if not (cached := (usage.cache_read or 0) + (usage.cache_write or 0)):
        return
    after = offsets[-1] * (1 - cached / max(cached, usage.input_tokens or 0))
    at = bisect_right(offsets, offsets[-1] - after)
    nearest = min(reversed(offsets[max(0, at - 1) : at + 1]), key=lambda end: abs(offsets[-1] - end - after))
    last = bisect_right(offsets, nearest) - 1
    ttl_s = prompt.rules.longer_ttl_s if answer.hour_writes else None
    prompt.rules = prompt.rules._replace(lookback=None)
    prompt.mark(dict.fromkeys(filter(None, [min(prompt.head, last), last]), ttl_s or 0))


def generation_of(call: Call, reader: PromptReader, body: Any = None) -> Generation | None:
    """None for a call that carries no prompt, and for a log's failed one, which neither read nor stored.

    Calls that are to be compared must share their `reader`.
    """
    if (prompt := prompt_of(call, reader, body)) is None:
        return None
    answer, logged, sent = answer_of(call), call.request.headers.get(LOGGED), moment(call.recorded_at)
    if logged and not answer.is_ok:
        return None
    if logged and not _lacks(logged, False) - {"settings"} and _is_cut(prompt, answer):
        logged += " text"
    if logged and prompt.rules.markers_only and not prompt.writes:
        _mark_as_billed(prompt, answer)
    return Generation(
        provider=call.provider,
        site=call.endpoint.site,
        api=call.endpoint.api.name,
        tenant=call.tenant,
        sent_s=sent.timestamp() + call.context.delay_ms / 1000 if sent else None,
        headers=partial(cache_headers, call.endpoint, call.request.headers),
        batch=call.response.header(BATCHED),
        transcript=call.request.headers.get(TRANSCRIPT, ""),
        lacks=_lacks(logged, prompt.rules.markers_only) if logged else None,
        prompt=prompt,
        answer=answer,
    )
