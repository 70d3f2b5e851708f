"""The forward proxy's port. One serves the whole process, and loads the rest for its first client.

Every cassette names it, and few are ever called on it. So until the first client comes, it is watched by
a thread that `threading` does not list and that is gone during a fork, through sockets that pytest-socket
does not block.
"""

from __future__ import annotations

import _socket
import _thread
import atexit
import os
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from cuemark.clock import real
from cuemark.engine import own_servers
from cuemark.intercept import ownership
from cuemark.patching import Patches

_EXIT_S = 0.002  # a thread still counts for a moment after its last line
on_first_client: list[Callable[[], None]] = []


def listen() -> _socket.socket:
    listener = _socket.socket()
    atexit.register(listener.close)
    listener.settimeout(None)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.bind(("127.0.0.1", 0))
    listener.listen(1024)
    return listener


class _Listener:
    def __init__(self) -> None:
        self._socket = listen()
        self.port: int = self._socket.getsockname()[1]
        self._wakeup = _socket.socket(type=socket.SOCK_DGRAM)  # tells the thread to leave
        atexit.register(self._wakeup.close)
        self._wakeup.bind(("127.0.0.1", 0))
        self._watching = threading.Lock()
        self._is_serving = False
        self.watch()

    def watch(self) -> None:
        if not self._is_serving and self._watching.acquire(blocking=False):
            _thread.start_new_thread(self._wait, ())

    def _wait(self) -> None:
        try:
            with suppress(OSError, ValueError), selectors.DefaultSelector() as selector:  # closed at exit
                selector.register(self._socket, selectors.EVENT_READ)
                selector.register(self._wakeup, selectors.EVENT_READ)
                if any(key.fileobj is self._wakeup for key, _ in selector.select()):
                    self._wakeup.recv(1)
                else:
                    self._is_serving = True
                    threading.Thread(target=self._serve, name="cuemark-proxy", daemon=True).start()
        finally:
            self._watching.release()

    def stop_watching(self) -> None:
        if self._watching.locked():
            with suppress(OSError):
                self._wakeup.sendto(b".", self._wakeup.getsockname())
                if self._watching.acquire(timeout=1):
                    self._watching.release()
                    real.pause(_EXIT_S)

    def _serve(self) -> None:
        ownership.sending.set(True)  # all that this thread sends has been decided on
        try:
            from cuemark.proxy.entrance import serve_forever

            for callback in on_first_client:
                callback()
            # asyncio turns off Nagle's algorithm only where the protocol is named.
            with socket.socket(proto=socket.IPPROTO_TCP, fileno=_socket.dup(self._socket.fileno())) as ours:
                own_servers.proxies[self.port] = ours
                serve_forever(ours)
        finally:
            self._socket.close()  # or the client would wait for ever


_lock = threading.Lock()
_by_process: dict[int, _Listener] = {}


def port() -> int:
    """Raises `OSError` where nothing may listen."""
    if (process := os.getpid()) not in _by_process:
        with _lock:
            if process not in _by_process:
                _by_process[process] = _Listener()
    return _by_process[process].port


def url(token: str) -> str:
    """The proxy's URL for the client that has this token."""
    return f"http://{token}:x@127.0.0.1:{port()}"


def connect(to: int = 0) -> _socket.socket:
    """To the proxy, or to another port of ours."""
    connection = _socket.socket()
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.connect(("127.0.0.1", to or port()))
    return connection


def _fork(fork: Any, module: None, args: Any, kwargs: Any) -> Any:
    """From 3.12 on, Python warns of a fork in a process that has threads."""
    if not (listener := _by_process.get(process := os.getpid())):
        return fork(*args, **kwargs)
    listener.stop_watching()
    try:
        return fork(*args, **kwargs)
    finally:
        if os.getpid() == process:
            listener.watch()


def install(module: ModuleType, patches: Patches) -> None:
    for name in {"fork", "forkpty"} & vars(module).keys():
        patches.wrap(module, name, _fork)
