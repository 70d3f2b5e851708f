"""Holding a cassette's LLM calls to limits. What is unknown never passes.

Every attempt is a call, also one that failed or met an injected fault. One that was refused or never
reached the server used no tokens. One that was cut short was paid for, and does not say how much.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cuemark.llm import llm_calls, prices
from cuemark.llm.answers.failures import failure_of
from cuemark.llm.apis.sockets import SocketApi
from cuemark.llm.calls import Call
from cuemark.wire.text import one_line

_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Unknown:
    why: str  # completes "call 3 ...", and names the way out


Amount = float | Unknown | None  # None where the limit does not concern the call

_CUT_SHORT = Unknown("did not run to its end, where its usage is. Read the whole answer, or limit `calls`")


def _counts(call: Call) -> bool:
    api, request = call.endpoint.api, call.request
    if isinstance(api, SocketApi) and call.response.is_ok:  # a turn may only set the session up
        return any(api.is_first(event) or api.is_last(b"", event) for event in call.events)
    if llm_calls.runs_a_model(request, call.endpoint):
        return True
    is_unknown_api = request.method == "POST" and llm_calls.is_llm_call(request, call.endpoint, request.json)
    return is_unknown_api and (call.usage.input_tokens is not None or bool(call.model and _has_prompt(call)))


def _has_prompt(call: Call) -> bool:
    return "messages" in (call.request.json or ()) and not call.endpoint.path.endswith("tokens")


def _is_free(call: Call) -> bool:
    return call.status >= 300 or call.ending == "unreachable"


def _is_cut_short(call: Call) -> bool:
    return call.ending != "complete" or failure_of(call) is not None


def _no_usage(call: Call) -> Unknown:
    if _is_cut_short(call):
        return _CUT_SHORT
    if call.endpoint.api.name == "openai-chat" and call.response.framing == "sse":
        return Unknown('reports no usage. Send stream_options={"include_usage": True} and record again')
    return Unknown("reports no usage. Limit `calls` instead")


def _input_tokens(call: Call) -> Amount:
    tokens = 0 if _is_free(call) else call.usage.input_tokens
    return _no_usage(call) if tokens is None else tokens


def _output_tokens(call: Call) -> Amount:
    if _is_free(call):
        return 0
    if _is_cut_short(call):  # a count at the start of a stream is not the last
        return _CUT_SHORT
    if call.usage.output_tokens is not None:
        return call.usage.output_tokens
    has_none = call.usage.input_tokens is not None and not (call.text or call.tool_calls)  # an embedding
    return 0 if has_none else _no_usage(call)


def _usd(call: Call) -> Amount:
    if _is_free(call):
        return 0
    for tokens in (_input_tokens(call), _output_tokens(call)):
        if isinstance(tokens, Unknown):
            return tokens
    if (cost := call.cost) is not None:
        return cost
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


def _first_token_ms(call: Call) -> Amount:
    if (wait_ms := call.first_token_ms) is not None:
        return wait_ms
    may_embed = call.endpoint.api.name in ("other", "bedrock-invoke") and call.response.framing == "whole"
    if _is_free(call) or (may_embed and not call.text and not call.finish_reason):
        return None
    if call.scripted:
        return Unknown("is scripted, so its timing is made up. Record it, or leave this limit out")
    if call.response.chunks and call.response.offsets_ms is None:
        return Unknown("has no timing, as after an import. Record it again with --cassette-record=all")
    return Unknown("has no frame with content. Leave this limit out")


_MEASURES: dict[str, Callable[[Call], Amount]] = {
    "calls": lambda call: 1,
    "input_tokens": _input_tokens,
    "output_tokens": _output_tokens,
    "usd": _usd,
    "first_token_ms": _first_token_ms,
}


def _shown(name: str, amount: float) -> str:
    digits = f"{amount:,.8f}".rstrip("0").rstrip(".")
    return f"${digits}" if name == "usd" else digits


def _described(index: int, call: Call) -> str:
    units = {
        "input_tokens": " tokens in",
        "output_tokens": " out",
        "usd": "",
        "first_token_ms": " ms to the first token",
    }
    amounts = {name: _MEASURES[name](call) for name in units}
    facts = [_shown(name, n) + units[name] for name, n in amounts.items() if isinstance(n, int | float)]
    what = failure.what if (failure := failure_of(call)) and _is_free(call) else ", ".join(facts)
    return f"  call {index}, {one_line(call.model or call.endpoint.path)}: {what or 'no usage'}"


def _problems(name: str, limit: float, calls: Mapping[int, Call]) -> Iterator[str]:
    amounts = {index: _MEASURES[name](call) for index, call in calls.items()}
    known = {index: n for index, n in amounts.items() if isinstance(n, int | float)}
    spent = max(known.values(), default=0) if name == "first_token_ms" else sum(known.values())
    unknown = [(index, n) for index, n in amounts.items() if isinstance(n, Unknown)]
    if round(spent, 12) > limit:
        found = f"at least {_shown(name, spent)}" if unknown else _shown(name, spent)
        yield f"Over budget: {name} is {found}, and the limit is {_shown(name, limit)}."
        worst = sorted(known, key=lambda index: (-known[index], -(calls[index].usage.input_tokens or 0)))
        yield from (_described(index, calls[index]) for index in worst[:_SHOWN])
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
    counted = {index: call for index, call in enumerate(calls) if _counts(call)}
    return "\n".join(line for name, limit in given.items() for line in _problems(name, limit, counted))
