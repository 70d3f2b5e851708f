"""US dollars, from the list prices that come with genai-prices. Nothing is fetched."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

from cuemark.llm.apis.base import Api, Event, Usage
from cuemark.llm.endpoints import Endpoint
from cuemark.real_clock import moment

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot


class PricedCall(Protocol):
    """The parts of a call on which its prices depend."""

    endpoint: Endpoint
    recorded_at: str | None

    @property
    def model(self) -> str | None: ...
    @property
    def api(self) -> Api: ...
    @property
    def events(self) -> list[Event]: ...


@cache
def are_installed() -> bool:
    return find_spec("genai_prices") is not None


@cache
def _bundled() -> DataSnapshot:
    # The module's own `calc_price` would use whatever the app under test has downloaded.
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers=providers, from_auto_update=False)


def cost(call: PricedCall, usage: Usage) -> float | None:
    """The price of `usage` when `call` was recorded, or now."""
    endpoint, model = call.endpoint, call.model
    # A model's name alone does not say who charges.
    sellers: list[tuple[str | None, str | None]] = [(endpoint.provider, None)] if endpoint.known else []
    if not endpoint.loopback:
        sellers.append((None, f"https://{endpoint.host}{endpoint.path}"))
    if not (sellers and model and usage.input_tokens is not None and are_installed()):
        return None
    import genai_prices

    sent = moment(call.recorded_at)
    hourly = min(call.api.hour_writes(call.events) or 0, usage.cache_write or 0)
    for provider, url in sellers:
        # An unknown model, counts that contradict each other, or a date out of range.
        with suppress(LookupError, ValueError, OverflowError):
            counts = genai_prices.Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cache_read,
                cache_write_tokens=usage.cache_write,
                cache_write_1h_tokens=hourly or None,
            )
            return float(
                _bundled().calc(counts, model, provider, url, sent and sent.astimezone(UTC)).total_price
            )
    return None


def waste(call: PricedCall, usage: Usage, tokens_lost: int) -> float | None:
    """How much less the call would have cost, had it read `tokens_lost` more from the cache."""
    read, written = usage.cache_read or 0, usage.cache_write or 0
    regained = max(0, min(tokens_lost, (usage.input_tokens or 0) - read))
    fixed = replace(usage, cache_read=read + regained, cache_write=max(0, written - regained))
    paid, due = cost(call, usage), cost(call, fixed)
    return None if paid is None or due is None else max(0, paid - due)
