"""Asks one question through a Redis store: python ask_once.py REDIS_URL RECORD_MODE"""

import json
import sys

import openai

import cuemark

redis_url, record = sys.argv[1:]
messages = [{"role": "user", "content": "What is the capital of France?"}]

with (
    cuemark.use_cassette("capital.json", store=redis_url, record=record) as cassette,
    openai.OpenAI() as client,
):
    stream = client.chat.completions.create(model="smollm2", messages=messages, max_tokens=30, stream=True)
    answer = "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)

print(json.dumps({"answer": answer, "replayed": cassette.calls[0].replayed}))
