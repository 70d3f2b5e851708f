"""cuemark beside vcrpy and cassetter, which match on bodies: python benchmarks/peers.py

Overhead is the time to open a cassette, replay it through httpx2 and close it, less the time of the
same calls answered from memory, each in one piece. Each tool runs in a process of its own.
All times are CPU time. The tools take turns, and a ratio compares those of one run.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter, process_time

import httpx2
import traffic

RUNS = 5
TOOLS = ("cuemark", "vcrpy", "cassetter")
WORK = {
    "one small call": lambda: traffic.calls(1),
    "40-turn agent": lambda: traffic.agent(40),
    "300 different calls": lambda: traffic.calls(300),
    "3,000-frame stream": lambda: traffic.long_stream(3000),
}
HEADERS = {"content-type": "application/json", "authorization": "Bearer benchmark-key-0123456789"}
PLUGINS = {
    "cuemark": "cuemark",
    "vcrpy": "pytest_recording.plugin",
    "cassetter": "cassetter.pytest_plugin",
}
MATCH = {"vcrpy": ["method", "uri", "body"], "cassetter": ["method", "uri", "json_body"]}

SUITE = """
import openai, pytest

@pytest.fixture
def vcr_config():
    return {{"match_on": {match}}}

@pytest.mark.{marker}
@pytest.mark.parametrize("number", range(150))
def test_call(number):
    client = openai.OpenAI(base_url="{url}", api_key="benchmark-key")
    answer = client.chat.completions.create(model="m", messages=[{{"role": "user", "content": str(number)}}])
    assert answer.choices[0].message.content
"""


def opener(tool, path):
    if tool == "cuemark":
        import cuemark
        from cuemark.storage import parsed

        def cassette(record):
            parsed.forget()  # the peers parse the file in every round
            return cuemark.use_cassette(path, record="all") if record else cuemark.use_cassette(path)

        return cassette
    module = __import__({"vcrpy": "vcr"}.get(tool, tool))
    return lambda record: module.use_cassette(
        str(path), record_mode="all" if record else "none", match_on=MATCH[tool]
    )


def play(client, url, work):
    for body, frames in work:
        with client.stream("POST", url, content=body, headers=HEADERS) as response:
            body = b"".join(response.iter_bytes())
        assert frames[0][:80].split(b'"')[3] in body[:99]  # the answer's id


def from_memory(work):
    answers = [(traffic.content_type(frames), b"".join(frames)) for _, frames in work]
    served = 0

    def answer(request):
        nonlocal served
        kind, body = answers[served % len(answers)]
        served += 1
        return httpx2.Response(200, headers={"content-type": kind}, stream=httpx2.ByteStream(body))

    return httpx2.Client(transport=httpx2.MockTransport(answer))


def timed(function, clock=perf_counter):
    start = clock()
    function()
    return (clock() - start) * 1000


def overhead(tool, name):
    """The median over a second of rounds, and the size of the file."""
    work = WORK[name]()
    with tempfile.TemporaryDirectory() as folder, httpx2.Client() as client:
        path = Path(folder, "cassette.json" if tool == "cuemark" else "cassette.yaml")
        cassette, memory = opener(tool, path), from_memory(work)
        with traffic.serving(work) as url, cassette(True):
            play(client, url, work)

        def replay():
            with cassette(False):
                play(client, url, work)

        rounds, end = [], process_time() + 1
        while not rounds or process_time() < end:
            rounds.append(timed(replay, process_time) - timed(lambda: play(memory, url, work), process_time))
        return statistics.median(rounds), path.stat().st_size


def sdk_parse_ms():
    import openai

    client = openai.OpenAI(
        api_key="k", base_url="http://127.0.0.1", http_client=from_memory(traffic.long_stream(3000))
    )
    return min(
        timed(lambda: list(client.chat.completions.create(model="m", messages=[], stream=True)), process_time)
        for _ in range(9)
    )


def children_ms():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (used.ru_utime + used.ru_stime) * 1000


def pytest_ms(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""}
    start = children_ms()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return children_ms() - start


def suite_s():
    """For each run, what each tool took."""
    with tempfile.TemporaryDirectory() as root:
        for tool in TOOLS:
            (folder := Path(root, tool)).mkdir()
            marker, flag = (
                ("cassette", "--cassette-record") if tool == "cuemark" else ("vcr", "--record-mode")
            )
            with traffic.serving(traffic.calls(150)) as url:
                base = url.removesuffix("/chat/completions")
                (folder / "test_suite.py").write_text(
                    SUITE.format(marker=marker, match=MATCH.get(tool), url=base)
                )
                pytest_ms(folder, "-p", PLUGINS[tool], f"{flag}=all")
        return [
            [pytest_ms(Path(root, tool), "-p", PLUGINS[tool]) / 1000 for tool in TOOLS] for _ in range(RUNS)
        ]


def idle_ms():
    """What the plugin adds to a run of 150 tests that use no cassette."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_idle.py").write_text(
            "".join(f"def test_{number}(): pass\n" for number in range(150))
        )
        return [pytest_ms(folder, "-p", PLUGINS["cuemark"]) - pytest_ms(folder) for _ in range(3 * RUNS)]


def spread(values, unit):
    """The median, then the least and the most."""
    median, least, most = (
        f"{value:.3g}" if value < 1000 else f"{value:,.0f}"
        for value in (statistics.median(values), min(values), max(values))
    )
    return f"{median}{unit}" + (f" ({least} to {most})" if least != most else "")


def row(name, runs, unit):
    cells = [spread(values, f" {unit}") for values in zip(*runs, strict=True)]
    ratios = [min(peers) / ours for ours, *peers in runs]
    print(f"| {name} | {' | '.join(cells)} | {spread(ratios, 'x')} |", flush=True)


def main():
    print("| Work |", " | ".join(TOOLS), "| Against the better peer |\n|---|---|---|---|---|")
    row("Whole pytest run, 150 tests", suite_s(), "s")
    for name in WORK:
        runs = [
            [json.loads(subprocess.check_output([sys.executable, __file__, tool, name])) for tool in TOOLS]
            for _ in range(RUNS)
        ]
        row(f"Overhead, {name}", [[ms for ms, _ in run] for run in runs], "ms")
        if "agent" in name:
            row(f"File size, {name}", [[size / 1e6 for _, size in run] for run in runs], "MB")
    print(f"\nThe OpenAI SDK parses the 3,000-frame stream in {sdk_parse_ms():.1f} ms.")
    print(f"A run of 150 tests that use no cassette takes {spread(idle_ms(), ' ms')} longer with the plugin.")


if __name__ == "__main__":
    print(json.dumps(overhead(*sys.argv[1:]))) if sys.argv[1:] else main()
