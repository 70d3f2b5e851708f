"""Which lines or rows to keep, and so the gaps between them.

1. The outstanding ones, in up to a third of the size.
2. The first, the last and other rare ones, while the result stays under a tenth; or in a twentieth more,
   if it is already over.
3. One of each template, to show what the rest is like, while it stays under a twelfth.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from cuemark.compress.handles import NOTE_CHARS
from cuemark.compress.rarity import RARE, Rarity

MAX_CHARS = 12_000
_MAX_SAMPLE_CHARS = 3000


class Selection:
    """Records of the given sizes. One that is kept brings its heading, and that one's heading in turn."""

    def __init__(self, sizes: Sequence[int], headings: Mapping[int, int] | None = None) -> None:
        self._sizes = sizes
        self._headings = headings or {}
        self._kept: set[int] = set()
        self._chars = NOTE_CHARS

    def keep(self, records: Iterable[int], limit_chars: float) -> None:
        """Keep each that still fits. The very first always does."""
        for record in records:
            wanted: set[int] = set()
            chars = self._chars
            at: int | None = record
            while at is not None and at not in self._kept and (chars <= limit_chars or not wanted):
                wanted.add(at)
                gaps_beside = sum(
                    0 <= other < len(self._sizes) and other not in self._kept and other not in wanted
                    for other in (at - 1, at + 1)
                )
                chars += self._sizes[at] + NOTE_CHARS * (gaps_beside - 1)
                at = self._headings.get(at)
            if chars <= limit_chars or not self._kept:
                self._kept |= wanted
                self._chars = chars

    def keep_rare(self, rarity: Rarity, total_chars: int, samples: Iterable[int] = ()) -> None:
        """Apply the module's three steps. `samples` are tried before those from both ends."""
        scores, count = rarity.scores, len(rarity.scores)
        rare = sorted((at for at in range(count) if scores[at] >= RARE), key=lambda at: -scores[at])
        self.keep((at for at in rare if scores[at] >= rarity.outstanding), min(total_chars / 3, MAX_CHARS))
        tenth = total_chars / 10.5
        limit_chars = tenth if self._chars <= tenth else self._chars + tenth / 2
        self.keep([0, count - 1, *_one_of_each(rarity, rare), *rare], min(limit_chars, MAX_CHARS))
        ends = (step // 2 if step % 2 == 0 else count - 1 - step // 2 for step in range(count))
        examples = [*samples, *_one_of_each(rarity, ends)]
        self.keep(examples, min(total_chars / 12, _MAX_SAMPLE_CHARS))

    def gaps(self) -> Iterator[range]:
        """Each run of records that are not kept, if it is longer than its note."""
        for is_kept, group in groupby(range(len(self._sizes)), self._kept.__contains__):
            run = list(group)
            if not is_kept and sum(self._sizes[at] for at in run) > 1.5 * NOTE_CHARS:
                yield range(run[0], run[-1] + 1)


def _one_of_each(rarity: Rarity, records: Iterable[int]) -> Iterable[int]:
    first: dict[object, int] = {}
    for at in records:
        first.setdefault(rarity.templates[at], at)
    return first.values()
