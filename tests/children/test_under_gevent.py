"""Children record and replay in a suite that gevent has patched, before cuemark was loaded or after."""

import sys
from pathlib import Path

import asking
import needs
import pytest
from scripted import completion, json_reply

SUITE = """
import os, shlex, subprocess, sys, asking, pytest

URL = {url!r}
PYTHON = [sys.executable, "-c", f"import asking; print(asking.ask({{URL!r}}))"]

@pytest.mark.cassette
@pytest.mark.parametrize("command", [PYTHON, asking.curl(URL)], ids=["python", "curl"])
def test_child(command):
    assert b"Hello" in subprocess.check_output(command)
    assert os.system(shlex.join(command) + " | grep -q Hello") == 0  # it stops every greenlet
"""
PATCH = "from gevent import monkey; monkey.patch_all()"
STARTS = {
    "before": f"{PATCH}; import pytest",
    "after": f"import cuemark, pytest\nwith cuemark.use_cassette('early.json'): pass\n{PATCH}",
}


@pytest.mark.parametrize("when", STARTS)
def test_children_record_and_replay(when, pytester, server, monkeypatch):
    needs.before_python_3_15("gevent")
    server.respond = lambda request: json_reply(completion("Hello"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(asking=Path(asking.__file__).read_text(), test_it=SUITE.format(url=server.chat_url))
    start = [sys.executable, "-c", f"{STARTS[when]}; raise SystemExit(pytest.main())", "-p", "cuemark"]
    for mode in ("missing", "none"):
        result = pytester.run(*start, f"--cassette-record={mode}", timeout=90)
        result.assert_outcomes(passed=2)
        assert (result.ret, "Traceback" in result.stderr.str(), len(server.requests)) == (0, False, 4)
