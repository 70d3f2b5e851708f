"""The narrowest `volatile` rules that cover what changes between two runs.

A rule holds for the whole project, so each is tied to its place: a header, a JSON path, or the text
before a value and that value's shape. Words never get one, since an edit would then match.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from cuemark.masking.volatile import NAMED, Volatile
from cuemark.matching.comparing import changes, described
from cuemark.migrate.calls import PROMPT, Moved, Part, Parts, parts_of
from cuemark.migrate.notes import Notes
from cuemark.wire.diff import Difference
from cuemark.wire.messages import Request
from cuemark.wire.text import common_ends

_UUID, _MOMENT = NAMED["uuid"], NAMED["datetime"]
# The second is for random values that hold `-` or `_` by chance.
_TOKENS = [
    re.compile(rf"{_UUID.pattern}|{_MOMENT.pattern}|\d+\.\d+(?!\w)|{word}|.", re.S)
    for word in ("[A-Za-z0-9]+", r"[\w-]+")
]
_IN_A_LIST = re.compile(r"\w+\[\d+\](\.\w+|\[\d+\])+")
_NUMBER = re.compile(r"\d+(\.\d+)?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_LABEL = re.compile(r"<[^<>]*>|REDACTED\S*")  # in place of a folder, a secret or another rule's value
_CONTEXTS = (20, 60, 200)  # characters; more are taken where fewer would also match a value that is fixed
_MIN_CONTEXT = 8
_MIN_RANDOM = 6


def _escaped(text: str) -> str:
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")


def _shape_of_moment(text: str) -> str:
    def shape(part: re.Match[str]) -> str:
        if part[0][0].isdigit():
            return r"\d+"
        if part[0][0] == ".":
            return r"(?:\.\d+)?" if part[0][1:] else r"\."
        if part[0].isspace():  # `ctime` pads the day
            return r"\s+"
        return "[A-Za-z]+" if part[0][1:] else _escaped(part[0])

    return re.sub(r"(?<=:\d\d)\.\d+|\d+|[A-Za-z]+|\s+|.", shape, text)


def _shape(one: str, other: str) -> str | None:
    """A pattern for values like these two. None if they look like words."""
    both = (one, other)
    if all(map(_UUID.fullmatch, both)):
        return _UUID.pattern
    if all(map(_MOMENT.fullmatch, both)):
        return _shape_of_moment(one)
    if all(map(_NUMBER.fullmatch, both)):
        return r"\d+(?:\.\d+)?"
    if len(one) == len(other) and re.fullmatch(r"(?=.*\d)[0-9a-f]+", one + other):
        return f"[0-9a-f]{{{len(one)}}}"
    if len(one) != len(other) or len(one) < _MIN_RANDOM:
        return None
    if all(map(_WORD.fullmatch, both)) and len(one) < 2 * _MIN_RANDOM:
        return None
    shared = min(common_ends(one, other)[0], len(one) - _MIN_RANDOM)
    start = one[: min(shared, 3)] if shared > 2 else ""  # such as "tmp"; more may be shared by chance
    return rf"{_escaped(start)}[\w-]{{{len(one) - len(start)}}}"


def _anchored(before: str, shape: str, after: str, *, is_first: bool, is_last: bool) -> Iterator[str]:
    """Ever narrower patterns for a value between two fixed texts, which may reach the string's ends."""
    behind, ahead = _LABEL.split(before)[-1], _LABEL.split(after)[0]
    for size in _CONTEXTS:
        start = "^" if is_first and behind == before and len(before) <= size else ""
        end = "$" if is_last and ahead == after and len(after) <= size else ""
        pattern = f"(?<={start}{_escaped(behind[-size:])}){shape}" if behind else start + shape
        if len(behind) < _MIN_CONTEXT or size > _CONTEXTS[0]:
            pattern += f"(?={_escaped(ahead[:size])}{end})" if ahead else end
        yield pattern


def _in_text(tokens: list[str], shapes: dict[int, str]) -> Iterator[list[str]]:
    """Values with too little between them to tell their place share one rule."""
    texts, values = [""], list[str]()
    for at, token in enumerate(tokens):
        if at not in shapes:
            texts[-1] += token
        elif values and len(texts[-1]) < _MIN_CONTEXT and not _LABEL.search(texts[-1]):
            values[-1] += _escaped(texts[-1]) + shapes[at]
            texts[-1] = ""
        else:
            values.append(shapes[at])
            texts.append("")
    for at, shape in enumerate(values):
        yield list(_anchored(texts[at], shape, texts[at + 1], is_first=not at, is_last=at == len(values) - 1))


def _between(one: str, other: str) -> Iterator[list[str]]:
    for pattern in _TOKENS:
        ones, others = pattern.findall(one), pattern.findall(other)
        if len(ones) == len(others):
            pairs = enumerate(zip(ones, others, strict=True))
            shapes = {at: _shape(*pair) or "" for at, pair in pairs if pair[0] != pair[1]}
            if all(shapes.values()):
                yield from _in_text(ones, _shapes_of_today(ones) | shapes)
                return


def _choices(difference: Difference) -> Iterator[list[str]]:
    """For each value that differs, the rules that would cover it."""
    path, one, other = difference.path, difference.before, difference.after
    if path in ("host", "provider", "tenant", "model"):  # no rule reaches these, or should
        return
    if path.startswith("headers."):
        yield [f"header:{path.removeprefix('headers.')}"]
    elif isinstance(one, str) and isinstance(other, str):
        found = list(_between(one, other))
        if found and not PROMPT.search(path) and not re.search(r"\s", one + other) and "[" not in path:
            yield [f"$.{path}", *found[0]] if len(found) == 1 else [f"$.{path}"]
        else:
            yield from found
    elif {type(one), type(other)} <= {int, float}:
        yield [f"$.{path}"]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _is_today(text: str) -> bool:
    if not _MOMENT.fullmatch(text):
        return False
    numbers = set(map(int, re.findall(r"\d+", text)))
    return any(
        {day.year, day.day} <= numbers and (day.month in numbers or f"{day:%b}" in text)
        for day in (datetime.now(), datetime.now(UTC))
    )


def _shapes_of_today(tokens: list[str]) -> dict[int, str]:
    return {at: _shape_of_moment(token) for at, token in enumerate(tokens) if _is_today(token)}


def _for_today(part: Part, moved: Moved) -> Iterator[list[str]]:
    """Today's date is the same in both runs, and another tomorrow."""
    years = {str(day.year) for day in (datetime.now(), datetime.now(UTC))}
    for text in _strings(described(moved.keyed, part.options)):
        if any(year in text for year in years):
            tokens = _TOKENS[0].findall(text)
            yield from _in_text(tokens, _shapes_of_today(tokens))


def _unmatched(calls: list[Moved], others: list[Moved]) -> Iterator[Moved]:
    """Concurrent calls may come in another order."""
    keys = [other.keyed.key for other in others]
    for call in calls:
        if call.keyed.key in keys:
            keys.remove(call.keyed.key)
        else:
            yield call


def _chosen(choices: Iterable[list[str]], pairs: list[tuple[Request, Request]]) -> list[str]:
    """`pairs` has each request as both runs sent it."""

    @cache
    def is_narrow(rule: str) -> bool:
        mask = Volatile([rule]).mask
        values = (both for one, other in pairs for both in zip(mask(one)[1], mask(other)[1], strict=False))
        return not any(one and one == other and not _is_today(one) for one, other in values)

    return list(dict.fromkeys(next(filter(is_narrow, rules), rules[-1]) for rules in choices))


def _rules_for(first: Parts, second: Parts) -> list[str]:
    choices: list[list[str]] = []
    pairs: list[tuple[Request, Request]] = []
    for place, part in first.items():
        others = second[place].calls if place in second else part.calls
        changed = list(_unmatched(part.calls, others))
        for moved in part.calls:
            if not any(moved is one for one in changed):
                choices += _for_today(part, moved)
                pairs.append((moved.keyed.masked, moved.keyed.masked))
        rivals = list(_unmatched(others, part.calls))
        for moved in changed[: len(rivals)]:
            found = [list(changes(moved.keyed, rival.keyed, part.options)) for rival in rivals]
            sizes = [sum(len(old + new) for one in each for old, new in one.edit()) for each in found]
            rival = rivals.pop(nearest := sizes.index(min(sizes)))
            pairs.append((moved.keyed.masked, rival.keyed.masked))
            choices += [rules for difference in found[nearest] for rules in _choices(difference)]
    return _chosen(choices, pairs)


def rules_for(first: Notes, second: Notes, settings: Mapping[str, Any]) -> list[str]:
    """The rules to add. The second pass finds today's date in requests that the first has made equal."""
    rules: list[str] = []
    for _ in range(2):
        trial = with_rules(settings, rules)
        if not (more := _rules_for(parts_of(first, trial), parts_of(second, trial))):
            break
        rules += more
    return rules


def with_rules(settings: Mapping[str, Any], rules: list[str]) -> Mapping[str, Any]:
    own = settings["volatile"].rules if settings.get("volatile") else ()
    return {**settings, "volatile": Volatile([*own, *rules])} if rules else settings


def random_words(first: Parts, second: Parts) -> dict[tuple[Path, str], tuple[str, ...]]:
    """For each test, the JSON paths outside its prompts at which the runs still differ."""
    found = {}
    for place in first.keys() & second.keys():
        part, others = first[place], second[place].calls
        pairs = zip(_unmatched(part.calls, others), _unmatched(others, part.calls), strict=False)
        paths = {
            "$." + re.sub(r"\[\d+\]", "[*]", difference.path)
            for one, other in pairs
            for difference in changes(one.keyed, other.keyed, part.options)
            if _IN_A_LIST.fullmatch(difference.path)
            and not PROMPT.search(difference.path)
            and type(difference.before) is type(difference.after) is str
        }
        if paths:
            found[place] = tuple(sorted(paths))
    return found
