"""The benchmark's provider keeps the rules that the real ones document."""

import runpy
from pathlib import Path

import pytest

ToyProvider = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/logs/toy_provider.py"))[
    "ToyProvider"
]


def claude(*texts, ttl="5m"):
    return {
        "model": "claude-sonnet-4-5",
        "cache_control": {"type": "ephemeral", "ttl": ttl},
        "messages": [{"role": "user", "content": [{"type": "text", "text": text} for text in texts]}],
    }


LONG = " word" * 2000


@pytest.mark.parametrize(
    ("ttl", "times_s", "hits"),
    [
        ("5m", [0, 1, 3, 290, 580, 900], [False, False, True, True, True, False]),
        ("1h", [0, 3500, 7200], [False, True, False]),
    ],
)
def test_an_entry_is_read_from_the_first_token_until_it_has_been_idle_too_long(ttl, times_s, hits):
    provider = ToyProvider()
    usages = [provider.claude_usage(claude(LONG, ttl=ttl), now_s, first_token_s=2) for now_s in times_s]
    assert [usage["cache_read_input_tokens"] > 0 for usage in usages] == hits
    assert usages[0]["cache_creation"][f"ephemeral_{ttl}_input_tokens"] == 2003


@pytest.mark.parametrize(("added", "read"), [(19, 2003), (20, 0)])
def test_a_marker_looks_back_twenty_blocks(added, read):
    provider = ToyProvider()
    provider.claude_usage(claude(LONG), 0)
    assert provider.claude_usage(claude(LONG, *["more"] * added), 1)["cache_read_input_tokens"] == read


@pytest.mark.parametrize(("shared_words", "read"), [(1000, 0), (1030, 1024), (1500, 1408)])
def test_chat_reads_in_steps_from_its_minimum_and_bills_them(shared_words, read):
    provider, total = ToyProvider(), 0
    for ending in (" one", " two"):
        messages = [{"role": "user", "content": " word" * shared_words + ending * 500}]
        usage = provider.chat_usage({"model": "gpt-4.1", "messages": messages}, 0)
        total += usage["prompt_tokens"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == read
    assert provider.bill.input_usd == pytest.approx(((total - read) * 2 + read * 0.5) / 1e6)
