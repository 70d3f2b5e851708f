"""A provider with a prompt cache, a clock and a price list. It shares no code with cuemark.

    provider = ToyProvider()
    provider.claude_usage(body, now_s)  # the `usage` of a Messages answer
    provider.chat_usage(body, now_s)  # of a Chat Completions answer

Calls must come in the order in which they start. What one stores can be read `first_token_s` later, when
its answer has begun. A lifetime runs from the start of the last call that wrote or read the entry.
"""

import json
import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

MINIMUM_TOKENS = 1024
LOOKBACK_BLOCKS = 20
STEP_TOKENS = 128
LIFETIMES_S = {"5m": 300, "1h": 3600, "in_memory": 300, "24h": 86400}
USD_PER_MILLION = {
    "claude-sonnet-4-5": {"uncached": 3, "read": 0.3, "5m": 3.75, "1h": 6, "output": 15},
    "gpt-4.1": {"uncached": 2, "read": 0.5, "output": 8},
}

_TOKEN = re.compile(r" ?[A-Za-z]{1,7}| ?\d{1,3}|[^\w\s]{1,3}|\s+|.")
_SWEEP_CALLS = 5000


@lru_cache(maxsize=4096)
def tokenize(text):
    """Short words are one token, and digits and signs take more, so bytes a token vary with the text."""
    return tuple(_TOKEN.findall(text))


class Block(NamedTuple):
    text: str
    lifetime: str | None = None  # if it has a marker
    kind: str = "text"


def _lifetime(holder):
    marker = holder.get("cache_control")
    return (marker.get("ttl") or "5m") if marker else None


def _block(part):
    if part.get("type") in ("text", "input_text", "output_text"):
        return Block(part["text"], _lifetime(part))
    fields = {name: part[name] for name in sorted(part) if name != "cache_control" and part[name] is not None}
    content = _blocks(fields.pop("content", None))
    text = json.dumps(fields, ensure_ascii=False) + "".join(inner.text for inner in content)
    lifetime = _lifetime(part) or next((inner.lifetime for inner in content if inner.lifetime), None)
    return Block(text, lifetime, part.get("type", ""))


def _blocks(content):
    if isinstance(content, str):
        return [Block(content)]
    parts = [content] if isinstance(content, dict) else content or []
    return [_block(part) if isinstance(part, dict) else Block(str(part)) for part in parts]


def _opened(blocks, opening):
    return [blocks[0]._replace(text=opening + blocks[0].text), *blocks[1:]] if blocks else []


def _settings(body, *names):
    return "".join(json.dumps(body[name]) for name in names if body.get(name) is not None)


def _claude_blocks(body):
    tools = [tool for tool in body.get("tools") or [] if not tool.get("defer_loading")]
    # Claude Code's billing line changes with each call, and is no part of the prompt.
    system = [b for b in _blocks(body.get("system")) if not b.text.startswith("x-anthropic-billing-header")]
    messages = [
        block
        for message in body["messages"]
        for block in _opened(_blocks(message.get("content")), f"<{message['role']}>")
    ]
    settings = _settings(body, "tool_choice", "thinking", "output_config")
    blocks = [*_blocks(tools), *system, *_opened(messages, settings)]
    if blocks and (automatic := _lifetime(body)):
        blocks[-1] = blocks[-1]._replace(lifetime=automatic)
    return blocks


def _looked_at(blocks, marked):
    """The blocks at which a marker finds an entry, nearest first. A run of tool blocks counts once."""
    left = LOOKBACK_BLOCKS
    for index in range(marked, -1, -1):
        yield index
        kind = blocks[index].kind
        left -= not (kind in ("tool_use", "tool_result") and blocks[index - 1].kind == kind)
        if not left:
            return


def _openai_texts(body):
    yield from (block.text for block in _blocks(body.get("tools")))
    yield _settings(body, "response_format", "text", "parallel_tool_calls", "reasoning_effort", "reasoning")
    yield body.get("instructions") or ""
    messages = body.get("messages") or body.get("input") or []
    for message in [{"role": "user", "content": messages}] if isinstance(messages, str) else messages:
        if "role" not in message:
            yield _block(message).text
            continue
        yield f"<{message['role']}>"
        yield from (block.text for block in _blocks(message.get("content")))
        yield from (block.text for block in _blocks(message.get("tool_calls")))
        yield message.get("tool_call_id") or ""


@dataclass(slots=True)
class Entry:
    readable_s: float
    lifetime_s: float
    used_s: float

    def is_alive(self, now_s):
        return now_s - self.used_s <= self.lifetime_s


@dataclass
class Bill:
    """Only the models in the price list are billed."""

    calls: int = 0
    input_usd: float = 0
    output_usd: float = 0


class ToyProvider:
    """Each `account` has a cache of its own. Threads may share a provider."""

    def __init__(self):
        self.bill = Bill()
        self._entries = {}
        self._lock = threading.Lock()

    def claude_usage(self, body, now_s, *, output_tokens=1, first_token_s=0, account=""):
        blocks = _claude_blocks(body)
        ends = list(accumulate(len(tokenize(block.text)) for block in blocks))
        keys = _prefix_keys((account, body.get("model")), (block.text for block in blocks))
        marked = [at for at, block in enumerate(blocks) if block.lifetime and ends[at] >= MINIMUM_TOKENS]
        with self._lock:
            read = 0
            for at in marked:
                hits = (ends[index] for index in _looked_at(blocks, at) if self._read(keys[index], now_s))
                read = max(read, next(hits, 0))
            written, stored = {"5m": 0, "1h": 0}, read
            for at in marked:
                self._store(keys[at], now_s, first_token_s, blocks[at].lifetime)
                written[blocks[at].lifetime] += max(0, ends[at] - stored)
                stored = max(stored, ends[at])
            uncached = (ends[-1] if ends else 0) - stored + 3  # the opening of the answer is never cached
            self._charge(body, now_s, output_tokens, {"uncached": uncached, "read": read, **written})
        return {
            "input_tokens": uncached,
            "cache_creation_input_tokens": stored - read,
            "cache_read_input_tokens": read,
            "cache_creation": {f"ephemeral_{name}_input_tokens": count for name, count in written.items()},
            "output_tokens": output_tokens,
        }

    def chat_usage(self, body, now_s, *, output_tokens=1, first_token_s=0, account=""):
        tokens = tuple(chain.from_iterable(map(tokenize, _openai_texts(body))))
        steps = (tokens[end - STEP_TOKENS : end] for end in range(STEP_TOKENS, len(tokens) + 1, STEP_TOKENS))
        keys = _prefix_keys((account, body.get("model"), body.get("prompt_cache_key")), steps)
        total, read = len(tokens) + 3, 0
        with self._lock:
            for count, key in enumerate(keys, 1):
                if count * STEP_TOKENS >= MINIMUM_TOKENS:
                    if self._read(key, now_s):
                        read = count * STEP_TOKENS
                    else:
                        self._store(key, now_s, first_token_s, body.get("prompt_cache_retention") or "24h")
            self._charge(body, now_s, output_tokens, {"uncached": total - read, "read": read})
        return {
            "prompt_tokens": total,
            "completion_tokens": output_tokens,
            "total_tokens": total + output_tokens,
            "prompt_tokens_details": {"cached_tokens": read},
        }

    def responses_usage(self, body, now_s, **options):
        """Chat's cache, for a Responses request that holds its whole history."""
        usage = self.chat_usage(body, now_s, **options)
        return {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": usage["prompt_tokens_details"],
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage["total_tokens"],
        }

    def _read(self, key, now_s):
        entry = self._entries.get(key)
        if entry is None or now_s < entry.readable_s or not entry.is_alive(now_s):
            return False
        entry.used_s = now_s
        return True

    def _store(self, key, now_s, first_token_s, lifetime):
        new = Entry(now_s + first_token_s, LIFETIMES_S[lifetime], now_s)
        if (old := self._entries.get(key)) and old.is_alive(now_s):
            new.readable_s = min(old.readable_s, new.readable_s)
            new.lifetime_s = max(old.lifetime_s, new.lifetime_s)
        self._entries[key] = new

    def _charge(self, body, now_s, output_tokens, input_tokens):
        self.bill.calls += 1
        if prices := USD_PER_MILLION.get(re.sub(r"-20[\d-]+$", "", str(body.get("model")))):
            self.bill.input_usd += sum(prices.get(name, 0) * n for name, n in input_tokens.items()) / 1e6
            self.bill.output_usd += prices["output"] * output_tokens / 1e6
        if self.bill.calls % _SWEEP_CALLS == 0:
            self._entries = {key: entry for key, entry in self._entries.items() if entry.is_alive(now_s)}


def _prefix_keys(scope, parts):
    return list(accumulate(parts, lambda key, part: hash((key, part)), initial=hash(scope)))[1:]
