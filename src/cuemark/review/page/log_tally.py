"""The verdict on a whole log, call by call.

A conversation judged alone would show no cold start, no unread write and no break against another. So the
page keeps what the audit of the whole log said of each call.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from cuemark.llm.totals import HitRate, Totals, dollars
from cuemark.matching.config.run import current
from cuemark.prompt_cache.findings import Cause, Finding
from cuemark.prompt_cache.steps import Step
from cuemark.prompt_cache.waste.savings import Fix
from cuemark.prompt_cache.waste.tally import AppSaving, Waste, merged
from cuemark.review.outcomes import has_failed
from cuemark.review.page.verdict import Verdict, prices_of
from cuemark.session.files.foreign import call_of
from cuemark.session.files.logs import audit_of
from cuemark.storage.logs.logged import LoggedCall
from cuemark.storage.logs.reading import Log

_TOLD_ONCE = ("missing-marker", "long-lifetime")  # which are alike in each call of a conversation

_Quote = Callable[[Step, Finding], Finding]


class CallFacts(NamedTuple):
    identity: int
    size_bytes: int
    usd: float | None
    lacks_a_price: bool
    has_failed: bool


def _identity(logged: LoggedCall) -> int:
    return hash((logged.id, logged.sent_s, logged.session))


class SteadyLog(Log):
    """Notes each call when it is first read. Later readings pass over those that were added since."""

    def __init__(self, log: Log) -> None:
        super().__init__(log.files)
        self._log = log
        self.facts: list[CallFacts] = []

    def __iter__(self) -> Iterator[LoggedCall]:
        return self._again() if self.facts else self._noting()

    def _noting(self) -> Iterator[LoggedCall]:
        options = current().resolve({})
        for logged in self._log:
            call = call_of(logged.imported(), options)
            totals, size_bytes = Totals([call]), len(call.request.body) + len(call.response.body)
            self.facts.append(
                CallFacts(
                    _identity(logged), size_bytes, totals.usd, totals.unpriced_calls > 0, has_failed(call)
                )
            )
            yield logged

    def _again(self) -> Iterator[LoggedCall]:
        given = 0
        for logged in self._log:
            if given < len(self.facts) and _identity(logged) == self.facts[given].identity:
                given += 1
                yield logged


class _WasteByCall(Waste):
    def __init__(self) -> None:
        super().__init__()
        self.savings: dict[int, list[AppSaving]] = defaultdict(list)
        self._harmless: set[tuple[str, str]] = set()

    def add(self, savings: Iterable[AppSaving], quote: _Quote = lambda _, found: found) -> list[AppSaving]:
        counted = super().add(savings, quote)
        for one in counted:
            saving = one.saving
            if saving.finding:
                saving = saving._replace(finding=self._scrubbed(one.step, saving.finding, quote))
            if saving.finding or saving.tokens or saving.amount:
                # A step would keep its whole part of the log in memory.
                self.savings[one.step.turn.index].append(one._replace(step=cast(Step, None), saving=saving))
        return counted

    def _scrubbed(self, step: Step, finding: Finding, quote: _Quote) -> Finding:
        """Without its excerpts. Quoting is slow, and the rest of the log's words in it seldom differ."""
        if (finding.path, finding.diagnostics) not in self._harmless:
            finding = quote(step, finding)
            self._harmless.add((finding.path, finding.diagnostics))
        return replace(finding, before="", after="")


def _causes(savings: Sequence[AppSaving]) -> list[Cause]:
    by_fix: dict[Fix, list[AppSaving]] = defaultdict(list)
    for one in savings:
        by_fix[one.saving.fix._replace(part="")].append(one)
    causes = []
    for fix, found in by_fix.items():
        own = [one.saving for one in found]
        if example := next((saving.finding for saving in own if saving.finding), None):
            usd = dollars(one.saving.amount for one in found if one.is_priced)
            calls = sum(bool(one.tokens or one.finding) and not one.is_second_part for one in own)
            tokens = sum(saving.tokens for saving in own)
            causes.append(
                Cause(
                    kind=fix.kind,
                    calls=calls,
                    wasted_tokens=tokens,
                    usd=usd and max(0, usd),
                    example=example,
                    fix=fix.text,
                )
            )
    return merged(causes)


class LogTally:
    """Calls are given by their numbers in the log."""

    def __init__(self, log: Log) -> None:
        self.log, self._waste = SteadyLog(log), _WasteByCall()
        self.audit = audit_of(self.log, self._waste)
        self._allowed = current().resolve({}).allow_breaks
        self.causes = [cause for cause in self._waste.causes if cause.kind not in self._allowed]

    def savings(self, calls: Iterable[int]) -> list[AppSaving]:
        """Those that the causes add up."""
        found = (one for call in calls for one in self._waste.savings.get(call, ()))
        return [one for one in found if self._waste.stands(one) and one.saving.fix.kind not in self._allowed]

    def _wasted_tokens(self, call: int) -> int:
        unread = (one.saving.tokens for one in self.savings([call]) if one.saving.fix.kind == "unread-write")
        return self.audit.rows[call].wasted_tokens + sum(unread)

    def verdict(self, calls: Sequence[int]) -> Verdict:
        savings = self.savings(calls)
        told: dict[object, Finding] = {}
        for found in filter(None, (one.saving.finding for one in savings)):
            told.setdefault(found.kind if found.kind in _TOLD_ONCE else found, found)
        findings, wasted = list(told.values()), {call: self._wasted_tokens(call) for call in calls}
        return Verdict(findings, _causes(savings), prices_of(findings, savings), wasted)

    def hit_rate(self, calls: Iterable[int]) -> HitRate:
        usages = (row.usage for call in calls if (row := self.audit.rows[call]).conversation is not None)
        rates = (
            HitRate(one.cache_read or 0, one.input_tokens or 0, one.cache_read is not None) for one in usages
        )
        return sum(rates, HitRate())
