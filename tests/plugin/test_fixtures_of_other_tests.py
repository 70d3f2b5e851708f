"""Wider fixtures that tests without a cassette use."""

import pytest
from scripted import json_reply

MISSING = "--cassette-record=missing"
CONFTEST = """
    import urllib.request
    @pytest.fixture(scope="session")
    def index():
        urllib.request.urlopen(os.environ["SEARCH"], b"create").close()
        return ask("name the index")
"""
MARKED = "def test_marked(index, cassette): ask(index)"


@pytest.fixture
def run(project, server, monkeypatch):
    """Gives the paths that a passing run has asked the server for. 127.1 stands for a remote host."""
    server.respond = lambda request: json_reply({}) if request.path == "/index" else project.answer(request)
    project.write(CONFTEST, "conftest.py")
    project.write(MARKED, "test_marked.py")

    def run(*arguments):
        before = len(server.requests)
        project.passes(*arguments, SEARCH=f"http://127.1:{server.server_port}/index")
        return [request.path for request in server.requests[before:]]

    return run


@pytest.mark.parametrize("replayed", [(), ("-k", "plain"), ("-k", "not plain"), ("test_marked.py",)], ids=str)
def test_only_its_calls_to_models_are_recorded(project, run, replayed):
    project.write("def test_plain(index): pass", "test_plain.py")
    run(MISSING)
    assert "/index" not in project.cassettes()["fixture.index.json"]
    assert run(*replayed) == ["/index"]


def test_what_one_file_recorded_is_not_replayed_for_the_others(project, run):
    project.write("def test_plain(index): pass", "test_plain.py")
    run(MISSING, "test_marked.py")
    assert (run("test_marked.py"), run()) == ([], ["/index"])


@pytest.mark.parametrize("replayed", [(), ("test_marked.py",), ("test_marked.py::test_marked",)], ids=str)
def test_all_is_recorded_if_each_of_its_tests_has_a_cassette(project, run, replayed):
    project.write("@pytest.fixture\ndef index(): pass\ndef test_plain(index): pass", "test_plain.py")
    run(MISSING)
    assert run(*replayed) == []


def test_include_hosts_has_a_host_recorded_all_the_same(project, run):
    project.write("def test_plain(index): pass", "test_plain.py")
    project.write('[tool.cuemark]\ninclude_hosts = ["127.1"]', "pyproject.toml")
    run(MISSING)
    assert run() == []


@pytest.mark.parametrize("flags", [(), (MISSING,)], ids=str)
def test_a_fixture_that_no_cassette_test_uses_is_untouched(project, flags):
    project.write("""
        import subprocess, sys
        @pytest.fixture(scope="session")
        def variables():
            return subprocess.check_output([sys.executable, "-c", "import os; print(*os.environ)"])
        def test_plain(variables): assert b"CUEMARK_PARENT" not in variables
        def test_marked(request, cassette): pass
    """)
    project.passes(*flags)


def test_a_test_that_asks_for_it_only_as_it_runs_is_told_what_to_do(project, server):
    project.write("""
        @pytest.fixture(scope="session")
        def plan(): return ask("plan")
        def test_marked(plan, cassette): pass
        def test_plain(request): request.getfixturevalue("plan")
    """)
    assert "test_plain has no cassette and asks for the fixture plan only as it runs" in project.passes(
        MISSING
    )
