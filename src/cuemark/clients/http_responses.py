"""What the adapters on `http.client` share: its real responses, fed by a player or read for a recorder."""

from __future__ import annotations

import http.client
import io
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from cuemark import portable
from cuemark.session.record.recorder import ReadAhead, Recorder
from cuemark.session.replay.player import Broken, Player
from cuemark.wire.messages import Ending


def is_streamed(body: Any) -> bool:
    return body is not None and not isinstance(body, str | bytes | bytearray | memoryview)


def body_bytes(body: Any, encoding: str) -> bytes:
    """A body in any of the forms that `http.client` takes."""
    if hasattr(body, "read"):
        body = body.read()
    parts = body if is_streamed(body) else [body or b""]
    return b"".join(part.encode(encoding) if isinstance(part, str) else part for part in parts)


def timeout_s(given: object) -> float | None:
    """Anything but a number or None stands for the default."""
    return given if given is None or isinstance(given, int | float) else socket.getdefaulttimeout()


def head_bytes(status: int, headers: Iterable[tuple[str, str]], reason: str = "") -> bytes:
    lines = [f"HTTP/1.1 {status} {reason or http.client.responses.get(status, '')}", *map(": ".join, headers)]
    # A header is one line, whatever a cassette holds.
    text = "".join(line.replace("\r", " ").replace("\n", " ") + "\r\n" for line in lines)
    return text.encode("latin-1", "replace") + b"\r\n"


def os_error(broken: Broken) -> OSError:
    kinds: dict[str, type[OSError]] = {
        "timeout": TimeoutError,
        "unreachable": ConnectionRefusedError,
        "dropped": http.client.RemoteDisconnected,
    }
    return (TimeoutError if broken.is_connect_timeout else kinds[broken.ending])(str(broken))


class FakeSocket(io.RawIOBase):
    """Acts as both a socket and its file."""

    def __init__(self, data: Iterator[bytes], on_close: Callable[[], None] | None = None) -> None:
        self._data, self._on_close = data, on_close
        self._rest = memoryview(b"")

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self, 65536)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._data, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        super().close()
        if self._on_close:
            self._on_close()


def _on_the_wire(head: bytes, chunks: Iterator[bytes], chunked: bool) -> Iterator[bytes]:
    yield head
    try:
        for chunk in chunks:
            if chunk:
                yield b"%x\r\n%s\r\n" % (len(chunk), chunk) if chunked else chunk
    except http.client.IncompleteRead:
        return  # the parser above finds the body cut short, and raises as it would have
    except Broken as broken:
        if broken.ending == "dropped":
            return
        raise os_error(broken) from None
    if chunked:
        yield b"0\r\n\r\n"


def _parsed(wire: FakeSocket, method: str) -> http.client.HTTPResponse:
    response = http.client.HTTPResponse(wire, method=method)  # type: ignore[arg-type]
    response.begin()
    return response


def replay(player: Player, method: str, timeout: float | None) -> Iterator[bytes]:
    """Raises `Broken` if the call fails before its head."""
    player.wait_for_head(timeout)
    headers = player.headers(method)
    chunked = ("transfer-encoding", "chunked") in headers
    return _on_the_wire(head_bytes(player.response.status, headers), player.chunks(timeout), chunked)


def replayed(player: Player, method: str, timeout: float | None) -> http.client.HTTPResponse:
    return _parsed(FakeSocket(replay(player, method, timeout)), method)


def classify(error: BaseException) -> Ending:
    if isinstance(error, TimeoutError):
        return "timeout"
    return "dropped" if isinstance(error, Exception) else "cancelled"


def _arrivals(live: http.client.HTTPResponse) -> Iterator[bytes]:
    while live.length != 0 and (chunk := live.read1(65536)):
        if live.length == 0:
            live.close()  # before the app has the last bytes, and so can ask for the connection again
        yield chunk
    if live.length:
        raise http.client.IncompleteRead(b"", live.length)
    live.close()


def recording(live: http.client.HTTPResponse, recorder: Recorder) -> FakeSocket:
    """The bytes of `live`, which is read ahead for the recorder."""
    # `http.client` has no public way to the socket of a response.
    connection = getattr(getattr(live.fp, "raw", None), "_sock", None)

    def interrupt() -> bool:
        with suppress(OSError, TypeError):  # TLS inside TLS is no socket
            portable.wake_reader(connection)  # type: ignore[arg-type]
            return True
        return False

    recorder.head(live.status, live.getheaders())
    head, chunked = head_bytes(live.status, live.getheaders(), live.reason), bool(live.chunked)
    if live.version == 10:
        head = head.replace(b"HTTP/1.1", b"HTTP/1.0", 1)
    if live.length == 0:
        live.close()
    reader = ReadAhead(
        _arrivals(live), recorder, classify, live.close, lambda: not live.isclosed() and interrupt()
    )
    return FakeSocket(_on_the_wire(head, reader, chunked), reader.close)


def recorded(live: http.client.HTTPResponse, recorder: Recorder, method: str) -> http.client.HTTPResponse:
    return _parsed(recording(live, recorder), method)
