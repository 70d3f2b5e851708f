"""Calls that read less than they could although their prefix held."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from cuemark.clock.real import moment
from cuemark.prompt_cache.audit.findings import Finding, Kind
from cuemark.prompt_cache.audit.markers import USUAL_MINIMUM_TOKENS
from cuemark.prompt_cache.audit.steps import Step, scope
from cuemark.prompt_cache.audit.turns import Turn
from cuemark.prompt_cache.simulator import SimulatedCache
from cuemark.providers.base import Usage
from cuemark.providers.calls import Call

_IMAGE = re.compile(rb'"type":"image|"image":\{')


def _sent_s(call: Call) -> float | None:
    return sent.timestamp() if (sent := moment(call.recorded_at)) else None


class Predictions:
    """The usage that each provider's rules predict, from an empty cache. Each call is simulated once."""

    def __init__(self) -> None:
        self._caches: dict[tuple[str, ...], SimulatedCache] = defaultdict(SimulatedCache)
        self._now_s = 0.0
        self._usages: list[Usage] = []

    def of(self, position: int, steps: Sequence[Step]) -> Usage:
        for step in steps[len(self._usages) : position + 1]:
            call, prompt, usage = step.turn.call, step.turn.prompt, Usage()
            cache = self._caches[scope(call)]
            self._now_s = _sent_s(call) or self._now_s
            if call.response.is_ok or not step.has_ended:
                usage = cache.send(prompt, step.estimate, self._now_s)
            cache.correct(prompt, call.usage.cache_read, self._now_s)
            self._usages.append(usage)
        return self._usages[position]


def simulate(steps: Sequence[Step]) -> list[Usage]:
    predictions = Predictions()
    return [predictions.of(position, steps) for position in range(len(steps))]


def miss(step: Step, predict: Callable[[], Usage]) -> list[Finding]:
    read, previous, rules = step.usage.cache_read, step.previous, step.turn.prompt.rules
    if read is None:
        return []
    due = previous.confirmed if previous else 0
    if read == 0 and rules.minimum_tokens and step.turn.position:
        due = max(due, predict().cache_read or 0)
    elif read == 0 and previous and rules.enabled and not rules.markers_only:  # its rules are unknown
        sent = previous.usage.input_tokens or 0
        due = max(due, sent if sent >= USUAL_MINIMUM_TOKENS else 0)
    # A mark above the whole prompt comes from server-side tools, which add up several reads.
    if read >= due or due > (total := step.usage.input_tokens or due):
        return []
    kind, cause = _why(step, f"{read:,} of its {due:,} tokens")
    return [
        Finding(
            call=step.turn.index,
            previous=previous.turn.index if previous else None,
            kind=kind,
            cause=cause,
            tokens_lost=due - read,
            share_lost=(due - read) / total,
            app_fault=kind == "image",
            mark_tokens=previous.confirmed if previous else 0,
        )
    ]


def _why(step: Step, share: str) -> tuple[Kind, str]:
    new, old = step.turn, step.previous.turn if step.previous else None
    rules = new.prompt.rules
    if old and (idle_s := _idle_past_ttl(old, new)):
        return "expired", f"the cache had expired: {idle_s:,.0f} s passed since call {old.index}"
    if old and rules.images_reset and _has_image(new) and not _has_image(old):
        return "image", f"the prompt gained its first image, which loses the cached messages: it read {share}"
    unchanged = f"the prefix is unchanged, yet the provider read {share}. "
    if new.prompt.stripped:
        return "server-edit", unchanged + "This model drops earlier thinking at each new user message"
    if rules.server_edits:
        return "server-edit", unchanged + "The request lets the server edit the history, and it probably did"
    return (
        "provider-miss",
        unchanged
        + "That is the provider's miss (routing, eviction or a call still in flight), not the app's fault",
    )


def _has_image(turn: Turn) -> bool:
    return any(_IMAGE.search(block.data) for block in turn.prompt.history)


def _idle_past_ttl(old: Turn, new: Turn) -> float | None:
    before_s, after_s = _sent_s(old.call), _sent_s(new.call)
    ttl_s = min((ttl_s for ttl_s in old.prompt.markers.values()), default=0) or old.prompt.rules.ttl_s
    return after_s - before_s if before_s and after_s and ttl_s and after_s - before_s > ttl_s else None
