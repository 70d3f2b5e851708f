"""Writes calls in each format of log, one at a time."""

import json
from itertools import count

import faulty  # noqa: F401 (it registers its apps)
import orjson
import sound  # noqa: F401
from dialects import CLAUDE
from scenes import APPS, Deployment, as_they_end, iso


def endless(apps, seed, users):
    """Only one day's calls are in memory."""
    deployments = [Deployment(app, seed, users) for app in apps]
    for day in count():
        yield from as_they_end(deployments, day)


def claude_apps():
    return [app for app in APPS if app.api is CLAUDE]


def _duration_ms(call):
    return round((call.ended_s - call.sent_s) * 1000)


def plain(call):
    return {
        "timestamp": iso(call.sent_s),
        "duration_ms": _duration_ms(call),
        "request": call.request,
        "response": call.response,
    }


def bodies(call):
    """The plain log, with all else that cacheeconomics takes from a row."""
    return plain(call) | {
        "sent_at": iso(call.sent_s),
        "first_token_at": iso(call.begun_s),
        "request_id": call.id,
        "session": call.conversation,
        "status": 200 if call.reply else 500,
    }


def _litellm_answer(call):
    native = call.response["usage"]
    read, written = native["cache_read_input_tokens"], native["cache_creation_input_tokens"]
    prompt_tokens = native["input_tokens"] + read + written
    usage = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": native["output_tokens"],
        "total_tokens": prompt_tokens + native["output_tokens"],
        "prompt_tokens_details": {
            "cached_tokens": read,
            "cache_creation_tokens": written,
            "cache_creation_token_details": native["cache_creation"],
        },
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
    }
    finish = "tool_calls" if call.reply.tool else "stop"
    choice = {"index": 0, "finish_reason": finish, "message": _chat_message(call.response)}
    return {"id": f"chatcmpl-{call.id}", "object": "chat.completion", "choices": [choice], "usage": usage}


def _chat_message(message):
    """A message of Claude's, as an app gives it to LiteLLM."""
    first, last = message["content"][0], message["content"][-1]
    if first["type"] == "tool_result":
        marker = {"cache_control": first["cache_control"]} if "cache_control" in first else {}
        return {"role": "tool", "tool_call_id": first["tool_use_id"], "content": first["content"], **marker}
    if message["role"] == "user":
        return message
    chat = {"role": "assistant", "content": first["text"]}
    if last["type"] == "tool_use":
        function = {"name": last["name"], "arguments": json.dumps(last["input"])}
        chat["tool_calls"] = [{"id": last["id"], "type": "function", "function": function}]
    return chat


def litellm(call):
    """A StandardLoggingPayload, for a call to Claude."""
    request, answer = call.request, _litellm_answer(call) if call.reply else {}
    usage = answer.get("usage", {})
    parameters = {name: request[name] for name in ("max_tokens", "cache_control") if name in request}
    for tool in request.get("tools", ()):
        function = {
            "name": tool["name"],
            "description": tool["description"],
            "parameters": tool["input_schema"],
        }
        parameters.setdefault("tools", []).append({"type": "function", "function": function})
    return {
        "id": f"chatcmpl-{call.id}",
        "trace_id": call.conversation,
        "call_type": "acompletion",
        "cache_hit": None,
        "stream": True,
        "status": "success" if call.reply else "failure",
        "custom_llm_provider": "anthropic",
        "startTime": call.sent_s,
        "endTime": call.ended_s,
        "completionStartTime": call.begun_s,
        "response_time": call.ended_s - call.sent_s,
        "model": request["model"],
        "metadata": {"user_api_key_hash": None, "usage_object": usage},
        **{name: usage.get(name, 0) for name in ("total_tokens", "prompt_tokens", "completion_tokens")},
        "api_base": call.api.url,
        "request_tags": [],
        "messages": [
            {"role": "system", "content": request["system"]},
            *map(_chat_message, request["messages"]),
        ],
        "response": answer,
        "model_parameters": parameters,
        "hidden_params": {},
        "error_str": None if call.reply else call.response["error"]["message"],
        "error_information": {"error_code": "" if call.reply else "500"},
    }


def har(call):
    def body(value):
        return {"mimeType": "application/json", "text": orjson.dumps(value).decode()}

    shared = {"httpVersion": "HTTP/1.1", "headers": [{"name": "content-type", "value": "application/json"}]}
    wait_ms = round((call.begun_s - call.sent_s) * 1000)
    return {
        "startedDateTime": iso(call.sent_s),
        "time": _duration_ms(call),
        "request": {"method": "POST", "url": call.api.url, **shared, "postData": body(call.request)},
        "response": {"status": 200 if call.reply else 500, **shared, "content": body(call.response)},
        "timings": {"send": 0, "wait": wait_ms, "receive": _duration_ms(call) - wait_ms},
    }


ROWS = {"plain": plain, "bodies": bodies, "litellm": litellm, "har": har}


def write(path, calls, format="plain", megabytes=float("inf")):
    """Stops at that size, and returns the number of calls. Transcripts go into the folder `path`."""
    if format == "transcripts":
        return _write_transcripts(path, calls, megabytes)
    is_har, written = format == "har", 0
    with path.open("wb") as file:
        if is_har:
            file.write(
                b'{"log": {"version": "1.2", "creator": {"name": "toy", "version": "1"}, "entries": [\n'
            )
        for call in calls:
            file.write(b"," * (is_har and written > 0) + orjson.dumps(ROWS[format](call)) + b"\n")
            written += 1
            if file.tell() >= megabytes * 1e6:
                break
        if is_har:
            file.write(b"]}}\n")
    return written


def _write_transcripts(folder, calls, megabytes):
    """As Claude Code's older versions do: each message once, and no system prompt, tools or markers."""
    (project := folder / "-toy").mkdir(parents=True)
    last_rows, written, size_bytes = {}, 0, 0
    for call in (call for call in calls if call.reply):
        blocks = call.request["messages"][-1]["content"]
        content = [{name: value for name, value in b.items() if name != "cache_control"} for b in blocks]
        shared = {"isSidechain": False, "userType": "external", "cwd": "/toy", "sessionId": call.conversation}
        asked = {"type": "user", "uuid": f"{call.id}-0", "parentUuid": last_rows.get(call.conversation)}
        asked |= {"timestamp": iso(call.sent_s), "message": {"role": "user", "content": content}}
        answered = {"type": "assistant", "uuid": f"{call.id}-1", "parentUuid": asked["uuid"]}
        answered |= {"timestamp": iso(call.ended_s), "message": call.response, "requestId": f"req_{call.id}"}
        last_rows[call.conversation] = answered["uuid"]
        with (project / f"{call.conversation}.jsonl").open("ab") as file:
            size_bytes += sum(file.write(orjson.dumps(shared | row) + b"\n") for row in (asked, answered))
        written += 1
        if size_bytes >= megabytes * 1e6:
            break
    return written
