import pytest
from support_bot import chat


@pytest.mark.parametrize("trouble", ["loose", "noisy", "bent"])
@pytest.mark.parametrize(
    "part", ["chain", "saddle", "pedal", "brake", "wheel", "bell", "fork", "rack", "crank", "stand"]
)
def test_a_follow_up_keeps_the_prompt_cache(prompt_cache, part, trouble):
    assert all(chat(f"My {part} is {trouble}.", "How long will it take?"))
    prompt_cache.assert_prefix_stable()
