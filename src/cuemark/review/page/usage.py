"""The bars of the chart of all calls' input tokens."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import count
from typing import Any

from cuemark.llm.conversation.values import Usage
from cuemark.wire.text import counted

_MAX_BARS = 48  # as many as a phone can tell apart
_PARTS = ("read", "written", "uncached")
_UNITS_S = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_SPANS = {"second": (1, 2, 5, 10, 30), "minute": (1, 2, 5, 10, 15, 30), "hour": (1, 2, 3, 6, 12)}

# The time at which a call was sent, if that means anything, and its tokens in the order of `_PARTS`.
Use = tuple[float | None, int, int, int]


def use_of(usage: Usage, sent_s: float | None = None) -> Use:
    read, written = usage.cache_read or 0, usage.cache_write or 0
    return sent_s, read, written, max(0, (usage.input_tokens or 0) - read - written)


def _sums(uses: Sequence[Use]) -> dict[str, int]:
    _, *columns = zip(*uses, strict=True) if uses else [()] * 4
    return {"calls": len(uses), **dict(zip(_PARTS, map(sum, columns), strict=True))}


def _chart(title: str, bars: Sequence[tuple[str, str, Sequence[Use]]]) -> dict[str, Any]:
    """Each bar has a label for the axis, a full name, and its calls."""
    drawn = [{"label": label, "name": name, **_sums(uses)} for label, name, uses in bars]
    return {"title": title, "bars": drawn, **_sums([use for _, _, uses in bars for use in uses])}


def _in_order(uses: Sequence[Use]) -> dict[str, Any]:
    size, bars = -(-len(uses) // _MAX_BARS), []
    for start in range(0, len(uses), size):
        name = f"After {counted(start, 'call')}" if start else "At first"
        bars.append((f"{start + 1:,}", name, uses[start : start + size]))
    return _chart(f"in the order of the calls, {size:,} to a bar", bars)


def _spans() -> Iterable[tuple[int, str]]:
    yield from ((amount, unit) for unit, amounts in _SPANS.items() for amount in amounts)
    yield from ((2**power, "day") for power in count())


def _by_the_clock(uses: Sequence[Use]) -> dict[str, Any]:
    times_s = [int(use[0] or 0) for use in uses]
    first_s, last_s = min(times_s), max(times_s)
    for amount, unit in _spans():
        span_s = amount * _UNITS_S[unit]
        if last_s // span_s - first_s // span_s < _MAX_BARS:
            break
    held: dict[int, list[Use]] = {slot: [] for slot in range(first_s // span_s, last_s // span_s + 1)}
    for time_s, use in zip(times_s, uses, strict=True):
        held[time_s // span_s].append(use)
    pattern = {"second": "%H:%M:%S", "minute": "%H:%M", "hour": "%d %b %H:%M", "day": "%Y-%m-%d"}[unit]
    starts = {datetime.fromtimestamp(slot * span_s, UTC): found for slot, found in held.items()}
    bars = [(f"{at:{pattern}}", f"From {at:%Y-%m-%d %H:%M:%S} UTC", found) for at, found in starts.items()]
    return _chart(f"from {min(starts):%Y-%m-%d %H:%M} UTC, {counted(amount, unit)} to a bar", bars)


def charts_of(uses: Iterable[Use]) -> list[dict[str, Any]]:
    """One for the calls that have a time, and one for the rest."""
    counted_uses = [use for use in uses if any(use[1:])]
    timed = [use for use in counted_uses if use[0] is not None]
    untimed = [use for use in counted_uses if use[0] is None]
    return [draw(some) for draw, some in ((_by_the_clock, timed), (_in_order, untimed)) if some]
