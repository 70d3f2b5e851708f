"""`record="compare"`: a run set beside its recordings, for a terminal and for the page.

The differences are those of `diff`. A test that did not pass may have stopped early, which would look like
a saving, so neither its recordings nor its calls are in the figures.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

from cuemark import loading
from cuemark.errors import CassetteError
from cuemark.llm import prices
from cuemark.llm.calls import Call
from cuemark.llm.totals import Totals, is_counted
from cuemark.matching.recordings import Recordings
from cuemark.prompt_cache.assertions import PromptCache
from cuemark.prompt_cache.waste.wording import money, unpriced
from cuemark.review import changes
from cuemark.review.comparison import aside_as_now, compare
from cuemark.review.outcomes import has_failed
from cuemark.secrets import parameter_ids
from cuemark.session.state import SessionState
from cuemark.wire.diff import ABSENT, Difference
from cuemark.wire.messages import Recording
from cuemark.wire.text import counted, one_line, printable, shown_path

_TESTS_SHOWN, _CHANGES_SHOWN = 5, 2  # so that the summary fits a screen
_PAGE_CHARS = 4000  # of each side of a change
_HEADINGS = {changes.TOOL_CALLS: "Tool calls", changes.ANSWERS: "Answers", changes.PROMPTS: "Requests"}


@dataclass
class _Figures:
    """Of one side. They are plain data, to travel from xdist."""

    sums: Counter[str] = field(default_factory=Counter)
    first_tokens_ms: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, calls: Sequence[Call], others: Sequence[Call], allow_breaks: frozenset[str]) -> _Figures:
        has_calls, calls = bool(calls), list(filter(is_counted, calls))
        totals, causes = Totals(calls), PromptCache(calls, allow_breaks=allow_breaks).causes
        sums: dict[str, Any] = changes.totals([calls]) | {
            "has_calls": int(has_calls),  # though all may be aside
            "failed_calls": sum(map(has_failed, calls)),
            "uncounted_calls": sum(not (one.is_free or one.usage.input_tokens) for one in totals.charges),
            "wasted_tokens": sum(cause.wasted_tokens for cause in causes),
            "wasted_usd": sum(cause.usd or 0 for cause in causes),
        }
        replayed = {id(call.response) for call in others}  # their times would hide a change
        times = (call.first_token_ms for call in calls if id(call.response) not in replayed)
        return cls(Counter(sums), [ms for ms in times if ms is not None])

    def add(self, other: _Figures) -> None:
        self.sums.update(other.sums)
        self.first_tokens_ms += other.first_tokens_ms

    def shown(self) -> dict[str, str]:
        sums, times = self.sums, self.first_tokens_ms
        lacking, uncounted = sums["unpriced_calls"], sums["uncounted_calls"]
        wasted = f", {money(sums['wasted_usd'])}" if sums["wasted_usd"] and not lacking else ""

        def tokens(name: str) -> str:
            return f"unknown for {counted(uncounted, 'call')}" if uncounted else f"{sums[name]:,}"

        return {
            "calls": f"{sums['calls']:,}",
            "input tokens": tokens("input_tokens"),
            "output tokens": tokens("output_tokens"),
            "cost": f"unknown for {counted(lacking, 'call')}"
            if lacking
            else changes.exact_money(sums["usd"]),
            "first token, median": f"{median(times):,.0f} ms" if times else "unknown",
            "cache waste": counted(sums["wasted_tokens"], "token") + wasted,
        }


@dataclass
class _Compared:
    """One test's or fixture's use of one cassette."""

    owner: str
    name: str  # without secrets
    has_passed: bool
    is_changed: bool
    before: _Figures
    after: _Figures
    remarks: list[changes.Remark]
    sides: list[dict[str, Any]]  # for the page


def _recorded(recordings: Recordings) -> list[Recording]:
    held = recordings.own()
    for store in recordings.stores:
        if store is not recordings.file:
            found = (one for key in store.own_keys(store.first_slots()) for one in recordings.answers(key))
            held += sorted(found, key=lambda one: one.recorded_at or "")
    return held


def _whole(value: Any) -> str:
    if value is ABSENT:
        return "(nothing)"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _PAGE_CHARS else ""


def _side_by_side(difference: Difference) -> dict[str, str]:
    """Values that are too long are shown around their first difference."""
    sides = _whole(difference.before), _whole(difference.after)
    before, after = sides if all(sides) else difference.lines()
    return {"path": one_line(difference.path), "before": before, "after": after}


def _compared(owner: str, sessions: Sequence[SessionState]) -> _Compared:
    """`sessions` opened one file in turn. A request that several of them sent is stored once."""
    last = sessions[-1]
    recordings, options = last.recordings, last.options
    made = {kept.slot: kept for one in sessions if one.saver for kept in one.saver.kept()}.values()
    held = _recorded(recordings)
    known = {(one.key, one.recorded_at, one.response.body): one for one in held}
    now, has_new = [], any(kept.is_new for kept in made)
    is_unknown = has_new and not held  # then those that it replayed are not all that it had
    for kept in made:
        one = kept.recording
        if not kept.is_new:
            if (same := known.get((one.key, one.recorded_at, one.response.body))) is None:
                held.append(same := one)  # another test recorded it
            one = same
        now.append(replace(Call.of(one), excuses=kept.excuse.among(()), aside=kept.excuse.is_aside))
    then = [loading.as_seen_by(recordings.test, Call.of(one)) for one in held if not is_unknown]
    scrub = last.scrubber()
    found = [
        replace(change, differences=[(part, one.scrubbed(scrub)) for part, one in change.differences])
        for change in compare(then, now)
    ]
    name = parameter_ids.scrubbed(owner, options.redact) or shown_path(last.path)
    found = [replace(change, summary=scrub(change.summary)) for change in found] if then else []
    remarks = list(changes.remarks(found))
    return _Compared(
        owner,
        printable(name),
        all(one.saver and one.saver.verdict == "passed" for one in sessions),
        has_new or bool(remarks),
        _Figures.of(aside_as_now(then, now), now, options.allow_breaks),
        _Figures.of(now, then, options.allow_breaks),
        [remark._replace(difference=None) for remark in remarks],
        [
            {"heading": _HEADINGS.get(one.heading, ""), "title": one.title}
            | (_side_by_side(one.difference) if one.difference else {})
            for one in remarks
        ],
    )


class Trial:
    """The cassettes of a run. A test's blocks are compared together, once it has ended."""

    def __init__(self) -> None:
        self._done: dict[tuple[Path, str], _Compared] = {}
        self._waiting: dict[tuple[Path, str], list[SessionState]] = {}
        self._problems: list[str] = []

    def add(self, owner: str, session: SessionState) -> None:
        if session.kind != "block" or any(owner != other for _, other in self._waiting):
            self.settle()
        self._waiting.setdefault((session.path, owner), []).append(session)
        if session.kind != "block":
            self.settle()

    def settle(self) -> None:
        for (path, owner), sessions in self._waiting.items():
            try:
                self._done[path, owner] = _compared(owner, sessions)
            except (CassetteError, RecursionError, ValueError) as error:  # comparing must not fail a test
                self._problems.append(sessions[-1].scrub(f"{shown_path(path)} is left out: {error}"))
        self._waiting = {}

    def merge(self, other: Trial) -> None:
        """Each xdist worker sets up a shared fixture, which counts once, and has passed if it did in any."""
        self._done |= {at: one for at, one in other._done.items() if one.has_passed or at not in self._done}
        self._problems += other._problems

    def result(self, unpassed: Mapping[str, str], hide: Callable[[str], str] = str) -> TrialResult:
        """`unpassed` has each test that "failed" or was "skipped". `hide` takes secrets out of its name."""
        self.settle()
        return TrialResult(list(self._done.values()), unpassed, hide, self._problems)


class TrialResult:
    def __init__(
        self,
        done: Sequence[_Compared],
        unpassed: Mapping[str, str],
        hide: Callable[[str], str],
        problems: Sequence[str],
    ) -> None:
        failed = {test for test, outcome in unpassed.items() if outcome == "failed"}
        changed = (one for one in done if one.is_changed)
        self._changed = sorted(changed, key=lambda one: (one.owner not in failed, one.name))
        names = {one.owner: one.name for one in done}
        recorded = {one.owner for one in self._changed if one.before.sums["has_calls"]}
        new = {one.owner for one in self._changed} - recorded
        self._failed = [
            {
                "name": names.get(test) or printable(hide(test)),
                "note": ""
                if test in recorded
                else "it has no recording"
                if test in new
                else "no call of its own changed",
            }
            for test in sorted(failed, key=lambda test: (test not in recorded, test))
        ]
        self._before, self._after, self._counted = _Figures(), _Figures(), 0
        left_out = Counter[str]()
        for one in self._changed:
            if not one.has_passed or one.owner in unpassed:
                left_out["whose test did not pass, and may have stopped early"] += 1
            elif not one.before.sums["has_calls"]:
                left_out["with no recording to compare with"] += 1
            elif not one.after.sums["has_calls"]:
                left_out["whose test made no call"] += 1
            elif one.after.sums["failed_calls"] > one.before.sums["failed_calls"]:
                left_out["whose test passed though calls failed"] += 1
            else:
                self._before.add(one.before)
                self._after.add(one.after)
                self._counted += 1
        self._notes = [f"Not counted: {counted(count, 'cassette')} {why}." for why, count in left_out.items()]
        self._notes += [unpriced(0)] if self._counted and not prices.are_installed() else []
        self._notes += problems
        verdict = f"{counted(len(failed), 'test')} now {'fails' if len(failed) == 1 else 'fail'}"
        self._headline = (
            f"{verdict if failed else 'No test fails'}. Calls changed in {len(self._changed):,} "
            f"of {counted(len(done), 'cassette')}, and none was written."
        )

    def _figures(self) -> tuple[str, list[tuple[str, str, str]]]:
        """A caption, and rows of a label and two sides."""
        if not self._counted:
            return "", []
        before, after = self._before.shown(), self._after.shown()
        caption = f"Before and after, in {counted(self._counted, 'changed cassette')} whose tests pass"
        return caption, [(label, before[label], after[label]) for label in before]

    def _changes(self, heading: str, is_full: bool) -> Iterator[str]:
        """Those of failed tests come first. A change that tests share is told once."""
        found: dict[Any, tuple[changes.Remark, dict[str, None]]] = {}
        for one in self._changed:
            for remark in one.remarks:
                if remark.heading == heading:
                    found.setdefault(remark.same or remark.title, (remark, {}))[1][one.name] = None
        limit = None if is_full else _CHANGES_SHOWN if heading in (changes.TOOL_CALLS, changes.ANSWERS) else 1
        shown = list(found.values())[:limit]
        if shown:
            part = f" ({len(shown)} of {len(found):,} changes)" if len(shown) < len(found) else ""
            yield f"{_HEADINGS.get(heading, 'Calls')}{part}:"
        for remark, (first, *others) in shown:
            rest = "".join(f", {name}" for name in others) if is_full else f" and {len(others):,} more"
            yield f"  {remark.title} in {first}{rest if others else ''}"
            yield from (f"    {line}" for line in remark.lines)

    def lines(self, *, is_full: bool) -> Iterator[str]:
        yield self._headline
        shown = self._failed if is_full else self._failed[:_TESTS_SHOWN]
        yield from (f"  {test['name']}" + (f" ({test['note']})" if test["note"] else "") for test in shown)
        if more := len(self._failed) - len(shown):
            yield f"  and {more:,} more"
        for heading in (*_HEADINGS, changes.FILES):
            yield from self._changes(heading, is_full)
        caption, rows = self._figures()
        if rows:
            yield f"{caption}:"
        yield from (f"  {label}: {before} -> {after}" for label, before, after in rows)
        yield from self._notes

    def as_data(self) -> dict[str, Any]:
        """For the page."""
        caption, rows = self._figures()
        order = [*_HEADINGS.values(), ""]
        tests = [
            {"name": one.name, "changes": sorted(one.sides, key=lambda side: order.index(side["heading"]))}
            for one in self._changed
            if one.sides
        ]
        return {
            "headline": self._headline,
            "failed": self._failed,
            "tests": tests,
            "caption": caption,
            "figures": rows,
            "notes": list(map(printable, self._notes)),
        }
