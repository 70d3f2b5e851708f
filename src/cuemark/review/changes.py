"""What a reviewer needs to know of many changed cassettes. A change that they share is told once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cuemark import loading
from cuemark.llm.calls import Call
from cuemark.llm.totals import Totals
from cuemark.review.comparison import CallChange, aside_as_now, compare
from cuemark.wire.diff import Difference
from cuemark.wire.text import counted, one_line

_ALL_UP_TO, _OTHERWISE = 10, 3  # how many entries of a long section are shown
_NAMED = 2  # cassettes, for each entry
PROMPTS, TOOL_CALLS, ANSWERS, FILES = "Prompts", "Tool calls", "Answers", "Calls and files"


@dataclass(frozen=True, slots=True)
class CassetteVersion:
    """A cassette before or after. The default is one that does not exist."""

    name: str | None = None
    calls: Sequence[Call] = ()
    findings: Sequence[str] = ()

    @classmethod
    def read(cls, path: Path, name: str) -> CassetteVersion:
        logs = loading.load_by_test(path).values()
        found = (one for log in logs for one in log.prompt_cache.findings)
        findings = [f"[{one.kind}] {one.cause}" for one in found if one.expected is None]
        return cls(name, loading.load(path).calls, findings)


@dataclass(frozen=True, slots=True)
class CassettePair:
    before: CassetteVersion
    after: CassetteVersion
    changes: list[CallChange]

    @property
    def name(self) -> str:
        return one_line(self.after.name or self.before.name or "", 4096)

    @property
    def newly_accepted(self) -> Counter[str | None]:
        """By key. A negative count is of answers that are no longer accepted."""
        counts = Counter(call.key for call in self.after.calls if call.accepted)
        counts.subtract(call.key for call in self.before.calls if call.accepted)
        return counts

    @property
    def is_changed(self) -> bool:
        """Whether more than ids and times differ."""
        return bool(self.changes or self.before.name != self.after.name or any(self.newly_accepted.values()))


def _traits(side: CassetteVersion) -> set[str | bytes | None]:
    name = Path(side.name or "").name
    return {name, *(call.key for call in side.calls), *(call.response.body for call in side.calls)} - {b""}


def paired(before: dict[str, CassetteVersion], after: dict[str, CassetteVersion]) -> list[CassettePair]:
    """A removed cassette was renamed if an added one has its requests, its answers or its file name."""
    from cuemark.matching.misses.neighbours import likeness

    removed, added = (
        {name: _traits(side) for name, side in own.items() if name not in other}
        for own, other in ((before, after), (after, before))
    )
    scores = [
        (share, likeness(Path(old), Path(new)), old, new)
        for old, then in removed.items()
        for new, now in added.items()
        if (share := len(then & now) / len(then | now)) >= 0.2
    ]
    former = {name: name for name in after if name in before}
    for _, _, old, new in sorted(scores, reverse=True):
        if old in removed and new not in former:
            former[new] = old
            del removed[old]
    pairs = [CassettePair(before[name], CassetteVersion(), []) for name in removed]
    for name, side in after.items():
        was = before[former[name]] if name in former else CassetteVersion()
        pairs.append(CassettePair(was, side, list(compare(was.calls, side.calls)) if was.name else []))
    return sorted(pairs, key=lambda pair: pair.name)


@dataclass
class _SummaryItem:
    title: str
    lines: Sequence[str]
    cassettes: dict[str, None] = field(default_factory=dict)

    def shown(self, is_full: bool) -> list[str]:
        names = list(self.cassettes)
        if len(names) < 2:
            return [" ".join([self.title, *(f"in {name}" for name in names)]), *self.lines]
        listed = names if is_full or len(names) <= _NAMED + 1 else names[:_NAMED]
        rest = [f"  and {len(names) - len(listed):,} more"] if listed != names else []
        head = f"{self.title} in {counted(len(names), 'cassette')}"
        return [head, *self.lines, *(f"  {name}" for name in listed), *rest]


class _SummarySection:
    def __init__(self, heading: str) -> None:
        self.heading = heading
        self._entries: dict[Hashable, _SummaryItem] = {}

    def add(self, title: str, cassette: str = "", lines: Sequence[str] = (), same: Hashable = None) -> None:
        """Entries with one title, or with one value of `same`, are told once."""
        entry = self._entries.setdefault(same or title, _SummaryItem(title, lines))
        entry.cassettes |= {cassette: None} if cassette else {}

    def shown(self, is_full: bool) -> list[str]:
        entries = sorted(self._entries.values(), key=lambda entry: -len(entry.cassettes))
        count = len(entries) if is_full or len(entries) <= _ALL_UP_TO else _OTHERWISE
        lines = [line for entry in entries[:count] for line in entry.shown(is_full)]
        return lines + ([f"and {len(entries) - count:,} more; --full lists them"] if entries[count:] else [])


def totals(cassettes: Iterable[Sequence[Call]]) -> dict[str, float]:
    found = Totals(*cassettes)
    names = ("calls", "input_tokens", "cache_read", "cache_write", "output_tokens")
    return {name: getattr(found, name) or 0 for name in (*names, "usd", "unpriced_calls", "accepted_calls")}


def totals_of_sides(pairs: Sequence[CassettePair]) -> tuple[dict[str, float], dict[str, float]]:
    before = totals(aside_as_now(pair.before.calls, pair.after.calls) for pair in pairs)
    return before, totals(pair.after.calls for pair in pairs)


def exact_money(usd: float) -> str:
    return f"${usd:,.6f}".removesuffix("00")


def _usage(pairs: Sequence[CassettePair]) -> _SummarySection:
    section = _SummarySection("Tokens and cost of these cassettes")
    before, after = totals_of_sides(pairs)
    labels = {
        "calls": "calls",
        "input_tokens": "input tokens",
        "cache_read": "read from cache",
        "cache_write": "written to cache",
        "output_tokens": "output tokens",
    }
    for name, label in labels.items():
        if before[name] != after[name]:
            section.add(f"{label}: {before[name]:,} -> {after[name]:,} ({after[name] - before[name]:+,})")
    then, now = (
        "unknown" if side["unpriced_calls"] and not side["usd"] else exact_money(side["usd"])
        for side in (before, after)
    )
    unpriced = int(max(before["unpriced_calls"], after["unpriced_calls"]))
    caveat = f" ({counted(unpriced, 'call')} with no known price)" if unpriced else ""
    section.add(f"cost: {now}{caveat}" if then == now else f"cost: {then} -> {now}{caveat}")
    return section


class Remark(NamedTuple):
    """One change, in words. The same edit of another text has an equal `same`."""

    heading: str
    title: str
    lines: Sequence[str] = ()
    same: Hashable = None
    difference: Difference | None = None


def remarks(changes: Iterable[CallChange]) -> Iterator[Remark]:
    """Of one cassette."""
    answered = set()
    for change in changes:
        if change.before is None or change.after is None:
            how = "added" if change.before is None else "removed"
            yield Remark(FILES, f"A call to {one_line(change.summary)} is {how}")
        answer = {one.path: one.after for part, one in change.differences if part == "answer"}
        is_now_error = answer.get("status", 200) >= 400
        for part, difference in change.differences:
            edit, heading = difference.edit(), PROMPTS
            if part == "answer" and difference.path.startswith("usage."):
                continue
            if part == "answer" and is_now_error and difference.path not in ("status", "response"):
                continue  # an error has no text or tool calls to compare
            if part == "answer":
                answered.add(edit)
                heading = TOOL_CALLS if difference.path.startswith("tool_calls") else ANSWERS
            elif edit in answered:  # a later turn quotes that answer
                continue
            old, new = difference.lines()
            yield Remark(
                heading, f"At {one_line(difference.path)}", [f"- {old}", f"+ {new}"], edit, difference
            )


def _sections(pairs: Sequence[CassettePair]) -> list[_SummarySection]:
    headings = (PROMPTS, TOOL_CALLS, ANSWERS, "Accepted answers", "Prompt cache", FILES)
    by_heading = {heading: _SummarySection(heading) for heading in headings}
    *_, accepted, cache, files = by_heading.values()
    for pair in pairs:
        name, before, after = pair.name, pair.before, pair.after
        if not before.name or not after.name:
            calls = after.calls or before.calls
            files.add(f"{'Added' if after.name else 'Removed'}: {name} ({counted(len(calls), 'call')})")
        elif before.name != after.name:
            files.add(f"Renamed: {one_line(before.name, 4096)} -> {name}")
        for remark in remarks(pair.changes):
            by_heading[remark.heading].add(remark.title, name, remark.lines, remark.same)
        counts = pair.newly_accepted
        if +counts:
            accepted.add("Accepted, so the model never saw the new prompt,", name)
        elif -counts:
            accepted.add("No longer accepted", name)
        for how, one, other in (("New", after, before), ("Gone", before, after)):
            for finding in Counter(one.findings) - Counter(other.findings):
                cache.add(f"{how}: {one_line(finding, 300)},", name)
    return [*by_heading.values(), _usage(pairs)]


def _fenced(lines: Sequence[str], language: str) -> list[str]:
    """Nothing in a code block is Markdown or HTML, and no run of backticks in it is as long as its fence."""
    fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
    return [fence + language, *lines, fence]


def report(
    pairs: Sequence[CassettePair], commit: str | None, *, is_markdown: bool, is_full: bool
) -> Iterator[str]:
    changed = [pair for pair in pairs if pair.is_changed]
    since = f" since {commit}" if commit else ""
    head = f"{counted(len(changed), 'cassette')} changed{since}." if changed else "No differences."
    if others := len(pairs) - len(changed):
        head += f" In {counted(others, 'cassette')}, no prompt, answer or usage differs, but the file does."
    yield head
    for section in _sections(changed) if changed else ():
        if lines := section.shown(is_full):
            if is_markdown:
                yield from ("", f"### {section.heading}", "", *_fenced(lines, "diff"))
            else:
                yield from ("", f"{section.heading}:", *(f"  {line}" for line in lines))
