"""Reading a live response beside the app, so that offsets are true however slowly the app reads.

The app gets the chunks as they came, then the library's own error if there was one. The recorder
hears of each chunk before the app does. Once a recording is abandoned, reading ahead stops and the
app reads the connection itself.
"""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator

from cuemark import realtime
from cuemark.session.record.recorder import Recorder
from cuemark.wire.messages import Ending

Classify = Callable[[BaseException], Ending]

_END, _HANDED_OVER = object(), object()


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
        self._arrived = realtime.event()
        self._stopped = realtime.event()
        self._started = self._waiting = False
        self._cancel = realtime.spawn(self._read)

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
            await realtime.background_finished()  # the journal has the answer before the app does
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
            self._arrived, self._waiting = realtime.event(), True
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
            await realtime.background_finished()
