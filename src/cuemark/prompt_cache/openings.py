"""For a call that continues no other, the one whose prefix it could have shared."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from typing import NamedTuple

from cuemark.llm.conversation.prompts import Block, Prompt, shared
from cuemark.llm.conversation.tokens import BYTES_PER_TOKEN
from cuemark.prompt_cache.comparing import common_prefix_bytes, has_same_examples, resent_bytes
from cuemark.prompt_cache.evidence import inputs
from cuemark.prompt_cache.steps import USUAL_MINIMUM_TOKENS, PromptedCall
from cuemark.wire.patterns import ID, TIME

_RECENT, _PEERS = 8, 4
_WORTHWHILE_BYTES = 256 * BYTES_PER_TOKEN
_SENTENCE_BYTES = 40
_ENDING_BYTES = 64
_WHICH_CACHE = ("model", "prompt_cache_key")  # these choose a cache, so conversations may differ in them


def _without_hex(text: str) -> bytes:
    return text.encode(errors="replace").translate(None, b"0123456789abcdefABCDEF-:., T")


def _without_times_and_ids(text: str) -> str:
    return TIME.sub("", ID.sub("", text))


def _shape(turn: PromptedCall, steady: Callable[[str], Hashable]) -> Hashable:
    """The head, less the order of the tools and what `steady` takes from the system prompt."""
    tools = frozenset(block for block in turn.head if block.role == "tools")
    rest = (block for block in turn.head if block.role != "tools")
    return tools, *(steady(b.text) if b.role == "system" else b for b in rest)


class _LostBytes(NamedTuple):
    """In bytes: what a stable prefix would have let a call read, and how much of that it cannot."""

    lost: int
    resent: int


def _end_alike(old: Prompt, new: Prompt) -> bool:
    """Whether both end in one text that is long enough to cache."""
    size = max(new.rules.minimum_tokens, USUAL_MINIMUM_TOKENS) * BYTES_PER_TOKEN
    was, now = (b"".join(block.data for block in prompt.history)[-size:] for prompt in (old, new))
    return len(now) == size and was == now


def _endings(prompt: Prompt) -> list[bytes]:
    """Of its long texts. By these a call is found however many others have come since."""
    blocks = prompt.blocks[: prompt.head + len(inputs(prompt.history))]
    return [block.data[-_ENDING_BYTES:] for block in blocks if block.size >= _WORTHWHILE_BYTES]


def _loss(old: Prompt, new: Prompt, readable: int) -> _LostBytes:
    at = shared(old.blocks, new.blocks)
    if at >= min(len(old.blocks), len(new.blocks)):
        return _LostBytes(0, 0)
    if new.blocks[at].role == "setting" and new.path(at) in _WHICH_CACHE:
        return _LostBytes(0, 0)
    kept = new.offsets[at] if new.rules.markers_only else common_prefix_bytes(old, new, at)
    kept = max(kept, readable)
    # Past its first answer a history is a conversation's own, unless it is examples in another order.
    opening = new.head + max(len(inputs(new.history)), shared(old.history, new.history))
    resent = resent_bytes(old, new, upto=None if has_same_examples(old, new) else opening)
    # Retrieved passages overlap by chance, and no order of them could have been cached.
    is_by_chance = at >= new.head and 3 * (resent - kept) < 2 * (new.offsets[-1] - kept)
    return _LostBytes(0 if is_by_chance and not _end_alike(old, new) else resent - kept, resent)


class Openings:
    def __init__(self) -> None:
        self._by_head: dict[tuple[Block, ...], PromptedCall] = {}
        self._by_shape: dict[Hashable, PromptedCall] = {}
        self._by_ending: dict[bytes, PromptedCall] = {}
        self._recent: deque[PromptedCall] = deque(maxlen=_RECENT)
        self._recent_by_head: dict[tuple[Block, ...], list[PromptedCall]] = {}

    def add(self, turn: PromptedCall) -> None:
        twin = self._by_head.get(turn.head) or self._by_head.get(turn.stored_head)
        self._by_head[turn.head] = self._by_head[turn.stored_head] = turn
        turn.twin = turn.twin or twin
        if turn.parent:
            return
        endings = _endings(turn.prompt)
        alike = [*reversed(self._recent), turn.twin, turn.closest, *map(self._by_ending.get, endings)]
        peers = self._recent_by_head.get(turn.head, [])
        self._recent_by_head[turn.head] = [*peers, turn][-_PEERS:]
        found = (
            None if turn.is_judged else _most_wasted(turn.prompt, list(dict.fromkeys(filter(None, alike))))
        )
        turn.parent = found if found and not _is_chance(found, turn, peers) else None
        self._by_ending |= dict.fromkeys(endings, turn)
        if not twin:
            rough = _shape(turn, _without_hex)  # the exact one is slow to make
            other, self._by_shape[rough] = self._by_shape.get(rough), turn
            if other and not (turn.parent or turn.is_judged) and _only_varies(other, turn):
                # Too little is lost yet to count, unless the prompt changes for every call.
                turn.parent, turn.is_tentative = other, True
        turn.is_separate = turn.parent is not None
        self._recent.append(turn)


def _is_chance(old: PromptedCall, new: PromptedCall, peers: list[PromptedCall]) -> bool:
    """Whether the two only drew the same passages. A fixed text is in most `peers`, which have its head."""
    if old.head != new.head or _end_alike(old.prompt, new.prompt):
        return False
    losses = [_loss(peer.prompt, new.prompt, 0).lost >= _WORTHWHILE_BYTES for peer in peers]
    return 2 * sum(losses) <= len(losses)


def _only_varies(old: PromptedCall, new: PromptedCall) -> bool:
    """Whether only a time, a random id or the order of the tools keeps `new` from sharing a sentence."""
    if _loss(old.prompt, new.prompt, 0).lost < _SENTENCE_BYTES:
        return False
    return _shape(old, _without_times_and_ids) == _shape(new, _without_times_and_ids)


def _most_wasted(prompt: Prompt, others: list[PromptedCall]) -> PromptedCall | None:
    cacheable = prompt.rules.minimum_tokens * BYTES_PER_TOKEN
    readable = prompt.offsets[max((shared(o.prompt.blocks, prompt.blocks) for o in others), default=0)]
    if prompt.offsets[-1] < max(cacheable, readable + _WORTHWHILE_BYTES):
        return None
    losses = {other: _loss(other.prompt, prompt, readable) for other in others}
    wasted = [o for o, loss in losses.items() if loss.resent >= cacheable and loss.lost >= _WORTHWHILE_BYTES]
    return max(wasted, key=lambda other: (losses[other], other.position), default=None)
