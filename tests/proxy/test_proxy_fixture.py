import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import needs
import pytest
from scripted import completion, json_reply

import cuemark

NODE = Path(__file__).parents[2] / "examples" / "node"
CHILD = """
import json, os, sys, urllib.request
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": sys.argv[1]}]}).encode()
print(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read())
"""
TEST = """
import os, subprocess, sys

def test_child(cassette_server):
    subprocess.run([sys.executable, "child.py", os.environ["WORD"]], env=cassette_server.env)
"""


def test_a_miss_fails_the_test_even_if_the_childs_failure_is_ignored(pytester, server, monkeypatch):
    pytester.makepyfile(child=CHILD, test_it=TEST)
    server.reply(json_reply(completion("a")))
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("WORD", "three lines")
    pytester.runpytest_subprocess("--cassette-record=missing").assert_outcomes(passed=1)
    monkeypatch.setenv("WORD", "five lines")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["CassetteMiss: *", "*- *three lines*", "*+ *five lines*"])
    assert len(server.requests) == 1


def test_a_refusal_is_noted_without_failing_the_test(pytester):
    pytester.makepyfile("""
        import http.client

        def test_page(cassette_server):
            connection = http.client.HTTPConnection("127.0.0.1", cassette_server.port)
            connection.request("GET", "/", headers={"origin": "http://localhost:5173"})
            assert connection.getresponse().status == 403
            connection.close()
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*test_page refused a request: The origin 'http://localhost:5173' is not*"])


@contextmanager
def _line_to(provider):
    """The provider on a port of its own, which can be closed while other tests use the real one."""

    def pipe(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def carry():
        near, _ = listener.accept()
        with near, socket.create_connection((address.hostname, address.port)) as far:
            threading.Thread(target=pipe, args=[near, far], daemon=True).start()
            pipe(far, near)

    address = urlsplit(provider)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=carry, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def node_project(pytester):
    needs.program("node")
    if not (NODE / "node_modules").is_dir():
        needs.missing("`npm ci` in examples/node")
    for source in (NODE / "ask.mjs", NODE / "test_node_app.py", Path(needs.__file__)):
        shutil.copy(source, pytester.path)
    (pytester.path / "node_modules").symlink_to(NODE / "node_modules")
    return pytester


def test_the_openai_node_sdk_records_from_a_real_provider_and_replays_without_it(
    node_project, local_provider, monkeypatch
):
    with _line_to(local_provider) as url:
        monkeypatch.setenv("CUEMARK_TEST_PROVIDER", url)
        recorded = node_project.runpytest_subprocess("--cassette-record=missing")
    recorded.assert_outcomes(passed=1)
    recorded.stdout.fnmatch_lines(["0 replayed, 1 recorded*"])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(url).port))

    replayed = node_project.runpytest_subprocess()
    replayed.assert_outcomes(passed=1)
    replayed.stdout.fnmatch_lines(["1 replayed, 0 recorded*"])
    [call] = cuemark.load(node_project.path / "cassettes/test_node_app/test_node_app.json").calls
    assert "Paris" in call.text and len(call.frames) > 5 and call.ending == "complete"


def test_the_openai_node_sdk_shows_a_miss_and_does_not_retry(node_project, server, replay):
    with pytest.raises(cuemark.CassetteMiss), replay() as cassette, cuemark.CassetteServer(cassette) as proxy:
        proxy.forward("openai", f"{server.url}/v1")
        done = subprocess.run(["node", "ask.mjs", "Hi"], env=proxy.env, capture_output=True, text=True)
    assert done.returncode == 1 and "BadRequestError: 400 CassetteMiss" in done.stderr
    assert len(cassette.misses) == 1


def test_a_variable_that_langchain_prefers_leads_to_the_proxy_too(server, record, monkeypatch):
    child = "from langchain_openai import ChatOpenAI; print(ChatOpenAI(model='m').invoke('Hi').content)"
    monkeypatch.setenv("OPENAI_API_BASE", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    server.reply(json_reply(completion("Hello")))
    with record() as cassette, cuemark.CassetteServer(cassette) as proxy:
        subprocess.run([sys.executable, "-c", child], env=proxy.env, check=True)
    assert [call.text for call in cassette.calls] == ["Hello"]
