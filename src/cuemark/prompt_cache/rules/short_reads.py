"""Calls that read less than the provider had stored for them, although their prefix and markers held."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from cuemark.llm.conversation.prompts import common_bytes, shared
from cuemark.llm.conversation.tokens import BYTES_PER_TOKEN
from cuemark.llm.conversation.values import Usage
from cuemark.llm.reading.blocks import has_image
from cuemark.prompt_cache.findings import Finding, FindingKind
from cuemark.prompt_cache.simulator import SimulatedCache
from cuemark.prompt_cache.steps import USUAL_MINIMUM_TOKENS, PromptedCall, Step

_UNTIMED_S = 10  # how long an answer is taken to be on its way where a log does not say
_UNSEEN = {"system": "system prompt", "tools": "tools", "settings": "settings", "text": "whole text"}


def simulate(steps: Sequence[Step]) -> list[Usage]:
    """The usage that each provider's rules predict, from an empty cache."""
    caches: dict[tuple[str, ...], SimulatedCache] = defaultdict(SimulatedCache)
    now_s, usages = 0.0, []
    for step in steps:
        generation, prompt = step.turn.generation, step.turn.prompt
        cache, now_s = caches[generation.scope], generation.sent_s or now_s
        is_taken = generation.answer.is_ok or not step.has_ended
        usages.append(cache.send(prompt, step.estimate, now_s) if is_taken else Usage())
        cache.correct(prompt, generation.answer.usage.cache_read, now_s)
    return usages


def uncached_text(step: Step) -> Finding | None:
    """Much that is sent again, where the model caches nothing."""
    prompt, earlier, answer = step.turn.prompt, step.previous or step.twin, step.turn.answer
    if not (prompt.uncached and earlier) or (step.has_ended and not answer.is_ok):
        return None
    fixed = sum(map(common_bytes, earlier.turn.prompt.uncached, prompt.uncached))
    share = min(fixed, prompt.uncached_bytes) / (prompt.offsets[-1] + prompt.uncached_bytes)
    counted = answer.usage.input_tokens if step.usage.input_tokens else None
    tokens = round(share * counted) if counted else fixed // BYTES_PER_TOKEN
    if tokens < USUAL_MINIMUM_TOKENS:
        return None
    return Finding(
        call=step.turn.index,
        previous=earlier.turn.index,
        kind="uncached-text",
        path="instructions",
        cause=f"about {tokens:,} tokens here are the same on each call, and this model puts them after "
        "the input and never caches them",
        tokens_lost=tokens,
        share_lost=share,
    )


def _waited_s(step: Step) -> float:
    began_ms = step.turn.answer.began_ms
    return _UNTIMED_S * step.is_logged if began_ms is None else began_ms / 1000


def _raced(step: Step, other: Step) -> bool:
    """Whether each was sent before the other's answer began, which is when a write can first be read."""
    is_timed = None not in (step.turn.generation.sent_s, other.turn.generation.sent_s)
    # Two calls of a test that have one time were given one recording.
    is_real = step.is_logged or not (
        step.turn.answer.is_scripted or other.turn.answer.is_scripted or not step.idle_s(other)
    )
    is_answered = other is step.previous and step.turn.prompt.history != other.turn.prompt.history
    return (
        is_timed and is_real and not is_answered and -_waited_s(step) < step.idle_s(other) < _waited_s(other)
    )


def _is_flat(step: Step, other: Step) -> bool:
    """Whether the history has grown by much, and the reads have not."""
    read = step.usage.cache_read or 0
    is_behind = other.stored_tokens - read >= USUAL_MINIMUM_TOKENS
    return other is step.previous and is_behind and 0 < read <= (other.usage.cache_read or 0)


def _due(step: Step, other: Step) -> int:
    """What it should have read of what `other` stored. An estimate counts only where it is far off."""
    read, is_own = step.usage.cache_read or 0, other is step.previous
    confirmed = other.confirmed if is_own and step.change is None else 0
    if other.stored_tokens <= read + step.dip or not (is_own or step.turn.prompt.rules.minimum_tokens):
        return confirmed
    if step.has_outlived(other):  # a test's conversations may have been recorded on different days
        return max(confirmed, step.stored_by(other)) if is_own or step.is_logged else 0
    stored = step.stored_by(other)
    return (
        max(confirmed, stored)
        if 2 * read < stored or _is_flat(step, other) or _raced(step, other)
        else confirmed
    )


def short_read(step: Step) -> Finding | None:
    read = step.usage.cache_read
    if read is None or not step.sources or step.turn.prompt.rules.reads_stored:
        return None
    dues = {other: _due(step, other) for other in step.sources}
    source = max(dues, key=lambda other: (dues[other], other.turn.position))
    due = dues[source]
    if (step.turn.generation.lacks or frozenset()) & {"system", "tools"}:  # what it lacks may have shrunk
        due = min(due, step.stored_tokens or due)
    # A mark above the whole prompt comes from server-side tools, which add up several reads.
    if due - read <= step.dip or due > (total := step.usage.input_tokens or due):
        return None
    kind, cause = _why(step, source, due)
    return Finding(
        call=step.turn.index,
        previous=source.turn.index,
        kind=kind,
        cause=cause,
        tokens_lost=due - read,
        share_lost=(due - read) / total,
        app_fault=kind in ("image", "cold-start"),
        mark_tokens=step.previous.confirmed if step.previous else 0,
    )


def _why(step: Step, source: Step, due: int) -> tuple[FindingKind, str]:
    new, old, rules = step.turn, source.turn, step.turn.prompt.rules
    share = f"{step.usage.cache_read:,} of its {due:,} tokens"
    if step.has_outlived(source):
        return "expired", f"the cache had expired: {step.idle_s(source):,.0f} s passed since call {old.index}"
    if new.generation.batch:
        return _in_a_batch(step, source, due)
    if rules.minimum_tokens and (source.usage.cache_read or 0) < due - step.dip and _raced(step, source):
        return (
            "cold-start",
            f"it was sent while call {old.index} was still writing the {due:,} tokens that they share, "
            "so both paid for them",
        )
    if rules.images_reset and source is step.previous and _gains_an_image(old, new):
        return "image", f"the prompt gained its first image, which loses the cached messages: it read {share}"
    unchanged = f"the prefix is unchanged, yet the provider read {share}. "
    if new.prompt.stripped:
        return "server-edit", unchanged + "This model drops earlier thinking at each new user message"
    if rules.server_edits:
        return "server-edit", unchanged + "The request lets the server edit the history, and it probably did"
    if _is_flat(step, source):
        unchanged = f"the reads stay flat while the history grows: the provider read {share}. "
    return "provider-miss", unchanged + _what_else(new, old)


def _in_a_batch(step: Step, source: Step, due: int) -> tuple[FindingKind, str]:
    """Its items run at once and in any order, so none can count on what another writes."""
    is_sibling = source.turn.generation.batch == step.turn.generation.batch
    was_stored = any(loss.kind == "provider-miss" for loss in source.losses)
    if not is_sibling or was_stored or (source.usage.cache_read or 0) >= due - step.dip:
        return (
            "provider-miss",
            f"items of this batch did not read the {due:,} tokens that an earlier call had stored. "
            "A batch may run hours later, and its cache hits are not promised",
        )
    longer = ", with the cache's longer lifetime" if step.turn.prompt.rules.longer_ttl_s else ""
    return (
        "cold-start",
        f"several items of this batch each paid for the {due:,} tokens that they share. "
        f"Send a batch of one item first{longer}, and the rest once that has ended",
    )


def _what_else(new: PromptedCall, old: PromptedCall) -> str:
    before, after = old.generation.headers(), new.generation.headers()
    if names := sorted(name for name in {*before, *after} if before.get(name) != after.get(name)):
        return (
            f"These headers differ from those of call {old.index}, and another credential, project or route "
            f"has another cache: {', '.join(names)}"
        )
    if unseen := [words for lack, words in _UNSEEN.items() if lack in (new.generation.lacks or ())]:
        return f"The log lacks the {' and '.join(unseen)}, so the change may be there"
    if new.generation.lacks is not None:
        return "Unless the logger cut the request, the cause is at the provider (routing or eviction)"
    return "The cause is at the provider (routing, eviction or a call still in flight), not in the app"


def _gains_an_image(old: PromptedCall, new: PromptedCall) -> bool:
    before, after = old.prompt.history, new.prompt.history
    return any(map(has_image, after[shared(before, after) :])) and not any(map(has_image, before))
