"""What an audit of the prompt cache reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

FindingKind = Literal[
    # Breaks: the request does not extend the one before it.
    "clock",
    "random-id",
    "tool-order",
    "tools",
    "system",
    "parameter",
    "key-order",
    "moved-text",
    "sliding-window",
    "reordered",
    "dropped",
    "inserted",
    "rewrite",
    "reasoning",
    "hand-off",
    # The prefix holds, but the request loses the cache by another rule.
    "missing-marker",
    "lookback",
    "too-many-markers",
    "ttl-order",
    "below-minimum",
    "uncached-text",
    "image",
    "unread-write",
    "cold-start",
    # Not the app's fault.
    "long-lifetime",
    "provider-miss",
    "expired",
    "server-edit",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One loss of cached tokens. `call` and `previous` are indexes into the cassette's calls."""

    call: int
    kind: FindingKind
    cause: str
    path: str = ""
    before: str = ""
    after: str = ""
    tokens_lost: int = 0  # an estimate, from the provider's counts
    share_lost: float = 0  # of the prompt, from 0 to 1, also when it is too short to be cached yet
    app_fault: bool = True
    is_break: bool = False
    previous: int | None = None
    conversation: int = 0
    mark_tokens: int = 0  # the mark that applied when the call was sent
    before_mark: bool = False
    estimated: bool = False  # `before_mark` rests on an estimate
    expected: str | None = None  # the reason given to `expect_break`
    diagnostics: str = ""  # what the provider itself said about its cache

    def __str__(self) -> str:
        lines = what_happened(self)
        share = (
            f"{self.share_lost:.0%} of the prompt" if self.share_lost >= 0.01 else "under 1% of the prompt"
        )
        is_early = self.is_break and not self.tokens_lost
        lines.append(f"It affects {share}{', which had not been cached yet' if is_early else ''}.")
        if self.expected is not None:
            lines.append(f"Expected: {self.expected}")
        return "\n".join(lines)


def what_happened(finding: Finding) -> list[str]:
    """Its lines, less those on its cost."""
    place = f" at {finding.path}" if finding.path else ""
    if finding.is_break:
        lines = [f"Call {finding.call} changes the prompt of call {finding.previous}{place}:"]
        lines += [f"  - {finding.before}", f"  + {finding.after}", f"Likely cause: {finding.cause}."]
    else:
        lines = [f"Call {finding.call}{place}: {finding.cause}."]
    return [*lines, f"The provider says: {finding.diagnostics}."] if finding.diagnostics else lines


@dataclass(frozen=True, slots=True, kw_only=True)
class CacheRow:
    """One call that carried a prompt. `mark_tokens` is its conversation's mark after the call."""

    call: int
    conversation: int
    provider: str
    model: str | None
    mark_tokens: int
    input_tokens: int | None
    cache_read: int | None
    cache_write: int | None
    wasted_tokens: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Cause:
    """The findings of one kind. `wasted_tokens` and `usd` are what `fix` would save over all `calls`."""

    kind: FindingKind
    calls: int
    wasted_tokens: int
    usd: float | None  # None without a price
    example: Finding  # the dearest
    fix: str
