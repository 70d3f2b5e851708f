"""US dollars, from the list prices that come with genai-prices. Nothing is fetched."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

from cuemark.llm.conversation.values import Usage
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


@cache
def are_installed() -> bool:
    return find_spec("genai_prices") is not None


@cache
def _bundled() -> DataSnapshot:
    # The module's own `calc_price` would use whatever the app under test has downloaded.
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers=providers, from_auto_update=False)


def list_price(call: PricedCall, usage: Usage, hour_writes: int | None) -> float | None:
    """The price of `usage` when `call` was recorded, or now. Tokens cached for an hour cost more."""
    endpoint, model = call.endpoint, call.model
    # A model's name alone does not say who charges.
    sellers: list[tuple[str | None, str | None]] = [(endpoint.provider, None)] if endpoint.known else []
    if not endpoint.loopback:
        sellers.append((None, f"https://{endpoint.host}{endpoint.path}"))
    if not (sellers and model and usage.input_tokens is not None and are_installed()):
        return None
    import genai_prices

    sent = moment(call.recorded_at)
    hourly = min(hour_writes or 0, usage.cache_write or 0)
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
