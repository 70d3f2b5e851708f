"""The conversation model, which knows no HTTP and no API."""

from __future__ import annotations

from typing import Any

from cuemark.wire.jsonio import dig


def history(body: Any) -> list[Any]:
    found = (dig(body, name) for name in ("messages", "input", "contents"))
    return next((items if isinstance(items, list) else [items] for items in found if items), [])


def dialogue(body: Any) -> list[Any]:
    """The messages without the instructions, which many conversations share."""
    return [item for item in history(body) if dig(item, "role") not in ("system", "developer")]
