"""A frame of a stream that stays open does not come before the calls that it followed when recording."""

import asyncio
import multiprocessing
import queue
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import httpx2
import pytest
from scripted import Reply, json_reply, sse

from cuemark import CassetteMiss

HOSTS = {"include_hosts": ["127.0.0.1"]}
QUESTIONS = ["a", "b", "c"]


class Frames(list):
    """Steps of a reply that are made as they are asked for."""

    def __init__(self, questions):
        self._questions = questions

    def __iter__(self):
        yield sse("ready")
        with suppress(queue.Empty):
            while question := self._questions.get(timeout=30):
                yield sse(question)


@pytest.fixture
def url(server):
    """Each POST is answered on the stream, which ends with an empty question."""
    questions = queue.Queue()

    def respond(request):
        if request.method == "GET":
            return Reply(Frames(questions), headers={"content-type": "text/event-stream"})
        questions.put(request.json["ask"])
        return json_reply({}, 202)

    server.respond = respond
    return server.url


def on_a_loop(url, questions):
    """Returns each frame with the question that had last been asked when it came."""

    async def run():
        asked, seen, arrived = [None], [], asyncio.Semaphore(0)

        async def listen():
            async with client.stream("GET", url) as stream:
                async for line in stream.aiter_lines():
                    if line:
                        seen.append((line[6:], asked[-1]))
                        arrived.release()

        async with httpx2.AsyncClient() as client:
            listening = asyncio.create_task(listen())
            for question in questions:
                await arrived.acquire()
                await asyncio.sleep(0.02)
                asked.append(question)
                await client.post(url, json={"ask": question})
            await listening
        return seen

    return asyncio.run(run())


def on_threads(url, questions):
    asked, seen, arrived = [None], [], threading.Semaphore(0)

    def listen():
        with client.stream("GET", url) as stream:
            for line in filter(None, stream.iter_lines()):
                seen.append((line[6:], asked[-1]))
                arrived.release()

    with httpx2.Client() as client:
        (listening := threading.Thread(target=listen)).start()
        try:
            for question in questions:
                arrived.acquire()
                asked.append(question)
                client.post(url, json={"ask": question})
        finally:
            listening.join()
    return seen


def in_a_child(url, questions):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(on_a_loop, url, questions).result()


@pytest.mark.parametrize("pace", ["burst", "paced", "fast-forward", "virtual"])
@pytest.mark.parametrize("talk", [on_a_loop, on_threads, in_a_child])
def test_an_answer_on_the_stream_waits_for_its_question(talk, pace, url, record, replay):
    for cassette in (record(**HOSTS), replay(replay=pace, **HOSTS)):
        with cassette:
            assert talk(url, [*QUESTIONS, ""]) == [("ready", None), *zip(QUESTIONS, QUESTIONS, strict=True)]


@pytest.mark.parametrize("talk", [on_a_loop, on_threads])
def test_a_changed_app_does_not_hang(talk, url, record, replay):
    with record(**HOSTS):
        talk(url, [*QUESTIONS, ""])
    with pytest.raises(CassetteMiss), replay(**HOSTS):
        talk(url, ["a", "other"])
    with replay(**HOSTS):
        assert len(talk(url, ["a"])) == 4
