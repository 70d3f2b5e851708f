"""urllib3, and so requests and botocore.

The patch is on the private `_make_request`, the only method below retries and redirects that all three
share. In urllib3 1 it returns the response of `http.client`, and in 2 its own. Tested with 1.26 and 2.8.
"""

from __future__ import annotations

import http.client
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import urllib3
from urllib3 import exceptions as errors

from cuemark.clients import flow, http_responses
from cuemark.clients.ownership import ownership
from cuemark.patching import Patches
from cuemark.session.record.recorder import Recorder, noting_connect_timeout
from cuemark.session.replay.player import Broken, Player
from cuemark.wire.messages import Ending, Request, fold_headers, host_and_port

_IS_VERSION_1 = hasattr(urllib3.HTTPResponse, "from_httplib")
_TUNNEL = "cuemark_open_tunnel"


def _url(pool: Any, target: str) -> str:
    if not target.startswith("/"):  # a plain HTTP proxy is sent the whole URL
        return target
    return f"{pool.scheme}://{host_and_port(pool.host, pool.port, pool.scheme)}{target}"


class _Urllib3Exchange(flow.Exchange[Any]):
    def __init__(
        self, send: Callable[..., Any], pool: Any, conn: Any, method: str, url: str, **given: Any
    ) -> None:
        self._send, self._given = partial(send, conn, method, url), given
        self._pool, self._conn, self._target = pool, conn, url
        self.is_unread = http_responses.is_streamed(given.get("body"))
        self.is_retry = bool(getattr(given.get("retries"), "history", ()))
        body = b"" if self.is_unread else http_responses.body_bytes(given.get("body"), "utf-8")
        self.request = Request(
            method, _url(pool, url), fold_headers((given.get("headers") or {}).items()), body
        )

    def ending(self, error: BaseException) -> Ending:
        if isinstance(error, errors.ConnectTimeoutError | errors.ProxyError | errors.SSLError):
            return "unreachable"
        return "timeout" if isinstance(error, errors.ReadTimeoutError) else http_responses.classify(error)

    def read(self) -> bytes:
        body = http_responses.body_bytes(self._given["body"], "utf-8")
        self._given["body"] = [body]  # without a length, urllib3 sends a file chunked, and a list keeps it so
        return body

    def send(self, **changes: Any) -> Any:
        vars(self._conn).pop(_TUNNEL, bool)()
        return self._send(**self._given | changes)

    def record(self, recorder: Recorder) -> Any:
        # A refusal is a subclass of this error.
        with noting_connect_timeout(recorder, lambda error: type(error) is errors.ConnectTimeoutError):
            live = self.send() if _IS_VERSION_1 else self.send(preload_content=False, response_conn=None)
        if not _IS_VERSION_1:
            # The unread wrapper would close the response under the recorder when it is collected.
            wrapper = live
            live, wrapper._fp = wrapper._fp, None
        return self._wrapped(http_responses.recorded(live, recorder, self.request.method))

    def drain(self, response: Any) -> None:
        if not _IS_VERSION_1:
            response._connection = None  # the replayed response gives it back to the pool
        response.read()

    def play(self, player: Player) -> Any:
        __tracebackhide__ = True
        timeout = self._pool._get_timeout(self._given.get("timeout", self._pool.timeout))
        timeout.start_connect()
        seconds = http_responses.timeout_s(timeout.read_timeout)
        try:
            return self._wrapped(http_responses.replayed(player, self.request.method, seconds))
        except Broken as broken:
            if broken.ending == "timeout":
                message = f"Read timed out. (read timeout={seconds})"
                raise errors.ReadTimeoutError(self._pool, self._target, message) from None
            if broken.is_connect_timeout:
                raise errors.ConnectTimeoutError(self._conn, str(broken)) from None
            if broken.ending == "unreachable":
                raise errors.NewConnectionError(self._conn, str(broken)) from None
            raise http_responses.os_error(broken) from None

    def _wrapped(self, inner: http.client.HTTPResponse) -> Any:
        if _IS_VERSION_1:
            return inner
        given = self._given
        response = urllib3.HTTPResponse(
            body=inner,
            headers=urllib3.HTTPHeaderDict(inner.getheaders()),
            status=inner.status,
            version=inner.version,
            reason=inner.reason,
            original_response=inner,
            request_method=self.request.method,
            request_url=self._target,
            retries=given.get("retries"),
            preload_content=given.get("preload_content", True),
            decode_content=given.get("decode_content", True),
            enforce_content_length=given.get("enforce_content_length", True),
        )
        response.version_string = "HTTP/1.1"
        response._connection, response._pool = given.get("response_conn"), self._pool
        return response


def _make_request(original: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if owner := ownership.owner():
        return flow.run(owner, _Urllib3Exchange(original, pool, *args, **kwargs))
    return original(*args, **kwargs)


def _prepare_proxy(original: Any, pool: Any, args: Any, kwargs: Any) -> None:
    """The tunnel is opened before `_make_request`, and a replay must not open it."""
    [conn] = args
    vars(conn)[_TUNNEL] = partial(original, conn)
    if not ownership.owner().is_cassette:
        vars(conn).pop(_TUNNEL)()


def install(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.HTTPConnectionPool, "_make_request", _make_request)
    patches.wrap(module.HTTPSConnectionPool, "_prepare_proxy", _prepare_proxy)
