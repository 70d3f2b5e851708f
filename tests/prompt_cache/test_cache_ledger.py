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

from cuemark import CacheMarkLedger, Mark, Usage, project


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


@pytest.mark.parametrize("absent", [None, Usage(), {}, {"usage": None}])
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


def test_any_usage_keeps_a_mark_from_going_idle():
    now = [100.0]
    ledger = CacheMarkLedger(max_idle_ms=60_000, clock=lambda: now[0])
    ledger.apply_usage("a", read(500))
    for _ in range(3):
        now[0] += 50
        assert ledger.apply_usage("a", Usage(input_tokens=900)).mark_tokens == 500
    now[0] += 61
    assert ledger.apply_usage("a", Usage(input_tokens=900)).mark_tokens == 0


def test_written_tokens_are_left_alone_although_the_mark_counts_only_reads():
    ledger = CacheMarkLedger()
    assert (
        ledger.apply_usage("a", Usage(cache_read=100, cache_write=400), prefix_hash="one").mark_tokens == 100
    )
    assert [ledger.get_projection_mark("a", h) for h in ("one", "two", None)] == [500, 0, 500]


def test_a_history_has_the_hash_that_released_ledgers_hold():
    marker = {"cache_control": {"type": "ephemeral"}}
    history = [
        {"role": "developer", "content": "Be brief.", "name": "ops"},
        {"role": "assistant", "content": "Hm.", "reasoning_content": "Look.", "tool_calls": [{"id": "c"}]},
        {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "Done.", **marker}]},
        {"role": "model", "parts": [{"functionCall": {"name": "f"}, "thoughtSignature": "c2ln"}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c"}}, {"cachePoint": {"type": "x"}}]},
        {"type": "function_call_output", "call_id": "c", "output": "Done."},
    ]
    ledger = CacheMarkLedger()
    project(history, ledger=ledger, provider_id="a")
    assert (
        ledger.apply_usage("a", Usage(80, cache_read=80)).prefix_hash
        == "4c5987e1f6eecea17ff4800bde0749d2b2197d545233523b4e3780c4e5d522b9"
    )
