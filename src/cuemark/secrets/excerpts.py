"""The parts of a text that may hold a secret, so that a message which is sent again is not read again.

A text is cut wherever a JSON object starts, and each piece is examined once. Searching the excerpt finds
the same as searching the whole text, because:

- No key shape and no base64 includes a quote, so none crosses a cut.
- Each spelling of a known value includes its needle, which has neither a brace nor a quote.
- A value that has one of those itself may cross a cut. If its needle turns up, the excerpt is the whole text.
- A piece is searched for each value that became known since it was last seen.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from cuemark.secrets import value_search
from cuemark.secrets.find import key_shapes
from cuemark.secrets.handed_out import HandedOut
from cuemark.secrets.markers import Markers
from cuemark.secrets.value_search import KnownValues

_T = TypeVar("_T")

_CUT = '{"'
_MAX_REMEMBERED = 64 << 20  # characters


@dataclass(slots=True, eq=False)
class _ExaminedText:
    text: str
    decoded: str  # all the base64 in it
    has_shape: bool
    needles: frozenset[str] = frozenset()
    searched: int = 0  # how many of the known needles it was searched for


class Excerpt:
    """The `chosen` ones among `pieces`, in order, as one text."""

    def __init__(self, pieces: Iterable[_ExaminedText], chosen: Collection[_ExaminedText]) -> None:
        self._starts: list[int] = []
        self._shifts: list[int] = []
        texts, size, left_out = [], 0, 0
        for piece in pieces:
            if piece in chosen:
                texts.append(piece.text)
                self._starts.append(size)
                self._shifts.append(left_out)
                size += len(piece.text) + len(_CUT)
            else:
                left_out += len(piece.text) + len(_CUT)
        self.text = _CUT.join(texts)

    def in_whole(self, spans: Iterable[tuple[int, int, _T]]) -> Iterator[tuple[int, int, _T]]:
        """Spans of `text`, at their places in the text that it was taken from."""
        for start, end, found in spans:
            shift = self._shifts[bisect_right(self._starts, start) - 1]
            yield start + shift, end + shift, found


class SeenPieces(dict[str, _ExaminedText]):
    def __init__(self, known: KnownValues, handed_out: HandedOut | None = None) -> None:
        self._known, self._handed_out = known, handed_out
        self.suspected: dict[str, Markers] = {}  # of `handed_out`, those that new pieces may hold
        self._size = 0

    def __missing__(self, text: str) -> _ExaminedText:
        if self._size > _MAX_REMEMBERED:
            self.clear()
            self._size = 0
        has_shape = any(key_shapes.find(text, keeps_examples=False))
        self[text] = piece = _ExaminedText(text, "\n".join(value_search.all_decoded(text)), has_shape)
        self._size += len(text) + len(piece.decoded)
        if self._handed_out:
            for form in (text, piece.decoded):
                self.suspected.update(self._handed_out.suspected_in(form))
        return piece

    def cut(self, text: str) -> list[_ExaminedText]:
        return list(map(self.__getitem__, text.split(_CUT)))

    def with_shapes(self, pieces: list[_ExaminedText]) -> Excerpt | None:
        """The pieces that hold something in the shape of a key."""
        chosen = {piece for piece in pieces if piece.has_shape}
        return Excerpt(pieces, chosen) if chosen else None

    def with_known_values(self, pieces: list[_ExaminedText]) -> Excerpt | None:
        """The pieces that may hold one of the values that are known by now."""
        known, count = self._known, len(self._known)
        for piece in {piece for piece in pieces if piece.searched < count}:
            for text in (piece.text, piece.decoded):
                piece.needles |= known.needles_in(text, since=piece.searched)
            piece.searched = count
        if not (chosen := {piece for piece in pieces if piece.needles}):
            return None
        needles = {needle for piece in chosen for needle in piece.needles}
        may_cross = any(
            not set(_CUT).isdisjoint(value) for one in needles for value in known.with_needle(one)
        )
        return Excerpt(pieces, set(pieces) if may_cross else chosen)
