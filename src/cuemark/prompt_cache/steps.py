"""A call, the earlier calls that it is judged against, and what its conversation has established."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

from cuemark.llm.conversation.layout import HOUR_S, CacheRules
from cuemark.llm.conversation.messages import Answer, Generation, usage_of
from cuemark.llm.conversation.once import once
from cuemark.llm.conversation.prompts import Block, Prompt, shared
from cuemark.llm.conversation.tokens import TokenEstimate
from cuemark.llm.conversation.values import Usage
from cuemark.prompt_cache.comparing import common_prefix_bytes, first_change, resent_bytes
from cuemark.prompt_cache.findings import CacheRow, Finding
from cuemark.prompt_cache.simulator import within_lookback

USUAL_MINIMUM_TOKENS = 1024
_DIP_TOKENS = 64


@dataclass(eq=False, repr=False, slots=True)
class PromptedCall:
    """`position` counts only the calls that carry a prompt, and `index` counts all."""

    position: int
    index: int
    generation: Generation
    prompt: Prompt  # as it was sent, with what the server holds put in
    is_judged: bool = False  # by an earlier audit, so it is only here for later calls to continue
    parent: PromptedCall | None = None  # the call whose prompt this one should have extended
    is_separate: bool = False  # `parent` is of another conversation, and only their beginnings are alike
    is_tentative: bool = False  # `parent` stops counting if the two calls prove to be independent
    twin: PromptedCall | None = None  # an earlier call with this head, whose stored prefix this one can read
    closest: PromptedCall | None = None  # an earlier call whose history begins most like this one's
    clues: frozenset[str] = frozenset()  # to what the model said, once the response has ended
    # Their positions. Nothing here points in a circle, so a long log is freed without a collection.
    children: list[int] = field(default_factory=list)
    is_continued: bool = False  # a later call has added to this history
    goes_on: bool = False  # and did so under the same head
    answer: Answer = field(init=False)
    head: tuple[Block, ...] = field(init=False)  # the settings, tools and system prompt
    # The head, less what follows its last marker where that is all that the prompt stores.
    stored_head: tuple[Block, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.answer = self.generation.answer
        self.set_prompt(self.prompt)

    def set_prompt(self, prompt: Prompt) -> None:
        self.prompt, self.head = prompt, tuple(prompt.blocks[: prompt.head])
        self.stored_head = self.head[: prompt.writes[-1]] if prompt.writes else self.head

    @property
    def sent(self) -> Prompt:
        return self.generation.prompt

    @property
    def is_open(self) -> bool:
        """Whether the conversation still waits to be continued from here."""
        was_retried = bool(self.children) and not self.answer.is_ok
        return not was_retried and not self.is_continued

    @property
    def previous(self) -> PromptedCall | None:
        """The parent, unless later calls have shown that this call is independent of it."""
        if self.parent and self.is_tentative and (self.goes_on if self.is_separate else self.parent.goes_on):
            return None
        return self.parent


def _stored_tokens(usage: Usage, rules: CacheRules) -> int:
    """What the provider holds of a prompt after its call, by its own counts."""
    if rules.markers_only:
        return (usage.cache_read or 0) + (usage.cache_write or 0)
    sent = usage.input_tokens or 0
    is_kept = rules.enabled and sent >= (rules.minimum_tokens or USUAL_MINIMUM_TOKENS)
    return sent - sent % rules.step_tokens if is_kept else 0


class Step:
    """What is known of a conversation after one of its calls. `conversations` counts those so far.

    A log's usage is the truth, which its prompts only explain. On replay it is what was recorded, whatever
    the app now sends, so there the requests decide.
    """

    def __init__(self, turn: PromptedCall, earlier: Sequence[Step], joins: bool) -> None:
        """`joins` says that it carries on the conversation of its previous call, and starts none."""
        links = turn.previous, turn.twin, turn.closest
        previous, twin, closest = [earlier[other.position] if other else None for other in links]
        self.turn, self.previous, self.twin = turn, previous, twin
        self.sources = list(dict.fromkeys(filter(None, [previous, twin, closest])))  # whose cache it may read
        count = earlier[-1].conversations if earlier else 0
        self.conversation: int = previous.conversation if previous and joins else count
        self.conversations: int = max(count, self.conversation + 1)
        # The position of the call that began its line of calls.
        self.opener: int = previous.opener if previous and not turn.is_separate else turn.position
        self.has_ended = turn.answer.has_ended
        # Of the prompt alone. `row` has all that was billed.
        self.usage = usage_of(turn.prompt, turn.answer) if self.has_ended else Usage()
        self.is_logged = turn.generation.lacks is not None
        self.is_measured = self.is_logged and self.usage.cache_read is not None
        rules, markers = turn.prompt.rules, turn.prompt.markers
        self.dip = max(_DIP_TOKENS, rules.step_tokens)  # a read that falls short by no more is no loss
        self.ttl_s = (markers[max(markers)] if markers else 0) or rules.ttl_s or HOUR_S
        self.stored_tokens = _stored_tokens(self.usage, rules)
        self.is_reused = False  # a later call sent all that it stored again, or should have
        self.losses: list[Finding] = []  # its findings, and those that were told of an earlier call
        self.findings: list[Finding] = []
        self.counts: list[tuple[int, int]] = []  # bytes and tokens of this prompt's prefixes
        self.mark = 0  # never falls
        self.confirmed = 0  # the part of the mark that this prompt still begins with
        self.change: int | None = None  # the position of the block that breaks the previous prompt
        self.common = 0  # the bytes that the two prompts begin with
        self.is_before_mark = False
        self.dropped_tokens: int = previous.dropped_tokens if previous else 0  # from the history, so far
        self._shared = {
            other: shared(other.turn.prompt.blocks, turn.prompt.blocks) for other in (twin, previous) if other
        }
        if previous:
            self._follow(previous)
        self._count()
        self.estimate: TokenEstimate = self._estimate()
        self._found: list[int] = []  # the positions at which earlier calls have stored this prompt
        self.stored: list[int] = []  # those, and its own
        if turn.prompt.rules.markers_only:
            found = [other.stored[: bisect_right(other.stored, at)] for other, at in self._shared.items()]
            self._found = max(found, key=lambda positions: positions[-1:], default=[])
            self.stored = sorted({*self._found, *turn.prompt.writes})

    def _follow(self, previous: Step) -> None:
        old, new, at = previous.turn.prompt, self.turn.prompt, self._shared[previous]
        self.mark, self.confirmed = previous.mark, previous.confirmed
        if at == len(old.blocks):
            self.common, self.counts = old.offsets[at], previous.counts + self._after_answer(previous)
            return
        self.change = None if self._was_read(previous) else first_change(old, new)
        self.common = common_prefix_bytes(old, new, self.change or at)
        self.counts = [count for count in previous.counts if count[0] <= self.common]
        if self.change is not None and previous.estimate.is_before(self.common, previous.confirmed):
            self.is_before_mark, self.confirmed = True, 0

    def _was_read(self, previous: Step) -> bool:
        """Whether the provider read all that `previous` stored. Then it is the logger that changed it."""
        stored = previous.stored_tokens
        return self.is_measured and stored > self.dip and (self.usage.cache_read or 0) >= stored - self.dip

    def _after_answer(self, previous: Step) -> list[tuple[int, int]]:
        """The count up to the end of the previous answer, which a server may have cached as it wrote it."""
        usage, prompt = previous.usage, self.turn.prompt
        start = end = len(previous.turn.prompt.blocks)
        while end < len(prompt.blocks) and prompt.blocks[end].role == "assistant":
            end += 1
        size = prompt.offsets[end] - prompt.offsets[start]
        # More tokens than that were thinking, which the history does not hold.
        if usage.input_tokens and usage.output_tokens and 2 * usage.output_tokens <= size:
            return [(prompt.offsets[end], usage.input_tokens + usage.output_tokens)]
        return []

    def _count(self) -> None:
        prompt, usage, previous = self.turn.prompt, self.usage, self.previous
        read = usage.cache_read or 0
        self.mark, self.confirmed = max(self.mark, read), max(self.confirmed, read)
        counts = [(prompt.offsets[-1], usage.input_tokens)] if usage.input_tokens else []
        # A read with no write may have ended at an earlier marker, unless the markers have not moved.
        reached = usage.cache_write or (read and previous and previous.turn.prompt.writes == prompt.writes)
        if prompt.rules.markers_only and prompt.writes and reached:
            counts.append((prompt.offsets[prompt.writes[-1]], read + (usage.cache_write or 0)))
        self.counts += [count for count in counts if count not in self.counts[-2:]]

    def _estimate(self) -> TokenEstimate:
        if (previous := self.previous) and self.counts[: len(previous.counts)] == previous.counts:
            return previous.estimate.plus(self.counts[len(previous.counts) :])
        return TokenEstimate(self.counts)

    def idle_s(self, other: Step) -> float:
        """Since `other` was sent, or 0 if that is unknown."""
        now_s, then_s = self.turn.generation.sent_s, other.turn.generation.sent_s
        return now_s - then_s if now_s is not None and then_s is not None else 0

    def has_outlived(self, other: Step) -> bool:
        return self.idle_s(other) > other.ttl_s

    def stored_by(self, other: Step) -> int:
        """The tokens of this prompt that `other` has left in the cache, where this one can read them."""
        old, new = other.turn.prompt, self.turn.prompt
        at = shared(old.blocks, new.blocks)
        if old.rules.markers_only:
            reached = (end for end in reversed(other.stored) if end <= at and within_lookback(new, end))
            at = next(reached, 0)
        if old.writes and at >= old.writes[-1]:
            return other.stored_tokens
        kept = old.offsets[at] if old.rules.markers_only else common_prefix_bytes(old, new, at)
        tokens = min(other.estimate.tokens(kept), other.stored_tokens)
        is_kept = tokens >= (old.rules.minimum_tokens or USUAL_MINIMUM_TOKENS)
        return tokens - tokens % old.rules.step_tokens if is_kept else 0

    def tokens(self, position: int) -> int:
        return self.estimate.tokens(self.turn.prompt.offsets[position])

    @once
    def readable(self) -> int:
        """The bytes that the provider's rules let this prompt read."""
        prompt = self.turn.prompt
        if prompt.rules.markers_only:
            reached = (at for at in reversed(self._found) if within_lookback(prompt, at))
            return prompt.offsets[next(reached, 0)]
        reached = (common_prefix_bytes(other.turn.prompt, prompt, at) for other, at in self._shared.items())
        return max([self.common, *reached])

    @once
    def resent(self) -> int:
        """The bytes that were sent before, and that a stable prefix would have let it read."""
        if self.previous and self.change is not None:
            return resent_bytes(self.previous.turn.prompt, self.turn.prompt)
        return max(self.readable, self.turn.prompt.offsets[max(self._shared.values(), default=0)])

    @once
    def wasted_tokens(self) -> int:
        """What it sent again and, by its own doing, did not read."""
        wasted = self._unreadable_tokens()
        if not (wasted and self.is_measured):
            return wasted
        source = self.previous or self.twin
        if source and self.has_outlived(source):
            return 0
        resent = min(self.estimate.tokens(self.resent), self.usage.input_tokens or 0)
        if source and self.change is not None and source.stored_tokens:
            resent = min(resent, source.stored_tokens)
        lost = min(wasted, resent - (self.usage.cache_read or 0))
        return lost if lost > self.dip else 0

    def _unreadable_tokens(self) -> int:
        if self.resent <= self.readable:
            return 0
        rules = self.turn.prompt.rules
        may_have_no_cache = rules.markers_only and not rules.minimum_tokens and not self.stored
        was_refused = self.has_ended and not self.turn.answer.is_ok
        if not rules.enabled or may_have_no_cache or was_refused:
            return 0
        resent, read = self.estimate.tokens(self.resent), self.estimate.tokens(self.readable)
        if self.change is None:  # a call that we have not seen may have stored more
            read = max(read, self.usage.cache_read or 0)
        # A server that has read less than its model's minimum has a lower one.
        minimum = min(rules.minimum_tokens, self.mark or rules.minimum_tokens)
        return max(0, resent - (read if read >= minimum else 0)) if resent >= minimum else 0

    @property
    def uncached_text(self) -> Finding | None:
        """The one loss that lies outside the prefix, and so comes on top of any other, as the last."""
        return self.losses[-1] if self.losses and self.losses[-1].kind == "uncached-text" else None

    @property
    def all_wasted_tokens(self) -> int:
        """With those that no change to its prefix explains."""
        beside = (loss.tokens_lost for loss in self.losses if loss.kind in ("cold-start", "uncached-text"))
        return self.wasted_tokens + sum(beside)

    def row(self, unread_tokens: int) -> CacheRow:
        usage = self.turn.answer.usage
        return CacheRow(
            call=self.turn.index,
            conversation=self.conversation,
            provider=self.turn.generation.provider,
            model=self.turn.prompt.model or None,
            mark_tokens=self.mark,
            input_tokens=usage.input_tokens,
            cache_read=usage.cache_read,
            cache_write=usage.cache_write,
            wasted_tokens=self.all_wasted_tokens + unread_tokens,
        )
