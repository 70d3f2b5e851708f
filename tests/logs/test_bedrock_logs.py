"""Bedrock's invocation logs, with the fields of AWS's user guide."""

import json

import pytest
from log_rows import calls_in, log_of, written

import cuemark

MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:111122223333"
RULES = "Be kind to all. " * 600
COUNTS = {"inputTokenCount": 10, "cacheReadInputTokenCount": 2000, "cacheWriteInputTokenCount": 300}
USAGE = {"input_tokens": 10, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 300}
MESSAGE = {"type": "message", "role": "assistant", "model": "claude-sonnet-4-5-20250929", "usage": USAGE}
CONVERSED = {
    "output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}},
    "stopReason": "end_turn",
    "metrics": {"latencyMs": 302},
    "usage": {"inputTokens": 10, "outputTokens": 1},
}
ANSWERS = {
    "Converse": CONVERSED,
    "ConverseStream": CONVERSED,
    "InvokeModel": {**MESSAGE, "content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"},
    "InvokeModelWithResponseStream": [
        {"type": "message_start", "message": {**MESSAGE, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop", "amazon-bedrock-invocationMetrics": {"invocationLatency": 302}},
    ],
}


def request(operation, system, texts):
    def text(words):
        return {"text": words} if "Converse" in operation else {"type": "text", "text": words}

    messages = [{"role": ("user", "assistant")[at % 2], "content": [text(t)]} for at, t in enumerate(texts)]
    if "Converse" in operation:
        return {"system": [text(system), {"cachePoint": {"type": "default"}}], "messages": messages}
    marked = {**text(system), "cache_control": {"type": "ephemeral"}}
    return {"anthropic_version": "bedrock-2023-05-31", "system": [marked], "messages": messages}


def entry(operation="Converse", second=0, system=RULES, texts=("Hi",), **fields):
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": f"2026-05-01T10:00:{second:02}Z",
        "region": "eu-west-1",
        "requestId": f"request-{second}",
        "operation": operation,
        "modelId": MODEL,
        "identity": {"arn": f"arn:aws:sts::111122223333:assumed-role/app/run-{second}"},
        "input": {"inputBodyJson": request(operation, system, texts), **COUNTS},
        "output": {"outputBodyJson": ANSWERS[operation], "outputTokenCount": 1},
        **fields,
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.json"


@pytest.mark.parametrize("operation", ANSWERS)
def test_a_break_is_found_in_rows_that_are_out_of_order(path, operation):
    later = entry(operation, 9, f"It is Tuesday. {RULES}", ["Hi", "Hello", "More"])
    missed = json.loads(json.dumps(later).replace(": 2000", ": 0").replace(": 300", ": 2330"))
    log = cuemark.load(written(path, [missed, entry(operation, 1, f"It is Monday. {RULES}")]))
    assert [(call.text, call.usage.input_tokens, call.usage.cache_read) for call in log.calls] == [
        ("Hello", 2310, 2000),
        ("Hello", 2340, 0),
    ]
    [finding] = [finding for finding in log.prompt_cache.findings if finding.is_break]
    assert "Monday" in finding.before
    assert "Tuesday" in finding.after


@pytest.mark.parametrize("operation", ANSWERS)
def test_bodies_that_are_in_s3_are_lacking_and_their_tokens_count(path, operation):
    elsewhere = {"input": {"inputBodyS3Path": "s3://b/in", **COUNTS}, "output": {"outputTokenCount": 1}}
    [call] = cuemark.load(written(path, [entry(operation, **elsewhere)])).calls
    assert (call.usage.input_tokens, call.usage.cache_read, call.usage.cache_write) == (2310, 2000, 300)
    assert [call.lacks for call in calls_in(path)] == [{"prompt"}]


@pytest.mark.parametrize(
    "model",
    [
        f"{ARN}:inference-profile/{MODEL}",
        f"{ARN}:foundation-model/{MODEL[3:]}",
        f"{ARN}:application-inference-profile/abc123",
    ],
)
def test_an_arn_gives_the_model(path, model):
    [call] = cuemark.load(written(path, [entry("InvokeModelWithResponseStream", modelId=model)])).calls
    assert "anthropic.claude-sonnet-4-5" in call.endpoint.model
    assert "111122223333" not in call.request.url


def test_the_runs_of_one_role_have_one_credential(path):
    user = {"arn": "arn:aws:iam::111122223333:user/batch"}
    rows = [entry(), entry("InvokeModelWithResponseStream", 1), entry(second=2, identity=user)]
    first, second, third = calls_in(written(path, rows))
    assert first.headers == second.headers != third.headers
    assert first.duration_ms == second.duration_ms == 302


def test_a_failure_has_its_status_and_an_embedding_is_no_call(path):
    embedding = {"modelId": "amazon.titan-embed-text-v2:0", "input": {"inputBodyJson": {"inputText": "Hi"}}}
    rows = [entry(errorCode="ThrottlingException", output=None), entry("InvokeModel", 1, **embedding)]
    assert [call.status for call in calls_in(written(path, rows))] == [429]


@pytest.mark.parametrize("envelope", ["events", "logEvents", None])
def test_cloudwatch_events_are_read_and_a_cut_one_is_named(path, envelope):
    whole = json.dumps(entry())
    texts = ["Permissions are correctly set for Amazon Bedrock logs.", whole, whole[:200], whole]
    events = [{"timestamp": 0, "message": text} for text in texts]
    path.write_text(json.dumps({envelope: events} if envelope else events, indent=2))
    log = log_of(path)
    assert [call.id for call in log] == ["request-0"]
    [problem] = log.problems
    assert "its message is not a JSON object" in problem
