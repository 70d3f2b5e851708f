"""What came of one call, as the app saw it."""

from __future__ import annotations

from dataclasses import replace

from cuemark.llm import totals
from cuemark.llm.calls import Call, answer_in
from cuemark.llm.llm_calls import CallKind
from cuemark.review.parts import Part, read_all
from cuemark.wire import framing
from cuemark.wire.jsonio import as_text, dig
from cuemark.wire.messages import Response
from cuemark.wire.protocols import grpc
from cuemark.wire.text import counted

_ENDINGS = {
    "closed": "The app stopped reading",
    "cancelled": "The app cancelled the call",
    "dropped": "The connection broke",
    "timeout": "The call timed out",
}
_SAID = ("text", "refusal")
_PENDING = ("queued", "in_progress")
_NORMAL_STOPS = (
    *("stop", "stop_sequence", "stop_criteria_met", "end_turn", "eos", "eos_token"),
    *("complete", "completed", "turncomplete", "finish"),
    *("tool_call", "tool_calls", "tool_use", "function_call", "requires_action"),
)
_HARMLESS_FAULTS = ("rechunk", "stall")  # unless the app gives up


def as_seen(call: Call) -> Call:
    """`call` with only as much of its response as reached the app."""
    delivery, response = call.delivery, call.response
    if delivery is None:
        return call
    count, ending = delivery.frames, delivery.ending
    if count is None:
        return replace(call, response=Response(0, ending=ending)) if ending else call
    if ending is None:
        # An SDK leaves the frames that close a stream unread.
        unread = framing.events(replace(response, chunks=response.chunks[count:]))
        if not any(map(call.api.has_content, unread)):
            return call
    offsets_ms = response.offsets_ms and response.offsets_ms[:count]
    cut = replace(response, chunks=response.chunks[:count], offsets_ms=offsets_ms, ending=ending or "closed")
    return replace(call, response=cut)


def answer_of(call: Call) -> list[Part]:
    """Its text is always `call.text`, and the tool calls for the app come last."""
    text, tools = call.text, call.tool_calls
    names = {"", *(tool.name for tool in tools)}
    parts = read_all(answer_in(call).blocks)
    parts = [part for part in parts if part.kind != "tool call" or part.name not in names]
    if "".join(part.text for part in parts if part.kind in _SAID) != text:
        parts = [part for part in parts if part.kind not in _SAID] + ([Part("text", text)] if text else [])
    ran = {part.id: part.name for part in parts if part.kind == "provider call" and part.id}
    asked = [Part("tool call", as_text(tool.arguments), tool.name, as_text(tool.id or "")) for tool in tools]
    named = [replace(part, name=ran[part.id]) if part.id in ran else part for part in parts]
    return named + [part for part in asked if part.id not in ran]


def _providers_error(call: Call) -> str:
    """With the status. What another service says may be private."""
    response, is_providers = call.response, CallKind.of(call) is not CallKind.OTHER
    if grpc.is_answer(response) and (status := grpc.status_of(response)).code != "OK":
        label, said = f"gRPC status {status.code}", status.details
    elif call.status >= 400:
        label = f"Status {call.status}"
        said = call.api.error(call.events) or as_text(dig(call.events, -1, "message") or "")
    elif said := (is_providers and call.api.error(call.events)) or "":
        label = "The provider sent an error"
    else:
        return ""
    return f"{label}: {said}" if said and is_providers else f"{label}."


def faults_of(call: Call) -> list[str]:
    """What went wrong, a sentence each. `call` comes from `as_seen`."""
    injected, count = call.delivery and call.delivery.fault, len(call.response.chunks)
    faults = [f"Injected: {injected}" if injected else "", _providers_error(call)]
    if call.ending == "unreachable":
        faults.append("The connection could not be made.")
    elif call.ending in _ENDINGS and not (call.ending == "closed" and call.response.turn):
        # Not of a WebSocket, which the app may close whenever it likes.
        when = f"after {counted(count, 'frame')}" if count else "before any answer"
        faults.append(f"{_ENDINGS[call.ending]} {when}.")
    return list(filter(None, faults))


def has_failed(call: Call) -> bool:
    """Whether the app got an error, or less than the whole answer."""
    is_harmless = bool(call.delivery and call.delivery.fault.startswith(_HARMLESS_FAULTS))
    return len(faults_of(call)) > is_harmless


def is_pending(call: Call) -> bool:
    return totals.is_pending(call) and not has_failed(call)


def early_stop(call: Call) -> str:
    """Why the model stopped, in the provider's words, unless that is known to be a normal end."""
    reason = call.finish_reason or ""
    if reason.lower().removeprefix("reason_") in ("", *_PENDING, *_NORMAL_STOPS):  # the prefix is xAI's
        return ""
    message = call.api.finish_message(call.events)
    return f"{reason}. {message.strip()}" if message else reason
