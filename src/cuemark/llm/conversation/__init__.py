"""The conversation model, which knows no HTTP and no API."""

from __future__ import annotations

from typing import Any

from cuemark.wire.jsonio import dig


def dialogue(body: Any) -> list[Any]:  # SHIM: it is in llm.reading.blocks
    found: Any = next(filter(None, (dig(body, name) for name in ("messages", "input", "contents"))), [])
    items = found if isinstance(found, list) else [found]
    return [item for item in items if dig(item, "role") not in ("system", "developer")]
