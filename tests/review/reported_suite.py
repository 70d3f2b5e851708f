"""A user's tests, which test_report_calls.py copies, records and then replays with other words."""

import asyncio
import os
from contextlib import suppress

import httpx2
import pytest
from scripted import DONE, Server, chat, completion, delta, json_reply, sse_reply
from socket_servers import chat as talk
from socket_servers import realtime, serving

import cuemark
from cuemark import faults

pytestmark = pytest.mark.cassette
WORD = os.environ["WORD"]
STREAM = chat(stream=True)


@pytest.fixture(scope="module")
def url():
    with Server() as server:
        stream = [delta(""), 0.3, delta("Once"), delta(" upon"), 0.05, delta(" a time"), DONE]
        server.respond = lambda request: (
            sse_reply(*stream) if request.json.get("stream") else json_reply(completion("Hello"))
        )
        yield server.chat_url


def test_stream(url):
    httpx2.post(url, json=STREAM)


def test_stalled(url, cassette):
    cassette.inject(faults.stall(60))
    with pytest.raises(httpx2.ReadTimeout):
        httpx2.post(url, json=chat(), timeout=10)
    httpx2.post(url, json=chat())


def test_stalled_midway(url, cassette):
    cassette.inject(faults.stall(60, after=2))
    with pytest.raises(httpx2.ReadTimeout):
        httpx2.post(url, json=STREAM, timeout=10)


def test_waited_out(url, cassette):
    cassette.inject(faults.stall(5, after=2))
    httpx2.post(url, json=STREAM, timeout=10)


def test_cancelled(url, cassette):
    async def ask():
        async with httpx2.AsyncClient(timeout=None) as client:
            await asyncio.wait_for(client.post(url, json=STREAM), 30)

    cassette.inject(faults.stall(60, after=3))
    with pytest.raises(TimeoutError):
        asyncio.run(ask())


@pytest.mark.cassette(replay="paced")
def test_too_slow(url):
    if WORD == "recorded":
        httpx2.post(url, json=STREAM)
    else:
        with pytest.raises(httpx2.ReadTimeout):
            httpx2.post(url, json=STREAM, timeout=0.01)


def test_disconnected(url, cassette):
    cassette.inject(faults.disconnect(after=2))
    with pytest.raises(httpx2.RemoteProtocolError):
        httpx2.post(url, json=STREAM)


def test_limited(url, cassette):
    cassette.inject(faults.rate_limit(message="Slow down"))
    httpx2.post(url, json=chat())
    httpx2.post(url, json=chat())


def test_missed(url):
    history = [{"role": "user", "content": "One"}, {"role": "assistant", "content": "Hello"}]
    key = f"{WORD[0]}-4f9c1e7b2d8a6053"
    httpx2.post(url, json=chat("One"))
    try:
        asked = {"role": "user", "content": f"Two {WORD} {key}"}
        httpx2.post(
            url, json=chat() | {"messages": [*history, asked]}, headers={"authorization": f"Bearer {key}"}
        )
    finally:
        httpx2.post(url, json=chat("Clean up"))


@pytest.mark.cassette(record="missing" if WORD == "recorded" else "accept")
def test_accepted(url):
    httpx2.post(url, json=chat(f"Please greet the {WORD} guest of the house"))


def test_scripted(cassette):
    cassette.reply(tool_calls=[cuemark.ToolCall("refund", {"order": 7})])
    httpx2.post("https://api.openai.com/v1/chat/completions", json=chat())


def test_socket():
    with serving(realtime) as server:
        talk(server.url(), "one", "two")


def test_socket_missed(cassette):
    with serving(realtime) as server, suppress(cuemark.CassetteMiss):
        talk(server.url(), "one", f"two {WORD}")
    cassette.misses.clear()


def test_expected_misses(url, cassette):
    for word in ("One", "Two") * (WORD == "new"):
        with pytest.raises(cuemark.CassetteMiss):
            httpx2.post(url, json=chat(word))
    cassette.misses.clear()


def test_rechunked(url, cassette):
    cassette.inject(faults.rechunk(3))
    httpx2.post(url, json=STREAM)


def test_wrong(url):
    key = "k-0d5e8a1f7c3b9264-1a2b3c4d5e6f7a8b"
    server = {"type": "url", "url": "https://example.com/mcp", "authorization_token": "m-6e2a9c4f1b7d3058"}
    httpx2.post(url, json=chat(mcp_servers=[server]), headers={"x-api-key": key})
    with cuemark.use_cassette("inner.json"):
        httpx2.post(url, json=chat("Inner"))
    assert WORD == "recorded", f"{key} or {key[:12]}...{key[-12:]} is wrong\nand more"


def test_socket_dropped(cassette):
    cassette.inject(faults.disconnect(after=1))
    with serving(realtime) as server:
        talk(server.url(), "one")
