"""`record="verify"`: the provider is asked again, and the app gets the recorded answer."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import asking
import needs
import provider_shapes
import pytest
import socket_servers
from scripted import DONE, DROP, Reply, chat, completion, delta, json_reply, sse_reply

import cuemark
from cuemark import faults
from cuemark.errors import CassetteWarning, Drift

KEY = "sk-proj-Zk83hVq91LpWm27xT5bNc40R"
SCHEMA = {"type": "object", "properties": {"city": {}, "unit": {}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]


def answer(text="Hi", finish="stop", tools=(), without="", **fields):
    body = completion(text) | fields
    body["choices"][0]["finish_reason"] = finish
    body["choices"][0]["message"]["tool_calls"] = [
        {"id": "c", "function": {"name": name, "arguments": json.dumps(given)}} for name, given in tools
    ] or None
    return json_reply({name: value for name, value in body.items() if name != without})


def weather(**given):
    return answer(None, "tool_calls", [("weather", given)])


def error(status, message):
    return json_reply({"error": {"message": message}}, status)


@pytest.fixture
def verify(path):
    return partial(cuemark.use_cassette, path, record="verify")


@pytest.fixture
def outcome(server, record, verify, send):
    """Records `then`, and verifies it against `now`. Returns the message, if there is one."""

    def run(then, now, body=None, url=server.chat_url):
        ask = partial(send, url, body or chat(tools=TOOLS), headers={"authorization": f"Bearer {KEY}"})
        server.reply(then, now)
        with record():
            recorded = ask().chunks
        try:
            with verify():
                assert b"".join(ask().chunks) == b"".join(recorded)
        except Drift as drift:
            return str(drift)
        return ""

    return run


def test_the_provider_is_asked_and_the_recording_is_served_even_in_an_outage(
    server, record, verify, client, path
):
    def files():
        found = [*path.parent.rglob("*"), *Path(os.environ["CUEMARK_CACHE_DIR"]).rglob("*")]
        return {file: file.stat().st_mtime_ns for file in found}

    def ask():
        return b"".join(client.send(server.chat_url, chat(stream=True)).chunks)

    server.reply(sse_reply(delta("old"), DONE), sse_reply(delta("new"), delta("er"), DONE))
    server.reply(sse_reply(delta("new"), DROP), Reply([DROP]))
    with record():
        recorded = ask()
    before = files()
    with verify():
        assert ask() == recorded
    for _ in range(2):
        with pytest.raises(Drift, match="Could not verify"), verify():
            assert ask() == recorded
    assert len(server.requests) == 4
    assert files() == before


@pytest.mark.parametrize(
    ("then", "now", "message"),
    [
        (answer(), error(400, f"Unsupported: {KEY}"), "the status is 400, where it was 200: Unsupported"),
        (error(400, "Too long"), answer(), "the status is 200, where it was 400"),
        (answer(), error(404, "The model `m` does not exist"), "m is retired"),
        (answer(), error(400, "The model m has been decommissioned"), "m is retired"),
        (weather(city="Oslo"), answer(), "it calls no tool, where it called weather"),
        (answer(), answer(finish="length"), "the finish reason is length, where it was stop"),
        (weather(city="Oslo"), weather(town="Oslo"), "the input of weather has lost city"),
        (answer(), answer(""), "has no text"),
        (answer('{"city": 1}'), answer("Sure!"), "no longer JSON"),
        (answer('{"city": 1}'), answer('{"city": [1]}'), "has a list at city, where it had a number"),
        (answer(), answer(without="usage"), "has lost its usage"),
        (answer(), answer(without="id"), "has lost id"),
        (answer(), answer(created="today"), "has a string at created"),
        (answer(), answer(without="choices"), "no answer in it"),
    ],
)
def test_drift_fails_with_its_cause(outcome, then, now, message):
    head, cause, way_out = outcome(then, now).splitlines()
    assert head.startswith("The provider has drifted")
    assert message in cause
    assert KEY not in cause
    assert 'record="all"' in way_out


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (answer("Hi"), answer("Hello there", id="other", created=2.5, usage={"prompt_tokens": 9})),
        (answer(system_fingerprint="a", tier=None), answer(tier="flex", novel=1)),
        (answer(), answer(usage={"completion_tokens": 2})),
        (answer(finish="length"), answer()),
        (weather(city="Oslo", unit="C"), weather(city="Bergen")),
        (weather(city="Oslo"), answer("Wait", "tool_calls", [("weather", {"city": "A"})] * 2)),
        (error(400, "Too long"), error(400, "Far too long")),
    ],
)
def test_what_changes_from_one_answer_to_the_next_is_no_drift(outcome, then, now):
    assert outcome(then, now) == ""


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("shape", "route"),
    [
        ("openai_responses", "v1/responses"),
        ("anthropic", "v1/messages"),
        ("cohere", "v2/chat"),
        ("ollama", "api/chat"),
    ],
)
def test_other_apis_are_asked_again(server, outcome, shape, route, stream):
    reply = getattr(provider_shapes, shape)(stream)
    assert outcome(reply, reply, chat(stream=stream), f"{server.url}/{route}") == ""
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("route", "shape", "cut", "whole"),
    [
        ("v1beta/interactions", lambda word: {"id": "i", "status": word}, "incomplete", "completed"),
        (
            "model/amazon.titan-text-express-v1/invoke",
            lambda word: {"results": [{"outputText": "Hi", "completionReason": word}]},
            "LENGTH",
            "FINISH",
        ),
    ],
)
def test_an_answer_that_now_ends_in_time_is_no_drift_in_any_api(server, outcome, route, shape, cut, whole):
    replies = [json_reply(shape(word)) for word in (cut, whole)]
    assert outcome(*replies, chat(), f"{server.url}/{route}") == ""
    assert len(server.requests) == 2


@pytest.mark.parametrize("status", [400, 401, 429, 503])
def test_an_outage_or_a_wrong_key_is_neither_drift_nor_a_pass(outcome, status):
    message = outcome(answer(), error(status, f"Incorrect API key provided: {KEY[:14]}***"))
    assert message.startswith("Could not verify")
    assert f"status {status}" in message
    assert KEY[:14] not in message


def test_a_moved_alias_is_told_and_does_not_fail(outcome):
    with pytest.warns(CassetteWarning, match="answered by m-2, where it was by m"):
        assert outcome(answer(), answer(model="m-2")) == ""


def test_an_id_that_the_provider_has_forgotten_is_no_drift(server, outcome):
    body = {"model": "m", "input": "Go on", "previous_response_id": "resp_1"}
    replies = provider_shapes.openai_responses(False), error(400, "Previous response 'resp_1' not found.")
    with pytest.warns(CassetteWarning, match="quotes an id"):
        assert outcome(*replies, body, f"{server.url}/v1/responses") == ""


@pytest.mark.filterwarnings("ignore::cuemark.errors.CassetteWarning")
@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("refunds", {"order": 7}),
        ("v1/messages", {"to": "+47", "text": "An SMS"}),
        ("v1/fine_tuning/jobs", {"model": "m", "training_file": "f"}),
        ("v1/responses", {"model": "m", "input": "Hi", "conversation": "conv_1"}),
        ("v1/responses", {"model": "m", "input": "Hi", "tools": [{"type": "mcp"}]}),
    ],
)
def test_a_call_that_could_change_something_is_only_replayed(server, record, verify, send, route, body):
    server.reply(provider_shapes.openai_responses(False))
    for use in (record, verify):
        with use(include_hosts="127.0.0.1") as cassette:
            send(f"{server.url}/{route}", body)
    assert cassette.calls[0].replayed
    assert len(server.requests) == 1


def test_a_call_with_no_recording_is_a_miss_and_is_not_sent(server, verify, send, path):
    with pytest.raises(cuemark.CassetteMiss, match="No recording"), verify():
        send(server.chat_url, chat())
    assert not server.requests
    assert not path.exists()


def test_a_fault_spoils_only_what_the_app_gets(server, record, verify, send):
    server.respond = lambda request: sse_reply(delta("a"), delta("b"), DONE)
    with record():
        send(server.chat_url, chat(stream=True))
    with verify() as cassette:
        cassette.inject(faults.disconnect(after=1))
        assert send(server.chat_url, chat(stream=True), catch=True).error
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("then", "now", "drifts"),
    [
        ((2000, 4000), (0, 2000), False),  # recorded warm, verified cold
        ((0, 2000), (2000, 4000), False),
        ((0, 0), (0, 0), False),
        ((0, 2000), (0, 0), True),
    ],
)
def test_only_cache_reads_that_this_run_has_earned_are_due(server, record, verify, send, then, now, drifts):
    def converse(reads):
        messages = []
        for turn, read in enumerate(reads, 1):
            cached = {"cached_tokens": read}
            server.reply(
                json_reply(completion("Hi", prompt_tokens=2000 * turn, prompt_tokens_details=cached))
            )
            messages.append({"role": "user", "content": "word " * 2000})
            send(server.chat_url, chat(messages=messages))
            messages.append({"role": "assistant", "content": "Hi"})

    with record():
        converse(then)
    if drifts:
        with pytest.raises(Drift, match="call 1: cache reads fell to 0 tokens"), verify():
            converse(now)
    else:
        with verify():
            converse(now)


def test_a_socket_is_replayed_and_does_not_pass_as_verified(record, verify):
    with socket_servers.serving(socket_servers.realtime) as served:
        with record():
            recorded = socket_servers.chat(served.url(), "Hi")
        with pytest.raises(Drift, match="a WebSocket is only replayed"), verify():
            assert socket_servers.chat(served.url(), "Hi") == recorded
        assert served.connections == 1


def test_a_childs_calls_are_verified(server, record, verify):
    def ask():
        source = f"import asking; print(asking.ask({server.chat_url!r}), end='')"
        folder = Path(asking.__file__).parent
        return subprocess.check_output([sys.executable, "-c", source], cwd=folder, text=True)

    server.reply(answer("old"), answer("new", "length"))
    with record():
        ask()
    heard = []
    with pytest.raises(Drift, match="finish reason"), verify():
        heard.append(ask())
    assert heard == ["old"]


def test_the_proxy_serves_the_recording_in_an_outage(server, record, verify):
    command = [needs.program("curl"), *asking.curl(server.chat_url)[1:]]
    server.reply(answer("old"), Reply([DROP]))
    with record():
        heard = [subprocess.check_output(command)]
    with pytest.raises(Drift, match="Could not verify"), verify():
        heard.append(subprocess.check_output(command))
    assert heard[0] == heard[1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ["chat/completions", "messages"])
def test_a_real_server_does_not_drift_from_itself(local_provider, record, verify, send, route, stream):
    def converse():
        messages = [{"role": "user", "content": "Rivers run to the sea. " * 30 + "Tell a very long story."}]
        for _ in range(2):
            body = chat(messages=messages, temperature=0.8, max_tokens=4, stream=stream)
            send(f"{local_provider}/v1/{route}", body, timeout=60)
            messages += [{"role": "assistant", "content": "Once"}, {"role": "user", "content": "Tell more."}]

    for use in (record, verify, verify):
        with use() as cassette:
            converse()
    assert [call.replayed for call in cassette.calls] == [True, True]


@pytest.mark.parametrize("workers", [(), ("-p", "xdist", "-n", "2")])
def test_drift_fails_its_tests_and_is_summed_up(pytester, server, monkeypatch, workers):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(asking=Path(asking.__file__).read_text())
    pytester.makepyfile(
        f"""
        import asking, cuemark, pytest

        @pytest.mark.cassette
        @pytest.mark.parametrize("text", ["same", "cut", "cut too", "busy"])
        def test_marked(text):
            assert asking.ask({server.chat_url!r}, text) == "old"

        def test_block():
            with cuemark.use_cassette("block.json"):
                asking.ask({server.chat_url!r}, "cut")
        """
    )
    server.respond = lambda request: answer("old")
    pytester.runpytest_subprocess("-p", "cuemark", "--cassette-record=missing").assert_outcomes(passed=5)
    replies = {"same": answer("new"), "busy": error(429, "Busy")}
    server.respond = lambda request: replies.get(
        request.json["messages"][0]["content"], answer("a", "length")
    )
    result = pytester.runpytest_subprocess("-p", "cuemark", "--cassette-record=verify", *workers)
    result.assert_outcomes(passed=1, failed=4)
    result.stdout.fnmatch_lines(
        [
            "5 replayed, 0 recorded, 0 missed, 0 unused",
            "verify: 1 unchanged, 3 drifted, 1 could not be verified, 0 not checked",
            "Drift in block.json and 2 more: the finish reason is length, where it was stop",
            "Could not verify in *busy*: the call failed with status 429",
        ]
    )
