"""`use_cassette` on a class, under unittest's own runner."""

import json
import unittest

import httpx
import pytest
from scripted import chat, completion, json_reply

import cuemark

pytestmark = pytest.mark.filterwarnings("ignore::cuemark.CassetteWarning")


@pytest.fixture
def run(path, server, send, monkeypatch, tmp_path):
    monkeypatch.setenv("CUEMARK_CACHE_DIR", str(tmp_path / "cache"))
    server.respond = lambda request: json_reply(completion(f"answer {len(server.requests)}"))

    def run(record, *, prompt="plain", fails=False, shared="class"):
        class Base(unittest.IsolatedAsyncioTestCase):
            @classmethod
            def setUpClass(cls):
                send(server.chat_url, chat(shared))

            def setUp(self):
                send(server.chat_url, chat("before"))

            def tearDown(self):
                send(server.chat_url, chat("after"))

            def test_inherited(self):
                send(server.chat_url, chat(prompt))
                with self.subTest():
                    assert not fails

        @cuemark.use_cassette(path, record=record)
        class Tests(Base):
            async def test_async(self):
                async with httpx.AsyncClient() as client:
                    assert (await client.post(server.chat_url, json=chat("async"))).is_success

        return unittest.defaultTestLoader.loadTestsFromTestCase(Tests).run(unittest.TestResult())

    return run


def owners(path):
    calls = json.loads(path.read_bytes())["calls"]
    return sorted(test.rpartition(".")[2] for call in calls for test in call["tests"])


def test_each_test_records_and_replays_its_own_calls(run, path, server):
    assert run("missing").wasSuccessful()
    assert owners(path) == ["setUpClass", *["test_async"] * 3, *["test_inherited"] * 3]
    server.requests.clear()
    result = run("none")
    assert (result.wasSuccessful(), result.testsRun, len(server.requests)) == (True, 2, 0)


def test_a_failed_test_saves_nothing(run, path):
    assert len(run("missing", fails=True).failures) == 1
    assert set(owners(path)) == {"setUpClass", "test_async"}


def test_a_miss_fails_its_own_test_once(run):
    run("missing")
    result = run("none", prompt="changed")
    [(test, text)] = result.failures
    assert (result.testsRun, result.errors) == (2, [])
    assert test.id().endswith("test_inherited") and "CassetteMiss" in text and "in test_inherited" in text


def test_a_miss_in_the_setup_of_the_class_does_not_end_the_run(run):
    run("missing")
    [(_, text)] = run("none", shared="changed").errors
    assert "CassetteMiss" in text


def test_the_setup_that_a_subclass_overrides_replays_too(path, server, send):
    server.respond = lambda request: json_reply(completion("ok"))
    for record in ("missing", "none"):

        @cuemark.use_cassette(path, record=record)
        class Base(unittest.TestCase):
            def test_nothing(self):
                pass

        class Sub(Base):
            @classmethod
            def setUpClass(cls):
                send(server.chat_url, chat("class"))

        assert (
            unittest.defaultTestLoader.loadTestsFromTestCase(Sub).run(unittest.TestResult()).wasSuccessful()
        )
    assert len(server.requests) == 1
