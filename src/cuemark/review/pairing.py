"""Which request of one run is which of another, though they have changed and come in another order.

Each step takes time in proportion to the size of the requests, never to the number of their pairs.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from heapq import nlargest, nsmallest
from itertools import pairwise, zip_longest
from math import fsum
from typing import Any

from cuemark.llm.reading.blocks import dialogue
from cuemark.wire import jsonio

_WORD = re.compile(r"\w+")
_FOLLOWED = 24  # a request's rarest phrases, and the requests that have each
_WEIGHED = 8  # of the requests that those lead to

_Phrases = dict[int, frozenset[int]]  # by the index of each request


def _equal(old: Mapping[int, Hashable], new: Mapping[int, Hashable]) -> Iterator[tuple[int, int]]:
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, trait in old.items():
        waiting[trait].append(index)
    for index, trait in new.items():
        if same := waiting.get(trait):
            yield same.popleft(), index


def _unique(traits: Mapping[int, Hashable]) -> dict[int, Hashable]:
    counts = Counter(traits.values())
    return {index: trait for index, trait in traits.items() if counts[trait] == 1}


def _lines(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _lines(item)
    else:
        yield from str(value).splitlines()


def _phrases_of(line: str) -> frozenset[int]:
    words = _WORD.findall(line)
    return frozenset(map(hash, [line, *words, *pairwise(words)]))


def _phrases(requests: Mapping[int, Any]) -> _Phrases:
    """Lines, words and pairs of words. A line that all of several requests have tells none apart."""
    lines = {index: set(_lines(request)) for index, request in requests.items()}
    common = set.intersection(*lines.values()) if len(lines) > 1 else set()
    phrases_of = cache(_phrases_of)
    return {index: frozenset[int]().union(*map(phrases_of, own - common)) for index, own in lines.items()}


def _without_edits(old: _Phrases, new: _Phrases) -> list[_Phrases]:
    """What only one side has is the change itself, and says nothing of who is who."""
    shared = set[int]().union(*old.values()) & set[int]().union(*new.values())
    return [{index: own & shared for index, own in side.items() if own & shared} for side in (old, new)]


def _alike(old: _Phrases, new: _Phrases) -> Iterator[tuple[int, int]]:
    """Likely pairs, the best first. A request may be in several."""
    holders: dict[int, list[int]] = defaultdict(list)
    for index, own in old.items():
        for phrase in own:
            holders[phrase].append(index)
    weights = {phrase: 1 / len(held) for phrase, held in holders.items()}  # a rare phrase says more

    def weight(phrases: frozenset[int]) -> float:
        return fsum(weights.get(phrase, 0) for phrase in phrases)

    sizes, scored = {index: weight(own) for index, own in old.items()}, []
    for index, own in new.items():
        votes: dict[int, float] = defaultdict(float)
        leads = filter(None, map(holders.get, own))
        for held in nsmallest(_FOLLOWED, leads, key=lambda held: (len(held), held[:_FOLLOWED])):
            for other in held[:_FOLLOWED]:
                votes[other] += 1 / len(held)
        size = weight(own)
        for other in nlargest(_WEIGHED, votes, key=votes.__getitem__):
            shared = weight(own & old[other])
            scored.append((-shared / (size + sizes[other] - shared), abs(other - index), other, index))
    return ((other, index) for _, _, other, index in sorted(scored))


def counterparts(
    before: Sequence[dict[str, Any]], after: Sequence[dict[str, Any]]
) -> list[tuple[int | None, int | None]]:
    """Equal requests pair up first, then equal dialogues, then those most alike, and the rest in order."""
    old, new = dict(enumerate(before)), dict(enumerate(after))
    pairs: list[tuple[int | None, int | None]] = []

    def take(found: Iterator[tuple[int, int]]) -> None:
        for one, other in found:
            if one in old and other in new:
                pairs.append((one, other))
                del old[one], new[other]

    def traits(part: Callable[[Any], Any]) -> list[dict[int, Hashable]]:
        return [{at: jsonio.dump(part(one), sort=True) for at, one in side.items()} for side in (old, new)]

    take(_equal(*traits(dict)))
    take(_equal(*map(_unique, traits(dialogue))))  # rows may differ only in their instructions
    if old and new and len(old) + len(new) > 2:
        then, now = _without_edits(_phrases(old), _phrases(new))
        take(_equal(then, now))
        take(_alike({at: then[at] for at in old if at in then}, {at: now[at] for at in new if at in now}))
    take(_equal(*traits(dialogue)))
    pairs += zip_longest(old, new)
    return sorted(pairs, key=lambda pair: (pair[0] if pair[1] is None else pair[1]) or 0)
