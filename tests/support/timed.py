"""Cassettes with chosen timings, and a stopwatch that no cassette can move."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import CLOCK_MONOTONIC, clock_gettime
from types import SimpleNamespace

from clients import BY_NAME
from scripted import DONE, chat, delta, sse_reply

import cuemark

STREAMED = chat(stream=True)
FRAMES = [*(delta(word) for word in ("one ", "two ", "thré€ ", "four")), DONE]
real_seconds = partial(clock_gettime, CLOCK_MONOTONIC)


@contextmanager
def stopwatch():
    watch, start = SimpleNamespace(), real_seconds()
    yield watch
    watch.seconds = real_seconds() - start


def rewrite(path, change):
    """Put `change(recording)` in place of each recording."""
    file = cuemark.CassetteFile(path)
    old = file.recordings()
    file.save([change(replace(recording, source=recording.request)) for recording in old], old)


def record_streams(server, path, offsets_s, bodies=(STREAMED,)):
    """Record FRAMES for each body as if they had come at `offsets_s`, and stop the server."""
    server.respond = lambda request: sse_reply(*FRAMES)
    with cuemark.use_cassette(path, record="missing"):
        for body in bodies:
            BY_NAME["httpx2"].send(server.chat_url, body)
    server.stop()
    offsets = [seconds * 1000 for seconds in offsets_s]
    timing = {"offsets_ms": offsets, "head_ms": offsets[0] / 2, "end_ms": offsets[-1]}
    rewrite(path, lambda recording: replace(recording, response=replace(recording.response, **timing)))
