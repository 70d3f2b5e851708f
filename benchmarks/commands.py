"""Times each command as a user runs it, start-up included, on generated vcrpy cassettes.

    python benchmarks/commands.py [--only SET]... [--keep FOLDER]

A suite mixes plain calls, streams, agents and embeddings. Memory is the peak of the largest process.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

RANDOM = random.Random(5)
WORDS = ["".join(RANDOM.choices("etaoinshrdlucm", k=RANDOM.randint(2, 9))) for _ in range(5000)]
SENT = {"accept": "application/json", "content-type": "application/json", "user-agent": "OpenAI/Python 3"}
SENT |= {f"x-stainless-{name}": "1" for name in ("arch", "async", "lang", "os", "retry-count", "runtime")}
RECEIVED = dict.fromkeys(("cf-ray", "server", "x-request-id", "alt-svc", "vary"), "a-value-of-usual-length")
RECEIVED |= {
    f"x-ratelimit-{a}-{b}": "9999" for a in ("limit", "remaining", "reset") for b in ("requests", "tokens")
}
USAGE = {"prompt_tokens": 900, "completion_tokens": 60, "prompt_tokens_details": {"cached_tokens": 0}}


def prose(words):
    return " ".join(RANDOM.choices(WORDS, k=words))


def interaction(sent, answer, path="chat/completions", media="application/json"):
    def listed(headers):
        return {name: [value] for name, value in headers.items()}

    request = {"method": "POST", "uri": f"https://api.openai.com/v1/{path}", "headers": listed(SENT)}
    response = {
        "status": {"code": 200, "message": "OK"},
        "headers": listed(RECEIVED | {"content-type": media}),
    }
    return {
        "request": request | {"body": json.dumps(sent)},
        "response": response | {"body": {"string": answer}},
    }


def chat(messages, text, stream, **more):
    head = {"id": f"chatcmpl-{RANDOM.getrandbits(96):x}", "created": 1798783402, "model": "gpt-4o-2024-08-06"}
    sent = {"model": "gpt-4o", "messages": messages, "stream": stream, **more}
    if not stream:
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return interaction(sent, json.dumps(head | {"choices": [choice], "usage": USAGE}, indent=2))
    head |= {"object": "chat.completion.chunk", "service_tier": "default", "system_fingerprint": "fp_0a1b2c"}
    deltas = [{"index": 0, "delta": {"content": f"{word} "}, "finish_reason": None} for word in text.split()]
    events = [head | {"choices": [delta]} for delta in deltas] + [head | {"choices": [], "usage": USAGE}]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    return interaction(sent, body, media="text/event-stream")


def single(words=60, stream=False):
    return [chat([{"role": "user", "content": prose(40)}], prose(words), stream)]


def agent(turns, result_words=300):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in WORDS[:4]}}
    tools = [
        {"type": "function", "function": {"name": n, "description": prose(30), "parameters": schema}}
        for n in WORDS[:12]
    ]
    messages, calls = [{"role": "system", "content": prose(400)}], []
    for turn in range(turns):
        messages.append({"role": "user", "content": prose(result_words)})
        calls.append(chat(messages, text := prose(60), turn % 2 == 0, tools=tools))
        messages.append({"role": "assistant", "content": text})
    return calls


def embeddings():
    data = [
        {"index": n, "embedding": [round(RANDOM.gauss(0, 0.03), 9) for _ in range(1536)]} for n in range(3)
    ]
    return [interaction({"model": "e", "input": [prose(30)] * 3}, json.dumps({"data": data}), "embeddings")]


def with_cookies(count):
    """Calls that each have a cookie of their own, as Cloudflare sets."""
    calls = [call for _ in range(count) for call in single()]
    for call in calls:
        call["response"]["headers"]["set-cookie"] = [f"__cf_bm={RANDOM.getrandbits(400):x}; Path=/"]
    return calls


def mixed(number):
    kinds = (single, lambda: single(300, True), lambda: agent(9), embeddings)
    return kinds[number % len(kinds)]()


SETS = {
    "one": (1, lambda _: single()),
    "140": (140, mixed),
    "1400": (1400, mixed),
    "1000-small": (1000, lambda _: single()),
    "10000-small": (10_000, lambda _: single()),
    "300-calls": (1, lambda _: with_cookies(300)),
    "3000-calls": (1, lambda _: with_cookies(3000)),
    "40-turns": (1, lambda _: agent(40, 60)),
    "400-turns": (1, lambda _: agent(400, 60)),
    "3000-frames": (1, lambda _: single(3000, True)),
    "30000-frames": (1, lambda _: single(30_000, True)),
}
COMMANDS = {
    "check": ["check", "vcrpy"],
    "show": ["show", "vcrpy"],
    "import": ["import", "vcrpy", "--to", "ours"],
    "diff": ["diff", "vcrpy", "ours"],
    "check ours": ["check", "ours"],
    "export": ["export", "ours", "--to", "exported"],
}


def generate(folder, count, calls):
    for number in range(count):
        path = folder / f"module_{number // 50}" / f"case_{number}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.dump({"interactions": calls(number), "version": 1}, Dumper=yaml.CSafeDumper))


def timed(arguments, folder):
    start = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        command = [sys.executable, "-m", "cuemark", *arguments]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{arguments} ended with {process.returncode}: {errors.read().decode()}")
    return time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=SETS, help="time only this set")
    parser.add_argument("--keep", type=Path, help="keep the generated cassettes here, and reuse them")
    parser.add_argument("--generate", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.generate:  # in a process of its own, as a child's peak memory starts at its parent's
        return generate(arguments.keep / arguments.generate / "vcrpy", *SETS[arguments.generate])
    print(f"{'cassettes':<14}{'MB':>7}  {'command':<12}{'seconds':>9}{'CPU s':>8}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only or SETS:
            folder = (arguments.keep or Path(scratch)) / name
            if not folder.exists():
                subprocess.run(
                    [sys.executable, __file__, "--generate", name, "--keep", folder.parent], check=True
                )
            for made in ("ours", "exported"):
                shutil.rmtree(folder / made, ignore_errors=True)
            size_mb = sum(path.stat().st_size for path in folder.rglob("*.yaml")) / 1e6
            for label, command in COMMANDS.items():
                seconds, cpu_s, peak_mb = timed(command, folder)
                print(
                    f"{name:<14}{size_mb:>7.1f}  {label:<12}{seconds:>9.2f}{cpu_s:>8.2f}{peak_mb:>9.0f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
