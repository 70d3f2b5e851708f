"""An executor's workers outlive a test, and each job belongs to the cassette that gave it."""

import multiprocessing
import os
from concurrent.futures import Executor, Future

import pytest
from asking import ask
from scripted import completion, json_reply

import cuemark

KEY = "sk-proj-" + "Zq81Kd93aB7cD9eF1gH3" * 2


@pytest.fixture(autouse=True)
def _echoes(server):
    server.respond = lambda request: json_reply(completion(request.json["messages"][0]["content"]))


@pytest.fixture
def in_joblib():
    joblib = pytest.importorskip("joblib")
    yield lambda function, jobs: joblib.Parallel(2)(joblib.delayed(function)(*job) for job in jobs)
    joblib.externals.loky.get_reusable_executor(reuse=True).shutdown(kill_workers=True)


def work(pipe):
    while job := pipe.recv():
        pipe.send(job[0](*job[1]))


def test_an_executor_that_cuemark_has_never_heard_of(server, record, replay):
    with replay():  # so the class is made after the patches

        class Own(Executor):
            def __init__(self):
                self.pipe, other = multiprocessing.Pipe()
                self.worker = multiprocessing.get_context("spawn").Process(target=work, args=[other])
                self.worker.start()

            def submit(self, function, *args):
                self.pipe.send((function, args))
                (future := Future()).set_result(self.pipe.recv())
                return future

            def shutdown(self, wait):
                self.pipe.send(None)
                self.worker.join()

    with Own() as executor:
        for cassette in (record, replay):
            with cassette():
                assert executor.submit(ask, server.chat_url).result() == "Hi"
    assert len(server.requests) == 1


def test_joblibs_workers_from_before_a_cassette(in_joblib, server, record, replay):
    jobs = [(server.chat_url, text) for text in "abcdefgh"]  # more than it hands out at first
    assert in_joblib(abs, [[-1], [-2]]) == [1, 2]
    for cassette in (record, replay):
        with cassette() as used:
            assert in_joblib(ask, jobs) == list("abcdefgh")
        assert len(used.calls) == len(server.requests) == 8
    with pytest.raises(cuemark.CassetteMiss), replay():
        in_joblib(ask, [(server.chat_url, "new")])
    assert len(server.requests) == 8


def test_joblibs_workers_leave_the_replay_that_started_them(in_joblib, server, replay, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with replay() as used:
        assert KEY not in in_joblib(os.getenv, [["OPENAI_API_KEY"]] * 8)
    assert in_joblib(os.getenv, [["OPENAI_API_KEY"]] * 8) == [KEY] * 8
    assert in_joblib(ask, [(server.chat_url, text) for text in "abcdefgh"]) == list("abcdefgh")
    assert (used.calls, used.misses) == ([], [])
