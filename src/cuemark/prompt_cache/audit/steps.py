"""A call with what its conversation has established."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from cuemark.prompt_cache.audit.conversations import Turn
from cuemark.prompt_cache.audit.findings import Finding, Row
from cuemark.prompt_cache.token_estimate import TokenEstimate
from cuemark.providers.base import Usage
from cuemark.providers.calls import Call


@dataclass(eq=False)
class Step:
    """What is known of a conversation after one of its calls."""

    turn: Turn
    usage: Usage  # of the prompt alone; `row` has all that was billed
    previous: Step | None
    conversation: int
    counts: list[tuple[int, int]] = field(default_factory=list)  # bytes and tokens of this prompt's prefixes
    stored: tuple[int, ...] = ()  # the positions in this prompt at which markers have stored it
    mark: int = 0  # never falls
    confirmed: int = 0  # the part of the mark that this prompt still begins with
    findings: list[Finding] = field(default_factory=list)

    @cached_property
    def estimate(self) -> TokenEstimate:
        return TokenEstimate(self.counts)

    def tokens(self, position: int) -> int:
        return self.estimate.tokens(self.turn.prompt.offsets[position])

    @property
    def row(self) -> Row:
        call, usage = self.turn.call, self.turn.call.usage
        return Row(
            call=self.turn.index,
            conversation=self.conversation,
            provider=call.provider,
            model=self.turn.prompt.model or None,
            mark_tokens=self.mark,
            input_tokens=usage.input_tokens,
            cache_read=usage.cache_read,
            cache_write=usage.cache_write,
        )


def scope(call: Call) -> tuple[str, ...]:
    """Calls can share a cache only within one scope."""
    return call.provider, call.endpoint.site, call.endpoint.api.name, call.tenant
