"""Agents with parallel tools are recorded once, then replay with no key, in any order and under xdist."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from scripted import DONE, completion, delta, json_reply, sse, sse_reply

PROJECT = Path(__file__).with_name("project")
# The first tool's answer comes last, so the tools reach their one equal request out of order.
DELAYS_S = {"Oslo": 0.2, "Lima": 0.1, "Rome": 0}
PLAN = [{"name": "research", "arguments": json.dumps({"city": city})} for city in DELAYS_S]


def chat_reply(text, serial, is_streamed):
    """With no text, the answer is the plan."""
    body = completion(text) | {"id": f"chatcmpl-{serial}"}
    calls = [
        {"index": index, "id": f"call_{serial}_{index}", "type": "function", "function": function}
        for index, function in enumerate(() if text else PLAN)
    ]
    if not is_streamed:
        body["choices"][0]["message"]["tool_calls"] = calls
        return json_reply(body)
    last = {"index": 0, "delta": {"role": "assistant", "tool_calls": calls}, "finish_reason": "stop"}
    ending = sse(body | {"object": "chat.completion.chunk", "choices": [last]})
    return sse_reply(delta(text[:4]), delta(text[4:]), ending, DONE)


def responses_reply(text, serial, is_streamed):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": content}
    calls = [{"type": "function_call", "call_id": f"call_{serial}_{n}", **one} for n, one in enumerate(PLAN)]
    body = {"id": f"resp_{serial}", "object": "response", "output": [message] if text else calls}
    if not is_streamed:
        return json_reply(body)
    events = [{"type": "response.output_text.delta", "delta": part} for part in (text[:4], text[4:])]
    events.append({"type": "response.completed", "response": body})
    return sse_reply(*(sse(event, event["type"]) for event in events))


def model(request, serial):
    """Plans, answers a tool with a word that it never repeats, or sums up the tools' results."""
    given = request.json.get("messages") or request.json["input"]
    items = [{"content": given}] if isinstance(given, str) else given
    results = [item.get("output") or item["content"] for item in items if is_result(item)]
    text = "; ".join(results) if request.json.get("tools") else f"word{serial}"
    shape = chat_reply if "messages" in request.json else responses_reply
    reply = shape(text, serial, request.json.get("stream"))
    reply.delay = DELAYS_S.get(items[0]["content"], 0)
    return reply


def is_result(item):
    return item.get("role") == "tool" or item.get("type") == "function_call_output"


@pytest.mark.parametrize("app", ["langgraph_app.py", "agents_app.py"])
def test_an_app_replays_in_any_order_and_under_xdist(app, pytester, server, monkeypatch):
    serials = itertools.count()
    server.respond = lambda request: model(request, next(serials))
    shutil.copy(PROJECT / "fixtures.py", pytester.path / "conftest.py")
    shutil.copy(PROJECT / app, pytester.path / "test_app.py")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(seed, *arguments):
        monkeypatch.setenv("SEED", str(seed))
        pytester.runpytest_subprocess("-p", "cuemark", "-p", "xdist", *arguments).assert_outcomes(passed=4)

    monkeypatch.setenv("OPENAI_API_KEY", "dummy-credential-0123456789")
    run(0, "--cassette-record=missing")
    assert len(server.requests) == 4 * 8
    monkeypatch.delenv("OPENAI_API_KEY")
    run(1)
    run(5, "-n", "2")
    assert len(server.requests) == 4 * 8
