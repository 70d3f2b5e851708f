"""What `allow_breaks` and `expect_break` excuse, and what they leave."""

import pytest
from cache_calls import assistant, chat, claude, system, user

from cuemark import PromptCache
from cuemark.prompt_cache.assertions import verify_suite_setting


def ticking(*hours):
    """A conversation whose system prompt tells the time."""
    history, calls = [user("Which disks are full?")], []
    for hour in hours:
        brief = {"role": "system", "content": f"{system()['content']} It is 2026-03-01T0{hour}:00:00Z."}
        calls.append(chat([brief, *history], 0))
        history += [assistant(f"Disk {len(calls)} is."), user("Go on.")]
    return calls


def five_markers():
    parts = [{"type": "text", "text": f"Page {n}", "cache_control": {"type": "ephemeral"}} for n in range(5)]
    return claude([user(parts)], 0, 5000)


def excuses(cache):
    return [(finding.kind, finding.expected) for finding in cache.findings]


@pytest.mark.parametrize("kinds", ["clock", ["tools", "clock"]])
def test_an_allowed_break_is_listed_and_fails_nothing(kinds):
    cache = PromptCache(ticking(1, 2, 3), allow_breaks=kinds)
    cache.assert_prefix_stable()
    assert (cache.breaks, excuses(cache)) == ([], [("clock", "allow_breaks has clock")] * 2)


def test_other_kinds_still_fail():
    with pytest.raises(AssertionError, match="not stable"):
        PromptCache(ticking(1, 2), allow_breaks=["tools"]).assert_prefix_stable()


def test_an_unknown_kind_is_an_error():
    with pytest.raises(ValueError, match=r"'tool_order' is not a kind.*Did you mean 'tool-order'"):
        PromptCache([], allow_breaks=["tool_order"])
    with pytest.raises(ValueError, match=r"True is not a kind"):
        PromptCache([], allow_breaks=True)


def test_a_marker_fault_can_be_allowed_or_expected():
    allowed = PromptCache([five_markers()], allow_breaks=["too-many-markers"])
    assert excuses(allowed) == [("too-many-markers", "allow_breaks has too-many-markers")]
    expected = PromptCache([five_markers()])
    expected.expect_break("the gateway drops one")
    verify_suite_setting(expected)
    assert excuses(expected) == [("too-many-markers", "the gateway drops one")]


def test_an_expectation_takes_a_break_before_a_marker_fault():
    calls = []
    cache = PromptCache(calls)
    cache.expect_break("a new hour")
    calls += [five_markers(), *ticking(1, 2)]
    assert excuses(cache) == [("too-many-markers", None), ("clock", "a new hour")]


def test_an_allowed_break_still_meets_an_expectation():
    cache = PromptCache(ticking(1, 2), allow_breaks="clock")
    cache.expect_break("a new hour")
    cache.assert_prefix_stable()
    assert excuses(cache) == [("clock", "a new hour")]
