"""From a position in bytes to one in tokens, by the provider's own counts where there are any."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

BYTES_PER_TOKEN = 4
# An estimate that decides what to protect counts a fifth fewer tokens, so the mark reaches further.
_CAUTION = 0.8


class TokenEstimate:
    """`counts` pairs a length in bytes with the tokens that the provider counted in it."""

    def __init__(self, counts: Iterable[tuple[int, int]] = ()) -> None:
        # A server-side tool inflates the count of its call, so a later, smaller count overrules it.
        points: dict[int, int] = {}
        least = math.inf
        for offset, tokens in sorted(counts, reverse=True):
            if offset and tokens <= least:
                points[offset] = least = tokens
        self._offsets, self._tokens = [0, *reversed(points)], [0, *reversed(points.values())]

    def plus(self, counts: Sequence[tuple[int, int]]) -> TokenEstimate:
        """With more counts. Only the points that they may overrule are looked at again."""
        if not counts:
            return self
        offset, tokens = map(min, zip(*counts, strict=True))
        kept = min(bisect_left(self._offsets, offset, 1), bisect_right(self._tokens, tokens, 1))
        found = TokenEstimate([*counts, *zip(self._offsets[kept:], self._tokens[kept:], strict=True)])
        found._offsets[:1], found._tokens[:1] = self._offsets[:kept], self._tokens[:kept]
        return found

    def _split(self, offset: int) -> tuple[int, float]:
        """The tokens before `offset`: those that were counted, and an estimate of the rest."""
        after = bisect_right(self._offsets, offset)
        start, counted = self._offsets[after - 1], self._tokens[after - 1]
        if after == len(self._offsets):
            return counted, (offset - start) / BYTES_PER_TOKEN
        end, total = self._offsets[after], self._tokens[after]
        return counted, (total - counted) * (offset - start) / (end - start)

    def tokens(self, offset: int) -> int:
        return round(sum(self._split(offset)))

    def is_before(self, offset: int, mark_tokens: int) -> bool:
        """Whether the byte at `offset` may lie before the mark."""
        counted, estimated = self._split(offset)
        return counted + estimated * _CAUTION < mark_tokens

    def is_estimate(self, offset: int, mark_tokens: int) -> bool:
        """Whether the provider's counts alone leave open on which side of the mark `offset` lies."""
        after = bisect_right(self._offsets, offset)
        if self._offsets[after - 1] == offset or self._tokens[after - 1] >= mark_tokens:
            return False
        return after == len(self._offsets) or self._tokens[after] > mark_tokens
