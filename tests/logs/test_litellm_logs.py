"""Rows that need LiteLLM's proxy or another service. `test_agent_logs.py` runs the real LiteLLM."""

import json

import pytest
from log_rows import calls_in, written

import cuemark

DETAILS = {
    "cached_tokens": 2000,
    "cache_creation_tokens": 300,
    "cache_creation_token_details": {"ephemeral_1h_input_tokens": 300},
}
COMMON = {
    "call_type": "acompletion",
    "custom_llm_provider": "openai",
    "model": "openai/gpt-4.1",
    "prompt_tokens": 2310,
    "completion_tokens": 1,
    "metadata": {"usage_object": {"prompt_tokens_details": DETAILS}},
}
CUT = "Be kind... (litellm_truncated skipped 900 chars. Truncation is a DB storage safeguard.) ...to all."


def spend_row(text="Hi", **fields):
    request = {"model": "alias", "system": "Be kind", "messages": [{"role": "user", "content": text}]}
    times = {"startTime": "2026-05-01T10:00:00.000Z", "endTime": "2026-05-01T10:00:02.000Z"}
    return {**COMMON, **times, "cache_hit": "None", "messages": {}, "proxy_server_request": request, **fields}


def payload(messages, **fields):
    return {**COMMON, "startTime": 1777629600.5, "messages": messages, "model_parameters": {}, **fields}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.mark.parametrize("stored", [lambda value: value, json.dumps], ids=["objects", "strings"])
def test_a_spend_row_is_a_call(path, stored):
    row = spend_row(session_id="chat-7")
    row |= {name: stored(row[name]) for name in ("metadata", "proxy_server_request")}
    [logged] = calls_in(written(path, [row]))
    assert (logged.session, logged.duration_ms, logged.lacks) == ("chat-7", 2000, set())
    assert logged.request["model"] == "gpt-4.1"
    [call] = cuemark.load(path).calls
    assert (call.system, call.messages[0].text) == ("Be kind", "Hi")
    assert (call.usage.input_tokens, call.usage.cache_read, call.usage.cache_write) == (2310, 2000, 300)


@pytest.mark.parametrize(
    ("row", "lacks"),
    [
        (spend_row(CUT), {"text"}),
        (spend_row("The file was truncated: why?"), set()),
        (spend_row(model="claude-sonnet-4-5"), {"markers"}),
        (spend_row(proxy_server_request={}), {"prompt"}),
        (
            payload([{"role": "user", "content": "data:image/png;base64,[base64_data truncated: 2KB]"}]),
            {"text"},
        ),
        (payload("[{'role': 'user'...truncated by litellm, this logger does not support"), {"prompt"}),
    ],
)
def test_what_the_logger_cut_is_lacking(path, row, lacks):
    assert [call.lacks for call in calls_in(written(path, [row]))] == [lacks]


def test_an_embedding_and_an_answer_from_litellms_own_cache_are_no_calls(path):
    rows = [spend_row(call_type="aembedding"), spend_row(cache_hit="True"), spend_row(cache_hit="False")]
    assert len(calls_in(written(path, rows))) == 1
