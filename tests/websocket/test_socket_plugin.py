"""WebSockets under the marker."""

from pathlib import Path

import pytest
import socket_servers
from socket_servers import realtime, serving

SHARED = """
import pytest
from websockets.sync.client import connect
from socket_servers import said

@pytest.fixture(scope="module")
def ws():
    with connect(URL) as connection:
        yield connection

@pytest.mark.cassette
@pytest.mark.parametrize("text", ["one", "two"])
def test_turn(ws, text, cassette):
    if text == "one":
        assert "session.created" in ws.recv(20)
    for message in said(text):
        ws.send(message)
    while "response.done" not in ws.recv(20):
        pass
    assert [call.text for call in cassette.calls] == [f"you said {text} "]
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini(f"[pytest]\naddopts = -p cuemark\npythonpath = {Path(socket_servers.__file__).parent}")

    def run(source, url, *arguments):
        pytester.makepyfile(test_app=f"URL = {url!r}\n{source}")
        return pytester.runpytest_subprocess(*arguments)

    return run


def test_a_fixtures_connection_serves_each_test_from_its_own_cassette(run):
    with serving(realtime) as server:
        run(SHARED, server.url(), "--cassette-record=missing").assert_outcomes(passed=2)
        run(SHARED, server.url()).assert_outcomes(passed=2)
        alone = run(SHARED, server.url(), "-k", "two")
    alone.assert_outcomes(failed=1)
    alone.stdout.fnmatch_lines(["*earlier turns were in other tests*"])
    assert server.connections == 1


def test_a_miss_on_a_fixtures_connection_names_a_command_that_records_it(run):
    changed = SHARED.replace('["one", "two"]', '["one", "other"], ids=["one", "two"]')
    with serving(realtime) as server:
        run(SHARED, server.url(), "--cassette-record=missing").assert_outcomes(passed=2)
        missed = run(changed, server.url())
        missed.stdout.fnmatch_lines(["*If that is intended: pytest test_app.py --cassette-record=all"])
        run(changed, server.url(), "test_app.py", "--cassette-record=all").assert_outcomes(passed=2)
    run(changed, server.url()).assert_outcomes(passed=2)


def test_a_socket_to_a_remote_model_outside_any_cassette_is_refused(run):
    source = "from socket_servers import chat\ndef test_forgotten(): chat(URL, 'one')\n"
    source += "import pytest\n@pytest.mark.cassette\ndef test_marked(): pass"
    with serving(realtime) as server:
        result = run(source, server.url(host="127.1"))  # a spelling that we take for a remote host
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*A call to a model at 127.1 was made outside any cassette*"])
    assert server.connections == 0


def test_a_renamed_test_takes_over_its_connection(run, pytester):
    source = "from socket_servers import chat\ndef test_old(cassette): chat(URL, 'one')\n"
    with serving(realtime) as server:
        for name in ("test_old", "test_new"):
            renamed = source.replace("test_old", name)
            run(renamed, server.url(), "--cassette-record=missing").assert_outcomes(passed=1)
    assert server.connections == 1
    assert {path.stem for path in pytester.path.glob("cassettes/*/*")} == {"test_old", "test_new"}
