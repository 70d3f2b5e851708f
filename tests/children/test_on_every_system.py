"""The ways to start a Python child that Windows has too."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import asking
import pytest
from scripted import completion, json_reply

import cuemark
from cuemark.secrets.roles import PLACEHOLDER

SPAWN = multiprocessing.get_context("spawn")
KEY = "sk-proj-" + "Tq4Wn8Zr2Kd6" * 4


@pytest.fixture
def command(tmp_path, server, monkeypatch):
    """It writes the model's answer, its key and its proxy to the file `said`."""
    server.respond = lambda request: json_reply(completion(f"answer {len(server.requests)}"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)
    Path("child.py").write_text(
        f"import sys; sys.path.insert(0, {os.path.dirname(asking.__file__)!r})\n"
        "import asking; asking.report(*sys.argv[1:])"
    )
    return [sys.executable, "child.py", server.chat_url, str(tmp_path / "said")]


async def on_a_loop(command):
    await (await asyncio.create_subprocess_exec(*command)).wait()


def by_process(command):
    process = SPAWN.Process(target=asking.report, args=command[2:])
    process.start()
    process.join()


def by_pool(command):
    with SPAWN.Pool(1) as pool:
        pool.apply(asking.report, command[2:])


def by_executor(command):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        pool.submit(asking.report, *command[2:]).result()


WAYS = {
    "subprocess": subprocess.run,
    "own environment": lambda command: subprocess.run(command, env={**os.environ, "no_proxy": "*"}),
    "asyncio": lambda command: asyncio.run(on_a_loop(command)),
    "system": lambda command: os.system(subprocess.list2cmdline(command)),
    "spawnv": lambda command: os.spawnv(os.P_WAIT, command[0], command),
    "process": by_process,
    "pool": by_pool,
    "executor": by_executor,
}


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")  # beside the test's server
@pytest.mark.parametrize("way", WAYS)
def test_a_child_records_and_replays_and_sees_no_proxy(way, command, server, record, replay):
    for use, key in ((record, KEY), (replay, PLACEHOLDER)):
        with use() as cassette:
            WAYS[way](command)
        assert Path("said").read_text() == f"answer 1, {key}, None"
        assert [call.text for call in cassette.calls] == ["answer 1"]
        Path("said").unlink()
    assert len(server.requests) == 1


def test_a_python_that_ignores_its_path_uses_the_proxy(command, server, record, replay):
    for use in (record, replay):
        with use():
            subprocess.run([command[0], "-I", *command[1:]], check=True)
        assert Path("said").read_text().startswith("answer 1, ")
    assert len(server.requests) == 1


def test_a_miss_in_a_child_fails_the_block(command, server, replay):
    with pytest.raises(cuemark.CassetteMiss, match="No recording matches"), replay():
        subprocess.run(command, capture_output=True)
    assert server.requests == []


def test_a_child_inherits_what_putenv_has_set(replay, request):
    request.addfinalizer(lambda: os.unsetenv("COLOUR"))
    os.putenv("COLOUR", "red")
    with replay():
        assert (
            subprocess.check_output([sys.executable, "-c", "import os; print(os.environ['COLOUR'])"]).strip()
            == b"red"
        )


def test_a_pools_worker_leaves_the_cassette_with_its_job(command, server, replay):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        with replay():
            pool.submit(int).result()
        assert pool.submit(asking.ask, server.chat_url).result() == "answer 1"
