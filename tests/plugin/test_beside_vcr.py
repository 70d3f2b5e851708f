"""cuemark and pytest-recording in one suite."""

from functools import partial

import pytest
from scripted import completion, json_reply

SUITE = """
import asyncio, os
from json import dumps
import aiohttp, httpx, httpx2, pytest, requests, vcr

URL = os.environ["CHAT_URL"]
IS_OLD = int(vcr.__version__.partition(".")[0]) < 9  # it sees neither httpx2 nor aiohttp's `json=`

async def with_aiohttp(url, json):
    as_text = {"data": dumps(json), "headers": {"content-type": "application/json"}}
    body = as_text if IS_OLD else {"json": json}
    async with aiohttp.ClientSession() as session, session.post(url, **body) as response:
        await response.read()

POSTS = {"httpx": (httpx if IS_OLD else httpx2).post, "requests": requests.post}
POSTS["aiohttp"] = lambda url, json: asyncio.run(with_aiohttp(url, json))

def turn(post, number):
    system = "Be brief. " * 50 + (os.environ.get("CHANGE", "") if number else "")
    history = [{"role": "user", "content": f"Question {n}"} for n in range(number + 1)]
    history[1:1] = [{"role": "assistant", "content": "Hi"}] * number
    post(URL, json={"model": "m", "messages": [{"role": "system", "content": system}, *history]})

@pytest.fixture(params=POSTS)
def post(request):
    turn(POSTS[request.param], 0)  # before our fixtures are set up
    return POSTS[request.param]

def judge(post, prompt_cache, ledger):
    turn(post, 1)
    prompt_cache.assert_prefix_stable()
    assert prompt_cache.marks() == [0, 90]
    assert ledger.get_mark("localhost").mark_tokens == 90

@pytest.mark.vcr
def test_theirs_first(post, prompt_cache, ledger):
    judge(post, prompt_cache, ledger)

@pytest.mark.cassette
def test_ours(post, prompt_cache, ledger):
    judge(post, prompt_cache, ledger)

@pytest.mark.vcr
def test_theirs_again(post, prompt_cache, ledger):
    judge(post, prompt_cache, ledger)
"""


@pytest.fixture
def run(pytester, server, monkeypatch):
    def respond(request):
        cached = 90 * (len(request.json["messages"]) > 2)
        return json_reply(
            completion("Hi", prompt_tokens=100 + cached, prompt_tokens_details={"cached_tokens": cached})
        )

    server.respond = respond
    monkeypatch.setenv("CHAT_URL", server.chat_url)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others take seconds to load
    pytester.makepyfile(test_both=SUITE)
    return partial(pytester.runpytest_subprocess, "-p", "cuemark", "-p", "recording")


def test_both_record_and_replay_and_the_checks_see_what_is_sent_now(run, pytester, server, monkeypatch):
    run("--record-mode=once", "--cassette-record=missing").assert_outcomes(passed=9)
    made = sorted(path.suffix for path in pytester.path.glob("cassettes/*/*"))
    assert made == [".json"] * 3 + [".yaml"] * 6
    server.stop()
    run().assert_outcomes(passed=9)
    monkeypatch.setenv("CHANGE", "It is late.")
    changed = run("-k", "theirs_first", "--cassette-report=report.html")
    changed.assert_outcomes(failed=3, deselected=6)
    changed.stdout.fnmatch_lines(["*The prompt's prefix is not stable*", "*+*It is late.*"])
    changed.stdout.fnmatch_lines(["Wrote *report.html: 3 tests, *, 3 cache problems"])


def test_the_checks_watch_live_calls_when_vcrpy_is_switched_off(run, pytester):
    pytester.makepyfile(
        test_both=SUITE.replace("(post, prompt_cache, ledger):", "(prompt_cache, ledger, post):").replace(
            "judge(post, prompt_cache, ledger)", "judge(prompt_cache, ledger, post)"
        )
    )
    run("--disable-recording", "-k", "theirs_first").assert_outcomes(passed=3, deselected=6)
    assert not list(pytester.path.glob("cassettes/*/*"))


def test_the_marker_without_its_plugin_is_explained(run, pytester):
    result = pytester.runpytest_subprocess("-p", "cuemark", "-k", "theirs_first and httpx")
    result.stdout.fnmatch_lines(["*neither pytest-recording nor pytest-vcr has opened a cassette*"])
