"""What is sent again, whether or not the calls look like one conversation."""

import itertools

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
    log,
    marked,
    system,
    tool,
    user,
)

from cuemark import Call, PromptCache
from cuemark.strategies import count_tokens

HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


def brief(marker=MARKER, text=BRIEF):
    return {"system": [{"type": "text", "text": text, **marker}]}


def holds(calls):
    cache = PromptCache(calls)
    cache.assert_holds()
    return cache.findings == [] and cache.wasted_tokens == 0


def test_a_history_that_only_grows_wastes_nothing():
    assert holds(as_recorded(agent_requests(4)))


def test_waste_is_what_is_sent_again_behind_the_change_and_not_what_was_cut():
    requests = agent_requests(4)
    requests[3][3]["content"] = "(cleared)"
    cache = PromptCache(as_recorded(requests))
    assert cache.wasted_tokens == pytest.approx(count_tokens(requests[2][4:]), rel=0.1)
    assert [row.wasted_tokens for row in cache.rows] == [0, 0, 0, cache.wasted_tokens]
    [finding] = cache.findings
    assert finding.share_lost == pytest.approx(
        count_tokens(requests[2][3:]) / count_tokens(requests[2]), abs=0.03
    )
    with pytest.raises(AssertionError, match=rf"(?s)does not hold.*{finding.share_lost:.0%} of the prompt"):
        cache.assert_holds()


def test_a_prompt_too_short_for_any_cache_breaks_but_wastes_nothing():
    first = [system("Be brief. It is 09:15."), user("Hi")]
    cache = PromptCache(
        [chat(first), chat([system("Be brief. It is 09:16."), first[1], assistant("ok"), user("?")])]
    )
    assert ([finding.kind for finding in cache.breaks], cache.wasted_tokens) == (["clock"], 0)


@pytest.mark.parametrize(
    ("messages", "kind"),
    [
        (lambda name: [system(f"You are helping {name}.\n{BRIEF}"), user("Hello")], "system"),
        (lambda name: [user(f"What does this say of {name}?"), user(BRIEF)], "rewrite"),
    ],
)
def test_what_differs_comes_before_what_separate_calls_share(messages, kind):
    cache = PromptCache([chat(messages(name)) for name in ("Ada", "Bo", "Cy")])
    assert [(finding.call, finding.kind) for finding in cache.breaks] == [(1, kind), (2, kind)]
    assert cache.wasted_tokens == pytest.approx(2 * len(BRIEF) / 4, rel=0.1)


def test_what_differs_may_come_last():
    assert holds([chat([system(), user(BRIEF[::-1]), user(f"And {name}?")]) for name in ("Ada", "Bo")])
    assert kinds([chat([system(f"{BRIEF} It is 09:1{n}."), user(f"Ticket {n}")]) for n in range(3)]) == []


@pytest.mark.parametrize("field", ["model", "prompt_cache_key"])
def test_separate_calls_may_choose_separate_caches(field):
    assert kinds([chat([system(), user(name)], **{field: name}) for name in ("a", "b")]) == []


def test_examples_that_are_picked_for_each_call_are_no_conversation():
    examples = [[user(f"Classify the ticket about {topic}"), assistant("urgent")] for topic in "abcd"]
    calls = [
        chat([system(), *first, *second, user(f"Classify the ticket about {n}")], says="urgent")
        for n, (first, second) in enumerate(itertools.permutations(examples, 2))
    ]
    assert holds(calls)


def test_an_edit_of_any_size_is_traced_by_a_short_answer():
    calls = [chat([system(), user("Which disk is full?")], says="sdb")]
    calls.append(chat([system(), user(log(1)), assistant("sdb"), user("Why?")]))
    assert kinds(calls) == [(1, "rewrite")]


def test_a_hand_off_is_a_kind_of_its_own():
    first, second = agent_requests(2)
    calls = [
        chat(first, tools=[tool("read")]),
        chat([system("Settle refunds."), *second[1:]], tools=[tool("pay")]),
    ]
    assert kinds(calls) == [(1, "hand-off")]
    PromptCache(calls, allow_breaks=["hand-off"]).assert_holds()


@pytest.mark.parametrize(
    "answer",
    [
        {"content": "Two.", "reasoning_content": "Count them."},
        {"content": "<think>Count them.</think>Two."},
    ],
)
def test_dropped_reasoning_is_a_kind_of_its_own(answer):
    start, later = [system(), user("How many?")], [user("Sure?"), assistant("Yes."), user("Thanks")]
    calls = [chat([*start, assistant("") | answer, later[0]]), chat([*start, assistant("Two."), *later])]
    assert kinds(calls) == [(1, "reasoning")]


def test_text_after_the_last_marker_may_change():
    calls = []
    for turn, messages in enumerate(agent_requests(3, "anthropic")):
        messages = marked(messages, -1)
        messages[-1]["content"].append({"type": "text", "text": f"{9 - turn} steps are left."})
        calls.append(claude(messages, 2000 + 800 * turn if turn else 0, 800 if turn else 2800))
    assert holds(calls)


@pytest.mark.parametrize(
    ("mark", "fields", "cause"),
    [
        (lambda messages: marked(messages, 0), {}, "stays at messages[0]"),
        (lambda messages: messages, brief(), "stays at system[0]"),
        (lambda messages: messages, {}, "has no cache marker"),
    ],
)
def test_a_history_that_no_marker_covers_is_told_once(mark, fields, cause):
    requests = agent_requests(5, "anthropic")
    calls = [claude(mark(m), uncached=count_tokens([system(), *m]), **fields) for m in requests]
    cache = PromptCache(calls)
    [finding] = [finding for finding in cache.findings if finding.app_fault]
    assert finding.kind == "missing-marker" and cause in finding.cause
    assert cache.wasted_tokens > 0.9 * sum(count_tokens(messages[1:]) for messages in requests[:-1])


def test_one_off_calls_need_a_marker_on_what_they_share():
    def tickets(**fields):
        return [claude(marked([user(f"Ticket {n}")], 0), 0, 2000, **fields) for n in range(2)]

    assert kinds(tickets()) == [(1, "missing-marker")]
    assert not any(finding.app_fault for finding in PromptCache(tickets(**brief())).findings)


@pytest.mark.parametrize(
    ("first", "last", "found"), [(HOUR, MARKER, []), (HOUR, HOUR, []), (MARKER, HOUR, [(0, "ttl-order")])]
)
def test_the_longer_lifetime_comes_first(first, last, found):
    assert kinds([claude([user([{"type": "text", "text": "Hi", **last}])], 0, 2000, **brief(first))]) == found
    assert kinds([claude([user("Hi")], 0, 2000, **brief(first), **last)]) == found


def test_a_short_history_is_one_note_and_a_short_marked_system_prompt_is_a_fault():
    growing = [claude(marked([user(f"Hi {n}")], 0), uncached=9, system="Be brief.") for n in range(5)]
    assert [(f.kind, f.app_fault) for f in PromptCache(growing).findings] == [("below-minimum", False)]
    fixed = [claude([user(f"Hi {n}")], uncached=9, **brief(text="Be brief.")) for n in range(5)]
    assert [(f.kind, f.app_fault) for f in PromptCache(fixed).findings] == [("below-minimum", True)]
    with pytest.raises(AssertionError, match="minimum of 1,024"):
        PromptCache(fixed).assert_holds()


def test_anthropics_own_diagnosis_stands_beside_ours():
    def send(prompt, messages, **answer):
        body = {"model": "claude-sonnet-4-5", "system": prompt, "messages": messages, **MARKER}
        return call("/v1/messages", body, {"type": "message", "content": [], **answer})

    first, second = agent_requests(2, "anthropic")
    reason = {"type": "system_changed", "cache_missed_input_tokens": 2800}
    calls = [send(BRIEF, first), send(f"New. {BRIEF}", second, diagnostics={"cache_miss_reason": reason})]
    [finding] = PromptCache(calls).findings
    assert "system" in finding.diagnostics and "2,800" in finding.diagnostics
    assert f"Likely cause: {finding.cause}.\nThe provider says: {finding.diagnostics}" in str(finding)


def test_asking_after_every_call_gives_what_asking_once_does():
    requests = agent_requests(6)
    for messages in requests[3:]:
        messages[3]["content"] = "(cleared)"
    done = as_recorded(requests)
    done[2:2] = [chat(requests[1], 0), chat([*requests[1], user("A title?")], model="gpt-4.1-nano")]
    calls = []
    cache = PromptCache(calls)
    for finished in done:
        calls.append(Call(None, finished.endpoint, finished.request))
        assert len(cache.rows) == len(calls)
        calls[-1].response = finished.response
        at_once = PromptCache(calls)
        assert (cache.findings, cache.rows) == (at_once.findings, at_once.rows)
    assert [finding.kind for finding in cache.findings] == ["provider-miss", "rewrite"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (lambda n: f"It is 09:1{n}.\n{BRIEF}", "clock"),
        (lambda n: f"What of {'abc'[n] * 5}?\n{BRIEF}", "rewrite"),
        (lambda n: BRIEF[500 * n : 6000 + 500 * n], "rewrite"),
    ],
    ids=["clock", "question-first", "window"],
)
def test_a_prompt_that_is_one_message_is_judged_by_its_text(text, kind):
    assert kinds([chat([system("Be brief."), user(text(n))]) for n in range(3)]) == [(1, kind), (2, kind)]


def test_one_message_that_only_grows_or_ends_in_the_question_holds():
    assert holds([chat([user(BRIEF[: 5000 + 900 * n])]) for n in range(3)])
    assert holds([chat([user(f"{BRIEF} What of {name}?")]) for name in ("Ada", "Bo")])


def test_claude_needs_the_question_in_a_block_of_its_own():
    calls = [claude(marked([user(f"{BRIEF} What of {name}?")], 0), 0, 4000) for name in ("Ada", "Bo")]
    assert "one block holds" in PromptCache(calls).breaks[0].cause


def test_passages_that_two_searches_both_found_are_no_break():
    found = [[log(n, 5000) for n in numbers] for numbers in ((1, 2, 3, 4), (5, 1, 6, 2))]
    assert holds([chat([system(), *map(user, passages)]) for passages in found])


def test_the_same_examples_in_another_order_are_a_break():
    examples = [[user(log(n, 900)), assistant("fine")] for n in range(8)]
    orders = (examples, examples[::-1])
    calls = [chat([system(), *itertools.chain(*order), user(f"No. {n}")]) for n, order in enumerate(orders)]
    assert kinds(calls) == [(1, "reordered")]


def test_two_agents_that_share_only_their_task_each_keep_their_own_cache():
    said, calls = [], []
    for turn in range(4):
        history = [(assistant if (turn - n) % 2 == 0 else user)(text) for n, text in enumerate(said)]
        said.append(log(turn, 200))
        calls.append(
            chat([system(("Argue for it.", "Object.")[turn % 2]), user("Refunds"), *history], says=said[-1])
        )
    assert holds(calls)


def test_another_model_may_write_a_title_at_the_end():
    requests = agent_requests(2)
    assert holds(
        [*as_recorded(requests), chat([system("Write a title."), *requests[1][1:]], model="gpt-4.1-nano")]
    )


def test_agents_may_share_a_preamble_and_no_more_is_lost_than_was_sent():
    first, second = agent_requests(2)
    first[0], second[0] = (
        system(f"Work as a team. You triage.\n{BRIEF}"),
        system("Work as a team. You refund."),
    )
    [finding] = PromptCache([chat(first, tools=[tool("read")]), chat(second, tools=[tool("pay")])]).findings
    assert finding.kind == "hand-off" and 0 < finding.tokens_lost <= count_tokens(second)


def test_with_nothing_to_judge_the_message_says_where_the_prompts_part():
    cache = PromptCache([chat([system(), user("Hi")], prompt_cache_key=key) for key in "ab"])
    with pytest.raises(AssertionError, match="Calls 0 and 1 differ from prompt_cache_key on"):
        cache.assert_holds()


def test_a_history_of_questions_alone_still_belongs_to_its_system_prompt():
    calls = [chat([system(f"Be brief. This is request {n}."), *map(user, "ab"[:n])]) for n in (1, 2)]
    assert kinds(calls) == [(1, "system")]


def test_a_server_that_caches_less_than_its_models_minimum_has_waste_too():
    history = [user("Hi"), assistant("ok"), user("Go on")]
    calls = [chat([system(f"{n}. {BRIEF[:1200]}"), *history[: 2 * n + 1]], 290 * (1 - n)) for n in range(2)]
    cache = PromptCache(calls)
    assert cache.wasted_tokens == pytest.approx(cache.breaks[0].tokens_lost, rel=0.1) != 0
