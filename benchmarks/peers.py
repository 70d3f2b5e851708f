"""cuemark beside vcrpy and cassetter, which match on bodies: python benchmarks/peers.py

Overhead is the time to open a cassette, replay it through httpx2 and close it, less the time of the
same calls answered from memory, each in one piece. Each tool runs in a process of its own.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import httpx2
import traffic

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
        from cuemark.store import parsed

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


def timed(function):
    start = perf_counter()
    function()
    return (perf_counter() - start) * 1000


def overhead(tool, name):
    """The median over three seconds of rounds, and the size of the file."""
    work = WORK[name]()
    with tempfile.TemporaryDirectory() as folder, httpx2.Client() as client:
        path = Path(folder, "cassette.json" if tool == "cuemark" else "cassette.yaml")
        cassette, memory = opener(tool, path), from_memory(work)
        with traffic.serving(work) as url, cassette(True):
            play(client, url, work)

        def replay():
            with cassette(False):
                play(client, url, work)

        rounds, end = [], perf_counter() + 3
        while len(rounds) < 4 or perf_counter() < end:
            rounds.append(timed(replay) - timed(lambda: play(memory, url, work)))
        return statistics.median(rounds[1:]), path.stat().st_size


def sdk_parse_ms():
    import openai

    client = openai.OpenAI(
        api_key="k", base_url="http://127.0.0.1", http_client=from_memory(traffic.long_stream(3000))
    )
    return min(
        timed(lambda: list(client.chat.completions.create(model="m", messages=[], stream=True)))
        for _ in range(9)
    )


def pytest_ms(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""}
    return timed(
        lambda: subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    )


def suite_s(tool):
    with tempfile.TemporaryDirectory() as folder:
        with traffic.serving(traffic.calls(150)) as url:
            marker = "cassette" if tool == "cuemark" else "vcr"
            source = SUITE.format(
                marker=marker, match=MATCH.get(tool), url=url.removesuffix("/chat/completions")
            )
            Path(folder, "test_suite.py").write_text(source)
            pytest_ms(
                folder,
                "-p",
                PLUGINS[tool],
                "--cassette-record=all" if tool == "cuemark" else "--record-mode=all",
            )
        return statistics.median(pytest_ms(folder, "-p", PLUGINS[tool]) for _ in range(5)) / 1000


def idle_ms():
    """What the plugin adds to a run of 150 tests that use no cassette."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_idle.py").write_text(
            "".join(f"def test_{number}(): pass\n" for number in range(150))
        )
        return statistics.median(
            pytest_ms(folder, "-p", PLUGINS["cuemark"]) - pytest_ms(folder) for _ in range(41)
        )


def row(name, values, unit):
    cells = " | ".join(f"{value:.3g} {unit}" if value < 1000 else f"{value:,.0f} {unit}" for value in values)
    print(f"| {name} | {cells} | {min(values[1:]) / values[0]:.1f}x |", flush=True)


def main():
    print("| Work |", " | ".join(TOOLS), "| Against the better peer |\n|---|---|---|---|---|")
    row("Whole pytest run, 150 tests", list(map(suite_s, TOOLS)), "s")
    for name in WORK:
        results = [
            json.loads(subprocess.check_output([sys.executable, __file__, tool, name])) for tool in TOOLS
        ]
        row(f"Overhead, {name}", [ms for ms, _ in results], "ms")
        if "agent" in name:
            row(f"File size, {name}", [size / 1e6 for _, size in results], "MB")
    print(f"\nThe OpenAI SDK parses the 3,000-frame stream in {sdk_parse_ms():.1f} ms.")
    print(f"A run of 150 tests that use no cassette takes {idle_ms():.1f} ms longer with the plugin.")


if __name__ == "__main__":
    print(json.dumps(overhead(*sys.argv[1:]))) if sys.argv[1:] else main()
