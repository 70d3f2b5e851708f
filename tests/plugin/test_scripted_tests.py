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

def script(cassette):
    cassette.reply("Hello")

def test_a_fixtures_client(client, cassette):
    cassette.reply("Hello")
    assert ask(client) == "Hello"

def test_a_shared_client_and_a_helper(shared, cassette):
    script(cassette)
    assert ask(shared) == "Hello"

def test_a_test_without_a_script_gets_no_placeholder(cassette):
    assert not hasattr(cassette, "bot") or cassette.bot.reply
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
