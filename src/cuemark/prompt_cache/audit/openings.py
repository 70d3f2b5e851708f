"""Conversations that begin with much the same, but not with the same prefix."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from cuemark.prompt_cache.audit.changing import ID, TIME
from cuemark.prompt_cache.audit.comparing import common_prefix_bytes, has_same_examples, resent_bytes
from cuemark.prompt_cache.audit.traces import inputs
from cuemark.prompt_cache.audit.turns import Turn
from cuemark.prompt_cache.blocks import Block
from cuemark.prompt_cache.prompts import Prompt, shared
from cuemark.prompt_cache.token_estimate import BYTES_PER_TOKEN

_WORTHWHILE_BYTES = 256 * BYTES_PER_TOKEN
_SENTENCE_BYTES = 40
_RECENT = 8
_WHICH_CACHE = ("model", "prompt_cache_key")  # these choose a cache, so conversations may differ in them


def _shape(turn: Turn) -> Hashable:
    """The head, less the order of the tools and any time or random id in the system prompt."""
    tools = frozenset(block for block in turn.head if block.role == "tools")
    rest = (block for block in turn.head if block.role != "tools")
    return tools, *(TIME.sub("", ID.sub("", b.text)) if b.role == "system" else b for b in rest)


class _Loss(NamedTuple):
    """In bytes: what a stable prefix would have let a call read, and how much of that it cannot."""

    lost: int
    resent: int


def _loss(old: Prompt, new: Prompt, readable: int) -> _Loss:
    at = shared(old.blocks, new.blocks)
    if at >= min(len(old.blocks), len(new.blocks)):
        return _Loss(0, 0)
    if new.blocks[at].role == "setting" and new.path(at) in _WHICH_CACHE:
        return _Loss(0, 0)
    kept = new.offsets[at] if new.rules.markers_only else common_prefix_bytes(old, new, at)
    kept = max(kept, readable)
    # Past its first answer a history is a conversation's own, unless it is examples in another order.
    opening = new.head + max(len(inputs(new.history)), shared(old.history, new.history))
    resent = resent_bytes(old, new, upto=None if has_same_examples(old, new) else opening)
    # Retrieved passages overlap by chance, and no order of them could have been cached.
    is_by_chance = at >= new.head and 3 * (resent - kept) < 2 * (new.offsets[-1] - kept)
    return _Loss(0 if is_by_chance else resent - kept, resent)


class Openings:
    """Finds, for a call that continues no other, the one whose prefix it could have shared."""

    def __init__(self) -> None:
        self._by_head: dict[tuple[Block, ...], Turn] = {}
        self._by_shape: dict[Hashable, Turn] = {}
        self._recent: deque[Turn] = deque(maxlen=_RECENT)

    def add(self, turn: Turn) -> None:
        twin, self._by_head[turn.head] = self._by_head.get(turn.head), turn
        turn.twin = turn.twin or twin
        if turn.parent:
            return
        turn.parent = self._most_wasted(turn)
        if not twin:
            alike, self._by_shape[shape] = self._by_shape.get(shape := _shape(turn)), turn
            if alike and not turn.parent and _loss(alike.prompt, turn.prompt, 0).lost >= _SENTENCE_BYTES:
                # Too little is lost yet to count, unless the prompt changes for every call.
                turn.parent, turn.is_tentative = alike, True
        turn.is_separate = turn.parent is not None
        self._recent.append(turn)

    def _most_wasted(self, turn: Turn) -> Turn | None:
        prompt, others = turn.prompt, [*reversed(self._recent), *filter(None, [turn.twin])]
        cacheable = prompt.rules.minimum_tokens * BYTES_PER_TOKEN
        readable = prompt.offsets[max((shared(o.prompt.blocks, prompt.blocks) for o in others), default=0)]
        if prompt.offsets[-1] < max(cacheable, readable + _WORTHWHILE_BYTES):
            return None
        losses = {other: _loss(other.prompt, prompt, readable) for other in others}
        wasted = [
            o for o, loss in losses.items() if loss.resent >= cacheable and loss.lost >= _WORTHWHILE_BYTES
        ]
        return max(wasted, key=losses.__getitem__, default=None)
