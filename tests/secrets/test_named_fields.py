"""A field that `redact` names is hidden whatever its type."""

import json

import httpx
import openai
import pytest
from scripted import DONE, chat, completion, json_reply, sse_reply

import cuemark

RULES = {"fields": ["salary"]}
VALUES = [
    (739184, 0),
    (739184.5, 0.0),
    (True, False),
    ([739184, "x739184"], [0, "REDACTED"]),
    ({"net": [{"eur": 739184}], "a739184@example.com": 1, "note": None}, {"net": [{"eur": 0}], "note": None}),
]


@pytest.mark.parametrize(("value", "blank"), VALUES)
def test_it_leaves_the_file_and_the_key_and_keeps_its_type(server, record, replay, path, value, blank):
    server.respond = lambda request: json_reply(completion("ok") | {"salary": value})
    with record(redact=RULES):
        httpx.post(server.chat_url, json=chat() | {"salary": value})
    assert "739184" not in path.read_text()
    with replay(redact=RULES):
        got = httpx.post(server.chat_url, json=chat() | {"salary": type(value)()}).json()["salary"]
    assert (got, type(got)) == (blank, type(value))


def test_a_stream_and_the_arguments_of_a_tool_call(server, record, path):
    event = json.dumps({"salary": 739184, "choices": [{"delta": {"arguments": '{"salary": 739184}'}}]})
    server.respond = lambda request: sse_reply(f"data: {event}\n\n".encode(), DONE)
    with record(redact=RULES):
        httpx.post(server.chat_url, json=chat() | {"stream": True})
    assert "salary" in path.read_text() and "739184" not in path.read_text()


@pytest.mark.parametrize("files", [None, {"file": b"data"}], ids=["plain", "multipart"])
def test_forms(server, record, replay, files):
    server.respond = lambda request: json_reply({})
    with record(redact=RULES):
        httpx.post(server.chat_url, data={"user[salary]": 739184, "password": "hunter2x"}, files=files)
    with replay(redact=RULES) as cassette:
        httpx.post(server.chat_url, data={"user[salary]": 1, "password": "hunter2x"}, files=files)
    [stored] = cuemark.load(cassette.path).calls
    assert b"739184" not in stored.request.body and b"hunter2x" not in stored.request.body


def test_an_sdk_parses_the_replay(server, record, replay):
    server.respond = lambda request: json_reply(completion("ok"))
    for cassette in (record, replay):
        client = openai.OpenAI(base_url=server.chat_url.removesuffix("/chat/completions"), api_key="x")
        with cassette(redact={"fields": ["usage"]}), client:
            answer = client.chat.completions.create(**chat())
    assert openai.types.CompletionUsage.model_validate(answer.usage.to_dict()).total_tokens == 0


def test_a_recording_from_before_the_rule_replays(server, record, replay):
    server.respond = lambda request: json_reply(completion("ok"))
    for cassette in (record(), replay(redact=RULES)):
        with cassette as used:
            httpx.post(server.chat_url, json=chat() | {"salary": 739184})
    assert used.calls[0].replayed


def test_a_password_that_is_sent_as_a_number_is_hidden_and_counts(server, record, replay, path):
    server.respond = lambda request: json_reply({})
    with record():
        httpx.post(server.chat_url, json=chat() | {"password": 739184, "password_length": 1024})
    assert "739184" not in path.read_text() and "1024" in path.read_text()
    with replay() as cassette:
        httpx.post(server.chat_url, json=chat() | {"password": 739184, "password_length": 1024})
    assert cassette.calls[0].replayed
    with pytest.raises(cuemark.CassetteMiss), replay():
        httpx.post(server.chat_url, json=chat() | {"password": 739185, "password_length": 1024})


def test_a_long_number_is_hidden_where_the_app_uses_it_again(server, record, replay, path):
    server.respond = lambda request: json_reply({"salary": 55512345678, "copy": 55512345678})
    for cassette in (record, replay):
        with cassette(redact=RULES, include_hosts=["127.0.0.1"]):
            salary = httpx.get(f"{server.url}/me").json()["salary"]
            assert httpx.get(f"{server.url}/bands/{salary}").json()["copy"] == salary
    assert "55512345678" not in path.read_text() and len(server.requests) == 2
