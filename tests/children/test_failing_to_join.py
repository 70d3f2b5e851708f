"""A Python child that cannot join its cassette stays on the proxy or stops, and the test learns why."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from scripted import chat, completion, json_reply

from cuemark import CassetteMiss, CassetteWarning

SUPPORT = str(Path(__file__).parents[1] / "support")
SPOILERS = {
    "a dependency that is missing": ("wrapt.py", "raise ModuleNotFoundError('no wrapt', name='wrapt')"),
    "a cuemark that is broken": ("cuemark.py", "raise RuntimeError('half installed')"),
    "a library that cannot be patched": (
        "sitecustomize.py",
        "import sys, types; sys.modules['urllib3'] = types.ModuleType('urllib3')",
    ),
    "a malformed variable": ("sitecustomize.py", "import os; os.environ['CUEMARK_PARENT'] = '{'"),
}


def run(code, folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(folder))
    swallowing = "try:\n    import socket\nexcept Exception:\n    pass\n"
    command = [sys.executable, "-c", swallowing + code]
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


def asking(server):
    return f"import sys; sys.path.append({SUPPORT!r}); import asking; print(asking.ask({server.chat_url!r}))"


@pytest.fixture(params=SPOILERS)
def spoiled(request, tmp_path):
    name, code = SPOILERS[request.param]
    (tmp_path / name).write_text(code)
    return tmp_path


def test_its_calls_go_through_the_proxy(spoiled, server, record, replay, monkeypatch):
    server.reply(json_reply(completion("a")))
    for cassette in (record, replay):
        with pytest.warns(CassetteWarning, match="could not join its cassette: .*Error"), cassette():
            assert run(asking(server), spoiled, monkeypatch) == "a"
    assert len(server.requests) == 1


def test_a_call_that_avoids_the_proxy_is_refused(spoiled, server, replay, monkeypatch):
    connection = f"http.client.HTTPConnection(*{server.server_address})"
    code = f"import http.client; {connection}.request('POST', '/v1/chat/completions', {json.dumps(chat())!r})"
    with pytest.raises(CassetteMiss, match=r"could not join.*was refused"), replay():
        run(code, spoiled, monkeypatch)
    assert server.requests == []


def test_a_later_import_that_cannot_be_patched_stops_it(server, replay, tmp_path, monkeypatch):
    (tmp_path / "urllib3.py").write_text("__version__ = '1.25.11'")
    code = "try:\n    import urllib3\nexcept Exception:\n    pass\nprint('went on')"
    with pytest.raises(CassetteMiss, match="cannot intercept urllib3"), replay():
        said = run(code, tmp_path, monkeypatch)
    assert said == ""


def test_a_link_that_cannot_be_reached_fails_the_test(server, replay, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import json, os\n"
        "parent = json.loads(os.environ['CUEMARK_PARENT'])\n"
        "parent['ticket'][1] = 'another password'\n"
        "os.environ['CUEMARK_PARENT'] = json.dumps(parent)"
    )
    with pytest.raises(CassetteMiss, match="could not reach its test run"), replay():
        run(asking(server), tmp_path, monkeypatch)
    assert server.requests == []
