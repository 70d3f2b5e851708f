"""`assert_budget`, and the cost and the time to the first token that it reads."""

import json
import sys
import time

import provider_shapes
import pytest
import socket_servers
from scripted import DONE, DROP, chat, completion, delta, json_reply, sse, sse_reply

import cuemark
from cuemark import faults
from cuemark.llm import prices
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import resolve
from cuemark.wire.messages import Request, Response

BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/m"
ROLE = {"choices": [{"delta": {"role": "assistant", "content": ""}}]}
CLAUDE = [
    {"type": "message_start", "message": {"role": "assistant", "content": []}},
    {"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}},
    {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hm"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
]
# In each, the first content is in the last event but one.
STREAMS = {
    "https://x/v1/chat/completions stop": [
        ROLE,
        {"choices": [{"delta": {"reasoning_content": "Hm"}}]},
        {"choices": [{"delta": {}, "finish_reason": "stop"}]},
    ],
    "https://x/v1/responses max_output_tokens": [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "item": {"type": "message", "content": []}},
        {"type": "response.output_item.added", "item": {"type": "function_call", "name": "f"}},
        {"response": {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}},
    ],
    "https://x/v1/messages end_turn": CLAUDE,
    f"{BEDROCK}/invoke-with-response-stream end_turn": [{"chunk": {"bytes": event}} for event in CLAUDE],
    f"{BEDROCK}/converse-stream tool_use": [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockStart": {"start": {"toolUse": {"name": "f"}}}},
        {"messageStop": {"stopReason": "tool_use"}},
    ],
    "https://x/models/m:streamGenerateContent STOP": [
        {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]},
        {"candidates": [{"content": {"parts": [{"text": "Hm", "thought": True}]}}]},
        {"candidates": [{"finishReason": "STOP"}]},
    ],
    "https://x/v2/chat COMPLETE": [
        {
            "type": "message-start",
            "delta": {"message": {"role": "assistant", "content": [], "tool_plan": ""}},
        },
        {"type": "tool-plan-delta", "delta": {"message": {"tool_plan": "I will"}}},
        {"type": "message-end", "delta": {"finish_reason": "COMPLETE"}},
    ],
    "https://x/api/chat length": [
        {"message": {"role": "assistant", "content": ""}},
        {"message": {"content": "", "thinking": "Hm"}},
        {"done": True, "done_reason": "length"},
    ],
    "https://x/xai_api.Chat/GetCompletionChunk REASON_STOP": [
        {"outputs": [{"delta": {"role": "ROLE_ASSISTANT"}}]},
        {"outputs": [{"delta": {"reasoning_content": "Hm"}}]},
        {"outputs": [{"finish_reason": "REASON_STOP"}]},
    ],
    "wss://x/v1/realtime completed": [
        {"type": "conversation.item.input_audio_transcription.delta", "delta": "Hi"},
        {"type": "response.created", "response": {"output": []}},
        {"type": "response.output_audio.delta", "delta": "AAAA"},
        {"type": "response.done", "response": {"status": "completed"}},
    ],
    "wss://x/ws/a.BidiGenerateContent turnComplete": [
        {"setupComplete": {}},
        {"serverContent": {"modelTurn": {"parts": [{"text": "Hi"}]}}},
        {"serverContent": {"turnComplete": True}},
    ],
}


@pytest.mark.parametrize("case", STREAMS)
def test_each_api_gives_its_first_token_and_its_finish_reason(case):
    (url, reason), chunks = case.split(), [json.dumps(event).encode() for event in STREAMS[case]]
    response = Response(200, (), chunks, "ndjson", offsets_ms=range(len(chunks)))
    call = Call(None, resolve(url), Request("POST", url, {}), response)
    assert (call.first_token_ms, call.finish_reason) == (len(chunks) - 2, reason)


@pytest.mark.parametrize(
    ("shape", "route"),
    [
        ("openai_chat", "v1/chat/completions"),
        ("openai_responses", "v1/responses"),
        ("anthropic", "v1/messages"),
        ("gemini", "models/m:generateContent"),
        ("converse", "model/m/converse"),
        ("invoke", "model/m/invoke"),
        ("cohere", "v2/chat"),
        ("ollama", "api/chat"),
    ],
)
def test_a_plain_answers_first_token_comes_with_its_body(server, record, send, shape, route):
    server.reply(getattr(provider_shapes, shape)(False))
    with record() as cassette:
        send(f"{server.url}/{route}", chat(stream=False))
    assert cassette.calls[0].first_token_ms == cassette.calls[0].frames[-1].offset_ms


def test_a_sockets_first_token_counts_from_the_last_message(record, replay):
    async def ask(url):
        async with socket_servers.Client("asyncio", url, None) as client:
            time.sleep(0.02)
            await client.ask("Hi", 20)

    with socket_servers.serving(socket_servers.realtime) as served:
        for use in (record, replay):
            with use() as cassette:
                socket_servers.run("asyncio", ask(served.url("/v1/realtime")))
            (call,) = cassette.calls
            asked_ms = call.response.turn.cues[-1].at_ms
            assert asked_ms > 0
            assert call.first_token_ms == pytest.approx(call.frames[2].offset_ms - asked_ms)
            cassette.assert_budget(calls=1, input_tokens=9, first_token_ms=call.first_token_ms)


@pytest.mark.parametrize("route", ["chat/completions", "messages", "responses"])
def test_a_real_servers_first_token_is_its_first_text(local_provider, record, replay, send, route):
    fields = {"input": "Hi", "max_output_tokens": 4} if route == "responses" else chat(max_tokens=4)
    for use in (record, replay):
        with use() as cassette:
            send(f"{local_provider}/v1/{route}", {"model": "m", "stream": True, **fields}, timeout=60)
        (call,) = cassette.calls
        read = call.endpoint.api.read
        first = next(at for at in range(len(call.events)) if read(call.events[: at + 1]).text)
        assert first > 0
        assert call.first_token_ms == call.frames[first].offset_ms
        assert call.finish_reason


def failure(cassette, **limits):
    with pytest.raises(AssertionError) as raised:
        cassette.assert_budget(**limits)
    return str(raised.value)


@pytest.fixture
def sold(server, record):
    """A cassette in which the server is OpenAI."""
    with record(providers={server.url: "openai"}) as cassette:
        yield cassette


def test_limits_are_inclusive_and_a_failure_lists_the_dearest_call_first(server, sold, send):
    for tokens in (1000, 3000):
        server.reply(json_reply(completion("Hi", prompt_tokens=tokens, completion_tokens=100)))
        send(server.chat_url, chat(str(tokens), model="gpt-4o"))
    assert [call.cost for call in sold.calls] == [0.0035, 0.0085]
    sold.assert_budget(calls=2, input_tokens=4000, output_tokens=200, usd=0.012)
    head, dearest, _ = failure(sold, usd=0.01).splitlines()
    assert head == "Over budget: usd is $0.012, and the limit is $0.01."
    assert dearest.startswith("  call 1, gpt-4o: 3,000 tokens in, 100 out, $0.0085, ")
    assert failure(sold, calls=1, input_tokens=3999, output_tokens=0).count("Over budget") == 3


def test_refused_attempts_are_calls_that_cost_nothing_and_other_traffic_is_no_call(server, sold, send):
    embedded = {"data": [], "usage": {"prompt_tokens": 3}}
    server.reply(json_reply({}), json_reply({}), json_reply(embedded), json_reply(completion("Hi")))
    send(f"{server.url}/v1/models")
    send(f"{server.url}/v1/messages/count_tokens", chat())
    send(f"{server.url}/v1/embeddings", {"model": "text-embedding-3-small", "input": "Hi"})
    sold.inject(faults.rate_limit())
    for _ in range(2):
        send(server.chat_url, chat(model="gpt-4o"))
    sold.assert_budget(calls=3, input_tokens=8, output_tokens=2, usd=1, first_token_ms=float("inf"))
    assert "call 3, gpt-4o: failed with status 429" in failure(sold, calls=2)


@pytest.mark.parametrize(
    ("reply", "limit", "reason"),
    [
        (json_reply(completion("Hi")), "usd", "has no list price for m at openai"),
        (sse_reply(delta("Hi"), DONE), "input_tokens", "include_usage"),
        (sse_reply(delta("Hi"), DONE), "usd", "include_usage"),
        (sse_reply(sse(completion("Hi")), DROP), "output_tokens", "did not run to its end"),
        (sse_reply(sse(ROLE), DONE), "first_token_ms", "has no frame with content"),
    ],
)
def test_what_is_unknown_never_passes(server, sold, send, reply, limit, reason):
    server.reply(reply)
    send(server.chat_url, chat(stream=reply.body is None), catch=True)
    message = failure(sold, **{limit: 10**9})
    assert message.startswith(f"Cannot check {limit}: call 0")
    assert reason in message


def test_a_missing_extra_is_named(server, sold, send, monkeypatch, request):
    server.reply(json_reply(completion("Hi")))
    send(server.chat_url, chat(model="gpt-4o"))
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    prices.are_installed.cache_clear()
    request.addfinalizer(prices.are_installed.cache_clear)
    assert "cuemark[prices]" in failure(sold, usd=1)


def test_a_local_model_has_no_price_and_an_imported_call_no_timing(
    server, record, replay, send, command, path
):
    server.reply(json_reply(completion("Hi")))
    with record() as cassette:
        assert "no LLM call" in failure(cassette, first_token_ms=1)
        send(server.chat_url, chat(model="gpt-4o"))
    assert cassette.calls[0].cost is None
    assert "local server" in failure(cassette, usd=1)
    exchange = {
        "request": {"method": "POST", "uri": server.chat_url, "headers": {}, "body": json.dumps(chat())},
        "response": {
            "status": {"code": 200},
            "headers": {},
            "body": {"string": json.dumps(completion("Hi"))},
        },
    }
    path.with_name("old.yaml").write_text(json.dumps({"version": 1, "interactions": [exchange]}))
    command("import", "old.yaml", "--to", "new")
    assert "has no timing" in failure(
        cuemark.load(next(path.with_name("new").rglob("*.json"))), first_token_ms=10**9
    )


def test_a_stall_in_a_fast_replay_keeps_the_recorded_time_to_the_first_token(server, record, replay, send):
    server.reply(sse_reply(0.01, delta("a"), delta("b"), DONE))
    with record() as recorded:
        send(server.chat_url, chat(stream=True))
    with replay() as stalled:
        stalled.inject(faults.stall(1, after=1))
        send(server.chat_url, chat(stream=True))
    assert stalled.calls[0].first_token_ms == recorded.calls[0].first_token_ms


@pytest.mark.parametrize("limits", [{}, {"usd": "1"}, {"calls": -1}, {"usd": float("nan")}, {"calls": True}])
def test_a_budget_needs_a_number(replay, limits):
    with replay() as cassette, pytest.raises((TypeError, ValueError), match="assert_budget"):
        cassette.assert_budget(**limits)


def test_a_scripted_call_has_usage_but_no_timing_and_is_never_sent(server, replay, send):
    with replay(record="verify") as cassette:
        cassette.reply("Hello")
        send(server.chat_url, chat())
    cassette.assert_budget(calls=1, input_tokens=100, output_tokens=10)
    assert "is scripted" in failure(cassette, first_token_ms=10**9)
    assert not server.requests
