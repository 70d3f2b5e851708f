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
