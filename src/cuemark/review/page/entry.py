"""One cassette as the page holds it: a summary for the list, and compressed details.

The calls of a running test are as the app sent them, so every string passes through `clean`.
"""

from __future__ import annotations

import base64
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from itertools import groupby, islice, pairwise
from typing import Any, TypedDict

from cuemark.llm import prices
from cuemark.llm.calls import Call, fetched_id
from cuemark.prompt_cache.assertions import steps_of
from cuemark.prompt_cache.findings import Finding
from cuemark.prompt_cache.steps import Step
from cuemark.review.answers import has_failed, is_to_a_model
from cuemark.review.edits import edits
from cuemark.review.transcript import Line, ShownCall, in_reading_order, transcript
from cuemark.session.call_log import CallLog
from cuemark.wire import jsonio
from cuemark.wire.text import counted, printable

MAX_TEXT_CHARS = 100_000
_MAX_TICKS = 1000
_MAX_EDITS = 500
_FINDING_TEXTS = ("cause", "path", "expected", "diagnostics")

Clean = Callable[[str], str]


class EntrySummary(TypedDict):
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
    read_tokens: int
    rated_tokens: int  # the input of the calls that said how much they read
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


def dollars(amounts: Iterable[float | None]) -> float | None:
    """The sum of the amounts that are known, if any is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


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


def _rows(exchange: ShownCall) -> Iterator[tuple[str, str, str]]:
    """The label, text and style of each."""
    if exchange.link:
        moved = sum(line.is_under_its_call for line in exchange.prompt)
        results = f", with {counted(moved, 'tool result')} shown there" if moved else ""
        yield "", exchange.link.capitalize() + results, "note"
    if exchange.new_settings:
        yield "settings", exchange.new_settings, "settings"
    yield from _prompt_rows(exchange.prompt)
    for line in in_reading_order(exchange.answer):
        yield line.label, line.text, "result" if line.label.endswith(" result") else "answer"
    yield from (("fault", fault, "error") for fault in exchange.faults)
    if exchange.miss:
        yield "miss", exchange.miss, "error"
    yield from ((label, text, "error" if label == "stopped" else "note") for label, text in exchange.notes)


def _model(call: Call, step: Step | None) -> str | None:
    return step.row.model if step else call.model


def _call(exchange: ShownCall, step: Step | None, cost: float | None, clean: Clean) -> dict[str, Any]:
    call = exchange.call
    return {
        **asdict(exchange.usage),
        "index": exchange.index,
        "model": clean(_model(call, step) or ""),
        "provider": clean(call.provider) if is_to_a_model(call) or call.model else "",
        "place": clean(f"{exchange.transport or call.request.method} {call.provider} {call.endpoint.path}"),
        "has_failed": has_failed(call),
        "has_missed": bool(exchange.miss),
        "accepted": call.accepted,
        "scripted": call.scripted,
        "conversation": step and step.conversation,
        "mark_tokens": step.mark if step else 0,
        "wasted_tokens": step.wasted_tokens if step else 0,
        "cost": cost,
        "frames": _frames(call),
        "lines": [
            {"role": clean(label), "text": clean(text), "style": style}
            for label, text, style in _rows(exchange)
        ],
    }


def _finding(finding: Finding, step: Step, scrub: Clean, clean: Clean) -> dict[str, Any]:
    call, previous = step.turn.call, step.previous
    found = (
        edits(previous.turn.prompt, step.turn.prompt, scrub) if finding.is_break and previous else iter(())
    )
    return {
        **{name: value for name, value in asdict(finding).items() if name not in ("before", "after")},
        **{name: clean(getattr(finding, name) or "") for name in _FINDING_TEXTS},
        "edits": list(map(asdict, islice(found, _MAX_EDITS))),
        "more_edits": sum(1 for _ in found),
        "is_fault": finding.app_fault and finding.expected is None,
        "waste": prices.waste(call, step.row.model, call.usage, finding.tokens_lost),
    }


def _paid(cassette: CallLog, costs: dict[int, float | None]) -> dict[str, float]:
    """A call that met an injected fault shares its recording with its retry."""
    paid, seen = {}, Counter[str]()
    for index, call in enumerate(cassette.calls):
        if (cost := costs[index]) is not None:
            recording = f"{cassette.path} {call.key} {call.recorded_at}"
            paid[f"{recording} {seen[recording]}"] = cost
            seen[recording] += not (call.delivery and call.delivery.fault)
    return paid


def _billed(calls: Sequence[Call]) -> set[int]:
    """An answer is paid for once, however often it is fetched: at the first call that has its counts."""
    fetched = set(filter(None, map(fetched_id, calls)))
    first: dict[str | int, int] = {}
    for index, call in enumerate(calls):
        id = fetched_id(call) or str(call.api.response_id(call.events))
        answer = id if id in fetched else index
        if answer not in first or not calls[first[answer]].usage.input_tokens:
            first[answer] = index
    return set(first.values())


def _details(cassette: CallLog, scrub: Clean, clean: Clean) -> dict[str, Any]:
    audit, missed = cassette.prompt_cache, cassette.missed_calls
    steps, billed = steps_of(audit), _billed(cassette.calls)
    calls = []
    for exchange in transcript(cassette.calls, audit, missed):
        step = cost = None
        if exchange.index is not None:
            whole, step = cassette.calls[exchange.index], steps.get(exchange.index)
            if exchange.index in billed and not whole.scripted:
                cost = prices.cost(whole, whole.usage, _model(whole, step))
        calls.append(_call(exchange, step, cost, clean) | {"is_billed": exchange.index in billed})
    findings = [_finding(finding, steps[finding.call], scrub, clean) for finding in audit.findings]
    placed = {one.miss for one in missed}
    return {
        "calls": calls,
        "findings": sorted(findings, key=lambda finding: not finding["is_fault"]),
        "misses": list(dict.fromkeys(clean(str(miss)) for miss in cassette.misses if miss not in placed)),
    }


def entry_of(cassette: CallLog, name: str, file: str = "") -> PageEntry:
    scrub = cassette.scrubber()
    clean = _cleaner(scrub)
    details = _details(cassette, scrub, clean)
    calls = [call for call in details["calls"] if call["index"] is not None]
    faults = [finding for finding in details["findings"] if finding["is_fault"]]
    billed = [call for call in calls if call["is_billed"]]
    rated = [call for call in billed if call["cache_read"] is not None and call["input_tokens"]]
    to_price = [call for call in billed if call["model"] and not (call["scripted"] or call["has_failed"])]
    paid = _paid(cassette, {call["index"]: call["cost"] for call in calls})
    summary = EntrySummary(
        name=clean(name),
        file=clean(file),
        outcome="",
        reason="",
        providers=sorted({call["provider"] for call in details["calls"]} - {""}),
        models=sorted({call["model"] for call in details["calls"]} - {""}),
        kinds=list(dict.fromkeys(fault["kind"] for fault in faults)),
        calls=len(calls),
        misses=len({*cassette.misses, *(one.miss for one in cassette.missed_calls)}),
        failed_calls=sum(call["has_failed"] for call in calls),
        accepted_calls=sum(call["accepted"] for call in calls),
        scripted_calls=sum(call["scripted"] for call in calls),
        faults=len(faults),
        read_tokens=sum(call["cache_read"] for call in rated),
        rated_tokens=sum(call["input_tokens"] for call in rated),
        lost_tokens=sum(fault["tokens_lost"] for fault in faults),
        wasted_tokens=sum(call["wasted_tokens"] for call in calls),
        unpriced_calls=sum(call["cost"] is None for call in to_price),
        cost=dollars(paid.values()),
        waste=dollars(fault["waste"] for fault in faults),
    )
    return PageEntry(
        summary=summary, details=base64.b64encode(zlib.compress(jsonio.dump(details))), paid=paid
    )
