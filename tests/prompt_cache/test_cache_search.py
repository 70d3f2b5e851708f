"""The simulator follows each provider's rules, and `check_compressor` finds planted bugs with it."""

import copy
import itertools

import pytest
from cache_calls import BRIEF, agent_requests, assistant, marked, user
from hypothesis.strategies import just

from cuemark import CacheMarkLedger, Usage, check_compressor, project
from cuemark.compress.check import samples
from cuemark.strategies import SimulatedProvider, count_tokens


def clip(message):
    is_long = message["role"] == "tool" and len(message["content"]) > 500
    return {**message, "content": message["content"][:100]} if is_long else message


def first_beyond(messages, mark_tokens):
    starts = itertools.accumulate((count_tokens([message]) for message in messages), initial=0)
    return next((at for at, start in enumerate(starts) if start >= mark_tokens), len(messages))


def sound(messages, mark_tokens):
    at = first_beyond(messages, mark_tokens)
    return messages[:at] + [clip(message) for message in messages[at:]]


def off_by_one(messages, mark_tokens):
    at = max(0, first_beyond(messages, mark_tokens) - 1)
    return messages[:at] + [clip(message) for message in messages[at:]]


def sliding_window(messages, mark_tokens):
    return messages[:1] + messages[1:][-20:]


def clips_all_but_the_newest(messages, mark_tokens):
    return [clip(message) for message in messages[:-6]] + messages[-6:]


def counts_in_the_system_prompt(messages, mark_tokens):
    return [
        {"role": "system", "content": f"{len(messages)} messages so far."},
        *sound(messages, mark_tokens)[1:],
    ]


def mistakes_tokens_for_characters(messages, mark_tokens):
    return sound(messages, mark_tokens // 4)


def sorts_arguments_in_place(messages, mark_tokens):
    for call in (call for message in messages[:-4] for call in message.get("tool_calls", [])):
        call["function"]["arguments"] = (
            "{" + ", ".join(sorted(call["function"]["arguments"][1:-1].split(", "))) + "}"
        )
    return messages


BUGS = [
    (off_by_one, "rewrite", 6),
    (sliding_window, "sliding-window", 12),
    (clips_all_but_the_newest, "rewrite", 6),
    (counts_in_the_system_prompt, "system", 4),
    (mistakes_tokens_for_characters, "rewrite", 6),
    (sorts_arguments_in_place, "key-order", 6),
]


@pytest.mark.parametrize("api", samples.SAMPLED)
def test_project_passes(api):
    check_compressor(project, api=api)


def test_a_sound_compressor_passes():
    check_compressor(sound, max_examples=150)


def test_project_passes_on_nothing_but_a_bare_mark():
    def compress(messages, mark_tokens):
        with CacheMarkLedger() as ledger:
            ledger.apply_usage("p", Usage(cache_read=mark_tokens))
            return project(messages, ledger=ledger, provider_id="p")

    check_compressor(compress)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("compress", "kind", "most_calls"), BUGS, ids=[bug[0].__name__ for bug in BUGS])
def test_a_planted_bug_is_caught_on_a_small_conversation(compress, kind, most_calls, seed):
    with pytest.raises(AssertionError, match="smallest conversation") as failure:
        check_compressor(compress, seed=seed)
    found = failure.value
    assert found.finding.kind == kind and found.finding.call < most_calls
    assert compress(copy.deepcopy(found.messages), found.mark_tokens)[: len(found.previous)] != found.previous


def test_a_compressor_without_memory_fails_on_raw_history():
    with pytest.raises(AssertionError, match="keeps its raw history"):
        check_compressor(sound, history="raw")


def test_a_compressor_that_breaks_only_at_times_fails():
    calls = itertools.count()
    with pytest.raises(AssertionError, match="before the mark"):
        check_compressor(lambda messages, _: messages[1:] if next(calls) == 40 else messages)


def test_a_large_counterexample_is_reported_without_a_warning():
    large = just(samples.conversation("openai-chat", 90_000, [[], [], []]))
    with pytest.raises(AssertionError, match="system prompt changed"):
        check_compressor(counts_in_the_system_prompt, conversations=large)


def test_it_fails_when_nothing_was_ever_cached():
    with pytest.raises(AssertionError, match="Nothing to judge"):
        check_compressor(sound, count_tokens=len)


def test_mistakes_in_its_use_are_named():
    with pytest.raises(TypeError, match="must return the messages to send, not NoneType"):
        check_compressor(lambda messages, mark_tokens: None)
    with pytest.raises(ValueError, match="api must be one of 'openai-chat'"):
        check_compressor(sound, api="openai")
    with pytest.raises(ZeroDivisionError):
        check_compressor(lambda messages, mark_tokens: 1 / mark_tokens)


def test_gpt_4o_reads_in_steps_of_128_from_1024_tokens_for_five_minutes():
    first, second = agent_requests(2)
    provider = SimulatedProvider(model="gpt-4o")
    reads = [provider.send(m, now_s=s).cache_read for m, s in [(first, 0), (second, 299), (second, 600)]]
    assert reads == [0, count_tokens(first) // 128 * 128, 0]
    short = [user(BRIEF[:3000])]
    assert [provider.send(short).cache_read for _ in range(2)] == [0, 0]


def test_an_automatic_cache_reads_into_a_changed_message():
    provider = SimulatedProvider()
    provider.send([user(BRIEF + " One")])
    assert provider.send([user(BRIEF + " Two")]).cache_read == count_tokens([user(BRIEF)]) // 128 * 128


def test_claude_reads_only_what_a_marker_wrote_and_only_within_its_lookback():
    first = [user(BRIEF), assistant("Read"), user("One")]
    provider, brief = SimulatedProvider("anthropic"), count_tokens(marked(first, 0)[:1])
    assert provider.send(marked(first, 0)) == Usage(count_tokens(marked(first, 0)), None, 0, brief)
    assert provider.send(marked(first, 2)).cache_read == pytest.approx(brief, abs=20)
    assert provider.send(marked([*first, *[say("On") for say in [assistant, user] * 10]], -1)).cache_read == 0


def test_a_read_renews_an_entry_and_a_marker_can_ask_for_an_hour():
    def reads(messages, *times_s):
        provider = SimulatedProvider("anthropic")
        return [bool(provider.send(messages, now_s=now_s).cache_read) for now_s in times_s]

    assert reads([user(BRIEF)], 0, 250, 500, 801) == [False, True, True, False]
    hour = [user([{"type": "text", "text": BRIEF, "cache_control": {"type": "ephemeral", "ttl": "1h"}}])]
    assert reads(hour, 0, 3000, 7000) == [False, True, False]


def test_it_fails_when_the_compressor_never_did_anything():
    def compacts_late(messages, mark_tokens):
        return messages[-6:] if count_tokens(messages) > 150_000 else messages

    with pytest.raises(AssertionError, match="Nothing to judge: the compressor never changed"):
        check_compressor(compacts_late)
