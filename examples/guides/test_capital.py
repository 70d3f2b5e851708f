import datetime
import uuid

import openai
import pytest


def ask(question):
    with openai.OpenAI() as client:
        messages = [{"role": "user", "content": question}]
        answer = client.chat.completions.create(model="gpt-4.1-mini", messages=messages, temperature=0)
    return answer.choices[0].message.content


@pytest.mark.cassette
def test_capital():
    assert "Paris" in ask("What is the capital of France?")


def test_what_was_sent(cassette):
    ask("What is the capital of Italy?")
    [call] = cassette.calls
    assert call.request.json["model"] == "gpt-4.1-mini"
    assert "Rome" in call.text
    assert call.usage.input_tokens < 100


@pytest.mark.cassette(volatile=["uuid"])
def test_a_prompt_with_an_id():
    assert "Paris" in ask(f"Ticket {uuid.uuid4()}: What is the capital of France?")


@pytest.mark.cassette(clock="recorded")
def test_a_prompt_with_a_date():
    assert ask(f"Today is {datetime.date.today()}. Which month is it?")
