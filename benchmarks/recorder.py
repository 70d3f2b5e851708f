"""Recording, replay, misses and each HTTP library, at usual and ten times usual size.

Run: python benchmarks/recorder.py. Times are whole, the client's own work included.
"""

import asyncio
import tempfile
import tracemalloc
import urllib.request
from contextlib import nullcontext, suppress
from pathlib import Path

import aiohttp
import httpx
import httpx2
import requests
import traffic
from peers import HEADERS, play, timed

import cuemark
from cuemark.storage import parsed

SIZES = {
    "Agent, {} turns": (traffic.agent, 40, 400),
    "{:,} calls": (traffic.calls, 300, 3000),
    "Stream, {:,} frames": (traffic.long_stream, 3000, 30_000),
    "Image, {} MB": (traffic.image, 2, 20),
}


def peak_mb(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def one_size(name, work, path, client):
    def live(mode=None):
        with traffic.serving(work) as url:

            def run():
                with cuemark.use_cassette(path, record=mode) if mode else nullcontext():
                    play(client, url, work)

            path.unlink(missing_ok=True)
            return timed(run), url

    def replay():
        parsed.forget()
        with cuemark.use_cassette(path):
            play(client, url, work)

    def miss():
        parsed.forget()
        with suppress(cuemark.CassetteMiss), cuemark.use_cassette(path):
            client.post(url, content=work[-1][0].replace(b'"user"', b'"usar"', 1), headers=HEADERS)

    without = min(live()[0] for _ in range(3))
    recording, url = min(live("all") for _ in range(3))
    times = [recording - without, *(min(timed(function) for _ in range(3)) for function in (replay, miss))]
    size = sum(len(body) + sum(map(len, frames)) for body, frames in work) / 1e6
    cells = [f"{size:.1f} MB", *(f"{ms:,.0f} ms" for ms in times), f"{peak_mb(replay):.1f} MB"]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def with_httpx(module):
    def run(url, work):
        with module.Client() as client:
            play(client, url, work)

    return run


def with_httpx_async(url, work):
    async def run():
        async with httpx2.AsyncClient() as client:
            for body, _ in work:
                await client.post(url, content=body, headers=HEADERS)

    asyncio.run(run())


def with_aiohttp(url, work):
    async def run():
        async with aiohttp.ClientSession() as session:
            for body, _ in work:
                async with session.post(url, data=body, headers=HEADERS) as response:
                    await response.read()

    asyncio.run(run())


def with_requests(url, work):
    with requests.Session() as session:
        for body, _ in work:
            session.post(url, data=body, headers=HEADERS)


def with_urllib(url, work):
    for body, _ in work:
        with urllib.request.urlopen(urllib.request.Request(url, body, HEADERS)) as response:
            response.read()


LIBRARIES = {
    "httpx": with_httpx(httpx),
    "httpx2": with_httpx(httpx2),
    "httpx2, async": with_httpx_async,
    "aiohttp": with_aiohttp,
    "requests": with_requests,
    "urllib": with_urllib,
}


def one_library(run, work, path):
    def within(**options):
        parsed.forget()
        with cuemark.use_cassette(path, **options):
            run(url, work)

    with traffic.serving(work) as url:
        within(record="all")
    return min(timed(within) for _ in range(5))


def main(path):
    print("| Work | Bytes handled | Recording adds | Replay | Explaining a miss | Replay's peak memory |")
    print("|---|---|---|---|---|---|")
    with httpx2.Client() as client:
        for name, (make, *sizes) in SIZES.items():
            for size in sizes:
                one_size(name.format(size), make(size), path, client)
    works = {
        "300 calls": traffic.calls(300),
        "40 turns": traffic.agent(40),
        "3,000 frames": traffic.long_stream(3000),
    }
    print(f"\n| Replay through | {' | '.join(works)} |\n|---|---|---|---|")
    for name, run in LIBRARIES.items():
        print(
            f"| {name} |",
            " | ".join(f"{one_library(run, work, path):.0f} ms" for work in works.values()),
            "|",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "cassette.json"))
