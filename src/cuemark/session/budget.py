"""Holding a cassette's LLM calls to limits. What is unknown never passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cuemark.llm import prices
from cuemark.llm.answers.failures import failure_of
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import OTHER
from cuemark.llm.totals import Charge, Totals
from cuemark.wire.text import one_line

_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Unknown:
    why: str  # completes "call 3 ...", and names the way out


Amount = float | Unknown | None  # None where the limit does not concern the call

_CUT_SHORT = Unknown("did not run to its end, where its usage is. Read the whole answer, or limit `calls`")
_NO_CONTENT = Unknown("has no frame with content. Leave this limit out")
_PENDING = Unknown("is still running at the provider. Fetch its answer first, or limit `calls`")
_UNFETCHED = Unknown("started a batch whose results were not all fetched. Fetch them first, or limit `calls`")


def _no_usage(charge: Charge) -> Unknown:
    call = charge.call
    if charge.is_unfetched:
        return _UNFETCHED
    if charge.is_cut_short:
        return _CUT_SHORT
    if call.response.framing == "sse" and (advice := call.endpoint.api.usage_advice):
        return Unknown(f"reports no usage. {advice}")
    return Unknown("reports no usage. Limit `calls` instead")


def _input_tokens(charge: Charge) -> Amount:
    if charge.is_free:
        return 0
    if charge.is_pending and not charge.is_cut_short:
        return _PENDING
    return _no_usage(charge) if charge.usage.input_tokens is None else charge.usage.input_tokens


def _output_tokens(charge: Charge) -> Amount:
    call, usage = charge.call, charge.usage
    if charge.is_free:
        return 0
    if charge.is_cut_short:  # a count at the start of a stream is not the last
        return _CUT_SHORT
    if charge.is_pending:
        return _PENDING
    if usage.output_tokens is not None:
        return usage.output_tokens
    is_embedding = usage.input_tokens is not None and not (call.text or call.tool_calls)
    return 0 if is_embedding else _no_usage(charge)


def _usd(charge: Charge) -> Amount:
    call = charge.call
    if charge.is_free:
        return 0
    for tokens in (_input_tokens(charge), _output_tokens(charge)):
        if isinstance(tokens, Unknown):
            return tokens
    if charge.usd is not None:
        return charge.usd
    if not prices.are_installed():
        return Unknown("has no price without the `prices` extra. Run: pip install 'cuemark[prices]'")
    if call.endpoint.loopback and not call.endpoint.known:
        return Unknown(
            "went to a local server, which has no price. Limit its tokens, or name its seller in `providers`"
        )
    return Unknown(
        f"has no list price for {one_line(call.model or 'its model')} at {one_line(call.provider)}. "
        "Upgrade genai-prices, name the seller in `providers`, or limit its tokens"
    )


def _first_token_ms(charge: Charge) -> Amount:
    call = charge.call
    if charge.item is not None:  # nobody waits for a batch's first token
        return None
    if charge.asked != charge.index:  # a fetch does not say how long the model took
        return None if charge.asked is None else _NO_CONTENT
    if (wait_ms := call.first_token_ms) is not None:
        return wait_ms
    api = call.endpoint.api
    may_embed = (api is OTHER or api.also_embeds) and call.response.framing == "whole"
    if charge.is_free or (may_embed and not call.text and not call.finish_reason):
        return None
    if call.scripted:
        return Unknown("is scripted, so its timing is made up. Record it, or leave this limit out")
    if call.response.chunks and call.response.offsets_ms is None:
        return Unknown("has no timing, as after an import. Record it again with --cassette-record=all")
    return _NO_CONTENT


# What one call adds to each limit, to name the worst and those that are unknown. The sums are in `Totals`.
_MEASURES: dict[str, Callable[[Charge], Amount]] = {
    "calls": lambda charge: None if charge.asked is None else 1,
    "input_tokens": _input_tokens,
    "output_tokens": _output_tokens,
    "usd": _usd,
    "first_token_ms": _first_token_ms,
}


def _shown(name: str, amount: float) -> str:
    digits = f"{amount:,.8f}".rstrip("0").rstrip(".")
    return f"${digits}" if name == "usd" else digits


def _described(charge: Charge) -> str:
    call = charge.call
    units = {
        "input_tokens": " tokens in",
        "output_tokens": " out",
        "usd": "",
        "first_token_ms": " ms to the first token",
    }
    amounts = {name: _MEASURES[name](charge) for name in units}
    facts = [_shown(name, n) + units[name] for name, n in amounts.items() if isinstance(n, int | float)]
    what = failure.what if (failure := failure_of(call)) and charge.is_free else ", ".join(facts)
    where = f"call {charge.index}, item {one_line(charge.item)}" if charge.item else f"call {charge.index}"
    return f"  {where}, {one_line(call.model or call.endpoint.path)}: {what or 'no usage'}"


def _problems(name: str, limit: float, totals: Totals) -> Iterator[str]:
    amounts = {charge: _MEASURES[name](charge) for charge in totals.charges}
    known = {charge: n for charge, n in amounts.items() if isinstance(n, int | float)}
    unknown = [(charge.index, n) for charge, n in amounts.items() if isinstance(n, Unknown)]
    if name == "first_token_ms":
        spent = max(known.values(), default=0)
    else:
        spent = totals.llm_calls if name == "calls" else getattr(totals, name) or 0
    if round(spent, 12) > limit:
        found = f"at least {_shown(name, spent)}" if unknown else _shown(name, spent)
        yield f"Over budget: {name} is {found}, and the limit is {_shown(name, limit)}."
        worst = sorted(known, key=lambda charge: (-known[charge], -(charge.usage.input_tokens or 0)))
        yield from map(_described, worst[:_SHOWN])
        if len(worst) > _SHOWN:
            yield f"  and {len(worst) - _SHOWN} more"
    elif unknown:
        more = f" It is unknown for {len(unknown) - 1} more call(s)." if unknown[1:] else ""
        yield f"Cannot check {name}: call {unknown[0][0]} {unknown[0][1].why}.{more}"
    elif name == "first_token_ms" and not known:
        yield "Cannot check first_token_ms: no LLM call has been answered. Check the budget after the calls."


def problems(calls: Sequence[Call], limits: Mapping[str, float | None]) -> str:
    """Empty if `calls` are known to keep to `limits`."""
    __tracebackhide__ = True
    given = {name: limit for name, limit in limits.items() if limit is not None}
    if not given:
        raise TypeError(f"assert_budget() needs at least one limit: {', '.join(limits)}.")
    for name, limit in given.items():
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0:
            raise ValueError(f"assert_budget(): {name}={limit!r} is not a number of 0 or more.")
    totals = Totals(calls)
    return "\n".join(line for name, limit in given.items() for line in _problems(name, limit, totals))
