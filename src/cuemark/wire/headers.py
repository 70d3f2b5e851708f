"""Headers in the forms that HTTP libraries and files use."""

from __future__ import annotations

from collections.abc import Iterable

from cuemark.wire.messages import Headers


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return values


def from_wire(pairs: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    """Latin-1, as in `http.client`, so that any bytes come back the same."""
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs]


def to_wire(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [
        (name.encode("latin-1", "replace"), value.encode("latin-1", "replace")) for name, value in headers
    ]
