"""Waste that is no break, and findings added up by cause."""

import json
import random
from datetime import UTC, datetime

import pytest
from cache_calls import BRIEF, MARKER, agent_requests, assistant, chat, kinds, log, marked, system, user

from cuemark import Call, PromptCache, Recording, Request, Response
from cuemark.strategies import count_tokens

RULES = [{"type": "text", "text": BRIEF, **MARKER}]
INPUT, READ, WRITE, HOUR_WRITE = 3e-6, 0.3e-6, 3.75e-6, 6e-6


def sent(messages, read=0, write=0, *, at_s=0, took_s=1, fresh=3, headers=(), **fields):
    """A call to Claude, with a list price and a time."""
    body = {"model": "claude-sonnet-4-5", "system": RULES, "messages": messages, **fields}
    usage = {"input_tokens": fresh, "cache_read_input_tokens": read, "cache_creation_input_tokens": write}
    answer = json.dumps({"content": [], "usage": usage}).encode()
    request = Request(
        "POST", "https://api.anthropic.com/v1/messages", dict(headers), json.dumps(body).encode()
    )
    at = datetime.fromtimestamp(1_790_000_000 + at_s, UTC).isoformat()
    return Call.of(Recording(Response(chunks=[answer], end_ms=1000 * took_s), request, recorded_at=at))


def documents(count, **fields):
    return [
        sent(marked([user(log(n, 8000))], 0), 2000 * bool(n), 4000 - 2000 * bool(n), at_s=9 * n, **fields)
        for n in range(count)
    ]


def chatting(*times_s):
    history, calls = [], []
    for turn, at_s in enumerate(times_s):
        history.append(user(log(turn, 400)))
        stored = 2000 + 100 * turn if turn and at_s - times_s[turn - 1] < 300 else 0
        calls.append(sent(marked(history, -1), stored, 2100 + 100 * turn - stored, at_s=at_s))
        history.append(assistant("ok"))
    return calls


def test_marked_documents_that_are_sent_once_are_unread_writes():
    cache = PromptCache(documents(4))
    [cause] = cache.causes
    assert [finding.call for finding in cache.findings] == [0, 1, 2]  # the last could yet be read
    assert (cause.kind, cause.calls, cause.wasted_tokens) == ("unread-write", 3, cache.wasted_tokens)
    assert cause.usd == pytest.approx(3 * 2000 * (WRITE - INPUT), rel=0.05)
    with pytest.raises(AssertionError, match="Take the cache marker off"):
        cache.assert_holds()
    PromptCache(documents(4), allow_breaks="unread-write").assert_holds()


def test_the_write_of_a_tests_only_or_last_call_is_no_waste():
    assert kinds(documents(1)) == kinds(chatting(0, 9, 18)) == []


def test_a_marker_that_pays_for_itself_is_no_waste_where_one_document_gets_one_question():
    def ask(number, question, is_known):
        blocks = [{"type": "text", "text": log(number, 8000), **MARKER}, {"type": "text", "text": question}]
        return sent([user(blocks)], 2000 + 2000 * is_known, 2000 * (not is_known), at_s=9 * len(calls))

    calls = []
    for number, question, is_known in [(1, "A?", 0), (2, "B?", 0), (3, "C?", 0), (3, "D?", 1), (3, "E?", 1)]:
        calls.append(ask(number, question, is_known))
    assert kinds(calls) == []


def test_agents_that_a_test_calls_once_each_are_no_unread_writes():
    prompts = [[{"type": "text", "text": log(n, 8000), **MARKER}] for n in range(3)]
    assert kinds([sent([user("Go")], 0, 2000, system=one, at_s=9 * n) for n, one in enumerate(prompts)]) == []


@pytest.mark.parametrize(("apart_s", "kind"), [(0.01, "cold-start"), (5, "provider-miss")])
def test_calls_that_each_write_one_prefix_are_a_cold_start_if_they_overlap(apart_s, kind):
    cache = PromptCache([sent([user(f"No. {n}")], 0, 2000, at_s=n * apart_s) for n in range(3)])
    [cause] = cache.causes
    assert (cause.kind, cause.calls, cause.example.app_fault) == (kind, 2, kind == "cold-start")
    assert cause.usd == pytest.approx(2 * 2000 * (WRITE - READ))


def test_one_recording_that_is_played_twice_is_no_cold_start():
    assert "cold-start" not in dict(map(reversed, kinds([sent([user("Hi")], 0, 2000)] * 2)))


def test_a_cache_that_always_expires_is_priced_by_the_longer_lifetime():
    cache = PromptCache(chatting(0, 600, 1200))
    [cause] = cache.causes
    now = (2100 + 2200 + 2300) * WRITE
    assert (cause.kind, cause.calls) == ("expired", 2)
    assert cause.usd == pytest.approx(now - 2300 * HOUR_WRITE - (2100 + 2200) * READ)
    cache.assert_holds()


def test_an_expiry_that_no_lifetime_would_prevent_is_no_cause():
    cache = PromptCache(chatting(0, 9000, 18_000))
    assert ({finding.kind for finding in cache.findings}, cache.causes) == ({"expired"}, [])


def test_the_times_of_a_test_say_nothing_against_a_long_lifetime():
    hour = [{"type": "text", "text": BRIEF, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    calls = [
        sent([user(f"No. {n}")], 2000 * bool(n), 2000 * (not n), at_s=9 * n, system=hour) for n in range(4)
    ]
    assert kinds(calls) == []


def test_a_failure_gives_the_loss_of_all_calls_and_the_dearest_cause_first():
    unmarked = [
        sent(messages, fresh=count_tokens([system(), *messages]), system=BRIEF, at_s=9 * turn)
        for turn, messages in enumerate(agent_requests(8, "anthropic"))
    ]
    short = [{"type": "text", "text": "Be brief.", **MARKER}]
    cache = PromptCache([sent([user("Hi")], system=short, model="claude-opus-4-1"), *unmarked])
    assert [(cause.kind, cause.calls) for cause in cache.causes] == [
        ("missing-marker", 7),
        ("below-minimum", 1),
    ]
    assert cache.causes[0].wasted_tokens == cache.wasted_tokens
    with pytest.raises(AssertionError, match=rf"(?s)Wasted: about \$.*{cache.wasted_tokens:,} tokens.*Fix: "):
        cache.assert_holds()


def test_an_expected_break_is_no_cause():
    calls = [chat([system(f"It is 09:1{n}. {BRIEF}"), user("Hi")]) for n in range(3)]
    cache = PromptCache(calls)
    cache.expect_break("the first", call=1)
    assert [(cause.kind, cause.calls, cause.example.call) for cause in cache.causes] == [("clock", 1, 2)]


def test_a_long_fixed_text_after_a_longer_varying_one_is_found():
    cache = PromptCache([chat([user(f"{log(n, 12_000)}\n{BRIEF}")]) for n in range(3)])
    assert [(cause.calls, cause.fix.startswith("Put the text that")) for cause in cache.causes] == [(2, True)]


def test_a_prompt_is_found_however_many_other_calls_came_between():
    others = [chat([system(log(n, 5000)), user("Hi")]) for n in range(20)]
    first, last = (chat([system(f"You help {name}. {BRIEF}"), user("Hi")]) for name in ("Ada", "Bo"))
    assert kinds([first, *others, last]) == [(21, "system")]


def test_reads_that_stay_flat_while_the_history_grows_are_found():
    calls = [chat(messages, 2048 * bool(turn)) for turn, messages in enumerate(agent_requests(5))]
    assert "stay flat" in PromptCache(calls).findings[-1].cause


def test_a_dip_of_a_few_tokens_is_no_finding():
    first, second, third = agent_requests(3)
    assert kinds([chat(first, 2816), chat(second, 2816 - 128), chat(third, count_tokens(second))]) == []


def test_another_credential_is_named_before_the_provider_is_blamed():
    calls = [
        sent([user(f"No. {n}")], 0, 2000, at_s=9 * n, headers={"x-api-key": f"key-{n}"}) for n in range(2)
    ]
    [finding] = PromptCache(calls).findings
    assert "x-api-key" in finding.cause and "key-1" not in str(finding) and "routing" not in finding.cause


def test_a_passage_at_the_end_of_the_system_prompt_holds():
    calls = [chat([system(f"{BRIEF} Passage {n}."), user(f"No. {n}")], 1920 * bool(n)) for n in range(3)]
    PromptCache(calls).assert_holds()


def test_a_clock_after_the_last_marker_holds():
    def prompt(n):
        return [*RULES, {"type": "text", "text": f"It is 09:1{n}."}]

    calls = [
        sent([user("Hi")], 2000 * bool(n), 2000 * (not n), at_s=9 * n, system=prompt(n)) for n in range(3)
    ]
    PromptCache(calls).assert_holds()


@pytest.mark.parametrize(
    "as_plan", [list, lambda: [user("Plan: look")], lambda: [assistant("Plan"), user("Go")]]
)
def test_a_planner_that_is_asked_before_each_step_is_no_break(as_plan):
    calls, history = [], [user("Why is the job slow?")]
    for turn in range(3):
        calls.append(chat([system(), *history], says=log(turn, 300)))
        history += [assistant(log(turn, 300)), user(log(turn + 10, 900))]
        calls.append(chat([system("Write a plan."), *history], says="Plan"))
        history += as_plan()
    assert kinds(calls) == []


def test_passages_from_a_small_corpus_are_no_break():
    draw = random.Random(1)
    asked = [[log(n, 2500) for n in draw.sample(range(12), 4)] + [f"Question {turn}?"] for turn in range(40)]
    assert kinds([chat([system(), user("\n".join(texts))]) for texts in asked]) == []
