"""Where two JSON documents or two texts differ, and how that is printed."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from cuemark.wire import jsonio, text

ABSENT: Any = object()
_WORD = re.compile(r"\w+|\W")
_CLAUSE = re.compile(r"[^.,\n]+|[.,\n]")
_MAX_PAIRS = 10**8  # comparing takes time in proportion to the two lengths multiplied
_MAX_PATH = 300  # deeper than this, values are compared whole


class WordEdit(NamedTuple):
    same: str  # the unchanged text since the edit before
    old: str
    new: str


def word_edits(before: str, after: str) -> tuple[list[WordEdit], str]:
    """The edits in order, and the unchanged text after the last. Long texts are compared by clause."""
    from rapidfuzz.distance import Levenshtein

    old, new = _WORD.findall(before), _WORD.findall(after)
    start, end = text.common_ends(old, new)
    same, ending = "".join(old[:start]), "".join(old[len(old) - end :])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(old) * len(new) > _MAX_PAIRS:
        old, new = _CLAUSE.findall("".join(old)), _CLAUSE.findall("".join(new))
    if len(old) * len(new) > _MAX_PAIRS:
        return [WordEdit(same, "".join(old), "".join(new))], ending
    edits = []
    for step in Levenshtein.opcodes(old, new):
        was, now = "".join(old[step.src_start : step.src_end]), "".join(new[step.dest_start : step.dest_end])
        if step.tag == "equal":
            same += was
        else:
            edits.append(WordEdit(same, was, now))
            same = ""
    return edits, same + ending


@dataclass(frozen=True, slots=True)
class Difference:
    path: str
    before: Any
    after: Any

    def edit(self) -> tuple[tuple[str, str], ...]:
        """The words taken out and put in. The same edit of another text gives an equal value."""
        before, after = self.before, self.after
        if not isinstance(before, str) or not isinstance(after, str):
            name = re.sub(r"\[\d+\]", "[]", self.path)
            return ((f"{name}={_whole(before)}", f"{name}={_whole(after)}"),)
        return tuple((one.old, one.new) for one in word_edits(before, after)[0])

    def lines(self) -> tuple[str, str]:
        """One short line for each side."""
        if isinstance(self.before, str) and isinstance(self.after, str):
            before, after = text.excerpts(self.before, self.after)
            # A change in spacing at either end shows only between quotes.
            return (f'"{before}"', f'"{after}"') if before.strip() == after.strip() else (before, after)
        return _shown(self.before), _shown(self.after)

    def printed(self, lead: str = "", indent: str = "") -> list[str]:
        """Its place after `lead`, and under that a line for each side."""
        before, after = self.lines()
        return [f"{indent}{lead}{text.one_line(self.path)}:", f"{indent}  - {before}", f"{indent}  + {after}"]

    def scrubbed(self, scrub: Callable[[str], str]) -> Difference:
        """Do this before printing, which could cut a secret in two."""
        return Difference(scrub(self.path), _scrubbed(self.before, scrub), _scrubbed(self.after, scrub))


def _scrubbed(value: Any, scrub: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {scrub(name): _scrubbed(item, scrub) for name, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item, scrub) for item in value]
    return scrub(value) if isinstance(value, str) else value


def _whole(value: Any) -> str:
    return "" if value is ABSENT else jsonio.dump(value).decode()


def _shown(value: Any) -> str:
    return "(nothing)" if value is ABSENT else text.visible(text.one_line(_whole(value)))


def _member(path: str, name: str) -> str:
    if not name.replace("-", "_").isidentifier():
        return f"{path}[{json.dumps(name[:60])}]"
    return f"{path}.{name}" if path else name


def _aligned(before: list[Any], after: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """The items that differ, paired so that one insertion does not shift all that follows."""
    from rapidfuzz.distance import Levenshtein

    old, new = ([jsonio.dump(item) for item in items] for items in (before, after))
    for edit in Levenshtein.editops(old, new):
        yield (
            edit.src_pos if edit.tag == "delete" else edit.dest_pos,
            ABSENT if edit.tag == "insert" else before[edit.src_pos],
            ABSENT if edit.tag == "delete" else after[edit.dest_pos],
        )


def differences(before: Any, after: Any, path: str = "") -> Iterator[Difference]:
    """The order of names counts only in a schema's `properties`, as it does in the key."""
    if len(path) > _MAX_PATH and ABSENT not in (before, after):
        if jsonio.dump(before) != jsonio.dump(after):
            yield Difference(path, before, after)
    elif isinstance(before, dict) and isinstance(after, dict):
        if path.endswith("properties") and before.keys() == after.keys() and list(before) != list(after):
            yield Difference(f"{path} (their order)", list(before), list(after))
        for name in after | before:
            yield from differences(before.get(name, ABSENT), after.get(name, ABSENT), _member(path, name))
    elif isinstance(before, list) and isinstance(after, list):
        for index, old, new in _aligned(before, after):
            yield from differences(old, new, f"{path}[{index}]")
    elif type(before) is not type(after) or before != after:
        yield Difference(path, before, after)
