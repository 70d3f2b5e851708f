from pathlib import Path

import pytest
from weather_agent import run_agent, with_openai

import cuemark

CASSETTES = Path(__file__).parents[2] / "cassettes"


@pytest.fixture
def cassette_config():
    return {"redact": {"headers": ["x-customer"], "patterns": [r"ACCT-\d+"]}}


def test_use_cassette():
    with cuemark.use_cassette(CASSETTES / "paris.json") as cassette:
        run_agent("What is the weather in Paris?", with_openai)
    assert "snowy" in cassette.calls[-1].text


@pytest.mark.cassette("paris")
def test_a_shared_cassette():
    assert "Paris" in run_agent("What is the weather in Paris?", with_openai)


def test_keys():
    body = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}
    plain = cuemark.key(body, provider="openai")
    assert cuemark.stream_key(body, provider="openai") == f"stream:{plain}"
    assert cuemark.key(body, provider="openai", tenant="acme") != plain
