"""How cost grows: many tests on one cassette, many equal requests, and a conversation of images.

Run: python benchmarks/scale.py [shared | equal | images] [SIZE ...]. Each figure is from a new process.
"""

import base64
import os
import random
import resource
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

import cuemark

SUITE = """
import httpx, pytest
client = httpx.Client()

@pytest.mark.parametrize("n", range({count}))
@pytest.mark.cassette("shared")
def test_it(n):
    message = {{"role": "user", "content": str(n) + " pad" * 500}}
    client.post({url!r}, json={{"model": "m", "messages": [message]}})
"""
RUNS = {
    "Recording": ["--cassette-record=missing"],
    "Replay": [],
    "`missing`, no change": ["--cassette-record=missing"],
    "`all`": ["--cassette-record=all"],
    "Recording, 2 workers": ["--cassette-record=missing", "-p", "xdist", "-n", "2"],
    "Replay, 2 workers": ["-p", "xdist", "-n", "2"],
}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"choices":[{"message":{"role":"assistant","content":"A cat."}}]}')

    def log_message(self, *_):
        pass


@contextmanager
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/chat/completions", Path(folder)
        finally:
            server.shutdown()


def child(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout.strip()


def shared(*counts):
    print(f"| Tests on one cassette, CPU time | {' | '.join(RUNS)} |\n|{'---|' * (len(RUNS) + 1)}")
    for count in counts or (40, 400, 4000):
        with provider() as (url, folder):
            (folder / "test_shared.py").write_text(SUITE.format(count=count, url=url))
            alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUEMARK_CACHE_DIR": str(folder / "cache")}
            print(f"| {count:,} |", end="")
            for name, flags in RUNS.items():
                for path in folder.rglob("shared.json") if name.startswith("Recording") else ():
                    path.unlink()
                start = sum(os.times()[2:4])
                child("-m", "pytest", "-p", "cuemark", *flags, cwd=folder, env=os.environ | alone)
                print(f" {sum(os.times()[2:4]) - start:.1f} s |", end="", flush=True)
            print()


def equal(*counts):
    print("| Equal requests, CPU time | Recording | Replay |\n|---|---|---|")
    for count in counts or (300, 3000):
        with provider() as (url, folder):
            cells = [child(__file__, "poll", url, folder, mode, count) for mode in ("missing", "none")]
        print(f"| {count:,} | {' | '.join(cells)} |")


def poll(url, folder, mode, count):
    with httpx.Client() as client:
        start = time.process_time()
        with cuemark.use_cassette(Path(folder, "c.json"), record=mode):
            for _ in range(count):
                client.post(url, json={"model": "m"})
    print(f"{time.process_time() - start:.2f} s")


def images(*counts):
    print("| Images of 200 kB, peak memory | No cassette | Recording | Replay |\n|---|---|---|---|")
    for count in counts or (40,):
        for meter in ("allocated", "resident"):
            with provider() as (url, folder):
                modes = ("off", "missing", "none")
                cells = [child(__file__, "converse", url, folder, mode, meter, count) for mode in modes]
            print(f"| {count}, {meter} | {' | '.join(cells)} |")


def converse(url, folder, mode, meter, count):
    """The resident figure is the growth since the imports."""
    messages, client = [], httpx.Client()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if meter == "allocated":
        tracemalloc.start()
    with nullcontext() if mode == "off" else cuemark.use_cassette(Path(folder, "c.json"), record=mode):
        for turn in range(count):
            image = (
                "data:image/png;base64," + base64.b64encode(random.Random(turn).randbytes(150_000)).decode()
            )
            messages.append({"role": "user", "content": [{"type": "image_url", "image_url": {"url": image}}]})
            answer = client.post(url, json={"model": "m", "messages": messages}).json()
            messages.append(answer["choices"][0]["message"])
    resident = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    print(f"{(tracemalloc.get_traced_memory()[1] or resident) / 1e6:.0f} MB")


if __name__ == "__main__":
    arguments = [int(word) if word.isdecimal() else word for word in sys.argv[2:]]
    for name in sys.argv[1:2] or ("shared", "equal", "images"):
        globals()[name](*arguments)
