"""What must hold for the memory, Redis and file stores alike."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from freezing import freeze_time
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scripted import chat, completion, json_reply

import cuemark
from cuemark import CassetteMiss, Frame, Recording, Request, Response, Stats

FRAMES = [Frame(b"data: one\n\n", 5.0), Frame(b"data: two\n\n", 12.5)]
TIERS = pytest.mark.parametrize("stream", [False, True], ids=["plain", "stream"])


def answer(body):
    return Recording(Response(chunks=[body]))


def test_it_is_both_tiers_and_says_its_kind(store, request):
    assert isinstance(store, cuemark.Cache) and isinstance(store, cuemark.StreamCache)
    assert cuemark.kind_of(store) == request.node.callspec.params["store"]


def test_a_recording_comes_back_whole(store):
    request = Request("POST", "https://llm.test/v1/messages", {"anthropic-version": "1"}, b'{"b":1.0,"a":2}')
    headers = [("link", "a"), ("link", "b")]
    response = Response(429, headers, [b"data: \xff\n\n", b"data: 2"], "sse", "dropped", [1.5, 2.5], 1.0, 3.0)
    store.set("k", Recording(response, request, "k", "acme", "tenant", "2026-01-02T03:04:05+00:00"))
    found = store.get("k")
    assert (found.response, found.request) == (response, request)
    assert (found.provider, found.tenant, found.recorded_at) == (
        "acme",
        "tenant",
        "2026-01-02T03:04:05+00:00",
    )


def test_a_list_of_frames_comes_back_equal(store):
    frames = list(FRAMES)
    store.set_stream("stream:k", frames, 0)
    store.set("k", iter(frames))
    frames.clear()
    assert store.get_stream("stream:k") == FRAMES
    assert store.get("k") == FRAMES


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    st.lists(st.builds(Frame, st.binary(min_size=1) | st.text(min_size=1).map(str.encode), st.floats(0, 1e6)))
)
def test_any_bytes_round_trip(store, frames):
    store.set_stream("stream:k", frames, 0)
    assert list(store.get_stream("stream:k")) == frames


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ({"id": 1}, "not dict"),
        ("text", "not str"),
        (b"", "not bytes"),
        (None, "not NoneType"),
        ([FRAMES[0], b"x"], "item 1 is bytes"),
        ([Frame("text")], "frame 0 is str"),
    ],
)
def test_another_value_is_refused_and_the_old_one_stays(store, value, named):
    store.set("k", FRAMES)
    for put in (store.set, store.set_stream):
        with pytest.raises(TypeError, match=named):
            put("k", value)
    assert list(store.get("k")) == FRAMES


def test_the_key_of_a_body_that_cannot_be_encoded_is_refused(store):
    with pytest.raises(TypeError, match="not None"):
        store.set(cuemark.key({"a": object()}, provider="openai"), FRAMES)


def test_set_replaces_and_delete_removes_only_its_own_slot(store):
    for key, body in [("k", b"old"), ("k", b"new"), ("k#2", b"again"), ("stream:k", b"streamed")]:
        store.set(key, answer(body))
    assert [store.get(key).response.body for key in ("k", "k#2")] == [b"new", b"again"]
    store.delete("k#2")
    store.delete_stream("stream:k")
    store.delete("never set")
    assert (store.get("k#2"), store.get_stream("stream:k"), store.stats.size) == (None, None, 1)


def test_clear_empties_both_tiers(store):
    store.set("k", answer(b"x"))
    store.set_stream("stream:k", FRAMES, 0)
    store.clear()
    store.clear()
    assert (store.get("k"), store.get_stream("stream:k")) == (None, None)
    assert (store.stats.size, store.stats.bytes) == (0, 0)


def test_stats_count_look_ups_and_contents(store):
    assert store.stats == Stats(0, 0, 0, 0) and store.stats.hit_rate == 0
    store.set("k", answer(b"x" * 5000))
    store.set_stream("stream:k", FRAMES, 0)
    store.get("k"), store.get("k"), store.get_stream("stream:k"), store.get("other")
    stats = store.stats
    assert (stats.hits, stats.misses, stats.size, stats.hit_rate) == (3, 1, 2, 0.75)
    assert 5000 < stats.bytes < 6000


def test_a_ttl_ends_a_recording_on_both_tiers_and_zero_is_for_ever(store):
    store.set("long", FRAMES, 60)
    store.set("renewed", FRAMES, 0.05)
    store.set("renewed", FRAMES, 0)
    store.set("short", FRAMES, 0.05)
    store.set_stream("stream:short", FRAMES, 0.05)
    time.sleep(0.1)
    assert store.get("long") and store.get("renewed")
    assert (store.get("short"), store.get_stream("stream:short")) == (None, None)
    with pytest.raises(ValueError, match="ttl must be a number of 0 or more"):
        store.set("k", FRAMES, -1)


def test_a_ttl_counts_real_time(store):
    store.set("k", FRAMES, 60)
    with freeze_time("2100-01-01"):
        assert store.get("k") is not None


def test_threads_lose_nothing(store):
    keys = [f"k{number}" for number in range(32)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: store.set(key, answer(key.encode())), keys))
        assert list(pool.map(lambda key: store.get(key).response.body.decode(), keys)) == keys


@TIERS
def test_repeats_replay_in_order_and_then_miss(store, stream, ask, server, record, replay, path):
    with record(store=store):
        first = ask(stream=stream)
    with record(store=store):
        live = [ask(stream=stream), ask(stream=stream)]
    assert live[0] == first != live[1] and len(server.requests) == 2
    with pytest.raises(CassetteMiss, match="recorded twice"), replay(store=store) as cassette:
        again = [ask(stream=stream), ask(stream=stream)]
        ask(stream=stream)
    assert again == live and not path.exists()
    assert (cassette.stats.hits, cassette.stats.misses, cassette.stats.size) == (2, 1, 2)


def test_recording_all_replaces_the_answer(store, ask, record, replay):
    with record(store=store):
        ask()
    with record(store=store, record="all"):
        fresh = ask()
    with replay(store=store):
        assert ask() == fresh
    assert store.stats.size == 1


@TIERS
def test_the_ttl_option_gives_a_miss_that_says_so_and_records_again(store, stream, ask, record, replay):
    with record(store=store, ttl=0.05):
        old = ask(stream=stream)
    time.sleep(0.1)
    with pytest.raises(CassetteMiss, match="has expired"), replay(store=store, ttl=0.05):
        ask(stream=stream)
    with record(store=store, ttl=0.05):
        assert ask(stream=stream) != old
    time.sleep(0.1)  # or the next block replays that answer just before it expires
    with record(store=store, ttl=60):
        new = ask(stream=stream)
    with replay(store=store, ttl=60):
        assert ask(stream=stream) == new


def test_a_miss_shows_the_nearest_recording(store, ask, record, replay):
    with record(store=store):
        ask("Summarise in 3 lines"), ask("Something else")
    with pytest.raises(CassetteMiss) as miss, replay(store=store):
        ask("Summarise in 5 lines")
    assert f"in the {store.kind} store" in str(miss.value)
    assert "- Summarise in 3 lines\n  + Summarise in 5 lines" in str(miss.value)


def test_a_volatile_rule_added_after_recording_matches(store, ask, server, record, replay):
    def twice():
        return [ask(f"Ticket {uuid4()}") for _ in range(2)]

    with record(store=store):
        live = twice()
    with replay(store=store, volatile="uuid"):
        assert twice() == live
    with record(store=store, volatile="uuid"):
        live = [*twice(), ask(f"Ticket {uuid4()}")]
    with replay(store=store, volatile="uuid"):
        assert [*twice(), ask(f"Ticket {uuid4()}")] == live
    assert len(server.requests) == 3


def test_tenants_do_not_share(store, ask, record, replay):
    with record(store=store, tenant="a"):
        ask()
    with pytest.raises(CassetteMiss), replay(store=store, tenant="b"):
        ask()


def test_a_failed_test_stores_nothing(store, ask, record):
    with pytest.raises(ZeroDivisionError), record(store=store):
        ask()
        raise ZeroDivisionError
    assert store.stats.size == 0


def test_an_outage_is_not_shared(store, server, send, record):
    server.reply(json_reply({"error": "down"}, 503))
    with pytest.warns(cuemark.CassetteWarning, match="status 503"), record(store=store):
        send(server.chat_url, chat(stream=True))
    assert store.stats.size == 0


def test_secrets_are_scrubbed(store, server, send, record):
    secret = "sk-test-0123456789abcdefghijklmnop"
    server.reply(json_reply(completion(f"Your key is {secret}")))
    with record(store=store) as cassette:
        send(f"{server.chat_url}?key={secret}", chat(secret), headers={"authorization": f"Bearer {secret}"})
    found = store.get(cassette.calls[0].key)
    held = pickle.dumps((found.request, found.response))
    assert b"Your key is" in held and secret.encode() not in held
