"""How a call ended for the app: how much of the answer reached it, and what went wrong."""

from __future__ import annotations

from dataclasses import replace

from cuemark.llm.calls import Call, api_of
from cuemark.llm.conversation.values import Stop
from cuemark.llm.generations import answer_of
from cuemark.llm.llm_calls import CallKind
from cuemark.session.replay.embeddings import embedding_api_of
from cuemark.wire import framing
from cuemark.wire.messages import Response
from cuemark.wire.protocols import grpc
from cuemark.wire.text import counted

_ENDINGS = {
    "closed": "The app stopped reading",
    "cancelled": "The app cancelled the call",
    "dropped": "The connection broke",
    "timeout": "The call timed out",
}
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
        if not any(map(api_of(call).has_content, unread)):
            return call
    offsets_ms = response.offsets_ms and response.offsets_ms[:count]
    cut = replace(response, chunks=response.chunks[:count], offsets_ms=offsets_ms, ending=ending or "closed")
    return replace(call, response=cut)


def _providers_error(call: Call) -> str:
    """The status, and the message if it is a provider's. What another service says may be private."""
    response, is_providers = call.response, CallKind.of(call) is not CallKind.OTHER
    if grpc.is_answer(response) and (status := grpc.status_of(response)).code != "OK":
        label, said = f"gRPC status {status.code}", status.details
    elif call.status >= 400:
        label, said = f"Status {call.status}", answer_of(call).error or ""
    elif is_providers and (said := answer_of(call).error or ""):
        label = "The provider sent an error"
    else:
        return ""
    return f"{label}: {said}" if said and is_providers else f"{label}."


def failures_of(call: Call) -> list[str]:
    """What went wrong, a sentence each. `call` comes from `as_seen`."""
    injected, count = call.delivery and call.delivery.fault, len(call.response.chunks)
    failures = [f"Injected: {injected}" if injected else "", _providers_error(call)]
    if injected and injected.startswith("truncate"):
        failures.append(f"The stream ended after {counted(count, 'frame')}, unfinished and with no error.")
    if call.ending == "unreachable":
        failures.append("The connection could not be made.")
    elif call.ending in _ENDINGS and not (call.ending == "closed" and call.response.turn):
        # Not of a WebSocket, which the app may close whenever it likes.
        when = f"after {counted(count, 'frame')}" if count else "before any answer"
        failures.append(f"{_ENDINGS[call.ending]} {when}.")
    return list(filter(None, failures))


def has_failed(call: Call) -> bool:
    """Whether the app got an error, or less than the whole answer."""
    is_harmless = bool(call.delivery and call.delivery.fault.startswith(_HARMLESS_FAULTS))
    return len(failures_of(call)) > is_harmless


def is_pending(call: Call) -> bool:
    return answer_of(call).stop is Stop.PENDING and not has_failed(call)


def wordless_answer(call: Call, has_prompt: bool) -> str:
    """What the app got from a model that gave no text or tool call. `call` comes from `as_seen`."""
    if CallKind.of(call) is not CallKind.MODEL or has_failed(call) or is_pending(call):
        return ""
    size = counted(len(call.response.body), "byte")
    if embedding := embedding_api_of(call):
        return f"The embeddings of {counted(len(embedding.inputs()), 'input')}, in {size}."
    return "It is empty: no text and no tool call." if has_prompt else f"It has {size}, which are not shown."


def early_stop(call: Call) -> str:
    """Why the model stopped, in the provider's words, unless that is known to be a normal end."""
    answer = answer_of(call)
    if not (answer.stop and answer.stop.is_early):
        return ""
    return ". ".join(filter(None, [answer.raw_stop, (answer.stop_message or "").strip()]))
