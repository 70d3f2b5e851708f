"""How rare each line of a text, or each row of a table, is among the others, and so which to keep.

Lines and rows are taken apart into slots: a field, the third word, the word after `status=`. A value
scores the number of records that usually share a value in its slot, over the number that have one as
rare as it. So the one `failed` among 300 `ok` scores about 300, and a column of ids scores 1. A number
also scores by its distance from the rest. A record has the score of its rarest value.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any, Generic, TypeVar

from cuemark.compress.handles import NOTE_CHARS

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

RARE = 6.0
MAX_CHARS = 12_000
_MAX_SAMPLE_CHARS = 3000
_POSITIONS = 12  # the words at each end of a line whose position is a slot
_ERRORS_PER_WORD = 10
_ERRORS_PER_TEMPLATE = 3

# Thai, Chinese and Japanese put no space between words, so their letters are never part of a value.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_SPACED = rf"[^\W_{_UNSPACED}]"
# What varies between lines of one template: a UUID, or a word with a digit, such as a time or `12ms`.
_VALUE = re.compile(
    rf"(?<!{_SPACED})([0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}"
    rf"|-?[^\W\d_{_UNSPACED}]*+\d{_SPACED}*+(?:[.:-]\d{_SPACED}*+)*+)"
)
_NUMBER = re.compile(r"(-?\d{1,30}(?:\.\d+)?)([^\W\d]{0,3})")
_WORD = re.compile(r"[\W_]*+[^\W_]+|[\W_]+")  # with the punctuation before it
# For a text in which nothing repeats, or errors do. Lower case is several times faster than ignoring case.
_ERROR = re.compile(
    r"error|exception|traceback|fail|fatal|panic|critical|warn|denied|refused|segfault|segmentation fault"
    r"|no such file|not found|timed out|err(?<=\berr)\b|^e {3}"
)
_NO_ERRORS = re.compile(r"[a-z]{0,6}\W{0,2}[=:] ?(?:0|null|none|false)(?![\w.])")  # the rest of `errors=0`


@dataclass(frozen=True, slots=True)
class Rarity:
    """For each record, its score and its template, which it shares with those that repeat it."""

    scores: list[float]
    templates: Sequence[Hashable]

    @property
    def outstanding(self) -> float:
        """The score of a record that is all but alone of its kind."""
        return max(RARE, len(self.scores) / 5)


@dataclass(slots=True)
class _Column(Generic[T]):
    """The values in one slot, and the index of the record that each is from."""

    records: list[int] = field(default_factory=list)
    values: list[T] = field(default_factory=list)

    def add(self, record: int, value: T) -> None:
        self.records.append(record)
        self.values.append(value)


def _raise(
    scores: list[float], records: Iterable[int], values: Iterable[H], found: Mapping[H, float]
) -> None:
    """Raise each record's score to that which was `found` for its value."""
    if found:
        for record, value in zip(records, values, strict=True):
            if value in found:
                scores[record] = max(scores[record], found[value])


def _rare_values(counts: Mapping[H, int]) -> dict[H, float]:
    usual = sum(count * count for count in counts.values()) / max(1, sum(counts.values()))
    if usual < RARE:
        return {}
    by_count, as_rare = {}, 0
    for count, values in sorted(Counter(counts.values()).items()):
        as_rare += count * values
        by_count[count] = usual / as_rare
    return {value: by_count[count] for value, count in counts.items() if by_count[count] >= RARE}


def _outliers(numbers: Iterable[float]) -> dict[float, float]:
    """The numbers at either end that a gap parts from the rest. The gap is measured against their spread."""
    ordered = sorted(numbers)
    total = len(ordered)
    if total < RARE:
        return {}
    tail = max(1, total // 10)
    low, high = ordered[tail], ordered[-1 - tail]
    if low == high:
        return {}
    # Whole numbers are a step apart however usual they are.
    step = min(above - below for below, above in pairwise(ordered[tail:-tail]) if above > below)
    found = {}
    for outwards in (ordered[tail::-1], ordered[-1 - tail :]):
        score = 0.0
        for passed, (inner, outer) in enumerate(pairwise(outwards)):
            gap = (abs(outer - inner) - step) / (high - low + step)
            if outer < 0 <= inner:
                gap = max(gap, 2)
            elif 0 <= outer < inner and gap * total > 4:  # 3 is far below 800 to 1,200, but only by ratio
                gap = max(gap, -math.log(max(outer / inner, 0.01)) / math.log1p((high - low) / low))
            if gap > 0.5:
                score = max(score, RARE, total * min(gap / 10, 2 / (tail - passed)))
            if score:
                found[outer] = score
    return found


def _score_values(scores: list[float], records: Sequence[int], values: Sequence[Hashable]) -> None:
    _raise(scores, records, values, _rare_values(Counter(values)))


def _score_written_numbers(scores: list[float], column: _Column[str]) -> None:
    counts = Counter(column.values)
    _raise(scores, column.records, column.values, _rare_values(counts))
    parsed = {value: found for value in counts if (found := _NUMBER.fullmatch(value))}
    if sum(counts[value] for value in parsed) < 0.8 * len(column.values):
        return
    numbers = {value: float(found[1]) for value, found in parsed.items()}
    outliers = _outliers(numbers[value] for value in column.values if value in numbers)
    far_out = {value: outliers[number] for value, number in numbers.items() if number in outliers}
    _raise(scores, column.records, column.values, far_out)
    units = [parsed[value][2] if value in parsed else None for value in column.values]
    _score_values(scores, column.records, units)


def _slots(words: Sequence[str], new_words: int) -> Iterator[tuple[Hashable, Hashable]]:
    yield "new words", min(new_words, 4)
    yield from enumerate(words[:_POSITIONS])
    yield from zip(range(-1, -_POSITIONS, -1), reversed(words), strict=False)
    yield from zip(words, [*words[1:], "\n"], strict=False)


def _score_words(scores: list[float], lines_of: Mapping[str, list[int]]) -> None:
    words_of = {template: _WORD.findall(template) for template in lines_of}
    uses: Counter[str] = Counter()
    for template, words in words_of.items():
        uses.update(words * min(len(lines_of[template]), 3))
    slots_of = {
        template: list(_slots(words, sum(uses[word] < 3 for word in words)))
        for template, words in words_of.items()
    }
    counts: defaultdict[Hashable, dict[Hashable, int]] = defaultdict(dict)
    for template, slots in slots_of.items():
        repeats = len(lines_of[template])
        for slot, value in slots:
            seen = counts[slot]
            seen[value] = seen.get(value, 0) + repeats
    rare = {(slot, value): score for slot in counts for value, score in _rare_values(counts[slot]).items()}
    for template, slots in slots_of.items():
        score = max((rare[pair] for pair in slots if pair in rare), default=0.0)
        for line in lines_of[template]:
            scores[line] = score


def _score_errors(rarity: Rarity, lines: Sequence[str]) -> None:
    """Make the rarest lines with each error word outstanding; only one, if the word is routine."""
    lines_with = defaultdict(list)
    for at, line in enumerate(lines):
        lower = line.lower()
        for found in _ERROR.finditer(lower):
            in_a_name = lower.endswith("_", 0, found.start())  # as in `test_it_fails`
            if not in_a_name and not _NO_ERRORS.match(lower, found.end()):
                lines_with[found[0]].append(at)
                break
    for found_at in lines_with.values():
        is_routine = len(found_at) > max(_ERRORS_PER_WORD, len(lines) / 20)
        wanted = 1 if is_routine else _ERRORS_PER_WORD
        shown: Counter[Hashable] = Counter()
        for at in sorted(found_at, key=lambda at: -rarity.scores[at]):
            if shown[rarity.templates[at]] < _ERRORS_PER_TEMPLATE and shown.total() < wanted:
                shown[rarity.templates[at]] += 1
                rarity.scores[at] += 2 * rarity.outstanding


def of_lines(lines: Sequence[str]) -> Rarity:
    pieces = [_VALUE.split(line) for line in lines]
    templates = [" ".join("0".join(parts[::2]).split()) for parts in pieces]
    lines_of = defaultdict(list)
    for at, template in enumerate(templates):
        lines_of[template].append(at)
    scores = [0.0] * len(lines)
    _score_words(scores, lines_of)
    # A number is compared with those in the same place in its template, and with those beside the same text.
    columns: defaultdict[Hashable, _Column[str]] = defaultdict(_Column)
    for template, records in lines_of.items():
        around = template.split("0")
        for place, values in enumerate(zip(*(pieces[at][1::2] for at in records), strict=True)):
            slots: list[Hashable] = [(template, place)]
            if len(lines_of) > 1:
                slots += [(place, "after", around[place][-4:]), (place, "before", around[place + 1][:3])]
            for slot in slots:
                columns[slot].records += records
                columns[slot].values += values
    for column in columns.values():
        if len(column.values) >= RARE:
            _score_written_numbers(scores, column)
    rarity = Rarity(scores, templates)
    _score_errors(rarity, lines)
    return rarity


def is_repetitive(lines: Sequence[str]) -> bool:
    """Whether the lines say the same few things over and over."""
    return 2 * len({word for line in lines for word in _WORD.findall(_VALUE.sub("0", line))}) <= len(lines)


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    yield path, value
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _fields(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")


def _score_field(scores: list[float], column: _Column[Any]) -> None:
    numbers: _Column[float] = _Column()
    sizes: _Column[float] = _Column()
    lines: _Column[str] = _Column()
    kinds = []
    for row, value in zip(column.records, column.values, strict=True):
        if isinstance(value, float) and math.isfinite(value):
            numbers.add(row, value)
            kinds.append("number")
        elif isinstance(value, str | list | dict):
            sizes.add(row, len(value).bit_length())
            kinds.append(type(value).__name__ if value else "empty")
        else:
            kinds.append(repr(value))
        if isinstance(value, str):
            for line in value.splitlines():
                lines.add(row, line)
    _score_values(scores, column.records, kinds)
    _score_values(scores, numbers.records, numbers.values)
    for measured in (numbers, sizes):
        _raise(scores, measured.records, measured.values, _outliers(measured.values))
    for row, score in zip(lines.records, of_lines(lines.values).scores, strict=True):
        scores[row] = max(scores[row], score)


def of_rows(rows: Sequence[Any]) -> Rarity:
    """`rows` are JSON data in which every number is a float."""
    columns: defaultdict[str, _Column[Any]] = defaultdict(_Column)
    paths_of = []
    for at, row in enumerate(rows):
        fields = list(_fields(row))
        paths_of.append(frozenset(path for path, _ in fields))
        for path, value in fields:
            columns[path].add(at, value)
    scores, every_row = [0.0] * len(rows), range(len(rows))
    rows_with = Counter(path for paths in paths_of for path in paths)
    extra_fields = [sum(rows_with[path] * RARE < len(rows) for path in paths) for paths in paths_of]
    _score_values(scores, every_row, extra_fields)
    _score_values(scores, every_row, paths_of)
    for path, column in columns.items():
        if len(rows) < 2 * rows_with[path] < 2 * len(rows):
            _score_values(scores, every_row, [path in paths for paths in paths_of])
        if len(column.values) > 1:
            _score_field(scores, column)
    return Rarity(scores, paths_of)


class Selection:
    """Records of the given sizes. One that is kept brings its heading, and that one's heading in turn."""

    def __init__(self, sizes: Sequence[int], headings: Mapping[int, int] | None = None) -> None:
        self._sizes = sizes
        self._headings = headings or {}
        self._kept: set[int] = set()
        self._chars = NOTE_CHARS

    def keep(self, records: Iterable[int], limit_chars: float) -> None:
        """Keep each that still fits. The very first always does."""
        for record in records:
            wanted: set[int] = set()
            chars = self._chars
            at: int | None = record
            while at is not None and at not in self._kept and (chars <= limit_chars or not wanted):
                wanted.add(at)
                gaps_beside = sum(
                    0 <= other < len(self._sizes) and other not in self._kept and other not in wanted
                    for other in (at - 1, at + 1)
                )
                chars += self._sizes[at] + NOTE_CHARS * (gaps_beside - 1)
                at = self._headings.get(at)
            if chars <= limit_chars or not self._kept:
                self._kept |= wanted
                self._chars = chars

    def keep_rare(self, rarity: Rarity, total_chars: int, samples: Iterable[int] = ()) -> None:
        """Keep records in three steps.

        1. The outstanding ones, in up to a third of the size.
        2. The first, the last and other rare ones, while the result stays under a tenth; or in a twentieth
           more, if it is already over.
        3. One of each template, to show what the rest is like, while it stays under a twelfth. `samples`
           are tried before those from both ends.
        """
        scores, count = rarity.scores, len(rarity.scores)
        rare = sorted((at for at in range(count) if scores[at] >= RARE), key=lambda at: -scores[at])
        self.keep((at for at in rare if scores[at] >= rarity.outstanding), min(total_chars / 3, MAX_CHARS))
        tenth = total_chars / 10.5
        limit_chars = tenth if self._chars <= tenth else self._chars + tenth / 2
        self.keep([0, count - 1, *_one_of_each(rarity, rare), *rare], min(limit_chars, MAX_CHARS))
        ends = (step // 2 if step % 2 == 0 else count - 1 - step // 2 for step in range(count))
        examples = [*samples, *_one_of_each(rarity, ends)]
        self.keep(examples, min(total_chars / 12, _MAX_SAMPLE_CHARS))

    def gaps(self) -> Iterator[range]:
        """Each run of records that are not kept, if it is longer than its note."""
        for is_kept, group in groupby(range(len(self._sizes)), self._kept.__contains__):
            run = list(group)
            if not is_kept and sum(self._sizes[at] for at in run) > 1.5 * NOTE_CHARS:
                yield range(run[0], run[-1] + 1)


def _one_of_each(rarity: Rarity, records: Iterable[int]) -> Iterable[int]:
    first: dict[object, int] = {}
    for at in records:
        first.setdefault(rarity.templates[at], at)
    return first.values()
