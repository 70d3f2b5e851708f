"""Errors as each API puts them on the wire: as a response, and as an event inside a stream."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from cuemark.llm.endpoints import Endpoint
from cuemark.wire import framing, jsonio
from cuemark.wire.messages import Framing, Response
from cuemark.wire.protocols import eventstream

Trouble = Literal["rate_limit", "overloaded", "server_error"]

_MESSAGES = {
    "rate_limit": "Rate limit exceeded. Please try again later.",
    "overloaded": "The server is overloaded. Please try again later.",
    "server_error": "The server had an error while processing your request.",
}
_STATUSES = {"rate_limit": 429, "overloaded": 503, "server_error": 500}
_OPENAI = {  # type and code
    "rate_limit": ("requests", "rate_limit_exceeded"),
    "overloaded": ("service_unavailable_error", "server_is_overloaded"),
    "server_error": ("server_error", None),
}
_ANTHROPIC = {429: "rate_limit_error", 504: "timeout_error", 529: "overloaded_error"}
_GOOGLE = {429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE", 504: "DEADLINE_EXCEEDED"}
_AWS = {429: "ThrottlingException", 503: "ServiceUnavailableException"}
_ID = "00000000-0000-0000-0000-000000000000"


def _family(endpoint: Endpoint) -> str:
    """Whose errors these are. Embeddings and the like are known only by their provider."""
    api = endpoint.api.name
    if api == "other":
        return {"google": "gemini", "vertex": "gemini"}.get(endpoint.provider, endpoint.provider)
    if api == "openai-chat" and endpoint.provider in ("groq", "mistral", "openrouter"):
        return endpoint.provider
    return "bedrock" if api.startswith("bedrock") else api


def _status(family: str, trouble: Trouble) -> int:
    return 529 if (family, trouble) == ("anthropic", "overloaded") else _STATUSES[trouble]


def _aws_name(status: int) -> str:
    return _AWS.get(status, "InternalServerException")


def _body(family: str, trouble: Trouble, status: int, message: str) -> dict[str, Any]:
    kind, code = _OPENAI[trouble]
    match family:
        case "anthropic":
            return {
                "type": "error",
                "error": {"type": _ANTHROPIC.get(status, "api_error"), "message": message},
            }
        case "gemini":
            return {"error": {"code": status, "message": message, "status": _GOOGLE.get(status, "INTERNAL")}}
        case "gemini-interactions":
            return {"error": {"code": _GOOGLE.get(status, "INTERNAL").lower(), "message": message}}
        case "bedrock":
            return {"message": message}
        case "cohere":
            return {"id": _ID, "message": message}
        case "ollama":
            return {"error": message}
        case "openrouter":
            return {"error": {"code": status, "message": message}}
        case "mistral":
            kind, code = ("rate_limited", "1300") if status == 429 else (kind, None)
            return {"object": "error", "message": message, "type": kind, "param": None, "code": code}
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def response(
    endpoint: Endpoint,
    trouble: Trouble,
    *,
    status: int | None = None,
    message: str | None = None,
    retry_after_s: float | None = None,
) -> Response:
    family = _family(endpoint)
    status = status or _status(family, trouble)
    body = _body(family, trouble, status, message or _MESSAGES[trouble])
    headers = [("content-type", "application/json")]
    if family == "bedrock":
        headers.append(("x-amzn-errortype", _aws_name(status)))
    if retry_after_s is not None:
        headers.append(("retry-after", str(math.ceil(retry_after_s))))
        if retry_after_s % 1:  # the standard header holds only whole seconds
            headers.append(("retry-after-ms", str(round(retry_after_s * 1000))))
        if family == "gemini":
            hint = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{retry_after_s:g}s"}
            body["error"]["details"] = [hint]
    return Response(status, headers, [jsonio.dump(body)])


def _failed_chunk(first: dict[str, Any]) -> dict[str, Any]:
    choice = {"index": 0, "delta": {"content": ""}, "finish_reason": "error"}
    return {name: first[name] for name in ("id", "object", "created", "model") if name in first} | {
        "choices": [choice]
    }


def last_frames(
    endpoint: Endpoint, stream: Response, served: int, trouble: Trouble, message: str | None = None
) -> Sequence[bytes]:
    """The frames with which `stream` ends if it fails after `served` of its own."""
    family, kind = _family(endpoint), stream.framing
    status, message = _status(family, trouble), message or _MESSAGES[trouble]
    body, name = _body(family, trouble, status, message), ""
    if kind == "eventstream":
        exception = _aws_name(status)
        name = exception[0].lower() + exception[1:]
        return [eventstream.json_message("exception", name, jsonio.dump({"message": message}))]
    match family:
        case "anthropic" | "groq":
            name = "error"
        case "openai-responses":
            name, error = "error", body["error"] | {"code": body["error"]["code"] or "server_error"}
            body = {"type": name, "error": error, "sequence_number": served}
        case "gemini-interactions":
            name, body = "error", body | {"event_type": "error"}
        case "cohere" if kind == "sse":
            name = "message-end"
            body = {"type": name, "delta": {"error": message, "finish_reason": "ERROR"}}
        case "cohere":
            body = {
                "is_finished": True,
                "event_type": "stream-end",
                "finish_reason": "ERROR",
                "response": {"text": ""},
            }
        case "mistral" | "openrouter":
            chunk = _failed_chunk(next(iter(framing.events(stream)), {}))
            return [
                _frame(chunk if family == "mistral" else chunk | body, kind),
                framing.sse_frame(b"[DONE]"),
            ]
    if kind == "array":
        return [(b",\r\n" if served else b"[") + jsonio.dump(body), b"]"]
    return [_frame(body, kind, name, b"\r\n" if family == "gemini" else b"\n")]


def _frame(body: dict[str, Any], kind: Framing, name: str = "", newline: bytes = b"\n") -> bytes:
    data = jsonio.dump(body)
    return framing.sse_frame(data, name, newline) if kind == "sse" else data + newline
