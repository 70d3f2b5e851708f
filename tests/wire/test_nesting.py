"""JSON that is nested too deeply: a request is refused, and anything else is kept as bytes."""

import json
import subprocess
import sys

import pytest
from scripted import DONE, Reply, chat, completion, json_reply, sse_reply

import cuemark
from cuemark import CassetteError, CassetteFile, CassetteMiss
from cuemark.storage.fileformat.contents import Row, render

pytestmark = pytest.mark.parametrize("depth", [300, 1000, 100_000])
SHAPES = pytest.mark.parametrize("shape", ["[]", '{"a":}'], ids=["arrays", "objects"])
OPTIONS = pytest.mark.parametrize(
    "options",
    [{}, {"volatile": "uuid", "redact": {"fields": ["pin"]}, "semantic": 0.9}],
    ids=["plain", "rules"],
)


def nested(depth, shape="[]"):
    return (shape[:-1] * depth + "1" + shape[-1] * depth).encode()


def holding(document, inner):
    return json.dumps(document, separators=(",", ":")).encode().replace(b'"HERE"', inner)


@SHAPES
@OPTIONS
@pytest.mark.parametrize("mode", ["missing", "none", "all"])
def test_a_request_is_refused_before_it_is_sent(send, server, record, depth, shape, options, mode):
    with pytest.raises(CassetteMiss, match="limit of 250 levels"), record(record=mode, **options):
        send(server.chat_url, holding(chat() | {"extra": "HERE"}, nested(depth, shape)))
    assert server.requests == []


def test_numbers_that_need_the_slower_parser_do_not_lift_the_limit(send, server, record, depth):
    with pytest.raises(CassetteMiss, match="limit of 250 levels"), record():
        send(server.chat_url, holding({"a": 2**70} | chat("HERE"), nested(depth)))


def test_a_raised_recursion_limit_does_not_crash_the_process(depth):
    program = (
        "import sys, cuemark; sys.setrecursionlimit(10**7); depth = int(sys.argv[1]) * 3;"
        "print(cuemark.key(b'[' * depth + b']' * depth, provider='openai'))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, str(depth)], text=True) == "None\n"


def test_a_call_that_only_its_body_shows_to_be_a_models_does_not_go_live(send, server, replay, depth):
    with pytest.raises(CassetteMiss, match="limit of 250 levels"), replay():
        send(f"{server.url}/api/chat", holding(chat("HERE"), nested(depth)))
    assert server.requests == []


def test_a_call_that_is_not_recorded_is_let_through(send, server, replay, depth):
    server.reply(json_reply({}))
    with replay():
        assert send(f"{server.url}/orders", nested(depth)).status == 200


@SHAPES
@OPTIONS
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_a_response_is_recorded_and_replayed(send, server, record, replay, depth, shape, options, streamed):
    body = holding(completion("hi") | {"token": "HERE"}, nested(depth, shape))
    plain = Reply(body=body, headers={"content-type": "application/json"})
    server.reply(sse_reply(b"data: %s\n\n" % body, DONE) if streamed else plain)
    for mode in (record, replay):
        with mode(**options) as cassette:
            assert body in send(server.chat_url, chat(stream=streamed)).body
        [call] = cassette.calls
        assert (call.tool_calls, call.status, call.text) == ([], 200, "hi")


@SHAPES
@OPTIONS
def test_nesting_in_a_string_is_just_text(send, server, record, replay, command, path, depth, shape, options):
    text = nested(depth, shape).decode()
    used = [{"id": "1", "type": "function", "function": {"name": "f", "arguments": text}}]
    message = {"role": "assistant", "content": text, "tool_calls": used}
    server.reply(json_reply({"choices": [{"message": message}]}))
    request = {"model": "m", "messages": [message, {"role": "tool", "tool_call_id": "1", "content": text}]}
    for mode in (record, replay):
        with mode(**options) as cassette:
            send(server.chat_url, request)
        assert (cassette.calls[0].text, len(cassette.calls[0].tool_calls)) == (text, 1)
    with pytest.raises(CassetteMiss, match="No recording matches"), replay(**options):
        send(server.chat_url, request | {"model": "n"})
    assert command("check", path).status == 0
    assert "limit of 250 levels" in command("show", path).err


@pytest.mark.parametrize("side", ["request", "response"])
@pytest.mark.parametrize("padding", [0, 2 << 20], ids=["small", "large"])
def test_a_file_is_refused_and_left_alone(path, depth, side, padding):
    bodies = {"request": b'{"a":1}', "response": b'{"a":1}', side: b'{"a":"HERE"}'}
    request = cuemark.Request("POST", "https://llm.example/", {"pad": "x" * padding}, bodies["request"])
    recording = cuemark.Recording(cuemark.Response(200, [], [bodies["response"]]), request, "k")
    path.write_bytes(data := render([Row.of(recording)]).replace(b'"HERE"', nested(depth)))
    with pytest.raises(CassetteError, match="limit of 250 levels"):
        CassetteFile(path).get("k").request  # noqa: B018
    with pytest.raises(CassetteError, match="limit of 250 levels"):
        CassetteFile(path).set("other", recording)
    assert path.read_bytes() == data
