"""The proxy's overhead and pacing, and the time to write and to open a report.

python benchmarks/proxy_and_report.py [proxy] [report]

The report's part needs Playwright, and `chromium` on PATH.
"""

import http.client
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from time import perf_counter
from urllib.parse import urlsplit

import httpx2
import traffic

import cuemark

CUEMARK = [sys.executable, "-m", "cuemark"]
PATH = "/chat/completions"


@contextmanager
def proxy(cassette, upstream, *flags):
    command = [
        *CUEMARK,
        "serve",
        cassette,
        "--json",
        f"--upstream=openai={upstream.removesuffix(PATH)}",
        *flags,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield f"{json.loads(process.stdout.readline())['url']}/openai{PATH}"
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0


@contextmanager
def connected(url):
    """A function that sends a body on one kept connection, and gives the response."""
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.connect()

        def post(body):
            connection.request("POST", parts.path, body, {"content-type": "application/json"})
            return connection.getresponse()

        yield post


def median_ms(url, work):
    times = []
    with connected(url) as post:
        for body, frames in work:
            start = perf_counter()
            answer = post(body).read()
            times.append(perf_counter() - start)
            assert answer == b"".join(frames)
    return statistics.median(times) * 1000


def overhead(folder):
    print("The median call, from a client in another process.\n")
    print("| Work | Straight to a loopback server | Recording | Replaying |", "|---" * 4 + "|", sep="\n")
    workloads = {
        "300 small calls": traffic.calls(300),
        "3,000 small calls": traffic.calls(3000),
        "40-turn agent": traffic.agent(40),
        "3,000-frame stream": traffic.long_stream(3000) * 5,
        "30,000-frame stream": traffic.long_stream(30_000) * 3,
        "20 MB image": traffic.image(20) * 3,
    }
    for name, work in workloads.items():
        cassette = folder / f"{name}.json"
        with traffic.serving(work * 2) as upstream:
            times = [median_ms(upstream, work)]
            for mode in ("all", "none"):
                with proxy(cassette, upstream, f"--record={mode}") as url:
                    times.append(median_ms(url, work))
        print(f"| {name} | {' | '.join(f'{ms:.2f} ms' for ms in times)} |", flush=True)


def pacing(folder):
    chance, cassette = random.Random(0), folder / "paced.json"
    [(body, frames)] = traffic.long_stream(300)
    steps = [step for frame in frames for step in (chance.uniform(0.002, 0.03), frame)]
    with traffic.Server() as server:
        server.reply(traffic.Reply(steps, headers={"content-type": "text/event-stream"}))
        with proxy(cassette, server.chat_url, "--record=all") as url, connected(url) as post:
            post(body).read()
    due_ms = [frame.offset_ms for frame in cuemark.load(cassette).calls[0].frames]
    with proxy(cassette, server.chat_url, "--replay=paced") as url, connected(url) as post:
        start = perf_counter()
        came_ms = [(perf_counter() - start) * 1000 for line in post(body) if line.startswith(b"data")]
    errors = [abs(came - due) for came, due in zip(came_ms, due_ms, strict=True)]
    median, p95 = statistics.median(errors), statistics.quantiles(errors, n=20)[-1]
    print(f"\n{len(errors)} paced frames over {due_ms[-1] / 1000:.1f} s, against their recorded offsets.\n")
    print("| Median | 95th percentile | Worst |", "|---" * 3 + "|", sep="\n")
    print(f"| {median:.1f} ms | {p95:.1f} ms | {max(errors):.1f} ms |\n")


def record_agent(path, turns, broken):
    """A priced agent with streamed answers. A broken one has a clock in its system prompt."""
    work, sizes = [], [0]
    for turn, (body, frames) in enumerate(traffic.agent(turns)):
        sizes.append(len(body) // 4)
        cached = {"cached_tokens": 0 if broken else sizes[-2]}
        usage = {"prompt_tokens": sizes[-1], "completion_tokens": 60, "prompt_tokens_details": cached}
        clock = b"09:%02d:%02d " % divmod(turn * broken, 60)
        last = b"data: %s\n\n" % traffic.compact({"choices": [], "usage": usage})
        work.append(
            (body.replace(b'"content":"', b'"content":"' + clock, 1), [*frames[:-1], last, frames[-1]])
        )
    with (
        traffic.serving(work) as url,
        cuemark.use_cassette(path, record="all", providers={url.removesuffix(PATH): "openai"}),
        httpx2.Client() as client,
    ):
        for body, _ in work:
            client.post(url, content=body, headers={"content-type": "application/json"})


def reports(folder):
    from browser import chromium

    for broken in (False, True):
        record_agent(folder / f"{broken}.json", 4, broken)
    suites = {}
    for count in (100, 1000, 10_000):
        suites[f"{count:,} cassettes"] = suite = folder / str(count)
        suite.mkdir()
        for number in range(count):
            shutil.copy(folder / f"{number % 10 == 0}.json", suite / f"test_{number}.json")
    for turns in (40, 400):
        suites[f"One broken agent of {turns} turns"] = folder / f"{turns}.json"
        record_agent(folder / f"{turns}.json", turns, True)
    print("Each cassette of a suite is a 4-turn agent with 60-frame streams, and one in ten is broken.\n")
    print("| Work | Write | Page | Open | Filter and show a test |", "|---" * 5 + "|", sep="\n")
    with chromium() as browser:
        for name, source in suites.items():
            report, tab = folder / "report.html", browser.new_page()
            moments = [perf_counter()]
            subprocess.run([*CUEMARK, "report", source, "--to", report], check=True, capture_output=True)
            moments.append(perf_counter())
            tab.goto(report.as_uri())
            tab.wait_for_function("() => document.querySelector('.cause')")
            moments.append(perf_counter())
            write, load = (end - start for start, end in pairwise(moments))
            choice = f"{tab.evaluate(CHOOSE):.0f} ms" if source.is_dir() else ""
            size = f"{report.stat().st_size / 1e6:.1f} MB"
            print(f"| {name} | {write:.1f} s | {size} | {load:.2f} s | {choice} |", flush=True)
            tab.close()


CHOOSE = """() => new Promise((done) => {
    const [start, filter] = [performance.now(), document.getElementById("filter")];
    const finish = () => requestAnimationFrame(() => done(performance.now() - start));
    new MutationObserver(finish).observe(document.querySelector("main"), {childList: true});
    filter.value = "test_7";
    filter.dispatchEvent(new Event("input"));
    document.querySelector(".test").click();
})"""

if __name__ == "__main__":
    parts = {"proxy": (overhead, pacing), "report": (reports,)}
    with tempfile.TemporaryDirectory() as scratch:
        for asked in sys.argv[1:] or parts:
            for part in parts[asked]:
                part(Path(scratch))
