"""Concurrent calls replay as they ran."""

import asyncio
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.pool import ThreadPool

import anyio
import httpx2
import pytest
from scripted import DONE, chat, completion, delta, json_reply, sse_reply

DELAYS = {"slow": 0.3, "middling": 0.15, "fast": 0}
each_loop = pytest.mark.parametrize("backend", ["asyncio", "trio"])


def prompt(request):
    return request.json["messages"][0]["content"]


@pytest.fixture(params=["plain", "streamed"])
def body(request, server):
    """Each prompt is answered after its delay. A stream starts at once and ends then."""
    if request.param == "plain":
        server.respond = lambda sent: json_reply(completion("a"), delay=DELAYS[prompt(sent)])
        return chat
    server.respond = lambda sent: sse_reply(delta("a"), DELAYS[prompt(sent)] + 0.03, DONE)
    return lambda text: chat(text, stream=True)


@pytest.mark.parametrize("options", [{}, {"clock": "recorded"}], ids=["real", "recorded-clock"])
def test_threads_finish_in_their_recorded_order(body, options, server, record, replay):
    def run():
        with httpx2.Client() as client, ThreadPoolExecutor(3) as pool:
            jobs = {pool.submit(client.post, server.chat_url, json=body(text)): text for text in DELAYS}
            return [jobs[job] for job in as_completed(jobs)]

    with record(**options):
        assert run() == ["fast", "middling", "slow"]
    for _ in range(10):
        with replay(**options):
            assert run() == ["fast", "middling", "slow"]


@each_loop
def test_tasks_finish_in_their_recorded_order(backend, body, server, record, replay):
    async def run():
        ended = []

        async def one(text):
            await client.post(server.chat_url, json=body(text))
            ended.append(text)

        async with httpx2.AsyncClient() as client, anyio.create_task_group() as group:
            for text in DELAYS:
                group.start_soon(one, text)
        return ended

    for cassette in (record, *[replay] * 5):
        with cassette():
            assert anyio.run(run, backend=backend) == ["fast", "middling", "slow"]


def test_a_call_that_is_no_longer_made_holds_up_no_other_for_good(body, server, record, replay):
    async def run(*texts):
        async with httpx2.AsyncClient() as client, asyncio.timeout(30):
            return await asyncio.gather(*(client.post(server.chat_url, json=body(text)) for text in texts))

    with record():
        asyncio.run(run(*DELAYS))
    with replay():
        assert [response.status_code for response in asyncio.run(run("slow", "middling"))] == [200, 200]


@pytest.fixture
def drafts(server):
    numbers = itertools.count()
    server.respond = lambda sent: json_reply(completion(str(next(numbers))), delay=random.random() / 50)


@pytest.mark.parametrize("store", ["file", "memory"])
def test_best_of_five_on_threads_passes_100_runs_of_100(store, drafts, server, record, replay, path):
    def draft(_):
        time.sleep(random.random() / 200)
        return client.post(server.chat_url, json=chat(str(path))).text

    def run():
        with ThreadPoolExecutor(5) as pool:
            return client.post(server.chat_url, json=chat(" | ".join(pool.map(draft, range(5))))).text

    with httpx2.Client() as client:
        with record(store=store):
            live = run()
        for _ in range(100):
            with replay(store=store):
                assert run() == live


@each_loop
def test_equal_requests_of_tasks_get_their_own_answers(backend, drafts, server, record, replay):
    async def run():
        answers = {}

        async def draft(number):
            await anyio.sleep(random.random() / 100)
            answers[number] = (await client.post(server.chat_url, json=chat())).text

        async with httpx2.AsyncClient() as client, anyio.create_task_group() as group:
            for number in range(5):
                group.start_soon(draft, number)
        return answers

    with record():
        live = anyio.run(run, backend=backend)
    for _ in range(10):
        with replay():
            assert anyio.run(run, backend=backend) == live


def in_as_completed(url):
    async def run():
        async def one(index):
            return index, (await client.post(url, json=chat())).text

        async with httpx2.AsyncClient() as client:
            return sorted([await done for done in asyncio.as_completed([one(index) for index in range(6)])])

    return asyncio.run(run())


def in_a_thread_pool(url):
    with httpx2.Client() as client, ThreadPool(3) as pool:
        return pool.starmap(lambda *_: client.post(url, json=chat()).text, [(1, 2)] * 6, chunksize=1)


def in_callbacks(url):
    answers = {}
    with httpx2.Client() as client, ThreadPoolExecutor(6) as pool:
        for index in range(6):
            pool.submit(time.sleep, random.random() / 50).add_done_callback(
                lambda _, index=index: answers.update({index: client.post(url, json=chat()).text})
            )
    return answers


@pytest.mark.parametrize("run", [in_as_completed, in_a_thread_pool, in_callbacks])
def test_each_item_gets_its_own_answer(run, server, record, replay):
    numbers = itertools.count()
    server.respond = lambda _: json_reply(completion(f"{next(numbers)}"), delay=random.random() / 20)
    with record():
        live = run(server.chat_url)
    for _ in range(5):
        with replay():
            assert run(server.chat_url) == live


def test_a_call_that_the_test_did_not_wait_for_is_no_miss(server, record, replay):
    ended = threading.Event()
    server.respond = lambda _: json_reply(completion("late")) if ended.wait(5) else None
    with httpx2.Client() as client, ThreadPoolExecutor(2) as pool:
        for cassette in (record, replay):
            with cassette() as used:
                pool.submit(client.post, server.chat_url, json=chat())
                time.sleep(0.2)
            ended.set()
            assert (len(used.calls), used.misses) == (1, [])


def test_jobs_whose_answers_come_together_end_in_their_recorded_order(server, record, replay):
    together = threading.Barrier(4)
    server.respond = lambda _: [together.wait(5), json_reply(completion("a"))][1]

    def run():
        ended = []
        with httpx2.Client() as client, ThreadPoolExecutor(4) as pool:
            for text in "abcd":
                pool.submit(
                    lambda text=text: [client.post(server.chat_url, json=chat(text)), ended.append(text)]
                )
        return ended

    with record():
        live = run()
    with replay():
        assert run() == live
