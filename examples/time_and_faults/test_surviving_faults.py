"""One good recording, and each failure that the app must survive."""

import time

import openai
import pytest
from guide_app import ask, ask_anthropic, ask_once, seconds_to_first_token
from hypothesis import given, settings

from cuemark import faults
from cuemark.strategies import chunkings

QUESTION = "What is the capital of France?"


@pytest.mark.cassette("examples/time_and_faults/capital")
def test_a_minute_of_silence_times_out(cassette):
    cassette.inject(faults.stall(60, after=2))
    start = time.monotonic()
    with pytest.raises(openai.APITimeoutError):
        ask_once(QUESTION)  # its client has timeout=30
    assert 30 <= time.monotonic() - start < 60


@pytest.mark.cassette("examples/time_and_faults/capital")
@pytest.mark.parametrize(
    "fault",
    [
        faults.rate_limit(retry_after=20),
        faults.overloaded(),
        faults.server_error(),
        faults.unreachable(),
        faults.disconnect(after=3),
        faults.stall(60, after=3),
        faults.stream_error(after=3),
        faults.truncate(),
    ],
    ids=repr,
)
def test_the_app_survives(cassette, fault):
    cassette.inject(fault)
    assert "Paris" in ask(QUESTION)
    assert len(cassette.calls) == 2


def test_the_anthropic_sdk_outlasts_an_overload(cassette):
    cassette.inject(faults.overloaded(times=2))
    assert "Paris" in ask_anthropic(QUESTION)
    assert [call.status for call in cassette.calls] == [529, 529, 200]


@pytest.mark.cassette("examples/time_and_faults/capital", replay="virtual")
def test_time_to_first_token(cassette):
    seconds = seconds_to_first_token(QUESTION)
    assert seconds >= cassette.calls[0].frames[0].offset_ms / 1000


@pytest.mark.cassette("examples/time_and_faults/capital")
def test_any_chunking_gives_the_same_answer(cassette):
    @settings(max_examples=25, deadline=None)
    @given(chunkings())
    def check(chunking):
        cassette.inject(chunking)
        assert "Paris" in ask_once(QUESTION)

    check()
