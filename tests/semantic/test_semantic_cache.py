"""`SemanticCache`, used without a cassette."""

import json

import pytest
from rewording import RECORDED, REWORDED, Anything
from scripted import chat

import cuemark
from cuemark import (
    Frame,
    MemoryCache,
    Recording,
    Request,
    Response,
    SemanticCache,
)


def request(text, **fields):
    return Request(
        "POST", "https://llm.test/v1/chat/completions", {}, json.dumps(chat(text, **fields)).encode()
    )


def recording(text, **fields):
    return Recording(Response(chunks=[text.encode()]), request(text, **fields), tenant="a")


def test_set_delete_and_clear_keep_the_index_in_step(store):
    matcher = Anything()
    cache = SemanticCache(store, matcher, 0.5)
    cache.set("k", recording("old"))
    cache.set("k", recording("new"))
    cache.set("k#2", recording("new"))
    cache.set("no prompt", [Frame(b"x")])
    cache.set_stream("stream:k", recording("streamed", stream=True), 0)
    assert matcher.texts == {"k": ("new",), "stream:k": ("streamed",)}
    cache.delete_stream("stream:k")
    assert list(matcher.texts) == ["k"]
    cache.delete("k#2")
    cache.delete("k")
    assert not matcher.texts
    cache.set("k", recording("again"))
    cache.clear()
    assert (matcher.texts, cache.stats.size, cuemark.kind_of(cache)) == ({}, 0, "semantic")


def test_a_semantic_cache_works_without_a_cassette(store):
    store.set("k", recording(RECORDED))
    cache = SemanticCache(store, "lexical", 0.8)
    assert cache.get("other", request(REWORDED), tenant="a").response.body == RECORDED.encode()
    assert cache.get("other", request(REWORDED), tenant="b") is None
    assert cache.get("other", request("Bake some bread"), tenant="a") is None
    assert cache.get_stream("stream:other", request(REWORDED, stream=True), tenant="a") is None
    assert cache.get("other") is None
    match = cache.similar(request(REWORDED), tenant="a")
    assert match.key == "k" and 0.8 < match.score < 1


def test_a_recording_that_has_gone_gives_way_to_the_next_best(dict_cache):
    cache = SemanticCache(dict_cache, "lexical", 0.8)
    cache.set("best", recording(REWORDED + " "))
    cache.set("next", recording(RECORDED))
    dict_cache.delete("best")
    assert cache.similar(request(REWORDED), tenant="a").key == "next"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (({}, "lexical", 0.9), "not dict"),
        ((MemoryCache(), 0.9, 0.9), "matcher"),
        ((MemoryCache(), "lexical", 90), "threshold"),
    ],
)
def test_a_bad_argument_is_named(arguments, said):
    with pytest.raises((TypeError, ValueError), match=said):
        SemanticCache(*arguments)
