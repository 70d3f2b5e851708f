"""What the audit says of the calls of one entry, and the causes of the whole page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from cuemark.prompt_cache.assertions import PromptCache, is_fault, savings_in
from cuemark.prompt_cache.findings import Cause, Finding
from cuemark.prompt_cache.steps import Step
from cuemark.prompt_cache.waste import wording
from cuemark.prompt_cache.waste.tally import AppSaving, InputBill, merged
from cuemark.review.edits import edits

_MAX_EDITS, _EXAMPLE_EDITS = 500, 2
_SUMMED = ("calls", "wasted_tokens", "usd")
_FINDING_TEXTS = ("cause", "path", "expected", "diagnostics")

Clean = Callable[[str], str]


@dataclass(frozen=True, slots=True)
class Verdict:
    """Its calls have the numbers that the page shows."""

    findings: list[Finding]
    causes: list[Cause]
    prices: dict[Finding, float]
    wasted_tokens: Mapping[int, int]  # by call


def prices_of(findings: Iterable[Finding], savings: Sequence[AppSaving]) -> dict[Finding, float]:
    """Only where each call has a finding and a loss of its own. Otherwise the cause alone has a price."""
    told = set(findings)
    shared = {
        one.saving.fix.kind for one in savings if one.saving.fix.is_trade or one.saving.finding not in told
    }
    return {
        found: one.saving.amount
        for one in savings
        if (found := one.saving.finding) and one.is_priced and one.saving.fix.kind not in shared
    }


def verdict_of(cache: PromptCache) -> Verdict:
    findings, (causes, savings) = cache.findings, savings_in(cache)
    wasted = Counter[int]()
    for row in cache.rows:  # the items of a batch have one call
        wasted[row.call] += row.wasted_tokens
    return Verdict(findings, causes, prices_of(findings, savings), wasted)


class FindingWriter:
    """Findings and causes as plain data. `compared` gives the earlier and the later call of a break."""

    def __init__(
        self, compared: Callable[[Finding], tuple[Step | None, Step | None]], scrub: Clean, clean: Clean
    ) -> None:
        self._compared, self._scrub, self._clean = compared, scrub, clean

    def _cleaned(self, finding: Finding) -> dict[str, Any]:
        """Without its excerpts, as the edits take their place."""
        fields = {name: value for name, value in asdict(finding).items() if name not in ("before", "after")}
        return fields | {name: fields[name] and self._clean(fields[name]) for name in _FINDING_TEXTS}

    def _edits(self, finding: Finding, most: int) -> dict[str, Any]:
        old, new = self._compared(finding) if finding.is_break else (None, None)
        found = edits(old.turn.prompt, new.turn.prompt, self._scrub) if old and new else iter(())
        return {"edits": list(map(asdict, islice(found, most))), "more_edits": sum(1 for _ in found)}

    def finding(self, finding: Finding, usd: float | None) -> dict[str, Any]:
        return {
            **self._cleaned(finding),
            **self._edits(finding, _MAX_EDITS),
            "is_fault": is_fault(finding),
            "waste": usd,
            "percent_lost": round(100 * finding.share_lost),
        }

    def cause(self, cause: Cause) -> dict[str, Any]:
        return {
            **asdict(cause),
            "example": self._cleaned(cause.example),
            **self._edits(cause.example, _EXAMPLE_EDITS),
            "is_fault": is_fault(cause.example),
        }


def overview_of(written: Iterable[dict[str, Any]], bill: InputBill) -> dict[str, Any]:
    """What `cuemark check` opens on, from the causes as `FindingWriter` gave them."""
    causes, by_example = [], {}
    for data in written:
        example = Finding(**data["example"])
        causes.append(Cause(example=example, **{name: data[name] for name in ("kind", "fix", *_SUMMED)}))
        by_example[id(example)] = data
    total = wording.total(causes, bill)
    return {
        "waste": wording.total_as_data(causes, bill),
        "causes": [
            by_example[id(cause.example)] | {name: getattr(cause, name) for name in _SUMMED}
            for cause in merged(causes)
        ],
        "headline": total,
        "notes": [wording.unpriced(bill.unpriced_calls)] if total and bill.unpriced_calls else [],
    }
