"""Each way in which a prompt cache breaks silently, and what the finding names."""

import json
import uuid

import pytest
from cache_calls import (
    BRIEF,
    MARKER,
    agent_requests,
    as_recorded,
    assistant,
    call,
    chat,
    claude,
    kinds,
    marked,
    system,
    tool,
    tool_turn,
    user,
)

from cuemark import PromptCache
from cuemark.strategies import count_tokens

REMINDER = "<reminder>Answer in one line.</reminder>"


def only(calls):
    [finding] = PromptCache(calls).findings
    return finding


def talk(turns):
    history, requests = [system()], []
    for number in range(turns):
        history = [*history, user(f"Question {number} about {'abcdefghij'[number] * 9}")]
        requests.append(history)
        history = [*history, assistant(f"Answer {number}")]
    return requests


@pytest.mark.parametrize("clock", ["2026-03-01T09:15:0{}Z", "9:1{} AM", "177236000{}.25", "March {}, 2026"])
def test_a_system_prompt_that_opens_with_the_time(clock):
    requests = agent_requests(2)
    for turn, messages in enumerate(requests):
        messages[0] = system(f"Now: {clock.format(turn + 1)}. {BRIEF}")
    finding = only(as_recorded(requests))
    assert (finding.call, finding.kind, finding.path) == (1, "clock", "messages[0].content")
    assert f"character {5 + clock.index('{')}" in finding.cause
    assert clock.format(1) in finding.before and clock.format(2) in finding.after
    assert finding.tokens_lost == pytest.approx(count_tokens(requests[0]), rel=0.02)


def test_the_time_breaks_the_system_prompt_of_one_off_calls_too():
    calls = [chat([system(f"It is 09:1{n}. {BRIEF}"), user(f"Classify ticket {n}")], 0) for n in range(3)]
    assert kinds(calls) == [(1, "clock"), (2, "clock")]


def test_a_random_id_in_the_system_prompt():
    requests = agent_requests(2)
    for turn, messages in enumerate(requests):
        messages[0] = system(f"Trace {uuid.uuid5(uuid.NAMESPACE_OID, str(turn))}. {BRIEF}")
    assert only(as_recorded(requests)).kind == "random-id"


def test_tools_from_a_set():
    orders = ["abc", "bac", "abc"]
    calls = as_recorded(agent_requests(3), lambda turn: {"tools": list(map(tool, orders[turn]))})
    first, second = PromptCache(calls).breaks
    assert (first.kind, first.path, first.before, first.after) == (
        "tool-order",
        "tools[0]",
        "a, b, c",
        "b, a, c",
    )
    assert (second.call, second.previous) == (2, 1)


def test_a_tool_added_or_edited():
    added = as_recorded(agent_requests(2), lambda turn: {"tools": list(map(tool, "ab"[: turn + 1]))})
    assert (only(added).kind, only(added).after) == ("tools", "a, b")
    edited = as_recorded(
        agent_requests(2), lambda turn: {"tools": [{"name": "a", "description": f"v{turn}"}]}
    )
    assert (only(edited).kind, only(edited).path) == ("tools", "tools[0].description")


def test_turn_3_shortens_the_tool_result_of_turn_1():
    requests = agent_requests(3)
    requests[2][3]["content"] = "(cleared)"
    finding = only(as_recorded(requests))
    assert (finding.call, finding.kind, finding.path) == (2, "rewrite", "messages[3].content")
    assert finding.before_mark and finding.app_fault and finding.after == "(cleared)"
    assert finding.tokens_lost == pytest.approx(count_tokens(requests[1][3:]), rel=0.05)
    assert f"It affects {finding.share_lost:.0%} of the prompt." in str(finding)


def test_reloaded_history_changes_the_order_of_chat_arguments():
    requests = agent_requests(2)
    function = requests[1][2]["tool_calls"][0]["function"]
    function["arguments"] = json.dumps(dict(reversed(json.loads(function["arguments"]).items())))
    finding = only(as_recorded(requests))
    assert (finding.kind, finding.path) == ("key-order", "messages[2].tool_calls[0].function.arguments")


def test_reloaded_history_changes_the_order_of_anthropic_input():
    first, second = agent_requests(2, "anthropic")
    use = second[1]["content"][0]
    use["input"] = dict(reversed(use["input"].items()))
    finding = only([claude(marked(first, -1), 0, 3000), claude(marked(second, -1), 3000, 800)])
    assert (finding.kind, finding.path) == ("key-order", "messages[1].content[0].input")


def test_the_order_of_an_envelopes_fields_and_null_fields_are_no_break():
    first, second = agent_requests(2)
    second = [dict(reversed(message.items())) | {"refusal": None} for message in second]
    assert kinds(as_recorded([first, second])) == []


@pytest.mark.parametrize(
    "attach",
    [
        lambda last: [user(f"{last['content']}\n\n{REMINDER}")],
        lambda last: [user(f"{REMINDER}\n\n{last['content']}")],
        lambda last: [user([{"type": "text", "text": text} for text in (last["content"], REMINDER)])],
        lambda last: [last, user(REMINDER)],
        lambda last: [last, system(REMINDER)],
        lambda last: [system(REMINDER), last],
    ],
    ids=["suffix", "prefix", "part", "message", "system-after", "system-before"],
)
def test_a_reminder_that_moves_each_turn(attach):
    calls = [chat([*messages[:-1], *attach(messages[-1])], 1920) for messages in talk(4)]
    found = PromptCache(calls).breaks
    assert [(finding.call, finding.kind) for finding in found] == [(n, "moved-text") for n in (1, 2, 3)]
    assert all(REMINDER in finding.before for finding in found)


@pytest.mark.parametrize("kept", [1, 2], ids=["system", "system-and-task"])
@pytest.mark.parametrize("requests", [talk(6), agent_requests(6)], ids=["talk", "tools"])
def test_dropping_the_oldest_turns_is_a_sliding_window(requests, kept):
    size = 4 if requests[0][-1]["role"] == "tool" else 6 - kept
    windowed = [messages[:kept] + messages[kept:][-size:] for messages in requests]
    cache = PromptCache(as_recorded(windowed))
    slid = [turn for turn in range(6) if windowed[turn] != requests[turn]]
    assert [(finding.call, finding.kind) for finding in cache.breaks] == [(n, "sliding-window") for n in slid]
    assert {row.conversation for row in cache.rows} == {0}


def test_a_window_that_keeps_only_the_last_answer_is_recognised_by_that_answer():
    said = "The nightly job waits for a lock on the invoice table."
    calls = [
        chat([system(), user("Why?")], says=said),
        chat([system(), assistant(said), user("Which lock?")]),
    ]
    assert kinds(calls) == [(1, "sliding-window")]


def test_messages_swapped_dropped_or_inserted():
    *before, last = agent_requests(4)
    changes = {
        "reordered": last[:2] + last[4:6] + last[2:4] + last[6:],
        "dropped": last[:4] + last[6:],
        "inserted": [*last[:4], user("By the way"), *last[4:]],
    }
    for kind, changed in changes.items():
        assert kinds(as_recorded([*before, changed])) == [(3, kind)]


def test_a_summary_in_place_of_old_turns_is_a_break():
    *before, last = agent_requests(4)
    [finding] = PromptCache(as_recorded([*before, [last[0], user("Summary: disks."), *last[-4:]]])).breaks
    assert (finding.call, finding.path, finding.before_mark) == (3, "messages[1].content", True)


def test_a_moving_marker_is_no_break():
    requests = agent_requests(3, "anthropic")
    calls = [
        claude(marked(m, -1), 3000 + 800 * n - 800 if n else 0, 800 if n else 3000)
        for n, m in enumerate(requests)
    ]
    assert kinds(calls) == []


def test_a_moving_cache_point_is_no_break():
    def converse(messages):
        last = {**messages[-1], "content": [*messages[-1]["content"], {"cachePoint": {"type": "default"}}]}
        usage = {"inputTokens": 3, "cacheWriteInputTokens": 2000}
        return call(
            "/model/anthropic.claude-sonnet-4-5/converse",
            {"messages": [*messages[:-1], last]},
            {"usage": usage},
        )

    first = [{"role": "user", "content": [{"text": BRIEF}]}]
    cache = PromptCache([converse(first), converse(first + tool_turn(1, api="bedrock-converse"))])
    cache.assert_prefix_stable()
    assert cache.findings == []


def test_no_marker_on_a_tool_only_turn():
    first = [user("Why so slow?")]
    finding = only(
        [claude(marked(first, 0), 0, 2000), claude(first + tool_turn(1, api="anthropic"), uncached=2800)]
    )
    assert (finding.kind, finding.tokens_lost, finding.is_break) == ("missing-marker", 2000, False)
    assert "tool-only turn has no cache marker" in finding.cause


def test_a_marker_left_behind_on_the_last_text():
    first = [user("Hello")]
    second = [*first, assistant("Hi"), user("Why so slow?")]
    third = marked(second, 2) + tool_turn(1, api="anthropic")
    calls = [
        claude(marked(first, 0), 0, 2000),
        claude(marked(second, 2), 2000, 20),
        claude(third, 2020, uncached=800),
    ]
    assert kinds(calls) == [(2, "missing-marker")]


@pytest.mark.parametrize(("blocks", "expected"), [(19, []), (20, [(1, "lookback")])])
def test_a_marker_searches_twenty_blocks_itself_included(blocks, expected):
    first = [user("Read these.")]
    pages = [{"type": "text", "text": f"Page {n}"} for n in range(blocks - 1)]
    second = marked([*first, assistant("Go on"), user(pages)], -1)
    assert kinds([claude(marked(first, 0), 0, 2000), claude(second, 2000, 100)]) == expected


def test_five_markers():
    finding = only([claude(marked(agent_requests(4, "anthropic")[-1], 0, 2, 4, 6), 0, 5000, **MARKER)])
    assert finding.kind == "too-many-markers" and "5 cache markers" in finding.cause


def test_dropping_an_explicit_breakpoint_loses_the_hit():
    def text(words, mark):
        return user(
            [
                {"type": "text", "text": words}
                | ({"prompt_cache_breakpoint": {"mode": "explicit"}} if mark else {})
            ]
        )

    fields = {"model": "gpt-5.6-sol", "prompt_cache_options": {"mode": "explicit"}}
    first = chat([text(BRIEF, True)], 0, **fields)
    assert kinds(
        [first, chat([text(BRIEF, False), assistant("Read"), text("Sum up", True)], 0, **fields)]
    ) == [(1, "missing-marker")]


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, "thinking"),
        ({"model": "claude-opus-4-8"}, "model"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"output_config": {"effort": "low"}}, "output_config.effort"),
    ],
)
def test_a_parameter_changes_mid_conversation(fields, path):
    first, second = (marked(messages, -1) for messages in agent_requests(2, "anthropic"))
    finding = only([claude(first, 0, 3000), claude(second, 0, 3800, **fields)])
    assert (finding.kind, finding.path) == ("parameter", path)
    assert path in finding.cause and finding.tokens_lost == 3000


def test_settings_that_keep_the_cache_are_no_break():
    fields = [{"temperature": 0}, {"max_tokens": 5, "tool_choice": "none", "parallel_tool_calls": True}]
    assert kinds(as_recorded(agent_requests(2), fields.__getitem__)) == []
    first, second = agent_requests(2, "anthropic")
    cached = {"system": [{"type": "text", "text": BRIEF, **MARKER}]}
    assert (
        kinds([claude(first, 0, 2000, **cached, tool_choice={"type": "any"}), claude(second, 2000, **cached)])
        == []
    )


@pytest.mark.parametrize(
    ("model", "minimum"),
    [
        ("claude-haiku-4-5", 4096),
        ("claude-opus-4-7", 2048),
        ("claude-sonnet-4-5-20250929", 1024),
        ("claude-opus-5", 512),
    ],
)
def test_a_marked_prefix_under_the_models_minimum(model, minimum):
    finding = only([claude(marked([user("Hi")], 0), uncached=minimum - 1, model=model)])
    assert finding.kind == "below-minimum"
    assert f"{minimum:,}, so nothing will be cached" in finding.cause
    assert kinds([claude(marked([user("Hi")], 0), uncached=minimum, model=model)]) == []


def test_an_identical_prefix_that_the_provider_misses_is_not_the_apps_fault():
    requests = agent_requests(4)
    cache = PromptCache([chat(m, read) for m, read in zip(requests, [0, 2816, 0, 4480], strict=True)])
    [finding] = cache.findings
    assert (finding.call, finding.kind, finding.app_fault, cache.breaks) == (2, "provider-miss", False, [])
    cache.assert_progression([0, 2816, 2816, 4480])
    cache.assert_suffix_only()


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"model": "gpt-4o"}, "expired"),
        ({"model": "gpt-4.1", "prompt_cache_retention": "in_memory"}, "expired"),
        ({"model": "gpt-4.1"}, "provider-miss"),
        ({"model": "gpt-5.5", "prompt_cache_retention": "in_memory"}, "provider-miss"),
    ],
)
def test_a_miss_after_the_caches_lifetime_is_named_as_that(fields, kind):
    times = ["2026-03-01T09:00:00+00:00", "2026-03-01T09:01:00+00:00", "2026-03-01T09:20:00+00:00"]
    rows = zip(agent_requests(3), [0, 2816, 0], times, strict=True)
    assert kinds([chat(messages, read, at=at, **fields) for messages, read, at in rows]) == [(2, kind)]


def test_secrets_are_scrubbed_before_the_text_is_cut():
    secret = "sk-" + "x1" * 150
    requests = agent_requests(2)
    for turn, messages in enumerate(requests):
        messages[0] = system(f"Key {secret} run {turn}. {BRIEF}")
    cache = PromptCache(as_recorded(requests), scrub=lambda text: text.replace(secret, "REDACTED"))
    assert "Key REDACTED run 0" in str(cache.breaks[0]) and "x1x1" not in repr(cache.findings)


def test_text_cannot_steer_the_terminal():
    requests = agent_requests(2)
    requests[1][3]["content"] = "\x1b[2J\u202egone\nCall 9"
    message = str(only(as_recorded(requests)))
    assert "\x1b" not in message and "\u202e" not in message and "\nCall 9" not in message


@pytest.mark.parametrize("model", ["gpt-4.1", "a-model-with-unknown-rules"])
def test_a_miss_before_any_hit_is_the_providers_too(model):
    assert kinds([chat(messages, 0, model=model) for messages in agent_requests(2)]) == [(1, "provider-miss")]


def test_a_miss_is_put_down_to_a_first_image_or_to_the_servers_own_edits():
    first = [user("Why so slow?")]
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA" * 999}}

    def second_call(content, **fields):
        second = marked([*first, assistant("Show me"), user(content)], -1)
        return only([claude(marked(first, 0), 2000), claude(second, 0, 2500, **fields)])

    assert (second_call([image]).kind, second_call([image]).app_fault) == ("image", True)
    assert second_call("Here", context_management={"edits": [{"type": "clear"}]}).kind == "server-edit"


def test_a_change_deep_in_a_long_history_is_given_its_own_path():
    requests = agent_requests(21)[-3:]
    requests[2][35]["content"] = "(cleared)"
    [finding] = PromptCache(as_recorded(requests)).breaks
    assert (finding.call, finding.path) == (2, "messages[35].content")
