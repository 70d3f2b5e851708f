"""In a replay, a child has placeholders in place of the providers' keys."""

import asyncio
import multiprocessing
import os
import subprocess
import sys

import pytest
from asking import curl, note_key
from scripted import completion, json_reply

from cuemark.secrets.roles import PLACEHOLDER

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")  # the server's thread
KEY = "sk-proj-" + "Tq4Wn8Zr2Kd6" * 4
METHODS = multiprocessing.get_all_start_methods()
SAY = 'printf %s "$OPENAI_API_KEY" > key'


@pytest.fixture(autouse=True)
def _a_real_key(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)


async def on_a_loop():
    await (await asyncio.create_subprocess_shell(SAY)).wait()


def by_process(method):
    process = multiprocessing.get_context(method).Process(target=note_key, args=[os.path.abspath("key")])
    process.start()
    process.join()


WAYS = {
    "subprocess": lambda: subprocess.run(SAY, shell=True),
    "own environment": lambda: subprocess.run(SAY, shell=True, env={"OPENAI_API_KEY": KEY}),
    "preexec_fn": lambda: subprocess.run(SAY, shell=True, preexec_fn=int),
    "asyncio": lambda: asyncio.run(on_a_loop()),
    "system": lambda: os.system(SAY),
    "posix_spawn": lambda: os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", SAY], os.environ), 0),
    "fork and exec": lambda: os.spawnv(os.P_WAIT, "/bin/sh", ["sh", "-c", SAY]),
    "grandchild": lambda: subprocess.run(
        [
            sys.executable,
            "-c",
            f"import os; os.execve('/bin/sh', ['sh', '-c', {SAY!r}], dict(OPENAI_API_KEY={KEY!r}))",
        ]
    ),
    **{method: lambda method=method: by_process(method) for method in METHODS},
}


@pytest.mark.parametrize("way", WAYS)
def test_a_child_has_the_key_only_when_recording(way, record, replay, tmp_path):
    for cassette, expected in ((replay, PLACEHOLDER), (record, KEY)):
        with cassette():
            WAYS[way]()
            assert os.environ["OPENAI_API_KEY"] == KEY
        assert (tmp_path / "key").read_text() == expected


def seen(name, **env):
    return subprocess.check_output(f"printf %s ${name}", shell=True, text=True, env=env)


@pytest.mark.parametrize(
    ("name", "env", "excluded", "is_kept"),
    [
        ("OPENAI_API_KEY", {}, ["api.openai.com"], True),
        ("OPENAI_API_KEY", {}, ["*.openai.com"], True),
        ("OPENAI_API_KEY", {}, ["api.anthropic.com", "[::1]:80"], False),
        ("OPENAI_API_KEY", {"OPENAI_BASE_URL": "https://gateway.test/v1"}, ["gateway.test"], True),
        ("AZURE_OPENAI_API_KEY", {"AZURE_OPENAI_API_KEY": "0a" * 16}, [], False),
        ("AZURE_OPENAI_API_KEY", {"AZURE_OPENAI_API_KEY": "0a" * 16}, ["*.openai.azure.com"], True),
        ("MY_MODEL", {"MY_MODEL": KEY}, [], False),
        ("OPENAI_API_KEY", {"OPENAI_API_KEY": "dummy"}, [], True),
        ("OPENAI_API_KEY", {"OPENAI_API_KEY": "invalid-key-0123456789"}, [], True),
        ("DB_PASSWORD", {"DB_PASSWORD": "0a" * 16}, [], True),
        ("AWS_ACCESS_KEY_ID", {"AWS_ACCESS_KEY_ID": "AKIA" + "Q" * 16}, [], False),
        ("AWS_ACCESS_KEY_ID", {"AWS_ACCESS_KEY_ID": "AKIA" + "Q" * 16}, ["s3.amazonaws.com"], True),
        ("AWS_ACCESS_KEY_ID", {"AWS_ACCESS_KEY_ID": "user-of-a-local-minio"}, [], True),
    ],
)
def test_only_a_key_that_could_spend_is_replaced(name, env, excluded, is_kept, replay):
    env = {"OPENAI_API_KEY": KEY, **env}
    with replay(exclude_hosts=excluded):
        assert seen(name, **env) == (env[name] if is_kept else PLACEHOLDER)


@pytest.mark.parametrize("where", ["header", "query"])
def test_a_call_that_was_recorded_with_the_key_replays_with_the_placeholder(where, server, record, replay):
    server.reply(json_reply(completion("Hello")))
    sends = {
        "header": '-H "authorization: Bearer $OPENAI_API_KEY"',
        "query": '--url-query "key=$OPENAI_API_KEY"',
    }
    command = ["sh", "-c", f'"$@" {sends[where]}', "-", *curl(server.chat_url)]
    for cassette in (record, replay):
        with cassette():
            assert b"Hello" in subprocess.check_output(command)
    assert len(server.requests) == 1


@pytest.mark.parametrize("method", METHODS)
def test_a_pools_worker_has_the_key_that_suits_each_job(method, record, replay):
    with replay():
        pool = multiprocessing.get_context(method).Pool(1)
    with pool:
        assert pool.apply(os.getenv, ["OPENAI_API_KEY"]) == KEY
        for cassette, expected in ((replay, PLACEHOLDER), (record, KEY), (replay, PLACEHOLDER)):
            with cassette():
                assert pool.apply(os.getenv, ["OPENAI_API_KEY"]) == expected
        assert pool.map(os.getenv, ["OPENAI_API_KEY"]) == [KEY]


def test_a_key_inside_a_longer_value_is_replaced_too(replay, monkeypatch):
    monkeypatch.setenv("HEADERS", f'{{"authorization": "Bearer {KEY}", "x-api-key": "sk-ant-{"Ab3" * 9}"}}')
    with replay():
        seen = subprocess.check_output([sys.executable, "-c", "import os; print(os.environ['HEADERS'])"])
    assert (
        seen.decode().strip() == f'{{"authorization": "Bearer {PLACEHOLDER}", "x-api-key": "{PLACEHOLDER}"}}'
    )
