"""One cassette as the page holds it: a summary for the list, and compressed details.

The calls of a running test are as the app sent them, so every string passes through `clean`.
"""

from __future__ import annotations

import base64
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import cache
from itertools import pairwise
from typing import Any, TypedDict

from cuemark.engine.call_log import CallLog
from cuemark.errors import CassetteMiss
from cuemark.prompt_cache.audit.assertions import steps_of
from cuemark.prompt_cache.audit.findings import Finding, Row
from cuemark.providers import prices
from cuemark.providers.calls import Call
from cuemark.report import transcript
from cuemark.wire import jsonio
from cuemark.wire.text import printable

MAX_TEXT_CHARS = 100_000
_MAX_TICKS = 1000
_FINDING_TEXTS = ("cause", "path", "before", "after", "expected")

Clean = Callable[[str], str]


class Summary(TypedDict):
    name: str
    file: str
    outcome: str
    models: list[str]
    kinds: list[str]  # of its faults
    calls: int
    misses: int
    faults: int  # findings that are the app's doing, and not expected
    read_tokens: int
    rated_tokens: int  # the input of the calls that said how much they read
    lost_tokens: int
    unpriced_calls: int
    cost: float | None
    waste: float | None


class Entry(TypedDict):
    """Plain data, so that it can come from a worker process."""

    summary: Summary
    details: bytes
    paid: dict[str, float]  # by recording, as tests may share one


def dollars(amounts: Iterable[float | None]) -> float | None:
    """The sum of the amounts that are known, if any is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def _cleaner(cassette: CallLog) -> Clean:
    scrub = cassette.scrubber()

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
    }


def _call(
    index: int, call: Call, row: Row | None, lines: list[transcript.Line], clean: Clean
) -> dict[str, Any]:
    usage, model = call.usage, row.model if row else call.model
    return {
        **asdict(usage),
        "index": index,
        "model": clean(model or ""),
        "place": clean(f"{call.request.method} {call.provider} {call.endpoint.path}"),
        "status": call.status,
        "ending": call.ending,
        "conversation": row and row.conversation,
        "mark_tokens": row.mark_tokens if row else 0,
        "scripted": call.scripted,
        "cost": None if call.scripted else prices.cost(call, usage, model),
        "frames": _frames(call),
        "lines": [{"role": clean(role), "text": clean(text), "style": style} for role, text, style in lines],
    }


def _finding(finding: Finding, call: Call, row: Row, clean: Clean) -> dict[str, Any]:
    return {
        **asdict(finding),
        **{name: clean(getattr(finding, name) or "") for name in _FINDING_TEXTS},
        "is_fault": finding.app_fault and finding.expected is None,
        "waste": prices.waste(call, row.model, call.usage, finding.tokens_lost),
    }


def _paid(cassette: CallLog, costs: list[float | None]) -> dict[str, float]:
    paid, seen = {}, Counter[str]()
    for call, cost in zip(cassette.calls, costs, strict=True):
        if cost is not None:
            seen[recording := f"{cassette.path} {call.key} {call.recorded_at}"] += 1
            paid[f"{recording} {seen[recording]}"] = cost
    return paid


def entry_of(cassette: CallLog, name: str, file: str = "", misses: Sequence[CassetteMiss] = ()) -> Entry:
    clean, audit = _cleaner(cassette), cassette.prompt_cache
    rows, found = {row.call: row for row in audit.rows}, audit.findings
    lines = list(transcript.of_calls(cassette.calls, steps_of(audit)))
    calls = [
        _call(index, call, rows.get(index), lines[index], clean) for index, call in enumerate(cassette.calls)
    ]
    findings = [_finding(each, cassette.calls[each.call], rows[each.call], clean) for each in found]
    findings.sort(key=lambda finding: not finding["is_fault"])
    faults = [finding for finding in findings if finding["is_fault"]]
    rated = [call for call in calls if call["cache_read"] is not None and call["input_tokens"]]
    summary = Summary(
        name=clean(name),
        file=clean(file),
        outcome="",
        models=sorted({call["model"] for call in calls} - {""}),
        kinds=list(dict.fromkeys(fault["kind"] for fault in faults)),
        calls=len(calls),
        misses=len(misses),
        faults=len(faults),
        read_tokens=sum(call["cache_read"] for call in rated),
        rated_tokens=sum(call["input_tokens"] for call in rated),
        lost_tokens=sum(fault["tokens_lost"] for fault in faults),
        unpriced_calls=sum(
            call["cost"] is None and not call["scripted"] and bool(call["model"]) and call["status"] < 400
            for call in calls
        ),
        cost=dollars(call["cost"] for call in calls),
        waste=dollars(fault["waste"] for fault in faults),
    )
    messages = list(dict.fromkeys(clean(str(miss)) for miss in misses))
    details = jsonio.dump({"calls": calls, "findings": findings, "misses": messages})
    paid = _paid(cassette, [call["cost"] for call in calls])
    return Entry(summary=summary, details=base64.b64encode(zlib.compress(details)), paid=paid)
