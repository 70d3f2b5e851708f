"""The prompt-cache guide's agent: first with the bug, then fixed."""

import pytest
from log_agent import investigate

import cuemark

pytestmark = pytest.mark.cassette(volatile=["uuid"])


def clear_old_logs(history):
    old = history[:-4]
    cleared = [m | {"content": "(cleared)"} if m["role"] == "tool" else m for m in old]
    return cleared + history[-4:]


@pytest.mark.cassette("examples/prompt_cache/clears_old_logs")
@pytest.mark.xfail(raises=AssertionError, strict=True, reason="the guide starts from this failure")
def test_the_cache_holds(prompt_cache):
    investigate(prepare=clear_old_logs, turns=3)
    prompt_cache.assert_holds()


@pytest.mark.cassette("examples/prompt_cache/clears_old_logs")
def test_the_finding_names_the_cause(prompt_cache):
    investigate(prepare=clear_old_logs, turns=3)
    [finding] = prompt_cache.breaks
    assert (finding.call, finding.kind, finding.path) == (2, "rewrite", "messages[3].content")
    assert finding.before_mark and finding.tokens_lost > 1000


def test_the_cache_holds_with_project(prompt_cache, ledger):
    def prepare(history):
        return cuemark.project(history, ledger=ledger, provider_id="localhost")

    investigate(prepare)
    prompt_cache.assert_holds()
    prompt_cache.assert_hit_rate(at_least=0.7)
    assert prompt_cache.wasted_tokens == 0
    prompt_cache.assert_progression()
    prompt_cache.assert_suffix_only()
    assert ledger.get_mark("localhost").mark_tokens == prompt_cache.marks()[-1]


def test_project_saves_four_fifths_of_the_uncached_tokens(prompt_cache, ledger):
    def uncached(usages):
        return sum(usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens for usage in usages)

    whole = investigate()
    projected = investigate(lambda history: cuemark.project(history, ledger=ledger, provider_id="localhost"))
    assert uncached(projected) < 0.2 * uncached(whole)
    prompt_cache.assert_prefix_stable()


def test_a_deliberate_compaction(prompt_cache):
    prompt_cache.expect_break("old logs are cleared once the context is full")
    investigate(prepare=clear_old_logs, turns=3)
    prompt_cache.assert_holds()
