"""Comparing users' and models' text, and showing it in messages."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from cuemark.wire.patterns import lazy

_CONTROL = lazy("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNUSUAL = lazy(r"[^ -~\n\t]")
_BLANK = lazy("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0]")  # yet "printable"
_BREAK = lazy(r"[\s,;:]")
CONTEXT = 40
WIDTH = 140


def as_utf8(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is near."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f" Did you mean {close[0]!r}?" if close else ""


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal spelled out. Newlines and tabs stay."""
    return _CONTROL.sub(lambda match: _escaped(match[0]), text)


def visible(text: str, spell: Callable[[str], str] = _escaped) -> str:
    """For a difference: `text` with whatever looks like nothing, or like a space, spelled out."""

    def shown(match: re.Match[str]) -> str:
        return match[0] if match[0].isprintable() and not _BLANK.match(match[0]) else spell(match[0])

    return _UNUSUAL.sub(shown, text)


def one_line(text: str, width: int = WIDTH) -> str:
    if len(text) > width:
        text = f"{text[: width * 2 // 3]} … {text[-(width // 3) :]}"
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def shown_path(path: Path) -> str:
    """From the current folder, if it is below that."""
    absolute = Path(os.path.abspath(path))
    is_below = absolute.is_relative_to(cwd := Path.cwd())
    return printable(absolute.relative_to(cwd).as_posix() if is_below else str(absolute))


def common_ends(before: Sequence[str], after: Sequence[str]) -> tuple[int, int]:
    """How many characters, or words, the two share at their start, and then at their end."""
    from rapidfuzz.distance import Postfix, Prefix

    start = Prefix.similarity(before, after)
    return start, Postfix.similarity(before[start:], after[start:])


def excerpts(before: str, after: str) -> tuple[str, str]:
    """One line of each text: where they first differ, and the words around that."""
    start, shared_end = common_ends(before, after)
    left = max(0, start - CONTEXT)
    if left and (space := before.find(" ", left, start)) >= 0:
        left = space + 1

    def cut(text: str) -> str:
        right = min(len(text) - shared_end + CONTEXT, left + WIDTH, len(text))
        right += len(_BREAK.split(text[right : right + 30], 1)[0])
        shown = visible(one_line(text[left:right], 2 * WIDTH))
        return ("…" if left else "") + shown + ("…" if right < len(text) else "")

    return cut(before), cut(after)
