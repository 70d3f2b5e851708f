"""The ledger's marks: they only rise, until they are stale, and no writer loses an update."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from cache_calls import agent_requests, as_recorded, call
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from cuemark import CacheMarkLedger, Mark, Usage


def read(tokens):
    return Usage(cache_read=tokens)


def test_the_table_and_its_index_survive_a_second_migration(tmp_path):
    path = tmp_path / "marks.db"
    with CacheMarkLedger(path) as first:
        first.apply_usage("a", read(7))
    with CacheMarkLedger(path) as second, closing(sqlite3.connect(path)) as db:
        assert second.get_mark("a").mark_tokens == 7
        columns = [(c[1], c[3], c[4], c[5]) for c in db.execute("PRAGMA table_info(provider_cache_mark)")]
        indexed = db.execute(
            "SELECT name FROM pragma_index_info('provider_cache_mark_last_used_at')"
        ).fetchall()
    assert columns == [
        ("provider_id", 0, None, 1),
        ("mark_tokens", 1, "0", 0),
        ("prefix_hash", 0, None, 0),
        ("last_used_at", 1, None, 0),
    ]
    assert indexed == [("last_used_at",)]


@seed(3)
@settings(max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["a", "b", "'; --"]), st.none() | st.integers(-5, 10**7))))
def test_marks_only_rise_and_each_provider_has_its_own(updates):
    highest = dict.fromkeys(["a", "b", "'; --"], 0)
    with CacheMarkLedger() as ledger:
        for provider, tokens in updates:
            ledger.apply_usage(provider, read(tokens))
            highest[provider] = max(highest[provider], tokens or 0)
            assert {name: ledger.get_mark(name).mark_tokens for name in highest} == highest


@pytest.mark.parametrize("absent", [None, Usage(), Usage(input_tokens=9, cache_write=9), {}])
def test_absent_usage_changes_nothing(absent):
    now = [100.0]
    ledger = CacheMarkLedger(clock=lambda: now[0])
    ledger.apply_usage("a", read(5))
    now[0] += 10
    assert ledger.apply_usage("a", absent) == Mark(5, None, 100_000)
    assert ledger.apply_usage("b", absent) == Mark(0, None, 0)


def test_an_idle_mark_is_stale_and_starts_again():
    now = [100.0]
    ledger = CacheMarkLedger(max_idle_ms=60_000, clock=lambda: now[0])
    ledger.apply_usage("a", read(500))
    now[0] += 60
    assert (ledger.is_mark_stale("a"), ledger.is_mark_stale("a", 59_999)) == (False, True)
    assert ledger.get_projection_mark("a") == 500
    now[0] += 1
    assert (ledger.is_mark_stale("a"), ledger.get_projection_mark("a")) == (True, 0)
    assert ledger.apply_usage("a", read(20)).mark_tokens == 20
    assert not ledger.is_mark_stale("never used", 0)


def test_the_mark_does_not_apply_to_another_prefix():
    ledger = CacheMarkLedger()
    ledger.apply_usage("a", read(500), prefix_hash="one")
    ledger.apply_usage("a", read(20), prefix_hash="two")
    assert [ledger.get_projection_mark("a", h) for h in ("one", "two", None)] == [500, 0, 500]


def test_it_takes_each_sdks_own_usage():
    from anthropic.types import Usage as Anthropic
    from google.genai.types import GenerateContentResponseUsageMetadata as Gemini
    from openai.types import CompletionUsage

    details = {"cached_tokens": 64}
    for usage in [
        CompletionUsage(
            prompt_tokens=99, completion_tokens=1, total_tokens=100, prompt_tokens_details=details
        ),
        Anthropic(input_tokens=3, output_tokens=1, cache_read_input_tokens=64),
        Gemini(prompt_token_count=99, cached_content_token_count=64),
        {"input_tokens": 99, "input_tokens_details": details},
        {"inputTokens": 3, "cacheReadInputTokens": 64},
        {"cache_read": 64},
    ]:
        assert CacheMarkLedger().apply_usage("a", usage).mark_tokens == 64
    with pytest.raises(TypeError, match="not int"):
        CacheMarkLedger().apply_usage("a", 64)


def test_it_observes_calls_under_their_providers_name():
    ledger = CacheMarkLedger()
    calls = as_recorded(agent_requests(3))
    for each in [*calls, call("/v1/embeddings", {"input": "x"}, {"usage": {"prompt_tokens": 1}})]:
        ledger.observe(each)
    mark = ledger.get_mark("localhost")
    assert mark.mark_tokens == calls[-1].usage.cache_read and len(mark.prefix_hash) == 64


def test_only_the_projection_mark_hides_a_failure(tmp_path, caplog):
    (tmp_path / "marks.db").write_bytes(b"not a database" * 100)
    ledger = CacheMarkLedger(tmp_path / "marks.db")
    assert ledger.get_projection_mark("a") == 0
    assert "not a database" in caplog.text
    with pytest.raises(sqlite3.DatabaseError):
        ledger.get_mark("a")
    assert (tmp_path / "marks.db").read_bytes() == b"not a database" * 100


WRITER = """
import sys, cuemark
ledger, me = cuemark.CacheMarkLedger(sys.argv[1]), int(sys.argv[2])
for step in range(40):
    ledger.apply_usage(f"own {me} {step}", cuemark.Usage(cache_read=1))
    mark = ledger.apply_usage("shared", cuemark.Usage(cache_read=step * 8 + me))
    assert ledger.get_mark("shared").mark_tokens >= mark.mark_tokens >= step * 8 + me
"""


def test_threads_and_processes_share_a_new_file_without_losing_an_update(tmp_path):
    path = tmp_path / "marks.db"
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, str(me)]) for me in range(4, 8)]
    with CacheMarkLedger(path) as ledger:

        def write(me):
            for step in range(40):
                ledger.apply_usage(f"own {me} {step}", read(1))
                ledger.apply_usage("shared", read(step * 8 + me))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(4)))
        assert [writer.wait() for writer in writers] == [0] * 4
        assert ledger.get_mark("shared").mark_tokens == 39 * 8 + 7
        assert all(ledger.get_mark(f"own {me} {step}").mark_tokens for me in range(8) for step in range(40))


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_token_count": 90, "cached_content_token_count": 50},
        {"input_tokens": 90, "input_token_details": {"cache_read": 50}},
        {"id": "1", "usage": {"prompt_tokens": 90, "prompt_tokens_details": {"cached_tokens": 50}}},
        {"usageMetadata": {"promptTokenCount": 90, "cachedContentTokenCount": 50}},
        {"usage_metadata": {"prompt_token_count": 90, "cached_content_token_count": 50}},
    ],
    ids=["Gemini's model_dump", "LangChain", "a completion", "a Gemini response", "its model_dump"],
)
def test_a_read_is_not_overlooked_in_other_forms_of_usage(usage):
    assert CacheMarkLedger().apply_usage("a", usage).mark_tokens == 50
