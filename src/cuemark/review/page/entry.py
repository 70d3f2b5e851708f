"""One cassette as the page holds it: a summary for the list, and compressed details.

The calls of a running test are as the app sent them, so every string passes through `clean`.
"""

from __future__ import annotations

import base64
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from itertools import groupby, pairwise
from typing import Any, TypedDict

from cuemark.llm.calls import Call
from cuemark.llm.llm_calls import CallKind
from cuemark.llm.totals import HitRate, Totals, dollars
from cuemark.prompt_cache.assertions import bill_of, hit_rate_of, is_fault, steps_by_place, steps_of
from cuemark.prompt_cache.findings import Cause, Finding
from cuemark.prompt_cache.steps import Step
from cuemark.review.edits import marked
from cuemark.review.outcomes import has_failed, wordless_answer
from cuemark.review.page.usage import Use, use_of
from cuemark.review.page.verdict import Clean, FindingWriter, Verdict, verdict_of
from cuemark.review.transcript import Line, ShownCall, in_reading_order, transcript
from cuemark.session.call_log import CallLog
from cuemark.wire import jsonio
from cuemark.wire.text import counted, printable

MAX_TEXT_CHARS = 100_000
_MAX_TICKS = 1000
_SIDES = re.compile(r"\n  - (.*)\n  \+ (.*)\n?")  # as `Difference.printed` writes them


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
    other_kinds: list[str]  # of its other causes
    is_logged: bool  # a conversation of a log
    calls: int
    misses: int
    failed_calls: int  # with an error, or less than the whole answer
    accepted_calls: int
    similar_calls: int
    scripted_calls: int
    injected_calls: int  # that met an injected fault, whether or not they failed
    faults: int  # findings that are the app's doing, and not expected
    lost_tokens: int
    wasted_tokens: int
    unpriced_calls: int
    cost: float | None
    waste: float | None  # of all its causes


class PageEntry(TypedDict):
    """Plain data, so that it can come from a worker process."""

    summary: EntrySummary
    details: bytes
    paid: dict[str, float]  # by recording, as tests may share one
    causes: dict[str, dict[str, Any]]  # likewise
    bill: dict[str, Any]
    uses: list[Use]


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
        here = {line.result for line in shown.prompt}
        moved = sum(line.is_under_its_call and line not in here for line in shown.prompt)
        results = f", with {counted(moved, 'tool result')} shown there" if moved else ""
        yield "", shown.link.capitalize() + results, "note"
    if shown.new_settings:
        yield "settings", shown.new_settings, "settings"
    yield from _prompt_rows(shown.prompt)
    for line in in_reading_order(shown.answer):
        yield line.label, line.text, "result" if line.label.endswith(" result") else "answer"
    if not (shown.answer or shown.index is None) and (got := wordless_answer(shown.call, shown.has_prompt)):
        yield "answer", got, "note"
    yield from (("failure", failure, "error") for failure in shown.failures)
    if shown.miss:
        yield "miss", shown.miss, "error"
    yield from ((label, text, "error" if label == "stopped" else "note") for label, text in shown.notes)


def _row(label: str, text: str, style: str) -> dict[str, Any]:
    row = {"role": label, "text": text, "style": style}
    if (label, style) != ("miss", "error"):
        return row
    first, *rest = _SIDES.split(text)
    parts: list[Any] = [first]
    for before, after, said in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        parts += [asdict(marked(before, after)), said]
    return row | {"parts": parts}


def _call(shown: ShownCall, step: Step | None, clean: Clean) -> dict[str, Any]:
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
        "similar": call.similar,
        "scripted": call.scripted,
        "aside": call.aside,
        "conversation": step and step.conversation,
        "mark_tokens": step.mark if step else 0,
        "frames": _frames(call),
        "lines": [_row(clean(label), clean(text), style) for label, text, style in _rows(shown)],
    }


def _recording(cassette: CallLog, index: int) -> str:
    call = cassette.calls[index]
    return f"{cassette.path} {call.key} {call.recorded_at}"


def _paid(cassette: CallLog, costs: dict[int, float]) -> dict[str, float]:
    """A call that met an injected fault shares its recording with its retry."""
    paid, seen = {}, Counter[str]()
    for index, cost in costs.items():
        call, recording = cassette.calls[index], _recording(cassette, index)
        paid[f"{recording} {seen[recording]}"] = cost
        seen[recording] += not (call.delivery and call.delivery.fault)
    return paid


def packed(details: dict[str, Any]) -> bytes:
    return base64.b64encode(zlib.compress(jsonio.dump(details)))


class EntryWriter:
    """`numbers` are those that the cassette's calls have in a log, whose verdict then goes by them."""

    def __init__(self, cassette: CallLog, numbers: Sequence[int] = ()) -> None:
        self._cassette, self._is_logged = cassette, bool(numbers)
        self._numbers = numbers or range(len(cassette.calls))
        self._steps = {self._numbers[at]: step for at, step in steps_of(cassette.prompt_cache).items()}
        self._by_place = steps_by_place(cassette.prompt_cache)
        scrub = cassette.scrubber()
        self.clean = _cleaner(scrub)
        self.findings = FindingWriter(self._compared, scrub, self.clean)

    def _compared(self, finding: Finding) -> tuple[Step | None, Step | None]:
        if self._is_logged and finding.previous is not None:
            return self._steps.get(finding.previous), self._steps.get(finding.call)
        step = self._by_place[finding.call, finding.conversation]
        return step.previous, step

    def _calls(self, verdict: Verdict, costs: Mapping[int, float]) -> Iterator[dict[str, Any]]:
        cassette = self._cassette
        for shown in transcript(cassette.calls, cassette.prompt_cache, cassette.missed_calls):
            if shown.index is None:
                yield _call(shown, None, self.clean) | {"wasted_tokens": 0, "cost": None}
                continue
            shown.index = number = self._numbers[shown.index]
            figures = {"wasted_tokens": verdict.wasted_tokens.get(number, 0), "cost": costs.get(number)}
            yield _call(shown, self._steps.get(number), self.clean) | figures

    def details(self, verdict: Verdict, costs: Mapping[int, float]) -> dict[str, Any]:
        findings = [self.findings.finding(one, verdict.prices.get(one)) for one in verdict.findings]
        placed = {one.miss for one in self._cassette.missed_calls}
        misses = (self.clean(str(miss)) for miss in self._cassette.misses if miss not in placed)
        return {
            "calls": list(self._calls(verdict, costs)),
            "causes": list(map(self.findings.cause, verdict.causes)),
            "findings": sorted(findings, key=lambda finding: not finding["is_fault"]),
            "misses": list(dict.fromkeys(misses)),
        }


def names_in(details: dict[str, Any], field: str) -> list[str]:
    return sorted({call[field] for call in details["calls"]} - {""})


def kinds_of(causes: Sequence[Cause], *, are_faults: bool) -> list[str]:
    return list(dict.fromkeys(cause.kind for cause in causes if is_fault(cause.example) == are_faults))


def entry_of(cassette: CallLog, name: str, file: str = "") -> PageEntry:
    totals, cache = Totals(cassette.calls), cassette.prompt_cache
    writer, verdict = EntryWriter(cassette), verdict_of(cache)
    faults = list(filter(is_fault, verdict.findings))
    costs: dict[int, float] = {}  # the call that fetched a batch has the sum of its items
    for charge in totals.charges:
        if charge.usd is not None and not charge.call.scripted:  # nobody paid for a scripted answer
            costs[charge.index] = costs.get(charge.index, 0) + charge.usd
    details, paid = writer.details(verdict, costs), _paid(cassette, costs)
    summary = EntrySummary(
        name=writer.clean(name),
        file=writer.clean(file),
        outcome="",
        reason="",
        providers=names_in(details, "provider"),
        models=names_in(details, "model"),
        kinds=list(dict.fromkeys(fault.kind for fault in faults)),
        other_kinds=kinds_of(verdict.causes, are_faults=False),
        is_logged=False,
        calls=totals.calls,
        misses=len({*cassette.misses, *(one.miss for one in cassette.missed_calls)}),
        failed_calls=sum(call["has_failed"] for call in details["calls"] if call["index"] is not None),
        accepted_calls=totals.accepted_calls,
        similar_calls=sum(call.similar for call in cassette.calls),
        scripted_calls=sum(call.scripted for call in cassette.calls),
        injected_calls=sum(bool(call.delivery and call.delivery.fault) for call in cassette.calls),
        faults=len(faults),
        **hit_figures(hit_rate_of(cache)),
        lost_tokens=sum(fault.tokens_lost for fault in faults),
        wasted_tokens=sum(verdict.wasted_tokens.values()),
        unpriced_calls=totals.unpriced_calls,
        cost=dollars(paid.values()),
        waste=dollars(cause.usd for cause in verdict.causes),
    )
    causes = {
        f"{_recording(cassette, cause.example.call)} {cause.fix} {cause.calls} {cause.wasted_tokens}": written
        for cause, written in zip(verdict.causes, details["causes"], strict=True)
    }
    prompts = {index for index, _ in steps_by_place(cache)}
    uses = [use_of(charge.usage) for charge in totals.charges if charge.asked in prompts]
    return PageEntry(
        summary=summary,
        details=packed(details),
        paid=paid,
        causes=causes,
        bill=asdict(bill_of(cache)),
        uses=uses,
    )
