"""Which call a scripted answer goes to, and what it leaves behind."""

import os
import subprocess
import sys
import time

import httpx2
import openai
import pytest
from scripted import completion, json_reply
from websockets.sync.client import connect

import cuemark
from cuemark import CassetteError, CassetteMiss, ToolCall, Usage, faults

OPENAI = "https://api.openai.com"
LONG = "A rule that every call repeats. " * 200


def ask(*texts, url=OPENAI, **fields):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    answer = httpx2.post(
        f"{url}/v1/chat/completions", json={"model": "gpt-5", "messages": messages, **fields}
    )
    return answer.json()["choices"][0]["message"]


def streamed():
    chunks = openai.OpenAI().chat.completions.create(
        model="gpt-5", messages=[{"role": "user", "content": "Hi"}], stream=True
    )
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


@pytest.mark.parametrize("mode", ["none", "missing", "all", "accept", "verify"])
def test_a_scripted_call_is_never_sent_or_stored(path, server, mode):
    with cuemark.use_cassette(path, record=mode) as cassette:
        cassette.reply("Hello")
        assert ask("Hi", url=server.url)["content"] == "Hello"
    assert not server.requests
    assert not path.exists()
    assert "scripted, usage simulated" in repr(cassette.calls[0])


def test_a_recorded_call_can_quote_a_scripted_one_and_warms_its_cache(record, replay, server, path):
    server.reply(json_reply(completion("Live", prompt_tokens=2000)))
    for use in record, replay:
        with use() as cassette:
            cassette.reply(tool_calls=[ToolCall("look", {})])
            call_id = ask("Hi", url=server.url)["tool_calls"][0]["id"]
            assert ask(LONG + call_id, url=server.url)["content"] == "Live"
            cassette.reply("Last")
            ask(LONG + call_id, "Live", "More", url=server.url)
        assert [call.scripted for call in cassette.calls] == [True, False, True]
        assert cassette.calls[2].usage.cache_read == 1920
    assert len(server.requests) == len(cuemark.load(path).calls) == 1


def test_a_script_does_not_drop_the_recording_that_it_covers(record, server, path):
    server.reply(*(json_reply(completion(text)) for text in ("A", "B")))
    with record():
        ask("One", url=server.url)
    with record(drop_unused=True) as cassette:
        cassette.reply("Scripted")
        assert [ask(text, url=server.url)["content"] for text in ("One", "Two")] == ["Scripted", "B"]
    assert sorted(call.text for call in cuemark.load(path).calls) == ["A", "B"]


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (f"{OPENAI}/v1/embeddings", {"model": "m", "input": "Hi"}),
        (f"{OPENAI}/v1/responses/input_tokens", {"model": "m", "input": "Hi"}),
        ("https://api.anthropic.com/v1/messages/count_tokens", {"model": "m", "messages": []}),
        (
            "https://bedrock-runtime.us-east-1.amazonaws.com/model/amazon.titan-embed-text-v2/invoke",
            {"inputText": "Hi"},
        ),
        ("https://ollama.com/api/generate", {"model": "m", "keep_alive": 0}),
    ],
)
def test_a_call_that_generates_nothing_takes_no_reply(replay, url, body):
    with pytest.raises(CassetteMiss, match="the 1 left cannot answer this call"), replay() as cassette:
        cassette.reply("Hello")
        httpx2.post(url, json=body)


def test_a_call_with_no_reply_left_is_a_miss(replay):
    with (
        pytest.raises(CassetteMiss, match=r"2 scripted answer\(s\) were used, and none is left"),
        replay() as cassette,
    ):
        cassette.reply("Hello", times=2)
        for _ in range(3):
            ask("Hi")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"times": 2}, "answered only 1 of its 2 calls"),
        ({"when": lambda call: False, "times": None}, r"Reply 1 \('Hello'\) was never used"),
    ],
)
def test_an_unused_reply_fails(replay, given, message):
    with pytest.raises(CassetteMiss, match=message), replay() as cassette:
        cassette.reply("Hello", **given)
        cassette.reply("Other")
        ask("Hi")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"text": 1}, "a string, a dict"),
        ({"tool_calls": ToolCall("a", {})}, "a list of cuemark.ToolCall"),
        ({"tool_calls": [("a", {})]}, "each of tool_calls"),
        ({"tool_calls": [ToolCall("a", {"b": {1}})]}, "not JSON"),
        ({"reasoning": 1}, "reasoning must be a string"),
        ({"text": "a", "refusal": "b"}, "takes the place"),
        ({"finish": "max_tokens"}, "stop, length, tool_calls, content_filter"),
        ({"usage": {"input_tokens": 1}}, "cuemark.Usage"),
        ({"usage": Usage(1, 1, 2)}, "includes the cached"),
        ({"when": "a"}, "when must be"),
        ({"times": 0}, "times is 1 or more"),
    ],
)
def test_a_bad_argument_is_refused_at_once(replay, given, message):
    with replay() as cassette, pytest.raises((TypeError, ValueError), match=message):
        cassette.reply(**given)


def test_a_closed_cassette_takes_no_reply(replay):
    with replay() as cassette:
        pass
    with pytest.raises(CassetteError, match="not in use"):
        cassette.reply("Hello")


@pytest.mark.parametrize("name", ["text", "when"])
def test_an_error_in_a_function_is_shown_and_not_retried(replay, name):
    tries = []

    def broken(call):
        tries.append(call)
        return call.request.json["nothing"]

    with (
        pytest.raises(CassetteMiss, match=f"(?s)`{name}` function.*in broken.*KeyError"),
        replay() as cassette,
    ):
        cassette.reply(**{name: broken})
        streamed()
    assert len(tries) == 1


def test_a_placeholder_key_never_goes_live(record):
    with pytest.raises(CassetteMiss, match="set its real key"), record() as cassette:
        cassette.reply("Hello")
        streamed()
        streamed()


def over_http(server):
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    httpx2.post("http://llm.test/v1/embeddings", json={"input": "Hi"}, headers=headers, proxy=server.url)


def over_a_websocket(server):
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    with connect("ws://llm.test/events", additional_headers=headers, proxy=server.url):
        pass


@pytest.mark.parametrize("call", [over_http, over_a_websocket])
def test_nor_does_it_from_a_block_inside_the_scripted_one(call, record, server, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with record() as cassette:
        cassette.reply("Hello")
        streamed()
        inner = cuemark.use_cassette(tmp_path / "inner.json", record="missing")
        with pytest.raises(CassetteMiss, match="set its real key"), inner:
            call(server)
    assert not server.requests


def test_a_websocket_says_that_it_cannot_be_scripted(replay):
    with pytest.raises(CassetteMiss, match="WebSocket's answers cannot be scripted"), replay() as cassette:
        cassette.reply("Hello")
        with connect("wss://api.openai.com/v1/realtime?model=gpt-realtime"):
            pass


def test_a_child_process_gets_the_reply(replay, server):
    code = f"import httpx2; print(httpx2.post('{server.url}/v1/responses', json={{'input': 'Hi'}}).text)"
    with replay() as cassette:
        cassette.reply("From the parent")
        assert b"From the parent" in subprocess.check_output([sys.executable, "-c", code])


def test_a_broken_stream_is_answered_again_without_a_second_reply(replay):
    with replay() as cassette:
        cassette.reply("One two three")
        cassette.inject(faults.truncate(2))
        assert [streamed(), streamed()] == ["One", "One two three"]
    assert [call.scripted for call in cassette.calls] == [True, True]


def test_pacing_applies(replay):
    with replay(replay="virtual") as cassette:
        cassette.reply("word " * 1000)
        start = time.monotonic()
        streamed()
        assert time.monotonic() - start >= cassette.calls[0].frames[-1].offset_ms / 1000 > 20


def test_usage_follows_the_providers_cache_rules(replay):
    with replay() as cassette:
        cassette.reply("Yes", times=None)
        ask(LONG)
        ask(LONG, "Yes", "More")
        ask("Now: " + LONG, "Yes", "More")
        ask("Now: " + LONG, "Yes", "More", model="gpt-5-mini")
    assert [call.usage.cache_read for call in cassette.calls] == [0, 1536, 0, 0]


def test_history_that_the_server_holds_is_counted(replay):
    with replay() as cassette:
        cassette.reply("Yes", times=2)
        responses = openai.OpenAI().responses
        first = responses.create(model="gpt-5", input=LONG)
        second = responses.create(model="gpt-5", input="More", previous_response_id=first.id)
    assert second.usage.input_tokens > first.usage.input_tokens
    assert second.usage.input_tokens_details.cached_tokens == 1536


def test_a_long_conversation_counts_as_if_each_request_were_read_whole(replay):
    def body(turns):
        texts = [{"type": "text", "text": f"{turn} {LONG}"} for turn in range(turns)]
        texts[-1]["cache_control"] = {"type": "ephemeral"}
        messages = [{"role": "user", "content": [text]} for text in texts]
        return {"model": "claude-sonnet-5", "messages": messages}

    def usages(lengths):
        with replay() as cassette:
            cassette.reply("Yes", times=None)
            for turns in lengths:
                httpx2.post("https://api.anthropic.com/v1/messages", json=body(turns))
        return [call.usage for call in cassette.calls]

    stepwise = usages(range(1, 25))
    assert stepwise[-1] == usages([23, 24])[1]
    assert [usage.cache_read for usage in stepwise[1:]] == [usage.input_tokens for usage in stepwise[:-1]]
