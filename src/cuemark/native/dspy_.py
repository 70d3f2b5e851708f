"""DSPy's cache, which would keep a call from the cassette. Its HTTP goes through `connections`."""

from __future__ import annotations

from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from cuemark.engine.session import Session
from cuemark.intercept import ownership
from cuemark.native import connections
from cuemark.patching import Patches

_caches: WeakKeyDictionary[Session, Any] = WeakKeyDictionary()


def install_cache(module: ModuleType, patches: Patches) -> None:
    """Each cassette gets an empty one in memory, so that a test makes the same calls on every run."""

    def use(original: Any, cache: Any, args: Any, kwargs: Any) -> Any:
        decider = ownership.cassette()
        if not decider or not (cache.enable_disk_cache or cache.enable_memory_cache):
            return original(*args, **kwargs)
        if not isinstance(decider, Session):  # a child process may serve several cassettes
            return None
        if decider not in _caches:
            _caches[decider] = module.Cache(False, True, None)
        if cache is _caches[decider]:
            return original(*args, **kwargs)
        return getattr(_caches[decider], original.__name__)(*args, **kwargs)

    patches.wrap(module.Cache, "get", use)
    patches.wrap(module.Cache, "put", use)


def _stream(stream: Any, transport: object, args: Any, kwargs: Any) -> Any:
    request = args[0] if args else kwargs["request"]
    with connections.about_to_send(request.method, request.url):
        return stream(*args, **kwargs)


async def _stream_async(stream: Any, transport: object, args: Any, kwargs: Any) -> Any:
    with connections.about_to_send(args[0].method, args[0].url):
        return await stream(*args, **kwargs)


def install_sync(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.StdlibTransport, "stream", _stream)


def install_async(module: ModuleType, patches: Patches) -> None:
    """The public `stream` returns before it connects. Tested with DSPy 3.5."""
    patches.wrap(module.StdlibAsyncTransport, "_do_stream", _stream_async)
