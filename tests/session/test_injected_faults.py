"""Each fault on every HTTP library, and which call it strikes."""

import asyncio
import gzip
import json
import time
import uuid

import httpx2
import pytest
from hypothesis import HealthCheck, find, given, settings
from scripted import Reply, chat, completion, json_reply, sse_reply
from timed import FRAMES, STREAMED, record_streams, stopwatch

import cuemark
from cuemark import CassetteError, CassetteMiss, faults
from cuemark.session.cassette import log_of
from cuemark.strategies import chunkings

BODY = b"".join(FRAMES)


@pytest.fixture
def url(server, path):
    """Of a recorded stream, whose file must not change."""
    record_streams(server, path, [0.01] * 5)
    before = path.read_bytes()
    yield server.chat_url
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (faults.rate_limit(), 429),
        (faults.overloaded(), 503),
        (faults.server_error(), 500),
        (faults.server_error(502), 502),
    ],
    ids=str,
)
def test_a_refusal_then_success(fault, status, client, url, replay):
    with replay() as cassette:
        cassette.inject(fault)
        refused, answered = client.send(url, STREAMED), client.send(url, STREAMED)
    assert (refused.status, answered.chunks) == (status, FRAMES)
    assert json.loads(refused.body)["error"]["message"]
    assert [call.status for call in cassette.calls] == [status, 200]


@pytest.mark.parametrize("after", [0, 2, -1])
def test_a_connection_drops_after_frame_n_and_the_retry_succeeds(after, client, url, replay):
    with replay() as cassette:
        cassette.inject(faults.disconnect(after))
        result = client.send(url, STREAMED, catch=True)
        assert client.send(url, STREAMED).chunks == FRAMES
    assert (result.status, result.chunks) == (200, FRAMES[:after])
    assert isinstance(result.error, client.dropped)
    assert [call.ending for call in cassette.calls] == ["dropped", "complete"]


def test_a_connection_that_cannot_be_made_is_the_same_error_as_for_a_closed_port(client, url, replay):
    real = client.send(url, STREAMED, catch=True).error
    with replay() as cassette:
        cassette.inject(faults.unreachable())
        assert type(client.send(url, STREAMED, catch=True).error) is type(real) is not type(None)
        assert client.send(url, STREAMED).chunks == FRAMES


def test_a_connection_drops_before_the_head(client, url, replay):
    with replay() as cassette:
        cassette.inject(faults.disconnect())
        result = client.send(url, STREAMED, catch=True)
        assert client.send(url, STREAMED).chunks == FRAMES
    assert result.status == 0
    assert not isinstance(result.error, client.timeout) or client.name == "requests"
    assert result.error is not None


@pytest.mark.parametrize("mode", ["burst", "fast-forward", "virtual"])
@pytest.mark.parametrize("after", [None, 2])
def test_a_stall_is_the_librarys_own_timeout_without_the_wait(mode, after, client, url, replay):
    with stopwatch() as watch, replay(replay=mode) as cassette:
        cassette.inject(faults.stall(60, after=after))
        result = client.send(url, STREAMED, timeout=30, catch=True)
        assert 30 <= time.perf_counter() - result.start < 33
        assert client.send(url, STREAMED).chunks == FRAMES
    assert result.chunks == FRAMES[: after or 0]
    assert isinstance(result.error, client.timeout)
    assert watch.seconds < 3


def test_a_stall_that_is_waited_out_uses_up_its_recording(client, url, replay):
    with pytest.raises(CassetteMiss, match="recorded once"), replay() as cassette:
        cassette.inject(faults.stall(60, after=2))
        result = client.send(url, STREAMED, timeout=90)
        assert result.chunks == FRAMES
        assert result.times[1] < 3 and 60 <= result.times[2] <= result.times[4] < 63
        client.send(url, STREAMED)


def test_a_paced_stall_is_real(send, url, replay):
    with stopwatch() as watch, replay(replay="paced") as cassette:
        cassette.inject(faults.stall(0.2, after=1))
        assert send(url, STREAMED).chunks == FRAMES
    assert watch.seconds >= 0.2


def test_asyncio_timeout_cuts_a_stall_short_in_a_burst_replay(url, replay):
    async def main():
        async with httpx2.AsyncClient(timeout=None) as http:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(http.post(url, json=STREAMED), 20)
            await asyncio.sleep(30)
            return (await http.post(url, json=STREAMED)).content

    with stopwatch() as watch, replay() as cassette:
        cassette.inject(faults.stall(60))
        start = time.monotonic()
        assert asyncio.run(main()) == BODY
        assert 50 <= time.monotonic() - start < 53
    assert watch.seconds < 3


def test_an_error_event_ends_the_stream(client, url, replay):
    with replay() as cassette:
        cassette.inject(faults.stream_error(2, message="gone"))
        result = client.send(url, STREAMED)
    assert (result.status, result.chunks[:2], len(result.chunks)) == (200, FRAMES[:2], 3)
    assert json.loads(result.chunks[2].removeprefix(b"data:"))["error"]["message"] == "gone"


@pytest.mark.parametrize(("after", "served"), [(None, 4), (1, 1), (0, 0)])
def test_a_stream_ends_cleanly_without_its_terminal_event(after, served, client, url, replay):
    with replay() as cassette:
        cassette.inject(faults.truncate(after))
        assert client.send(url, STREAMED).chunks == FRAMES[:served]


@pytest.mark.parametrize("mode", ["burst", "virtual"])
def test_a_stream_is_cut_anew(mode, client, url, replay):
    with replay(replay=mode) as cassette:
        cassette.inject(faults.rechunk(1, 7))
        result = client.send(url, STREAMED)
    assert (result.body, list(map(len, result.chunks[:4]))) == (BODY, [1, 7, 1, 7])
    assert cassette.calls[0].text == "one two thré€ four"


@pytest.mark.parametrize(
    "fault",
    [
        faults.rate_limit(),
        faults.disconnect(2),
        faults.stall(60, after=2),
        faults.stream_error(),
        faults.truncate(),
    ],
    ids=str,
)
def test_a_test_with_a_fault_records_one_good_answer(fault, client, server, record, replay, path):
    def work(cassette):
        cassette.inject(fault)
        results = [client.send(server.chat_url, STREAMED, catch=True) for _ in range(2)]
        return [
            (result.status, result.headers.get("content-encoding"), result.body, type(result.error))
            for result in results
        ]

    compressed = sse_reply(gzip.compress(BODY), headers={"content-encoding": "gzip"})
    server.reply(sse_reply(*FRAMES) if fault.kind == "refusal" else compressed)
    with record() as cassette:
        live = work(cassette)
    assert live[0][2] != live[1][2]
    assert BODY in (live[1][2], live[1][2].startswith(b"\x1f\x8b") and gzip.decompress(live[1][2]))
    [stored] = cuemark.CassetteFile(path).recordings()
    assert (stored.response.body, stored.response.ending, len(server.requests)) == (BODY, "complete", 1)
    saved = path.read_bytes()
    for block in (replay(), record(drop_unused=True)):
        with block as cassette:
            assert work(cassette) == live
    assert (path.read_bytes(), len(server.requests)) == (saved, 1)


def test_a_plain_response_can_drop_and_stall(client, server, record):
    server.reply(json_reply(completion("Paris")))
    with record() as cassette:
        cassette.inject(faults.disconnect(0))
        cassette.inject(faults.stall(60, after=0))
        dropped, stalled, good = (client.send(server.chat_url, chat(), catch=True) for _ in range(3))
    assert isinstance(dropped.error, client.dropped)
    assert isinstance(stalled.error, client.timeout)
    assert json.loads(good.body) == completion("Paris")


def statuses(send, url, count):
    return [send(url, chat(str(number))).status for number in range(count)]


@pytest.mark.parametrize(
    ("injected", "expected"),
    [
        ([faults.rate_limit(times=2)], [429, 429, 200, 200]),
        ([faults.rate_limit(times=None)], [429] * 4),
        ([faults.rate_limit(skip=2)], [200, 200, 429, 200]),
        ([faults.rate_limit(), faults.server_error()], [429, 500, 200, 200]),
        ([faults.rate_limit(), faults.server_error(skip=2)], [429, 200, 500, 200]),
        ([faults.overloaded(when=lambda call: b'"1"' in call.request.body)], [200, 503, 200, 200]),
    ],
)
def test_a_fault_picks_its_calls(injected, expected, send, server, record):
    server.respond = lambda request: json_reply(completion("ok"))
    with record() as cassette:
        for fault in injected:
            cassette.inject(fault)
        assert statuses(send, server.chat_url, 4) == expected


def test_a_fault_passes_over_calls_that_it_does_not_suit(send, server, record):
    server.reply(
        Reply(body=b"sunny"), json_reply(completion("plain")), json_reply({}, 400), sse_reply(*FRAMES)
    )
    with record(include_hosts=["127.0.0.1"]) as cassette:
        cassette.inject(faults.truncate(1))
        cassette.inject(faults.rate_limit())
        assert send(f"{server.url}/weather").body == b"sunny"
        assert [send(server.chat_url, chat()).status for _ in range(2)] == [429, 200]
        assert send(server.chat_url, chat("bad", stream=True)).body == b"{}"
        assert send(server.chat_url, STREAMED).chunks == FRAMES[:1]


def test_a_retry_with_a_new_id_gets_the_held_answer_with_that_id(send, server, record):
    first, second = str(uuid.uuid4()), str(uuid.uuid4())
    server.reply(json_reply(completion(f"Order {first}")))
    with record(volatile="uuid") as cassette:
        cassette.inject(faults.disconnect())
        assert send(server.chat_url, chat(first), catch=True).error
        assert json.loads(send(server.chat_url, chat(second)).body) == completion(f"Order {second}")


def test_a_held_answer_goes_to_no_other_request_or_tenant(send, server, record):
    server.reply(*(json_reply(completion(text)) for text in "abc"))
    with record(tenant=lambda request: request.headers.get("x-team", "")) as cassette:
        cassette.inject(faults.disconnect())
        send(server.chat_url, chat(), catch=True)
        send(server.chat_url, chat("other"))
        send(server.chat_url, chat(), headers={"x-team": "red"})
        send(server.chat_url, chat())
    assert [call.text for call in cassette.calls] == ["", "b", "c", "a"]


def test_observers_hear_of_the_retry(send, url, replay):
    heard = []
    with replay() as cassette:
        log_of(cassette).observers.append(lambda call: heard.append(call.ending))
        cassette.inject(faults.disconnect(1))
        send(url, STREAMED, catch=True)
        send(url, STREAMED)
    assert heard == ["dropped", "complete"]


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (faults.rate_limit(skip=1), r"rate_limit\(skip=1\) never happened: .* beyond the 1 that it skipped"),
        (faults.rate_limit(times=3), r"happened only 1 time.*times=None"),
        (faults.disconnect(9), r"disconnect\(after=9\) could not happen: its response has only 5 frame"),
    ],
    ids=["unmet", "fewer", "misfit"],
)
def test_a_fault_that_did_not_happen_fails_the_test(fault, told, send, url, replay):
    with pytest.raises(CassetteMiss, match=told), replay() as cassette:
        cassette.inject(fault)
        send(url, STREAMED)


def test_an_unmet_fault_does_not_hide_the_tests_own_error(replay):
    with pytest.raises(ZeroDivisionError), replay() as cassette:
        cassette.inject(faults.rate_limit())
        raise ZeroDivisionError


def test_only_the_first_sleep_after_a_failure_is_skipped(send, url, replay):
    with replay() as cassette:
        cassette.inject(faults.disconnect(2))
        with stopwatch() as reading:
            send(url, STREAMED, catch=True, on_chunk=lambda chunk: chunk == FRAMES[0] and time.sleep(0.05))
        start = time.monotonic()
        with stopwatch() as backing_off:
            time.sleep(30)
        assert time.monotonic() - start >= 30
        with stopwatch() as later:
            time.sleep(0.05)
    assert (reading.seconds >= 0.05, backing_off.seconds < 3, later.seconds >= 0.05) == (True, True, True)
    assert type(time.sleep) is type(len)


def test_another_tasks_sleep_is_no_backoff(url, replay):
    async def main():
        async with httpx2.AsyncClient() as http:
            await http.post(url, json=STREAMED)
        with stopwatch() as other:
            await asyncio.create_task(asyncio.sleep(0.1))
        with stopwatch() as own:
            assert await asyncio.sleep(30, "slept") == "slept"
        assert other.seconds >= 0.1 and own.seconds < 3

    with replay() as cassette:
        cassette.inject(faults.rate_limit())
        asyncio.run(main())


def test_a_test_that_mocks_sleep_keeps_its_mock(send, url, replay, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    with replay() as cassette:
        cassette.inject(faults.rate_limit())
        send(url, STREAMED)
        time.sleep(7)
    assert (waits, time.sleep) == ([7], waits.append)


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: faults.stall(-1), "`seconds` must be a finite number"),
        (lambda: faults.stall(float("inf")), "`seconds` must be a finite number"),
        (lambda: faults.disconnect("2"), "`after` must be a whole number"),
        (lambda: faults.rate_limit(times=0), "`times` must be"),
        (lambda: faults.rate_limit(after=1), "unexpected keyword argument 'after'"),
        (lambda: faults.server_error(404), "from 500 to 599"),
        (lambda: faults.stream_error(trouble="busy"), "'overloaded'"),
        (lambda: faults.rechunk(), "whole numbers above 0"),
        (lambda: chunkings("text"), "takes a Call, its frames or bytes"),
    ],
)
def test_a_bad_argument_is_named(make, told):
    with pytest.raises((TypeError, ValueError), match=told):
        make()


def test_inject_wants_a_fault_and_an_open_cassette(replay):
    with replay() as cassette, pytest.raises(TypeError, match=r"Call it: rate_limit\(\)"):
        cassette.inject(faults.rate_limit)
    with pytest.raises(CassetteError, match="not in use"):
        cassette.inject(faults.rate_limit())


@given(chunkings(FRAMES))
def test_any_chunking_joins_to_the_stream(pieces):
    assert b"".join(pieces) == BODY
    assert all(pieces)


def test_chunkings_find_a_parser_that_decodes_each_piece_alone():
    pieces = find(chunkings(BODY), lambda pieces: any("\ufffd" in p.decode(errors="replace") for p in pieces))
    assert not pieces[0].isascii() or len(pieces) > 2


def test_one_recording_serves_every_chunking(send, url, replay):
    cuts = set()

    @settings(max_examples=30, suppress_health_check=list(HealthCheck))
    @given(chunkings())
    def check(fault):
        cassette.inject(fault)
        result = send(url, STREAMED)
        cuts.add(tuple(result.chunks))
        assert result.body == BODY

    with replay() as cassette:
        check()
    assert len(cuts) > 5
