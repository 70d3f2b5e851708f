"""`allow_breaks` as an option, and what a cassette keeps of it and of `expect_break`."""

import json
import sys
from functools import partial

import httpx
import openai
import provider_shapes
import pytest
from scripted import completion, json_reply

import cuemark

SUITE = """
import os, httpx, pytest

def talk():
    history = [{"role": "user", "content": "Hi"}]
    for day in (1, 2):
        system = {"role": "system", "content": f"It is 2026-03-0{day}."}
        httpx.post(os.environ["URL"], json={"model": "m", "messages": [system, *history]})
        history += [{"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Go on"}]
"""


@pytest.fixture(autouse=True)
def hello(server, monkeypatch):
    server.respond = lambda _: json_reply(completion("Hello"))
    monkeypatch.setenv("URL", server.chat_url)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "talk.json"


def requests():
    history = [{"role": "user", "content": "Hi"}]
    for day in (1, 2):
        yield {"model": "m", "messages": [{"role": "system", "content": f"It is 2026-03-0{day}."}, *history]}
        history += [{"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Go on"}]


@pytest.fixture
def talk(path, server):
    def run(record, reason=None, **options):
        with cuemark.use_cassette(path, record=record, **options) as cassette:
            if reason:
                cassette.prompt_cache.expect_break(reason)
            for body in requests():
                httpx.post(server.chat_url, json=body)
        return cassette

    return run


def stored(path):
    return [finding.expected for finding in cuemark.PromptCache(cuemark.load(path).calls).findings]


def stamp(path):
    return path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()


@pytest.mark.parametrize(
    ("given", "expected", "shown"),
    [
        ({"reason": "a new day"}, "a new day", "a break: a new day"),
        ({"allow_breaks": ["clock"]}, "allow_breaks has clock", "breaks: clock"),
    ],
)
def test_the_commands_agree_with_the_test(talk, path, command, given, expected, shown):
    talk("all", **given)
    assert stored(path) == [expected]
    checked = command("check", path)
    assert checked.status == 0
    assert checked.out == "Checked 2 calls in 1 cassette: 0 cache problems, 0 secrets, 1 expected.\n"
    assert shown in command("show", path).out
    assert json.loads(command("report", path, "--json").out)["tests"][0]["faults"] == 0


@pytest.mark.parametrize("record", ["missing", "accept"])
def test_an_excuse_comes_and_goes_without_a_live_call(talk, path, server, record):
    talk("all")
    plain = path.read_bytes()
    server.stop()
    talk(record, "a new day")
    assert stored(path) == ["a new day"]
    before = stamp(path)
    talk(record, "a new day")
    assert stamp(path) == before
    without = talk(record)
    assert len(without.prompt_cache.breaks) == len(cuemark.PromptCache(without.calls).breaks) == 1
    assert path.read_bytes() == plain


@pytest.mark.parametrize("record", ["none", "verify"])
def test_a_mode_that_writes_nothing_stores_no_excuse(talk, path, record):
    talk("all")
    before = stamp(path)
    talk(record, "a new day", allow_breaks="tools")
    assert stamp(path) == before


def test_recording_the_same_answers_again_updates_the_excuse(talk, path):
    talk("all", "a new day")
    before = stamp(path)
    talk("all", "a new day")
    assert stamp(path) == before
    talk("all", "midnight")
    assert stored(path) == ["midnight"]


@pytest.mark.parametrize("padding", ["", "and so on " * 8], ids=["short", "where-it-is-cut"])
def test_a_secret_in_the_reason_is_not_stored(talk, path, padding):
    secret = "correct-horse-battery-staple"
    talk("all", f"{padding}{secret} is rotated {padding}", redact={"values": [secret]})
    assert "correct" not in path.read_text()
    assert "REDACTED is" in stored(path)[0]


def test_the_excuse_for_a_failed_attempt_goes_to_its_retry(path, server):
    answers = iter([200, 500, 200])
    server.respond = lambda _: json_reply(completion("Hello"), next(answers), {"retry-after-ms": "1"})
    with (
        cuemark.use_cassette(path, record="all") as cassette,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client,
    ):
        cassette.prompt_cache.expect_break("a new day")
        for body in requests():
            client.chat.completions.create(**body)
    assert (len(cassette.calls), len(cuemark.load(path).calls), stored(path)) == (3, 2, ["a new day"])


def test_redis_keeps_the_excuse(talk, redis_url, raw_redis):
    store = cuemark.RedisCache(redis_url)
    key = talk("all", store=store).calls[1].key
    talk("missing", "a new day", store=store)
    assert [excuse.reason for excuse in store.get(key).excuses] == ["a new day"]
    changes = raw_redis.info("persistence")["rdb_changes_since_last_save"]
    talk("missing", "a new day", store=store)
    assert raw_redis.info("persistence")["rdb_changes_since_last_save"] == changes
    assert len(talk("missing", store=store).prompt_cache.breaks) == 1
    assert store.get(key).excuses == ()


def test_an_unknown_kind_is_a_bad_option(path):
    with pytest.raises(cuemark.OptionError, match=r"'allow_breaks' in use_cassette.*Did you mean 'clock'"):
        cuemark.use_cassette(path, allow_breaks=["clocks"])


def test_a_tests_kinds_add_to_the_projects(pytester):
    pytester.makepyprojecttoml("[tool.cuemark]\nprefix_stable = true\nallow_breaks = ['clock']")
    test = "@pytest.mark.cassette(allow_breaks='tools')\ndef test_it():\n    talk()"
    pytester.makepyfile(SUITE + test)
    pytester.runpytest_subprocess("--cassette-record=all").assert_outcomes(passed=1)
    [path] = pytester.path.rglob("test_it.json")
    assert [excuse.kinds for excuse in cuemark.load(path).calls[1].excuses] == [("tools",)]
    run = partial(pytester.run, sys.executable, "-m", "cuemark")
    assert run("check", path).ret == 0
    assert json.loads(run("report", path, "--json").stdout.str())["tests"][0]["faults"] == 0
    pytester.makepyprojecttoml("[tool.cuemark]")
    assert run("check", path).ret == 1


def test_each_user_of_a_shared_cassette_has_its_own_excuse(pytester, server, command):
    pytester.chdir()
    test = "@pytest.mark.cassette('both')\ndef test_{}(prompt_cache):\n    {}\n    talk()\n".format
    expecting = "prompt_cache.expect_break('a new day')"
    pytester.makepyfile(SUITE + test("one", expecting) + test("two", "pass"))
    pytester.runpytest_subprocess("--cassette-record=missing").assert_outcomes(passed=2)
    server.stop()
    [path] = pytester.path.rglob("both.json")
    assert "1 cache problem, 0 secrets, 1 expected" in command("check", path).out

    pytester.makepyfile(SUITE + test("one", expecting) + test("two", expecting))
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["*`expect_break`*differs*--cassette-record=accept"])
    pytester.runpytest_subprocess("--cassette-record=accept").assert_outcomes(passed=2)
    assert command("check", path).status == 0
    pytester.runpytest_subprocess().stdout.no_fnmatch_line("*expect_break*")


@pytest.mark.parametrize("scripted", [1, 12])
def test_check_finds_no_fault_in_the_gap_that_scripted_turns_leave(path, server, command, scripted):
    server.respond = lambda _: provider_shapes.anthropic(False)
    history = []
    with cuemark.use_cassette(path, record="missing") as cassette:
        for turn in range(scripted + 2):
            if turn == 1:
                cassette.reply("Hello", times=scripted)
            block = {"type": "text", "text": f"Question {turn}"}
            last = {"role": "user", "content": [block | {"cache_control": {"type": "ephemeral"}}]}
            body = {"model": "claude-sonnet-4-5", "system": "Rules. " * 3000, "messages": [*history, last]}
            httpx.post(f"{server.url}/v1/messages", json=body)
            history += [{"role": "user", "content": [block]}, {"role": "assistant", "content": "Hello"}]
        assert not [finding for finding in cassette.prompt_cache.findings if finding.app_fault]
    ran = command("check", path)
    assert "2 calls in 1 cassette: 0 cache problems" in ran.out
