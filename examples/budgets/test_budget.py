"""Limits on what an app's calls may use."""

import os

import openai

SERVER = os.environ.get("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:8089")


def ask(question):
    with openai.OpenAI(base_url=f"{SERVER}/v1", api_key="unused") as client:
        chunks = client.chat.completions.create(
            model="smollm2",
            messages=[{"role": "user", "content": question}],
            max_tokens=24,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
        )
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_an_answer_is_short_and_prompt(cassette):
    assert "Paris" in ask("What is the capital of France?")
    cassette.assert_budget(calls=1, input_tokens=100, output_tokens=30, first_token_ms=10_000)
