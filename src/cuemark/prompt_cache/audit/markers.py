"""The rules for cache markers that a request can break while its prefix holds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from cuemark.prompt_cache.audit.findings import Finding
from cuemark.prompt_cache.audit.steps import Step
from cuemark.prompt_cache.simulator import within_lookback


def check(step: Step) -> Iterator[Finding]:
    """What is wrong with the markers of one request."""
    prompt, usage, call = step.turn.prompt, step.usage, step.turn.index
    rules = prompt.rules
    count = prompt.marker_count + (rules.auto_marker and len(prompt.blocks) not in prompt.markers)
    if rules.max_markers and count > rules.max_markers:
        yield Finding(
            call=call,
            kind="too-many-markers",
            path=prompt.path(max(prompt.markers) - 1),
            cause=f"the request has {count} cache markers, and the limit is {rules.max_markers}",
        )
    asked = prompt.markers or (rules.auto_marker and rules.max_markers)
    if asked and rules.markers_only and not usage.cache_read and not usage.cache_write:
        marked = step.tokens(prompt.writes[-1])
        if marked < rules.minimum_tokens:
            yield Finding(
                call=call,
                kind="below-minimum",
                path=prompt.path(prompt.writes[-1] - 1),
                cause=f"the marked prefix has about {marked:,} tokens, under the model's minimum of "
                f"{rules.minimum_tokens:,}, so nothing will be cached",
            )


def compare(previous: Step, step: Step) -> Iterator[Finding]:
    """Why `step`, which extends `previous`, cannot read all that it stored."""
    old, new, tokens = previous.turn.prompt, step.turn.prompt, previous.tokens
    finding = partial(Finding, call=step.turn.index, previous=previous.turn.index)
    if not new.rules.markers_only or not old.writes:
        return
    stored, counted = old.writes[-1], new.distances
    if within_lookback(new, stored):
        earlier = previous.previous.turn.prompt.writes if previous.previous else []
        was_moving = earlier and earlier[-1] < stored
        if was_moving and new.writes[-1] == stored < len(new.blocks) and new.blocks[-1].role == "tool":
            yield finding(
                kind="missing-marker",
                path=new.path(len(new.blocks) - 1),
                cause="this tool-only turn has no cache marker, so what it adds is not stored",
            )
        return
    reached = max((at for at in old.writes if within_lookback(new, at)), default=0)
    lost = tokens(stored) - tokens(reached) if tokens(stored) >= old.rules.minimum_tokens else 0
    later = [at for at in new.writes if at > stored]
    if later and new.rules.lookback != 1:
        yield finding(
            kind="lookback",
            path=new.path(later[0] - 1),
            cause=f"this cache marker is {counted[later[0]] - counted[stored]} blocks past the one before, "
            f"and a marker searches only {new.rules.lookback} blocks, itself included. Add one in between",
            tokens_lost=lost,
        )
        return
    what = "this tool-only turn" if new.blocks[-1].role == "tool" else "this turn"
    yield finding(
        kind="missing-marker",
        path=new.path(stored - 1 if later else len(new.blocks) - 1),
        cause="the cache marker here was removed, and this model reads only at a request's own markers"
        if later
        else f"{what} has no cache marker, so it cannot read all that the call before it stored",
        tokens_lost=lost,
    )
