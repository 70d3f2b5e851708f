"""Requests that keep their prefix, and lose the cache by a rule for cache markers."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import pairwise

from cuemark.llm.conversation.layout import HOUR_S
from cuemark.prompt_cache.findings import Finding
from cuemark.prompt_cache.simulator import within_lookback
from cuemark.prompt_cache.steps import USUAL_MINIMUM_TOKENS, Step


def marker_faults(step: Step) -> Iterator[tuple[Finding, Hashable | None]]:
    """Each finding with what it is about, so that it is told once. None if it is about this call alone."""
    for finding in _refused(step):
        yield finding, step.conversation
    if not step.turn.prompt.rules.markers_only:
        return
    if short := _below_minimum(step):
        yield short, step.turn.head if short.app_fault else ()
    if step.change is not None:
        return
    if step.previous and (lost := _left_behind(step.previous, step)):
        yield lost, None
    elif unstored := _unstored(step):
        yield unstored, step.turn.head


def _refused(step: Step) -> Iterator[Finding]:
    """Markers for which the provider refuses the request."""
    prompt, call = step.turn.prompt, step.turn.index
    rules = prompt.rules
    if not rules.max_markers:
        return
    count = prompt.marker_count + (rules.auto_marker and len(prompt.blocks) not in prompt.markers)
    if count > rules.max_markers:
        yield Finding(
            call=call,
            kind="too-many-markers",
            path=prompt.path(max(prompt.markers) - 1),
            cause=f"the request has {count} cache markers, and the limit is {rules.max_markers}",
            share_lost=1,
        )
    lifetimes = {len(prompt.blocks): rules.ttl_s} if rules.auto_marker else {}
    for (_, earlier), (at, later) in pairwise(sorted((lifetimes | prompt.markers).items())):
        if later == HOUR_S != earlier:
            yield Finding(
                call=call,
                kind="ttl-order",
                path=prompt.path(at - 1),
                cause="this one-hour cache marker follows a five-minute one, and the longer must come first",
                share_lost=1,
            )


def _below_minimum(step: Step) -> Finding | None:
    prompt, usage = step.turn.prompt, step.usage
    rules = prompt.rules
    is_asked = prompt.markers or (rules.auto_marker and rules.max_markers)
    if not is_asked or usage.cache_read or usage.cache_write or step.mark:
        return None
    last = prompt.writes[-1]
    if (marked := step.tokens(last)) >= rules.minimum_tokens:
        return None
    # A marker on the newest turn asks for whatever can be cached, and works once the history has grown.
    is_fixed = last <= prompt.head or (last < len(prompt.blocks) and step.tokens(-1) >= rules.minimum_tokens)
    return Finding(
        call=step.turn.index,
        kind="below-minimum",
        path=prompt.path(last - 1),
        cause=f"the prefix up to this cache marker has about {marked:,} tokens, under the model's minimum of "
        f"{rules.minimum_tokens:,}, so nothing will be cached",
        app_fault=is_fixed,
        share_lost=prompt.offsets[last] / prompt.offsets[-1],
    )


def _left_behind(previous: Step, step: Step) -> Finding | None:
    """Why `step`, which extends `previous`, cannot read all that it stored, or stores no more."""
    old, new, tokens = previous.turn.prompt, step.turn.prompt, previous.tokens
    if not old.writes:
        return None
    finding = partial(Finding, call=step.turn.index, previous=previous.turn.index)
    stored = old.writes[-1]
    turn = "this tool-only turn" if new.blocks[-1].role == "tool" else "this turn"
    if within_lookback(new, stored):
        earlier = previous.previous.turn.prompt.writes if previous.previous else []
        was_moving = earlier and old.head < earlier[-1] < stored
        if not was_moving or new.writes[-1] > stored or len(new.blocks) <= len(old.blocks):
            return None
        return finding(
            kind="missing-marker",
            path=new.path(len(new.blocks) - 1),
            cause=f"{turn} has no cache marker, so what it adds is not stored",
            share_lost=1 - new.offsets[stored] / new.offsets[-1],
        )
    is_cached = tokens(stored) >= old.rules.minimum_tokens
    finding = partial(
        finding,
        tokens_lost=max(0, tokens(stored) - previous.estimate.tokens(step.readable)) if is_cached else 0,
        share_lost=max(0, old.offsets[stored] - step.readable) / old.offsets[-1],
    )
    later = [at for at in new.writes if at > stored]
    if later and new.rules.lookback != 1:
        distance = new.distances[later[0]] - new.distances[stored]
        return finding(
            kind="lookback",
            path=new.path(later[0] - 1),
            cause=f"this cache marker is {distance} blocks past the one before, and each searches only "
            f"{new.rules.lookback} blocks, itself included. Add one in between",
        )
    return finding(
        kind="missing-marker",
        path=new.path(stored - 1 if later else len(new.blocks) - 1),
        cause="the cache marker here was removed, and this model reads only where a request has one"
        if later
        else f"{turn} has no cache marker, so it cannot read all that the call before it stored",
    )


def _unstored(step: Step) -> Finding | None:
    """Much that is sent again, and that no marker has ever covered."""
    earlier, prompt = step.previous or step.twin, step.turn.prompt
    if not earlier or step.resent <= step.readable or earlier.turn.prompt.blocks == prompt.blocks:
        return None
    last = prompt.writes[-1] if prompt.writes else 0
    is_frozen = last > prompt.head and prompt.offsets[last] < step.resent and _once_ended_at(earlier, last)
    if not is_frozen and step.wasted_tokens < min(prompt.rules.minimum_tokens or 1, USUAL_MINIMUM_TOKENS):
        return None
    at = prompt.offsets.index(step.resent) - 1
    if not prompt.writes:
        cause = "the request has no cache marker, and this model caches nothing without one"
    elif prompt.offsets[last] < step.resent:
        cause = f"the last cache marker stays at {prompt.path(last - 1)} while the history grows behind it"
    else:
        cause = f"call {earlier.turn.index} began with the same up to here, but had no cache marker there"
    return Finding(
        call=step.turn.index,
        previous=earlier.turn.index,
        kind="missing-marker",
        path=prompt.path(at),
        cause=cause,
        tokens_lost=step.wasted_tokens,
        share_lost=(step.resent - step.readable) / prompt.offsets[-1],
    )


def _once_ended_at(step: Step, position: int) -> bool:
    """Whether the prompt before that of `step` ended in a marker at `position`."""
    prompt = step.previous.turn.prompt if step.previous else None
    return bool(prompt and len(prompt.blocks) == position and position in prompt.writes)
