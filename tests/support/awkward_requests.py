"""Requests whose key in format version 2 is not what it was in version 1.

`version-1-awkward.json` and `version-1-awkward-redis.json` hold them as cuemark 749e022 recorded them.
The answer to each is its position in `REQUESTS`.
"""

USER = {"role": "user", "content": "Hi"}
CHAT = "https://api.openai.com/v1/chat/completions"
TURNS = [
    USER,
    {"role": "assistant", "content": None, "tool_calls": [{"id": "call_1", "function": {"name": "f"}}]},
    {"role": "tool", "tool_call_id": "call_1", "content": "12"},
]
HELLO = {"model": "m", "messages": [USER]}

REQUESTS = [
    (CHAT, {"x-team": "red"}, HELLO),
    (CHAT, {"x-team": "blue"}, HELLO),
    (CHAT, {}, {"model": "m", "messages": TURNS, "n": 1, "seed": None}),
    (CHAT, {"authorization": "Bearer invalid"}, HELLO | {"model": "other"}),
    (CHAT, {}, {"model": "m", "prompt": "Read /tmp/pytest-of-ada/pytest-3/test_a0/a.txt"}),
    ("https://api.openai.com/v1/responses", {}, {"model": "m", "input": "Hi", "store": False}),
    ("https://api.anthropic.com/v1/messages", {"anthropic-beta": "oauth-2025-04-20"}, HELLO),
    ("https://api.eu.mistral.ai/v1/chat/completions", {}, HELLO),
    (
        "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/invoke",
        {"x-amzn-bedrock-request-metadata": "{}"},
        {},
    ),
    ("https://shop.example/orders", {"accept": "text/csv", "accept-language": "fr"}, {"coupon": None}),
]
