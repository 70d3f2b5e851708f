"""Making a recorded response what the server would send now: its echoes, expiry dates and encoding."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from functools import partial

from cuemark import real_clock
from cuemark.llm.answers.response_headers import ECHO
from cuemark.matching.query import Found
from cuemark.wire import codings
from cuemark.wire.messages import Headers, Request, Response
from cuemark.wire.patterns import lazy

_ECHOED = lazy(re.escape(ECHO) + r"([^}]+)}}")
_EXPIRES = lazy(r"(;\s*expires=)([^;]+)", re.I)
_AFFECTED = frozenset({"set-cookie", "date", "content-encoding"})
_OPTIONAL_CODINGS = ("br", "zstd")


def _later(date: str, seconds: float) -> str:
    from email.utils import formatdate

    moment = _seconds(date)
    return date if moment is None else formatdate(moment + seconds, usegmt=True)


def _seconds(date: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    parts = parsedate_tz(date)
    return mktime_tz(parts) if parts and 1970 <= parts[0] < 9000 else None


def _unexpired(then: float, now: float, match: re.Match[str]) -> str:
    """A cookie with less than half of its life left gets all of it back. One that deletes stays so."""
    expiry = _seconds(match[2])
    if expiry is None or expiry <= then or now - then < (expiry - then) / 2:
        return match[0]
    return match[1] + _later(match[2], now - then)


def _dated_now(response: Response, then: float) -> Headers:
    now = time.time()  # the app's clock, which its cookie jar and its HTTP cache read
    is_cacheable = re.search(r"max-age=[1-9]", response.header("cache-control")) or response.header("expires")

    def dated(name: str, value: str) -> str:
        if name == "set-cookie":
            return _EXPIRES.sub(partial(_unexpired, then, now), value)
        is_stale = is_cacheable and name in ("date", "expires") and now >= then + 1
        return _later(value, now - then) if is_stale else value

    return [(name, dated(name, value)) for name, value in response.headers]


def _without_encoding(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name not in ("content-encoding", codings.GZIP_HEADER)]


def refreshed(found: Found, request: Request) -> Response:
    """The answer that was found, with headers that suit this request, this moment and its own body."""
    response, recorded, sent = found.response, found.recording.response, request.headers
    if response.chunks is not recorded.chunks:  # volatile values were replaced in it
        from cuemark.wire import checksums

        response = replace(
            response, headers=checksums.refitted(response.headers, recorded.body, response.body)
        )
    for name, value in response.headers:
        if name in _AFFECTED or ECHO in value:
            break
    else:
        return response
    moment = real_clock.moment(found.recording.recorded_at)
    headers = _dated_now(response, moment.timestamp()) if moment else response.headers
    # Another machine may lack the package, and then its client does not ask for the coding.
    coding, accepted = codings.of(response), sent.get("accept-encoding", "")
    is_negotiated = coding in _OPTIONAL_CODINGS and any(
        name == "vary" and "accept-encoding" in value.lower() for name, value in headers
    )
    if is_negotiated and coding not in accepted:
        headers = _without_encoding(headers)
    echoed = [
        (name, _ECHOED.sub(lambda match: sent[match[1]], value))
        for name, value in headers
        if sent.keys() >= set(_ECHOED.findall(value))
    ]
    return replace(response, headers=echoed)


def encoded(response: Response) -> Response:
    """`response` with its body in the encoding that its headers name."""
    for name, _ in response.headers:
        if name == "content-encoding":
            break
    else:
        return response
    from cuemark.wire import checksums

    try:
        chunks = codings.encoded(response)
    except ValueError:
        return replace(response, headers=_without_encoding(response.headers))
    headers = [header for header in response.headers if header[0] != codings.GZIP_HEADER]
    return replace(
        response, headers=checksums.refitted(headers, response.body, b"".join(chunks)), chunks=chunks
    )
