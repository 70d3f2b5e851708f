"""Whole runs with only the marker: recorded, then replayed with the server stopped and no key."""

import shutil
from pathlib import Path

import pytest
from scripted import completion, json_reply

PROJECT = Path(__file__).with_name("project")


@pytest.fixture
def run(pytester, server, monkeypatch):
    shutil.copytree(PROJECT, pytester.path, dirs_exist_ok=True)
    server.respond = lambda request: json_reply(completion(request.json["messages"][0]["content"].upper()))
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(*arguments, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return pytester.runpytest_subprocess("-p", "cuemark", *arguments, timeout=90)

    return run


def record(run, server, file, passed):
    run(file, "--cassette-record=missing", OPENAI_API_KEY="dummy-0123456789").assert_outcomes(passed=passed)
    server.stop()


def prompts(pytester):
    import cuemark

    files = (pytester.path / "cassettes").rglob("*.json")
    return {f.stem: [call.text for call in cuemark.load(f).calls] for f in files}


def test_an_mcp_server_over_stdio(run, server, pytester):
    record(run, server, "with_mcp.py", 1)
    assert prompts(pytester) == {"test_tool": ["HELLO"]}
    run("with_mcp.py").assert_outcomes(passed=1)
    run("with_mcp.py", WORD="other").stdout.fnmatch_lines(["CassetteMiss: *", "*+ other"])


def test_a_uvicorn_app_of_a_session_fixture_serves_each_test_from_its_own_cassette(run, server, pytester):
    record(run, server, "with_uvicorn.py", 3)
    assert prompts(pytester) == {f"test_app[{word}]": [word.upper()] for word in ("one", "two", "three")}
    run("with_uvicorn.py", "-k", "three").assert_outcomes(passed=1)
    (pytester.path / "cassettes" / "with_uvicorn" / "test_app[one].json").unlink()
    result = run("with_uvicorn.py")
    result.assert_outcomes(failed=1, passed=2)
    result.stdout.fnmatch_lines(["CassetteMiss: No recording matches*test_app?one?.json."])


def test_cassette_server_in_a_wider_fixture(run, server, pytester):
    record(run, server, "with_base_url.py", 3)
    assert prompts(pytester) == {f"TestWithGateway.test_word[{w}]": [w.upper()] for w in ("one", "two")}
    run("with_base_url.py").assert_outcomes(passed=3)
