import time

import pytest
from weather_agent import run_agent, with_anthropic, with_openai


@pytest.mark.cassette
def test_the_agent_uses_its_tool():
    assert "snowy" in run_agent("What is the weather in Paris?", with_openai)


@pytest.mark.parametrize("model", [with_openai, with_anthropic])
def test_what_the_agent_sent(cassette, prompt_cache, model):
    run_agent("What is the weather in Paris?", model)

    asked, answered = cassette.calls
    assert asked.text == "weather(Paris)"
    assert answered.request.json["messages"][-1]["content"] == "Result: snowy"
    assert answered.usage.input_tokens > asked.usage.input_tokens
    prompt_cache.assert_prefix_stable()


@pytest.mark.cassette(replay="paced")
def test_paced_replay_takes_as_long_as_the_model_did(cassette):
    start = time.perf_counter()
    run_agent("What is the weather in Paris?", with_anthropic)
    elapsed_ms = (time.perf_counter() - start) * 1000

    assert elapsed_ms >= sum(call.frames[-1].offset_ms for call in cassette.calls)
