"""Tests with no recording and no key."""

from itertools import count

import anthropic
import pytest
from refund_agent import run_agent

import cuemark
from cuemark import faults


@pytest.fixture
def client():
    return anthropic.Anthropic()


def test_an_order_is_refunded(cassette, prompt_cache, client):
    cassette.reply(tool_calls=[cuemark.ToolCall("refund", {"order": 7})])
    cassette.reply("Done.")
    assert run_agent(client, "Refund order 7") == "Done."
    prompt_cache.assert_hit_rate(0.4)


def test_an_answer_that_is_cut_off(cassette, client):
    cassette.reply("Your refund of", finish="length")
    assert run_agent(client, "Refund order 7") == "The answer was cut off."


def test_each_call_gets_an_answer_of_its_own(cassette, client):
    cassette.reply("No.", when=lambda call: b"order 13" in call.request.body)
    cassette.reply(lambda call: f"You said: {call.request.json['messages'][-1]['content']}", times=None)
    assert run_agent(client, "Hello") == "You said: Hello"
    assert run_agent(client, "Refund order 13") == "No."


def test_an_overloaded_provider_is_asked_again(cassette, client):
    cassette.inject(faults.overloaded())
    cassette.reply("Done.")
    assert run_agent(client, "Refund order 7") == "Done."
    assert [call.status for call in cassette.calls] == [529, 200]


def test_a_counter_in_the_system_prompt_is_found(cassette, prompt_cache, client):
    cassette.reply(tool_calls=[cuemark.ToolCall("refund", {"order": 7})])
    cassette.reply("Done.")
    steps = count()
    run_agent(client, "Refund order 7", heading=lambda: f"Step {next(steps)}. ")
    assert [call.usage.cache_read for call in cassette.calls] == [0, 0]
    with pytest.raises(AssertionError, match="system"):
        prompt_cache.assert_prefix_stable()
