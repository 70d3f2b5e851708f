"""The `store` option, and stores that users write."""

import pickle

import pytest
from scripted import json_reply

from cuemark import (
    CassetteError,
    CassetteMiss,
    MemoryCache,
    OptionError,
    RedisCache,
    kind_of,
)


def both(ask):
    return ask("plain"), ask("streamed", stream=True)


def test_streams_live_in_memory_while_plain_responses_live_in_redis(redis_url, ask, record, replay, path):
    plain, streams = RedisCache(redis_url), MemoryCache()
    with record(store=(plain, streams)) as cassette:
        live = both(ask)
    assert [plain.keys(), streams.keys()] == [[call.key] for call in cassette.calls]
    with replay(store=[redis_url, streams]) as cassette:
        assert both(ask) == live
    assert cassette.stats.size == 2 and not path.exists()
    streams.clear()
    with pytest.raises(CassetteMiss, match="in the memory store"), replay(store=(plain, streams)):
        both(ask)


def test_one_tier_can_stay_in_the_cassette_file(ask, record, replay, prompts_in):
    store = ("file", MemoryCache())
    with record(store=store):
        live = both(ask)
    with replay(store=store):
        assert both(ask) == live
    assert prompts_in() == ["plain"]


def test_memory_by_name_is_one_store_for_the_process(ask, record, replay, path):
    with record(store="memory"):
        live = ask(str(path))
    with replay(store="memory"):
        assert ask(str(path)) == live
    assert not path.exists()


def test_a_store_with_one_tier_leaves_the_other_to_the_file(dict_cache, ask, record, replay, prompts_in):
    with record(store=dict_cache, ttl=60):
        live = both(ask)
    with replay(store=dict_cache, ttl=60):
        assert both(ask) == live
    assert (prompts_in(), len(dict_cache.held), kind_of(dict_cache)) == (["streamed"], 1, "unknown")


def test_two_stores_find_their_tiers_in_either_order(dict_cache, frame_cache, ask, record, replay, path):
    with record(store=(frame_cache, dict_cache)):
        live = both(ask)
    with replay(store=(dict_cache, frame_cache)):
        assert both(ask) == live
    assert not path.exists()


def test_a_store_of_bare_frames_is_given_the_ttl_and_trusted_with_it(frame_cache, ask, record, replay):
    for _ in range(2):
        with record(store=frame_cache, ttl=60):
            first = ask(stream=True)
    with record(store=frame_cache, ttl=60):
        live = [ask(stream=True), ask(stream=True)]
    with replay(store=frame_cache, ttl=60):
        assert [ask(stream=True), ask(stream=True)] == live == [first, live[1]]
    assert frame_cache.ttls == [60, 60]


def test_a_store_of_bare_frames_never_turns_an_error_into_a_success(frame_cache, ask, server, record):
    server.reply(json_reply({"error": "too long"}, 400))
    with pytest.raises(CassetteError, match="keeps only frames"), record(store=frame_cache):
        ask(stream=True)
    assert not frame_cache.held


def test_a_store_that_fails_to_save_loses_no_paid_response(dict_cache, ask, server, record, replay):
    def full(key, response):
        raise OSError("disk full")

    dict_cache.set = full
    with pytest.raises(CassetteError, match=r"DictCache.*disk full"), record(store=dict_cache):
        live = ask()
    del dict_cache.set
    with record(store=dict_cache):
        assert ask() == live
    dict_cache.held = pickle.loads(pickle.dumps(dict_cache.held))
    with replay(store=dict_cache):
        assert ask() == live
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("get", "said"), [(lambda key: 1 / 0, "ZeroDivisionError"), (lambda key: {"id": 1}, "not dict")]
)
def test_a_store_that_fails_to_read_fails_the_test_and_nothing_goes_live(
    get, said, dict_cache, ask, server, record
):
    dict_cache.get = get
    with pytest.raises(CassetteMiss, match=said), record(store=dict_cache):
        ask()
    assert not server.requests


@pytest.mark.parametrize(
    ("store", "said"),
    [
        ("memroy", "'file', 'memory', a Redis URL"),
        ({}, "dict is neither a Cache"),
        (MemoryCache, "Give an instance"),
        (["memory"] * 3, "not 3"),
    ],
)
def test_a_bad_store_is_refused(store, said, replay):
    with pytest.raises(OptionError, match=said):
        replay(store=store)


def test_two_stores_for_the_same_tier_are_refused(dict_cache, replay):
    with pytest.raises(OptionError, match="the other a StreamCache"):
        replay(store=(dict_cache, dict_cache))
