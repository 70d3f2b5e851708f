"""The tokens among a WebSocket's subprotocols, where clients put them since a browser can set no header."""

from __future__ import annotations

import re
from collections.abc import Iterator

from cuemark.secrets import looks, names
from cuemark.secrets.roles import Secret

HEADER = "sec-websocket-protocol"


def offered(header: str) -> list[str]:
    return [item.strip() for item in header.split(",")]


def _is_token(value: str) -> bool:
    return looks.is_mixed(value) or looks.is_short_code(value)


def tokens(header: str) -> Iterator[Secret]:
    """A credential follows its name, as in `bearer, VALUE` or `api-key.VALUE`."""
    items = offered(header)
    for before, item in zip(["", *items], items, strict=False):
        named = [(item[: dot.start()], item[dot.end() :]) for dot in re.finditer(r"\.", item[:80])]
        for name, value in [(before, item), *named]:
            if names.kind_of(name) and not _is_token(name) and _is_token(value):
                yield Secret(HEADER, value, "slot")
                break
        else:
            if looks.is_random(item):
                yield Secret(HEADER, item, "doubtful")
