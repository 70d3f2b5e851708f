"""Compares `project` with headroom-ai on the same tool outputs: python benchmarks/compression.py [FILE ...]

Run it where both are installed. Each row is 20 outputs with one needle each. The generated ones use other
seeds than the tests. Each FILE is a real output, into which a line is planted at 20 places in turn.
"""

import os
import random
import re
import sys
import time
from importlib.metadata import version
from pathlib import Path

import cuemark

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
os.environ.update(HEADROOM_TELEMETRY="off", HEADROOM_BEACON="off", DO_NOT_TRACK="1")

import headroom
import needles

SEEDS = range(1000, 1020)
PLANTED = [notice.removeprefix("INFO ") for notice in needles.NOTICES]


def history(output):
    """The output is followed by four messages, since headroom-ai protects the last four."""
    call = {"id": "call_1", "type": "function", "function": {"name": "run", "arguments": "{}"}}
    talk = [{"role": "assistant", "content": "I have it."}, {"role": "user", "content": "Go on."}]
    return [
        {"role": "user", "content": "Is anything unusual?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": output},
        *talk * 2,
    ]


def with_cuemark(messages):
    with cuemark.CacheMarkLedger() as ledger:
        return cuemark.project(messages, ledger=ledger, provider_id="openai")


def with_headroom(messages):
    return headroom.compress(messages, model="gpt-4o").messages


def is_kept(needle, short):
    """By its last four words, so that a compressor may lay it out differently."""
    return re.search(r"\W+".join(re.findall(r"\w+", needle)[-4:]), short) is not None


def planted_in(path):
    text = path.read_text("utf-8", errors="replace")
    sign = "+" if text.startswith("diff ") else ""
    for seed in SEEDS:
        rng = random.Random(seed)
        needle = sign + rng.choice(PLANTED)
        yield "\n".join(needles.among(rng, text.split("\n"), needle)), needle


def measure(compress, outputs):
    started = time.process_time()
    results = [compress(history(text))[2]["content"] for text, _ in outputs]
    each_ms = (time.process_time() - started) * 1000 / len(outputs)
    kept = sum(is_kept(needle, short) for (_, needle), short in zip(outputs, results, strict=True))
    share = sum(map(len, results)) / sum(len(text) for text, _ in outputs)
    return f"{kept} | {share:.0%} | {each_ms:.0f}"


def main():
    rows = {kind: needles.outputs(kind, SEEDS) for kind in needles.KINDS}
    rows |= {name: list(planted_in(Path(name))) for name in sys.argv[1:]}
    for compress in (with_cuemark, with_headroom):  # the first call loads modules
        measure(compress, needles.outputs("JSON lines", [0]))
    print(f"cuemark {cuemark.__version__}, headroom-ai {version('headroom-ai')}\n")
    print("| Output | kB | cuemark: kept | size | ms | headroom-ai: kept | size | ms |\n" + "|---" * 8 + "|")
    for name, outputs in rows.items():
        size_kb = sum(len(text) for text, _ in outputs) / len(outputs) / 1000
        ours, theirs = measure(with_cuemark, outputs), measure(with_headroom, outputs)
        print(f"| {name} | {size_kb:.0f} | {ours} | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
