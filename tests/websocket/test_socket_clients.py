"""What every WebSocket client must get, when recording and on replay."""

import asyncio
import json
import socket
from functools import partial

import pytest
from socket_servers import Client, Ended, chat, realtime, run, serving

import cuemark
from cuemark import CassetteMiss, faults

KEY = "sk-proj-Zq81LmNx72PaKd93VbTr54YwEc06HsUj"


@pytest.fixture(params=["asyncio", "uvloop", "sync", "legacy", "aiohttp"])
def kind(request):
    if request.param == "uvloop":
        pytest.importorskip("uvloop")
    return request.param


def test_each_turn_is_a_call_and_replays_with_the_server_stopped(kind, record, replay, path):
    with serving(realtime) as server, record() as live:
        answers = chat(
            server.url(), "one", f"two {KEY}", kind=kind, headers={"authorization": f"Bearer {KEY}"}
        )
    assert answers == ["you said one", f"you said two {KEY}"]
    assert KEY not in path.read_text()
    with replay() as again:
        answers = chat(
            server.url(), "one", f"two {KEY}", kind=kind, headers={"authorization": f"Bearer {KEY}"}
        )
    assert answers[0] == "you said one"
    for cassette in (live, again, cuemark.load(path)):
        first, _ = cassette.calls
        assert (first.text, first.model) == ("you said one ", "gpt-realtime")
        assert first.usage == cuemark.Usage(9, 3, 4)
        assert [one["type"] for one in first.request.json["send"]] == [
            "conversation.item.create",
            "response.create",
        ]


def test_a_changed_message_is_a_miss_with_a_diff(kind, record, replay):
    with serving(realtime) as server:
        with record():
            chat(server.url(), "one", "two", kind=kind)
        with pytest.raises(CassetteMiss, match=r'(?s)message 3.*- .*two.*\+ .*three.*record="all"'), replay():
            chat(server.url(), "one", "three", kind=kind)
        assert server.connections == 1


@pytest.mark.parametrize("code", [1000, 4008, 1006])
def test_opcodes_and_the_servers_close_replay(kind, code, record, replay):
    def handler(ws, served):
        ws.send([b"\xff\x00", b"\x01" * 70_000])
        ws.send(ws.recv().upper())
        ws.send(b"text in a binary message")
        ws.socket.shutdown(socket.SHUT_RDWR) if code == 1006 else ws.close(code, "that is all")

    async def main():
        async with Client(kind, server.url("/v1/listen")) as client:
            first = await client.recv()
            await client.send("héllo")
            return [first, *[await client.recv() for _ in range(3)]]

    expected = [b"\xff\x00" + b"\x01" * 70_000, "HÉLLO", b"text in a binary message", Ended(code)]
    with serving(handler) as server, record(include_hosts=["127.0.0.1"]):
        assert run(kind, main()) == expected
    with replay(include_hosts=["127.0.0.1"]):
        assert run(kind, main()) == expected


def test_messages_before_the_close_are_still_there_for_a_slow_reader(record, replay):
    def handler(ws, served):
        for word in ("one", "two", "three"):
            ws.send(word)

    async def main():
        async with Client("asyncio", server.url("/v1/listen")) as client:
            await client.ws.wait_closed()
            return [await client.recv() for _ in range(4)]

    with serving(handler) as server, record(include_hosts=["127.0.0.1"]):
        assert asyncio.run(main()) == ["one", "two", "three", Ended(1000)]
    with replay(include_hosts=["127.0.0.1"]):
        assert asyncio.run(main()) == ["one", "two", "three", Ended(1000)]


@pytest.mark.parametrize("is_listening", [True, False])
def test_a_failed_handshake_replays_as_one(kind, is_listening, record, replay):
    def failure():
        with pytest.raises(Exception, match="403" if is_listening else "(?i)connect") as raised:
            chat(server.url(), kind=kind)
        return raised.type

    with serving(realtime, process_request=lambda ws, request: ws.respond(403, "Not for you")) as server:
        if is_listening:
            with record():
                live = failure()
    if not is_listening:
        with record():
            live = failure()
    with replay():
        assert failure() is live


def test_missing_records_a_changed_later_turn(kind, record, replay, path):
    with serving(realtime) as server:
        with record():
            chat(server.url(), "one", "two", kind=kind)
        with record():
            chat(server.url(), "one", "two", kind=kind)
        assert server.connections == 1
        with record(drop_unused=True):
            assert chat(server.url(), "one", "three", kind=kind) == ["you said one", "you said three"]
    with replay():
        assert chat(server.url(), "one", "three", kind=kind) == ["you said one", "you said three"]
    assert len(cuemark.load(path).calls) == 2


def test_the_apps_own_socket_passes(kind, replay):
    with serving(realtime) as server, replay() as cassette:
        assert chat(server.url("/chat"), "one", kind=kind) == ["you said one"]
    assert cassette.calls == []


def test_a_connection_from_before_the_cassette_sends_nothing(kind, replay):
    async def main():
        async with Client(kind, server.url()) as client:
            with pytest.raises(CassetteMiss, match="opened outside any cassette"), replay():
                await client.ask("one")

    with serving(realtime) as server:
        run(kind, main())
    assert server.heard == []


def test_each_cassette_has_the_turns_that_were_asked_for_in_it(kind, tmp_path):
    async def main(record):
        use = partial(cuemark.use_cassette, record=record)
        with use(tmp_path / "fixture.json"):
            async with Client(kind, server.url()) as client:
                assert json.loads(await client.recv())["type"] == "session.created"
                for text in ("one", "two"):
                    with use(tmp_path / f"{text}.json") as cassette:
                        assert await client.ask(text) == f"you said {text}"
                    assert [call.text for call in cassette.calls] == [f"you said {text} "]

    with serving(realtime) as server:
        run(kind, main("missing"))
    run(kind, main("none"))


def test_a_stall_meets_the_clients_own_timeout(kind, record, replay):
    with serving(realtime) as server, record():
        chat(server.url(), "one", kind=kind)
    with replay() as cassette, pytest.raises(asyncio.TimeoutError):
        cassette.inject(faults.stall(600, after=1))
        chat(server.url(), "one", kind=kind, timeout=0.3 if kind in ("sync", "uvloop") else 300)
