"""Which findings are deliberate: those that `expect_break` announced, and those of an allowed kind.

A call that was read from a cassette brings what its test said of it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, get_args

from cuemark.prompt_cache.findings import Finding, FindingKind
from cuemark.wire.text import did_you_mean, one_line

if TYPE_CHECKING:
    from cuemark.llm.calls import Call
    from cuemark.prompt_cache.steps import Step

_OPEN = 2**63  # the end of a block that has not been left yet


def checked_kinds(given: str | Iterable[str]) -> frozenset[str]:
    """One kind of finding or several, as `allow_breaks` takes them."""
    kinds = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for kind in kinds:
        if kind not in (known := get_args(FindingKind)):
            hint = did_you_mean(str(kind), known) or f" The kinds are {', '.join(known)}."
            raise ValueError(f"{kind!r} is not a kind of prompt-cache finding.{hint}")
    return frozenset(kinds)


@dataclass(eq=False)
class ExpectedBreak:
    """What `expect_break` returns. As a context manager it excuses every break in its block."""

    reason: str
    calls: Sequence[Call]
    start: int
    stop: int | None = None  # None: one break, the next from `start` or else the last before it

    def __enter__(self) -> None:
        self.stop = _OPEN

    def __exit__(self, *_: object) -> None:
        self.stop = len(self.calls)


class Excused(NamedTuple):
    findings: list[Finding]  # all of them, with `expected` set on the deliberate ones
    unmet: list[ExpectedBreak]  # less the blocks that are still open
    reasons: dict[int, str]  # of `expect_break`, by call


class Excuses:
    """What a test has declared deliberate. Applying it does not go through the calls again."""

    def __init__(self, calls: Sequence[Call], allow_breaks: str | Iterable[str]) -> None:
        self._calls = calls
        self._allowed = checked_kinds(allow_breaks)
        self.expected: list[ExpectedBreak] = []
        # A compaction that keeps nothing of the history looks like a new conversation.
        self._restarts: list[int] = []
        self._steps_seen = 1
        # The findings as they were last asked about, since a test may ask after every call.
        self._findings: Sequence[Finding] = []
        self._labelled: list[Finding] = []
        self._reasons: dict[int, str] = {}

    def expect(self, reason: str, call: int | None) -> ExpectedBreak:
        if not isinstance(reason, str) or not reason.strip():
            raise ValueError(f"expect_break needs a reason, such as 'compaction', not {reason!r}.")
        start, stop = (len(self._calls), None) if call is None else (call, call + 1)
        self.expected.append(expected := ExpectedBreak(reason, self._calls, start, stop))
        return expected

    def apply(self, findings: Sequence[Finding], steps: Sequence[Step]) -> Excused:
        """`findings` and `steps` are in the order of the calls. While it is one list, it only grows."""
        reasons: dict[int, str] = {}
        unmet = []
        if self.expected:
            candidates = self._candidates(findings, steps)
            for expected in sorted(self.expected, key=lambda expected: expected.stop is None):
                chosen = candidates.meeting(expected, reasons)
                reasons |= dict.fromkeys(chosen, expected.reason)
                if not chosen and expected.stop != _OPEN:
                    unmet.append(expected)
        if findings is not self._findings:
            self._labelled = []
        elif changed := reasons.items() ^ self._reasons.items():
            del self._labelled[bisect_left(findings, min(changed)[0], key=lambda finding: finding.call) :]
        self._findings, self._reasons = findings, reasons
        self._labelled += [self._label(finding, reasons) for finding in findings[len(self._labelled) :]]
        return Excused([*self._labelled], unmet, reasons)

    def _candidates(self, findings: Sequence[Finding], steps: Sequence[Step]) -> _Candidates:
        self._restarts += [step.turn.index for step in steps[self._steps_seen :] if not step.previous]
        self._steps_seen = max(self._steps_seen, len(steps))
        found = _Candidates(breaks=[], faults=[], allowed=[], restarts=self._restarts)
        for finding in findings:
            if self._standing_reason(finding):
                found.allowed.append(finding.call)
            elif finding.app_fault:
                (found.breaks if finding.is_break else found.faults).append(finding.call)
        return found

    def _standing_reason(self, finding: Finding) -> str | None:
        """Why it is deliberate whatever `expect_break` is told now."""
        is_allowed = finding.kind in self._allowed
        for stored in self._calls[finding.call].excuses:
            if stored.reason and finding.app_fault:
                return stored.reason
            is_allowed |= finding.kind in stored.kinds
        return f"allow_breaks has {finding.kind}" if is_allowed else None

    def _label(self, finding: Finding, reasons: dict[int, str]) -> Finding:
        reason = (reasons.get(finding.call) if finding.app_fault else None) or self._standing_reason(finding)
        return finding if reason is None else replace(finding, expected=one_line(reason))


class _Candidates(NamedTuple):
    """The calls that can meet an expectation, each list in order."""

    breaks: list[int]
    faults: list[int]  # of the app's, other than breaks
    allowed: list[int]
    restarts: list[int]

    def meeting(self, expected: ExpectedBreak, taken: dict[int, str]) -> list[int]:
        start, stop = expected.start, expected.stop
        if stop is not None:
            inside = (calls[bisect_left(calls, start) : bisect_left(calls, stop)] for calls in self)
            return [call for calls in inside for call in calls if call not in taken]
        for calls, is_later in (
            (self.breaks, True),
            (self.restarts, True),
            (self.breaks, False),
            (self.faults, True),
            (self.faults, False),
            (self.allowed, True),
            (self.allowed, False),
            (self.restarts, False),
        ):
            at = bisect_left(calls, start)
            for place in range(at, len(calls)) if is_later else reversed(range(at)):
                if calls[place] not in taken:
                    return [calls[place]]
        return []
