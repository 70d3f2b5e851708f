"""A token exchange that was refused replays as refused, and one that succeeded is not stored."""

import json
from contextlib import ExitStack, suppress
from urllib.parse import parse_qs

import httpx2
import pytest
from scripted import DROP, Reply, chat, completion, json_reply

import cuemark

GOOD, BAD, TOKEN = "open-sesame", "shut-barley", "tok-Zq81Kd93aB7cD9eF1gH3"
HOSTS = {"include_hosts": ["127.0.0.1"]}


@pytest.fixture
def log_in(server, client):
    def answer(request):
        [code] = parse_qs(request.body.decode())["code"]
        refusal = {"error": "invalid_grant", "error_description": f"{code} is unknown"}
        return json_reply({"access_token": TOKEN}) if code == GOOD else json_reply(refusal, 400)

    def log_in(code):
        result = client.send(f"{server.url}/token", f"grant_type=authorization_code&code={code}".encode())
        return result.status, json.loads(result.body).get("error")

    server.respond = answer
    return log_in


@pytest.mark.parametrize("codes", [[BAD, GOOD], [GOOD, BAD, BAD]], ids=["refused-first", "refused-later"])
def test_each_exchange_ends_as_it_did_whatever_the_credentials(codes, log_in, server, record, replay, path):
    expected = [(200, None) if code == GOOD else (400, "invalid_grant") for code in codes]
    for _ in range(2):
        with record(**HOSTS):
            assert list(map(log_in, codes)) == expected
    assert len(cuemark.load(path).calls) == codes.count(BAD)
    assert not any(secret in path.read_text() for secret in (GOOD, BAD, TOKEN))
    server.stop()
    with replay(**HOSTS):
        assert [log_in("placeholder") for _ in codes] == expected


def test_exchanges_that_succeed_leave_no_cassette(log_in, record, replay, path):
    for cassette in (record, replay):
        with cassette(**HOSTS) as used:
            assert log_in(GOOD) == (200, None)
        assert used.calls == [] and not path.exists()


def test_another_test_of_a_shared_cassette_is_not_refused(pytester, server):
    server.reply(json_reply({"error": "invalid_client"}, 401), json_reply({"access_token": TOKEN}))
    pytester.makepyfile(
        f"""
        import pytest, urllib3

        @pytest.mark.cassette("shared", include_hosts=["127.0.0.1"])
        @pytest.mark.parametrize("status", [401, 200])
        def test_it(status):
            form = "grant_type=client_credentials&client_id=a"
            assert urllib3.request("POST", "{server.url}/token", body=form).status == status
        """
    )
    for mode in ("missing", "none"):
        result = pytester.runpytest_subprocess("-p", "no:asyncio", f"--cassette-record={mode}")
        result.assert_outcomes(passed=2)
    assert len(server.requests) == 2


@pytest.mark.parametrize("mode", ["missing", "all"])
def test_a_refusal_goes_when_the_exchange_now_succeeds(mode, log_in, record, replay, path):
    with record(**HOSTS):
        log_in(BAD)
    with cuemark.use_cassette(path, record=mode, **HOSTS):
        assert log_in(GOOD) == (200, None)
    with replay(**HOSTS):
        assert log_in("placeholder") == (200, None)


def test_a_refusal_is_replaced_only_by_one_for_another_reason(log_in, server, record, replay, path):
    saved = []
    for number, error in enumerate(["invalid_grant", "invalid_grant", "invalid_client"]):
        server.reply(json_reply({"error": error, "trace": number}, 400))
        with record(**HOSTS):
            assert log_in(BAD) == (400, error)
        saved.append(path.read_text())
    assert saved[0] == saved[1]
    assert len(cuemark.load(path).calls) == 1
    with replay(**HOSTS):
        assert log_in("placeholder") == (400, "invalid_client")


@pytest.mark.parametrize("mode", ["missing", "all"])
@pytest.mark.parametrize("outage", [json_reply({}, 503), Reply([DROP])], ids=["503", "dropped"])
def test_an_outage_leaves_a_refusal_in_place(mode, outage, server, send, record, path):
    def run(**options):
        with record(**HOSTS, **options, drop_unused=True):
            with suppress(httpx2.TransportError):
                send(f"{server.url}/token", b"grant_type=client_credentials&client_id=a")
            send(server.chat_url, chat("Hi"))
        return [call.status for call in cuemark.load(path).calls]

    answer = json_reply(completion("Hello"))
    server.respond = lambda _: answer
    server.reply(json_reply({"error": "invalid_client"}, 401))
    assert run() == [401, 200]
    server.reply(outage)
    assert run(record=mode) == [401, 200]


@pytest.mark.parametrize("has_store", [False, True], ids=["file", "store"])
@pytest.mark.parametrize("is_apart", [False, True], ids=["one-cassette", "two-cassettes"])
def test_a_granted_token_is_hidden_where_the_app_quotes_it(is_apart, has_store, client, server, tmp_path):
    server.reply(json_reply({"access_token": TOKEN}), json_reply(completion(f"Noted: {TOKEN}")))
    options = HOSTS | ({"store": cuemark.CassetteFile(tmp_path / "store.json")} if has_store else {})
    for mode in ("missing", "none"):
        with ExitStack() as stack:
            stack.enter_context(cuemark.use_cassette(tmp_path / "a.json", record=mode, **options))
            granted = client.send(f"{server.url}/token", b"grant_type=client_credentials&client_id=a")
            if is_apart:
                stack.close()
                stack.enter_context(cuemark.use_cassette(tmp_path / "b.json", record=mode, **options))
            answer = client.send(server.chat_url, chat(f"Use {json.loads(granted.body)['access_token']}"))
            assert b"Noted" in answer.body
        server.stop()
    [file] = tmp_path.glob("*.json")
    assert TOKEN not in file.read_text()
