"""urllib3, and so requests and botocore.

The seam is the private `_make_request`, the only one below retries and redirects that all three
share. Tested with urllib3 2.8.
"""

from __future__ import annotations

import http.client
from typing import Any

from cuemark.engine.player import Broken, Playback
from cuemark.engine.recorder import Recorder
from cuemark.intercept import active, http_client
from cuemark.wire.messages import Ending, Request, fold_headers


def _url(pool: Any, target: str) -> str:
    if not target.startswith("/"):  # a plain HTTP proxy is sent the whole URL
        return target
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    port = "" if pool.port in (None, {"http": 80, "https": 443}[pool.scheme]) else f":{pool.port}"
    return f"{pool.scheme}://{host}{port}{target}"


def install(urllib3: Any) -> None:
    errors = urllib3.exceptions
    make_request = urllib3.HTTPConnectionPool._make_request
    prepare_proxy = urllib3.HTTPSConnectionPool._prepare_proxy

    def classify(error: BaseException) -> Ending:
        if isinstance(error, errors.ConnectTimeoutError | errors.ProxyError | errors.SSLError):
            return "unreachable"
        return "timeout" if isinstance(error, errors.ReadTimeoutError) else http_client.classify(error)

    def wrapped(
        pool: Any, inner: http.client.HTTPResponse, method: str, url: str, given: dict[str, Any]
    ) -> Any:
        response = urllib3.HTTPResponse(
            body=inner,
            headers=urllib3.HTTPHeaderDict(inner.getheaders()),
            status=inner.status,
            version=inner.version,
            version_string="HTTP/1.1",
            reason=inner.reason,
            original_response=inner,
            request_method=method,
            request_url=url,
            retries=given.get("retries"),
            **{
                name: given.get(name, True)
                for name in ("preload_content", "decode_content", "enforce_content_length")
            },
        )
        response._connection, response._pool = given.get("response_conn"), pool
        return response

    def send(
        pool: Any, conn: Any, method: str, url: str, given: dict[str, Any], recorder: Recorder | None
    ) -> Any:
        with active.going_live(recorder, classify):
            if vars(conn).pop("cuemark_tunnel_pending", False):
                prepare_proxy(pool, conn)
            return make_request(pool, conn, method, url, **given)

    def replay(pool: Any, conn: Any, method: str, url: str, given: dict[str, Any], playback: Playback) -> Any:
        timeout = pool._get_timeout(given.get("timeout", pool.timeout))
        timeout.start_connect()
        try:
            return wrapped(
                pool, http_client.replayed(playback, method, timeout.read_timeout), method, url, given
            )
        except Broken as broken:
            if broken.ending == "timeout":
                message = f"Read timed out. (read timeout={timeout.read_timeout})"
                raise errors.ReadTimeoutError(pool, url, message) from None
            if broken.ending == "unreachable":
                raise errors.NewConnectionError(conn, str(broken)) from None
            raise http_client.os_error(broken) from None

    def _make_request(pool: Any, conn: Any, method: str, url: str, **given: Any) -> Any:
        __tracebackhide__ = True
        if not (cassette := active.current()):
            return make_request(pool, conn, method, url, **given)
        address, headers = _url(pool, url), fold_headers((given.get("headers") or {}).items())
        decision = None
        is_streamed = http_client.is_streamed(given.get("body"))
        if not (is_streamed and active.has_no_interest(cassette, Request(method, address, headers))):
            body = http_client.body_bytes(given.get("body"), "utf-8")
            if is_streamed:  # without a length, urllib3 sends a file chunked, and a list keeps it so
                given["body"] = [body]
            history = getattr(given.get("retries"), "history", ())
            decision = cassette.decide(Request(method, address, headers, body), is_retry=bool(history))
        if decision is None:
            return send(pool, conn, method, url, given, None)
        if isinstance(decision, Recorder):
            live = send(
                pool, conn, method, url, given | {"preload_content": False, "response_conn": None}, decision
            )
            # The unread wrapper would close the response under the recorder when it is collected.
            inner, live._fp = live._fp, None
            response = http_client.recorded(inner, decision, method)
            if not decision.instead:
                return wrapped(pool, response, method, url, given)
            response.read()
            decision = decision.instead()
        return replay(pool, conn, method, url, given, decision)

    def _prepare_proxy(pool: Any, conn: Any) -> None:
        # The tunnel is dug before `_make_request`, and a replay must not dig it.
        if active.innermost():
            conn.cuemark_tunnel_pending = True
        else:
            vars(conn).pop("cuemark_tunnel_pending", None)
            prepare_proxy(pool, conn)

    urllib3.HTTPConnectionPool._make_request = _make_request
    urllib3.HTTPSConnectionPool._prepare_proxy = _prepare_proxy
