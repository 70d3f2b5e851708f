"""Matching, pacing, faults and record modes, which do not depend on the client."""

import asyncio
import base64
import itertools
import json
import os
import re
import time
import uuid
from contextlib import suppress
from functools import partial

import pytest
from socket_servers import Client, answer, chat, events, realtime, serving
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect as connect_sync

import cuemark
from cuemark import CassetteMiss, faults
from cuemark.session.cassette import log_of

AUDIO = bytes(range(256)) * 40


def listening(ws, served):
    heard = 0
    for event in events(ws, served):
        before, heard = heard, heard + len(base64.b64decode(event.get("audio", "")))
        if before < 3000 <= heard:
            ws.send('{"type": "input_audio_buffer.speech_started"}')
        if before < len(AUDIO) <= heard:
            for one in answer("I heard you"):
                ws.send(json.dumps(one))


def speak(url, audio, size, keep_alive=False):
    async def main():
        async with Client("asyncio", url) as client:
            for start in range(0, len(audio), size):
                piece = base64.b64encode(audio[start : start + size]).decode()
                event = {"type": "input_audio_buffer.append", "audio": piece, "event_id": str(uuid.uuid4())}
                await client.send(json.dumps(event), *['{"type": "KeepAlive"}'] * keep_alive)
                await asyncio.sleep(0.001)
            return [await client.recv() for _ in range(6)]

    return asyncio.run(main())


def test_audio_matches_however_it_is_cut_and_is_stored_as_a_hash(record, replay, path):
    with serving(listening) as server, record():
        live = speak(server.url(), AUDIO, 1000)
    assert len(path.read_bytes()) < 4000
    for size in (333, len(AUDIO)):
        with replay():
            assert speak(server.url(), AUDIO, size, keep_alive=True) == live


@pytest.mark.parametrize(
    "audio", [AUDIO[:-1] + b"x", AUDIO[:-1], AUDIO + b"x"], ids=["other", "less", "more"]
)
def test_other_audio_is_a_miss(audio, record, replay):
    with serving(listening) as server, record():
        speak(server.url(), AUDIO, 1000)
    with pytest.raises(CassetteMiss, match="No recording matches message"), replay():
        speak(server.url(), audio, 1000)


def test_missing_records_other_audio(record, replay):
    other = AUDIO[:-1] + b"x"
    with serving(listening) as server:
        for audio in (AUDIO, other):
            with record():
                live = speak(server.url(), audio, 1000)
        assert server.connections == 2
    with replay():
        assert speak(server.url(), other, 777) == live


def test_an_error_names_this_runs_event_id(record, replay):
    async def main(event_id):
        async with Client("asyncio", server.url()) as client:
            await client.send(json.dumps({"type": "wrong", "event_id": event_id}))
            return [json.loads(await client.recv()) for _ in range(2)][1]["error"]["event_id"]

    with serving(realtime) as server, record():
        assert asyncio.run(main("a")) == "a"
    with replay():
        assert asyncio.run(main("b")) == "b"


def test_lanes_interleave_as_they_did_and_each_is_a_call(record, replay):
    def lanes(ws, served):
        asked = list(itertools.islice(events(ws, served), 2))
        answers = [answer(one["input"], "completed", stream_id=one["stream_id"]) for one in asked]
        for one in itertools.chain.from_iterable(zip(*answers, strict=True)):
            ws.send(json.dumps(one))
        ws.recv()

    async def main(*ids):
        async with Client("asyncio", server.url("/v1/responses")) as client:
            for lane, text in zip(ids, ("a b", "c d"), strict=True):
                await client.send(json.dumps({"type": "response.create", "input": text, "stream_id": lane}))
            return "".join([json.loads(await client.recv())["stream_id"] for _ in range(8)])

    with serving(lanes) as server, record():
        assert asyncio.run(main("x", "y")) == "xy" * 4
    with replay() as cassette:
        assert asyncio.run(main("p", "q")) == "pq" * 4
    assert [call.text for call in cassette.calls] == ["a b ", "c d "]


def test_the_prompt_cache_knows_what_the_server_holds(record):
    def update(instructions):
        return json.dumps({"type": "session.update", "session": {"instructions": instructions * 500}})

    async def main(cassette):
        async with Client("asyncio", server.url()) as client:
            await client.send(update("Be kind. "))
            await client.ask("one")
            await client.ask("two")
            cassette.prompt_cache.assert_prefix_stable()
            await client.send(update("Be brief. "))
            await client.ask("three")

    with serving(realtime) as server, record() as cassette:
        asyncio.run(main(cassette))
    with pytest.raises(AssertionError, match="instructions"):
        cassette.prompt_cache.assert_prefix_stable()


def test_no_credential_is_stored_and_another_replays(record, replay, path, monkeypatch):
    def echoing(ws, served):
        ws.close(4001, f"Bad key {json.loads(ws.recv())['xi_api_key']}")

    async def main(key):
        monkeypatch.setenv("ELEVENLABS_API_KEY", key)
        url = server.url(f"/v1/speak?key={key}", host="127.1")
        async with connect(url, subprotocols=["token", key], additional_headers={"xi-api-key": key}) as ws:
            await ws.send(json.dumps({"text": " ", "xi_api_key": key}))
            await ws.wait_closed()
            return ws.subprotocol, ws.protocol.close_code

    with serving(echoing, subprotocols=["token"]) as server, record():
        assert asyncio.run(main("a1b2c3d4e5f6a7b8c9d0e1f2")) == ("token", 4001)
    assert "a1b2c3" not in path.read_text()
    with replay():
        assert asyncio.run(main("f9e8d7c6b5a4f3e2d1c0b9a8")) == ("token", 4001)


def test_the_clients_own_size_limit_holds(record, replay):
    async def main(**limit):
        async with connect(server.url(), **limit) as ws:
            return await ws.recv()

    with serving(realtime) as server, record():
        asyncio.run(main())
    with replay(), pytest.raises(ConnectionClosedError, match="1009"):
        asyncio.run(main(max_size=10))


def test_a_null_counts(record, replay):
    async def main(session):
        async with Client("asyncio", server.url()) as client:
            await client.send(json.dumps({"type": "session.update", "session": session}))

    with serving(realtime) as server, record():
        asyncio.run(main({"voice": "a"}))
    with pytest.raises(CassetteMiss, match="turn_detection"), replay():
        asyncio.run(main({"voice": "a", "turn_detection": None}))


def test_a_volatile_value_is_echoed(record, replay):
    with serving(realtime) as server, record(volatile="uuid"):
        chat(server.url(), str(uuid.uuid4()))
    with replay(volatile="uuid"):
        assert chat(server.url(), new := str(uuid.uuid4())) == [f"you said {new}"]


def test_another_model_is_a_miss(record, replay):
    with serving(realtime) as server, record():
        chat(server.url(), "one")
    with pytest.raises(CassetteMiss, match=r"(?s)gpt-realtime.*other"), replay():
        chat(server.url("/v1/realtime?model=other"), "one")


def test_connections_that_begin_alike_may_come_in_any_order(record, replay):
    async def main(*texts):
        async with Client("asyncio", server.url()) as first, Client("asyncio", server.url()) as second:
            return [await client.ask(text) for client, text in zip((first, second) * 2, texts, strict=True)]

    counter = itertools.count()
    with serving(partial(realtime, reply=lambda said: f"{said}{next(counter)}")) as server, record():
        assert asyncio.run(main("a", "b", "c", "c")) == ["a0", "b1", "c2", "c3"]
    with replay():
        assert asyncio.run(main("b", "a", "c", "c")) == ["b1", "a0", "c3", "c2"]


def test_missing_records_a_changed_first_turn_whatever_the_model_says(record, replay):
    counter = itertools.count()
    with serving(partial(realtime, reply=lambda said: f"{said}{next(counter)}")) as server:
        for texts in (["a", "c"], ["b", "c"]):
            with record():
                live = chat(server.url(), *texts)
    with replay():
        assert chat(server.url(), "b", "c") == live == ["b2", "c3"]
        assert chat(server.url(), "a", "c") == ["a0", "c1"]


def test_missing_does_not_continue_a_conversation_that_the_app_has_not_had(record, path):
    counter = itertools.count()
    with serving(partial(realtime, reply=lambda said: f"{said}{next(counter)}")) as server:
        with record():
            chat(server.url(), "a", "b")
        before = path.read_bytes()
        with pytest.raises(CassetteMiss, match=r'(?s)differently.*record="all"'), record():
            chat(server.url(), "a", "c")
        assert path.read_bytes() == before
        with record(record="all"):
            chat(server.url(), "a", "c")
    assert [call.text for call in cuemark.load(path).calls] == ["a3 ", "c4 "]


def test_missing_gives_the_new_connection_its_own_ids(record, replay):
    def responses(ws, served):
        last = None
        for event in events(ws, served):
            text = event["input"] if event["previous_response_id"] == last else "unknown"
            for one in answer(text, "completed"):
                ws.send(json.dumps(one))
            last = one["response"]["id"]

    async def main(*texts):
        async with Client("asyncio", server.url("/v1/responses")) as client:
            last = None
            for text in texts:
                event = {"type": "response.create", "input": text, "previous_response_id": last}
                await client.send(json.dumps(event))
                _, delta, end = [json.loads(await client.recv()) for _ in range(3)]
                last = end["response"]["id"]
            return delta["delta"]

    with serving(responses) as server:
        for texts in ("ab", "acd"):
            with record():
                assert asyncio.run(main(*texts)) == f"{texts[-1]} "
    with replay():
        assert asyncio.run(main(*"acd")) == "d "


def test_an_answer_that_the_server_begins_by_itself_is_a_turn(record, replay):
    def twice(ws, served):
        ws.recv()
        for one in (*answer("one"), *answer("two")):
            ws.send(json.dumps(one))
        ws.recv()

    with serving(twice) as server, record():
        live = speak(server.url(), AUDIO, len(AUDIO))
    with replay() as cassette:
        assert speak(server.url(), AUDIO, 999) == live
    assert [call.text for call in cassette.calls] == ["one ", "two "]


def test_the_journal_keeps_the_turns_of_a_failed_run(record, replay):
    with serving(realtime) as server:
        with pytest.raises(ZeroDivisionError), record():
            chat(server.url(), "one", "two")
            raise ZeroDivisionError
        with record():
            chat(server.url(), "one", "two")
        assert server.connections == 1
    with replay():
        assert chat(server.url(), "one", "two") == ["you said one", "you said two"]


def test_a_store_holds_the_turns(record, replay, path):
    store = (cuemark.MemoryCache(),) * 2
    with serving(realtime) as server, record(store=store):
        chat(server.url(), "one", "two")
    with replay(store=store):
        assert chat(server.url(), "one", "two") == ["you said one", "you said two"]
    assert not path.exists()


@pytest.mark.parametrize("kind", ["asyncio", "sync"])
@pytest.mark.parametrize("pace", ["paced", "virtual"])
def test_messages_keep_their_offsets(pace, kind, record, replay):
    with serving(partial(realtime, gap_s=0.03)) as server, record():
        chat(server.url(), "one")
    with replay(replay=pace):
        start = time.monotonic()
        chat(server.url(), "one", kind=kind)
        assert time.monotonic() - start >= 0.14


@pytest.mark.parametrize(
    ("fault", "first"),
    [
        (faults.disconnect(after=2), ("you ", 1006)),
        (faults.stream_error(after=2), ("you ", 1011)),
        (faults.truncate(), ("you said one ", 1000)),
        (faults.stall(600, after=2), "you said one"),
    ],
    ids=repr,
)
def test_a_fault_strikes_an_answer_live_and_replayed(fault, first, record, replay, path):
    def meet(cassette):
        cassette.inject(fault)
        assert chat(server.url(), "one", timeout=None) == [first]
        assert chat(server.url(), "one") == ["you said one"]

    with serving(realtime) as server, record() as cassette:
        meet(cassette)
    assert {call.text for call in cuemark.load(path).calls} == {"you said one "}
    with replay() as cassette:
        meet(cassette)


def test_a_refusal_strikes_the_handshake(record, replay):
    with serving(realtime) as server, record():
        chat(server.url(), "one")
    with replay() as cassette:
        cassette.inject(faults.rate_limit())
        with pytest.raises(InvalidStatus, match="429"):
            chat(server.url(), "one")
        assert chat(server.url(), "one") == ["you said one"]


def test_an_outage_does_not_replace_a_good_connection(record, path):
    with serving(realtime) as server, record():
        chat(server.url(), "one")
    before = path.read_bytes()

    def failing(ws, served):
        ws.recv(), ws.recv()
        ws.close(1011)

    with serving(failing) as server, pytest.warns(match="closed with code 1011"), record(record="all"):
        assert chat(server.url(), "one") == [("", 1011)]
    assert path.read_bytes() == before


def test_the_commands_read_turns(record, path, command):
    with serving(realtime) as server, record():
        chat(server.url(), "one", "two")
    assert "gpt-realtime" in command("show", path).out
    assert command("report", path, "-o", "report.html").status == 0
    assert command("check", path).status == 0
    assert command("diff", path, path).status == 0


@pytest.mark.parametrize(
    ("where", "event"),
    [
        ("/v1/realtime", {"type": "response.done", "response": {"status": "failed"}}),
        ("/v1/realtime", {"type": "error", "error": {"type": "server_error"}}),
        ("/v1/responses", {"type": "response.failed", "response": {"status": "failed"}}),
        ("/v1/responses", {"type": "error", "error": {"type": "server_error"}}),
    ],
)
def test_a_failed_answer_does_not_replace_a_good_one(where, event, record, path):
    def ask(last, **options):
        def answering(ws, served):
            for _ in ws:
                ws.send(json.dumps(last))

        with serving(answering) as server, record(**options), connect_sync(server.url(where)) as ws:
            ws.send('{"type": "response.create", "model": "m", "input": "hi"}')
            ws.recv(20)

    ask(list(answer("fine", "done" if "realtime" in where else "completed"))[-1])
    before = path.read_bytes()
    with pytest.warns(match="reported an error"):
        ask(event, record="all")
    assert path.read_bytes() == before


def repeating(ws, served):
    for message in ws:
        is_ping = isinstance(message, str) and "ping" in message
        ws.send(message.replace("ping", "pong") if is_ping else message)


TOKEN = "5f3a9c1e7b2d4f6a8c0e1b3d5f7a9c2e4b6d8f0a"


@pytest.mark.parametrize("offer", ["token {}", "bearer {}", "realtime openai-insecure-api-key.{}"])
@pytest.mark.parametrize("chosen", [0, 1])
def test_a_token_among_the_subprotocols_is_a_credential(offer, chosen, record, replay, path, command):
    def use(token):
        offered = offer.format(token).split()
        with connect_sync(server.url("/listen", "127.1"), subprotocols=offered) as ws:
            assert ws.subprotocol == offered[chosen]

    with serving(repeating, select_subprotocol=lambda ws, offered: offered[chosen]) as server, record():
        use(TOKEN)
    assert TOKEN not in path.read_text()
    for token in (TOKEN, TOKEN[::-1], "dummy"):
        with replay():
            use(token)
    assert command("check", path).status == 0
    path.write_text(re.sub(r"REDACTED~\w+", TOKEN, path.read_text()))
    assert command("check", path).status == 1


@pytest.mark.parametrize("place", ["query", "subprotocol", "message"])
def test_a_replay_needs_no_key(place, record, replay, monkeypatch):
    def use(room="a"):
        key = os.environ["DEEPGRAM_API_KEY"]
        url = server.url(f"/listen?room={room}" + f"&token={key}" * (place == "query"), "127.1")
        with connect_sync(url, subprotocols=["token", key] if place == "subprotocol" else None) as ws:
            ws.send(f"login {key}" if place == "message" else "hi")
            ws.recv(20)

    monkeypatch.setenv("DEEPGRAM_API_KEY", TOKEN)
    with serving(repeating) as server, record():
        use()
    monkeypatch.setenv("DEEPGRAM_API_KEY", "cuemark-placeholder")
    with replay():
        use()
    with pytest.raises(CassetteMiss, match="room=b"), replay():
        use("b")


@pytest.mark.parametrize("greeting", [[], ["subscribe"]])
def test_reading_further_than_when_recording_is_a_miss(greeting, record, replay, monkeypatch):
    def ticking(ws, served):
        for _ in greeting:
            ws.recv()
        ws.send("tick")
        ws.recv()

    def read(count):
        with connect_sync(server.url("/ticker", "127.1")) as ws:
            for message in greeting:
                ws.send(message)
            for _ in range(count):
                ws.recv(20)

    with serving(ticking) as server, record():
        read(1)
    monkeypatch.setattr("cuemark.session.websocket.conversation._PATIENCE_S", 0.2)
    with pytest.raises(CassetteMiss, match="waits for more"), replay(), suppress(ConnectionClosedError):
        read(2)


@pytest.mark.parametrize("kind", ["asyncio", "sync", "aiohttp"])
def test_closing_after_less_audio_is_a_miss(kind, record, replay):
    async def main(audio):
        async with Client(kind, server.url()) as client:
            await client.send(audio)

    with serving(repeating) as server, record():
        asyncio.run(main(b"a" * 100))
    with replay():
        asyncio.run(main(b"a" * 100))
    with pytest.raises(CassetteMiss, match=r'(?s)99 bytes.*record="all"'), replay():
        asyncio.run(main(b"z" * 99))


def test_each_keep_alive_is_answered_when_it_is_sent(record, replay):
    def talk(before, after):
        with connect_sync(server.url("/talk", "127.1")) as ws:
            for number in [*range(before), None, *range(after)]:
                if number is None:
                    ws.send("hi")
                    assert ws.recv(20) == "hi"
                else:
                    ws.send(json.dumps({"type": "ping", "n": number}))
                    assert json.loads(ws.recv(20)) == {"type": "pong", "n": number}

    with serving(repeating) as server, record():
        talk(1, 1)
    for counts in ((0, 0), (3, 0), (0, 3)):
        with replay():
            talk(*counts)


@pytest.mark.parametrize(
    ("tenant", "message"),
    [(lambda request: None, "returned NoneType"), (lambda request: request.headers["x-org"], "KeyError")],
)
def test_a_broken_tenant_function_fails_before_the_connection_is_made(tenant, message, record):
    with serving(realtime) as server, pytest.raises(CassetteMiss, match=message), record(tenant=tenant):
        connect_sync(server.url()).close()
    assert server.connections == 0


def test_the_turns_of_a_closed_connection_are_no_longer_under_way(record):
    """`cuemark serve` waits for such calls when it is stopped, and leaves out those that did not end."""
    with serving(listening) as server, record() as cassette:
        speak(server.url(), AUDIO, 1000)
        assert cassette.calls
        assert not log_of(cassette).under_way
