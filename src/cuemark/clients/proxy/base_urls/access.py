"""Who may use the proxy.

Any web page can send requests to loopback. It then shows in `Origin`, in `Sec-Fetch-Site` where a
browser sends no origin (as for an image), or in `Host` where its own name was pointed at loopback.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from cuemark.errors import OptionError
from cuemark.wire.messages import Headers, Request
from cuemark.wire.text import one_line

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.I)
_ORIGIN = re.compile(r"([a-z][a-z\d+.-]*)://([\w.-]+|\[[\da-f:]+\])(:\d+)?/?", re.ASCII)


class Access:
    def __init__(self) -> None:
        self.origins: set[str] = set()

    def allow(self, origin: str) -> None:
        match = _ORIGIN.fullmatch(origin.lower())
        if not match:
            raise OptionError(f"{origin!r} is not one origin, such as http://localhost:5173.")
        scheme, host, port = match.groups("")
        is_default = (scheme, port) in (("http", ":80"), ("https", ":443"))
        self.origins.add(f"{scheme}://{host}{'' if is_default else port}")

    def objection(self, headers: Mapping[str, str]) -> str:
        """Why a request with these headers is refused, if it is."""
        host, origin = headers.get("host", ""), headers.get("origin")
        if not _OWN_HOST.fullmatch(host):
            return f"The host {one_line(host)!r} is not this proxy. Use 127.0.0.1 or localhost."
        if origin is None and headers.get("sec-fetch-site", "none") != "none":
            return "A web page sent a request without its origin."
        if origin is not None and origin not in self.origins:
            return (
                f"The origin {one_line(origin)!r} is not allowed. If it is yours, name it in "
                "--allow-origin or cassette_server.allow_origin()."
            )
        return ""


def is_preflight(request: Request) -> bool:
    return request.method == "OPTIONS" and {"origin", "access-control-request-method"} <= set(request.headers)


def cors_headers(request: Request) -> Headers:
    """What lets an allowed page make this request and read its answer."""
    asked = request.headers
    if "origin" not in asked:
        return ()
    granted = {"allow-origin": asked["origin"], "expose-headers": "*"}
    if is_preflight(request):
        granted |= {
            "allow-methods": asked["access-control-request-method"],
            "allow-headers": asked.get("access-control-request-headers", ""),
            "allow-private-network": "true",
            "max-age": "600",
        }
    return [*((f"access-control-{name}", value) for name, value in granted.items()), ("vary", "origin")]
