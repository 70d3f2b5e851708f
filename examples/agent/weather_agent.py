"""A small tool-using agent, on either SDK. It has no idea that it is being recorded.

The model that these cassettes come from is too small for native tool calls, so it asks for a tool in text.
"""

import os
import re

import anthropic
import openai

SERVER = os.environ.get("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:8089")
SYSTEM = "To learn the weather, call the tool weather(city). Then answer in one sentence."
EXAMPLES = [
    {"role": ("user", "assistant")[turn % 2], "content": text}
    for city, sky in (("Rome", "sunny"), ("Lima", "foggy"))
    for turn, text in enumerate(
        [f"What is the weather in {city}?", f"weather({city})", f"Result: {sky}", f"It is {sky} in {city}."]
    )
]


def weather(city):
    return {"Paris": "snowy", "Cairo": "hot"}.get(city, "unknown")


def with_openai(messages):
    with openai.OpenAI(base_url=f"{SERVER}/v1") as client:
        stream = client.chat.completions.create(
            model="smollm2",
            messages=[{"role": "system", "content": SYSTEM}, *messages],
            max_tokens=24,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
        )
        return "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)


def with_anthropic(messages):
    with (
        anthropic.Anthropic(base_url=SERVER) as client,
        client.messages.stream(
            model="smollm2", system=SYSTEM, messages=messages, max_tokens=24, extra_body={"temperature": 0}
        ) as stream,
    ):
        return "".join(stream.text_stream)


def run_agent(question, model):
    messages = [*EXAMPLES, {"role": "user", "content": question}]
    for _ in range(4):
        said = model(messages)
        if not (call := re.fullmatch(r"weather\((\w+)\)", said.strip())):
            return said
        messages += [
            {"role": "assistant", "content": said},
            {"role": "user", "content": f"Result: {weather(call[1])}"},
        ]
    raise RuntimeError("The agent did not finish.")
