"""A scripted answer in the wire shape of each API. Each says "Hello" and calls `get_time(city="Oslo")`."""

import base64
import json

from scripted import DONE, Reply, completion, delta, json_reply, sse, sse_reply

from cuemark.wire.protocols import eventstream

ARGUMENTS = {"city": "Oslo"}
HALVES = ('{"city":', ' "Oslo"}')


def openai_chat(stream):
    call = {
        "index": 0,
        "id": "call12345",
        "type": "function",
        "function": {"name": "get_time", "arguments": "".join(HALVES)},
    }
    body = completion("Hello")
    if not stream:
        body["choices"][0]["message"]["tool_calls"] = [call]
        return json_reply(body)
    chunk = {**body, "object": "chat.completion.chunk"}
    choice = {"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    return sse_reply(delta("Hel"), delta("lo"), sse({**chunk, "choices": [choice]}), DONE)


def openai_responses(stream):
    text = {"type": "output_text", "text": "Hello", "annotations": []}
    items = [
        {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [text]},
        {"type": "function_call", "call_id": "c1", "name": "get_time", "arguments": "".join(HALVES)},
    ]
    body = {
        "id": "r1",
        "object": "response",
        "output": items,
        "usage": {"input_tokens": 5, "output_tokens": 2},
    }
    events = [{"type": "response.output_text.delta", "delta": part} for part in ("Hel", "lo")]
    events += [{"type": "response.completed", "response": body}]
    return sse_reply(*(sse(event, event["type"]) for event in events)) if stream else json_reply(body)


def _anthropic():
    use = {"type": "tool_use", "id": "t1", "name": "get_time", "input": {}}
    usage = {
        "input_tokens": 1,
        "cache_read_input_tokens": 3,
        "cache_creation_input_tokens": 1,
        "output_tokens": 2,
    }
    body = {"id": "m1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [
        {"type": "message_start", "message": {**body, "usage": {**usage, "output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}}
            for t in ("Hel", "lo")
        ),
        {"type": "content_block_start", "index": 1, "content_block": use},
        *(
            {
                "type": "content_block_delta",
                "index": 1,
                "delta": {"type": "input_json_delta", "partial_json": h},
            }
            for h in HALVES
        ),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"input_tokens": None, "output_tokens": 2},
        },
        {"type": "message_stop"},
    ]
    return {**body, "content": [{"type": "text", "text": "Hello"}, {**use, "input": ARGUMENTS}]}, events


def anthropic(stream):
    body, events = _anthropic()
    return sse_reply(*(sse(event, event["type"]) for event in events)) if stream else json_reply(body)


def gemini(stream):
    def body(*parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **more}]}

    call = {"functionCall": {"name": "get_time", "args": ARGUMENTS}}
    usage = {"usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 1, "thoughtsTokenCount": 1}}
    if not stream:
        return json_reply(body({"text": "Hello"}, call, finishReason="STOP") | usage)
    events = [body({"text": "Hel"}), body({"text": "lo"}, call, finishReason="STOP") | usage]
    return sse_reply(*(sse(event).replace(b"\n", b"\r\n") for event in events))


def aws_reply(events):
    def message(kind, payload):
        headers = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
        return eventstream.encode(headers, json.dumps(payload, separators=(",", ":")).encode())

    return Reply(
        [message(*event) for event in events], headers={"content-type": "application/vnd.amazon.eventstream"}
    )


def converse(stream):
    use, usage = (
        {"toolUseId": "t1", "name": "get_time"},
        {"inputTokens": 2, "cacheReadInputTokens": 3, "outputTokens": 2},
    )
    if not stream:
        content = [{"text": "Hello"}, {"toolUse": {**use, "input": ARGUMENTS}}]
        return json_reply({"output": {"message": {"role": "assistant", "content": content}}, "usage": usage})
    return aws_reply(
        [
            *(
                ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}})
                for text in ("Hel", "lo")
            ),
            ("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": use}}),
            *(
                ("contentBlockDelta", {"contentBlockIndex": 1, "delta": {"toolUse": {"input": h}}})
                for h in HALVES
            ),
            ("messageStop", {"stopReason": "tool_use"}),
            ("metadata", {"usage": usage}),
        ]
    )


def invoke(stream):
    body, events = _anthropic()
    wrapped = [
        ("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"})
        for event in events
    ]
    return aws_reply(wrapped) if stream else json_reply(body)


def cohere(stream):
    usage = {"tokens": {"input_tokens": 5, "output_tokens": 2}}
    call = {"id": "t1", "type": "function", "function": {"name": "get_time", "arguments": "".join(HALVES)}}
    if not stream:
        message = {"role": "assistant", "content": [{"type": "text", "text": "Hello"}], "tool_calls": [call]}
        return json_reply({"id": "1", "finish_reason": "TOOL_CALL", "message": message, "usage": usage})
    opening = {**call, "function": {"name": "get_time", "arguments": ""}}
    pieces = [
        ("tool-call-start", opening),
        *(("tool-call-delta", {"function": {"arguments": h}}) for h in HALVES),
    ]
    events = [
        *(
            {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": t}}}}
            for t in ("Hel", "lo")
        ),
        *({"type": kind, "index": 0, "delta": {"message": {"tool_calls": piece}}} for kind, piece in pieces),
        {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL", "usage": usage}},
    ]
    return sse_reply(*(sse(event, event["type"]) for event in events))


def ollama(stream):
    def line(text, **more):
        return {"model": "m", "message": {"role": "assistant", "content": text, **more}, "done": False}

    calls = [{"function": {"name": "get_time", "arguments": ARGUMENTS}}]
    end = {"done": True, "prompt_eval_count": 5, "eval_count": 2}
    if not stream:
        return json_reply(line("Hello", tool_calls=calls) | end)
    lines = [line("Hel"), line("lo", tool_calls=calls), line("") | end]
    return Reply(
        [json.dumps(item).encode() + b"\n" for item in lines],
        headers={"content-type": "application/x-ndjson"},
    )
