"""The built-in matchers' way to compare prompts: a prompt is as similar as its least similar passage."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice

from cuemark.semantic.wording import Wording, passages, same_facts

MAX_SCORED = 50  # of the candidates, those that share most words with the prompt
_NEARLY = 0.99  # the most that texts with different words can score
_FILLER = re.compile(
    r"""[.,:;!?'"-]|an?|the|this|that|which|is|are|be|s|do|does|of|for|in|at|it|i|me|you"""
    r"|please|kindly|can|could|would|just|tell|thanks"
)

Changed = list[tuple[Wording, Wording]]


def _shared_words(changed: Changed) -> float:
    def share(one: frozenset[str], other: frozenset[str]) -> float:
        common = len(one & other)
        return common / (len(one) + len(other) - common or 1)

    return min((share(one.vocabulary, other.vocabulary) for one, other in changed), default=1)


class PassageMatcher(ABC):
    """With `strict`, prompts that differ in a number, a name or a negation do not match at any score."""

    def __init__(self, *, strict: bool = True) -> None:
        self._strict = strict
        self._prompts: dict[str, list[Wording]] = {}

    @abstractmethod
    def _similarity(self, one: list[str], other: list[str]) -> float:
        """From 0 to 1, for the words of two short passages."""

    def index(self, key: str, texts: Sequence[str]) -> None:
        self._prompts[key] = list(map(Wording, texts))

    def remove(self, key: str) -> None:
        self._prompts.pop(key, None)

    def match(self, texts: Sequence[str], keys: Sequence[str]) -> tuple[str, float] | None:
        sent = list(map(Wording, texts))
        candidates = [
            (key, [pair for pair in zip(stored, sent, strict=True) if pair[0].text != pair[1].text])
            for key in keys
            if (stored := self._prompts.get(key)) and len(stored) == len(sent)
        ]
        candidates.sort(key=lambda candidate: -_shared_words(candidate[1]))
        allowed = (one for one in candidates if not self._strict or all(same_facts(*pair) for pair in one[1]))
        best, to_beat = None, 0.0
        for key, changed in islice(allowed, MAX_SCORED):
            if (score := self._score(changed, to_beat)) > to_beat:
                best, to_beat = (key, score), score
        return best

    def _score(self, changed: Changed, to_beat: float) -> float:
        """It stops early once the score cannot be above `to_beat`."""
        score = 1.0
        for stored, sent in changed:
            for one, other in passages(stored.words, sent.words):
                score = min(score, _NEARLY, self._similarity(one, other) if one and other else 0)
                if score <= to_beat:
                    return score
        return score


class LexicalMatcher(PassageMatcher):
    """Scores a passage by the share of its words that both prompts have in the same order.

    Three quarters of the score leave out punctuation and English filler, so "please" counts for
    less than a changed verb. With `strict`, prompts that differ in a number, a name or a negation
    never match.
    """

    def _similarity(self, one: list[str], other: list[str]) -> float:
        from rapidfuzz.distance import Indel

        content = [[word for word in words if not _FILLER.fullmatch(word)] for words in (one, other)]
        whole = Indel.normalized_similarity(one, other)
        return (
            whole / 4
            + (Indel.normalized_similarity(content[0], content[1]) if any(content) else whole) * 3 / 4
        )
