"""Nothing of ours blocks a running event loop."""

import asyncio

import httpx2
import pytest
from blockbuster import blockbuster_ctx
from scripted import DONE, chat, completion, delta, json_reply, sse_reply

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
