"""The forward proxy's port. One serves the whole process, and loads the rest for its first client.

Every cassette names it, and few are ever called on it. So until the first client comes, it is watched by
a thread that is gone during a fork, through sockets that pytest-socket does not block.
"""

from __future__ import annotations

import _socket
import _thread
import atexit
import os
import selectors
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cuemark import real_clock
from cuemark.clients.ownership import ownership
from cuemark.session.routes import own_servers

_EXIT_S = 0.002  # a thread still counts for a moment after its last line
on_first_client: list[Callable[[], None]] = []


def _native(name: str) -> Any:
    """A function of `_thread`. gevent's makes a greenlet, which stops whenever the test's thread blocks."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(_thread, name)


def start_thread(function: Callable[..., object], *args: object) -> None:
    """A thread that `threading` does not list, and that leaves every signal to the app's threads."""

    def run() -> None:
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ownership.sending.set(True)  # all that it sends has been decided on
        function(*args)

    _native("start_new_thread")(run, ())


def _bound(kind: int) -> _socket.socket:
    bound = _socket.socket(type=kind)
    atexit.register(bound.close)
    if hasattr(os, "register_at_fork"):  # at its exit, a fork may be using the number for a file
        os.register_at_fork(after_in_child=bound.close)
    bound.settimeout(None)
    bound.bind(("127.0.0.1", 0))
    return bound


def listen() -> _socket.socket:
    listener = _bound(socket.SOCK_STREAM)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.listen(1024)
    return listener


class _ProxyListener:
    def __init__(self) -> None:
        self._socket = listen()
        self.port: int = self._socket.getsockname()[1]
        self._wakeup = _bound(socket.SOCK_DGRAM)  # tells the thread to leave
        self._watching = _native("allocate_lock")()
        self._is_serving = False
        self.watch()

    def watch(self) -> None:
        if not self._is_serving and self._watching.acquire(blocking=False):
            start_thread(self._wait)

    def _wait(self) -> None:
        try:
            with suppress(OSError, ValueError), selectors.DefaultSelector() as selector:  # closed at exit
                selector.register(self._socket, selectors.EVENT_READ)
                selector.register(self._wakeup, selectors.EVENT_READ)
                if any(key.fileobj is self._wakeup for key, _ in selector.select()):
                    self._wakeup.recv(1)
                else:
                    self._is_serving = True
                    start_thread(self._serve)
        finally:
            self._watching.release()

    def stop_watching(self) -> None:
        if self._watching.locked():
            with suppress(OSError):
                self._wakeup.sendto(b".", self._wakeup.getsockname())
                if self._watching.acquire(timeout=1):
                    self._watching.release()
                    real_clock.pause(_EXIT_S)

    def _serve(self) -> None:
        try:
            from cuemark.clients.proxy.incoming import serve_forever

            for callback in on_first_client:
                callback()
            # asyncio turns off Nagle's algorithm only where the protocol is named.
            with socket.socket(proto=socket.IPPROTO_TCP, fileno=_socket.dup(self._socket.fileno())) as ours:
                own_servers.proxies[self.port] = ours
                serve_forever(ours)
        finally:
            self._socket.close()  # or the client would wait for ever


_by_process: dict[int, _ProxyListener] = {}


def port() -> int:
    """Raises `OSError` where nothing may listen. If two threads race to be first, one port goes unused."""
    process = os.getpid()
    return (_by_process.get(process) or _by_process.setdefault(process, _ProxyListener())).port


def url(token: str) -> str:
    """The proxy's URL for the client that has this token."""
    return f"http://{token}:x@127.0.0.1:{port()}"


def connect(to: int) -> _socket.socket:
    """To a port of ours."""
    connection = _socket.socket()
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.connect(("127.0.0.1", to))
    return connection


@contextmanager
def unwatched() -> Iterator[None]:
    """For a fork. From 3.12 on, Python warns of one in a process that has threads."""
    if listener := _by_process.get(process := os.getpid()):
        listener.stop_watching()
    try:
        yield
    finally:
        if listener and os.getpid() == process:
            listener.watch()
