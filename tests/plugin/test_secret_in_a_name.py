"""A secret in a parameter id is stored nowhere, and its test still finds its own recordings."""

import pytest

KEY = "sk-proj-" + "aB3dE5gH7j" * 5
HIDDEN = ("aB3dE5gH7j", "acct-", "Zq81LmN4pR7sT2vW")
MISSING, ACCEPT = "--cassette-record=missing", "--cassette-record=accept"
SUITE = f"""
import os, cuemark, pytest
from asking import ask

values = ["{KEY}", "2-{KEY}", "acct-1", "acct-2", "Zq81LmN4pR7sT2vW"]
each = pytest.mark.parametrize("value", values)
rules = {{"patterns": [r"acct-\\d"]}} if os.environ.get("RULES") else {{}}

@pytest.fixture(scope="session")
def cassette_config():
    return {{"redact": rules}}

@pytest.fixture(scope="module", params=values[:1])
def shared(request):
    return ask(os.environ["URL"])

def check(value):
    assert ask(os.environ["URL"], str(values.index(value)))

@each
@pytest.mark.cassette
def test_own(value, shared):
    check(value)

@each
@pytest.mark.cassette("shared")
def test_shared(value):
    check(value)

@each
def test_block(value):
    with cuemark.use_cassette("cassettes/block.json", redact=rules):
        check(value)
"""


@pytest.fixture
def run(project, server):
    project.write(SUITE)
    return lambda *flags, **variables: project.passes(*flags, URL=server.chat_url, **variables)


def leaks(project):
    stored = repr(project.cassettes())
    return [secret for secret in HIDDEN if secret in stored]


def test_it_is_hidden_and_replays_where_it_is_not_known(run, project, server):
    run(MISSING, "--cassette-report=report.html", RULES="1", MY_API_KEY=HIDDEN[2])
    assert not [secret for secret in HIDDEN if secret in (project.path / "report.html").read_text("utf-8")]
    recorded, calls = project.cassettes(), len(server.requests)
    assert (leaks(project), len(recorded)) == ([], 8)
    assert "0 missed, 0 unused" in run()
    run(MISSING, "--cassette-prune")
    assert (project.cassettes(), len(server.requests)) == (recorded, calls)


def test_an_old_name_replays_is_reported_and_is_replaced(run, project, server, command, monkeypatch):
    project.write(SUITE.replace("shared):", "):"))
    run(MISSING)
    calls, known = len(server.requests), {"RULES": "1", "MY_API_KEY": HIDDEN[2]}
    assert "0 missed, 0 unused" in run(**known)
    assert leaks(project) == list(HIDDEN[1:])

    monkeypatch.setenv("MY_API_KEY", HIDDEN[2])
    ran = command("check", project.path / "cassettes")
    assert ran.status and "3 secrets" in ran.out and HIDDEN[2] not in ran.out

    run(ACCEPT, **known)
    assert (leaks(project), len(server.requests)) == ([], calls)
    assert "0 missed, 0 unused" in run()


def test_compare_leaves_an_old_name_in_its_file(run, project, server):
    run(MISSING)
    before, calls = project.cassettes(), len(server.requests)
    run("--cassette-record=compare", RULES="1", MY_API_KEY=HIDDEN[2])
    assert (project.cassettes(), len(server.requests)) == (before, calls)
