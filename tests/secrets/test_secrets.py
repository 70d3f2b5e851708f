import base64
import json
import re
from urllib.parse import quote

import provider_shapes as shapes
import pytest
from scripted import DONE, Reply, chat, completion, delta, json_reply, sse_reply

from cuemark import CassetteFile, CassetteMiss, OptionError

SECRET = "Zx81/qT4-made+up-0042"


def leaks(text):
    return "qT4" in text or "0042" in text


def mcp(token):
    return [{"type": "mcp", "server_url": "https://tools.example", "headers": {"X-Team": token}}]


PLACES = {
    "bearer": lambda s: ("", {"authorization": f"Bearer {s}"}, {}),
    "basic": lambda s: ("", {"authorization": "Basic " + base64.b64encode(f"me:{s}".encode()).decode()}, {}),
    "gateway header": lambda s: ("", {"cf-aig-authorization": s}, {}),
    "cookie": lambda s: ("", {"cookie": f"a=1; session={s}"}, {}),
    "query": lambda s: ("?key=" + s.replace("+", "%2B"), {}, {}),
    "mcp headers": lambda s: ("", {}, {"tools": mcp(s)}),
    "mcp token": lambda s: ("", {}, {"mcp_servers": [{"authorization_token": s}]}),
    "domain secret": lambda s: ("", {}, {"tools": [{"container": {"domain_secrets": [{"value": s}]}}]}),
    "other scheme": lambda s: ("", {"authorization": f"Api-Key {s}"}, {}),
    "mcp url": lambda s: ("", {}, {"tools": [{"server_url": f"https://t.example/?api_key={quote(s, '')}"}]}),
    "mcp user": lambda s: ("", {}, {"tools": [{"server_url": f"https://me:{quote(s, '')}@t.example/"}]}),
    "azure source": lambda s: ("", {}, {"data_sources": [{"parameters": {"authentication": {"key": s}}}]}),
    "gemini tool": lambda s: ("", {}, {"tools": [{"retrieval": {"apiKeyString": s}}]}),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_credential_reaches_neither_the_file_nor_a_message(send, server, record, replay, path, place):
    def call(secret, prompt="Hi"):
        query, headers, fields = PLACES[place](secret)
        return send(server.chat_url + query, chat(prompt, **fields), headers=headers)

    server.reply(json_reply({"error": f"Incorrect key: {SECRET}"}, 401, {"x-echo": SECRET}))
    with record() as cassette:
        assert SECRET.encode() in call(SECRET).body
    assert not leaks(path.read_text() + repr(cassette.calls) + repr(cassette.calls[0].request))
    with replay():
        assert json.loads(call("another-key-entirely").body) == {"error": "Incorrect key: REDACTED"}
    with pytest.raises(CassetteMiss) as caught, replay():
        call(SECRET, f"my key is {SECRET}")
    assert "+ my key is REDACTED" in str(caught.value)
    assert not leaks(str(caught.value))


def test_an_unknown_request_header_is_never_stored(send, server, record, path):
    server.reply(json_reply(completion("a"), headers={"openai-organization": SECRET, "set-cookie": SECRET}))
    with record():
        send(server.chat_url, chat(), headers={"x-anything": SECRET})
    assert not leaks(path.read_text())


def split_three_ways():
    return [f"It is {SECRET[:5]}", SECRET[5:9], f"{SECRET[9:]}."]


@pytest.mark.parametrize("api", ["sse", "eventstream", "raw"])
def test_a_value_split_across_deltas_is_scrubbed(send, server, record, replay, path, monkeypatch, api):
    monkeypatch.setenv("BILLING_API_KEY", SECRET)
    pieces = split_three_ways()
    url, reply = {
        "sse": (server.chat_url, sse_reply(*map(delta, pieces), DONE)),
        "eventstream": (
            f"{server.url}/model/m/converse-stream",
            shapes.aws_reply([("contentBlockDelta", {"delta": {"text": piece}}) for piece in pieces]),
        ),
        "raw": (server.chat_url, Reply([step for piece in pieces for step in (piece.encode(), 0.02)])),
    }[api]
    server.reply(reply)
    with record():
        send(url, chat(stream=True))
    assert not leaks(path.read_text())
    with replay() as cassette:
        body = send(url, chat(stream=True)).body
    assert (body.decode() if api == "raw" else cassette.calls[0].text) == "It is REDACTED."


def test_a_key_of_a_known_shape_is_scrubbed_wherever_it_stands(send, server, record, replay, path):
    prompt = "The file says:\nsk-proj-" + "aB3" * 14
    server.reply(json_reply(completion("https://files.example/a?X-Amz-Signature=" + "9f" * 20 + "&size=2")))
    for cassette in (record, replay):
        with cassette():
            send(server.chat_url, chat(prompt))
    assert not re.search("aB3|9f9f", path.read_text())


def test_the_masked_key_in_a_401_is_scrubbed(send, server, record, path):
    server.reply(json_reply({"error": "Incorrect API key provided: sk-live1************9876."}, 401))
    with record():
        send(server.chat_url, chat(), headers={"authorization": "Bearer sk-live1-and-so-on-9876"})
    assert "Incorrect API key provided: REDACTED." in path.read_text()


def test_model_content_is_otherwise_never_altered(send, server, record, path, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "created_at_timestamp")
    schema = {
        "properties": {"password": {"type": "string", "default": "hunter2000"}, "api_key": {"type": "string"}}
    }
    use = {"type": "tool_use", "name": "login", "input": {"password": "hunter2000"}}
    body = chat(
        "Does ollama need a test-key? Sort by created_at_timestamp: x_sk-" + "aB3" * 14,
        tools=[{"input_schema": schema}],
        max_tokens=5,
    )
    body["messages"].append({"role": "assistant", "content": [use]})
    server.reply(reply := json_reply({"content": [use]}))
    with record():
        send(
            f"{server.url}/v1/messages",
            body,
            headers={"authorization": "Bearer ollama", "x-api-key": "test-key"},
        )
    [recording] = CassetteFile(path).recordings()
    assert (recording.request.json, recording.response.body) == (body, reply.body)


def test_ordinary_data_under_a_doubtful_name_is_kept_and_counts(send, server, record, replay, monkeypatch):
    def work(number):
        monkeypatch.setenv("S3_KEY", name := f"reports/202{number[1]}/q1.pdf")
        found = send(
            f"{server.url}/kv?key=customer-record-000{number[0]}", headers={"x-author": "A. N. Other"}
        )
        send(server.chat_url, chat(name, prompt={"variables": {"password": number[2]}}))
        return found.body, found.headers["x-next-page-token"]

    answer = {"authorization": "approved", "by": "A. N. Other"}
    server.reply(json_reply(answer, headers={"x-next-page-token": "2"}), json_reply(completion("a")))
    with record(include_hosts="127.0.0.1"):
        live = work("111")
    with replay(include_hosts="127.0.0.1"):
        assert work("111") == live
    for changed in ("211", "121", "112"):
        with pytest.raises(CassetteMiss), replay(include_hosts="127.0.0.1"):
            work(changed)


def test_a_token_from_one_response_can_be_used_in_the_next_request(send, server, record, replay, path):
    server.reply(json_reply({"access_token": SECRET}), json_reply(completion("a")))
    for cassette in (record, replay):
        with cassette(include_hosts="127.0.0.1"):
            token = json.loads(send(f"{server.url}/login", {"user": "u", "password": "p0042"}).body)[
                "access_token"
            ]
            send(server.chat_url, chat(f"Use {token}"))
    assert not leaks(path.read_text())


def test_a_tenant_named_by_its_key_stays_distinct_and_secret(send, server, record, replay, path):
    server.reply(json_reply(completion("a")))
    options = {"tenant": lambda request: request.headers["x-api-key"]}
    for cassette in (record, replay):
        with cassette(**options):
            send(server.chat_url, chat(), headers={"x-api-key": SECRET})
    assert not leaks(path.read_text())
    with pytest.raises(CassetteMiss), replay(**options):
        send(server.chat_url, chat(), headers={"x-api-key": SECRET + "2"})


@pytest.mark.parametrize(
    "redact",
    [
        {"headers": ["X-Customer"]},
        {"fields": ["customer"]},
        {"values": [SECRET]},
        {"patterns": [r"Zx81\S+?0042"]},
        re.compile(r"Zx81\S+?0042"),
        lambda text: text.replace(SECRET, "someone"),
    ],
    ids=["headers", "fields", "values", "patterns", "compiled", "function"],
)
def test_redact_adds_to_the_built_in_rules(send, server, record, replay, path, redact):
    server.reply(sse_reply(*map(delta, split_three_ways()), delta(" built-in-secret-1"), DONE))
    for cassette in (record, replay):
        with cassette(redact=redact) as used:
            headers = {"x-customer": SECRET, "x-api-key": "built-in-secret-1"}
            send(server.chat_url, chat(f"Greet {SECRET}", customer=SECRET, stream=True), headers=headers)
    assert not leaks(path.read_text())
    assert used.calls[0].text in ("It is REDACTED. REDACTED", "It is someone. REDACTED")


@pytest.mark.parametrize("redact", [{"patterns": [1]}, {"patterns": [""]}, re.compile(b"token")])
def test_a_redact_pattern_must_be_text(record, redact):
    with pytest.raises(ValueError, match="Bad option 'redact'"):
        record(redact=redact)


def test_a_bare_string_in_redact_is_refused_without_being_shown(record):
    with pytest.raises(OptionError, match="say what each string is") as caught:
        record(redact=[SECRET])
    assert not leaks(str(caught.value))


def test_a_named_field_may_hold_a_list(send, server, record, replay, path):
    server.reply(sse_reply(*map(delta, split_three_ways()), DONE))
    for cassette in (record, replay):
        with cassette(redact={"fields": ["customers"]}):
            send(server.chat_url, chat("Greet them", customers=["Ada Lovelace", SECRET], stream=True))
    assert "Lovelace" not in path.read_text() and not leaks(path.read_text())
