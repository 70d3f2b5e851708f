"""Scripted tests in a new project, which has no cassette, no key and no settings."""

import pytest

PROJECT = """
import os, openai, pytest

@pytest.fixture(scope="module")
def shared():
    return openai.OpenAI()

@pytest.fixture
def client():
    return openai.OpenAI()

def ask(client):
    return client.responses.create(model="gpt-5", input="Hi").output_text

def script(c):
    c.reply("Hello")

def test_a_fixtures_client(client, cassette):
    cassette.reply("Hello")
    assert ask(client) == "Hello"

def test_a_shared_client_and_a_helper(shared, cassette):
    script(cassette)
    assert ask(shared) == "Hello"

@pytest.mark.cassette
def test_a_test_that_cannot_script_gets_no_placeholder():
    assert "OPENAI_API_KEY" not in os.environ
"""


@pytest.mark.parametrize("flags", [[], ["--cassette-record=all"], ["--no-cassettes"]], ids=str)
def test_it_needs_nothing_and_leaves_nothing(pytester, flags):
    pytester.makepyfile(PROJECT)
    result = pytester.runpytest_subprocess("-p", "no:asyncio", *flags)
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["2 scripted, with simulated usage"])
    assert not list(pytester.path.glob("cassettes/**/*.json"))


def test_an_unused_reply_fails_the_test(pytester):
    pytester.makepyfile("def test_it(cassette): cassette.reply('Hello')")
    result = pytester.runpytest("-p", "no:asyncio")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*Reply 1 ('Hello') was never used*"])


def test_a_recording_run_sends_no_placeholder_and_hides_no_login(pytester, server):
    pytester.makepyfile(f"""
        import os, openai, pytest

        @pytest.fixture
        def client():
            assert "AWS_ACCESS_KEY_ID" not in os.environ
            return openai.OpenAI(base_url="http://127.1:{server.server_port}/v1")

        def test_its_own_code_sees_none(cassette): assert "ANTHROPIC_API_KEY" not in os.environ
        def test_without_a_key(client, cassette): client.responses.create(model="gpt-5", input="Hi")
    """)
    result = pytester.runpytest_subprocess("-p", "no:asyncio", "--cassette-record=missing")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["This call's API key is a placeholder*"])
    assert server.requests == []
