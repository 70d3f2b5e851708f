"""The fallback to a similar prompt: through the options, and through `SemanticCache`."""

import json
import time
from uuid import uuid4

import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from rewording import RECORDED, REWORDED, Anything
from scripted import chat, completion, json_reply

import cuemark
from cuemark import (
    CassetteMiss,
    CassetteWarning,
    MemoryCache,
    OptionError,
    RedisCache,
    SemanticCache,
)
from cuemark.session.cassette import log_of

pytestmark = pytest.mark.filterwarnings("ignore:Similar match:cuemark.CassetteWarning")


@pytest.fixture(params=["file", "memory", "redis", "wrapped redis", "wrapped file", "own", "wrapped own"])
def similar(request, tmp_path, dict_cache, frame_cache):
    """Gives options that turn the fallback on, for each kind of store."""
    memory = MemoryCache()
    own = [SemanticCache(store, "lexical", 0.8) for store in (dict_cache, frame_cache)]
    url = request.getfixturevalue("redis_url") if "redis" in request.param else ""
    return {
        "file": lambda: {"semantic": 0.8},
        "memory": lambda: {"semantic": 0.8, "store": memory},
        "redis": lambda: {"semantic": 0.8, "store": url},
        "own": lambda: {"semantic": 0.8, "store": dict_cache},
        "wrapped own": lambda: {"store": own},
        "wrapped redis": lambda: {"store": SemanticCache(RedisCache(url), "lexical", 0.8)},
        "wrapped file": lambda: {
            "store": SemanticCache(cuemark.CassetteFile(tmp_path / "s.json"), "lexical", 0.8)
        },
    }[request.param]


def test_it_is_off_by_default(ask, record, replay):
    with record():
        ask(RECORDED)
    with pytest.raises(CassetteMiss), replay(matcher="lexical"):
        ask(REWORDED)


@pytest.mark.parametrize("stream", [False, True])
def test_a_reworded_prompt_replays_and_is_told_with_score_and_diff(
    similar, stream, ask, server, record, replay
):
    with record(**similar()):
        ask("Bake some bread", stream=stream)
        live = ask(RECORDED, stream=stream)
    server.stop()
    with pytest.warns(CassetteWarning) as told, replay(**similar()) as cassette:
        assert ask(REWORDED, stream=stream) == live
    [note] = told
    assert str(note.message).splitlines()[1:] == [
        "  messages[0].content:",
        f"    - {RECORDED}",
        f"    + {REWORDED}",
    ]
    assert str(note.message).startswith("Similar match, score 0.94") and cassette.calls[0].replayed


def test_an_exact_match_wins_and_is_not_told(similar, ask, record, replay):
    with record(**similar(), record="all"):
        live = ask(RECORDED), ask(REWORDED)
    with replay(**similar()) as cassette:
        assert (ask(RECORDED), ask(REWORDED)) == live and live[0] != live[1]
    assert not log_of(cassette).outcome.notes


def test_a_similar_hit_takes_no_answer_from_the_recorded_request(similar, ask, server, record, replay):
    with record(**similar()):
        first = ask(RECORDED)
    with record(**similar()):
        live = [ask(REWORDED), ask(RECORDED), ask(RECORDED), ask("Bake some bread")]
    assert live[:2] == [first, first] and len(server.requests) == 3
    with replay(**similar()):
        assert [ask(REWORDED), ask(RECORDED), ask(RECORDED), ask("Bake some bread")] == live
    with pytest.raises(CassetteMiss, match="recorded twice"), replay(**similar()):
        for _ in range(3):
            ask(RECORDED)


@pytest.mark.parametrize("mode", ["none", "missing"])
def test_repeats_follow_the_matched_recording_and_then_miss(similar, mode, ask, server, record):
    with record(**similar()):
        live = [ask(RECORDED), ask(RECORDED)]
    with pytest.raises(CassetteMiss, match="sent 3 times"), record(**similar(), record=mode):
        again = [ask(REWORDED), ask(REWORDED)]
        ask(REWORDED)
    assert again == live and len(server.requests) == 2


def test_a_used_up_request_does_not_move_on_to_a_similar_one(ask, record, replay):
    with record():
        ask(RECORDED), ask(REWORDED), ask(REWORDED)
    with pytest.raises(CassetteMiss, match="recorded once"), replay(semantic=0.8):
        ask(RECORDED), ask(RECORDED)


def test_missing_mode_neither_drops_nor_copies_the_recording_it_used(ask, record, path, prompts_in):
    with record():
        ask(RECORDED)
    before = path.read_bytes()
    with record(semantic=0.8, drop_unused=True) as cassette:
        ask(REWORDED), ask(RECORDED + " Thanks.")
    assert path.read_bytes() == before and log_of(cassette).outcome.unused == 0
    with record(semantic=0.8, drop_unused=True):
        ask(REWORDED), ask("Bake some bread")
    assert prompts_in() == [RECORDED, "Bake some bread"]


def test_volatile_parts_are_left_out_of_the_comparison_and_echoed(similar, ask, server, record, replay):
    old, new = str(uuid4()), str(uuid4())
    server.reply(json_reply(completion(f"Ticket {old}: Paris")))
    with record(**similar()):
        ask(f"{RECORDED} {old}", seed_id=old)
    with replay(**similar(), volatile="uuid"):
        assert f"Ticket {new}: Paris".encode() in ask(f"{REWORDED} {new}", seed_id=new)
    with pytest.raises(CassetteMiss), replay(**similar()):
        ask(f"{REWORDED} {new}", seed_id=new)


def test_an_expired_recording_is_not_similar(similar, ask, record, replay):
    with record(**similar()):
        ask(RECORDED)
    time.sleep(0.03)
    with pytest.raises(CassetteMiss), replay(**similar(), ttl=0.01):
        ask(REWORDED)


def test_the_fallback_sees_what_others_add_and_delete(redis_url, ask, record, replay):
    def reworded():
        with replay(store=redis_url, semantic=0.8):
            return ask(REWORDED)

    for _ in range(2):
        with pytest.raises(CassetteMiss, match="No recording is similar"):
            reworded()
        with record(store=RedisCache(redis_url)):
            live = ask(RECORDED)
        assert reworded() == live
        RedisCache(redis_url).clear()


def test_a_miss_gives_the_best_score(ask, record, replay):
    with record():
        ask(RECORDED)
    with pytest.raises(CassetteMiss, match=r"scores 0\.94, under the threshold 0\.99"), replay(semantic=0.99):
        ask(REWORDED)


def test_a_store_that_cannot_list_its_keys_says_so(dict_cache, ask, record, replay):
    with record(store=dict_cache):
        ask(RECORDED)
    with (
        pytest.raises(CassetteMiss, match=r"DictCache has no keys\(\)"),
        replay(store=dict_cache, semantic=0.8),
    ):
        ask(REWORDED)


def test_secrets_stay_out_of_the_diff(ask, record, replay, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", secret := "sk-test-0123456789abcdefghijklmnop")
    with record():
        ask(RECORDED)
    with replay(semantic=0, matcher=Anything()) as cassette:
        ask(f"{RECORDED} {secret}")
    [note] = log_of(cassette).outcome.notes
    assert RECORDED in note and secret[:20] not in note


def agent(
    text=RECORDED, role="user", arguments="{}", output="sunny", image="a.png", tool="Weather", **fields
):
    parts = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": image}}]
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    messages = [
        {"role": role, "content": parts},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": output},
    ]
    tools = [{"type": "function", "function": {"name": "weather", "description": tool}}]
    return {"model": "m", "messages": messages, "tools": tools} | fields


@pytest.mark.parametrize(
    "change",
    [
        {"model": "m2"},
        {"temperature": 0.5},
        {"stream": True},
        {"tool": "The weather"},
        {"role": "system"},
        {"arguments": '{"a": 1}'},
        {"output": "sunny."},
        {"image": "b.png"},
        {"messages": [*agent()["messages"], {"role": "user", "content": ""}]},
        "tenant",
        "provider",
        "header",
    ],
    ids=str,
)
def test_whatever_the_matcher_only_message_text_may_differ(change, ask, server, send, record, replay):
    with record():
        live = send(server.chat_url, agent()).body
    lax = {"semantic": 0, "matcher": Anything()}
    with replay(**lax):
        assert send(server.chat_url, agent("Quite another text")).body == live
    options = {"tenant": {"tenant": "b"}, "provider": {"providers": {f"{server.url}/b": "b"}}}.get(
        str(change), {}
    )
    url = server.chat_url.replace("/v1", "/b/v1") if change == "provider" else server.chat_url
    headers = {"anthropic-beta": "x"} if change == "header" else {}
    with pytest.raises(CassetteMiss, match="No recording is similar"), replay(**lax, **options):
        send(url, agent(REWORDED, **change if isinstance(change, dict) else {}), headers=headers)


APIS = {
    "/v1/messages": lambda text, data: {
        "model": "m",
        "system": [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {
                "role": "user",
                "content": [{"type": "tool_result", "content": [{"type": "text", "text": data}]}],
            }
        ],
    },
    "/v1/responses": lambda text, data: {
        "model": "m",
        "instructions": text,
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": text}]},
            {"type": "function_call_output", "output": data},
        ],
    },
    "/v1beta/models/m:generateContent": lambda text, data: {
        "systemInstruction": {"parts": [{"text": text}]},
        "contents": [{"parts": [{"text": text}, {"functionResponse": {"response": {"text": data}}}]}],
    },
    "/model/m/converse": lambda text, data: {
        "system": [{"text": text}],
        "messages": [
            {"role": "user", "content": [{"text": text}, {"toolResult": {"content": [{"text": data}]}}]}
        ],
    },
    "/v2/chat": lambda text, data: {
        "model": "m",
        "messages": [{"role": "user", "content": text}, {"role": "tool", "content": data}],
    },
    "/api/generate": lambda text, data: {"model": "m", "prompt": text, "images": [data], "stream": False},
}


@pytest.mark.parametrize("route", APIS)
def test_each_apis_text_may_differ_and_its_data_may_not(route, ask, server, send, record, replay):
    with record():
        live = send(server.url + route, APIS[route](RECORDED, "sunny")).body
    with replay(semantic=0.8):
        assert send(server.url + route, APIS[route](REWORDED, "sunny")).body == live
    with pytest.raises(CassetteMiss), replay(semantic=0.8):
        send(server.url + route, APIS[route](RECORDED, "sunny."))


def test_an_embedding_request_is_never_answered_by_a_similar_one(ask, server, send, record, replay):
    url = f"{server.url}/v1/embeddings"
    with record():
        send(url, {"model": "m", "input": RECORDED})
    with pytest.raises(CassetteMiss), replay(semantic=0, matcher=Anything()):
        send(url, {"model": "m", "input": REWORDED})


def test_a_matcher_cannot_name_a_key_that_it_was_not_offered(ask, record, replay):
    with record(tenant=lambda request: "a" if RECORDED.encode() in request.body else "") as cassette:
        ask(RECORDED), ask("Bake some bread")
    matcher = Anything()
    matcher.match = lambda texts, keys: (cassette.calls[0].key, 1.0)
    with (
        pytest.raises(CassetteMiss, match=r"Anything\.match must return"),
        replay(semantic=0.5, matcher=matcher),
    ):
        ask(REWORDED)


@pytest.mark.parametrize(
    "options", [{"matcher": "embeding"}, {"matcher": object()}, {"matcher": Anything}, {"semantic": 90}]
)
def test_a_bad_option_is_refused(options, replay):
    with pytest.raises(OptionError, match=next(iter(options))):
        replay(**options)


def test_the_summary_lists_each_hit_with_the_matcher_that_pyproject_names(
    pytester, embedding, ask, server, monkeypatch
):
    monkeypatch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)  # pytester moves the home folder
    pytester.makepyprojecttoml(
        '[tool.pytest.ini_options]\n[tool.cuemark]\nsemantic = 0.9\nmatcher = "embedding"'
    )
    source = f"""
        import urllib.request, pytest

        @pytest.mark.cassette
        def test_it():
            urllib.request.urlopen("{server.chat_url}", %r).close()
        """
    alone = ("-p", "no:asyncio", "-p", "no:langsmith_plugin", "-p", "no:hypothesispytest")
    pytester.makepyfile(test_app=source % json.dumps(chat(RECORDED)).encode())
    pytester.runpytest_subprocess(*alone, "--cassette-record=missing").assert_outcomes(passed=1)
    pytester.makepyfile(test_app=source % json.dumps(chat("Which city is the capital of France?")).encode())
    result = pytester.runpytest_subprocess(*alone, "-n1")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        [
            "Similar match, score 0.9?, in cassettes/test_app/test_it.json",
            "*content:",
            f"*- {RECORDED}",
            "*+ Which city*",
        ]
    )
