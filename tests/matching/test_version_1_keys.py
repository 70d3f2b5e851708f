"""Calls that format version 1 keyed otherwise still replay, wherever they are stored."""

import base64
import json
import shutil
from pathlib import Path

import httpx2
import pytest
from awkward_requests import CHAT, HELLO, REQUESTS
from scripted import chat, completion, json_reply

import cuemark
from cuemark.storage.file import CassetteFile

GOLDEN = Path(__file__).parents[1] / "golden"


class Unlisted:
    """A user's store that cannot list its keys."""

    def __init__(self, path):
        self.held = {}
        for recording in CassetteFile(path).recordings():
            self.held[recording.key + "#2" * (recording.key in self.held)] = recording
        self.get, self.set, self.delete = self.held.get, self.held.__setitem__, self.held.pop
        self.get_stream = self.set_stream = self.delete_stream = self.clear = self.held.get


@pytest.fixture(params=["file", "redis", "unlisted"])
def options(request, path):
    if request.param == "file":
        shutil.copy(GOLDEN / "version-1-awkward.json", path)
        return {}
    if request.param == "unlisted":
        return {"store": Unlisted(GOLDEN / "version-1-awkward.json")}
    for name, fields in json.loads((GOLDEN / "version-1-awkward-redis.json").read_text()).items():
        mapping = {bytes.fromhex(field): base64.b64decode(value) for field, value in fields.items()}
        request.getfixturevalue("raw_redis").hset(name, mapping=mapping)
    return {"store": cuemark.RedisCache(request.getfixturevalue("redis_url"))}


@pytest.fixture
def post():
    with httpx2.Client(proxy="http://127.0.0.1:9") as client:  # a call that went live would fail here
        yield lambda url, headers, body: client.post(url, headers=headers, json=body).json()["n"]


@pytest.mark.parametrize("mode", ["none", "missing"])
def test_each_request_gets_its_own_answer(path, options, post, mode):
    for _ in range(2):
        with cuemark.use_cassette(path, record=mode, drop_unused=True, **options):
            assert [post(*request) for request in REQUESTS] == list(range(len(REQUESTS)))


def test_what_version_1_counted_still_counts(replay, options, post):
    with pytest.raises(cuemark.CassetteMiss), replay(**options):
        post(CHAT, {"x-team": "red", "openai-beta": "new"}, HELLO)


def test_a_call_of_today_does_not_answer_for_another_header(send, server, record, replay):
    server.reply(json_reply(completion("a")))
    store = cuemark.MemoryCache()
    with record(store=store):
        send(server.chat_url, chat())
    with pytest.raises(cuemark.CassetteMiss), replay(store=store):
        send(server.chat_url, chat(), headers={"x-team": "red"})


def test_a_repeat_that_is_added_later_replays_second(send, server, record, replay, path):
    server.reply(*(json_reply(completion(text)) for text in "ab"))
    with record():
        send(server.chat_url, chat())
    path.write_text(path.read_text().replace('"provider":', '"format": 1, "provider":'))
    for use in (record, replay):
        with use() as cassette:
            for _ in range(2):
                send(server.chat_url, chat(), headers={"x-team": "red"})
        assert [call.text for call in cassette.calls] == ["a", "b"]
