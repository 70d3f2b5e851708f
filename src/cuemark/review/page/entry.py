"""One cassette as the page holds it: a summary for the list, and compressed details.

The calls of a running test are as the app sent them, so every string passes through `clean`.
"""

from __future__ import annotations

import base64
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cache
from itertools import groupby, islice, pairwise
from typing import Any, TypedDict

from cuemark.llm.calls import Call
from cuemark.llm.llm_calls import CallKind
from cuemark.llm.totals import HitRate, Totals, dollars
from cuemark.prompt_cache.assertions import hit_rate_of, is_fault, savings_in, steps_by_place, steps_of
from cuemark.prompt_cache.findings import Finding
from cuemark.prompt_cache.steps import Step
from cuemark.review.edits import edits
from cuemark.review.outcomes import has_failed
from cuemark.review.transcript import Line, ShownCall, in_reading_order, transcript
from cuemark.session.call_log import CallLog
from cuemark.wire import jsonio
from cuemark.wire.text import counted, printable

MAX_TEXT_CHARS = 100_000
_MAX_TICKS = 1000
_MAX_EDITS = 500
_FINDING_TEXTS = ("cause", "path", "expected", "diagnostics")

Clean = Callable[[str], str]


class HitFigures(TypedDict):
    """The page's script only shows figures. It works out none."""

    read_tokens: int
    rated_tokens: int
    hit_rate: float | None
    hit_percent: int | None


class EntrySummary(HitFigures):
    name: str
    file: str
    outcome: str
    reason: str  # why the test failed
    providers: list[str]
    models: list[str]
    kinds: list[str]  # of its faults
    calls: int
    misses: int
    failed_calls: int  # with an error, or less than the whole answer
    accepted_calls: int
    scripted_calls: int
    faults: int  # findings that are the app's doing, and not expected
    lost_tokens: int
    wasted_tokens: int
    unpriced_calls: int
    cost: float | None
    waste: float | None


class PageEntry(TypedDict):
    """Plain data, so that it can come from a worker process."""

    summary: EntrySummary
    details: bytes
    paid: dict[str, float]  # by recording, as tests may share one


def hit_figures(rate: HitRate) -> HitFigures:
    return HitFigures(
        read_tokens=rate.read_tokens,
        rated_tokens=rate.rated_tokens,
        hit_rate=rate.share,
        hit_percent=rate.percent,
    )


def _cleaner(scrub: Clean) -> Clean:
    @cache
    def clean(text: str) -> str:
        text = scrub(text) if text else text  # before the cut, which could halve a secret
        more = len(text) - MAX_TEXT_CHARS
        cut = f"{text[:MAX_TEXT_CHARS]}… ({more:,} more characters)" if more > 0 else text
        return printable(cut.replace("\r\n", "\n"))

    return clean


def _frames(call: Call) -> dict[str, Any]:
    response = call.response
    offsets_ms = response.offsets_ms or []
    gap_ms = max((later - earlier for earlier, later in pairwise(offsets_ms)), default=0)
    if len(offsets_ms) > _MAX_TICKS:  # of the frames that would share a tick, the last
        step_ms = offsets_ms[-1] / _MAX_TICKS or 1
        offsets_ms = [offsets_ms[0], *{offset // step_ms: offset for offset in offsets_ms}.values()]
    return {
        "count": len(response.chunks),
        "offsets_ms": list(offsets_ms),
        "longest_gap_ms": gap_ms,
        "first_token_ms": call.first_token_ms,
        "is_turn": bool(response.turn),
    }


def _prompt_rows(lines: list[Line]) -> Iterator[tuple[str, str, str]]:
    for is_tools, run in groupby(in_reading_order(lines), lambda line: line.label == "tool"):
        if is_tools:  # only names: the definition of a remote tool holds its credentials
            tools = list(run)
            yield "tools", ", ".join(tool.name for tool in tools), "changed" * tools[0].is_changed
        else:
            yield from ((line.label, line.text, "changed" * line.is_changed) for line in run)


def _rows(shown: ShownCall) -> Iterator[tuple[str, str, str]]:
    """The label, text and style of each."""
    if shown.link:
        moved = sum(line.is_under_its_call for line in shown.prompt)
        results = f", with {counted(moved, 'tool result')} shown there" if moved else ""
        yield "", shown.link.capitalize() + results, "note"
    if shown.new_settings:
        yield "settings", shown.new_settings, "settings"
    yield from _prompt_rows(shown.prompt)
    for line in in_reading_order(shown.answer):
        yield line.label, line.text, "result" if line.label.endswith(" result") else "answer"
    yield from (("fault", fault, "error") for fault in shown.faults)
    if shown.miss:
        yield "miss", shown.miss, "error"
    yield from ((label, text, "error" if label == "stopped" else "note") for label, text in shown.notes)


def _call(shown: ShownCall, step: Step | None, cost: float | None, clean: Clean) -> dict[str, Any]:
    call = shown.call
    return {
        **asdict(shown.usage),
        "index": shown.index,
        "model": clean((step.turn.prompt.model if step else call.model) or ""),
        "provider": clean(call.provider) if call.model or CallKind.of(call) is not CallKind.OTHER else "",
        "place": clean(f"{shown.transport or call.request.method} {call.provider} {call.endpoint.path}"),
        "has_failed": has_failed(call),
        "has_missed": bool(shown.miss),
        "accepted": call.accepted,
        "scripted": call.scripted,
        "conversation": step and step.conversation,
        "mark_tokens": step.mark if step else 0,
        "wasted_tokens": step.wasted_tokens if step else 0,
        "cost": cost,
        "frames": _frames(call),
        "lines": [
            {"role": clean(label), "text": clean(text), "style": style} for label, text, style in _rows(shown)
        ],
    }


def _finding(finding: Finding, step: Step, usd: float | None, scrub: Clean, clean: Clean) -> dict[str, Any]:
    previous = step.previous
    found = (
        edits(previous.turn.prompt, step.turn.prompt, scrub) if finding.is_break and previous else iter(())
    )
    return {
        **{name: value for name, value in asdict(finding).items() if name not in ("before", "after")},
        **{name: clean(getattr(finding, name) or "") for name in _FINDING_TEXTS},
        "edits": list(map(asdict, islice(found, _MAX_EDITS))),
        "more_edits": sum(1 for _ in found),
        "is_fault": is_fault(finding),
        "waste": usd,
        "percent_lost": round(100 * finding.share_lost),
    }


def _paid(cassette: CallLog, costs: dict[int, float]) -> dict[str, float]:
    """A call that met an injected fault shares its recording with its retry."""
    paid, seen = {}, Counter[str]()
    for index, cost in costs.items():
        call = cassette.calls[index]
        recording = f"{cassette.path} {call.key} {call.recorded_at}"
        paid[f"{recording} {seen[recording]}"] = cost
        seen[recording] += not (call.delivery and call.delivery.fault)
    return paid


def _details(cassette: CallLog, costs: dict[int, float], scrub: Clean, clean: Clean) -> dict[str, Any]:
    audit, missed = cassette.prompt_cache, cassette.missed_calls
    steps, calls = steps_of(audit), []
    for shown in transcript(cassette.calls, audit, missed):
        step, cost = (None, None) if shown.index is None else (steps.get(shown.index), costs.get(shown.index))
        calls.append(_call(shown, step, cost, clean))
    saved = {one.saving.finding: one.saving.amount for one in savings_in(audit)[1] if one.is_priced}
    places = steps_by_place(audit)
    findings = [
        _finding(one, places[one.call, one.conversation], saved.get(one), scrub, clean)
        for one in audit.findings
    ]
    placed = {one.miss for one in missed}
    return {
        "calls": calls,
        "findings": sorted(findings, key=lambda finding: not finding["is_fault"]),
        "misses": list(dict.fromkeys(clean(str(miss)) for miss in cassette.misses if miss not in placed)),
    }


def entry_of(cassette: CallLog, name: str, file: str = "") -> PageEntry:
    scrub = cassette.scrubber()
    clean = _cleaner(scrub)
    totals, cache = Totals(cassette.calls), cassette.prompt_cache
    faults = list(filter(is_fault, cache.findings))
    costs: dict[int, float] = {}  # the call that fetched a batch has the sum of its items
    for charge in totals.charges:
        if charge.usd is not None and not charge.call.scripted:  # nobody paid for a scripted answer
            costs[charge.index] = costs.get(charge.index, 0) + charge.usd
    details, paid = _details(cassette, costs, scrub, clean), _paid(cassette, costs)
    summary = EntrySummary(
        name=clean(name),
        file=clean(file),
        outcome="",
        reason="",
        providers=sorted({call["provider"] for call in details["calls"]} - {""}),
        models=sorted({call["model"] for call in details["calls"]} - {""}),
        kinds=list(dict.fromkeys(fault.kind for fault in faults)),
        calls=totals.calls,
        misses=len({*cassette.misses, *(one.miss for one in cassette.missed_calls)}),
        failed_calls=sum(call["has_failed"] for call in details["calls"] if call["index"] is not None),
        accepted_calls=totals.accepted_calls,
        scripted_calls=sum(call.scripted for call in cassette.calls),
        faults=len(faults),
        **hit_figures(hit_rate_of(cassette.prompt_cache)),
        lost_tokens=sum(fault.tokens_lost for fault in faults),
        wasted_tokens=cache.wasted_tokens,
        unpriced_calls=totals.unpriced_calls,
        cost=dollars(paid.values()),
        waste=dollars(cause.usd for cause in cache.causes if is_fault(cause.example)),
    )
    return PageEntry(
        summary=summary, details=base64.b64encode(zlib.compress(jsonio.dump(details))), paid=paid
    )
