"""US dollars, from the list prices that come with genai-prices. Nothing is fetched.

Only its data is used, since its own calculation is too slow for a log. A price that the list does not
have is unknown, and never too low. A discount that it does not have is left out.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from cuemark.llm.apis.common.billing import MEDIA, Billing
from cuemark.llm.conversation.values import Rates, Usage
from cuemark.llm.endpoints import Endpoint
from cuemark.real_clock import moment, wall

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

_PERIOD_S = 900  # prices change with the day, and some with the time of day, but never within this
_DISCOUNTS = ("batch", "flex", "offpeak")
_PER = {"mtok": 1e6, "kcount": 1e3}
# What genai-prices leaves out: a premium for staying in one region. Bedrock's is in the model's name.
_REGIONAL_PREMIUM = 1.1
_REGIONAL_MODELS = {  # by host
    r"(eu|us)\.api\.openai\.com": r"gpt-(5\.[4-9]|[6-9])",
    r".+-aiplatform\..+|aiplatform\..+\.rep\..+": r"claude-[a-z]+-(4-[5-9]|[5-9])\b|gemini-(3\.|[4-9])",
    r"api\.(eu|us)\.mistral\.ai": "",
}
_LONGER_WRITE = 2  # times the input price, for OpenAI's 12 hours


class PricedCall(Protocol):
    """The parts of a call on which its prices depend."""

    endpoint: Endpoint
    recorded_at: str | None
    scripted: bool

    @property
    def model(self) -> str | None: ...

    def _billing(self) -> Billing: ...


class _Prices(NamedTuple):
    rates: Rates
    listed: dict[str, float]  # dollars for one of each unit, such as "output_audio"
    sells_media: bool  # its images or sound cost more than its text


class _Terms(NamedTuple):
    endpoint: Endpoint
    model: str
    tier: str
    is_regional: bool

    @property
    def premium(self) -> float:
        host, model = self.endpoint.host, self.model
        by_url = any(re.fullmatch(at, host) and re.search(of, model) for at, of in _REGIONAL_MODELS.items())
        return _REGIONAL_PREMIUM if self.is_regional or by_url else 1


@cache
def are_installed() -> bool:
    return find_spec("genai_prices") is not None


@cache
def _bundled() -> DataSnapshot:
    # The module's own snapshot would be whatever the app under test has downloaded.
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers=providers, from_auto_update=False)


@lru_cache(maxsize=1024)
def _find(endpoint: Endpoint, model: str) -> tuple[ModelInfo, bool] | None:
    """The model's entry, and whether that is the seller's own and not the maker's."""
    # A model's name alone does not say who charges.
    sellers: list[tuple[str | None, str | None]] = [(endpoint.provider, None)] if endpoint.known else []
    if not endpoint.loopback:
        sellers.append((None, f"https://{endpoint.host}{endpoint.path}"))
    for provider, url in sellers if are_installed() else ():
        with suppress(LookupError):
            seller, entry = _bundled().find_provider_model(model, None, provider, url)
            return entry, any(entry is one for one in seller.models)
    return None


def context_window(endpoint: Endpoint, model: str) -> int | None:
    found = _find(endpoint, model)
    return found[0].context_window if found else None


def _list_of(entry: ModelInfo, is_own: bool, tier: str, when: datetime) -> dict[str, Any] | None:
    """The prices of a service tier, as genai-prices has them."""
    variants = (getattr(entry, "price_variants", None) or []) if is_own else []  # from version 0.2
    active = (one for one in variants if one.constraint is None or one.constraint.active(when))
    context = next((one.when for one in active if list(one.when.values()) == [tier]), None)
    if tier and not context and tier not in _DISCOUNTS:
        return None
    prices = vars(entry.get_prices(when, context) if context else entry.get_prices(when))
    return {name: price for name, price in prices.items() if price is not None}


def _above(start: int, prices: dict[str, Any], terms: _Terms) -> _Prices:
    """The prices of a prompt with more tokens than `start`."""
    listed, premium = {}, terms.premium
    for name, price in prices.items():
        unit, _, per = name.rpartition("_")
        reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
        if per in _PER:
            dollars = float(reached[-1] if reached else getattr(price, "base", price))
            listed[unit] = dollars * premium / _PER[per]
    fresh = listed.get("input", 0)
    write = listed.get("cache_write", fresh)
    is_openai = "gpt-" in terms.model and "cache_write" in listed
    longer = listed.get("cache_write_1h", _LONGER_WRITE * fresh if is_openai else write)
    rates = Rates(fresh, listed.get("cache_read", fresh), write, longer)
    sells_media = any(listed.get(f"output_{medium}", 0) > listed.get("output", 0) for medium in MEDIA)
    return _Prices(rates, listed, sells_media)


@lru_cache(maxsize=4096)
def _by_size(terms: _Terms, period: int) -> tuple[list[int], list[_Prices]]:
    """The prompt sizes above which the prices change, and the prices below, between and above them."""
    try:
        when = datetime.fromtimestamp(period * _PERIOD_S, UTC)
    except (ValueError, OverflowError, OSError):
        return [], []
    found = _find(terms.endpoint, terms.model)
    prices = _list_of(*found, terms.tier, when) if found else None
    if prices is None or (prices and "input_mtok" not in prices):  # it is sold by the page or the hour
        return [], []
    starts = sorted({tier.start for price in prices.values() for tier in getattr(price, "tiers", ())})
    return starts, [_above(start, prices, terms) for start in (-1, *starts)]


def _prices_of(call: PricedCall, usage: Usage, billing: Billing) -> _Prices | None:
    if usage.input_tokens is None or not (model := call.model):
        return None
    sent = moment(call.recorded_at)
    period = int((sent.timestamp() if sent else wall()) // _PERIOD_S)
    terms = _Terms(call.endpoint, model, billing.tier, billing.is_regional)
    starts, prices = _by_size(terms, period)
    return prices[bisect_left(starts, usage.input_tokens)] if prices else None


def rates_of(call: PricedCall, usage: Usage) -> Rates | None:
    """For text, when `call` was recorded, or now. `usage` has the size of its prompt."""
    prices = _prices_of(call, usage, call._billing())
    return prices.rates if prices else None


def _media_premium(prices: _Prices, billing: Billing, fresh: int) -> float:
    """What images and sound cost beyond as many tokens of text."""
    rates, listed, premium = prices.rates, prices.listed, 0.0
    for medium in MEDIA:
        sent, cached = billing.sent.get(medium, 0), billing.cached.get(medium, 0)
        if (price := listed.get(f"input_{medium}")) is not None:
            uncached = max(0, min(sent - cached, fresh))
            premium += uncached * (price - rates.input)
            premium += (sent - uncached) * (listed.get(f"cache_{medium}_read", price) - rates.read)
        if (price := listed.get(f"output_{medium}")) is not None:
            premium += billing.answered.get(medium, 0) * (price - listed.get("output", 0))
    return premium


def list_price(call: PricedCall, usage: Usage, hour_writes: int | None) -> float | None:
    """The price of `usage` when `call` was recorded, or now. Tokens cached for an hour cost more."""
    billing = call._billing()
    if (prices := _prices_of(call, usage, billing)) is None:
        return None
    read, written, output = usage.cache_read or 0, usage.cache_write or 0, usage.output_tokens or 0
    fresh, hourly = (usage.input_tokens or 0) - read - written, min(hour_writes or 0, written)
    if min(fresh, read, hourly, output) < 0:  # the counts contradict each other
        return None
    if prices.sells_media and output and not (billing.answered or call.scripted):
        return None
    prompt, listed = prices.rates.of(usage, hour_writes), prices.listed
    media = _media_premium(prices, billing, fresh) if billing.sent or billing.answered else 0
    return prompt + media + output * listed.get("output", 0) + listed.get("requests", 0)
