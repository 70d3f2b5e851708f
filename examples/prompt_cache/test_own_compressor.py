"""Searching for a conversation on which a compressor breaks the cache. No network and no cassette."""

import pytest
from hypothesis import given, settings

import cuemark
from cuemark.strategies import SimulatedProvider, conversations, count_tokens, turns


def clip_beyond_the_mark(messages, mark_tokens):
    sent, start = [], 0
    for message in messages:
        is_free = start >= mark_tokens and message["role"] == "tool"
        sent.append(message | {"content": message["content"][:200]} if is_free else message)
        start += count_tokens([message])
    return sent


def test_clipping_keeps_the_prefix():
    cuemark.check_compressor(clip_beyond_the_mark)


def keep_the_last_ten(messages, mark_tokens):
    return messages[:1] + messages[1:][-10:]


def test_a_window_does_not():
    with pytest.raises(AssertionError, match="sliding window"):
        cuemark.check_compressor(keep_the_last_ten)


@settings(max_examples=20, deadline=None, database=None)
@given(conversations("anthropic", max_turns=8))
def test_reads_never_fall_while_the_history_only_grows(conversation):
    provider, history, reads = SimulatedProvider("anthropic"), [], []
    for added in turns(conversation):
        history += added
        reads.append(provider.send(history).cache_read)
    assert reads == sorted(reads)
