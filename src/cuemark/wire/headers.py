"""Which headers a recording keeps."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from cuemark.wire.messages import Headers

_TRANSPORT = frozenset({"content-length", "content-encoding", "transfer-encoding", "connection"})
_NOISE = re.compile(
    r"date|server|via|vary|age|expires|pragma|cache-control|keep-alive|alt-svc|nel|p3p|report-to|set-cookie2?"
    r"|(cf|access-control|cross-origin|x-envoy|x-amz-cf|x-kong|x-b3|x-vercel|x-fastly|azureml)-.*"
    r"|.*(rate-?limit|request-?id|correlation-id|trace|-timing|processing-ms|-policy|-region).*"
    r"|.*(organization|project|workspace|account)(-id)?|.*-(time|duration|latency)(-ms)?"
    r"|strict-transport-security|x-(content-type-options|frame-options|xss-protection|robots-tag)"
    r"|x-(powered-by|served-by|cache|cache-hits|accel-buffering|openai-proxy-wasm|guploader-uploadid)"
    r"|openai-version"
)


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


def without_noise(headers: Headers, method: str, keep: Collection[str] = ()) -> list[tuple[str, str]]:
    """The response headers worth storing. Length and encoding are worked out again on replay."""
    return [
        (name, value)
        for name, value in headers
        if (name not in _TRANSPORT and (name in keep or not _NOISE.fullmatch(name)))
        or (name == "content-length" and method == "HEAD")
    ]
