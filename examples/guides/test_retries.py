import time

import openai
import pytest

from cuemark import faults


def ask(question):
    client, messages = openai.OpenAI(timeout=30), [{"role": "user", "content": question}]
    with client.chat.completions.create(model="gpt-4.1", messages=messages, stream=True) as chunks:
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_a_rate_limit_is_retried(cassette):
    cassette.reply("It is Paris.")
    cassette.inject(faults.rate_limit(retry_after=20))
    assert ask("What is the capital of France?") == "It is Paris."
    assert [call.status for call in cassette.calls] == [429, 200]


def test_a_minute_of_silence_times_out(cassette):
    cassette.reply("It is Paris.")
    cassette.inject(faults.stall(60, after=2))
    start = time.monotonic()
    with pytest.raises(openai.APITimeoutError):
        ask("What is the capital of France?")
    assert 30 <= time.monotonic() - start < 60


@pytest.mark.cassette(replay="virtual")
def test_a_long_answer_takes_no_real_time(cassette):
    cassette.reply("word " * 500)
    start = time.monotonic()
    ask("Tell me a story.")
    assert time.monotonic() - start > 10
