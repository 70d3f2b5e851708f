"""The forward proxy's socket. One serves the whole process, and loads the rest for its first client."""

from __future__ import annotations

import os
import selectors
import socket
import threading
from functools import cache

from cuemark.engine import own_servers
from cuemark.errors import OptionError
from cuemark.intercept import ownership

_lock = threading.Lock()


def listen(port: int = 0) -> socket.socket:
    """A socket on loopback, calls to which are never recorded."""
    if not 0 <= port <= 65535:
        raise OptionError(f"Cannot listen on port {port}: a port is from 0 to 65535.")
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        raise OptionError(f"Cannot listen on port {port}: {error}") from None
    # asyncio turns off Nagle's algorithm, which would hold frames back, only where the protocol is named.
    listener = socket.socket(proto=socket.IPPROTO_TCP, fileno=listener.detach())
    own_servers.proxies[listener.getsockname()[1]] = listener
    return listener


def _run(listener: socket.socket) -> None:
    ownership.sending.set(True)  # all that this thread sends has been decided on
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        selector.select()
    from cuemark.proxy.entrance import serve_forever

    serve_forever(listener)


@cache
def _started(process: int) -> int:
    with ownership.being(None):
        listener = listen()
        threading.Thread(target=_run, args=[listener], name="cuemark-proxy", daemon=True).start()
    number: int = listener.getsockname()[1]
    return number


def port() -> int:
    """Where the proxy listens, on 127.0.0.1."""
    with _lock:
        return _started(os.getpid())
