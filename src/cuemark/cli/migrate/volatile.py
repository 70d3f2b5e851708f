"""The narrowest `volatile` rules that cover what changes between two runs.

Each rule is tied to its place: a header, a JSON path, or the text before a value and that value's shape.
It holds for the whole project only if it covers nothing that was steady in any test. Otherwise it is
stored with the calls that need it. Words in a prompt never get one, since an edit would then match.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from itertools import chain
from typing import Any

from cuemark.cli.migrate.calls import CallGroup, CallGroups, Ignored, MovedCall, groups_of
from cuemark.cli.migrate.runs import RunNotes
from cuemark.llm.keys.volatile import NAMED, Volatile
from cuemark.matching.comparing import PROMPT, changes, described
from cuemark.matching.keying import Keyed
from cuemark.wire.diff import Difference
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
    if path.startswith("headers.cuemark-"):  # ours, which tell requests apart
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


def _for_today(group: CallGroup, moved: MovedCall, differences: list[Difference]) -> Iterator[list[str]]:
    """Today's date is the same in both runs, and another tomorrow. `_between` handles texts that differ."""
    differing = {text for difference in differences for text in _strings(difference.before)}
    years = {str(day.year) for day in (datetime.now(), datetime.now(UTC))}
    for text in _strings(described(moved.keyed, group.options)):
        if text not in differing and any(year in text for year in years):
            tokens = _TOKENS[0].findall(text)
            yield from _in_text(tokens, _shapes_of_today(tokens))


def _unmatched(calls: list[MovedCall], others: list[MovedCall]) -> Iterator[MovedCall]:
    """Concurrent calls may come in another order."""
    keys = [other.keyed.key for other in others]
    for call in calls:
        if call.keyed.key in keys:
            keys.remove(call.keyed.key)
        else:
            yield call


@dataclass(frozen=True, slots=True)
class _BothRuns:
    """One call as both runs sent it."""

    one: Keyed
    other: Keyed
    differences: list[Difference]
    today: list[list[str]]  # for each of today's dates in it, the rules that would cover it

    def has_steady(self, rule: Volatile) -> bool:
        """Whether `rule` covers a value that was the same in both runs."""
        masked, values = rule.mask(self.one.masked)
        if (path := rule.rules[0]).startswith("$"):  # `values` has no numbers
            is_there = masked.json != self.one.masked.json
            return is_there and not any(path == f"$.{one.path}" for one in self.differences)
        same = set(values).intersection(rule.mask(self.other.masked)[1]) if any(values) else ()
        return any(value and not _is_today(value) for value in same)


def _pairs(group: CallGroup, second: CallGroup) -> Iterator[_BothRuns]:
    """One for each call, in order. A call that the second run did not make counts as steady."""
    changed = list(_unmatched(group.calls, second.calls))
    rivals = list(_unmatched(second.calls, group.calls))
    for moved in group.calls:
        other, differences = moved, list[Difference]()
        if rivals and any(moved is one for one in changed):
            found = [list(changes(moved.keyed, rival.keyed, group.options)) for rival in rivals]
            sizes = [sum(len(old + new) for one in each for old, new in one.edit()) for each in found]
            nearest = sizes.index(min(sizes))
            other, differences = rivals.pop(nearest), found[nearest]
        yield _BothRuns(moved.keyed, other.keyed, differences, list(_for_today(group, moved, differences)))


def _is_narrow(pairs: list[_BothRuns], rule: str) -> bool:
    try:
        compiled = Volatile([rule])
    except ValueError:  # a name that no JSON path can spell
        return False
    return not any(pair.has_steady(compiled) for pair in pairs)


def _rules_for(first: CallGroups, second: CallGroups) -> list[str]:
    pairs = [pair for place, group in first.items() for pair in _pairs(group, second.get(place, group))]
    is_narrow = cache(partial(_is_narrow, pairs))
    chosen = (
        next(filter(is_narrow, rules), "")
        for pair in pairs
        for rules in chain(*map(_choices, pair.differences), pair.today)
    )
    return list(dict.fromkeys(filter(None, chosen)))


def rules_for(first: RunNotes, second: RunNotes, settings: Mapping[str, Any]) -> list[str]:
    """The project's new rules. The second pass finds values whose context the first has masked."""
    rules: list[str] = []
    for _ in range(2):
        trial = with_rules(settings, rules)
        if not (more := _rules_for(groups_of(first, trial), groups_of(second, trial))):
            break
        rules += more
    return rules


def with_rules(settings: Mapping[str, Any], rules: list[str]) -> Mapping[str, Any]:
    own = settings["volatile"].rules if settings.get("volatile") else ()
    return {**settings, "volatile": Volatile([*own, *rules])} if rules else settings


def _own_rules(pairs: list[_BothRuns]) -> Iterator[tuple[str, ...]]:
    """Random words may be the same twice by chance, so their paths hold for each of the test's calls."""
    own, words = list[list[str]](), set[str]()
    for pair in pairs:
        is_narrow = partial(_is_narrow, [pair])
        own.append([next(filter(is_narrow, rules), "") for rules in pair.today])
        for difference in pair.differences:
            path = difference.path
            chosen = [next(filter(is_narrow, rules), "") for rules in _choices(difference)]
            is_text = type(difference.before) is type(difference.after) is str
            if is_text and _IN_A_LIST.fullmatch(path) and not PROMPT.search(path):
                if not chosen:
                    words.add("$." + re.sub(r"\[\d+\]", "[*]", path))
                elif not all(chosen):
                    chosen = [f"$.{path}"]
            own[-1] += chosen
    for rules in own:
        yield tuple(dict.fromkeys(filter(None, [*rules, *sorted(words)])))


def rules_of_calls(first: CallGroups, second: CallGroups) -> Ignored:
    """For what still changes under the project's rules."""
    return {
        place: list(_own_rules(list(_pairs(group, second.get(place, group)))))
        for place, group in first.items()
    }
