"""Recordings as a cassette that vcrpy replays."""

from __future__ import annotations

from collections.abc import Iterable
from http.client import responses as reasons
from typing import Any

import yaml

from cuemark.masking import markers
from cuemark.wire import codings
from cuemark.wire.headers import grouped
from cuemark.wire.messages import Request, Response
from cuemark.wire.text import as_utf8


def _url(url: str) -> str:
    """Without its scrubbed parameters, as vcrpy's `filter_query_parameters` leaves a URL."""
    base, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not markers.ANY.fullmatch(pair.partition("=")[2]))
    return f"{base}?{kept}" if kept else base


def _interaction(request: Request, response: Response) -> dict[str, Any]:
    body, headers = response.body, grouped(response.headers)
    if codings.of(response):  # the body is decoded
        headers.pop("content-encoding")
        headers.pop(codings.GZIP_HEADER, None)
    headers.setdefault("content-length", [str(len(body))])
    return {
        "request": {
            "body": as_utf8(request.body) or request.body or None,
            "headers": grouped(request.headers.items()),
            "method": request.method,
            "uri": _url(request.url),
        },
        "response": {
            "body": {"string": body if (text := as_utf8(body)) is None else text},
            "headers": headers,
            "status": {"code": response.status, "message": reasons.get(response.status, "")},
        },
    }


def render(calls: Iterable[tuple[Request, Response]]) -> bytes:
    document = {"interactions": [_interaction(*call) for call in calls], "version": 1}
    return yaml.dump(document, Dumper=yaml.CSafeDumper, encoding="utf-8", width=100)
