"""`redact` rules for the secrets that only a project's own filter or serializer knows of.

Its hooks run on cuemark too, but its serializer does not. What the project hid, and we would still store,
gets a rule that names its place and its shape, never its value.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from cuemark.cli.migrate.calls import CallGroup
from cuemark.llm.keys.volatile import NAMED
from cuemark.matching.comparing import PROMPT
from cuemark.plugin.vcr.options import PLAIN_HEADER
from cuemark.secrets import looks
from cuemark.secrets.markers import REDACTED
from cuemark.wire.diff import ABSENT, Difference

_TOKEN = re.compile(r"\s+|[^\s=&?/:,;\"'()]+|.", re.S)
_CONTEXT = re.compile(r"[\w =:/-]{0,20}\Z", re.A)  # the same in JSON text as in the string
_TYPOGRAPHY = re.compile(r"[\u2010-\u2027]")  # dashes, curly quotes and the ellipsis
_NO_SECRET = re.compile(r"model|method|provider|host|headers\.(accept.*|content-.*|.*-(beta|version))")


@dataclass(frozen=True, slots=True)
class HiddenValue:
    place: str
    kind: Literal["headers", "fields", "patterns"]
    rule: str  # empty if any rule would hide ordinary words too


def _is_secret(value: str, instead: str) -> bool:
    """A filter may also tidy a request, or drop what is long or dull."""
    if not value.strip() or looks.is_mask(value) or NAMED["datetime"].fullmatch(value):
        return False
    if len(value) > 200 or len(value.split()) > 4:
        return False
    if _TYPOGRAPHY.search(value) and not looks.is_mask(instead):
        return False
    is_masked = looks.is_mask(instead) or (len(instead) > 3 and looks.is_placeholder(instead))
    return is_masked or (" " not in value and looks.is_random(value))


def _pattern(before: str, value: str) -> str:
    def shape(part: re.Match[str]) -> str:
        kind = r"\w" if any(map(str.isalpha, value)) else r"\d"
        return f"{kind}{{{len(part[0])}}}" if part[0].isalnum() else re.escape(part[0])

    context = (_CONTEXT.search(before[-20:]) or [""])[0]
    if len(context.strip()) < 3 and value.replace(" ", "").isalpha():
        return ""
    return (f"(?<={context})" if context else r"\b") + re.sub(r"[^\W_]+|.", shape, value) + r"(?!\w)"


def _in_text(place: str, kept: str, sent: str) -> Iterator[HiddenValue]:
    ones, others = _TOKEN.findall(kept), _TOKEN.findall(sent)
    for tag, start, end, first, last in SequenceMatcher(None, ones, others).get_opcodes():
        value = "".join(others[first:last]).strip().rstrip(".")
        if tag != "equal" and _is_secret(value, "".join(ones[start:end]).strip().rstrip(".")):
            at = sent.index(value, len("".join(others[:first])))
            yield HiddenValue(place, "patterns", _pattern(sent[:at], value))


def _letters(text: str) -> str:
    return re.sub(r"\W", "", unicodedata.normalize("NFKC", text))


def _hidden(difference: Difference) -> Iterator[HiddenValue]:
    place, kept, sent = difference.path, difference.before, difference.after
    if isinstance(sent, dict) and kept is ABSENT:
        for name, value in sent.items():
            yield from _hidden(Difference(f"{place}.{name}", ABSENT, value))
    if not isinstance(sent, str) or _NO_SECRET.fullmatch(place):
        return
    kept, name = kept if isinstance(kept, str) else "", place.rpartition(".")[2]
    if kept and _letters(kept) == _letters(sent):  # only its punctuation was tidied
        return
    if place.startswith("headers."):
        if _is_secret(looks.without_scheme(sent), kept):
            yield HiddenValue(place, "headers", name)
    elif PROMPT.search(place) or " " in kept or "[" in name:
        yield from _in_text(place, kept, sent)
    elif _is_secret(sent, kept):
        yield HiddenValue(place, "fields", name)


def _filtered(difference: Difference) -> Iterator[HiddenValue]:
    """What a filter or a hook takes out is a secret, whatever it looks like."""
    place, sent = difference.path, difference.after
    if sent is ABSENT or (isinstance(sent, str) and REDACTED in sent):
        return
    if not place.startswith("headers."):
        yield HiddenValue(place, "fields", "")
    elif not PLAIN_HEADER.fullmatch(name := place.removeprefix("headers.")):
        yield HiddenValue(place, "headers", name)


def exposed(group: CallGroup) -> Iterator[HiddenValue]:
    """What the group's calls would still give away."""
    for moved in group.calls:
        for difference in group.filtered_out(moved, moved.played.unserialized):
            yield from _filtered(difference)
        for difference in group.filtered_out(moved, moved.played.filtered):
            yield from _hidden(difference)
