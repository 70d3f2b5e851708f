"""Recordings as a cassette that vcrpy replays."""

from __future__ import annotations

from collections.abc import Iterable
from http.client import responses as reasons
from typing import Any

import yaml

from cuemark.masking.secrets import REDACTED
from cuemark.wire.messages import Headers, Request, Response


def _body(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _headers(pairs: Headers) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return grouped


def _url(url: str) -> str:
    """Without its scrubbed parameters, as vcrpy's `filter_query_parameters` leaves a URL."""
    base, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not pair.endswith(f"={REDACTED}"))
    return f"{base}?{kept}" if kept else base


def _interaction(request: Request, response: Response) -> dict[str, Any]:
    body, headers = response.body, _headers(response.headers)
    headers.setdefault("content-length", [str(len(body))])
    return {
        "request": {
            "body": _body(request.body) or None,
            "headers": _headers(list(request.headers.items())),
            "method": request.method,
            "uri": _url(request.url),
        },
        "response": {
            "body": {"string": _body(body)},
            "headers": headers,
            "status": {"code": response.status, "message": reasons.get(response.status, "")},
        },
    }


def render(calls: Iterable[tuple[Request, Response]]) -> bytes:
    document = {"interactions": [_interaction(*call) for call in calls], "version": 1}
    return yaml.dump(document, Dumper=yaml.CSafeDumper, encoding="utf-8", width=100)
