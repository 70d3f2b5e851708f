"""A provider's prompt cache, from its published rules, and the usage that it gives scripted calls."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from cuemark.llm.calls import Call
from cuemark.llm.conversation.messages import Answer, Generation, usage_of
from cuemark.llm.conversation.prompts import Block, Prompt, common_bytes, shared
from cuemark.llm.conversation.tokens import BYTES_PER_TOKEN, TokenEstimate
from cuemark.llm.conversation.values import Usage
from cuemark.llm.generations import generation_of
from cuemark.llm.reading.prompts import PromptReader

_SIBLINGS = 16  # how many recent alternatives to a block are searched for a common beginning


@dataclass(eq=False, slots=True)
class _CacheNode:
    next: dict[Block, _CacheNode] = field(default_factory=dict)
    expires_s: float = -math.inf  # of the entry that ends here
    recorded_read: int = 0  # what the provider read of a prompt that ended here


def within_lookback(prompt: Prompt, position: int) -> bool:
    """Whether a marker of `prompt` finds an entry that ends at `position`."""
    nearest = bisect_left(prompt.writes, position)
    if nearest == len(prompt.writes):
        return False
    marker, lookback = prompt.writes[nearest], prompt.rules.lookback
    if lookback is None or marker - position < lookback:
        return True
    return prompt.distances[marker] - prompt.distances[position] < lookback


class SimulatedCache:
    """One provider's cache. All its prompts must come from one `PromptReader`."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []  # of the latest prompt
        self._nodes = [_CacheNode()]  # the root, and one after each of those

    def _path(self, blocks: list[Block]) -> list[_CacheNode]:
        nodes, kept = self._nodes, shared(self._blocks, blocks)
        del nodes[kept + 1 :]
        for block in blocks[kept:]:
            nodes.append(nodes[-1].next.get(block) or nodes[-1].next.setdefault(block, _CacheNode()))
        self._blocks = blocks
        return nodes

    def send(self, prompt: Prompt, estimate: TokenEstimate, now_s: float = 0) -> Usage:
        """Read and write as the provider would for `prompt`, and return the usage that it would report."""
        rules, offsets = prompt.rules, prompt.offsets
        total = estimate.tokens(offsets[-1] + prompt.uncached_bytes)
        if rules.reads_stored:  # all that was counted and not sent
            return Usage(total, cache_read=max(0, total - offsets[-1] // BYTES_PER_TOKEN))
        if not rules.enabled:
            return Usage(total, cache_read=0)
        nodes = self._path(prompt.blocks)
        alive = (at for at in reversed(range(len(nodes))) if nodes[at].expires_s >= now_s)
        if rules.markers_only:
            hit = next((at for at in alive if within_lookback(prompt, at)), 0)
            read = estimate.tokens(offsets[hit])
            written = [at for at in prompt.writes if estimate.tokens(offsets[at]) >= rules.minimum_tokens]
            for at in [hit, *written] if hit else written:
                ttl_s = prompt.markers.get(at) or rules.ttl_s or math.inf
                nodes[at].expires_s = max(nodes[at].expires_s, now_s + ttl_s)
            write = max(0, estimate.tokens(offsets[written[-1]]) - read) if written else 0
            return Usage(total, cache_read=read, cache_write=write)
        hit = next(alive, 0)
        read = estimate.tokens(offsets[hit] + _partial(nodes[hit], prompt.blocks[hit:], now_s))
        read -= read % rules.step_tokens
        if read < rules.minimum_tokens:
            # Minimums are not strict, and a server may put text first. What it has read once, it holds.
            read = min(total, nodes[hit].recorded_read)
        if total >= rules.minimum_tokens:
            _keep(nodes, now_s + (rules.ttl_s or math.inf))
        return Usage(total, cache_read=read)

    def correct(self, prompt: Prompt, cache_read: int | None, now_s: float = 0) -> None:
        """Learn what the provider really read of `prompt`, which was sent last."""
        if cache_read and not prompt.rules.markers_only:
            nodes = self._path(prompt.blocks)
            nodes[-1].recorded_read = cache_read
            _keep(nodes, now_s + (prompt.rules.ttl_s or math.inf))


def _keep(nodes: list[_CacheNode], until_s: float) -> None:
    for node in reversed(nodes):
        if node.expires_s >= until_s:  # and so does all that is before it
            break
        node.expires_s = until_s


def _partial(node: _CacheNode, rest: list[Block], now_s: float) -> int:
    """How many bytes of the next block an earlier prompt shares."""
    others = islice(reversed(node.next.items()), _SIBLINGS if rest else 0)
    return max(
        (
            common_bytes(b, rest[0])
            for b, after in others
            if after.expires_s >= now_s and b.role == rest[0].role
        ),
        default=0,
    )


class _Provider:
    """What a provider holds for one tenant."""

    def __init__(self) -> None:
        self._cache = SimulatedCache()
        self._estimate = TokenEstimate()
        self._answered: list[tuple[Answer, Prompt]] = []  # whose ids have not been read yet
        self._held: dict[str, Prompt] = {}  # by the id of a response or a thread

    def _with_held_history(self, prompt: Prompt) -> Prompt:
        for answer, earlier in self._answered:
            self._held[str(answer.id)] = earlier
            self._held[str(earlier.thread)] = earlier
        self._answered.clear()
        held = self._held.get(str(prompt.follows or prompt.thread))
        return prompt.after(held) if held else prompt

    def send(self, generation: Generation) -> Usage:
        prompt, answer = generation.prompt, generation.answer
        if prompt.follows or prompt.thread:
            prompt = self._with_held_history(prompt)
        self._answered.append((answer, prompt))
        if not answer.is_scripted and (counted := usage_of(prompt, answer).input_tokens):  # for its scale
            self._estimate = TokenEstimate([(prompt.offsets[-1], counted)])
        return self._cache.send(prompt, self._estimate)

    def hour_writes(self, written: int) -> int:
        """The latest prompt's writes have the longer lifetime up to the last marker that asks for it."""
        _, prompt = self._answered[-1]
        rules, tokens = prompt.rules, self._estimate.tokens
        longer = [at for at in prompt.writes if (prompt.markers.get(at) or rules.ttl_s) == rules.longer_ttl_s]
        if not longer or not rules.longer_ttl_s:
            return 0
        shorter = tokens(prompt.offsets[prompt.writes[-1]]) - tokens(prompt.offsets[longer[-1]])
        return max(0, written - shorter)


class SimulatedUsage:
    """The input tokens of scripted calls, from a cache that has also seen the test's other calls.

    `calls` is the growing list of those.
    """

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls, self._seen = calls, 0
        self._reader = PromptReader()
        self._providers: dict[tuple[str, ...], _Provider] = defaultdict(_Provider)
        self._latest: _Provider | None = None

    def body_of(self, call: Call) -> object:
        """It shares its messages with those of earlier calls, so it must not be changed."""
        return self._reader.bodies.parse(call.request.body)

    def _send(self, call: Call) -> Usage | None:
        generation = generation_of(call, self._reader)
        self._latest = self._providers[generation.scope] if generation else None
        return self._latest.send(generation) if self._latest and generation else None

    def hour_writes(self, written: int | None) -> int:
        """Of what the call last given to `of` wrote, the tokens with the longer lifetime."""
        return self._latest.hour_writes(written) if self._latest and written else 0

    def of(self, call: Call) -> Usage:
        """For a call that is not in `calls` yet."""
        for earlier in self._calls[self._seen :]:
            if not earlier.scripted and earlier.response.is_ok:
                self._send(earlier)
        self._seen = len(self._calls)
        return self._send(call) or Usage(TokenEstimate().tokens(len(call.request.body)))
