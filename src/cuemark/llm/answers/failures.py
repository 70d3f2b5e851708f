"""Telling a good answer from a failure.

A good answer has a status below 400, arrives whole and reports no error. A model's answer also has its
API's shape, and its stream reaches the last event. All else is a failure, whatever its status says.
"""

from __future__ import annotations

from dataclasses import dataclass

from cuemark.llm import llm_calls
from cuemark.llm.apis.common.base import Event
from cuemark.llm.apis.registry import APIS
from cuemark.llm.calls import Call, api_of
from cuemark.llm.endpoints import OTHER
from cuemark.llm.keys import bad_logins
from cuemark.wire.jsonio import dig, objects
from cuemark.wire.protocols import grpc
from cuemark.wire.protocols.websocket import Close

# A body that reports an error has one of these, once it is in lower case.
_ERROR_SIGNS = (b'"error', b'failed"', b'exception"', b"event: error", b"event:error")
_GOOD_CLOSES = (1000, 1001, 1005)
_NOT_THE_REQUESTS_FAULT = (401, 402, 403, 407, 408, 429)


@dataclass(frozen=True, slots=True)
class Failure:
    """`is_outage` says that the provider or the API key is at fault. Other failures may be expected."""

    what: str  # completes "a call to the provider ..."
    is_outage: bool


def _reports_error(event: Event) -> bool:
    kind = event.get("type") or event.get("object") or event.get("event_type")
    is_plain = bool(event.get("error") or event.get("errors")) or kind == "error"
    return is_plain or any(api.has_failed(event) for api in APIS)  # a gateway may pass on another API's


def _has_error_event(call: Call) -> bool:
    if call.response.framing != "eventstream":  # most answers need not be parsed
        body = call.response.body.lower()
        if not any(word in body for word in _ERROR_SIGNS):
            return False
    inner = objects([dig(event, "chunk", "bytes") for event in call.events])  # InvokeModel wraps the model's
    return any(map(_reports_error, (*call.events, *inner))) or any(
        chunk.startswith((b"event: error", b"event:error")) for chunk in call.response.chunks
    )


def _is_page(call: Call) -> bool:
    start = b"".join(call.response.chunks[:2])[:256].lstrip().lower()
    is_labelled = "html" in call.response.header("content-type") and not call.events
    return is_labelled or start.startswith((b"<!doctype html", b"<html"))


def _has_last_event(call: Call) -> bool:
    api = api_of(call)
    return any(api.is_last(chunk, {}) for chunk in call.response.chunks[-2:]) or any(
        api.is_last(b"", event) or any(other.has_stopped(event) for other in APIS)
        for event in reversed(call.events)
    )


def _shape_failure(call: Call) -> Failure | None:
    if call.endpoint.api is OTHER or call.ending == "closed" or call.request.method != "POST":
        return None
    if call.response.framing not in ("whole", "raw"):
        return None if _has_last_event(call) else Failure("ended before its last event", False)
    fields = api_of(call).answer_fields
    has_answer = not fields or any(event.get(name) is not None for event in call.events for name in fields)
    return None if has_answer and call.response.chunks else Failure("got a body with no answer in it", False)


def failure_of(call: Call) -> Failure | None:
    """None for a good answer. That includes a stream which the app chose to leave."""
    response, status = call.response, call.status
    if status >= 400:
        is_refusal = status == 402 or bad_logins.is_refusal(response)
        is_outage = is_refusal or status >= 500 or status in _NOT_THE_REQUESTS_FAULT
        return Failure(f"{'was refused' if is_refusal else 'failed'} with status {status}", is_outage)
    if (code := response.header(grpc.STATUS)) not in ("", "OK"):
        meaning = grpc.HTTP_STATUSES.get(code, 500)
        return Failure(f"ended with {code}", meaning >= 500 or meaning in _NOT_THE_REQUESTS_FAULT)
    if response.is_broken:
        return Failure(f"failed ({response.ending})", True)
    is_llm = llm_calls.has_model_content(call.request, call.endpoint)
    if _has_error_event(call):
        return Failure(f"reported an error under status {status}", is_llm)
    close = Close.of(response) if response.turn else None
    if close and close.code not in _GOOD_CLOSES and not _has_last_event(call):
        return Failure(f"was closed with code {close.code}", is_llm)
    if not status or response.ending == "cancelled":
        return Failure("was given up before its answer came", False)
    if status >= 300:  # 307 and 308 repeat the request elsewhere; the others lead to a page
        is_turned_away = is_llm and call.request.method == "POST" and status < 307
        return Failure(f"was redirected with status {status}", True) if is_turned_away else None
    if _is_page(call):
        return Failure("got an HTML page", is_llm)
    return _shape_failure(call)
