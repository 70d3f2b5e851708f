"""Calls do not wait for each other while a store or a function of the test's is at work.

Each of those waits here for a second call to get as far, which it cannot if a lock is held.
"""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from scripted import chat, completion, json_reply

from cuemark import CassetteServer, MemoryCache, faults

PATIENCE_S = 20


@pytest.fixture
def together(server, send):
    """Sends each text from a thread of its own, and gives the answers."""
    server.respond = lambda request: json_reply(completion(f"answer {id(request)}"))

    def ask(text):
        return json.loads(send(server.chat_url, chat(text)).body)["choices"][0]["message"]["content"]

    def run(texts):
        with ThreadPoolExecutor(len(texts)) as pool:
            return list(pool.map(ask, texts))

    return run


def meeting(result):
    barrier = threading.Barrier(2, timeout=PATIENCE_S)
    return lambda _: (barrier.wait(), result)[1]


class SlowStore:
    def __init__(self):
        cache, self.on_get = MemoryCache(), bool
        self._get, self.set, self.delete, self.clear = cache.get, cache.set, cache.delete, cache.clear

    def get(self, key):
        self.on_get(key)
        return self._get(key)


def test_the_functions_of_a_reply(together, replay):
    with replay() as cassette:
        cassette.reply(meeting("met"), when=meeting(True), times=2)
        assert together("ab") == ["met", "met"]
    assert len({call.events[0]["id"] for call in cassette.calls}) == 2


def test_one_reply_answers_one_of_two_calls_that_it_suits(together, replay):
    with replay() as cassette:
        cassette.reply("first", when=meeting(True))
        cassette.reply("second")
        assert sorted(together("ab")) == ["first", "second"]


def test_the_tenant_function(together, record):
    with record(tenant=meeting("acme")) as cassette:
        together("ab")
    assert [call.tenant for call in cassette.calls] == ["acme", "acme"]


def test_one_fault_meets_one_of_two_calls_that_it_suits(server, send, replay):
    with replay() as cassette, ThreadPoolExecutor(2) as pool:
        cassette.reply("fine")
        cassette.inject(faults.rate_limit(when=meeting(True)))
        statuses = pool.map(lambda text: send(server.chat_url, chat(text)).status, "ab")
        assert sorted(statuses) == [200, 429]


def test_equal_requests_that_read_a_store_together_get_an_answer_each(together, record, replay):
    store = SlowStore()
    with record(store=(store, None)):
        recorded = together("aa")
    meet, waiting = meeting(None), [None, None]
    store.on_get = lambda key: waiting and meet(waiting.pop())
    with replay(store=(store, None)):
        assert sorted(together("aa")) == sorted(recorded)
    assert len(set(recorded)) == 2


@pytest.mark.asyncio
async def test_an_event_loop_runs_on_while_a_store_is_read(together, server, record, replay):
    store, is_read, may_answer = SlowStore(), threading.Event(), threading.Event()
    with record(store=(store, None)):
        together("a")
    waits = []
    store.on_get = lambda key: (is_read.set(), waits.append(may_answer.wait(PATIENCE_S)))
    async with replay(store=(store, None)) as cassette, httpx2.AsyncClient() as client:
        slow = asyncio.create_task(client.post(server.chat_url, json=chat("a")))
        await asyncio.to_thread(is_read.wait)
        cassette.reply("quick")
        await client.post(server.chat_url, json=chat("b"))
        may_answer.set()
        await slow
    assert set(waits) == {True}


def test_the_functions_of_a_reply_to_calls_through_a_base_url(replay):
    def ask(url):
        return httpx2.post(f"{url}/openai/chat/completions", json=chat()).json()["choices"][0]["message"]

    with replay() as cassette, CassetteServer(cassette) as served, ThreadPoolExecutor(2) as pool:
        cassette.reply(meeting("met"), times=2)
        assert [message["content"] for message in pool.map(ask, [served.url] * 2)] == ["met", "met"]
