"""`vcr_marker = true`: a suite that was written for vcrpy runs on cuemark as it is."""

import re
import sys

import pytest
from scripted import completion, json_reply

ASKING = """
import json, os, urllib.request

def ask(text="Hi", url=os.environ["CHAT_URL"], **headers):
    body = {"model": "m", "messages": [{"role": "user", "content": text + os.environ.get("EDIT", "")}]}
    headers = {"content-type": "application/json", "x-shop": "shop-0451-private", **headers}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)["choices"][0]["message"]["content"]
"""
CONFTEST = """
import pytest

@pytest.fixture(scope="module")
def vcr_config():
    return {
        "record_mode": "all",
        "filter_headers": [("X-Shop", "x"), "content-type"],
        "match_on": ["uri"],
    }
"""
MARKED = """
import pytest
from asking import ask

@pytest.mark.vcr("another.yaml")
@pytest.mark.default_cassette("named.yaml")
def test_marked():
    assert ask() == "Hello"
"""
VIEWED = """
import json, pytest
from asking import ask

@pytest.mark.vcr
def test_viewed(vcr, vcr_cassette, cassette):
    is_replay = vcr.record_mode == "none"
    assert (len(vcr), vcr.play_count, vcr.all_played) == ((2, 0, False) if is_replay else (0, 0, True))
    ask("One", authorization="Bearer some-key")
    assert vcr.play_counts == ({0: 1} if is_replay else {})
    ask("Two")
    assert (len(vcr_cassette), vcr.play_count, vcr.all_played) == (2, 2 * is_replay, is_replay)
    assert [json.loads(one.body)["messages"][0]["content"] for one in vcr.requests] == ["One", "Two"]
    first, response = vcr.requests[0], vcr.responses[0]
    assert (first.method, first.path) == ("POST", "/v1/chat/completions")
    assert first.headers["Content-Type"] == "application/json"
    assert "authorization" not in first.headers and "x-shop" not in first.headers
    assert response["status"]["code"] == 200 and b"Hello" in response["body"]["string"]
    assert vcr._path == str(cassette.path)

def test_unmarked(vcr):
    assert vcr is None
"""
BLOCKS = """
import asyncio, http.client, vcr
from asking import ask

ORIGINAL = http.client.HTTPConnection
recorder = vcr.VCR(cassette_library_dir="tapes", filter_headers=["x-shop"], record_mode="all")

def test_block():
    with recorder.use_cassette("block.yaml") as tape:
        assert http.client.HTTPConnection is ORIGINAL
        assert ask() == "Hello"
    assert len(tape.requests) == 1

@recorder.use_cassette
def test_decorated():
    assert ask() == "Hello"

def test_injected_and_async():
    @vcr.use_cassette("async.yml", inject_cassette=True, filter_headers=["x-shop"])
    async def main(tape):
        ask()
        return len(tape)
    assert asyncio.run(main()) == 1
"""
# What matters of pytest-vcr, which cannot be installed beside pytest-recording.
PYTEST_VCR = """
import pytest
from vcr import VCR

def pytest_addoption(parser):
    parser.addoption("--vcr-record")

@pytest.fixture(scope="module")
def vcr(vcr_config):
    return VCR(**vcr_config)

@pytest.fixture
def vcr_cassette():
    raise AssertionError("vcrpy's cassette")
"""


@pytest.fixture
def run(pytester, server, monkeypatch):
    server.respond = lambda request: json_reply(completion("Hello"), headers={"x-shop": "shop-0451-private"})
    monkeypatch.setenv("CHAT_URL", server.chat_url)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others take seconds to load
    pytester.makepyprojecttoml("[tool.cuemark]\nvcr_marker = true\n[tool.pytest.ini_options]\n")
    pytester.makepyfile(asking=ASKING, conftest=CONFTEST, test_marked=MARKED)
    return lambda *arguments: pytester.runpytest_subprocess("-p", "cuemark", "--strict-markers", *arguments)


def files(pytester):
    found = (path for path in pytester.path.rglob("*") if path.suffix in (".json", ".yaml", ".yml"))
    return {path.relative_to(pytester.path).as_posix(): path.read_text() for path in found}


@pytest.mark.parametrize("setting", ["cuemark.vcr_marker = true", "cuemark = { vcr_marker = true }"])
def test_the_setting_counts_however_toml_spells_it(run, pytester, setting):
    pytester.makepyprojecttoml(f"[tool]\n{setting}\n")
    run("--record-mode=once").assert_outcomes(passed=1)
    assert list(files(pytester)) == ["cassettes/test_marked/test_marked.json"]


@pytest.mark.parametrize("plugin", [(), ("-p", "recording")], ids=["alone", "pytest-recording"])
def test_a_suite_records_replays_and_misses_an_edited_prompt(run, pytester, server, monkeypatch, plugin):
    pytester.makepyfile(test_viewed=VIEWED, test_blocks=BLOCKS)
    run(*plugin, "--record-mode=once").assert_outcomes(passed=6)
    recorded, sent = files(pytester), len(server.requests)
    assert sorted(recorded) == [
        "cassettes/test_marked/test_marked.json",
        "cassettes/test_viewed/test_viewed.json",
        "cassettes/vcr/async.yml.json",
        "cassettes/vcr/tapes/block.yaml.json",
        "cassettes/vcr/tapes/test_decorated.json",
    ]
    assert "shop-0451-private" not in "".join(recorded.values())

    replay = run(*plugin)
    replay.assert_outcomes(passed=6)
    assert replay.stdout.str().count("vcrpy's match_on is not used") == 1
    assert replay.stdout.str().count("record mode in the suite's settings is not used") == 1

    monkeypatch.setenv("EDIT", "!")
    edited = run(*plugin, "-o", "addopts=--record-mode=all")
    edited.assert_outcomes(passed=1, failed=5)
    edited.stdout.fnmatch_lines(["*+ Hi!", "*pytest * --cassette-record=missing"])
    run(*plugin, "--record-mode", "once").assert_outcomes(passed=1, failed=5)
    assert (files(pytester), len(server.requests)) == (recorded, sent)


def test_the_flags_record_again_and_switch_cassettes_off(run, pytester, server):
    run("--disable-recording").assert_outcomes(passed=1)
    assert not files(pytester)
    for flag, sent in (("--vcr-record=new_episodes", 2), ("--record-mode=rewrite", 3)):
        run(flag).assert_outcomes(passed=1)
        assert (len(server.requests), len(files(pytester))) == (sent, 1)


def test_filters_count_that_a_hook_sets(run, pytester):
    pytester.makeconftest("def pytest_recording_configure(vcr):\n    vcr.filter_headers = ['x-shop']")
    run("--record-mode=once").assert_outcomes(passed=1)
    [text] = files(pytester).values()
    assert "shop-0451-private" not in text


def test_with_pytest_vcr_the_vcr_fixture_stays_a_recorder(run, pytester):
    pytester.makepyfile(
        pytest_vcr=PYTEST_VCR,
        test_marked="""
        import pytest
        from asking import ask

        @pytest.fixture(scope="module")
        def vcr(vcr):
            vcr.filter_sensitive_data = {"<NAME>": lambda: "Ada Lovelace"}
            return vcr

        def test_without_the_marker(vcr_cassette):
            ask("Ada Lovelace")
            assert len(vcr_cassette) == 1
        """,
    )
    run("-p", "pytest_vcr", "--vcr-record=once").assert_outcomes(passed=1)
    assert "Lovelace" not in files(pytester)["cassettes/test_marked/test_without_the_marker.json"]


def test_secrets_that_share_a_placeholder_are_all_hidden(run, pytester):
    pytester.makepyfile(
        test_marked="""
        import pytest
        from asking import ask

        @pytest.mark.vcr(filter_sensitive_data=[("<NAME>", "Ada Lovelace"), ("<NAME>", "Alan Turing")])
        def test_it():
            ask("Ada Lovelace met Alan Turing")
        """
    )
    run("--record-mode=once").assert_outcomes(passed=1)
    assert not re.search("Lovelace|Turing", files(pytester)["cassettes/test_marked/test_it.json"])


def test_the_option_counts_in_a_pyproject_above_pytests_root(run, pytester):
    pytester.makefile(".ini", **{"sub/pytest": "[pytest]\npythonpath = .."})
    pytester.makepyfile(**{"sub/test_sub": MARKED})
    run("sub", "--cassette-record=missing").assert_outcomes(passed=1)
    assert list(files(pytester)) == ["sub/cassettes/test_sub/test_marked.json"]


def test_ignored_hosts_stay_live(run, pytester, server):
    pytester.makeconftest(CONFTEST.replace('"record_mode": "all"', '"ignore_localhost": True'))
    run().assert_outcomes(passed=1)
    assert (len(server.requests), files(pytester)) == (1, {})


def test_a_cassette_that_holds_a_loopback_call_replays_it(run, pytester, server):
    test = MARKED.replace("ask()", f"ask(url={server.url + '/search'!r})")
    pytester.makepyfile(
        asking=ASKING.replace('"model": "m", "messages"', '"filters"'),
        test_marked=test.replace("def test", "@pytest.mark.cassette(include_hosts='*')\ndef test"),
    )
    run("--record-mode=once").assert_outcomes(passed=1)
    pytester.makepyfile(test_marked=test)
    run().assert_outcomes(passed=1)
    assert len(server.requests) == 1


def test_block_network_refuses_sockets_unless_the_test_records(run, pytester, server):
    pytester.makepyfile(
        test_blocked=f"""
        import socket, pytest

        def connect():
            with socket.socket() as connection:
                connection.connect(("127.0.0.1", {server.url.rpartition(":")[2]}))

        def test_blocked():
            with pytest.raises(RuntimeError, match="Network is disabled"):
                connect()

        @pytest.mark.block_network(allowed_hosts=["127"])
        def test_allowed():
            connect()
        """
    )
    run("--block-network", "--cassette-record=missing").assert_outcomes(passed=3)
    run("--block-network").assert_outcomes(passed=3)


def test_a_refused_call_and_a_suites_own_fixture_survive_the_move(run, pytester, server, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p cuemark -p recording")
    pytester.makepyprojecttoml("[tool.pytest.ini_options]")
    pytester.makeconftest("")
    pytester.makepyfile(
        test_marked="""
        import pytest, vcr as vcrpy
        from asking import ask

        @pytest.mark.vcr
        def test_refused():
            with pytest.raises(vcrpy.errors.CannotOverwriteExistingCassetteException):
                ask()

        class TestOwn:
            @pytest.fixture
            def vcr(self):
                with vcrpy.use_cassette("own.yaml") as tape:
                    yield tape

            @pytest.mark.vcr
            def test_own(self, vcr):
                assert (ask(), len(vcr)) == ("Hello", 1)
        """
    )
    run().assert_outcomes(passed=2)
    moved = pytester.run(sys.executable, "-m", "cuemark", "migrate")
    moved.stdout.fnmatch_lines(["Of 2 tests * 2 passed on cuemark."])
    monkeypatch.setenv("EDIT", "!")
    run().assert_outcomes(failed=2, errors=1)  # a block raises its miss again as it closes
    assert len(server.requests) == 1


def test_random_words_and_a_stale_request_survive_the_move(run, pytester, server, monkeypatch):
    server.respond = lambda request: json_reply(completion("Hello\x95"))
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p cuemark -p recording")
    pytester.makepyprojecttoml("[tool.pytest.ini_options]")
    pytester.makeconftest("")
    pytester.makepyfile(
        asking=ASKING.replace(
            "    headers = {",
            '    body["messages"] += [{"result": os.environ["WORDS"]}] if "WORDS" in os.environ else []\n'
            "    headers = {",
        ),
        test_marked="""
        import pathlib, pytest, yaml
        from asking import ask

        @pytest.mark.vcr
        def test_random(monkeypatch):
            counter = pathlib.Path("runs")
            counter.write_text(words := (counter.read_text() if counter.exists() else "") + "more words ")
            monkeypatch.setenv("WORDS", words)
            ask()

        @pytest.mark.vcr
        def test_stale(vcr):
            ask()
            assert b'"Hi"' in vcr.requests[0].body
            if vcr.record_mode == "none":
                assert yaml.safe_load(pathlib.Path(vcr._path).read_text("utf-8"))
        """,
    )
    run("--record-mode=once").assert_outcomes(passed=2)
    monkeypatch.setenv("EDIT", " there")
    moved = pytester.run(sys.executable, "-m", "cuemark", "migrate")
    moved.stdout.fnmatch_lines(["*test_random: $.messages*.result", "Of 2 tests * 2 passed on cuemark."])
    monkeypatch.setenv("EDIT", "!")
    run().assert_outcomes(failed=2)


HOOKS = r"""
import re, pytest

def on_request(request):
    request.headers.pop("X-Mail")
    request.uri = re.sub(r"acct=\w+", "acct=X", request.uri)
    request.body = re.sub(rb"\w+@corp\.example", b"EMAIL", request.body).decode()
    return request

def on_response(response):
    del response["headers"]["X-Desk"]
    response["headers"] = {k: v for k, v in response["headers"].items() if k not in {"X-Tenant"}}
    response["body"]["string"] = response["body"]["string"].replace(b"Smith", b"NAME")
    return response

@pytest.fixture
def vcr_config():
    return {"before_record_request": [on_request], "before_record_response": on_response}
"""
HOOKED = """
import os, pytest
from asking import ask

@pytest.mark.vcr
def test_hooked():
    url = os.environ["CHAT_URL"] + "?acct=acme"
    assert ask("Write to alice@corp.example", url, **{"x-mail": "bob"}).startswith("Dear")
"""


def stored(pytester):
    return b"".join(path.read_bytes() for path in pytester.path.rglob("*") if is_written(path))


def is_written(path):
    return path.is_file() and path.suffix not in (".py", ".pyc") and not path.name.startswith("std")


def test_what_the_suites_hooks_hide_is_not_recorded_and_the_rest_counts(run, pytester, server, monkeypatch):
    headers = {"x-tenant": "north", "x-desk": "seventh", "x-kept": "plain"}
    server.respond = lambda request: json_reply(completion("Dear Smith"), headers=headers)
    pytester.makepyfile(conftest=HOOKS, test_marked=HOOKED)
    run("--record-mode=once").assert_outcomes(passed=1)
    assert b"alice@" in server.requests[0].body
    assert all(text in stored(pytester) for text in (b"Write to EMAIL", b"Dear NAME", b"x-kept"))
    assert not re.search(b"alice|bob|acme|Smith|north|seventh", stored(pytester))
    run().assert_outcomes(passed=1)
    monkeypatch.setenv("EDIT", " now")
    run().assert_outcomes(failed=1)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("before_record_request=lambda request: None", "a before_record hook leaves it out"),
        ("before_record_response=lambda response: 1 / 0", "before_record_response raised ZeroDivisionError"),
        ("before_record=lambda one: setattr(one, 'body', None) or one", "removes its whole body"),
        ("before_save_interaction=print", "before_save_interaction is not run"),
    ],
)
def test_a_call_that_a_hook_cannot_clean_is_not_saved(run, pytester, options, why):
    pytester.makepyfile(test_marked=MARKED.replace('"another.yaml"', options))
    ran = run("--record-mode=once")
    ran.stdout.fnmatch_lines([f"*The call is not saved: *{why}*"])
    assert ran.ret == 1
    assert b"Hello" not in stored(pytester)


def test_paths_that_differ_in_their_ending_are_different_cassettes(run, pytester, server):
    answers = iter("123")
    server.respond = lambda request: json_reply(completion(next(answers)))
    pytester.makepyfile(
        test_marked="""
        import vcr
        from asking import ask

        def test_endings():
            assert [vcr.use_cassette(name)(ask)() for name in ("x.yaml", "x.json", "x")] == ["1", "2", "3"]
        """
    )
    run("--record-mode=once").assert_outcomes(passed=1)
    run().assert_outcomes(passed=1)


def test_a_file_that_a_test_opens_twice_keeps_and_counts_the_calls_of_both(run, pytester, monkeypatch):
    pytester.makepyprojecttoml("[tool.cuemark]\nvcr_marker = true\ndrop_unused = true\n")
    pytester.makepyfile(
        test_marked="""
        import os, vcr
        from asking import ask

        def test_twice():
            for text in ("One", os.environ.get("SECOND", "Two")):
                with vcr.use_cassette("x.yaml"):
                    ask(text)
        """
    )
    run("--record-mode=new_episodes").stdout.fnmatch_lines(["0 replayed, 2 recorded, 0 missed, 0 unused"])
    replay = run().stdout.str()
    assert ("2 replayed, 0 recorded, 0 missed, 0 unused" in replay, "unused in" in replay) == (True, False)
    monkeypatch.setenv("SECOND", "Three")
    edited = run("--record-mode=new_episodes").stdout.str()
    assert ("1 recorded, 0 missed, 1 unused" in edited, edited.count("unused in")) == (True, 1)


def test_a_miss_suggests_no_rule_for_a_whole_message(run, monkeypatch):
    run("--record-mode=once").assert_outcomes(passed=1)
    monkeypatch.setenv("EDIT", "-there2")
    missed = run().stdout.str()
    assert ("+ Hi-there2" in missed, "volatile=" in missed) == (True, False)
