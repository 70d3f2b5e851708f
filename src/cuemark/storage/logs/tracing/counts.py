"""Token counts, under the many names that tracers give them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from cuemark.llm.conversation.values import Usage

Counts = dict[str, int]  # by the keys of `_NAMES`

# The first that fits counts. A name may have a tier in it, as `priority_cache_read` has.
_NAMES = {
    "hour": r"_1h",
    "minutes": r"_5m",
    "read": r"cache_?read|(?<!un)cached|cache_hit",
    "write": r"cache_?(creation|write)",
    "input": r"^(input|prompt)(_?tokens)?$",
    "output": r"^(output|completion)(_?tokens)?$",
    "total": r"^total(_?tokens)?$",
}


@lru_cache(maxsize=1024)
def kind_of(name: str) -> str | None:
    return next((kind for kind, pattern in _NAMES.items() if re.search(pattern, name.lower())), None)


def counts_in(named: Mapping[str, Any]) -> Counts:
    """Nested ones too. Of several names for one count, some may hold 0 or only a part of it."""
    counts: Counts = {}
    for name, value in named.items():
        if isinstance(value, dict):
            counts = counts_in(value) | counts
        elif value is not None and (kind := kind_of(name)):
            counts[kind] = max(int(value), counts.get(kind, 0))
    if "hour" in counts or "minutes" in counts:
        counts["write"] = max(counts.get("write", 0), counts.get("hour", 0) + counts.get("minutes", 0))
    if counts.get("write"):
        counts.setdefault("read", 0)  # some leave out a count of 0
    return counts


def cached(counts: Counts) -> int:
    return counts.get("read", 0) + counts.get("write", 0)


def usage_of(counts: Counts) -> Usage:
    """The input includes the cached tokens, unless it is too small for that."""
    sent = counts.get("input")
    if sent is not None and sent < cached(counts):
        sent += cached(counts)
    if sent == 0:  # what some write for a count that they never got
        return Usage(output_tokens=counts.get("output") or None)
    return Usage(sent, counts.get("output"), counts.get("read"), counts.get("write"))
