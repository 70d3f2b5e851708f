"""Headers in the forms that HTTP libraries and files use."""

from __future__ import annotations

from collections.abc import Iterable

from cuemark.wire.messages import Headers, fold_headers


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return values


def from_lines(lines: bytes) -> dict[str, str]:
    """The headers of an HTTP/1.1 request, from the lines below its first."""
    fields = (line.partition(b":") for line in lines.splitlines() if line)
    return fold_headers((name, value.strip()) for name, _, value in fields)


def host_and_port(host: str, port: int | None, scheme: str = "") -> str:
    """As in a `Host` header or a URL. The default port of `scheme` is left out."""
    host = f"[{host}]" if ":" in host else host
    return host if not port or (scheme, port) in (("http", 80), ("https", 443)) else f"{host}:{port}"


def from_wire(pairs: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    """Latin-1, as in `http.client`, so that any bytes come back the same."""
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs]


def to_wire(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [
        (name.encode("latin-1", "replace"), value.encode("latin-1", "replace")) for name, value in headers
    ]
