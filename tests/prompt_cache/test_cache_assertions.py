"""What each assertion passes, what it fails, and that none passes with nothing to judge."""

import pytest
from cache_calls import agent_requests, as_recorded, assistant, chat, claude, system, user

from cuemark import PromptCache
from cuemark.prompt_cache.assertions import verify_suite_setting
from cuemark.strategies import count_tokens

ASSERTIONS = {
    "holds": PromptCache.assert_holds,
    "progression": PromptCache.assert_progression,
    "suffix_only": PromptCache.assert_suffix_only,
    "prefix_stable": PromptCache.assert_prefix_stable,
    "hit_rate": lambda cache: cache.assert_hit_rate(0.55),
}
each_assertion = pytest.mark.parametrize("check", ASSERTIONS.values(), ids=ASSERTIONS)


def cleared(*turns, index=3):
    """An agent that clears one more old tool result on each of `turns`, with the usage of a sound one."""
    requests = agent_requests(5)
    calls = as_recorded(requests)
    for number, turn in enumerate(turns):
        for messages in requests[turn:]:
            messages[index + 2 * number]["content"] = "(cleared)"
    return [
        chat(m, c.usage.cache_read, tokens=c.usage.input_tokens) for m, c in zip(requests, calls, strict=True)
    ]


@each_assertion
def test_a_history_that_only_grows_passes(check):
    check(PromptCache(cleared()))


@pytest.mark.parametrize("name", ["holds", "progression", "suffix_only", "prefix_stable"])
def test_a_rewrite_fails_although_the_recorded_usage_looks_sound(name):
    with pytest.raises(AssertionError) as failure:
        ASSERTIONS[name](PromptCache(cleared(3)))
    for part in (
        "Call 3",
        "messages[3].content",
        "- 2026",
        "+ (cleared)",
        "tool result was rewritten",
        "It affects",
    ):
        assert part in str(failure.value)


def test_the_hit_rate_does_not_count_reads_that_the_request_has_lost():
    PromptCache(cleared()).assert_hit_rate(0.7)
    with pytest.raises(AssertionError, match=r"(?s)hit rate is 6.*under 70.0%.*Call 3"):
        PromptCache(cleared(3)).assert_hit_rate(0.7)


def test_a_change_beyond_the_mark_fails_only_the_strict_assertion():
    cache = PromptCache(cleared(3, index=7))
    cache.assert_suffix_only()
    cache.assert_progression()
    with pytest.raises(AssertionError, match="Call 3 changes"):
        cache.assert_prefix_stable()


def test_the_mark_is_placed_to_the_message_by_the_providers_counts():
    last_cached, first_beyond = (PromptCache(cleared(3, index=index)).breaks[0] for index in (5, 6))
    assert (last_cached.before_mark, last_cached.estimated) == (True, False)
    assert (first_beyond.before_mark, first_beyond.estimated) == (False, False)


def test_an_estimated_mark_protects_more_and_says_so():
    first, second = agent_requests(3)[1:]
    second[5]["content"] = "(cleared)"
    [finding] = PromptCache([chat(first, count_tokens(first[:5]) - 200), chat(second, 0)]).breaks
    assert finding.before_mark and finding.estimated


def test_marks_never_fall_and_are_compared_with_a_list():
    reads = [0, 2816, None, 1024, 4480]
    cache = PromptCache([chat(m, read) for m, read in zip(agent_requests(5), reads, strict=True)])
    assert cache.marks() == [0, 2816, 2816, 2816, 4480]
    with pytest.raises(AssertionError, match=r"The marks are \[0, 2816, 2816, 2816, 4480\], not \[0, 1\]"):
        cache.assert_progression([0, 1])


@each_assertion
@pytest.mark.parametrize("calls", [[], [chat([system(), user("Hi")])]], ids=["no-call", "one-call"])
def test_each_fails_with_nothing_to_judge(check, calls):
    with pytest.raises(AssertionError, match="Nothing to judge"):
        check(PromptCache(calls))


@pytest.mark.parametrize("name", ["progression", "suffix_only"])
def test_a_mark_that_never_rises_fails_with_the_reason(name):
    first, second = [user("Hi")], [user("Hi"), assistant("Hello"), user("Bye")]
    with pytest.raises(AssertionError, match="minimum is 1,024"):
        ASSERTIONS[name](PromptCache([chat(first, 0), chat(second, 0)]))
    with pytest.raises(AssertionError, match="No request has a cache marker"):
        ASSERTIONS[name](PromptCache([claude(first), claude(second)]))


def test_one_off_calls_under_one_system_prompt_are_judged():
    cache = PromptCache([chat([system(), user(f"Ticket {n}")], 1920 * (n > 0)) for n in range(3)])
    for check in ASSERTIONS.values():
        check(cache)


def test_the_suite_setting_is_silent_with_nothing_to_judge_but_not_on_a_break():
    verify_suite_setting(PromptCache([]))
    verify_suite_setting(PromptCache(cleared()[:1]))
    with pytest.raises(AssertionError, match="not stable"):
        verify_suite_setting(PromptCache(cleared(3)))


@pytest.mark.parametrize("announced", [0, 3, 5], ids=["at-the-start", "just-before", "afterwards"])
def test_an_expected_break_passes(announced):
    recorded = cleared(3)
    calls = recorded[:announced]
    cache = PromptCache(calls)
    cache.expect_break("compaction")
    calls += recorded[announced:]
    for check in ASSERTIONS.values():
        check(cache)
    assert (cache.breaks, [finding.expected for finding in cache.findings]) == ([], ["compaction"])


def test_an_expectation_excuses_one_break_and_a_block_all_of_its_own():
    once = PromptCache(cleared(3, 4))
    once.expect_break("compaction", call=3)
    assert [finding.call for finding in once.breaks] == [4]
    calls = []
    block = PromptCache(calls)
    with block.expect_break("compaction"):
        calls += cleared(2, 3, 4)[:4]
    calls.append(cleared(2, 3, 4)[4])
    assert [finding.call for finding in block.breaks] == [4]


def test_an_expected_break_that_does_not_come_fails():
    cache = PromptCache(cleared())
    cache.expect_break("compaction")
    with pytest.raises(AssertionError, match=r"expected \(compaction\), but the prefix held"):
        cache.assert_prefix_stable()


def test_a_compaction_that_keeps_nothing_meets_the_expectation():
    calls = cleared()
    cache = PromptCache(calls)
    cache.expect_break("compaction")
    calls.append(chat([system(), user("Summary: the disks are full. Go on.")], 1920))
    cache.assert_prefix_stable()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="from 0 to 1, not 80"):
        PromptCache(cleared()).assert_hit_rate(80)
    with pytest.raises(ValueError, match="needs a reason"):
        PromptCache([]).expect_break("")


def test_a_break_while_the_mark_is_0_does_not_pass_as_suffix_only():
    first, second = agent_requests(2)
    second[3]["content"] = "(cleared)"
    with pytest.raises(AssertionError, match=r"(?s)mark was 0 at every call.*Call 1"):
        PromptCache(as_recorded([first, second])).assert_suffix_only()


def test_an_expected_break_fails_when_it_covers_no_call():
    calls = as_recorded(agent_requests(3))
    numbered, around = PromptCache(calls), PromptCache(calls)
    numbered.expect_break("compaction", call=9)
    with around.expect_break("compaction"):
        around.assert_prefix_stable()  # the break may still come
    for cache in (numbered, around):
        with pytest.raises(AssertionError, match="A break was expected"):
            cache.assert_prefix_stable()
