"""The built-in matchers' way to compare prompts: a prompt is as similar as its least similar passage."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

MAX_CHANGED_WORDS = 2000  # aligning costs length times changes
_CONTEXT_WORDS = 10
_PASSAGE_WORDS = 64  # so that an embedding model reads all of a passage

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: each character is a word
_WORD = re.compile(rf"\d{{1,24}}(?:[.,:]\d{{1,24}}){{0,4}}|[^\W\d{_UNSPACED}]{{1,24}}(?:'t\b)?|\S")
_SIGN = re.compile(r"[+*/<>=%^$€£¥]|(?<![\w-])-(?=\d)|(?<=\d )-(?= \d)")
_SENTENCE_ENDS = frozenset('.!?:"*-#>([')
_UP_TO_TWELVE = "zero one two three four five six seven eight nine ten eleven twelve"
_NUMBER_WORDS = {word: str(value) for value, word in enumerate(_UP_TO_TWELVE.split())}
_QUANTITY = re.compile(
    r"(thir|four|for|fif|six|seven|eigh|nine)(teen|ty)|twenty|(hundred|thousand|[mb]illion|dozen)s?"
    r"|half|twice|first|second|third|(four|fif|six|seven|eigh|nin|ten)th"
)
_NEGATION = re.compile(r"no(t|n|ne|r|thing|body|where)?|never|neither|without|cannot|except|unless|.+n't")
_OPPOSITE = re.compile(r"(?:un|in|im|il|ir|dis|non)(.{3,})")

MAX_SCORED = 50  # of the candidates, those that share most words with the prompt
_NEARLY = 0.99  # the most that texts with different words can score
_FILLER = re.compile(
    r"""[.,:;!?'"-]|an?|the|this|that|which|is|are|be|s|do|does|of|for|in|at|it|i|me|you"""
    r"|please|kindly|can|could|would|just|tell|thanks"
)


class Wording:
    """A text, and what is worked out from it once it is first compared."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _plain(self) -> str:
        text = self.text.encode(errors="backslashreplace").decode()  # tokenizers refuse a lone surrogate
        return text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")

    @cached_property
    def words(self) -> list[str]:
        """Words, numbers and marks, in lower case."""
        return _WORD.findall(self._plain.lower())

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return frozenset(self.words)

    @cached_property
    def figures(self) -> tuple[list[str], list[str], int]:
        """The numbers and the signs, each in order, and how many negations there are."""
        counted = {
            w for w in self.vocabulary if w[0].isdigit() or w in _NUMBER_WORDS or _QUANTITY.fullmatch(w)
        }
        negating = set(filter(_NEGATION.fullmatch, self.vocabulary))
        numbers = [_NUMBER_WORDS.get(word, word) for word in self.words if word in counted]
        return numbers, _SIGN.findall(self.text), sum(word in negating for word in self.words)

    @cached_property
    def names(self) -> frozenset[str]:
        """The words that have a capital which the start of a sentence does not explain."""
        found = set()
        for line in self._plain.splitlines():
            words = _WORD.findall(line)
            for before, word in zip([".", *words], words, strict=False):
                rest = word[1:] if before in _SENTENCE_ENDS or word == "I" else word
                if rest != rest.lower():
                    found.add(word.lower())
        return frozenset(found)


Changed = list[tuple[Wording, Wording]]


def same_facts(one: Wording, other: Wording) -> bool:
    """Whether the texts have the same numbers, signs and names in the same order, and as many negations."""
    if one.figures != other.figures:
        return False
    differing = one.vocabulary ^ other.vocabulary
    if any((opposite := _OPPOSITE.fullmatch(word)) and opposite[1] in differing for word in differing):
        return False
    names = one.names | other.names
    return [word for word in one.words if word in names] == [word for word in other.words if word in names]


def passages(one: list[str], other: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Each stretch in which the texts differ, with a few words around it, as both texts have it.

    A score over whole texts would drown one changed sentence in a long prompt. Texts with too many
    changes to align give one passage that has an empty side.
    """
    from rapidfuzz.distance import Levenshtein

    changes = Levenshtein.distance(one, other, score_cutoff=MAX_CHANGED_WORDS, score_hint=16)
    if changes > MAX_CHANGED_WORDS:
        yield one, []
        return
    spans: list[list[int]] = []
    for edit in Levenshtein.opcodes(one, other, score_hint=changes):
        if edit.tag == "equal":
            continue
        if spans and edit.src_start - spans[-1][1] <= _CONTEXT_WORDS:
            spans[-1][1], spans[-1][3] = edit.src_end, edit.dest_end
        else:
            spans.append([edit.src_start, edit.src_end, edit.dest_start, edit.dest_end])
    for start, end, other_start, other_end in spans:
        left = one[max(start - _CONTEXT_WORDS, 0) : end + _CONTEXT_WORDS]
        right = other[max(other_start - _CONTEXT_WORDS, 0) : other_end + _CONTEXT_WORDS]
        count = math.ceil(max(len(left), len(right)) / _PASSAGE_WORDS)
        for piece in range(count):
            yield _share(left, piece, count), _share(right, piece, count)


def _share(words: list[str], piece: int, count: int) -> list[str]:
    return words[len(words) * piece // count : len(words) * (piece + 1) // count]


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
