"""Nothing of ours blocks a running event loop."""

import asyncio

import aiohttp
import httpx2
import pytest
from blockbuster import blockbuster_ctx
from scripted import DONE, Server, chat, completion, delta, json_reply, sse_reply

from cuemark import CassetteMiss


@pytest.mark.parametrize("where", ["file", "redis"])
def test_recording_replaying_and_missing(where, server, record, replay, request):
    store = request.getfixturevalue("redis_url") if where == "redis" else where

    async def main(client):
        async with client:
            for cassette in (record, replay):
                async with cassette(store=store):
                    assert (await client.post(server.chat_url, json=chat())).json() == completion("a")
                    assert (await client.post(server.chat_url, json=chat(stream=True))).content.endswith(DONE)
            with pytest.raises(CassetteMiss, match="differs"):
                async with replay(store=store):
                    await client.post(server.chat_url, json=chat("other"))

    server.reply(json_reply(completion("a")), sse_reply(delta("a"), DONE))
    client = httpx2.AsyncClient()
    with blockbuster_ctx("cuemark"):
        asyncio.run(main(client))


def test_a_refused_call_of_aiohttp_lets_the_loop_run_while_it_waits_for_its_turn(server, record, replay):
    async def main(*, is_recording):
        ended, answered = [], asyncio.Event()

        async def refused():
            if is_recording:
                await answered.wait()
            with pytest.raises(aiohttp.ClientConnectorError):
                await session.post(stopped.chat_url, json=chat("refused"))
            ended.append("refused")

        async def served():
            async with session.post(server.chat_url, json=chat()) as response:
                await response.read()
            ended.append("served")
            answered.set()

        async with aiohttp.ClientSession() as session:
            await asyncio.gather(refused(), served())
        return ended

    with Server() as stopped:
        server.reply(json_reply(completion("a")))
    for cassette in (record, replay):
        with cassette():
            assert asyncio.run(main(is_recording=cassette is record)) == ["served", "refused"]
