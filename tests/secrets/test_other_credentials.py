"""Credentials are not in the key, yet a call with another one does not get the recorded answer."""

import base64
import hashlib
import json
import os

import httpx
import pytest
from scripted import Reply, chat, completion, json_reply

from cuemark import CassetteFile, CassetteMiss

ONE, OTHER, THIRD = "Hn4xW8bQ2rT6yM1cV9kD5sLp", "Jt7cR3mZ9wB5nX2qF8vK4gYe", "Ku8dS4nA1xC6pY3rG9wL5hZf"


@pytest.fixture
def record(record):
    return lambda **options: record(include_hosts="127.0.0.1", **options)


@pytest.fixture
def replay(replay):
    return lambda **options: replay(include_hosts="127.0.0.1", **options)


PLACES = {
    "path": lambda url, s: httpx.get(f"{url}/sheets/{s}"),
    "query": lambda url, s: httpx.get(url, params={"sheet": s}),
    "body": lambda url, s: httpx.post(url, json={"sheet": {"name": s}}),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_variable_may_change_its_value_but_the_code_may_not_read_another(
    server, record, replay, monkeypatch, place
):
    send = PLACES[place]
    monkeypatch.setenv("SALES_SHEET_KEY", ONE)
    monkeypatch.setenv("HR_SHEET_KEY", OTHER)
    server.reply(json_reply({}))
    with record():
        send(server.url, ONE)
    for sent in (OTHER, "dummy"):
        with pytest.raises(CassetteMiss, match="sent the value of SALES_SHEET_KEY"), replay():
            send(server.url, sent)
    monkeypatch.setenv("SALES_SHEET_KEY", THIRD)
    with pytest.raises(CassetteMiss, match="sends the value of HR_SHEET_KEY"), replay():
        send(server.url, OTHER)
    with replay():
        send(server.url, THIRD)


def test_a_line_end_in_a_variable_is_no_part_of_its_credential(server, record, replay, monkeypatch):
    monkeypatch.setenv("BILLING_SECRET", f"{ONE}\n")
    server.reply(json_reply(completion("a")))
    for cassette in (record, replay):
        with cassette():
            httpx.post(server.chat_url, json=chat(f"Use {ONE}"))
        monkeypatch.delenv("BILLING_SECRET", raising=False)
    assert len(server.requests) == 1


@pytest.mark.parametrize("sent", [ONE, OTHER])
def test_a_miss_does_not_print_a_key_where_the_recording_hid_one(server, record, replay, sent):
    server.reply(json_reply(completion("a")), json_reply({}))
    with record():
        httpx.post(server.chat_url, json=chat(f"Check {ONE}"))
        httpx.get(server.url, headers={"x-api-key": ONE})
    with pytest.raises(CassetteMiss, match=r"\+ Try REDACTED") as caught, replay():
        httpx.post(server.chat_url, json=chat(f"Try {sent}"))
    assert sent not in str(caught.value)


def test_a_gateways_key_in_a_header_leaves_the_key(server, record, replay, path):
    server.reply(json_reply(completion("a")))
    for cassette, key in ((record, ONE), (replay, "dummy")):
        with cassette():
            httpx.post(server.chat_url, json=chat("Hi"), headers={"x-config": json.dumps({"api_key": key})})
    assert ONE not in path.read_text()


def test_json_that_a_model_reads_or_writes_stays(server, record, path):
    server.reply(json_reply(completion(json.dumps({"password": OTHER}))))
    with record():
        httpx.post(server.chat_url, json=chat(json.dumps({"password": ONE})))
    assert ONE in path.read_text() and OTHER in path.read_text()


def test_only_a_signature_that_looks_like_one_leaves_the_key(server, record, replay):
    server.reply(json_reply({}), json_reply({}))
    with record():
        for signature in (ONE, "transfer(address)"):
            httpx.get(server.url, params={"signature": signature})
    with replay():
        httpx.get(server.url, params={"signature": OTHER})
    for signature in ("approve(address)", "transfer_everything"):
        with pytest.raises(CassetteMiss), replay():
            httpx.get(server.url, params={"signature": signature})


def test_cookies_count_if_they_are_settings(server, record, replay, path):
    server.reply(json_reply({}))
    with record():
        httpx.get(server.url, headers={"cookie": f"lang=en; tz=UTC; session={ONE}; pwd=tuna; SERVERID=a"})
    assert CassetteFile(path).recordings()[0].request.headers["cookie"] == "lang=en; tz=UTC"
    with replay():
        httpx.get(server.url, headers={"cookie": f"tz=UTC; SERVERID=b; lang=en; session={OTHER}"})
    with pytest.raises(CassetteMiss, match="lang=de"), replay():
        httpx.get(server.url, headers={"cookie": "lang=de; tz=UTC"})


def test_an_imported_call_matches_whatever_the_cookies(server, tmp_path, command, replay, path):
    request = {"method": "GET", "uri": f"{server.url}/a", "body": None}
    request["headers"] = {"user-agent": ["a"], "cookie": ["lang=en"]}
    response = {"status": {"code": 200, "message": "OK"}, "headers": {}, "body": {"string": "Hello"}}
    old = tmp_path / "old.yaml"
    old.write_text(json.dumps({"version": 1, "interactions": [{"request": request, "response": response}]}))
    command("import", "old.yaml", "--to", "new")
    next((tmp_path / "new").rglob("*.json")).replace(path)
    for cookie in ("", "lang=en; tz=UTC"):
        with replay():
            assert httpx.get(f"{server.url}/a", headers={"cookie": cookie}).text == "Hello"


def jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "HS256"}, claims))
    return ".".join([*(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts), ONE])


def test_a_jwt_loses_only_its_signature_and_can_be_sent_back(server, record, replay, path):
    server.reply(json_reply({"access_token": jwt(exp=1999999999)}), json_reply({}))
    for cassette in (record, replay):
        with cassette():
            token = httpx.get(f"{server.url}/login").json()["access_token"]
            httpx.post(server.url, json={"token": token}, headers={"authorization": f"Bearer {token}"})
    assert token == jwt(exp=1999999999).replace(ONE, "REDACTED")
    assert ONE not in path.read_text()


def test_a_jwt_with_a_secret_in_its_claims_is_hidden_whole(server, record, path):
    server.reply(json_reply({"access_token": jwt(refresh_token=OTHER)}))
    with record():
        httpx.get(server.url)
    assert "eyJ" not in path.read_text()


def test_an_etag_cannot_confirm_a_guessed_password(server, record, replay, path):
    body = b'{"password": "hunter2"}'
    digest = hashlib.md5(body).hexdigest()
    server.reply(Reply([body], headers={"etag": f'"{digest}"'}), json_reply({}))
    for cassette in (record, replay):
        with cassette():
            first = httpx.get(server.url)
            httpx.get(server.url, headers={"if-none-match": first.headers["etag"]})
    assert digest not in path.read_text()
    assert first.headers["etag"] == f'"{hashlib.md5(first.content).hexdigest()}"'


SHARED = """
import httpx, pytest

@pytest.mark.cassette("shared", include_hosts="127.0.0.1")
@pytest.mark.parametrize("headers", {headers!r})
def test_it(headers):
    httpx.get({url!r}, headers=headers)
"""


@pytest.mark.parametrize(
    ("first", "second", "calls"),
    [
        ({}, {}, 1),
        ({"x-api-key": "from-the-env"}, {"x-api-key": "from-the-env"}, 1),
        ({"authorization": f"Bearer {ONE}"}, {"authorization": f"Bearer {ONE}"}, 1),
        ({"authorization": f"Bearer {ONE}"}, {"authorization": f"Bearer {OTHER}"}, 2),
        ({"authorization": f"Bearer {ONE}"}, {}, 2),
        ({}, {"x-api-key": "from-the-env"}, 2),
        ({"authorization": "Basic YWRtaW46YQ=="}, {"authorization": "Basic Z3Vlc3Q6Yg=="}, 2),
        ({"cookie": f"session={ONE}"}, {"cookie": f"session={OTHER}"}, 2),
    ],
)
def test_a_recording_run_lends_an_answer_only_to_the_same_login(
    pytester, server, monkeypatch, first, second, calls
):
    monkeypatch.setenv("SEARCH_TOKEN", "from-the-env")
    server.reply(json_reply({}), json_reply({}))
    pytester.makepyfile(SHARED.format(headers=[first, second], url=server.url))
    pytester.runpytest_subprocess("--cassette-record=missing").assert_outcomes(passed=2)
    assert len(server.requests) == calls


def test_a_token_that_is_read_and_never_sent_is_listed(server, record, path, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", ONE)
    server.reply(json_reply({}))
    with record():
        assert os.environ["GITHUB_TOKEN"]
        httpx.get(server.url)
    assert CassetteFile(path).recordings()[0].context.credentials == ("GITHUB_TOKEN",)


def test_a_jwt_in_a_prompt_is_hidden_and_still_counts(server, send, record, replay, path):
    server.reply(json_reply({"choices": []}))
    for cassette in (record, replay):
        with cassette():
            send(server.chat_url, chat(f"Call the API with\n{jwt(sub='a')}."))
    assert ONE not in path.read_text()
    with pytest.raises(CassetteMiss) as miss, replay():
        send(server.chat_url, chat(f"Call the API with\n{jwt(sub='b')}."))
    assert ONE not in str(miss.value)


def test_check_finds_a_jwt_in_a_stored_prompt(server, send, record, path, command):
    server.reply(json_reply({"choices": []}))
    with record():
        send(server.chat_url, chat("Call the API with TOKEN"))
    assert command("check", path).status == 0
    path.write_text(path.read_text().replace("TOKEN", jwt(sub="a")))
    checked = command("check", path)
    assert (checked.status, "1 secret" in checked.out, ONE in checked.out) == (1, True, False)
