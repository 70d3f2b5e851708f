"""The ids and times that differ each time an answer is given."""

from __future__ import annotations

import re
from typing import Any

from cuemark.llm.apis.registry import DIALECT

_IDS = "|".join(
    [
        *DIALECT.call_id,
        *DIALECT.signatures,
        "previous_response_id|request_id|item_id|event_id|response_id|responseId|generation_id",
        "system_fingerprint|signature|encrypted_content|obfuscation|p",
    ]
)
_TIMES = (
    "created|created_at|completed_at|createTime|latencyMs|invocationLatency|firstByteLatency"
    "|(total|load|prompt_eval|eval)_duration|(queue|prompt|completion|total)_time"
    "|(prompt|predicted)_(ms|per_token_ms|per_second)"
)
_FIELD = re.compile(f"{_IDS}|{_TIMES}")
HEADER = re.compile(r"(.*-)?(id|requestid|date|age|ms|time|timing|latency|duration)|.*rate-?limit.*")
# A tool's arguments and results are the user's own data, in which an `id` means something.
_PAYLOADS = frozenset({"args", "arguments", "input", "json", "response", "properties", "metadata"})


def without(value: Any, taken: list[Any], *, is_top: bool = True) -> Any:
    """A request's or an event's JSON with no ids and times. Their values are added to `taken`."""
    if isinstance(value, list):
        return [without(item, taken, is_top=False) for item in value]
    if not isinstance(value, dict):
        return value
    rest = {}
    for name, item in value.items():
        if isinstance(item, dict | list):
            rest[name] = item if name in _PAYLOADS and not is_top else without(item, taken, is_top=False)
        elif _FIELD.fullmatch(name):
            taken.append(item)
        else:
            rest[name] = item
    return rest
