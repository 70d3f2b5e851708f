"""DSPy's own HTTP transports, and its cache, which would keep a call from the cassette.

The transports are in its private copy of lm15. So are their read timeout, and the step of the async one
that connects. Tested with DSPy 3.5.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from http.client import responses
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from cuemark.clients import flow
from cuemark.clients.ownership import ownership
from cuemark.patching import Patches
from cuemark.session.record.recorder import AsyncReadAhead, ReadAhead, Recorder, noting_connect_timeout
from cuemark.session.replay.player import Broken, Player
from cuemark.session.session import Session
from cuemark.wire import codings
from cuemark.wire.messages import Ending, Request, fold_headers

_ERRORS = {"dropped": "ProtocolError", "timeout": "ReadTimeout", "unreachable": "ConnectError"}
_caches: WeakKeyDictionary[Session, Any] = WeakKeyDictionary()


def install_cache(module: ModuleType, patches: Patches) -> None:
    """Each cassette gets an empty one in memory, so that a test makes the same calls on every run."""

    def use(original: Any, cache: Any, args: Any, kwargs: Any) -> Any:
        owner = ownership.owner()
        if not owner.is_cassette or not (cache.enable_disk_cache or cache.enable_memory_cache):
            return original(*args, **kwargs)
        if not owner.sessions:  # a child process may serve several cassettes
            return None
        if (session := owner.sessions[0]) not in _caches:
            _caches[session] = module.Cache(False, True, None)
        if cache is _caches[session]:
            return original(*args, **kwargs)
        return getattr(_caches[session], original.__name__)(*args, **kwargs)

    patches.wrap(module.Cache, "get", use)
    patches.wrap(module.Cache, "put", use)


class _DspyCall:
    def __init__(self, library: ModuleType, send: Callable[[Any], Any], transport: Any, native: Any) -> None:
        self._library, self._send, self._native = library, send, native
        self._timeout = native.read_timeout or transport._read_timeout
        self.request = Request(native.method, native.url, fold_headers(native.headers), native.body or b"")

    def ending(self, error: BaseException) -> Ending:
        if isinstance(error, self._library.ConnectError):
            return "unreachable"
        if isinstance(error, self._library.ReadTimeout | self._library.WriteTimeout):
            return "timeout"
        return "dropped" if isinstance(error, Exception) else "cancelled"

    def _is_connect_timeout(self, error: Exception) -> bool:
        return isinstance(error, self._library.ConnectTimeout)

    def _error(self, broken: Broken, player: Player) -> Any:
        if broken.ending == "dropped" and not player.response.status:
            return self._library.ReadError(str(broken))
        name = "ConnectTimeout" if broken.is_connect_timeout else _ERRORS[broken.ending]
        return getattr(self._library, name)(str(broken))

    def _live_head(self, live: Any, recorder: Recorder) -> dict[str, Any]:
        recorder.head(live.status, live.headers, decoded=True)
        return {name: getattr(live, name) for name in ("status", "reason", "headers", "http_version")}

    def _replayed_head(self, player: Player) -> dict[str, Any]:
        player.response = codings.decoded(player.response)  # as the transport would have
        status, headers = player.response.status, player.headers(self.request.method)
        reason = responses.get(status, "")
        return {"status": status, "reason": reason, "headers": headers, "http_version": "HTTP/1.1"}


class _DspyExchange(_DspyCall, flow.Exchange[Any]):
    def send(self) -> Any:
        return self._send(self._native)

    def record(self, recorder: Recorder) -> Any:
        with noting_connect_timeout(recorder, self._is_connect_timeout):
            live = self.send()
        head = self._live_head(live, recorder)
        # Nothing leads to its socket, so a reader that is left waiting ends with the next chunk.
        reader = ReadAhead(iter(live), recorder, self.ending, live.close, lambda: False)
        return self._library.TransportResponse(**head, chunks=reader, release=lambda _: reader.close())

    def drain(self, response: Any) -> None:
        response.read()

    def play(self, player: Player) -> Any:
        __tracebackhide__ = True
        try:
            player.wait_for_head(self._timeout)
        except Broken as broken:
            raise self._error(broken, player) from None
        head = self._replayed_head(player)
        return self._library.TransportResponse(**head, chunks=self._chunks(player), release=lambda _: None)

    def _chunks(self, player: Player) -> Iterator[bytes]:
        __tracebackhide__ = True
        try:
            yield from player.chunks(self._timeout)
        except Broken as broken:
            raise self._error(broken, player) from None


async def _release_nothing(is_consumed: bool) -> None: ...


class _AsyncDspyExchange(_DspyCall, flow.AsyncExchange[Any]):
    async def send(self) -> Any:
        return await self._send(self._native)

    async def record(self, recorder: Recorder) -> Any:
        with noting_connect_timeout(recorder, self._is_connect_timeout):
            live = await self.send()
        head = self._live_head(live, recorder)
        reader = AsyncReadAhead(aiter(live), recorder, self.ending)

        async def release(is_consumed: bool) -> None:
            try:
                await reader.aclose()
            finally:
                await live.aclose()

        return self._library.AsyncTransportResponse(**head, chunks=reader, release=release)

    async def drain(self, response: Any) -> None:
        await response.read()

    async def play(self, player: Player) -> Any:
        __tracebackhide__ = True
        try:
            await player.await_head(self._timeout)
        except Broken as broken:
            raise self._error(broken, player) from None
        head, chunks = self._replayed_head(player), self._chunks(player)
        return self._library.AsyncTransportResponse(**head, chunks=chunks, release=_release_nothing)

    async def _chunks(self, player: Player) -> AsyncIterator[bytes]:
        __tracebackhide__ = True
        try:
            async for chunk in player.achunks(self._timeout):
                yield chunk
        except Broken as broken:
            raise self._error(broken, player) from None


def install_transports(library: ModuleType, patches: Patches) -> None:
    def stream(original: Any, transport: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not (owner := ownership.owner()):
            return original(*args, **kwargs)
        request = args[0] if args else kwargs["request"]
        if isinstance(transport, library.StdlibTransport):
            return flow.run(owner, _DspyExchange(library, original, transport, request))
        return flow.run_async(owner, _AsyncDspyExchange(library, original, transport, request))

    patches.wrap(library.StdlibTransport, "stream", stream)
    patches.wrap(library.StdlibAsyncTransport, "_do_stream", stream)
