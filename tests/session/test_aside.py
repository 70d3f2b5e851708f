"""`cassette.aside`: which calls it takes, and that every reader of the file agrees."""

import asyncio
import json
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from multiprocessing.pool import ThreadPool

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from scripted import chat, completion, json_reply

import cuemark
from cuemark.loading import load_by_test
from cuemark.review.page.entry import entry_of
from cuemark.session.cassette import log_of
from cuemark.wire.messages import Excuse

URL = "http://127.0.0.1:9/v1/chat/completions"
HISTORY = [{"role": role, "content": "Hello"} for role in ("user", "assistant") * 3]


def ask(text):
    httpx.post(URL, json=chat(text))


def set_aside(cassette):
    return {call.messages[0].text: call.aside for call in cassette.calls}


@pytest.fixture
def scripted(replay):
    with replay() as cassette:
        cassette.reply("Hello", times=None)
        yield cassette


@pytest.fixture
def judged(server, path):
    """The judge gets the app's history under another date, which is a break if it counts."""
    server.respond = lambda _: json_reply(completion("Hello"))

    def talk(day, turns):
        system = {"role": "system", "content": f"It is 2026-03-0{day}."}
        httpx.post(server.chat_url, json={"model": "m", "messages": [system, *HISTORY[:turns]]})

    def run(mode, *, is_aside):
        with cuemark.use_cassette(path, record=mode) as cassette:
            talk(1, 1)
            with cassette.aside() if is_aside else nullcontext():
                talk(2, 3)
            talk(1, 5)
        return cassette

    return run


def assert_counts(cassette, *, is_aside):
    calls = 2 if is_aside else 3
    assert [call.aside for call in cassette.calls] == [False, is_aside, False]
    assert [row.call for row in cassette.prompt_cache.rows] == ([0, 2] if is_aside else [0, 1, 2])
    assert bool(cassette.prompt_cache.breaks) != is_aside
    assert len(entry_of(log_of(cassette), "test")["uses"]) == calls
    with pytest.raises(AssertionError, match=f"(?s)calls is {calls},.*call 2.*input_tokens is {5 * calls},"):
        cassette.assert_budget(calls=0, input_tokens=0)


@pytest.mark.parametrize("is_aside", [True, False], ids=["added", "removed"])
def test_a_change_counts_at_once_and_reaches_the_file_without_a_call(judged, server, path, command, is_aside):
    assert_counts(judged("missing", is_aside=not is_aside), is_aside=not is_aside)
    before = json.loads(path.read_text())
    assert_counts(judged("none", is_aside=is_aside), is_aside=is_aside)
    assert_counts(cuemark.load(path), is_aside=not is_aside)

    judged("accept", is_aside=is_aside)
    assert_counts(cuemark.load(path), is_aside=is_aside)
    assert command("check", path).status == (0 if is_aside else 1)
    shown = command("show", path).out
    assert (shown.count("  aside "), shown.count("It is 2026-03-02.")) == (is_aside, 1)
    assert f"Call 2: localhost m (continues call {0 if is_aside else 1})" in shown
    [file] = json.loads(command("show", path, "--json").out)["files"]
    assert [call["aside"] for call in file["calls"]] == [False, is_aside, False]
    after = json.loads(path.read_text())
    assert (after if is_aside else before)["calls"][1].pop("excuses") == [{"aside": True}]
    assert (after, len(server.requests)) == (before, 3)


def test_tests_that_share_a_call_each_keep_their_own_word(server, path):
    server.respond = lambda _: json_reply(completion("Hello"))
    with cuemark.use_cassette(path, record="missing") as cassette, cassette.aside():
        httpx.post(server.chat_url, json=chat())
    file = json.loads(path.read_text())
    file["calls"][0] |= {"tests": ["app", "judged"], "excuses": [{"test": "judged", "aside": True}]}
    path.write_text(json.dumps(file))
    assert {test: log.calls[0].aside for test, log in load_by_test(path).items()} == {
        "app": False,
        "judged": True,
    }


def test_a_replay_says_that_the_file_disagrees(pytester, server):
    server.respond = lambda _: json_reply(completion("Hello"))
    test = f"""
        import contextlib, httpx
        def test_it(cassette):
            with BLOCK():
                httpx.post({server.chat_url!r}, json={chat()!r})
    """
    options = ("-p", "no:asyncio", "-p", "no:langsmith_plugin")
    pytester.makepyfile(test_it=test.replace("BLOCK", "contextlib.nullcontext"))
    pytester.runpytest(*options, "--cassette-record=missing").assert_outcomes(passed=1)
    pytester.makepyfile(test_it=test.replace("BLOCK", "cassette.aside"))
    pytester.runpytest(*options).stdout.fnmatch_lines(["*`aside`*differs*"])


def test_threads_and_jobs_belong_to_the_block_that_started_them(scripted):
    inside, ended = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: inside.wait() and ask("meanwhile"))
    other.start()
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        with scripted.aside():
            inside.set()
            other.join()
            late = threading.Thread(target=lambda: ended.wait() and ask("late"))
            late.start()
            executor.submit(ask, "job").result()
            pool.map(ask, ["item"])
            with scripted.aside():
                ask("nested")
            ask("outer")
        ended.set()
        late.join()
        executor.submit(ask, "next job").result()
    found = set_aside(scripted)
    assert [text for text in found if not found[text]] == ["meanwhile", "next job"]
    assert len(found) == 7


def test_tasks_belong_to_the_block_that_started_them(scripted):
    async def send(text, after):
        await after.wait()
        async with httpx.AsyncClient() as client:
            await client.post(URL, json=chat(text))

    async def main():
        inside, ended = asyncio.Event(), asyncio.Event()
        other = asyncio.create_task(send("meanwhile", inside))
        with scripted.aside():
            inside.set()
            late = asyncio.create_task(send("late", ended))
            await asyncio.gather(other, asyncio.to_thread(ask, "thread"))
        ended.set()
        await late

    asyncio.run(main())
    assert set_aside(scripted) == {"meanwhile": False, "thread": True, "late": True}


def test_a_queues_worker_is_aside_only_for_the_blocks_jobs(scripted):
    jobs = queue.Queue()

    def work():
        for text in iter(jobs.get, None):
            ask(text)

    with scripted.aside():
        (worker := threading.Thread(target=work)).start()
    jobs.put("before")
    with scripted.aside():
        jobs.put("inside")
    jobs.put("after")
    jobs.put(None)
    worker.join()
    assert set_aside(scripted) == {"before": False, "inside": True, "after": False}


def test_an_app_in_the_process_is_aside_only_for_the_blocks_requests(scripted):
    app = FastAPI()
    app.get("/")(ask)
    with TestClient(app) as client:
        with scripted.aside():
            client.get("/?text=inside")
        client.get("/?text=after")
    assert set_aside(scripted) == {"inside": True, "after": False}


def test_an_excuse_that_an_earlier_release_pickled_is_not_aside():
    earlier = b"\x80\x02ccuemark.wire.messages\nExcuse\n)\x81](X\x01\x00\x00\x00tX\x01\x00\x00\x00r)eb."
    assert pickle.loads(earlier) == Excuse(test="t", reason="r")
    assert pickle.loads(pickle.dumps(Excuse(is_aside=True))).is_aside
