"""Work stays with the cassette that started it."""

import asyncio
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool

import pytest
from scripted import chat, completion, json_reply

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
def test_late_work_is_neither_live_nor_the_next_cassettes(start, mode, say, server, replay, tmp_path):
    go, misses = threading.Event(), []

    def late():
        go.wait()
        try:
            say("late")
        except CassetteMiss as miss:
            misses.append(str(miss))

    with replay(record=mode):
        wait = start(late)
    with cuemark.use_cassette(tmp_path / "next.json", record="missing") as following:
        go.set()
        wait()
    assert (server.requests, following.calls) == ([], [])
    assert "after that cassette had closed" in misses[0]


def test_late_work_still_gets_what_was_recorded_for_it(start, say, server, record, replay):
    with record():
        say("late")
    go, answers = threading.Event(), []
    with replay():
        wait = start(lambda: go.wait() and answers.append(say("late")))
    go.set()
    wait()
    assert (answers, len(server.requests)) == (["late"], 1)


@pytest.mark.parametrize("kind", ["Queue", "SimpleQueue"])
def test_a_worker_that_reads_a_queue_serves_each_job_from_its_own_cassette(kind, say, tmp_path):
    with cuemark.use_cassette(tmp_path / "first.json"):
        jobs, answers = getattr(queue, kind)(), queue.Queue()
    assert isinstance(jobs, getattr(queue, kind))

    def serve():
        while text := jobs.get():
            with suppress(CassetteMiss):
                say(text)
            answers.put(None)

    worker = threading.Thread(target=serve, daemon=True)
    for name in "ab":
        with cuemark.use_cassette(tmp_path / f"{name}.json", record="missing") as cassette:
            if not worker.is_alive():
                worker.start()
            jobs.put(name)
            answers.get()
        assert [call.text for call in cassette.calls] == [name]
    jobs.put("")
    worker.join()
