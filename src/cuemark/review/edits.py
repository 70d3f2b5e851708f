"""Every edit between two prompts, written so that each can be seen."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rapidfuzz.distance import Indel

from cuemark.llm.conversation.prompts import Block, Prompt
from cuemark.wire.diff import ABSENT, Difference, WordEdit, differences, word_edits
from cuemark.wire.jsonio import as_text
from cuemark.wire.text import CONTEXT, common_ends, visible

_CHANGED_CHARS = 240
_JOINED_CHARS = 4  # edits with less than this between them read better as one
_SPACING = re.compile(r"(?<!\S) | (?!\S)|[\t\n]")
_SIGNS = {" ": "·", "\t": "→", "\n": "↵\n"}


@dataclass(frozen=True, slots=True)
class Edit:
    """Each side is a text in pieces: unchanged, changed, unchanged, and so on."""

    path: str
    before: list[str]
    after: list[str]


def _code_point(character: str) -> str:
    return f"⟨U+{ord(character):04X}⟩"


def _spelled(text: str) -> str:
    return visible(text, _code_point)


def _changed(text: str, other: str) -> str:
    if len(text) == len(other) == 1 and other.isascii() and not text.isascii() and text.isalpha():
        return text + _code_point(text)  # it may look like the other
    if (left_out := len(text) - _CHANGED_CHARS) > CONTEXT:
        half = _CHANGED_CHARS // 2
        text = f"{text[:half]}⟨{left_out:,} more characters⟩{text[-half:]}"
    # An accent may merge with the letter before it, and a real "·" must not pass for a space.
    text = "".join(_code_point(c) if c in "·→↵" or unicodedata.category(c) == "Mn" else c for c in text)
    return _SPACING.sub(lambda match: _SIGNS[match[0]], _spelled(text))


def _spans(before: str, after: str) -> list[WordEdit]:
    """The edits, narrowed to the characters that differ. The last holds only the text after them."""
    found, ending = word_edits(before, after)
    joined: list[WordEdit] = []
    for edit in found:
        if joined and len(edit.same) < _JOINED_CHARS:
            last = joined.pop()
            edit = WordEdit(last.same, last.old + edit.same + edit.old, last.new + edit.same + edit.new)
        joined.append(edit)
    narrowed, shared_end = [], ""
    for edit in joined:
        start, end = common_ends(edit.old, edit.new)
        was, now = (text[start : len(text) - end] for text in (edit.old, edit.new))
        narrowed.append(WordEdit(shared_end + edit.same + edit.old[:start], was, now))
        shared_end = edit.old[len(edit.old) - end :]
    return [*narrowed, WordEdit(shared_end + ending, "", "")]


def _in_text(path: str, before: str, after: str) -> Iterator[Edit]:
    """Edits that are close together share their context."""
    *spans, last = _spans(before, after)
    old: list[str] = []
    new: list[str] = []
    for span, following in zip(spans, [*spans[1:], last], strict=False):
        same = span.same if old or len(span.same) <= CONTEXT else f"…{span.same[-CONTEXT:]}"
        old += [_spelled(same), _changed(span.old, span.new)]
        new += [_spelled(same), _changed(span.new, span.old)]
        if following is last or len(following.same) > 2 * CONTEXT:
            end = _spelled(following.same[:CONTEXT]) + "…" * (len(following.same) > CONTEXT)
            yield Edit(path, [*old, end], [*new, end])
            old, new = [], []


def marked(before: str, after: str) -> Edit:
    """Two short texts, whole."""
    *spans, last = _spans(before, after)
    old = [piece for span in spans for piece in (span.same, _changed(span.old, span.new))]
    new = [piece for span in spans for piece in (span.same, _changed(span.new, span.old))]
    return Edit("", [*old, last.same], [*new, last.same])


def _pairs(old: list[Block], new: list[Block]) -> Iterator[tuple[int | None, int | None]]:
    """The positions of the blocks that differ. What follows the end of `old` is no edit."""
    numbers: dict[Block, int] = {}
    was, now = ([numbers.setdefault(block, len(numbers)) for block in blocks] for blocks in (old, new))
    old_start = new_start = 0
    for match in Indel.opcodes(was, now).as_matching_blocks():
        added = list(range(new_start, match.b))
        for at in range(old_start, match.a):
            partner = next((place for place in added if new[place].role == old[at].role), None)
            if partner is not None:
                yield from ((None, place) for place in added if place < partner)
                added = [place for place in added if place > partner]
            yield at, partner
        if match.size:
            yield from ((None, place) for place in added)
        old_start, new_start = match.a + match.size, match.b + match.size


def _differences(old: Prompt, new: Prompt) -> Iterator[Difference]:
    tools = old.tool_names, new.tool_names
    if tools[0] != tools[1]:
        yield Difference("tools", ", ".join(tools[0]), ", ".join(tools[1]))
    for at, place in _pairs(old.blocks, new.blocks):
        was = None if at is None else old.blocks[at]
        now = None if place is None else new.blocks[place]
        path = old.path(at) if at is not None else new.path(place or 0)
        names = {block.parts[0].name for block in (was, now) if block and block.role == "tools"}
        if was and now and len(names) < 2:
            # With no difference in the values, it is in the order of their keys.
            yield from list(differences(was.value, now.value, path)) or [Difference(path, was.text, now.text)]
        elif not names:
            yield Difference(path, was.value if was else ABSENT, now.value if now else ABSENT)


def edits(old: Prompt, new: Prompt, scrub: Callable[[str], str]) -> Iterator[Edit]:
    """Texts are scrubbed whole, since a piece of a secret would not be recognised."""
    for difference in _differences(old, new):
        sides = (difference.before, difference.after)
        before, after = ("" if side is ABSENT or side is None else scrub(as_text(side)) for side in sides)
        path = _spelled(scrub(difference.path))
        if before == after and all(isinstance(side, str) for side in sides):
            yield Edit(path, ["", "(a secret)", ""], ["", "(another secret)", ""])
        elif before == after:  # such as 1 and "1"
            yield Edit(path, ["", type(sides[0]).__name__, ""], ["", type(sides[1]).__name__, ""])
        else:
            yield from _in_text(path, before, after)
