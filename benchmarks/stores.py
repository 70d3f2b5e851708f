"""What the stores and the similar-prompt fallback cost. It needs redis-server and the embedding model.

python benchmarks/stores.py
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path
from statistics import median
from time import perf_counter

import httpx2

import cuemark
from cuemark.storage import parsed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import redis_server
from scripted import chat, completion, delta

URL = "http://127.0.0.1:9/v1/chat/completions"  # never reached: every call is replayed
SIZES = (300, 3000)
SYSTEM = "You answer questions about a warehouse, briefly and in plain words. " * 30
THINGS = "crate pallet drum reel sack bale tray cask tote cage bin box tub jar can keg".split()  # noqa: SIM905


def question(number, start="Where is"):
    """Each differs in plain words, so that no rule on numbers or names rules it out."""
    one, two, three = (THINGS[number // 16**place % 16] for place in range(3))
    return f"{start} the {one} that was stacked on the {two} beside the {three}?"


def body(text):
    return {"model": "m", "messages": [{"role": "system", "content": SYSTEM}, *chat(text)["messages"]]}


def recording(sent):
    request = cuemark.Request("POST", URL, {}, json.dumps(sent).encode())
    response = cuemark.Response(chunks=[json.dumps(completion("By the door.")).encode()])
    return cuemark.Recording(response, request, cuemark.key(sent, provider="localhost"), "localhost")


def fill(store, recordings):
    if isinstance(store, cuemark.CassetteFile):
        store.save(recordings)
    else:
        for one in recordings:
            store.set(one.key, one)


def row(work, action, repeats=1):
    times = []
    for _ in range(repeats):
        start = perf_counter()
        action()
        times.append(perf_counter() - start)
    print(f"| {work} | {median(times) * 1000:.3f} |", flush=True)


def time_store(store, size, path, client):
    label = f"{store.kind}, {size} recordings:"
    recordings = [recording(body(question(number))) for number in range(size)]
    fill(store, recordings)
    options = {} if store.kind == "file" else {"store": store}

    def replay(text, **more):
        with cuemark.use_cassette(path, **options, **more):
            client.post(URL, json=body(text)).raise_for_status()

    def miss():
        try:
            replay("Something else")
        except cuemark.CassetteMiss:
            return
        raise AssertionError("it matched")

    one = recordings[size // 2]
    row(f"{label} get", lambda: store.get(one.key), 200)
    row(f"{label} set", lambda: store.set(one.key, one), 3 if store.kind == "file" else 200)
    row(f"{label} stats", lambda: store.stats, 3)
    row(f"{label} open a cassette and replay one call", lambda: (parsed.forget(), replay(question(7))), 30)
    row(f"{label} the same in a later cassette", lambda: replay(question(7)), 30)
    row(f"{label} explain a miss", miss, 3)
    for matcher in ("lexical", "embedding"):

        def similar(matcher=matcher):
            replay(question(7, "Please tell me, where is"), semantic=0.8, matcher=matcher)

        row(f"{label} {matcher} match, first in the process", similar)
        row(f"{label} {matcher} match, in a later cassette", similar, 3)


def time_streams(store):
    for count in (3000, 30_000):
        frames = [cuemark.Frame(delta(f"word{number} "), number * 20.0) for number in range(count)]
        label = f"{store.kind}, {count} frames:"
        row(f"{label} set_stream", lambda frames=frames: store.set_stream("stream:k", frames), 3)
        row(f"{label} get_stream", lambda: store.get_stream("stream:k"), 3)


def time_long_prompts():
    for matcher in (cuemark.LexicalMatcher(), cuemark.EmbeddingMatcher()):
        for copies in (20, 200):
            start = SYSTEM * copies
            matcher.index("k", [start + question(7)])
            sent = [start + question(7, "Please tell me, where is")]
            label = f"{type(matcher).__name__}, a {len(start) // 1000} kB prompt reworded at its end"
            row(label, lambda matcher=matcher, sent=sent: matcher.match(sent, ["k"]))


def main():
    warnings.simplefilter("ignore", cuemark.CassetteWarning)
    print("| Work | ms |\n|---|---|")
    with redis_server.running() as port, tempfile.TemporaryDirectory() as folder, httpx2.Client() as client:
        for size in SIZES:
            path = Path(folder, f"{size}.json")
            redis = cuemark.RedisCache(f"redis://127.0.0.1:{port}/{SIZES.index(size)}")
            for store in (cuemark.MemoryCache(), redis, cuemark.CassetteFile(path)):
                time_store(store, size, path, client)
        time_streams(cuemark.MemoryCache())
        time_streams(redis)
    time_long_prompts()


if __name__ == "__main__":
    main()
