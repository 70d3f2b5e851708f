import json
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from http.client import IncompleteRead
from urllib.parse import urlsplit

import pytest
from proxied import ask, opened
from scripted import DONE, chat, completion, delta, json_reply, sse_reply

import cuemark
from cuemark.cli import main

SERVE = [sys.executable, "-c", "from cuemark.cli import main; raise SystemExit(main())", "serve"]
CHILD = """
import os, sys, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
print(urllib.request.urlopen(url, b'{"model": "m", "messages": []}').read().decode(), flush=True)
"""


@pytest.fixture
def command(path, server):
    return [*SERVE, str(path), "--upstream", f"openai={server.url}/v1"]


@contextmanager
def running(*command):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, the child would ignore it too
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGHUP, before)
    with process:
        try:
            yield process
        finally:
            process.kill()


def port_of(process):
    return urlsplit(json.loads(process.stdout.readline())["url"]).port


def stop(process, number=signal.SIGINT):
    process.send_signal(number)
    out, process.log = process.communicate(timeout=20)
    return json.loads(out.splitlines()[-1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_saves_what_was_recorded_and_a_stream_under_way(command, server, path, number):
    server.reply(json_reply(completion("first")), sse_reply(delta("sec"), 0.5, delta("ond"), DONE))
    with running(*command, "--json", "--record=missing") as process:
        ask(port := port_of(process))
        with opened(port, chat(stream=True)):
            outcome = stop(process, number)
    assert (process.returncode, outcome["recorded"]) == (0, 2)
    assert [call.text for call in cuemark.load(path).calls] == ["first", "second"]


def test_a_second_signal_saves_at_once_without_the_unfinished_call(command, server, path):
    server.reply(json_reply(completion("first")), sse_reply(delta("never"), 60, DONE))
    with running(*command, "--json", "--record=missing") as process:
        ask(port := port_of(process))
        with opened(port, chat(stream=True)) as response:
            process.send_signal(signal.SIGTERM)
            next(line for line in process.stderr if line.startswith("Waiting"))
            stop(process)
            with pytest.raises((IncompleteRead, ConnectionError)):
                response.read()
    assert [call.text for call in cuemark.load(path).calls] == ["first"]


@pytest.fixture
def recorded(server, record, send, path):
    server.reply(json_reply(completion("first")))
    with record():
        send(server.chat_url, chat())
    return path.read_bytes()


def test_a_miss_is_logged_without_secrets_and_sets_the_exit_code(command, recorded):
    key = "a-key-4f9c1e7b2d8a"
    with running(*command, "--json") as process:
        port = port_of(process)
        assert ask(port).status == 200
        missed = ask(port, chat(f"\x1b[2J {key}"), headers={"authorization": f"Bearer {key}"})
        outcome = stop(process)
    assert (process.returncode, outcome["replayed"], outcome["missed"]) == (1, 1, 1)
    assert "--record=missing" in outcome["misses"][0] and "No recording matches" in process.log
    assert key not in process.log + missed.body.decode() and "\x1b" not in process.log


def test_recording_all_with_no_call_leaves_the_cassette(command, recorded, path):
    with running(*command, "--json", "--record=all") as process:
        port_of(process)
        stop(process)
    assert path.read_bytes() == recorded


def test_it_prints_variables_for_a_shell(command, recorded):
    with running(*command) as process:
        assert process.stdout.readline().startswith("export OPENAI_BASE_URL=http://127.0.0.1:")


def test_a_failed_command_gives_its_exit_code_and_its_answers_are_not_paid_for_twice(command, server, path):
    def run(code):
        child = [sys.executable, "-c", f"{CHILD}sys.exit({code})"]
        return subprocess.run([*command, "--record=missing", "--run", *child], capture_output=True, text=True)

    server.reply(json_reply(completion("first")))
    failed = run(7)
    assert (failed.returncode, path.exists()) == (7, False) and "was not saved" in failed.stderr
    passed = run(0)
    assert (passed.returncode, json.loads(passed.stdout)) == (0, completion("first"))
    assert (len(cuemark.load(path).calls), len(server.requests)) == (1, 1)


def test_a_signal_stops_the_command_and_saves(command, server, path):
    server.reply(json_reply(completion("first")))
    child = [sys.executable, "-c", f"{CHILD}import time; time.sleep(60)"]
    with running(*command, "--json", "--record=missing", "--run", *child) as process:
        port_of(process)
        process.stdout.readline()
        stop(process, signal.SIGTERM)
    assert (process.returncode, len(cuemark.load(path).calls)) == (0, 1)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "does not exist. To record it, add --record=missing"),
        (["--record=all", "--upstream", "http://localhost:1"], "--upstream takes NAME=URL"),
        (["--record=all", "--allow-origin", "*"], "is not one origin"),
        (["--record=all", "--port", "{busy}"], "Cannot listen on port"),
        (["--record=all", "--port", "70000"], "Cannot listen on port 70000"),
        (["--record=all", "--run", "no-such-program"], "Cannot run no-such-program"),
    ],
)
def test_a_bad_argument_is_named(path, capsys, more, message):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert main(["serve", str(path), *(word.format(busy=busy.getsockname()[1]) for word in more)]) == 2
    assert message in capsys.readouterr().err


def test_a_command_that_is_stopped_halfway_does_not_replace_the_cassette(command, server, recorded, path):
    server.reply(json_reply(completion("half")))
    child = [sys.executable, "-c", f"{CHILD}import time; time.sleep(60)"]
    with running(*command, "--json", "--record=all", "--run", *child) as process:
        port_of(process)
        process.stdout.readline()
        stop(process, signal.SIGTERM)
    assert (process.returncode, path.read_bytes()) == (130, recorded)


def test_a_replay_from_another_store_needs_no_file(server, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.cuemark]\nstore = "memory"')
    server.reply(json_reply(completion("first")))
    script = (
        "import sys; from cuemark.cli import main\n"
        "sys.exit(main(['serve', '--record=all', *sys.argv[2:]]) or main())"
    )
    serve = [
        "serve",
        "app.json",
        "--upstream",
        f"openai={server.url}/v1",
        "--run",
        sys.executable,
        "-c",
        CHILD,
    ]
    done = subprocess.run(
        [sys.executable, "-c", script, *serve], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("first"), len(server.requests)) == (0, 2, 1), done.stderr
