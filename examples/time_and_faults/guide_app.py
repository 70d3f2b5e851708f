"""A small app that streams an answer, and tries again until it has a whole one."""

import datetime
import os
import time

import anthropic
import openai

SERVER = os.environ.get("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:8089")
client = openai.OpenAI(base_url=f"{SERVER}/v1", api_key="unused", timeout=30)
completions = client.chat.completions


def stream(question, max_tokens=24):
    messages = [{"role": "user", "content": question}]
    return completions.create(
        model="smollm2", messages=messages, max_tokens=max_tokens, temperature=0, stream=True
    )


def ask_once(question, **options):
    with stream(question, **options) as chunks:
        choices = [choice for chunk in chunks for choice in chunk.choices]
    if not any(choice.finish_reason for choice in choices):
        raise EOFError("the stream ended before the answer did")
    return "".join(choice.delta.content or "" for choice in choices)


def ask(question, **options):
    """The SDK retries a refusal by itself, but not a stream that has begun."""
    try:
        return ask_once(question, **options)
    except (openai.APIError, EOFError):
        time.sleep(5)
        return ask_once(question, **options)


def ask_anthropic(question):
    with anthropic.Anthropic(base_url=SERVER, api_key="unused") as sdk:
        messages = [{"role": "user", "content": question}]
        return sdk.messages.create(model="smollm2", messages=messages, max_tokens=12).content[0].text


def plan_the_day():
    return ask(f"Today is {datetime.date.today():%A, %B %d, %Y}. What is the date today?")


def seconds_to_first_token(question):
    start = time.monotonic()
    with stream(question) as chunks:
        times = [time.monotonic() - start for _ in chunks]
    return times[0]
