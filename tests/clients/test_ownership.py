"""Work stays with the cassette that started it."""

import asyncio
import copy
import json
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from multiprocessing.pool import ThreadPool

import httpx2
import pytest
from scripted import chat, completion, json_reply, sse, sse_reply

import cuemark
from cuemark import CassetteMiss


@pytest.fixture
def say(server, send):
    server.respond = lambda request: json_reply(completion(request.json["messages"][0]["content"]))
    return lambda text: json.loads(send(server.chat_url, chat(text)).body)["choices"][0]["message"]["content"]


@pytest.fixture(params=["thread", "timer", "executor", "older-executor", "thread-pool", "task"])
def start(request):
    """Starts a function in one of several ways, and gives a function that waits for it."""

    def on_thread(thread):
        thread.start()
        return thread.join

    loop = asyncio.new_event_loop()
    with ThreadPoolExecutor(1) as new, ThreadPoolExecutor(1) as older, ThreadPool(1) as pool:
        older.submit(bool).result()

        def as_task(function):
            task = loop.create_task(asyncio.to_thread(function))
            return lambda: loop.run_until_complete(task)

        yield {
            "thread": lambda function: on_thread(threading.Thread(target=function)),
            "timer": lambda function: on_thread(threading.Timer(0, function)),
            "executor": lambda function: new.submit(function).result,
            "older-executor": lambda function: older.submit(function).result,
            "thread-pool": lambda function: pool.apply_async(function).get,
            "task": as_task,
        }[request.param]
    loop.close()


@pytest.mark.parametrize("mode", ["none", "missing", "all"])
def test_late_work_is_neither_live_nor_the_next_cassettes(start, mode, send, server, replay, tmp_path):
    go, answers = threading.Event(), []

    def late():
        go.wait()
        answers.append(send(server.chat_url, chat("late")))

    with replay(record=mode):
        wait = start(late)
    with cuemark.use_cassette(tmp_path / "next.json", record="missing") as following:
        go.set()
        wait()
    assert (server.requests, following.calls) == ([], [])
    assert answers[0].status == 400 and b"after that cassette had closed" in answers[0].body


def test_late_work_still_gets_what_was_recorded_for_it(start, say, server, record, replay):
    with record():
        say("late")
    go, answers = threading.Event(), []
    with replay():
        wait = start(lambda: go.wait() and answers.append(say("late")))
    go.set()
    wait()
    assert (answers, len(server.requests)) == (["late"], 1)


@contextmanager
def on_a_thread(kind):
    jobs, worker = kind(), None

    def serve():
        while job := jobs.get()[1]:
            job()

    def run(function):
        nonlocal worker
        if worker is None:
            (worker := threading.Thread(target=serve, daemon=True)).start()
        answer = Future()
        jobs.put((0, lambda: answer.set_result(function())))
        return answer.result(10)

    yield run
    jobs.put((0, None))


@contextmanager
def in_a_task():
    """The worker runs on the thread that opens the cassettes."""
    loop, jobs, workers = asyncio.new_event_loop(), asyncio.Queue(), []

    async def serve():
        while True:
            function, answer = await jobs.get()
            answer.set_result(*await asyncio.gather(call(function)))  # in a task of its own

    async def call(function):
        return function()

    async def submit(function):
        workers[:] = workers or [loop.create_task(serve())]
        await jobs.put((function, answer := loop.create_future()))
        return await asyncio.wait_for(answer, 10)

    yield lambda function: loop.run_until_complete(submit(function))
    workers[0].cancel()
    loop.run_until_complete(asyncio.wait(workers))
    loop.close()


@contextmanager
def in_a_pool():
    pool = cache(lambda: ThreadPool(1))
    yield lambda function: pool().apply_async(function).get(10)
    pool().terminate()


WORKERS = {
    "queue": partial(on_a_thread, queue.Queue),
    "priority-queue": partial(on_a_thread, queue.PriorityQueue),
    "task": in_a_task,
    "thread-pool": in_a_pool,
}


@pytest.fixture(params=WORKERS)
def worker(request):
    """Gives a job to one worker, which the first job starts."""
    with WORKERS[request.param]() as run:
        yield run


def test_a_worker_serves_each_job_from_its_own_cassette(worker, say, tmp_path):
    for name in "ab":
        with cuemark.use_cassette(tmp_path / f"{name}.json", record="missing") as cassette:
            worker(partial(say, name))
        assert [call.text for call in cassette.calls] == [name]


def test_a_job_from_outside_any_cassette_is_in_none(worker, say, replay):
    with replay() as cassette:
        worker(bool)
    assert (worker(partial(say, "live")), cassette.misses) == ("live", [])


def test_a_worker_gets_a_miss_as_a_400_and_lives_on(worker, send, say, server, replay):
    answers = []
    with pytest.raises(CassetteMiss, match="No recording"), replay():
        answers.append(worker(partial(send, server.chat_url, chat())))
    assert answers[0].status == 400
    assert json.loads(answers[0].body)["error"]["message"].startswith("CassetteMiss: No recording")
    assert worker(partial(say, "later")) == "later"


@pytest.mark.asyncio
async def test_a_miss_is_raised_only_in_a_task_that_something_waits_for(server, replay):
    async def report(answer):
        answer.set_result(await client.post(server.chat_url, json=chat()))

    async with replay() as cassette, httpx2.AsyncClient() as client:
        background = asyncio.create_task(report(answer := asyncio.Future()))
        assert (await asyncio.wait_for(answer, 10)).status_code == 400
        with pytest.raises(CassetteMiss):
            await asyncio.gather(background, report(asyncio.Future()))
        assert len(cassette.misses) == 2
        cassette.misses.clear()


def test_reading_past_a_recording_on_another_thread_is_an_ordinary_error(server, record, replay):
    def read(count):
        with httpx2.stream("POST", server.chat_url, json=chat(stream=True)) as response:
            return list(islice(response.iter_raw(), count))

    server.reply(sse_reply(sse("a"), 0.5, sse("b"), 0.5, sse("c")))
    with record():
        read(1)
    with ThreadPoolExecutor(1) as pool, pytest.raises(CassetteMiss, match="read further"), replay():
        error = pool.submit(read, 3).exception()
    assert isinstance(error, ConnectionError)


def test_queues_are_as_they_were(replay):
    with replay():
        assert type(queue.SimpleQueue()) is queue.SimpleQueue
        jobs, plain = asyncio.Queue(1), asyncio.Queue(1)
        jobs.put_nowait("job")
        with pytest.raises(asyncio.QueueFull):
            jobs.put_nowait("job")
        assert vars(jobs).keys() == vars(plain).keys()
        assert copy.deepcopy(jobs).get_nowait() == jobs.get_nowait() == "job"
