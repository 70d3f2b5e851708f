"""What differs between runs and machines by itself matches, and what the app changes does not."""

import json

import boto3
import pytest
from scripted import chat, completion, delta, json_reply, sse_reply

import cuemark
from cuemark import CassetteMiss
from cuemark.matching.config.run import current


def test_a_miss_names_the_rule_for_a_header(send, server, record, replay):
    server.reply(json_reply(completion("a")))
    with record():
        send(server.chat_url, chat(), headers={"x-run": "one"})
    for headers in ({"x-run": "two"}, {}):
        with pytest.raises(CassetteMiss, match=r"volatile=\['header:x-run'\]"), replay():
            send(server.chat_url, chat(), headers=headers)
        with replay(volatile="header:X-Run"):
            assert send(server.chat_url, chat(), headers=headers).status == 200


def test_a_noise_header_counts_when_named(send, server, record, replay):
    server.reply(json_reply(completion("a")))
    with record(key_headers="user-agent"):
        send(server.chat_url, chat(), headers={"user-agent": "a"})
    with pytest.raises(CassetteMiss), replay(key_headers="user-agent"):
        send(server.chat_url, chat(), headers={"user-agent": "b"})


@pytest.mark.parametrize("sides", [({}, {"a": {"b": 1}}), ({"a": {"b": 1}}, {})])
def test_a_volatile_path_covers_a_field_of_one_side(send, server, record, replay, sides):
    server.reply(json_reply(completion("a")))
    with record():
        send(server.chat_url, chat(**sides[0]))
    with replay(volatile="$.a.b"):
        assert send(server.chat_url, chat(**sides[1])).status == 200


@pytest.mark.parametrize("text", ["Hi", "My key is sk-" + "a1B2c3D4" * 5])
def test_a_bad_key_does_not_get_the_good_keys_answer(send, server, record, replay, path, text):
    def ask(key):
        return send(server.chat_url, chat(text), headers={"authorization": f"Bearer {key}"}).status

    server.reply(json_reply(completion("a")), json_reply({}, 401))
    with record():
        assert [ask("sk-good"), ask("revoked-Xq7")] == [200, 401]
    assert "Xq7" not in path.read_text()
    with replay():
        assert [ask("revoked-Xq7"), ask("dummy")] == [401, 200]
    with (
        pytest.raises(CassetteMiss, match='API key counts in matching, because it says "expired"') as caught,
        replay(),
    ):
        ask("expired")
    assert "bad-login" not in str(caught.value) and "volatile" not in str(caught.value)


def test_a_test_that_brings_its_own_key_borrows_no_answer(send, server, record, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-good")
    server.respond = lambda request: json_reply(
        {}, 200 if "good" in request.headers["authorization"] else 401
    )
    for test, key, expected in [
        ("a", "sk-good", (200, 0)),
        ("b", "sk-good", (200, 1)),
        ("c", "sk-1", (401, 0)),
    ]:
        monkeypatch.setattr(current(), "test", lambda test=test: test)
        with record() as cassette:
            status = send(server.chat_url, chat(), headers={"authorization": f"Bearer {key}"}).status
        assert (status, cassette.stats.hits) == expected


ADA = "/home/adä/shop", "/tmp/pytest-of-ada/pytest-3/test_index0"
CI = "/builds/shop", "/var/tmp/pytest-of-ci/pytest-0/popen-gw1/test_index12"


@pytest.mark.parametrize("store", [dict, lambda: {"store": cuemark.MemoryCache()}])
@pytest.mark.parametrize("spell", [str, json.dumps, lambda text: json.dumps(text).replace("/", "\\/")])
def test_folders_match_on_another_machine_and_come_back_as_its_own(
    send, server, record, replay, monkeypatch, store, spell
):
    def ask(root, tmp, name="a.txt"):
        send(server.chat_url, chat(spell(f"Copy\n{root}/{name} to {tmp}."), stream=True))

    answer = "From {}/a.txt to {}, not {}ping."
    live = answer.format(*ADA, ADA[0])
    server.reply(sse_reply(*(delta(live[at : at + 7]) for at in range(0, len(live), 7))))
    options = store()
    monkeypatch.setattr(current(), "root", ADA[0])
    with record(**options):
        ask(*ADA)
    monkeypatch.setattr(current(), "root", CI[0])
    with replay(**options) as cassette:
        ask(*CI)
    assert cassette.calls[0].text == answer.format(*CI, ADA[0])
    assert not cassette.calls[0].response.header("cuemark-folders")
    with pytest.raises(CassetteMiss), replay(**options):
        ask(*CI, name="b.txt")


def test_folders_come_back_as_this_machines_after_a_formatter_has_sorted_the_file(
    send, server, record, replay, monkeypatch, path
):
    server.reply(json_reply(completion(f"See {ADA[0]}/a.txt"), headers={"x-request-id": "1"}))
    for use, root in ((record, ADA[0]), (replay, CI[0])):
        monkeypatch.setattr(current(), "root", root)
        with use() as cassette:
            send(server.chat_url, chat(f"Read {root}/a.txt"))
        path.write_text(json.dumps(json.loads(path.read_bytes()), sort_keys=True))
    assert cassette.calls[0].text == f"See {CI[0]}/a.txt"
    assert not cassette.calls[0].response.header("cuemark-folders")


@pytest.mark.parametrize("roots", [("/app", "/home/ada"), ("/home/ada", "/app")])
def test_text_that_is_one_machines_folder_by_chance_matches(send, server, record, replay, monkeypatch, roots):
    server.reply(json_reply(completion("See /app/main.py")))
    for use, root in zip((record, replay), roots, strict=True):
        monkeypatch.setattr(current(), "root", root)
        with use() as cassette:
            send(server.chat_url, chat("What is in /app/main.py?"))
        assert cassette.calls[0].text == "See /app/main.py"


@pytest.fixture
def invoke(server):
    server.respond = lambda request: json_reply({})
    client = boto3.client(
        "bedrock-agentcore",
        "us-east-1",
        endpoint_url=server.url,
        aws_access_key_id="a",
        aws_secret_access_key="b",
    )
    yield lambda **given: client.invoke_agent_runtime(agentRuntimeArn="x", payload=b"{}", **given)[
        "response"
    ].read()
    client.close()


def test_a_token_counts_unless_botocore_made_it_up_for_that_call(invoke, server, record, replay):
    hosts = {"include_hosts": ["127.0.0.1"]}
    with record(**hosts):
        invoke()
        invoke()
    with replay(**hosts) as cassette:
        invoke()
        invoke()
    made_up = cassette.calls[0].request.headers["x-amzn-bedrock-agentcore-runtime-session-id"]
    with pytest.raises(CassetteMiss), replay(**hosts):
        invoke(runtimeSessionId=made_up)
