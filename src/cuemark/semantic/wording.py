"""How two texts differ in their words."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import cached_property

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
