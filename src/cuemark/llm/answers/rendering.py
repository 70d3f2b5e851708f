"""A scripted answer as the frames of a response."""

from __future__ import annotations

from cuemark.errors import CassetteError
from cuemark.llm.apis import cohere
from cuemark.llm.apis.common.base import Event, Scripted
from cuemark.llm.calls import SIMULATED_USAGE, Call
from cuemark.llm.keys.keys import is_streamed
from cuemark.wire import jsonio
from cuemark.wire.framing import MEDIA_TYPES, sse_frame
from cuemark.wire.messages import Framing, Response
from cuemark.wire.protocols import eventstream, grpc

_HEAD_MS, _FRAME_MS = 300.0, 20.0


def _aws_message(event: Event) -> bytes:
    [(kind, payload)] = event.items()
    return eventstream.json_message("event", kind, jsonio.dump(payload))


def _stream(call: Call, events: list[Event]) -> tuple[Framing, list[bytes]]:
    endpoint, api = call.endpoint, call.api.name
    if api.startswith("bedrock"):
        return "eventstream", list(map(_aws_message, events))
    texts = list(map(jsonio.dump, events))
    if api == "ollama" or grpc.is_call(call.request) or cohere.is_version_1(endpoint.path):
        return "ndjson", [text + b"\n" for text in texts]
    if api == "openai-chat":
        return "sse", [sse_frame(text) for text in (*texts, b"[DONE]")]
    if api != "gemini":
        names = [event.get("type") or event["event_type"] for event in events]
        end = [sse_frame(b"[DONE]", "done")] if api == "gemini-interactions" else []
        return "sse", [*map(sse_frame, texts, names), *end]
    if "alt=array" in endpoint.plain:
        return "array", [b"[" + texts[0], *(b",\r\n" + text for text in texts[1:]), b"]"]
    return "sse", [sse_frame(text, newline=b"\r\n") for text in texts]


def _headers(call: Call, answer: Scripted, framing: Framing) -> list[tuple[str, str]]:
    counts = [answer.input_tokens, answer.output_tokens, answer.cache_read, answer.cache_write]
    is_grpc = grpc.is_call(call.request)
    media = MEDIA_TYPES.get(framing, grpc.ONE if is_grpc else "application/json")
    headers = [("content-type", media), (SIMULATED_USAGE, jsonio.dump(counts).decode())]
    if is_grpc:
        headers.append((grpc.STATUS, "OK"))
    elif call.endpoint.api.name == "bedrock-invoke" and framing == "whole":
        headers.append(("x-amzn-bedrock-input-token-count", str(answer.input_tokens)))
        headers.append(("x-amzn-bedrock-output-token-count", str(answer.output_tokens)))
    return headers


def render(call: Call, answer: Scripted) -> Response:
    api, request = call.api, answer.request
    has_messages = request.keys() & {"messages", "message", "contents"}
    is_chat = has_messages or api.name in ("openai-responses", "gemini-interactions")
    if answer.tool_calls and not is_chat:
        raise CassetteError(
            f"A tool call was scripted, but {call.endpoint.path} cannot call tools: "
            "it only completes text. Script a text, or use `when=` to give this reply to another call."
        )
    if is_streamed(call.endpoint, answer.request):
        framing, chunks = _stream(call, list(api.write_stream(answer)))
        head_ms = _HEAD_MS
    else:
        framing, chunks = "whole", [jsonio.dump(api.write(answer))]
        head_ms = _HEAD_MS + _FRAME_MS * answer.output_tokens
    offsets_ms = [head_ms + _FRAME_MS * index for index in range(len(chunks))]
    headers = _headers(call, answer, framing)
    return Response(200, headers, chunks, framing, "complete", offsets_ms, head_ms, offsets_ms[-1])
