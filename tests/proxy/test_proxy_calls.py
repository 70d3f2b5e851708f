import gzip
import http.client
import json
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anthropic
import openai
import pytest
import trustme
from proxied import CHAT, ask, opened, serving
from scripted import DONE, DROP, Reply, Server, chat, completion, delta, json_reply, sse_reply

from cuemark import CassetteMiss, faults

STREAM = chat(stream=True)


def test_a_call_is_recorded_then_replayed_with_the_upstream_stopped(server, record, replay):
    server.reply(json_reply(completion("Paris"), headers={"x-own": "1"}))
    with serving(record(), server) as proxy:
        live = ask(proxy.port)
    server.stop()
    with serving(replay(), server) as proxy:
        again = ask(proxy.port)
    assert json.loads(live.body) == completion("Paris")
    assert (again.status, again.body, again.headers["x-own"]) == (200, live.body, "1")
    assert [request.path for request in server.requests] == ["/v1/chat/completions"]


@pytest.mark.parametrize("recorded_by", ["proxy", "process"])
def test_recordings_are_interchangeable_with_in_process_ones(server, record, replay, recorded_by):
    def answer(base_url):
        with openai.OpenAI(base_url=base_url, api_key="k") as client:
            return "".join(c.choices[0].delta.content for c in client.chat.completions.create(**STREAM))

    server.reply(sse_reply(delta("Pa"), delta("ris"), DONE))
    for use, is_proxied in ((record(), recorded_by == "proxy"), (replay(), recorded_by != "proxy")):
        with serving(use, server) as proxy:
            assert answer(f"{proxy.url}/openai" if is_proxied else f"{server.url}/v1") == "Paris"
        assert [call.request.url for call in proxy.cassette.calls] == [server.chat_url]
    assert len(server.requests) == 1


def test_the_key_reaches_the_upstream_but_not_the_file(server, record, path):
    key = "a-key-4f9c1e7b2d8a"
    server.reply(json_reply(completion(f"Your key is {key}")))
    with serving(record(), server) as proxy:
        ask(proxy.port, headers={"authorization": f"Bearer {key}"})
    assert server.requests[0].headers["authorization"] == f"Bearer {key}"
    assert server.requests[0].headers["host"] == server.url.removeprefix("http://")
    assert "Your key is" in path.read_text() and key not in path.read_text()


def _arrivals_s(port):
    start = time.perf_counter()
    with opened(port, STREAM) as response:
        return [time.perf_counter() - start for line in response if line.startswith(b"data")]


def test_frames_come_as_they_arrive_and_are_replayed_at_that_pace(server, record, replay):
    server.reply(sse_reply(delta("a"), 0.4, delta("b"), 0.4, DONE))
    with serving(record(), server) as proxy:
        live = _arrivals_s(proxy.port)
    offsets_s = [frame.offset_ms / 1000 for frame in proxy.cassette.calls[0].frames]
    with serving(replay(replay="paced"), server) as proxy:
        paced = _arrivals_s(proxy.port)
    with serving(replay(), server) as proxy:
        burst = _arrivals_s(proxy.port)
    assert live[2] - live[0] > 0.5
    assert all(due <= came < due + 0.25 for due, came in zip(offsets_s, paced, strict=True))
    assert burst[-1] < 0.4


def test_a_paced_replay_runs_while_the_clock_shows_the_recorded_time(server, record, replay):
    server.reply(sse_reply(delta("a"), 0.05, DONE))
    with serving(record(), server) as proxy:
        live = ask(proxy.port, STREAM)
    with serving(replay(replay="paced", clock="recorded"), server) as proxy:
        assert ask(proxy.port, STREAM).body == live.body


@pytest.mark.parametrize("sdk", [openai, anthropic])
def test_a_miss_reaches_an_sdk_once_with_its_message(server, replay, sdk):
    with pytest.raises(CassetteMiss), serving(replay(), server) as proxy:
        base_url = proxy.forward("llm", f"{server.url}/v1" if sdk is openai else server.url)
        with (
            sdk.Client(base_url=base_url, api_key="k") as client,
            pytest.raises(sdk.BadRequestError) as error,
        ):
            (client.chat.completions if sdk is openai else client.messages).create(**chat(max_tokens=5))
    assert str(proxy.cassette.misses[0]) in error.value.response.json()["error"]["message"]
    assert "CassetteMiss" in str(error.value)
    assert (len(proxy.cassette.misses), server.requests) == (1, [])


def _leave_after_one_frame(port):
    with opened(port, STREAM) as response:
        time.sleep(0.1)
        return response.readline()


@pytest.mark.parametrize("recorded_by", ["proxy", "process"])
def test_a_child_that_leaves_early_replays_and_one_that_reads_on_misses(
    server, record, replay, send, recorded_by
):
    server.reply(sse_reply(delta("a"), 30, DONE))
    with serving(record(), server) as proxy:
        if recorded_by == "proxy":
            _leave_after_one_frame(proxy.port)
        else:
            send(server.chat_url, STREAM, limit=1)
    for pace in ("burst", "virtual"):
        with serving(replay(replay=pace), server) as proxy:
            assert _leave_after_one_frame(proxy.port) == delta("a")[:-1]
    with (
        pytest.raises(CassetteMiss, match="read further"),
        serving(replay(), server) as proxy,
        pytest.raises(http.client.IncompleteRead),
    ):
        ask(proxy.port, STREAM)


def test_a_dropped_stream_gives_its_frames_and_then_drops(server, record, replay):
    server.reply(sse_reply(delta("a"), delta("b"), 0.05, DROP))
    for use in (record(), replay()):
        with serving(use, server) as proxy, pytest.raises(http.client.IncompleteRead) as error:
            ask(proxy.port, STREAM)
        assert error.value.partial == delta("a") + delta("b")


def test_a_connection_dropped_before_the_head_is_dropped_for_the_child(server, record, replay):
    server.reply(Reply([DROP]))
    for use in (record(), replay()):
        with serving(use, server) as proxy, pytest.raises(http.client.RemoteDisconnected):
            ask(proxy.port)


def test_an_injected_fault_reaches_the_child_and_the_true_answer_is_saved(server, record, replay):
    server.reply(sse_reply(delta("a"), delta("b"), DONE))
    with serving(record(), server) as proxy:
        proxy.cassette.inject(faults.disconnect(after=1))
        with pytest.raises(http.client.IncompleteRead) as error:
            ask(proxy.port, STREAM)
    assert error.value.partial == delta("a")
    with serving(replay(), server) as proxy:
        proxy.cassette.inject(faults.rate_limit())
        assert ask(proxy.port, STREAM).status == 429
        assert ask(proxy.port, STREAM).body == delta("a") + delta("b") + DONE


def test_an_unreachable_upstream_is_named(server, record):
    server.stop()
    with serving(record(), server) as proxy:
        response = ask(proxy.port)
    assert response.status == 502
    assert f"could not reach 127.0.0.1:{server.server_port}" in json.loads(response.body)["message"]


@pytest.mark.parametrize(("is_trusted", "status"), [(True, 200), (False, 502)])
def test_an_upstreams_certificate_is_verified(record, tmp_path, monkeypatch, is_trusted, status):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Server(tls) as secure, serving(record(), secure) as proxy:
        secure.reply(json_reply(completion("a")))
        assert ask(proxy.port).status == status
    assert len(secure.requests) == is_trusted


def test_a_compressed_answer_is_relayed_and_replayed_as_sent(server, record, replay):
    body = json.dumps(completion("Paris")).encode()
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    server.reply(Reply(body=gzip.compress(body), headers=headers))
    with serving(record(), server) as proxy:
        assert gzip.decompress(ask(proxy.port).body) == body
    with serving(replay(), server) as proxy:
        response = ask(proxy.port)
    assert (gzip.decompress(response.body), response.headers["content-encoding"]) == (body, "gzip")


def test_calls_side_by_side_each_get_their_own_answer(server, record, replay):
    server.respond = lambda request: json_reply(
        completion(request.json["messages"][0]["content"]), delay=0.02
    )
    words = [f"word {number}" for number in range(64)]
    for use in (record(), replay()):
        with serving(use, server) as proxy, ThreadPoolExecutor(16) as pool:
            bodies = pool.map(lambda word: ask(proxy.port, chat(word)).body, words)
            assert list(map(json.loads, bodies)) == list(map(completion, words))
    assert len(server.requests) == 64


def test_one_connection_carries_chunked_uploads_head_requests_and_empty_answers(server, record, replay):
    server.reply(json_reply(completion("a")), json_reply(completion("b")), Reply(body=b"", status=204))
    body = json.dumps(chat("x" * 3_000_000)).encode()
    for use in (record(include_hosts="127.0.0.1"), replay(include_hosts="127.0.0.1")):
        with serving(use, server) as proxy:
            seen = []
            with closing(http.client.HTTPConnection("127.0.0.1", proxy.port)) as connection:
                for method, sent in (("POST", iter([body[:9], body[9:]])), ("HEAD", None), ("DELETE", None)):
                    connection.request(method, CHAT, sent)
                    response = connection.getresponse()
                    seen.append((response.status, bool(response.read()), connection.sock.getsockname()))
        assert [row[:2] for row in seen] == [(200, True), (200, False), (204, False)]
        assert len({row[2] for row in seen}) == 1
    assert server.requests[0].body == body and len(server.requests) == 3


def test_a_redirect_leads_back_through_the_proxy(server, record, replay):
    server.reply(Reply(body=b"", status=307, headers={"location": f"{server.url}/v1/moved?a=1"}))
    for use in (record(), replay()):
        with serving(use, server) as proxy:
            assert ask(proxy.port).headers["location"] == "/openai/moved?a=1"


def test_a_redirect_to_no_upstream_is_a_miss(server, record):
    with Server() as other:
        server.reply(Reply(body=b"", status=307, headers={"location": other.chat_url}))
        with pytest.raises(CassetteMiss, match="redirects to"), serving(record(), server) as proxy:
            response = ask(proxy.port)
    assert (response.status, response.headers["location"], other.requests) == (400, None, [])


def test_stopping_does_not_wait_for_an_open_stream_and_frees_the_port(server, record):
    server.reply(sse_reply(delta("a"), 30, DONE))
    with socket.socket() as child:
        with serving(record(), server) as proxy:
            size = len(body := json.dumps(STREAM))
            child.connect(("127.0.0.1", proxy.port))
            child.sendall(
                f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {size}\r\n\r\n{body}".encode()
            )
            assert child.recv(12) == b"HTTP/1.1 200"
            start = time.perf_counter()
        assert time.perf_counter() - start < 5
    with pytest.raises(ConnectionRefusedError):
        ask(proxy.port)
