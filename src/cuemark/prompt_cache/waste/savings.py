"""What each fix would take off one call's bill.

Some fixes are trades: a marker or a longer lifetime makes writes dearer and reads likelier. Each call then
has a saving, which may be negative, and only the sum over an app says whether the fix is worth it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from cuemark.llm.conversation.values import Rates
from cuemark.prompt_cache.findings import Finding, FindingKind
from cuemark.prompt_cache.steps import Step
from cuemark.prompt_cache.waste.fixes import FIXED_FIRST, FIXES, LOG_IT_ALL, NO_MARKERS, ONE_BLOCK

_GROWTH = 3  # by how many times its length such a history is taken to grow before it is cut
_UNREAD_TOKENS = 256  # a shorter write is no finding


class Fix(NamedTuple):
    kind: FindingKind
    text: str
    is_trade: bool = False
    part: str = ""  # of the prompt, where one fix has parts that are each worth it or not


class Saving(NamedTuple):
    fix: Fix
    tokens: int
    amount: float  # in the unit of the rates
    finding: Finding | None = None  # without one, it only counts beside other calls' findings
    is_second_part: bool = False  # its call has been counted for this fix


_MARK_SHARED = Fix("missing-marker", FIXES["missing-marker"], True, "shared")
_MARK_THE_REST = _MARK_SHARED._replace(part="rest")
_UNMARK = Fix("unread-write", FIXES["unread-write"], True)
_UNMARK_ALL = Fix("unread-write", NO_MARKERS, True)
_LONGER = Fix("expired", FIXES["expired"], True)
_SHORTER = Fix("long-lifetime", FIXES["long-lifetime"], True)


def _fix_of(step: Step, finding: Finding) -> Fix:
    if step.turn.is_separate and finding.kind in ("rewrite", "system"):
        is_marked_whole = step.turn.prompt.rules.markers_only and step.common > step.resent // 2
        return Fix(finding.kind, ONE_BLOCK if is_marked_whole else FIXED_FIRST)
    if finding.kind == "provider-miss" and (step.turn.generation.lacks or set()) & {
        "system",
        "tools",
        "text",
    }:
        return Fix(finding.kind, LOG_IT_ALL)
    return Fix(finding.kind, FIXES[finding.kind])


def may_be_unread(step: Step) -> bool:
    """Whether it is a call by itself that wrote much, and nothing has sent that again."""
    return not step.previous and not step.is_reused and (step.usage.cache_write or 0) >= _UNREAD_TOKENS


class CallSavings:
    """`common` is how many blocks all the conversations of the call's app begin with."""

    def __init__(self, step: Step, common: int, rates: Rates) -> None:
        self._step, self._common, self._rates = step, common, rates
        self._prompt = prompt = step.turn.prompt
        self._read, self._written = step.usage.cache_read or 0, step.usage.cache_write or 0
        self._is_long = step.ttl_s == prompt.rules.longer_ttl_s
        self._write_rate = rates.hour_write if self._is_long else rates.write
        losses = (one for one in step.losses if one is not step.uncached_text)
        self._loss = next((one for one in losses if one.app_fault or one.tokens_lost), None)

    def __iter__(self) -> Iterator[Saving]:
        step, loss, rules = self._step, self._loss, self._prompt.rules
        if text := step.uncached_text:
            amount = text.tokens_lost * (self._rates.input - self._rates.read)
            yield Saving(_fix_of(step, text), text.tokens_lost, amount, text)
        if loss and loss.kind not in ("missing-marker", "expired"):
            tokens = step.wasted_tokens if loss.is_break else loss.tokens_lost
            # A history that is cut seldom has to read what this one has dropped.
            kept = min(step.dropped_tokens, _GROWTH * tokens) * self._rates.read if loss.is_break else 0
            yield Saving(_fix_of(step, loss), tokens, self._regained(tokens) - kept, loss)
        if not step.turn.answer.is_ok or (loss and loss.is_break):
            return
        if rules.markers_only:
            yield from self._marked()
        if not step.stored_tokens:
            return
        if rules.markers_only and rules.minimum_tokens and "prompt" not in (step.turn.generation.lacks or ()):
            yield self._unmarked()
            if step.is_logged:
                yield self._unmarked_at_all()
        if rules.longer_ttl_s and not self._is_long:
            yield self._longer(rules.longer_ttl_s)
        elif rules.shorter_ttl_s and step.is_logged:
            yield self._shorter(rules.shorter_ttl_s)

    def _regained(self, tokens: int) -> float:
        """Had it read that many more. They come out of what it wrote first."""
        step, rates, prompt = self._step, self._rates, self._prompt
        written = self._written
        if not step.is_measured and prompt.rules.markers_only and prompt.writes:
            written = max(written, step.tokens(prompt.writes[-1]) - step.estimate.tokens(step.readable))
        written = min(written, tokens)
        return written * self._write_rate + (tokens - written) * rates.input - tokens * rates.read

    def _common_tokens(self) -> int:
        tokens = self._step.tokens(min(self._common, len(self._prompt.blocks)))
        return tokens if tokens >= self._prompt.rules.minimum_tokens else 0

    def _marked(self) -> Iterator[Saving]:
        """With a marker on what the app's calls share, and another on each call's last block."""
        step, rates = self._step, self._rates
        loss = self._loss if self._loss and self._loss.kind == "missing-marker" else None
        wasted = step.wasted_tokens if step.change is None else 0
        if not loss and step.tokens(-1) < self._prompt.rules.minimum_tokens:
            return
        common, covered = self._common_tokens(), self._read + self._written
        premium = self._write_rate - rates.input
        shared = min(wasted, max(0, common - self._read))
        if shared or common > covered:
            amount = self._regained(shared) - max(0, common - covered - shared) * premium
            yield Saving(_MARK_SHARED, shared, amount, loss if shared else None)
        rest, unmarked = wasted - shared, step.tokens(-1) - max(covered, common, self._read + wasted)
        amount = (self._regained(wasted) - self._regained(shared) if rest else 0) - max(0, unmarked) * premium
        yield Saving(_MARK_THE_REST, rest, amount, loss if rest or not shared else None, bool(shared))

    def _unmarked(self) -> Saving:
        """With no marker past what the app's calls share."""
        step, rates = self._step, self._rates
        common = self._common_tokens()
        readable = max(self._read, self._readable_within(math.inf) if self._loss else 0)  # once that is fixed
        written = max(0, step.stored_tokens - max(readable, common))
        amount = written * (self._write_rate - rates.input)
        amount -= max(0, readable - common) * (rates.input - rates.read)
        if not may_be_unread(step) or written < _UNREAD_TOKENS:
            return Saving(_UNMARK, 0, amount)
        cause = f"it paid to write {written:,} tokens to the cache, and no later call sends them again"
        return Saving(_UNMARK, written, amount, self._finding("unread-write", cause, written))

    def _unmarked_at_all(self) -> Saving:
        """With no marker on what they share either, as for calls that come too seldom for any lifetime."""
        step, rates, common = self._step, self._rates, self._common_tokens()
        longest_s = self._prompt.rules.longer_ttl_s or step.ttl_s
        readable = min(common, max(self._read, self._readable_within(longest_s) if self._loss else 0))
        written = min(self._written, common - readable)
        amount = written * (self._write_rate - rates.input) - readable * (rates.input - rates.read)
        if readable or not written or not (step.twin and step.has_outlived(step.twin)):
            return Saving(_UNMARK_ALL, 0, amount)
        cause = (
            f"it paid to write {written:,} tokens again, as each write of them expires before the next call"
        )
        return Saving(_UNMARK_ALL, written, amount, self._finding("unread-write", cause, written))

    def _readable_within(self, ttl_s: float) -> int:
        step = self._step
        return max((step.stored_by(one) for one in step.sources if step.idle_s(one) <= ttl_s), default=0)

    def _longer(self, ttl_s: float) -> Saving:
        rates, loss = self._rates, self._loss
        regained = 0
        if loss and loss.kind == "expired":
            regained = min(loss.tokens_lost, max(0, self._readable_within(ttl_s) - self._read))
        amount = self._regained(regained) - max(0, self._written - regained) * (
            rates.hour_write - rates.write
        )
        return Saving(_LONGER, regained, amount, loss if regained else None)

    def _shorter(self, ttl_s: float) -> Saving:
        step, rates = self._step, self._rates
        lost = max(0, self._read - self._readable_within(ttl_s))
        if lost <= step.dip or all(step.idle_s(other) <= ttl_s for other in step.sources):
            lost = 0
        hourly = min(self._written, step.turn.answer.hour_writes or self._written)
        amount = hourly * (rates.hour_write - rates.write) - lost * (rates.write - rates.read)
        if lost or not hourly:
            return Saving(_SHORTER, 0, amount)
        cause = (
            f"it paid to keep {hourly:,} tokens for {step.ttl_s / 60:,.0f} minutes, and this app's calls "
            f"come so close together that {ttl_s / 60:,.0f} would cost less"
        )
        return Saving(_SHORTER, hourly, amount, self._finding("long-lifetime", cause, hourly))

    def _finding(self, kind: FindingKind, cause: str, tokens: int) -> Finding:
        step, prompt = self._step, self._prompt
        return Finding(
            call=step.turn.index,
            previous=step.twin.turn.index if step.twin and kind == "unread-write" else None,
            conversation=step.conversation,
            kind=kind,
            cause=cause,
            path=prompt.path(prompt.writes[-1] - 1) if prompt.writes else "",
            tokens_lost=tokens,
            share_lost=min(1, tokens / (step.tokens(-1) or 1)),
            app_fault=kind == "unread-write",
        )
