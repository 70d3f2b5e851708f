"""urllib.request. The patch is on `do_open`, below redirects, authentication and error handling."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any
from urllib.error import URLError

from cuemark.clients import flow, http_client
from cuemark.clients.ownership import ownership
from cuemark.patching import Patches
from cuemark.session.record.recorder import Recorder, noting_connect_timeout
from cuemark.session.replay.player import Broken, Player
from cuemark.wire.messages import Ending, Request, fold_headers


def _is_connect_timeout(error: Exception) -> bool:
    return isinstance(error, URLError) and isinstance(error.reason, TimeoutError)


class _UrllibExchange(flow.Exchange[Any]):
    def __init__(self, send: Callable[[], Any], req: Any) -> None:
        self._send, self._req = send, req
        self.is_unread = http_client.is_streamed(req.data)
        body = b"" if self.is_unread else http_client.body_bytes(req.data, "latin-1")
        self.request = Request(req.get_method(), req.full_url, fold_headers(req.header_items()), body)

    def ending(self, error: BaseException) -> Ending:
        return "unreachable" if isinstance(error, URLError) else http_client.classify(error)

    def read(self) -> bytes:
        # The public setter would drop Content-Length.
        self._req._data = body = http_client.body_bytes(self._req.data, "latin-1")
        return body

    def send(self) -> Any:
        return self._send()

    def record(self, recorder: Recorder) -> Any:
        with noting_connect_timeout(recorder, _is_connect_timeout):
            live = self.send()
        live.msg = live.headers  # urllib has put the reason there
        return self._as_urllibs(http_client.recorded(live, recorder, self.request.method))

    def drain(self, response: Any) -> None:
        response.read()

    def play(self, player: Player) -> Any:
        __tracebackhide__ = True
        timeout = http_client.timeout_s(self._req.timeout)
        try:
            return self._as_urllibs(http_client.replayed(player, self.request.method, timeout))
        except Broken as broken:
            error = http_client.os_error(broken)
            raise (URLError(error) if broken.ending == "unreachable" else error) from None

    def _as_urllibs(self, response: Any) -> Any:
        response.url, response.msg = self._req.get_full_url(), response.reason
        return response


def _do_open(original: Any, handler: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if owner := ownership.owner():
        return flow.run(owner, _UrllibExchange(partial(original, *args, **kwargs), args[1]))
    return original(*args, **kwargs)


def install(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.AbstractHTTPHandler, "do_open", _do_open)
