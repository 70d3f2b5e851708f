"""A prompt is reworded after it was recorded."""

from pathlib import Path

import needs
import openai
import pytest

import cuemark

CASSETTE = Path(__file__).parents[2] / "cassettes/examples/stores/capital.json"


def ask(question):
    with openai.OpenAI() as client:
        messages = [{"role": "user", "content": question}]
        reply = client.chat.completions.create(model="smollm2", messages=messages, max_tokens=30)
    return reply.choices[0].message.content


@pytest.fixture
def _embedding_model():
    try:
        cuemark.EmbeddingMatcher()
    except cuemark.CassetteError as error:
        needs.embedding_model(error)


def test_the_prompt_as_recorded():
    with cuemark.use_cassette(CASSETTE, tenant="acme"):
        assert "Paris" in ask("What is the capital of France?")


def test_a_politer_prompt():
    with cuemark.use_cassette(CASSETTE, tenant="acme", record="none", semantic=0.9):
        assert "Paris" in ask("Please tell me, what is the capital of France?")


@pytest.mark.usefixtures("_embedding_model")
def test_a_reworded_prompt_matches_for_its_own_tenant_only():
    options = {"record": "none", "semantic": 0.9, "matcher": "embedding"}
    with cuemark.use_cassette(CASSETTE, tenant="acme", **options):
        assert "Paris" in ask("Which city is the capital of France?")
    with pytest.raises(cuemark.CassetteMiss), cuemark.use_cassette(CASSETTE, tenant="globex", **options):
        ask("Which city is the capital of France?")
