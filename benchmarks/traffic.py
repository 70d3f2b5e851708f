"""The conversations that the recorder benchmarks use, and a loopback server that answers them."""

import base64
import json
import random
import sys
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from scripted import Reply, Server

WORDS = [
    "the",
    "of",
    "cache",
    "token",
    "stream",
    "model",
    "answer",
    "file",
    "test",
    "value",
    "error",
    "line",
    "first",
    "when",
    "would",
    "system",
]


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def prose(chance, size):
    return " ".join(chance.choices(WORDS, k=size // 4))[:size]


def request(messages, **more):
    return compact({"messages": messages, "model": "gpt-5-mini", **more})


def envelope(chance, kind):
    return {
        "id": f"chatcmpl-{chance.getrandbits(112):028x}",
        "object": kind,
        "created": 1798761600,
        "model": "gpt-5-mini-2025-08-07",
        "service_tier": "default",
        "system_fingerprint": "fp_0123456789",
    }


def plain(chance):
    message = {"role": "assistant", "content": prose(chance, 200), "refusal": None}
    body = envelope(chance, "chat.completion") | {
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 20, "completion_tokens": 40, "total_tokens": 60},
    }
    return [json.dumps(body, indent=2).encode() + b"\n"]


def stream(chance, frames):
    base = envelope(chance, "chat.completion.chunk")
    choices = (
        {
            "index": 0,
            "delta": {"content": " " + chance.choice(WORDS)},
            "logprobs": None,
            "finish_reason": None,
        }
        for _ in range(frames - 1)
    )
    return [
        *(b"data: %s\n\n" % compact(base | {"choices": [choice]}) for choice in choices),
        b"data: [DONE]\n\n",
    ]


def calls(count, seed=0):
    """Each workload is a list of request bodies with the frames of their answers."""
    chance = random.Random(seed)
    prompts = (f"Question {number}: {prose(chance, 120)}" for number in range(count))
    return [(request([{"role": "user", "content": prompt}]), plain(chance)) for prompt in prompts]


def long_stream(frames):
    return [(request([{"role": "user", "content": "Go on"}], stream=True), stream(random.Random(0), frames))]


def agent(turns):
    chance, made = random.Random(0), []
    tools = []
    for number in range(12):
        properties = {name: {"type": "string", "description": prose(chance, 50)} for name in WORDS[2:6]}
        schema = {"type": "object", "properties": properties, "required": WORDS[2:4]}
        function = {"name": f"tool_{number}", "description": prose(chance, 150), "parameters": schema}
        tools.append({"type": "function", "function": function})
    messages = [
        {"role": "system", "content": prose(chance, 1500)},
        {"role": "user", "content": "Fix the bug."},
    ]
    for turn in range(turns):
        made.append((request(messages, stream=True, tools=tools), stream(chance, 60)))
        function = {"name": f"tool_{turn % 12}", "arguments": json.dumps({"cache": prose(chance, 30)})}
        messages += [
            {
                "role": "assistant",
                "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}],
            },
            {
                "role": "tool",
                "tool_call_id": f"call_{turn}",
                "content": "\n".join(prose(chance, 79) for _ in range(25)),
            },
        ]
    return made


def image(megabytes):
    chance = random.Random(0)
    url = "data:image/png;base64," + base64.b64encode(chance.randbytes(megabytes * 750_000)).decode()
    return [
        (
            request([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]),
            plain(chance),
        )
    ]


def content_type(frames):
    return "text/event-stream" if len(frames) > 1 else "application/json"


@contextmanager
def serving(work):
    """The URL of a server that gives the answers of `work` in order."""
    with Server() as server:
        server.reply(*(Reply(frames, headers={"content-type": content_type(frames)}) for _, frames in work))
        yield server.chat_url
