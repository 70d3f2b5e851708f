"""Recordings as a cassette that vcrpy replays."""

from __future__ import annotations

from collections.abc import Iterable
from http.client import responses as reasons
from typing import Any

from cuemark.secrets import markers
from cuemark.wire import codings
from cuemark.wire.messages import Request, Response, grouped
from cuemark.wire.text import as_utf8


def filtered_url(url: str) -> str:
    """Without its scrubbed parameters, as vcrpy's `filter_query_parameters` leaves a URL."""
    base, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not markers.ANY.fullmatch(pair.partition("=")[2]))
    return f"{base}?{kept}" if kept else base


def response_of(response: Response) -> dict[str, Any]:
    """As vcrpy holds a response in memory."""
    body, headers = response.body, grouped(response.headers)
    if codings.of(response):  # the body is decoded
        headers.pop("content-encoding")
        headers.pop(codings.GZIP_HEADER, None)
    headers.setdefault("content-length", [str(len(body))])
    status = {"code": response.status, "message": reasons.get(response.status, "")}
    return {"body": {"string": body}, "headers": headers, "status": status}


def _interaction(request: Request, response: Response) -> dict[str, Any]:
    written = response_of(response)
    if (text := as_utf8(response.body)) is not None:
        written["body"] = {"string": text}
    return {
        "request": {
            "body": as_utf8(request.body) or request.body or None,
            "headers": grouped(request.headers.items()),
            "method": request.method,
            "uri": filtered_url(request.url),
        },
        "response": written,
    }


def render(calls: Iterable[tuple[Request, Response]]) -> bytes:
    import yaml

    document = {"interactions": [_interaction(*call) for call in calls], "version": 1}
    return yaml.dump(document, Dumper=yaml.CSafeDumper, encoding="utf-8", width=100)
