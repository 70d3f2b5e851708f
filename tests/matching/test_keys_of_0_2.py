"""Recordings whose keys left out nulls, tags and providers' defaults. cuemark 0.2.0 made `GOLDEN`."""

import json
from collections import Counter
from pathlib import Path

import pytest
from scripted import chat, completion, json_reply

import cuemark
from cuemark import CassetteFile, CassetteMiss

GOLDEN = Path(__file__).parents[1] / "golden" / "version-2-defaults.json"
# The first three had one key.
ASKED = {"top_p": chat(top_p=1), "plain": chat(), "null": chat(seed=None), "n": chat("Bye", n=1)}


@pytest.fixture
def ask(send, server):
    def run(body, **spelling):
        answer = send(server.chat_url, json.dumps(body, **spelling).encode())
        return json.loads(answer.body)["choices"][0]["message"]["content"]

    return run


@pytest.fixture(params=["file", "redis", "crowded redis"])
def options(request, path, server):
    options = {"providers": {server.url: "openai"}}
    if request.param == "file":
        path.write_bytes(GOLDEN.read_bytes())
        return options
    store, counts = cuemark.RedisCache(request.getfixturevalue("redis_url")), Counter()
    for recording in CassetteFile(GOLDEN).recordings():
        counts[recording.key] += 1
        store.set(f"{recording.key}#{counts[recording.key]}".removesuffix("#1"), recording)
    for number in range(600 * (request.param != "redis")):
        store.set(f"other {number}", cuemark.Response(200))
    return options | {"store": store}


@pytest.mark.parametrize("spelling", [{}, {"indent": 1}], ids=["same bytes", "other bytes"])
@pytest.mark.parametrize(
    "order", [list(ASKED), list(reversed(ASKED)), ["top_p", "n", "null", "plain"]], ids=str
)
def test_each_replays_for_the_request_that_made_it(ask, replay, options, order, spelling):
    with replay(**options):
        assert [ask(ASKED[name], **spelling) for name in order] == order


def test_a_request_that_only_had_the_same_key_is_a_miss(ask, replay, options):
    with pytest.raises(CassetteMiss), replay(**options):
        ask(chat("Bye"))


def test_such_a_request_is_recorded_and_then_gets_its_own_answer(ask, server, record, replay, options):
    server.reply(json_reply(completion("new")))
    for cassette in (record, replay):
        with cassette(**options):
            assert ask(chat("Bye")) == "new"


def test_the_miss_names_the_field_and_accept_ends_it(ask, server, replay, path):
    path.write_bytes(GOLDEN.read_bytes())
    options = {"providers": {server.url: "openai"}}
    with (
        pytest.raises(CassetteMiss, match=r'(?s)Only one of the two requests has n\..*record="accept"'),
        replay(**options),
    ):
        ask(chat("Bye"))
    with pytest.warns(cuemark.CassetteWarning), replay(record="accept", **options):
        assert ask(chat("Bye")) == "n"
