"""What is cut from an output, and the note with a `cuemark:<id>` handle that takes its place.

The id is a hash of the text that was cut, so a handle needs no store and never names another text.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

ID_DIGITS = 10
NOTE_CHARS = 44  # about
# A stored history can also hold notes without a handle. To cut such a text again would move the prefix.
NOTE = re.compile(rf"\[(?:cuemark:[0-9a-f]{{{ID_DIGITS}}}|\.\.\.) \d+ [a-z]+ left out\]")


def handle_of(text: str) -> str:
    return "cuemark:" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:ID_DIGITS]


@dataclass(frozen=True, slots=True)
class Cut:
    """The characters from `start` to `end`, which are `count` of `unit`.

    `before` and `after` go around the note, to keep JSON valid. `in_string` means in a JSON string.
    """

    start: int
    end: int
    count: int
    unit: str
    before: str = ""
    after: str = ""
    in_string: bool = False

    def note(self, handle: str) -> str:
        unit = self.unit if self.count == 1 else f"{self.unit}s"
        return f"{self.before}[{handle} {self.count} {unit} left out]{self.after}"


def with_notes(text: str, cuts: Iterable[tuple[Cut, str]]) -> str:
    """`text` with a note in place of each cut. The cuts are in order, each with its handle."""
    parts, position = [], 0
    for cut, handle in cuts:
        parts += [text[position : cut.start], cut.note(handle)]
        position = cut.end
    return "".join([*parts, text[position:]])
