"""The example suite of thirty tests, after an edit of the system prompt that they share."""

import shutil
from pathlib import Path

import pytest
from scripted import completion, json_reply

ROOT = Path(__file__).parents[2]


@pytest.fixture
def edit(pytester, monkeypatch):
    """Each run has no key, and no server unless the test names one."""
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "examples/shared_prompt", pytester.path, dirs_exist_ok=True, ignore=skip)
    shutil.copytree(ROOT / "cassettes/examples/shared_prompt", pytester.path / "cassettes")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:9")
    app = pytester.path / "support_bot.py"
    return lambda old, new: app.write_text(app.read_text().replace(old, new))


def run(pytester, *arguments):
    return pytester.runpytest_subprocess("-p", "cuemark", "-p", "xdist", *arguments)


def test_one_word_gives_one_message_and_accept_turns_it_green(command, edit, pytester):
    edit("briefly", "kindly")
    for arguments in ([], ["-n", "2"]):
        result = run(pytester, *arguments)
        result.assert_outcomes(failed=30)
        assert len(result.outlines) < 32
        assert result.stdout.str().count("Answer kindly") == 1
        result.stdout.fnmatch_lines(["*in 30 tests, with one cause*", "Recording again takes up to 60 call*"])
    run(pytester, "--cassette-record=accept").assert_outcomes(passed=30)
    result = run(pytester)
    result.assert_outcomes(passed=30)
    result.stdout.fnmatch_lines(["60 accepted: *"])
    assert [command("check", pytester.path, *flags).status for flags in ([], ["--strict"])] == [0, 1]


def test_missing_against_the_real_server_clears_the_marks(
    local_provider, command, edit, pytester, monkeypatch
):
    edit("briefly", "kindly")
    run(pytester, "--cassette-record=accept").assert_outcomes(passed=30)
    monkeypatch.setenv("CUEMARK_TEST_PROVIDER", local_provider)
    run(pytester, "--cassette-record=missing").stdout.fnmatch_lines(
        ["0 replayed, 60 recorded, 0 missed, 0 un*"]
    )
    assert command("check", pytester.path, "--strict").status == 0


def test_a_clock_is_one_cause_and_a_cache_break(edit, pytester):
    edit("SYSTEM}]", "f'It is {__import__(\"datetime\").datetime.now()}. {SYSTEM}'}]")
    result = run(pytester)
    result.stdout.fnmatch_lines(["*in 30 tests, with one cause*", "This breaks the prompt cache: *the time*"])


def test_other_failures_and_other_readers_keep_their_reports(edit, pytester):
    edit("briefly", "kindly")
    pytester.makepyfile(test_other="def test_other(): assert 1 + 1 == 3")
    with (pytester.path / "conftest.py").open("a") as conftest:
        conftest.write("def pytest_terminal_summary(terminalreporter):\n")
        conftest.write("    print('I see', len(terminalreporter.stats['failed']))\n")
    result = run(pytester, "--junitxml=results.xml")
    result.stdout.fnmatch_lines(["*assert (1 + 1) == 3", "I see 31", "FAILED test_other.py*", "*31 failed*"])
    assert (pytester.path / "results.xml").read_text().count("<failure") == 31
    assert run(pytester, "-vv").stdout.str().count("\nFAILED test_support_bot.py") == 30


ASKING = """
import os, pytest
from asking import ask

@pytest.fixture(scope="module")
def shared():
    return ask(os.environ["URL"], os.environ["WORD"])

@pytest.mark.cassette(record="missing")
@pytest.mark.parametrize("number", range(3))
def test_it(shared, number):
    ask(os.environ["URL"], f"{shared} {number}")

@pytest.mark.cassette
@pytest.mark.xfail(raises=ZeroDivisionError)
def test_known_fault():
    ask(os.environ["URL"])
    1 / 0
"""


def test_fixtures_markers_and_xfail_do_not_bend_accept_or_verify(pytester, server, monkeypatch):
    pytester.makepyfile(test_app=ASKING)
    shutil.copy(ROOT / "tests/support/asking.py", pytester.path)
    server.respond = lambda request: json_reply(completion("a"))
    for name, value in (("URL", server.chat_url), ("WORD", "one"), ("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")):
        monkeypatch.setenv(name, value)
    run(pytester, "--cassette-record=missing").assert_outcomes(passed=3, xfailed=1)
    monkeypatch.setenv("WORD", "two")
    run(pytester, "--cassette-record=verify", "-k", "test_it").stdout.fnmatch_lines(
        ["*up to 4 call(s) and 28 *"]
    )
    run(pytester, "--cassette-record=accept").assert_outcomes(passed=3, xfailed=1)
    assert len(server.requests) == 5
    server.respond = lambda request: json_reply({"error": {"code": "model_not_found"}}, 404)
    run(pytester, "--cassette-record=verify", "-k", "known_fault").assert_outcomes(failed=1)
