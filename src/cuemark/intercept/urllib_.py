"""urllib.request. The seam is `do_open`, below redirects, authentication and error handling."""

from __future__ import annotations

import socket
from typing import Any
from urllib.error import URLError

from cuemark.engine.player import Broken
from cuemark.engine.recorder import Recorder
from cuemark.intercept import active, http_client
from cuemark.wire.messages import Ending, Request, fold_headers


def _classify(error: BaseException) -> Ending:
    return "unreachable" if isinstance(error, URLError) else http_client.classify(error)


def install(module: Any) -> None:
    original = module.AbstractHTTPHandler.do_open

    def do_open(handler: Any, http_class: Any, req: Any, **arguments: Any) -> Any:
        __tracebackhide__ = True

        def send(recorder: Recorder | None) -> Any:
            with active.going_live(recorder, _classify):
                return original(handler, http_class, req, **arguments)

        if not (cassette := active.current()):
            return original(handler, http_class, req, **arguments)
        method, headers = req.get_method(), fold_headers(req.header_items())
        is_streamed = http_client.is_streamed(req.data)
        if is_streamed and active.has_no_interest(cassette, Request(method, req.full_url, headers)):
            return send(None)
        body = http_client.body_bytes(req.data, "latin-1")
        if is_streamed:
            req._data = body  # the public setter would drop Content-Length
        decision = cassette.decide(Request(method, req.full_url, headers, body))
        if decision is None:
            return send(None)
        if isinstance(decision, Recorder):
            live = send(decision)
            live.msg = live.headers  # urllib has put the reason there
            response = http_client.recorded(live, decision, method)
            if decision.instead:
                response.read()
                decision = decision.instead()
        if not isinstance(decision, Recorder):
            is_given = req.timeout is None or isinstance(req.timeout, int | float)
            try:
                response = http_client.replayed(
                    decision, method, req.timeout if is_given else socket.getdefaulttimeout()
                )
            except Broken as broken:
                error = http_client.os_error(broken)
                raise (URLError(error) if broken.ending == "unreachable" else error) from None
        response.url, response.msg = req.get_full_url(), response.reason  # type: ignore[assignment]
        return response

    module.AbstractHTTPHandler.do_open = do_open
