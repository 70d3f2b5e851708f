"""For tests in which a real logger watches an app: a provider with a cache, and the verdict on a file."""

import runpy
import time
from pathlib import Path
from uuid import uuid4

import cuemark
from cuemark.storage.logs.reading import Log, format_of

_TOY = Path(__file__).parents[2] / "benchmarks" / "logs" / "toy_provider.py"
ToyProvider = runpy.run_path(str(_TOY))["ToyProvider"]


def claude_message(provider, body, content):
    """An answer to `body`, with the usage that the provider's cache gives now."""
    return {
        "id": f"msg_{uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
        "usage": provider.claude_usage(body, time.monotonic(), output_tokens=9),
    }


def chat_completion(provider, body, message):
    finish = "tool_calls" if message.get("tool_calls") else "stop"
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": 1,
        "model": body["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}],
        "usage": provider.chat_usage(body, time.monotonic(), output_tokens=9),
    }


def verdict(path):
    """What a log and the cassette of the same run must agree on."""
    cache = cuemark.load(path).prompt_cache
    return {
        "usage": [(row.input_tokens, row.cache_read or 0, row.cache_write or 0) for row in cache.rows],
        "findings": [(finding.call, finding.kind) for finding in cache.findings],
    }


def calls_in(path):
    """As the importer gives them. The log must have no bad row."""
    calls = list(log := Log({path: format_of(path)}))
    assert log.problems == []
    return calls
