"""What must hold on every HTTP library."""

import gc
import gzip
import json
import time
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import brotli
import pytest
import zstandard
from odd_servers import unanswered_url
from scripted import DONE, DROP, Reply, chat, completion, delta, json_reply, sse_reply

from cuemark import CassetteMiss, CassetteWarning
from cuemark.wire import codings

STREAMED = chat(stream=True)
EVENTS = [delta(word) for word in ("one ", "two ", "three ", "four ", "five")]
# A reader that leaves a stream early abandons httpx's own generators, with or without a cassette.
LEAVES_EARLY = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def spaced(events, gap):
    return [step for event in events for step in (gap, event)]


def test_a_plain_call_replays_byte_for_byte_without_the_server(client, server, record, replay):
    server.reply(json_reply(completion("Paris"), headers={"x-meaning": "kept", "cf-ray": "noise"}))
    with record() as cassette:
        live = client.send(server.chat_url, chat())
    assert not cassette.calls[0].replayed
    assert server.requests[0].json == chat()
    server.stop()

    with replay() as cassette:
        again = client.send(server.chat_url, chat())
    assert (again.status, again.body) == (200, live.body)
    assert again.headers == {
        "content-type": "application/json",
        "x-meaning": "kept",
        "content-length": str(len(live.body)),
    }
    [call] = cassette.calls
    assert (call.replayed, call.text, call.model, call.usage.input_tokens) == (True, "Paris", "m", 5)


def test_any_library_replays_what_another_recorded(client, send, server, record, replay):
    server.reply(sse_reply(*EVENTS, DONE))
    with record():
        send(server.chat_url, STREAMED)
    with replay():
        assert client.send(server.chat_url, STREAMED).chunks == [*EVENTS, DONE]


def test_events_reach_the_caller_as_they_arrive(client, server, record):
    server.reply(sse_reply(*spaced(EVENTS, 0.1)))
    with record():
        result = client.send(server.chat_url, STREAMED)
    assert result.chunks == EVENTS
    assert result.times[-1] - result.times[0] > 0.25


def test_offsets_are_arrivals_however_slowly_the_app_reads(client, server, record):
    if "-" in client.name or client.name == "aiohttp":
        pytest.skip("a blocking reader would stop the event loop; test_async.py has this case")
    server.reply(sse_reply(*spaced(EVENTS[:3], 0.03)))
    with record() as cassette:
        client.send(server.chat_url, STREAMED, on_chunk=lambda chunk: time.sleep(0.3))
    first, _, last = (frame.offset_ms for frame in cassette.calls[0].frames)
    assert first >= 30
    assert last - first < 280


@LEAVES_EARLY
def test_leaving_early_returns_at_once_and_replays_only_that_far(client, server, record, replay):
    server.reply(sse_reply(EVENTS[0], 30, *EVENTS[1:]))
    start = time.perf_counter()
    with record() as cassette:
        client.send(server.chat_url, STREAMED, limit=1)
    assert time.perf_counter() - start < 5
    assert cassette.calls[0].ending == "closed"

    with replay():
        assert client.send(server.chat_url, STREAMED, limit=1).chunks == EVENTS[:1]
    with pytest.raises(CassetteMiss, match=r"read further(.|\n)*record=.all"), replay():
        client.send(server.chat_url, STREAMED)


def test_a_dropped_stream_gives_its_events_then_the_librarys_own_error(client, server, record, replay):
    server.reply(sse_reply(*EVENTS[:2], DROP))
    for cassette in (record, replay):
        with cassette():
            result = client.send(server.chat_url, STREAMED, catch=True)
        assert result.body == b"".join(EVENTS[:2])
        assert isinstance(result.error, client.dropped)


def test_a_body_shorter_than_its_length_is_an_error_on_replay(client, send, server, record, replay):
    server.reply(
        Reply([b'{"id": ', DROP], headers={"content-length": "99", "content-type": "application/json"})
    )
    with record() as cassette:
        client.send(server.chat_url, chat(), catch=True)
    assert cassette.calls[0].ending == "dropped"
    with replay():
        assert isinstance(client.send(server.chat_url, chat(), catch=True).error, client.dropped)


@pytest.mark.parametrize("reply", [sse_reply(EVENTS[0], 30), sse_reply(delay=30)], ids=["body", "head"])
def test_a_recorded_timeout_replays_as_the_same_error(client, server, record, replay, reply):
    server.reply(reply)
    with record():
        live = client.send(server.chat_url, STREAMED, timeout=0.3, catch=True)
    with replay():
        again = client.send(server.chat_url, STREAMED, catch=True)
    assert isinstance(live.error, client.timeout)
    assert (type(again.error), again.body) == (type(live.error), live.body)


def test_a_refused_connection_replays_as_the_same_error(client, server, record, replay):
    server.stop()
    errors = []
    for cassette in (record, replay):
        with cassette():
            errors.append(client.send(server.chat_url, chat(), catch=True).error)
    assert errors[0] is not None
    assert type(errors[1]) is type(errors[0])


def test_a_connect_timeout_replays_as_the_same_error(client, record, replay):
    with unanswered_url() as url, record():
        live = client.send(url, chat(), timeout=0.2, catch=True).error
    with replay() as cassette:
        again = client.send(url, chat(), catch=True).error
    assert "time" in repr(live).lower()
    assert type(again) is type(live)
    assert type(getattr(again, "reason", None)) is type(getattr(live, "reason", None))
    assert cassette.calls[0].ending == "unreachable"


def test_frames_are_whole_events_however_the_network_cut_them(client, server, record, replay):
    events = [delta("naïve "), delta("😀"), DONE]
    body = b"".join(events)
    server.reply(sse_reply(*(body[at : at + 7] for at in range(0, len(body), 7))))
    with record() as cassette:
        assert client.send(server.chat_url, STREAMED).body == body
    assert [frame.chunk for frame in cassette.calls[0].frames] == events
    with replay() as cassette:
        assert client.send(server.chat_url, STREAMED).chunks == events
    assert cassette.calls[0].text == "naïve 😀"


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("br", brotli.compress),
        ("zstd", zstandard.compress),
    ],
)
def test_a_compressed_body_is_stored_decoded_and_replays_as_it_came(
    client, server, record, replay, path, coding, compress
):
    body = json.dumps(completion("Paris " * 50)).encode()
    reply = Reply(
        body=compress(body), headers={"content-type": "application/json", "content-encoding": coding}
    )
    server.reply(reply, reply)
    without_us = client.send(server.chat_url, chat(), catch=True)
    if without_us.error:
        pytest.skip(f"{client.name} cannot read {coding} here")
    with record():
        assert client.send(server.chat_url, chat()).body == without_us.body
    assert "Paris Paris" in path.read_text()
    with replay():
        again = client.send(server.chat_url, chat())
    assert again.headers["content-encoding"] == coding
    is_decoded = without_us.body == body
    assert (again.body if is_decoded else codings.decoder(coding)(again.body)) == body


@pytest.mark.parametrize("raw", ["中.txt".encode(), b"caf\xe9"], ids=["utf-8", "latin-1"])
def test_a_header_that_is_not_ascii_replays_the_same(client, server, record, replay, raw):
    server.reply(json_reply({}, headers={"x-name": raw.decode("latin-1")}))
    with record():
        live = client.send(server.chat_url, chat())
    with replay():
        assert client.send(server.chat_url, chat()).headers["x-name"] == live.headers["x-name"]


def test_a_redirect_is_followed_on_replay(client, server, record, replay):
    if client.name in ("botocore", "http.client"):
        pytest.skip(f"{client.name} follows no redirects")
    server.reply(Reply(body=b"", status=302, headers={"location": "/new"}), json_reply({"at": "new"}))
    for cassette in (record, replay):
        with cassette(include_hosts="127.0.0.1") as used:
            assert client.send(f"{server.url}/old").body == b'{"at": "new"}'
        assert [call.status for call in used.calls] == [302, 200]
    assert len(server.requests) == 2


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("DELETE", 204), ("GET", 404)])
def test_answers_without_a_body_replay(client, server, record, replay, method, status):
    server.reply(Reply(body=b"12345" if method == "HEAD" else b"", status=status))
    for cassette in (record, replay):
        with cassette(include_hosts="127.0.0.1") as used:
            result = client.send(f"{server.url}/thing", method=method)
        assert (result.status, result.body, used.calls[0].ending) == (status, b"", "complete")
        assert method != "HEAD" or result.headers["content-length"] == "5"


@pytest.mark.parametrize("body", [b'{"a":1}\n{"a":2}\n', bytes(range(256))], ids=["json-lines", "not-utf8"])
def test_bodies_that_are_not_json_are_keyed_as_bytes(client, server, record, replay, body):
    server.reply(Reply([body[:9], 0.02, body[9:]], headers={"content-type": "audio/mpeg"}))
    url, headers = f"{server.url}/upload", {"content-type": "application/octet-stream"}
    with record(include_hosts="127.0.0.1"):
        client.send(url, body, headers=headers)
    with replay(include_hosts="127.0.0.1"):
        assert client.send(url, body, headers=headers).body == body
    with pytest.raises(CassetteMiss), replay(include_hosts="127.0.0.1"):
        client.send(url, body + b" ", headers=headers)


def test_one_changed_word_is_a_miss_and_never_live(client, server, record, replay):
    server.respond = lambda request: json_reply(completion("Paris"))
    with record():
        client.send(server.chat_url, chat("Capital of France?"))
    with pytest.raises(CassetteMiss, match=r"- Capital of France\?\n  \+ Capital of Spain\?"), replay():
        client.send(server.chat_url, chat("Capital of Spain?"), catch=True)
    assert len(server.requests) == 1


def test_32_calls_on_8_threads_each_get_their_own_answer(client, server, record, replay):
    server.respond = lambda request: json_reply(completion(request.json["messages"][0]["content"]))

    def ask(number):
        return json.loads(client.send(server.chat_url, chat(str(number))).body)["choices"][0]["message"][
            "content"
        ]

    for cassette, numbers in ((record, range(32)), (replay, range(31, -1, -1))):
        with cassette(), ThreadPoolExecutor(8) as pool:
            assert list(pool.map(ask, numbers)) == list(map(str, numbers))
    assert len(server.requests) == 32


def test_paced_replay_keeps_the_offsets_and_fast_forward_divides_them(client, server, record, replay):
    server.reply(sse_reply(0.2, EVENTS[0], 0.2, EVENTS[1]))
    with record() as cassette:
        client.send(server.chat_url, STREAMED)
    offsets = [frame.offset_ms / 1000 for frame in cassette.calls[0].frames]
    for options, divisor in (({"replay": "paced"}, 1), ({"replay": "fast-forward", "ff_divisor": 4}, 4)):
        with replay(**options):
            times = client.send(server.chat_url, STREAMED).times
        assert all(0 <= at - offset / divisor < 0.25 for at, offset in zip(times, offsets, strict=True))


@pytest.mark.parametrize("limit", [{"max_frames": 20}, {"max_bytes": 2000}])
def test_past_a_limit_the_app_gets_its_whole_stream_and_nothing_is_saved(client, server, record, path, limit):
    events = [delta(str(number)) for number in range(200)]
    server.reply(sse_reply(*events[:100], 0.02, *events[100:]))
    with pytest.warns(CassetteWarning, match=next(iter(limit))), record(**limit) as cassette:
        assert client.send(server.chat_url, STREAMED).body == b"".join(events)
    assert not path.exists()
    assert cassette.calls[0].frames == []


def test_nothing_is_left_open(client, server, record, replay):
    server.reply(json_reply(completion("a")), sse_reply(*EVENTS, DONE))
    gc.collect()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        for cassette in (record, replay):
            with cassette():
                client.send(server.chat_url, chat())
                client.send(server.chat_url, STREAMED)
        gc.collect()
    assert [str(warning.message) for warning in caught] == []


def test_the_tests_own_loopback_server_stays_live(client, server, replay):
    server.reply(json_reply("up"), json_reply("made"))
    with replay() as cassette:
        assert client.send(f"{server.url}/api/v1/ask", {"model": "m"}).body == b'"up"'
        assert client.send(f"{server.url}/api/chat", {"text": "no model here"}).body == b'"made"'
    assert cassette.calls == []


@pytest.mark.parametrize(
    ("target", "body"),
    [("/api/embed", {"model": "m", "input": "a"}), ("/v1/chat/completions", {"messages": []})],
)
def test_a_model_on_loopback_does_not(client, server, replay, target, body):
    with pytest.raises(CassetteMiss), replay():
        client.send(server.url + target, body)
    assert server.requests == []


def test_an_excluded_host_stays_live(client, server, replay):
    server.reply(json_reply(completion("live")))
    with replay(exclude_hosts=f"127.0.0.1:{server.server_port}") as cassette:
        assert b"live" in client.send(server.chat_url, chat()).body
    assert cassette.calls == []
