"""What chooses a call's prices, beside its model and its counts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from cuemark.llm.apis.common.reading import count
from cuemark.wire.jsonio import objects

MEDIA = ("audio", "image", "video")
_FIELDS = [(name, f"{name}_tokens") for name in ("text", *MEDIA)]
# Capacity that is paid for in advance has no price for a token, so it counts at the standard one.
_PREPAID = ("scale", "reserved", "provisioned_throughput")
_STANDARD = frozenset({"auto", "default", "standard", "standard_only", "on_demand", *_PREPAID})


class Billing(NamedTuple):
    """The counts are tokens by medium, "text" included, as far as the answer tells them apart."""

    tier: str = ""  # such as "priority", "fast", "flex" or "batch". The standard one has no name
    sent: Mapping[str, int] = {}
    cached: Mapping[str, int] = {}  # among those sent
    answered: Mapping[str, int] = {}
    is_regional: bool = False  # it was kept within one region at a premium, which its URL does not show
    keeps_longer: bool = False  # all that it writes to the cache has the longer lifetime


def tier_of(*names: Any) -> str:
    """By the first of `names` that is given. The answer's goes first, as a request may be refused its own."""
    for name in names:
        if name and isinstance(name, str) and not (name := name.lower()).endswith("unspecified"):
            return "" if name in _STANDARD else name.removeprefix("on_demand_")
    return ""


def _in_details(details: Any) -> dict[str, int]:
    """From OpenAI's details of a count, such as `{"audio_tokens": 9}`."""
    if not isinstance(details, dict):
        return {}
    return {name: count(details, field) or 0 for name, field in _FIELDS if details.get(field) is not None}


def in_openai_usage(tier: str, sent: Any, answered: Any) -> Billing:
    cached = sent.get("cached_tokens_details") if isinstance(sent, dict) else None
    return Billing(tier, _in_details(sent), _in_details(cached), _in_details(answered))


def in_google_usage(tier: str, field: str, sent: Any, cached: Any, answered: Any) -> Billing:
    """From Google's lists, in which each item has a modality and its count in `field`."""

    def by_modality(items: Any) -> dict[str, int]:
        return {str(item.get("modality")).lower(): count(item, field) or 0 for item in objects(items)}

    return Billing(tier, by_modality(sent), by_modality(cached), by_modality(answered))
