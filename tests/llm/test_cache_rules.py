"""What each provider caches, counts and says about it."""

import json

import pytest
from cache_calls import BRIEF, MARKER, assistant, call, chat, claude, kinds, system, user

from cuemark import Call, PromptCache, Recording, Request, Response, ToolCall, Usage
from cuemark.llm.generations import answer_of
from cuemark.llm.reading.blocks import message_blocks
from cuemark.prompt_cache.judging import Audit
from cuemark.prompt_cache.rules.short_reads import simulate
from cuemark.review.transcript import transcript

ONE = [user("When is high water?")]
TWO = [*ONE, assistant("At noon."), user("And tomorrow?")]
THINKING = {"type": "thinking", "thinking": "Let me see. " * 9, "signature": "c2ln"}
OPENAI, ANTHROPIC = "https://api.openai.com", "https://api.anthropic.com"


def breaks(*calls):
    return [(found.kind, found.path) for found in PromptCache(list(calls)).breaks]


def responses(items, answer=None, **fields):
    body = {"model": "gpt-5", "instructions": BRIEF, "input": items, **fields}
    return call("/v1/responses", body, answer or {"output": []}, base=OPENAI)


def streamed(path, *events):
    chunks = [b"data: %s\n\n" % json.dumps(event).encode() for event in events]
    return Call.of(Recording(Response(200, [], chunks, "sse"), Request("POST", ANTHROPIC + path, {}, b"{}")))


@pytest.mark.parametrize(
    "message",
    [
        assistant([THINKING, {"type": "text", "text": "Noon"}]),
        assistant([{"type": "redacted_thinking", "data": "eA=="}, {"type": "text", "text": "Noon"}]),
        assistant([{"reasoningContent": {"reasoningText": {"text": "Hm"}}}, {"text": "Noon"}]),
        assistant("Noon") | {"reasoning_content": "Hm"},
        assistant("Noon") | {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text"}]},
        {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": "Noon"}]},
        {"role": "model", "parts": [{"text": "Noon", "thoughtSignature": "c2ln"}]},
    ],
)
def test_reasoning_is_a_block_of_its_own(message):
    thought, answer = message_blocks(message)
    assert (thought.is_reasoning, answer.is_reasoning, answer.value) == (True, False, "Noon")


def test_a_thread_holds_its_system_prompt_and_tools():
    def turn(number, read, **fields):
        usage = {
            "input_tokens": 3,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": 2100 - read,
        }
        body = {"model": "claude-sonnet-5", "messages": [user(f"Step {number}")], **MARKER, **fields}
        return call("/v1/messages", body, {"id": f"msg_{number}", "content": [], "usage": usage})

    def after(number):
        return {"type": "continue", "previous_message_id": f"msg_{number}"}

    calls = [turn(1, 0, system=BRIEF, tools=[{"name": "tide"}], thread={"type": "create"})]
    calls += [turn(2, 2090, thread=after(1)), turn(3, 2095, thread=after(2))]
    assert kinds(calls) == []
    assert breaks(*calls, turn(4, 0, thread=after(3), speed="fast")) == [("parameter", "speed")]


def test_a_previous_response_holds_system_messages_and_not_instructions():
    first = responses([system(), *ONE], {"id": "r1", "output": []})
    assert breaks(first, responses(TWO[2:], previous_response_id="r1")) == []
    assert breaks(first, responses(TWO[2:], previous_response_id="r1", instructions="Be brief."))


@pytest.mark.parametrize(
    ("model", "effort", "is_break"),
    [
        ("sonnet-5", "high", False),
        ("sonnet-5", "medium", True),
        ("opus-5-5", "medium", False),
        ("opus-5-5", "high", True),
    ],
)
def test_only_an_effort_other_than_the_models_default_is_a_change(model, effort, is_break):
    model = f"claude-{model}"
    first = claude(ONE, 0, 2100, model=model, **MARKER)
    assert (
        bool(breaks(first, claude(TWO, model=model, output_config={"effort": effort}, **MARKER))) == is_break
    )

    def converse(messages, **fields):
        body = {
            "system": [{"text": BRIEF}],
            "messages": [*messages, user([{"cachePoint": {"type": "default"}}])],
        }
        return call(f"/model/anthropic.{model}/converse", body | fields, {})

    assert bool(breaks(converse(ONE), converse(TWO, outputConfig={"effort": effort}))) == is_break


def test_turning_citations_on_changes_a_setting():
    cited = user(
        [{"type": "document", "source": {"type": "text", "data": "x"}, "citations": {"enabled": True}}]
    )
    on = claude([*TWO, cited], 0, 2200, **MARKER)
    assert breaks(claude(ONE, 0, 2100, **MARKER), on) == [("parameter", "citations")]
    assert breaks(on, claude([*TWO, cited, *TWO[1:]], 2200, 9, **MARKER)) == []


@pytest.mark.parametrize(
    ("model", "is_new_turn", "is_break"),
    [
        ("claude-haiku-4-5-20251001", True, False),
        ("claude-sonnet-4-20250514", True, False),
        ("claude-haiku-4-5", False, True),
        ("claude-sonnet-4-6", True, True),
        ("claude-opus-4-5", True, True),
    ],
)
def test_thinking_may_be_dropped_only_where_the_server_would_drop_it(model, is_new_turn, is_break):
    def step(number, *thinking):
        use = {"type": "tool_use", "id": f"t{number}", "name": "tide", "input": {}}
        return [assistant([*thinking, use]), user([{"type": "tool_result", "tool_use_id": f"t{number}"}])]

    first = [*ONE, *step(1, THINKING), *step(2, THINKING), *step(3, THINKING)]
    second = [*ONE, *step(1), *step(2), *step(3), *(TWO[1:] if is_new_turn else step(4))]
    calls = [claude(messages, 5000, 9, model=model, **MARKER) for messages in (first, second)]
    assert [found.is_break for found in PromptCache(calls).findings] == [True] * is_break


def test_a_deferred_function_shows_its_name_unless_a_namespace_holds_it():
    def deferred(name, **parameters):
        return {"type": "function", "name": name, "parameters": parameters, "defer_loading": True}

    def changes(before, after):
        return bool(breaks(responses(ONE, tools=before), responses(TWO, tools=after)))

    assert changes([deferred("a")], [deferred("b")])
    assert not changes([deferred("a")], [deferred("a", type="object")])
    assert not changes(*([{"type": "namespace", "name": "sea", "tools": [deferred(name)]}] for name in "ab"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("chat_template_kwargs", {"enable_thinking": False}),
        ("enable_thinking", True),
        ("documents", [{"text": "A tide table"}]),
        ("cache_salt", "x"),
    ],
)
def test_what_a_chat_template_writes_is_a_setting(name, value):
    first = chat([system(), *ONE], model="qwen3")
    assert breaks(first, chat([system(), *TWO], model="qwen3", **{name: value})) == [("parameter", name)]
    assert breaks(first, chat([system(), *TWO], model="qwen3", top_k=3, chat_template_kwargs={})) == []


@pytest.mark.parametrize(
    ("first", "fields", "output"),
    [
        (user([{"type": "input_image", "image_url": "https://example.com/a.png"}]), {}, []),
        (ONE[0], {"tools": [{"type": "web_search_preview"}]}, []),
        (ONE[0], {"tools": [{"type": "file_search"}]}, [{"type": "file_search_call"}]),
    ],
)
def test_tokens_that_are_no_prefix_are_not_missed(first, fields, output):
    answer = {"output": output, "usage": {"input_tokens": 9000, "input_tokens_details": {"cached_tokens": 0}}}
    calls = [responses(items, answer, instructions="", **fields) for items in ([first], [first, *TWO[1:]])]
    assert kinds(calls) == []
    assert [row.input_tokens for row in PromptCache(calls).rows] == [9000, 9000]


def test_a_compaction_is_billed_and_its_writes_count():
    steps = [
        {"type": "compaction", "input_tokens": 9, "output_tokens": 70, "cache_creation_input_tokens": 5000}
    ]
    usage = {"input_tokens": 200, "output_tokens": 5, "cache_creation_input_tokens": 0, "iterations": steps}
    found = call("/v1/messages", {"model": "claude-sonnet-5", "messages": ONE, **MARKER}, {"usage": usage})
    assert (found.usage, kinds([found])) == (Usage(5209, 75, None, 5000), [])


def test_a_write_for_an_hour_costs_more():
    pytest.importorskip("genai_prices")

    def cost(hourly):
        usage = {"input_tokens": 0, "cache_creation_input_tokens": 100_000}
        usage["cache_creation"] = {"ephemeral_1h_input_tokens": hourly}
        return call("/v1/messages", {"model": "claude-sonnet-4-5"}, {"usage": usage}, base=ANTHROPIC).cost

    assert (cost(0), cost(100_000)) == pytest.approx((0.375, 0.6))


@pytest.mark.parametrize(
    ("usage", "wanted"),
    [
        ({"num_cached_tokens": 32}, Usage(64, 6, 32)),
        ({"completion_tokens_details": {"reasoning_tokens": 4}, "total_tokens": 74}, Usage(64, 10)),
        ({"completion_tokens_details": {"reasoning_tokens": 4}, "total_tokens": 70}, Usage(64, 6)),
    ],
)
def test_the_counts_of_servers_that_copy_openai(usage, wanted):
    answer = {"usage": {"prompt_tokens": 64, "completion_tokens": 6, **usage}}
    assert call("/v1/chat/completions", {}, answer).usage == wanted


def test_a_refusal_and_a_legacy_function_call_are_answers():
    message = {"refusal": "No.", "function_call": {"name": "tide", "arguments": '{"day": 1}'}}
    found = call("/v1/chat/completions", {}, {"choices": [{"message": message}]})
    assert (found.text, found.tool_calls) == ("No.", [ToolCall("tide", {"day": 1})])
    refused = {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]}
    assert responses(ONE, refused).text == "No."


@pytest.mark.parametrize("path", ["/v1/chat", "/api/chat", "/endpoints/llama/invocations"])
def test_the_shape_decides_the_api_where_the_path_does_not(path):
    answer = {"choices": [{"message": assistant("At noon.")}], "usage": {"prompt_tokens": 2100}}
    calls = [
        call(path, {"messages": [system(f"{at} {BRIEF}"), *m]}, answer)
        for at, m in [("09:00", ONE), ("09:01", TWO)]
    ]
    assert (calls[0].text, calls[0].usage.input_tokens, kinds(calls)) == ("At noon.", 2100, [(1, "clock")])


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        (
            {"type": "tools_changed", "cache_missed_input_tokens": 4100},
            "Anthropic says that the tools changed, which affects about 4,100 cached tokens",
        ),
        ({"type": "new_kind"}, "Anthropic says that the reason is 'new_kind'"),
        (None, None),
    ],
)
def test_anthropics_own_diagnostics_are_put_in_words(reason, words):
    message = {"type": "message", "diagnostics": {"cache_miss_reason": reason}}
    stream = streamed("/v1/messages", {"type": "message_start", "message": message}, {"type": "message_stop"})
    for found in (call("/v1/messages", {}, message), stream):
        assert answer_of(found).cache_diagnostics == words


@pytest.mark.parametrize(
    ("said", "words"),
    [
        (
            {"type": "cache_miss", "reason": "tools_changed", "cache_missed_tokens": 4100},
            "OpenAI says that the tools changed, which affects about 4,100 cached tokens",
        ),
        ({"type": "cache_miss", "reason": "new_kind"}, "OpenAI says that the reason is 'new_kind'"),
        ({"type": "unavailable"}, "OpenAI says that it cannot tell why"),
        ({"type": "cache_hit"}, None),
        (None, None),
    ],
)
def test_openais_own_diagnostics_are_put_in_words(said, words):
    answer = {"object": "response", "prompt_cache_diagnostics": said}
    stream = streamed("/v1/responses", {"type": "response.completed", "response": answer})
    for found in (call("/v1/responses", {}, answer), stream):
        assert answer_of(found).cache_diagnostics == words


@pytest.mark.parametrize(
    ("model", "default", "other"),
    [
        ("gpt-5-mini", "medium", "low"),
        ("gpt-5.2", "none", "medium"),
        ("gpt-5.2-chat-latest", "medium", "none"),
        ("gpt-5.4-mini", "none", "medium"),
        ("gpt-5.5", "medium", "none"),
        ("gpt-5.6-sol", "medium", "none"),
        ("o3", "medium", "high"),
    ],
)
def test_naming_openais_default_effort_is_no_change(model, default, other):
    def after(effort):
        return breaks(responses(ONE, model=model), responses(TWO, model=model, reasoning={"effort": effort}))

    assert (after(default), after(other)) == ([], [("parameter", "reasoning.effort")])


@pytest.mark.parametrize(
    ("model", "field", "default", "other"),
    [
        ("claude-sonnet-4-6", "thinking", {"type": "disabled"}, {"type": "adaptive"}),
        ("claude-3-5-haiku-latest", "thinking", {"type": "disabled"}, {"type": "adaptive"}),
        ("claude-sonnet-5", "thinking", {"type": "adaptive"}, {"type": "disabled"}),
        ("claude-haiku-5-5", "thinking", {"type": "adaptive"}, {"type": "disabled"}),
        ("claude-sonnet-5-5", "output_config", {"effort": "high"}, {"effort": "medium"}),
        ("claude-sonnet-5-6", "output_config", {"effort": "medium"}, {"effort": "high"}),
    ],
)
def test_naming_claudes_default_is_no_change(model, field, default, other):
    def after(value):
        first = claude(ONE, 0, 2000, model=model, **MARKER)
        return [kind for kind, _ in breaks(first, claude(TWO, model=model, **MARKER, **{field: value}))]

    assert (after(default), after(other)) == ([], ["parameter"])


@pytest.mark.parametrize(("minutes", "kind"), [(20, "provider-miss"), (50, "expired")])
def test_a_day_of_retention_usually_lasts_half_an_hour(minutes, kind):
    first = chat([system(), *ONE], 1536, at="2026-01-01T09:00:00Z")
    second = chat([system(), *TWO], 0, at=f"2026-01-01T09:{minutes}:00Z")
    assert kinds([first, second]) == [(1, kind)]


def on_gpt_6_2(instructions, items, sent, read=0, model="gpt-6.2-sol"):
    usage = {"input_tokens": sent, "output_tokens": 2, "input_tokens_details": {"cached_tokens": read}}
    return responses(items, {"output": [], "usage": usage}, model=model, instructions=instructions)


@pytest.mark.parametrize(("model", "found"), [("gpt-6.1-sol", [(1, "clock")]), ("gpt-6.2-sol", [])])
def test_instructions_may_change_from_gpt_6_2(model, found):
    first = on_gpt_6_2("It is 09:00:01.", [system(), *ONE], 2010, model=model)
    second = on_gpt_6_2("It is 09:00:07.", [system(), *TWO], 2030, 2000, model=model)
    assert kinds([first, second]) == found
    assert second.system == f"It is 09:00:07.\n{BRIEF}"


def test_long_fixed_instructions_are_wasted_on_each_call_from_gpt_6_2():
    histories = [ONE, TWO, [*TWO, assistant("At one."), user("Thanks.")]]
    cache = PromptCache([on_gpt_6_2(f"{BRIEF} {n}", one, 2000 + 9 * n) for n, one in enumerate(histories)])
    [finding], [cause] = cache.findings, cache.causes
    assert (finding.call, finding.kind, finding.path) == (1, "uncached-text", "instructions")
    assert finding.app_fault and finding.tokens_lost == pytest.approx(2000, rel=0.02)
    assert (cause.calls, cause.wasted_tokens) == (2, cache.wasted_tokens)
    assert cache.wasted_tokens == pytest.approx(4000, rel=0.02)


def test_a_script_bills_those_instructions_and_never_reads_them(send, record):
    with record() as cassette:
        cassette.reply("ok", times=2)
        for items in (ONE, TWO):
            send(f"{OPENAI}/v1/responses", {"model": "gpt-6.2-sol", "instructions": BRIEF, "input": items})
    usage = cassette.calls[1].usage
    assert usage.cache_read == 0 and usage.input_tokens > 2000


def test_those_instructions_are_shown_when_they_change():
    calls = [on_gpt_6_2(text, items, 20) for text, items in [("A", ONE), ("A", TWO), ("B", TWO)]]
    shown = transcript(calls, PromptCache(calls))
    systems = [[line.text for line in one.prompt if line.label == "system"] for one in shown]
    assert systems == [["A"], [], ["B"]]


def predicted(*calls):
    return [usage.cache_read for usage in simulate(list(Audit(calls, str).steps()))]


def test_the_simulator_learns_from_a_read_under_the_minimum():
    def second(first_read):
        calls = (
            chat(m, read, tokens=400, model="gemini-2.5-flash") for m, read in [(ONE, first_read), (TWO, 0)]
        )
        return predicted(*calls)

    assert (second(0), second(300)) == ([0, 0], [0, 300])


def test_the_simulator_reads_a_named_cache_at_once():
    body, answer = (
        {"cachedContent": "cachedContents/a", "contents": ONE},
        {"usageMetadata": {"promptTokenCount": 3000}},
    )
    assert predicted(call("/v1/models/gemini-3-flash:generateContent", body, answer)) == [2995]
