"""What Redis adds: sharing, and a server that can fail."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import anthropic
import pytest
import redis
import redis_server
from scripted import chat, completion, json_reply

import cuemark
from cuemark import CassetteError, CassetteMiss, Frame, RedisCache
from cuemark.storage.redis_ import RedisView
from cuemark.wire.messages import Context

FRAMES = [Frame(b"data: one\n\n", 5.0)]
PASSWORD = "hunter2hunter2"
ALONE = ("-p", "no:asyncio", "-p", "no:langsmith_plugin", "-p", "no:hypothesispytest", "-p", "no:anyio")


@pytest.fixture
def use(tmp_path, redis_url):
    return lambda name, **options: cuemark.use_cassette(tmp_path / name, store=redis_url, **options)


@pytest.mark.parametrize("names", [("a", "b"), ("same", "same")])
def test_two_that_race_to_record_one_request_both_replay(names, use, ask, server):
    both_asked = threading.Barrier(2)

    def talk(name, pause=lambda: None):
        pause()  # or one could find the other's answer in the journal
        first = ask()
        pause()
        return first, ask(f"{name} follows up on {first}")

    def record(name):
        with use(name, record="missing"):
            return talk(name, lambda: both_asked.wait(10))

    with ThreadPoolExecutor(2) as pool:
        live = list(pool.map(record, names))
    assert len(server.requests) == 4
    for name, own in zip(names, live, strict=True):
        with use(name):
            assert talk(name) in ([own] if names[0] != names[1] else live)


def test_a_test_keeps_the_answer_it_built_on_when_another_records_again(use, ask, server, redis_url):
    with use("a", record="missing"):
        shared = ask()
    with use("b", record="missing"):
        assert ask() == shared
    with use("a", record="all"):
        fresh = ask()
    for name, expected in [("a", fresh), ("b", shared), ("newcomer", fresh)]:
        with use(name):
            assert ask() == expected
    assert RedisCache(redis_url).stats.size == 2
    with use("b", record="all"):
        ask()
    assert RedisCache(redis_url).stats.size == 2  # nobody is left for the first answer


def test_a_run_with_nothing_new_writes_nothing(use, ask, raw_redis):
    changes = []
    for _ in range(2):
        with use("a", record="missing"):
            ask()
        changes.append(raw_redis.info("persistence")["rdb_changes_since_last_save"])
    assert changes[0] == changes[1]


def test_one_tests_ttl_does_not_cut_short_anothers_answer(use, ask, raw_redis):
    def seconds_left(name, **options):
        with use(name, **options):
            ask()
        return raw_redis.ttl(*raw_redis.keys())

    assert seconds_left("a", record="all", ttl=500) == pytest.approx(500, abs=5)
    assert seconds_left("a", record="all", ttl=100) == pytest.approx(100, abs=5)
    assert seconds_left("b", record="missing", ttl=900) == pytest.approx(100, abs=5)
    assert seconds_left("b", record="all", ttl=10) == pytest.approx(100, abs=5)
    assert seconds_left("b", record="all") == -1
    assert seconds_left("a", record="all", ttl=10) == -1


def test_clear_touches_only_its_own_recordings(redis_url, raw_redis):
    raw_redis.set("session", "1")
    raw_redis.hset("cuemark:settings", "a", "1")
    caches = [
        RedisCache(redis_url),
        RedisCache(redis_url, prefix="*"),
        RedisCache(f"{redis_url}?prefix=cuemark:b"),
    ]
    for cache in caches:
        cache.set("k", FRAMES)
    caches[1].clear()
    assert [cache.stats.size for cache in caches] == [1, 0, 1]
    caches[0].clear()
    assert sorted(raw_redis.keys()) == [b"cuemark:b:call:k", b"cuemark:settings", b"session"]


def test_the_url_may_give_a_ttl_and_the_clients_settings(redis_url, raw_redis):
    cache = RedisCache(f"{redis_url}?ttl=50&socket_timeout=2&decode_responses=true")
    cache.set("k", FRAMES)
    assert list(cache.get("k")) == FRAMES and 40 < raw_redis.ttl("cuemark:call:k") <= 50


VERSION_1 = {
    "cuemark": 1,
    "key": "k",
    "response": {
        "status": 200,
        "headers": {"content-type": "text/event-stream"},
        "framing": "sse",
        "frames": [[5.0, "data: one\n\n"]],
    },
}


def test_version_2_is_what_is_written(redis_url, raw_redis):
    cache = RedisCache(redis_url)
    cache.set("k", FRAMES)
    context = Context(sender="job 2", delay_ms=1.5, done_ms=2.5, via="outer", credentials=("A_KEY", "B_KEY"))
    cache.set("k", replace(cache.get("k"), context=context))
    written = raw_redis.hgetall("cuemark:call:k")
    added = {
        "cuemark": 2,
        "sender": "job 2",
        "delay_ms": 1.5,
        "done_ms": 2.5,
        "via": "outer",
        "credentials": "A_KEY B_KEY",
    }
    assert json.loads(written[b"answer:" + written[b"latest"]]) == VERSION_1 | added
    assert cache.get("k").context == context


def test_version_1_opens_and_stays_marked_when_it_is_saved_again(redis_url, raw_redis):
    cache = RedisCache(redis_url)
    fields = {"latest": "gone", "test:t": "1", "answer:1": json.dumps(VERSION_1)}
    raw_redis.hset("cuemark:call:old", mapping=fields)
    cache.set("again", old := RedisView(cache, "t").get("old"))
    for recording in (old, cache.get("again")):
        assert (list(recording), recording.context) == (FRAMES, Context(format=1))


@pytest.mark.parametrize(
    ("entry", "said"),
    [(json.dumps(VERSION_1 | {"cuemark": 3}), "version 3.*Upgrade"), ("{", "damaged"), ("[]", "damaged")],
)
def test_an_entry_that_cannot_be_read_is_an_error_and_no_live_call(entry, said, use, ask, server, raw_redis):
    with use("a", record="missing"):
        ask()
    [name] = raw_redis.keys()
    raw_redis.hset(name, b"answer:" + raw_redis.hget(name, "latest"), entry)
    with pytest.raises(CassetteMiss, match=said), use("a", record="missing"):
        ask()
    assert len(server.requests) == 1
    with use("a", record="all"):
        fixed = ask()
    with use("a"):
        assert ask() == fixed


def test_a_miss_in_a_large_store_is_compared_with_the_tests_own_recordings(use, ask, redis_url):
    cache = RedisCache(redis_url)
    for number in range(501):
        cache.set(f"other{number}", FRAMES)
    with use("a", record="missing"):
        ask("In 3 lines")
    with pytest.raises(CassetteMiss, match="- In 3 lines"), use("a"):
        ask("In 5 lines")


@pytest.mark.parametrize("mode", ["none", "missing", "all"])
def test_an_unreachable_server_fails_the_test_even_if_the_app_swallows_it(mode, server, replay):
    port = redis_server.free_port()
    with (
        pytest.raises(CassetteMiss, match=f"Cannot use the Redis store at 127.0.0.1:{port}/0"),
        replay(store=f"redis://127.0.0.1:{port}", record=mode),
        anthropic.Anthropic(base_url=server.url, api_key="dummy") as client,
        pytest.raises(CassetteMiss),
    ):
        client.messages.create(max_tokens=5, **chat())
    assert not server.requests


def test_a_server_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cache = RedisCache(f"redis://127.0.0.1:{silent.getsockname()[1]}?socket_timeout=0.1")
        with pytest.raises(CassetteError, match="Timeout"):
            cache.get("k")


def test_a_server_that_goes_before_the_save_costs_no_paid_response(ask, server, record):
    port = redis_server.free_port()
    cache = RedisCache(f"redis://127.0.0.1:{port}")
    with (
        pytest.raises(CassetteError, match="Cannot use"),
        record(store=cache),
        redis_server.running(port=port),
    ):
        live = ask()
    for _ in range(2):  # the second time, the pool holds a connection to a server that has gone
        with redis_server.running(port=port):
            assert cache.stats.size == 0
            cache.set("k", FRAMES)
    with redis_server.running(port=port), record(store=cache):
        assert ask() == live
    assert len(server.requests) == 1


def test_a_user_who_may_only_read_can_replay(ask, record, replay):
    with redis_server.running() as port, redis.Redis("127.0.0.1", port) as admin:
        admin.execute_command("ACL", "SETUSER", "ci", "on", ">p@ss/1", "~cuemark:*", "+@read", "+@connection")
        with record(store=f"redis://127.0.0.1:{port}"):
            live = ask()
        with replay(store=f"redis://ci:p%40ss%2F1@127.0.0.1:{port}"):
            assert ask() == live


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "redis://",
        "redis://localhost:port",
        "redis://localhost/db",
        "redis://localhost?typo=1",
        None,
    ],
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(ValueError, match="Redis URL"):
        RedisCache(url)


def test_no_failure_shows_the_password(pytester, server, monkeypatch):
    pytester.makepyfile(
        f"""
        import json, os, urllib.request, pytest, cuemark

        def url(number):
            return json.loads(os.environ["URLS"])[number]

        @pytest.mark.parametrize("number", range(6))
        def test_option(number):
            with cuemark.use_cassette("c.json", store=url(number)):
                urllib.request.urlopen("{server.chat_url}", b"{{}}")

        @pytest.mark.parametrize("number", range(6))
        def test_store(number):
            cache = cuemark.RedisCache(url(number))
            cache.get("k")

        def test_another_option():
            cuemark.use_cassette("c.json", store=url(0), record="typo")
        """
    )
    with redis_server.running(password="another") as port:
        urls = [
            f"redis://:{PASSWORD}@127.0.0.1:{port}",
            f"redis://127.0.0.1:{port}?password={PASSWORD}",
            f"redis://user:{PASSWORD}@127.0.0.1:{redis_server.free_port()}",
            f"redis://localhost:{PASSWORD}/x@127.0.0.1:{port}",
            f"redis://localhost:{PASSWORD}#x@127.0.0.1:{port}",
            f"reddis://:{PASSWORD}@127.0.0.1:{port}",
        ]
        monkeypatch.setenv("URLS", json.dumps(urls))
        result = pytester.runpytest_subprocess(*ALONE, "--showlocals", "--tb=long")
    result.assert_outcomes(failed=13)
    assert "Cannot use the Redis store" in result.stdout.str()
    assert PASSWORD not in result.stdout.str() + result.stderr.str()


def test_xdist_workers_share_a_store_that_pyproject_names(pytester, server, redis_url, monkeypatch):
    server.respond = lambda request: json_reply(completion(str(request.port)), delay=0.05)
    pytester.makepyprojecttoml(f'[tool.pytest.ini_options]\n[tool.cuemark]\nstore = "{redis_url}"')
    pytester.makepyfile(
        f"""
        import json, urllib.request, pytest

        def ask(text):
            body = json.dumps({{"model": "m", "messages": [{{"role": "user", "content": text}}]}}).encode()
            with urllib.request.urlopen("{server.chat_url}", body) as response:
                return response.read().decode()

        @pytest.mark.cassette
        @pytest.mark.parametrize("number", range(8))
        def test_talk(number):
            ask(f"{{number}} follows up on {{ask('Hi')}}")
        """
    )
    pytester.runpytest_subprocess(*ALONE, "-n2", "--cassette-record=all").assert_outcomes(passed=8)
    server.stop()
    monkeypatch.chdir(pytester.mkdir("elsewhere"))
    result = pytester.runpytest_subprocess(*ALONE, "..")
    result.assert_outcomes(passed=8)
    result.stdout.fnmatch_lines(["16 replayed, 0 recorded*"])
    assert not (pytester.path / "cassettes").exists()
