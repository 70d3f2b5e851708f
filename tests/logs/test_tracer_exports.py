"""Spans, Langfuse's observations and LangSmith's runs: their envelopes, their counts and their gaps."""

import json

import pytest
from logging_apps import calls_in

import cuemark
from cuemark.storage.logs.reading import Log, format_of

CLAUDE = "claude-sonnet-4-5"
START_S = 1_770_000_000
QUESTION = [{"role": "user", "content": "Hi"}]
PARTS = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}])


@pytest.fixture
def write(tmp_path):
    def write(*rows):
        (path := tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


def counts(path):
    usages = (call.usage for call in cuemark.load(path).calls)
    return [
        (usage.input_tokens, usage.output_tokens, usage.cache_read, usage.cache_write) for usage in usages
    ]


def typed(value):
    if isinstance(value, dict):
        return {
            "kvlistValue": {"values": [{"key": key, "value": typed(item)} for key, item in value.items()]}
        }
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(typed, value))}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def span(id, attributes, *, parent="", start=0, end=1, name="chat", **fields):
    return {
        "traceId": "ab",
        "spanId": id,
        "parentSpanId": parent,
        "name": name,
        "startTimeUnixNano": str((START_S + start) * 10**9),
        "endTimeUnixNano": str((START_S + end) * 10**9),
        "attributes": typed(attributes)["kvlistValue"]["values"],
        **fields,
    }


def otlp(*spans, library="one"):
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": library}, "spans": spans}]}]}


def used(tokens, more=()):
    usage = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 5}
    return {"gen_ai.request.model": CLAUDE, **usage, **dict(more)}


def observation(id="o1", **fields):
    times = {"startTime": "2026-03-01T10:00:00Z", "endTime": "2026-03-01T10:00:02Z"}
    usual = {
        "type": "GENERATION",
        "model": CLAUDE,
        "input": QUESTION,
        "usageDetails": {"input": 9, "output": 5},
    }
    return {"id": id, "traceId": "t", **times, **usual, **fields}


def run(id="r1", **fields):
    return {
        "id": id,
        "run_type": "llm",
        "start_time": "2026-03-01T10:00:00",
        "end_time": "2026-03-01T10:00:02",
        "session_id": "the project",
        "inputs": {"model": "gpt-4.1", "messages": QUESTION},
        "outputs": {"usage_metadata": {"input_tokens": 9, "output_tokens": 5}},
        **fields,
    }


@pytest.mark.parametrize(
    ("name", "input_tokens", "tool"),
    [
        ("otel/tempo_export_with_batches.json", [2256, 2392], "helm_list_releases"),
        ("langfuse/langgraph-python-2025-08-22.trace.json", [60, 108], "Web-Search"),
        ("langfuse/openai-agents-2025-09-30.trace.json", [55, 85], "get_weather"),
        ("langsmith/langsmith_py_wrap_openai_.json", [9], None),
    ],
)
def test_public_samples_have_each_call_once_and_no_break(corpus, name, input_tokens, tool):
    log = cuemark.load(corpus.parent / "logs" / name)
    assert [call.usage.input_tokens for call in log.calls] == input_tokens
    assert [call.name for call in log.calls[0].tool_calls] == ([tool] if tool else [])
    assert not tool or tool in [offered.name for offered in log.calls[0].tools]
    assert log.calls[-1].text
    assert log.prompt_cache.breaks == []


@pytest.mark.parametrize(
    "row",
    [
        {"batches": [{"size": 1}]},
        {"data": [{"type": "SPAN"}, 1]},
        {"runs": [{"id": 1}, "x"]},
        {"observations": [1]},
    ],
)
def test_other_json_with_the_same_words_is_no_log(write, row):
    assert format_of(write(row)) is None


@pytest.mark.parametrize(
    ("sent", "read", "written"),
    [
        (2105, "cache_read.input_tokens", "cache_write.input_tokens"),
        (2105, "cache_read.input_tokens", "cache_creation.input_tokens"),
        (2105, "cache_read_input_tokens", "cache_creation_input_tokens"),
        (5, "cache_read_input_tokens", "cache_creation_input_tokens"),
    ],
)
def test_a_spans_input_includes_the_cached_tokens(write, sent, read, written):
    attributes = used(sent, {f"gen_ai.usage.{read}": 2000, f"gen_ai.usage.{written}": 100})
    assert counts(write(otlp(span("1", attributes)))) == [(2105, 5, 2000, 100)]


def test_logfires_raw_usage_gives_the_hours_writes(write):
    raw = json.dumps({"input_tokens": 5, "cache_creation": {"ephemeral_1h_input_tokens": 100}})
    [call] = calls_in(write(otlp(span("1", used(105, {"gen_ai.usage.raw": raw})))))
    details = call.response["usage"]["prompt_tokens_details"]
    assert details["cache_creation_token_details"] == {"ephemeral_1h_input_tokens": 100}


def test_a_stream_that_logfire_logs_at_its_start_and_its_end_counts_once(write):
    request = {"request_data": "{}", "gen_ai.operation.name": "chat", "gen_ai.input.messages": PARTS}
    answered = used(10, {"gen_ai.response.id": "msg_1"})
    ended = answered | request | {"logfire.span_type": "log", "duration": 3}
    by_logfire = otlp(span("1", request), span("2", ended, start=4, end=4))
    [call] = calls_in(write(otlp(span("3", answered), library="the SDK's own"), by_logfire))
    assert (call.sent_s, call.duration_ms) == (START_S + 1, 3000)


def test_agents_and_embeddings_are_no_calls_nor_are_spans_that_repeat_those_below(write):
    spans = [
        span("agent", used(30, {"gen_ai.operation.name": "invoke_agent"}), end=9),
        span("chain", used(30), parent="agent", end=8),
        span("step", {}, parent="chain", end=7),
        span("1", used(10), parent="step"),
        span("2", used(20), parent="step", start=2, end=3),
        span("3", used(7, {"gen_ai.operation.name": "embeddings"}), parent="step"),
    ]
    assert [count[0] for count in counts(write(otlp(*spans)))] == [10, 20]


def test_a_call_whose_tool_makes_another_is_no_repeat(write):
    spans = span("outer", used(50), end=9), span("inner", used(10), parent="outer", start=2, end=3)
    assert [count[0] for count in counts(write(otlp(*spans)))] == [50, 10]


def test_calls_that_are_alike_all_count_and_of_two_tracers_the_fuller_is_kept(write):
    bare = otlp(*(span(id, used(10)) for id in "abc"))
    full = otlp(*(span(id, used(10, {"gen_ai.input.messages": PARTS})) for id in "def"), library="two")
    assert [call.lacks for call in calls_in(write(bare, full))] == [{"markers", "settings"}] * 3


def test_no_call_of_a_long_log_is_held_back(write):
    assert (
        len(calls_in(write(*(otlp(span(str(at), used(10), start=at, end=at + 1)) for at in range(200)))))
        == 200
    )


def test_messages_may_be_structured_values(write):
    attributes = used(
        10, {"gen_ai.input.messages": json.loads(PARTS), "gen_ai.system_instructions": "Be brief."}
    )
    [call] = cuemark.load(write(otlp(span("1", attributes)))).calls
    assert (call.system, call.messages[0].text) == ("Be brief.", "Hi")


def test_flat_messages_keep_the_order_of_their_numbers(write):
    flat = {
        f"gen_ai.prompt.{at}.{name}": value
        for at in range(12)
        for name, value in (("role", "user"), ("content", str(at)))
    }
    [call] = calls_in(write(otlp(span("1", used(10, sorted(flat.items()))))))
    assert [message["content"] for message in call.request["messages"]] == list(map(str, range(12)))


@pytest.mark.parametrize(
    ("attributes", "dropped", "lack"),
    [
        ({"gen_ai.input.messages": PARTS[:-9]}, 0, "prompt"),
        ({"gen_ai.input.messages": PARTS, "gen_ai.tool.definitions": '[{"name": "fi'}, 0, "tools"),
        ({"gen_ai.input.messages": PARTS}, 1, "system"),
        ({"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Hi"}, 1, "prompt"),
        ({"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "a" * 4096}, 0, "text"),
        ({"gen_ai.prompt.0.role": "tool", "gen_ai.prompt.0.content": "42"}, 0, "tools"),
        (
            {
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.content": "__REDACTED__",
            },
            0,
            "prompt",
        ),
        (
            {
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.contents.0.message_content.text": "__REDACTED__",
            },
            0,
            "prompt",
        ),
    ],
)
def test_what_a_span_lost_is_a_lack(write, attributes, dropped, lack):
    [call] = calls_in(write(otlp(span("1", used(10, attributes), droppedAttributesCount=dropped))))
    assert lack in call.lacks


def test_a_bad_span_is_named_and_the_others_are_read(write):
    path = write(otlp(span("1", used("many")), None, span("2", used(10))))
    log = Log({path: format_of(path)})
    assert (len(list(log)), log.bad_rows) == (1, 2)
    assert "many" not in str(log.problems).replace(str(path), "")


@pytest.mark.parametrize(
    "row",
    [
        otlp(span("1", {"gen_ai.operation.name": "chat"}, status={"code": 2, "message": "Error code: 429"})),
        observation(level="ERROR", statusMessage="Error code: 429", usageDetails={}),
        run(outputs=None, error="RateLimitError('Error code: 429')"),
    ],
)
def test_a_failed_call_has_its_status(write, row):
    assert [call.status for call in calls_in(write(row))] == [429]


@pytest.mark.parametrize(
    "details",
    [
        {"input": 5, "input_cache_read": 2000, "input_cache_creation": 100, "total": 2110},
        {"input": 2105, "input_cache_read": 2000, "input_cache_creation": 100, "total": 2110},
        {"input": 5, "input_cached_tokens": 2000, "input_cache_write": 100},
        {"input": 5, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 100, "total": 10},
        {"input": 2105, "prompt_details.cache_read": 2000, "prompt_details.cache_write": 100, "total": 2110},
        {"input": 2105, "cache_read.input_tokens": 2000, "cache_creation.input_tokens": 100, "total": 4210},
        {
            "input": 5,
            "input_cache_read": 2000,
            "input_cache_creation": 0,
            "input_ephemeral_5m_input_tokens": 100,
        },
        {"input": 2, "input_audio": 3, "input_cache_read": 2000, "input_cache_creation": 100},
        {
            "input": 5,
            "input_cache_read": 2000,
            "input_cache_creation": 100,
            "output": 1,
            "output_reasoning": 4,
        },
    ],
)
def test_langfuses_sets_of_counts_agree(write, details):
    assert counts(write(observation(usageDetails={"output": 5} | details))) == [(2105, 5, 2000, 100)]


def test_langfuses_input_is_the_rest_even_if_it_is_the_larger_part(write):
    details = {"input": 3000, "input_cached_tokens": 1024, "output": 5, "total": 4029}
    assert counts(write(observation(usageDetails=details))) == [(4024, 5, 1024, None)]


@pytest.mark.parametrize(
    "row",
    [
        {"data": [observation(sessionId="s"), observation("o2", type="SPAN")], "meta": {}},
        {"id": "t", "sessionId": "s", "observations": [observation()]},
        {"trace": {"sessionId": "s"}, "observations": [observation(input=json.dumps(json.dumps(QUESTION)))]},
        {"runs": [run(extra={"metadata": {"thread_id": "s"}}), run("r2", run_type="chain")]},
        run("r0", run_type="chain", child_runs=[run(extra={"metadata": {"session_id": "s"}})]),
    ],
)
def test_envelopes_give_the_call_and_its_session(write, row):
    [call] = calls_in(write(row))
    assert (call.session, call.request["messages"], call.duration_ms) == ("s", QUESTION, 2000)


@pytest.mark.parametrize("text", ['"Hello," she said.', "[1] is the source.", "{name} is a field."])
def test_an_answer_that_only_begins_like_json_is_kept(write, text):
    for output in (text, json.dumps(text)):
        assert cuemark.load(write(observation(output=output))).calls[0].text == text


def test_an_answer_whose_json_is_cut_short_is_not_taken_for_text(write):
    whole = json.dumps({"role": "assistant", "content": "Hello"})
    for output in (whole[:-4], json.dumps(whole)[:-6]):
        assert cuemark.load(write(observation(output=output))).calls[0].text == ""


def test_a_blob_export_without_content_lacks_the_prompt(write):
    row = {
        "id": "o1",
        "trace_id": "t",
        "type": "GENERATION",
        "start_time": "2026-03-01 10:00:00.000000",
        "provided_model_name": CLAUDE,
        "usage_details": {"input": 5, "input_cache_read": 2000, "output": 5},
        "session_id": "s",
    }
    [call] = calls_in(write(row))
    assert (call.lacks, call.session, call.sent_s) == ({"prompt"}, "s", 1_772_359_200)
    assert counts(write(row)) == [(2005, 5, 2000, None)]


def test_a_runs_project_is_no_session_and_its_headers_stay_out_of_the_body(write):
    inputs = {
        "model": "gpt-4.1",
        "messages": QUESTION,
        "extra_headers": {"X-Team": "a"},
        "extra_body": {"top_k": 1},
    }
    [call] = calls_in(write(run(inputs=inputs)))
    assert (call.session, call.headers) == ("", {"x-team": "a"})
    assert call.request == {"model": "gpt-4.1", "messages": QUESTION, "top_k": 1}


def test_a_run_with_hidden_content_keeps_its_counts(write):
    totals = {
        "prompt_tokens": 2005,
        "completion_tokens": 5,
        "prompt_token_details": {"priority_cache_read": 2000},
    }
    path = write(run(inputs={}, outputs={}, extra={"metadata": {"ls_model_name": "gpt-4.1"}}, **totals))
    assert (calls_in(path)[0].lacks, counts(path)) == ({"prompt"}, [(2005, 5, 2000, None)])


def test_a_wrapped_client_inside_a_frameworks_run_counts_once(write):
    assert len(calls_in(write(run(), run("r2", parent_run_id="r1"), run("r3")))) == 2
