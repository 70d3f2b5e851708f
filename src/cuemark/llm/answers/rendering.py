"""Scripted answers and injected errors as responses. Each API gives their bodies, and this frames them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cuemark.errors import CassetteError
from cuemark.llm.answers.refusals import Breach, overflow_at
from cuemark.llm.apis.common.base import (
    Api,
    BrokenStream,
    Event,
    NamedEvent,
    Scripted,
    ScriptedError,
    StreamFormat,
    Trouble,
)
from cuemark.llm.apis.common.writing import FRAME_MS, HEAD_MS
from cuemark.llm.apis.registry import api_named
from cuemark.llm.calls import SIMULATED_HOUR_WRITES, SIMULATED_USAGE, Call, api_of
from cuemark.llm.endpoints import OTHER, Endpoint
from cuemark.llm.keys.keys import is_streamed
from cuemark.wire import jsonio
from cuemark.wire.framing import MEDIA_TYPES, events, sse_frame
from cuemark.wire.messages import Framing, Response
from cuemark.wire.protocols import eventstream, grpc

_MESSAGES = {
    "rate_limit": "Rate limit exceeded. Please try again later.",
    "overloaded": "The server is overloaded. Please try again later.",
    "server_error": "The server had an error while processing your request.",
}


def _frames(framing: Framing, newline: bytes, named: Sequence[NamedEvent], served: int = 0) -> list[bytes]:
    """The frames that end a stream, after `served` others."""
    texts = [(name, data if isinstance(data, bytes) else jsonio.dump(data)) for name, data in named]
    if framing == "sse":
        return [sse_frame(text, name, newline) for name, text in texts]
    if framing == "array":
        return [*((b",\r\n" if at else b"[") + text for at, (_, text) in enumerate(texts, served)), b"]"]
    return [text + b"\n" for _, text in texts]


def _stream(form: StreamFormat, written: list[Event]) -> list[bytes]:
    if form.framing == "eventstream":
        pairs = (pair for event in written for pair in event.items())
        return [eventstream.json_message("event", kind, jsonio.dump(payload)) for kind, payload in pairs]
    named = [(event.get(form.name_field, ""), event) for event in written]
    return _frames(form.framing, form.newline, [*named, *form.end])


def _headers(call: Call, answer: Scripted, framing: Framing) -> list[tuple[str, str]]:
    counts = [answer.input_tokens, answer.output_tokens, answer.cache_read, answer.cache_write]
    is_grpc = grpc.is_call(call.request)
    media = MEDIA_TYPES.get(framing, grpc.ONE if is_grpc else "application/json")
    headers = [("content-type", media), (SIMULATED_USAGE, jsonio.dump(counts).decode())]
    if answer.hour_writes:
        headers.append((SIMULATED_HOUR_WRITES, str(answer.hour_writes)))
    if is_grpc:
        headers.append((grpc.STATUS, "OK"))
    return headers + call.endpoint.api.write_headers(answer)


def render(call: Call, answer: Scripted) -> Response:
    api = api_of(call)
    if answer.tool_calls and not api.can_call_tools(answer.request):
        raise CassetteError(
            f"A tool call was scripted, but {call.endpoint.path} cannot call tools: "
            "it only completes text. Script a text, or use `when=` to give this reply to another call."
        )
    framing: Framing
    if is_streamed(call.endpoint, answer.request):
        form = (
            StreamFormat("ndjson") if grpc.is_call(call.request) else api.stream_format(call.endpoint.plain)
        )
        framing, chunks = form.framing, _stream(form, list(api.write_stream(answer)))
        head_ms = HEAD_MS
    else:
        framing, chunks = "whole", [jsonio.dump(api.write(answer))]
        head_ms = HEAD_MS + FRAME_MS * answer.output_tokens
    offsets_ms = [head_ms + FRAME_MS * index for index in range(len(chunks))]
    headers = _headers(call, answer, framing)
    return Response(200, headers, chunks, framing, "complete", offsets_ms, head_ms, offsets_ms[-1])


def _erring_api(endpoint: Endpoint) -> Api:
    """Embeddings and the like are known only by their provider."""
    return (endpoint.api is OTHER and api_named(endpoint.provider)) or endpoint.api


def _error(api: Api, endpoint: Endpoint, trouble: Trouble, message: str | None) -> ScriptedError:
    status = {"rate_limit": 429, "overloaded": api.overloaded_status, "server_error": 500}[trouble]
    return ScriptedError(endpoint.provider, trouble, status, message or _MESSAGES[trouble])


def error_response(
    endpoint: Endpoint,
    trouble: Trouble,
    *,
    status: int | None = None,
    message: str | None = None,
    retry_after_s: float | None = None,
) -> Response:
    api = _erring_api(endpoint)
    error = _error(api, endpoint, trouble, message)
    return _as_response(api, error._replace(status=status or error.status, retry_after_s=retry_after_s))


def bad_request(
    endpoint: Endpoint, message: str, status: int, code: str | None = None, param: str | None = None
) -> Response:
    error = ScriptedError(endpoint.provider, "bad_request", status, message, code=code, param=param)
    return _as_response(_erring_api(endpoint), error)


def breach_response(endpoint: Endpoint, breach: Breach) -> Response:
    return bad_request(endpoint, breach.message, breach.rule.status, breach.rule.code, breach.param)


def overflow_response(endpoint: Endpoint) -> Response:
    return breach_response(endpoint, overflow_at(_erring_api(endpoint), endpoint.provider))


def _as_response(api: Api, error: ScriptedError) -> Response:
    headers = [("content-type", "application/json"), *api.write_error_headers(error)]
    if (retry_after_s := error.retry_after_s) is not None:
        headers.append(("retry-after", str(math.ceil(retry_after_s))))
        if retry_after_s % 1:  # the standard header holds only whole seconds
            headers.append(("retry-after-ms", str(round(retry_after_s * 1000))))
    return Response(error.status, headers, [jsonio.dump(api.write_error(error))])


def error_frames(
    endpoint: Endpoint, stream: Response, served: int, trouble: Trouble, message: str | None = None
) -> list[bytes]:
    """The frames with which `stream` ends if it fails after `served` of its own."""
    is_aws = stream.framing == "eventstream"  # whatever its path and host
    api = (is_aws and api_named("bedrock")) or _erring_api(endpoint)
    broken = BrokenStream(stream.framing, next(iter(events(stream)), {}), served)
    named = api.write_stream_error(_error(api, endpoint, trouble, message), broken)
    if is_aws:
        return [eventstream.json_message("exception", name, jsonio.dump(body)) for name, body in named]
    return _frames(stream.framing, api.stream_format(endpoint.plain).newline, named, served)
