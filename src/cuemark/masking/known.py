"""Searching a text for known values, in a time that does not grow with their number."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from cuemark.masking import encodings

_FEW = 64  # up to here, one search for each is faster than the index
# A needle of `_GRAM + _STRIDE - 1` characters covers one of the grams that are read from the text.
_GRAM, _STRIDE = 4, 5

_escaped = lru_cache(maxsize=1024)(encodings.escaped)


class KnownValues:
    """Each value is looked for by its needle: its longest part that no escaping changes."""

    def __init__(self) -> None:
        self._values: dict[str, set[str]] = {}  # by needle
        self._short: list[str] = []
        self._grams: dict[str, set[tuple[int, int]]] = {}  # the offset in a needle, and that needle's length

    def __bool__(self) -> bool:
        return bool(self._values)

    def add(self, value: str) -> None:
        needle = max(encodings.PLAIN.findall(value), key=len, default="")
        if needle not in self._values:
            if len(needle) < _GRAM + _STRIDE - 1:
                self._short.append(needle)
            else:
                for at in range(_STRIDE):
                    self._grams.setdefault(needle[at : at + _GRAM], set()).add((at, len(needle)))
        self._values[needle] = self._values.get(needle, set()) | {value}

    def _needles(self, text: str) -> Iterator[tuple[int, str]]:
        is_few = len(self._values) <= _FEW
        for needle in list(self._values) if is_few else self._short:
            at = text.find(needle)
            while at >= 0:
                yield at, needle
                at = text.find(needle, at + len(needle)) if needle else -1
        for at in () if is_few else range(0, len(text), _STRIDE):
            for offset, length in tuple(self._grams.get(text[at : at + _GRAM], ())):
                if (needle := text[at - offset : at - offset + length]) in self._values:
                    yield at - offset, needle

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start and end of each known value in `text`, and that value."""
        patterns: dict[str, re.Pattern[str]] = {}
        for at, needle in self._needles(text):
            for value in self._values[needle]:
                if value == needle:
                    yield at, at + len(value), value
                elif value not in patterns:
                    patterns[value] = _escaped(value)
        for value, pattern in patterns.items():
            yield from ((*match.span(), value) for match in pattern.finditer(text) if match[0])
