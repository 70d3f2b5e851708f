"""From a position in bytes to one in tokens, by the provider's own counts where there are any."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable

BYTES_PER_TOKEN = 4
# An estimate that decides what to protect counts a fifth fewer tokens, so the mark reaches further.
_CAUTION = 0.8


class TokenEstimate:
    """`counts` pairs a length in bytes with the tokens that the provider counted in it."""

    def __init__(self, counts: Iterable[tuple[int, int]] = ()) -> None:
        # A server-side tool inflates the count of its call, so a later, smaller count overrules it.
        self._points: list[tuple[int, int]] = []
        for offset, tokens in sorted(counts, key=lambda count: (-count[0], count[1])):
            if offset and (
                not self._points or (offset < self._points[-1][0] and tokens <= self._points[-1][1])
            ):
                self._points.append((offset, tokens))
        self._points.append((0, 0))
        self._points.reverse()

    def _split(self, offset: int) -> tuple[int, float]:
        """The tokens before `offset`: those that were counted, and an estimate of the rest."""
        after = bisect_right(self._points, offset, key=lambda point: point[0])
        start, counted = self._points[after - 1]
        if after == len(self._points):
            return counted, (offset - start) / BYTES_PER_TOKEN
        end, total = self._points[after]
        return counted, (total - counted) * (offset - start) / (end - start)

    def tokens(self, offset: int) -> int:
        return round(sum(self._split(offset)))

    def is_before(self, offset: int, mark_tokens: int) -> bool:
        """Whether the byte at `offset` may lie before the mark."""
        counted, estimated = self._split(offset)
        return counted + estimated * _CAUTION < mark_tokens

    def is_estimate(self, offset: int, mark_tokens: int) -> bool:
        """Whether the provider's counts alone leave open on which side of the mark `offset` lies."""
        after = bisect_right(self._points, offset, key=lambda point: point[0])
        start, counted = self._points[after - 1]
        if start == offset or counted >= mark_tokens:
            return False
        return after == len(self._points) or self._points[after][1] > mark_tokens
