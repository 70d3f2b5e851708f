"""Noting a live response as it arrives. An adapter calls `head`, `feed` for each chunk, then `end`.

A `ReadAhead` does the last two beside the app, so that offsets are true however slowly the app reads. The
app gets the chunks as they came, then the library's own error if there was one. The recorder hears of each
chunk before the app does. Once a recording is abandoned, the app reads the connection itself.
"""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from cuemark import real_clock, waiting
from cuemark.llm.calls import Call
from cuemark.llm.keys.keys import STREAM
from cuemark.matching.config.options import Options
from cuemark.wire import codings, framing
from cuemark.wire.messages import CONNECT_TIMEOUT, Ending, Framing, Response

Classify = Callable[[BaseException], Ending]

_END, _HANDED_OVER = object(), object()
_TOGETHER_MS = 50


@contextmanager
def noting_connect_timeout(recorder: Recorder, is_one: Callable[[Exception], bool]) -> Iterator[None]:
    """Wraps the step that connects. Apps tell a timeout there from a refusal, so a replay must too."""
    try:
        yield
    except Exception as error:
        if is_one(error):
            recorder.trailers([CONNECT_TIMEOUT])
            recorder.end("unreachable")
        raise


class Recorder:
    def __init__(self, call: Call, options: Options, on_end: Callable[[Call], None]) -> None:
        self.call = call
        self.abandoned = ""  # why, if nothing is being kept
        self._options = options
        self._on_end = on_end
        self._lock = threading.RLock()
        self._start = waiting.now()
        self.has_ended = False
        self._status = 0
        self._headers: list[tuple[str, str]] = []
        self._head_ms: float | None = None
        self._decode: codings.Decode = bytes
        self._is_gzip_file = False  # until its first bytes have come
        self._missing: int | None = None  # bytes still to come, where the head says
        self._chunks: list[bytes] = []
        self._arrivals_ms: list[float] = []
        self._size = 0
        self._count_frames_at = options.max_frames

    def _elapsed_ms(self) -> float:
        return round((waiting.now() - self._start) * 1000, 1)

    def head(self, status: int, headers: Iterable[tuple[str, str]], *, decoded: bool = False) -> None:
        """`decoded` says that the library has already undone the content encoding."""
        self._head_ms, self._status = self._elapsed_ms(), status
        self._headers = [(name.lower(), value) for name, value in headers]
        named = dict(self._headers)
        if not decoded:
            coding = codings.of(Response(status, self._headers))
            self._decode = codings.decoder(coding)
            self._is_gzip_file = coding == "gzip" and "content-length" in named
            self._missing = int(length) if (length := named.get("content-length", "")).isdecimal() else None
        if self.call.request.method == "HEAD" or status in (204, 304):
            self._missing = 0
        self.call.response = Response(status, self._headers, ending="cancelled")

    def trailers(self, headers: Iterable[tuple[str, str]]) -> None:
        """Headers that come after the body."""
        self._headers += headers

    def feed(self, data: bytes) -> None:
        with self._lock:
            if self.has_ended or self.abandoned:
                return
            arrival_ms = self._elapsed_ms()
            if self._missing is not None:
                self._missing -= len(data)
            if self._is_gzip_file and (start := codings.gzip_start(data)):
                self._headers.append((codings.GZIP_HEADER, start))
            self._is_gzip_file = False
            try:
                data = self._decode(data)
            except ValueError as error:
                return self._abandon(str(error))
            if data:
                self._chunks.append(data)
                self._arrivals_ms.append(arrival_ms)
                self._size += len(data)
            if reason := self._past_a_limit():
                self._abandon(reason)
            elif 0 < self._count_frames_at < self._size:  # at each doubling, so the work stays linear
                self._count_frames_at = 2 * self._size
                self._frames()

    def _past_a_limit(self, frames: int = 0) -> str:
        options = self._options
        if 0 < options.max_bytes < self._size:
            return f"its response passed max_bytes={options.max_bytes}"
        if 0 < options.max_frames < frames:
            return f"its response passed max_frames={options.max_frames}"
        return ""

    def _abandon(self, reason: str) -> None:
        self.abandoned, self._chunks, self._arrivals_ms = reason, [], []

    def _frames(self) -> tuple[Framing, list[bytes], list[float]]:
        body = b"".join(self._chunks)
        streamed = (self.call.key or "").startswith(STREAM) and self._status < 300
        kind = framing.detect(dict(self._headers).get("content-type", ""), body, streamed=streamed)
        if kind == "raw":
            chunks, offsets_ms = self._chunks, self._arrivals_ms
        else:
            chunks = framing.split(body, kind)
            offsets_ms = framing.arrivals(chunks, self._chunks, self._arrivals_ms)
        if reason := self._past_a_limit(len(chunks)):
            self._abandon(reason)
            return kind, [], []
        return kind, chunks, offsets_ms

    def end(self, ending: Ending) -> None:
        """The first ending counts."""
        with self._lock:
            if self.has_ended:
                return
            self.has_ended = True
            kind, chunks, offsets_ms = self._frames()
            self._chunks = []
            if ending in ("closed", "cancelled") and self._has_all(kind, chunks):
                ending = "complete"
            self.call.response = Response(
                self._status,
                self._headers,
                chunks,
                kind,
                ending,
                offsets_ms or None,
                self._head_ms,
                self._elapsed_ms(),
            )
            self._on_end(self.call)  # under the lock, so that an app that closes now waits for it

    def sender_done(self) -> None:
        """Note when the call's thread ended. Threads whose answers came together may end in either order."""
        call, now = self.call, real_clock.wall()
        moment, end_ms = real_clock.moment(call.recorded_at), call.response.end_ms
        if moment and end_ms is not None and self._elapsed_ms() - end_ms < _TOGETHER_MS:
            done_ms = (now - moment.timestamp()) * 1000 - call.context.delay_ms
            call.context = replace(call.context, done_ms=round(done_ms, 3))

    def _has_all(self, kind: Framing, chunks: list[bytes]) -> bool:
        """Whether the body is whole. SDKs close at the last event, which may be before the stream's end."""
        if self._missing == 0 or not chunks:
            return self._missing == 0
        if kind == "sse" and not chunks[-1].endswith((b"\n\n", b"\r\n\r\n")):
            return False
        event = framing.event(chunks[-1], kind)
        return kind != "array" and self.call.endpoint.api.is_last(
            chunks[-1], event if isinstance(event, dict) else {}
        )


class ReadAhead:
    """`release` frees the connection. `interrupt` wakes a read that is blocked on it."""

    def __init__(
        self,
        source: Iterator[bytes],
        recorder: Recorder,
        classify: Classify,
        release: Callable[[], object],
        interrupt: Callable[[], bool],
    ) -> None:
        self._source, self._recorder, self._classify = source, recorder, classify
        self._release, self._interrupt = release, interrupt
        self._queue: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._reading, self._closed = True, False
        self._direct: Iterator[bytes] | None = None
        self._thread = threading.Thread(target=self._read, name="cuemark-read-ahead", daemon=True)
        self._thread.start()

    def _read(self) -> None:
        last: object = _END
        try:
            for chunk in self._source:
                self._recorder.feed(chunk)
                self._queue.put(chunk)
                if self._closed or self._recorder.abandoned:
                    last = _HANDED_OVER
                    break
            else:
                self._recorder.end("complete")
        except BaseException as error:
            self._recorder.end(self._classify(error))
            last = error
        with self._lock:
            self._reading = False
            if self._closed:
                self._release()
        self._queue.put(last)

    def __iter__(self) -> ReadAhead:
        return self

    def __next__(self) -> bytes:
        if self._direct is None:
            item = self._queue.get()
            if isinstance(item, bytes):
                return item
            self._direct = self._source if item is _HANDED_OVER and not self._closed else iter(())
            if isinstance(item, BaseException):
                raise item
        return next(self._direct)

    def close(self) -> None:
        self._recorder.end("closed")
        with self._lock:
            if self._closed:
                return
            self._closed = True
            if not self._reading:
                self._release()
                return
            woken = self._interrupt()
        if woken and threading.current_thread() is not self._thread:
            self._thread.join(1)  # so that the connection is free when the app asks for the next


class AsyncReadAhead:
    def __init__(self, source: AsyncIterator[bytes], recorder: Recorder, classify: Classify) -> None:
        self._source, self._recorder, self._classify = source, recorder, classify
        self._items: deque[object] = deque()
        self._arrived = waiting.event()
        self._stopped = waiting.event()
        self._started = self._waiting = False
        self._cancel = waiting.spawn(self._read)

    def _put(self, item: object) -> None:
        self._items.append(item)
        self._arrived.set()

    async def _read(self) -> None:
        self._started = True
        try:
            async for chunk in self._source:
                self._recorder.feed(chunk)
                self._put(chunk)
                if self._recorder.abandoned:
                    return self._put(_HANDED_OVER)
            self._recorder.end("complete")
            await waiting.background_finished()  # the journal has the answer before the app does
        except Exception as error:
            self._recorder.end(self._classify(error))
            self._put(error)
        finally:
            self._put(_END)
            self._stopped.set()

    def __aiter__(self) -> AsyncReadAhead:
        return self

    async def __anext__(self) -> bytes:
        while not self._items:
            self._arrived, self._waiting = waiting.event(), True
            await self._arrived.wait()
            self._waiting = False  # not reached if the app is cancelled while it waits
        if self._items[0] is _HANDED_OVER:
            return await anext(self._source)
        if self._items[0] is _END:
            raise StopAsyncIteration
        item = self._items.popleft()
        if isinstance(item, BaseException):
            raise item
        assert isinstance(item, bytes)
        return item

    def stop(self) -> None:
        self._recorder.end("cancelled" if self._waiting else "closed")
        self._cancel()

    async def aclose(self) -> None:
        self.stop()
        if self._started:
            await self._stopped.wait()
        if self._recorder.call.ending == "complete":
            await waiting.background_finished()
