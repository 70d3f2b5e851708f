"""Calls and conversations for the prompt-cache tests."""

import copy
import json

from cuemark import Call, Message, PromptCache, Recording, Request, Response, ToolCall, ToolResult
from cuemark.compress.check import samples
from cuemark.strategies import count_tokens

BASE = "http://127.0.0.1:1"
BRIEF = samples.text("prose", 8000)
MARKER = {"cache_control": {"type": "ephemeral"}}


def log(seed, chars=3000):
    return samples.text("log", chars, seed)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text=BRIEF):
    return {"role": "system", "content": text}


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


def using_tools(api, *uses):
    """The model's calls of the tool `read`, and their results. Each use is an id, arguments and an output."""
    calls = Message("assistant", tool_calls=[ToolCall("read", given, id) for id, given, _ in uses])
    results = Message("tool", tool_results=[ToolResult("read", output, id) for id, _, output in uses])
    writer, _ = samples.sampled(api)
    return writer.write_message(calls) + writer.write_message(results)


def tool_turn(number, output=None, api="openai-chat"):
    return using_tools(api, (f"call_{number}", {"path": f"{number}.log", "tail": 50}, output or log(number)))


def call(path, body, answer, *, status=200, base=BASE, **recording):
    request = Request("POST", base + path, {}, json.dumps(body).encode())
    return Call.of(Recording(Response(status, chunks=[json.dumps(answer).encode()]), request, **recording))


def chat(messages, read=None, *, tokens=None, says="ok", status=200, at=None, tenant="", base=BASE, **fields):
    usage = {"prompt_tokens": tokens or count_tokens(messages), "completion_tokens": 5}
    if read is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": read}
    answer = {"choices": [{"message": assistant(says)}], "usage": usage} if status == 200 else {"error": {}}
    body = {"model": "gpt-4.1", "messages": messages, **fields}
    return call("/v1/chat/completions", body, answer, status=status, base=base, recorded_at=at, tenant=tenant)


def claude(messages, read=0, write=0, *, uncached=3, **fields):
    usage = {"input_tokens": uncached, "cache_read_input_tokens": read, "cache_creation_input_tokens": write}
    body = {"model": "claude-sonnet-4-5", "system": BRIEF, "messages": messages, **fields}
    return call("/v1/messages", body, {"content": [], "usage": usage})


def marked(messages, *indexes):
    """`messages` with a cache marker on the last block of each of those at `indexes`."""
    messages = copy.deepcopy(messages)
    for message in (messages[index] for index in indexes):
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        message["content"][-1] |= MARKER
    return messages


def agent_requests(turns, api="openai-chat"):
    """The messages of each request of an agent whose history only grows."""
    history = [system(), user("Why is the job slow?")] if api == "openai-chat" else [user("Why so slow?")]
    requests = []
    for number in range(1, turns + 1):
        history = [*history, *tool_turn(number, api=api)]
        requests.append(copy.deepcopy(history))
    return requests


def as_recorded(requests, fields=lambda turn: {}):
    """Calls whose usage says that each read all of the one before, as a replay would whatever is sent."""
    reads = [0, *map(count_tokens, requests)]
    return [chat(messages, reads[turn], **fields(turn)) for turn, messages in enumerate(requests)]


def kinds(calls):
    return [(finding.call, finding.kind) for finding in PromptCache(calls).findings]
