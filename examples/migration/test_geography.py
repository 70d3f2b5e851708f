"""A suite that pytest-recording replays. docs/migration.md moves it to cuemark.

To record it again, start an LLM server and run `pytest examples/migration --record-mode=rewrite`.
"""

import os

import anthropic
import openai
import pytest

SERVER = os.environ.get("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:8089")
SETTINGS = {"model": "smollm2", "max_tokens": 24}
SYSTEM = "You are a geography tutor. Answer in one short sentence, and name only places that exist."


@pytest.fixture(scope="module")
def vcr_config():
    return {"filter_headers": ["authorization", "x-api-key"], "match_on": ["method", "path"]}


@pytest.fixture
def client():
    with openai.OpenAI(base_url=f"{SERVER}/v1", api_key="unused", max_retries=0) as opened:
        yield opened


def ask(client, messages, **more):
    return client.chat.completions.create(messages=messages, temperature=0, **SETTINGS, **more)


@pytest.mark.vcr
@pytest.mark.parametrize(
    ("country", "capital"), [("France", "Paris"), ("Japan", "Tokyo")], ids=["europe/france", "asia: Japan"]
)
def test_capital(client, country, capital):
    answer = ask(client, [{"role": "user", "content": f"What is the capital of {country}?"}])
    assert capital in answer.choices[0].message.content


@pytest.mark.vcr
def test_lesson(client, prompt_cache):
    messages = [{"role": "system", "content": SYSTEM}]
    for country in ("France", "Italy", "Spain"):
        messages.append({"role": "user", "content": f"What is the capital of {country}?"})
        messages.append({"role": "assistant", "content": ask(client, messages).choices[0].message.content})
    prompt_cache.assert_prefix_stable()
    prompt_cache.assert_progression()


@pytest.mark.vcr()
class TestStreams:
    QUESTION = ({"role": "user", "content": "What is the capital of Italy?"},)

    def test_openai(self, client):
        deltas = [chunk.choices[0].delta.content or "" for chunk in ask(client, self.QUESTION, stream=True)]
        assert len(deltas) > 3
        assert "Rome" in "".join(deltas)

    def test_anthropic(self):
        with (
            anthropic.Anthropic(base_url=SERVER, api_key="unused", max_retries=0) as client,
            client.messages.stream(messages=self.QUESTION, **SETTINGS) as stream,
        ):
            assert "Rome" in stream.get_final_text()
