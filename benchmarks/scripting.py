"""A scripted call beside a replayed one with the same frames.

Run: python benchmarks/scripting.py. Times are whole: the client's work, and opening or writing the script.
"""

import tempfile
from pathlib import Path

import httpx2
import traffic
from peers import HEADERS, timed

import cuemark
from cuemark.storage import parsed

WORK = {
    "300 small calls": (traffic.calls(300), "word " * 40),
    "Agent, 40 turns": (traffic.agent(40), " word" * 57),
    "Agent, 400 turns": (traffic.agent(400), " word" * 57),
}


def row(name, work, text, path, client):
    def send():
        for body, _ in work:
            client.post(url, content=body, headers=HEADERS)

    def replay():
        parsed.forget()
        with cuemark.use_cassette(path):
            send()

    def script():
        with cuemark.use_cassette(path.with_name("none.json")) as cassette:
            for _ in work:
                cassette.reply(text)
            send()

    with traffic.serving(work) as url, cuemark.use_cassette(path, record="all"):
        send()
    rounds = [(timed(replay), timed(script)) for _ in range(30)]
    replayed, scripted = map(min, zip(*rounds, strict=True))
    print(f"| {name} | {replayed:,.0f} ms | {scripted:,.0f} ms | {scripted / replayed:.1f} |", flush=True)


if __name__ == "__main__":
    print("| Work | Replayed | Scripted | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, httpx2.Client() as client:
        for name, (work, text) in WORK.items():
            row(name, work, text, Path(folder, f"{len(work)}.json"), client)
