"""A suite whose time is mostly imports, on cuemark and on vcrpy: python benchmarks/short_suite.py

Each tool replays three calls of one OpenAI client, in a pytest run of its own. vcrpy imports every HTTP
library that it finds, so its best case is a project that has no others: the "lean" rows hide them.
"No bytecode" is a fresh CI job whose installer has compiled nothing.
All times are CPU time. The tools take turns, and a ratio compares those of one run.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import traffic
from peers import MATCH, PLUGINS, children_ms, pytest_ms, row

RUNS = 5
TESTS = 3
TOOLS = ("cuemark", "vcrpy")
OTHER_CLIENTS = ("aiohttp", "botocore", "httpcore", "httplib2", "httpx", "requests", "tornado", "urllib3")

SUITE = """
import openai, pytest

client = openai.OpenAI(base_url="{url}", api_key="benchmark-key")

@pytest.fixture
def vcr_config():
    return {{"match_on": {match}}}

@pytest.mark.{marker}
@pytest.mark.parametrize("number", range({tests}))
def test_call(number):
    answer = client.chat.completions.create(model="m", messages=[{{"role": "user", "content": str(number)}}])
    assert answer.choices[0].message.content
"""


def record(folder, tool):
    folder.mkdir()
    (folder / "lean.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({OTHER_CLIENTS}))\n")
    marker, flag = ("cassette", "--cassette-record") if tool == "cuemark" else ("vcr", "--record-mode")
    with traffic.serving(traffic.calls(TESTS)) as url:
        base = url.removesuffix("/chat/completions")
        suite = SUITE.format(marker=marker, match=MATCH.get(tool), url=base, tests=TESTS)
        (folder / "test_suite.py").write_text(suite)
        pytest_ms(folder, "-p", PLUGINS[tool], f"{flag}=all")


def cold_ms(folder, *arguments):
    """As `pytest_ms`, with no bytecode of any module."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPYCACHEPREFIX": empty}
        start = children_ms()
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return children_ms() - start


def main():
    print("| Work |", " | ".join(TOOLS), "| Against vcrpy |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as root:
        for tool in TOOLS:
            record(Path(root, tool), tool)
        for name, run_ms, plugins in (
            ("other clients installed", pytest_ms, ()),
            ("lean", pytest_ms, ("-p", "lean")),
            ("lean, no bytecode", cold_ms, ("-p", "lean")),
        ):
            runs = [
                [run_ms(Path(root, tool), *plugins, "-p", PLUGINS[tool]) / 1000 for tool in TOOLS]
                for _ in range(RUNS)
            ]
            row(f"Whole pytest run, {TESTS} tests, {name}", runs, "s")


if __name__ == "__main__":
    main()
