"""Causes as text, for a failed assertion, `cuemark check` and the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from cuemark.llm import prices
from cuemark.llm.totals import dollars
from cuemark.prompt_cache.findings import Cause
from cuemark.prompt_cache.waste.tally import InputBill
from cuemark.wire.text import counted

_UNJUDGED = {
    "prompt": "the prompt",
    "system": "the system prompt",
    "tools": "the tools",
    "markers": "the place of the cache markers",
    "settings": "settings such as thinking",
    "text": "part of the prompt's text",
    "counts": "what the cache read",
    "time": "the time",
}


def money(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 or not usd else f"${usd:.4f}" if usd >= 0.0001 else "under $0.0001"


def share_of(causes: Sequence[Cause], bill: InputBill) -> float | None:
    """Of the input bill."""
    usd = dollars(cause.usd for cause in causes)
    return min(1, usd / bill.usd) if usd is not None and bill.usd else None


def total(causes: Sequence[Cause], bill: InputBill) -> str:
    """One sentence. Empty if nothing is wasted."""
    tokens, usd = sum(cause.wasted_tokens for cause in causes), dollars(cause.usd for cause in causes)
    if not tokens:
        return ""
    if usd and bill.usd:
        share = f"{share_of(causes, bill):.0%} of the {money(bill.usd)} that the input cost"
        return f"Wasted: about {money(usd)}, {share} ({counted(tokens, 'token')})."
    sent = f", of the {bill.tokens:,} that were sent" if tokens <= bill.tokens else ""
    return f"Wasted: about {counted(tokens, 'token')}{sent}."


def total_as_data(causes: Sequence[Cause], bill: InputBill) -> dict[str, Any]:
    return {
        "usd": dollars(cause.usd for cause in causes),
        "tokens": sum(cause.wasted_tokens for cause in causes),
        "share": share_of(causes, bill),
        "input": asdict(bill),
    }


def unpriced(calls: int) -> str:
    if not prices.are_installed():
        return "For dollars: pip install 'cuemark[prices]'"
    return f"The dollars leave out {counted(calls, 'call')} with no list price."


def heading(cause: Cause) -> str:
    amounts = [money(cause.usd)] if cause.usd else []
    amounts += [counted(cause.wasted_tokens, "token")] if cause.wasted_tokens else []
    calls = counted(cause.calls, "call")
    return f"[{cause.kind}] {', '.join(amounts)} in {calls}" if amounts else f"[{cause.kind}] {calls}"


def unjudged(lacks: Counter[str], calls: int) -> str:
    """One line on what a log of `calls` lacks. Empty if it is whole."""
    gaps = [
        f"{words} ({'all' if lacks[lack] == calls else f'{lacks[lack]:,}'} of {counted(calls, 'call')})"
        for lack, words in _UNJUDGED.items()
        if lacks[lack]
    ]
    return f"Not judged, as the log lacks it: {'; '.join(gaps)}." if gaps else ""
