"""Paced accuracy, and the cost of virtual time, the recorded clock and `volatile`.

python benchmarks/time_control.py
"""

import asyncio
import compileall
import json
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path

import aiohttp
import anyio
import httpx2
import requests

import cuemark

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from scripted import DONE, Server, chat, completion, delta, json_reply, sse_reply

STREAMED = chat(stream=True)
real_seconds = partial(time.clock_gettime, time.CLOCK_MONOTONIC)  # no cassette moves this one

FIRST_STALL = """
import sys, time, anthropic, openai, cuemark
completions = openai.OpenAI(base_url=sys.argv[2], api_key="unused", timeout=30).chat.completions
start = time.perf_counter()
with cuemark.use_cassette(sys.argv[1]) as cassette:
    cassette.inject(cuemark.faults.stall(60, after=2))
    try:
        list(completions.create(model="m", messages=[{"role": "user", "content": "Hi"}], stream=True))
    except openai.APITimeoutError:
        pass
    assert time.perf_counter() - start > 30
print(time.perf_counter() - start)
"""


def row(label, figure):
    print(f"{label:<66}{figure}", flush=True)


def median_ms(work, repeats):
    times = []
    for _ in range(repeats):
        start = real_seconds()
        work()
        times.append(real_seconds() - start)
    return statistics.median(times) * 1000


def timed_stream(path, server, http, frames, seconds):
    """Record a stream, and spread its frames over `seconds`. Returns their offsets in seconds."""
    server.reply(sse_reply(*(delta(f"word {n} ") for n in range(frames - 1)), DONE))
    with cuemark.use_cassette(path, record="all"):
        http.post(server.chat_url, json=STREAMED)
    offsets = [round(seconds * 1000 * (n + 1) / frames, 1) for n in range(frames)]
    file = cuemark.CassetteFile(path)
    [old] = file.recordings()
    response = replace(old.response, offsets_ms=offsets, head_ms=offsets[0], end_ms=offsets[-1])
    file.save([replace(old, response=response)], [old])
    return [offset / 1000 for offset in offsets]


def on_httpx(url):
    with httpx2.Client() as http:
        start = real_seconds()
        with http.stream("POST", url, json=STREAMED) as response:
            return [real_seconds() - start for _ in response.iter_bytes()]


def on_requests(url):
    with requests.Session() as session:
        session.trust_env = False  # or it looks for proxies between our start and the request's
        start = real_seconds()
        response = session.post(url, json=STREAMED, stream=True)
        return [real_seconds() - start for _ in response.iter_content(None)]


async def on_async_httpx(url):
    async with httpx2.AsyncClient() as http:
        start = real_seconds()
        async with http.stream("POST", url, json=STREAMED) as response:
            return [real_seconds() - start async for _ in response.aiter_bytes()]


async def on_aiohttp(url):
    async with aiohttp.ClientSession() as session:
        start = real_seconds()
        async with session.post(url, json=STREAMED) as response:
            return [real_seconds() - start async for _ in response.content.iter_any()]


READERS = {
    "httpx2": on_httpx,
    "requests": on_requests,
    "httpx2 on asyncio": lambda url: asyncio.run(on_async_httpx(url)),
    "httpx2 on trio": partial(anyio.run, on_async_httpx, backend="trio"),
    "aiohttp": lambda url: asyncio.run(on_aiohttp(url)),
}


def replayed(path, read, url, **options):
    with cuemark.use_cassette(path, **options):
        return read(url)


def paced(path, server, http):
    offsets = timed_stream(path, server, http, 200, 2)
    for name, read in READERS.items():
        replayed(path, read, server.chat_url)
        arrivals = replayed(path, read, server.chat_url, replay="paced")
        errors = sorted(abs(at - due) * 1000 for at, due in zip(arrivals, offsets, strict=True))
        row(
            f"paced, 200 frames over 2 s, {name}: error", f"p50 {errors[99]:.2f} ms, p95 {errors[189]:.2f} ms"
        )


def virtual(path, server, http):
    for frames in (60, 3000, 30_000):
        timed_stream(path, server, http, frames, 60)
        for name in ("httpx2", "httpx2 on asyncio", "httpx2 on trio"):
            run = partial(replayed, path, READERS[name], server.chat_url)
            burst, skipped = (median_ms(partial(run, replay=mode), 3) for mode in ("burst", "virtual"))
            row(f"60 s in {frames} frames, {name}", f"virtual {skipped:.1f} ms, burst {burst:.1f} ms")


def small_call(path, server, http):
    server.reply(json_reply(completion("Paris")))
    run = partial(replayed, path, partial(http.post, json=chat()), server.chat_url)
    run(record="all")
    for options in ({}, {"replay": "virtual"}, {"clock": "recorded"}, {"volatile": ["uuid", "datetime"]}):
        row(
            f"one small call with its cassette, {options or 'defaults'}",
            f"{median_ms(partial(run, **options), 200):.2f} ms",
        )


def first_stall(path, server, http):
    timed_stream(path, server, http, 60, 1)
    compileall.compile_dir(Path(cuemark.__file__).parent, quiet=1)  # as an installed package is
    command = [sys.executable, "-c", FIRST_STALL, str(path), f"{server.url}/v1"]
    seconds = [float(subprocess.check_output(command)) for _ in range(5)]
    row(
        "60 s stall through the OpenAI SDK, first cassette of a process",
        f"{statistics.median(seconds) * 1000:.0f} ms",
    )


def agent_bodies(turns, case):
    tools = [
        {"type": "function", "function": {"name": f"tool_{n}", "description": "Looks. " * 30}}
        for n in range(12)
    ]
    messages = [{"role": "system", "content": f"Case {case}, opened {time.ctime()}."}]
    for turn in range(turns):
        log = f"2026-03-04 12:00:{turn % 60:02} worker {turn} is ready for the next request\n" * 35
        messages += [{"role": "assistant", "content": f"Step {turn}"}, {"role": "user", "content": log}]
        yield json.dumps({"model": "m", "tools": tools, "messages": messages}).encode()


def agent(path, server, http):
    def run(bodies, **options):
        with cuemark.use_cassette(path, **options):
            for body in bodies:
                http.post(server.chat_url, content=body, headers={"content-type": "application/json"})

    for turns in (40, 400):
        case = uuid.uuid4()
        server.respond = lambda request, case=case: json_reply(completion(f"Case {case} goes on."))
        recorded, changed = (list(agent_bodies(turns, each)) for each in (case, uuid.uuid4()))
        run(recorded, record="all")
        server.requests.clear()
        repeats = 5 if turns < 100 else 1
        plain = median_ms(partial(run, recorded), repeats)
        masked = median_ms(partial(run, changed, volatile=["uuid", "datetime"]), repeats)
        megabytes = sum(map(len, recorded)) / 1e6
        row(
            f"{turns}-turn agent, {megabytes:.0f} MB sent",
            f"volatile {masked:.0f} ms, without {plain:.0f} ms",
        )


def main():
    parts = [paced, virtual, small_call, first_stall, agent]
    with tempfile.TemporaryDirectory() as folder, Server() as server, httpx2.Client() as http:
        for part in parts:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(folder, f"{part.__name__}.json"), server, http)


if __name__ == "__main__":
    main()
