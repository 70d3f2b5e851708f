"""A bridge for a client that blocks on a socket. What it sends is taken in its own thread, where a miss is
raised. Threads of ours write the answers to the other end of a socket pair, and talk to the server.
"""

from __future__ import annotations

import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from cuemark import real_clock, waiting
from cuemark.clients.ownership import ownership
from cuemark.clients.websocket.bridge import Bridge, Due, Opening
from cuemark.wire.protocols.websocket_actions import Actions

Dial = Callable[[], socket.socket]


def _start(function: Callable[[], None]) -> None:
    with ownership.passing():
        run = ownership.own_context().run
        threading.Thread(target=run, args=[function], name="cuemark-socket", daemon=True).start()


class AppSocket(socket.socket):
    bridge: ThreadBridge

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        __tracebackhide__ = True
        with self.bridge.lock:
            self.bridge.from_app(bytes(data))

    def setsockopt(self, *args: Any) -> None:
        """It is no TCP socket."""

    def close(self) -> None:
        with self.bridge.lock:
            self.bridge.app_gone()
        super().close()


class ThreadBridge(Bridge):
    def __init__(self, opening: Opening, first: Actions, dial: Dial, server: socket.socket | None) -> None:
        super().__init__(opening, first)
        self.lock = threading.Condition()
        self._connect, self._server = dial, server
        self._for_server: SimpleQueue[bytes] = SimpleQueue()
        self._due: deque[Due] = deque()
        self._wake_at: float | None = None
        theirs, self._ours = socket.socketpair()
        self.socket = AppSocket(fileno=theirs.detach())
        self.socket.bridge = self
        _start(self._serve_app)
        if server:
            self._dial()

    @classmethod
    def open(cls, opening: Opening, dial: Dial) -> ThreadBridge:
        """Raises the miss, or the error of a server that cannot be reached."""
        __tracebackhide__ = True
        with opening.connecting(first := opening.open()):
            server = dial() if first.dial else None
        return cls(opening, first, dial, server)

    def _dial(self) -> None:
        _start(self._talk_to_server)

    def _talk_to_server(self) -> None:
        try:
            self._server = server = self._server or self._connect()
        except Exception:
            with self.lock:
                return self.from_server(b"")
        _start(self._listen_to_server)
        with suppress(OSError):
            while data := self._for_server.get():
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _listen_to_server(self) -> None:
        assert self._server
        with suppress(OSError):
            while data := self._server.recv(2**16):
                with self.lock:
                    self.from_server(data)
        with self.lock:
            self.from_server(b"")
        self._server.close()

    def _write_server(self, data: bytes) -> None:
        self._for_server.put(data)

    def _write_app(self, data: bytes, delay_s: float, *, is_virtual: bool, is_stall: bool) -> None:
        # `recv(timeout)` would not see a stall that was skipped.
        due = Due.after(delay_s, data, is_virtual=is_virtual and not is_stall)
        self._due.appendleft(due) if delay_s < 0 else self._due.append(due)
        self.lock.notify()

    def _next(self) -> Due:
        with self.lock:
            while True:
                if self._due:
                    _, time, at = self._due[0]
                    if time is not waiting or (left_s := at - real_clock.now()) <= 0:
                        return self._due.popleft()
                    self.lock.wait(left_s)
                elif self._wake_at is None or real_clock.now() < self._wake_at:
                    self.lock.wait(self._wake_at and self._wake_at - real_clock.now())
                else:
                    self._wake_at = None
                    self.wake()

    def _serve_app(self) -> None:
        with self._ours, suppress(OSError):
            while True:
                data, time, at = self._next()
                if time is not waiting:
                    time.pause(at - time.now())
                if not data:
                    return
                self._ours.sendall(data)

    def _hurry(self) -> None:
        if any(at for _, _, at in self._due):
            self._due.clear()

    def _wake_in(self, seconds: float | None) -> None:
        self._wake_at = None if seconds is None else real_clock.now() + seconds
        if seconds is not None:
            self.lock.notify()
