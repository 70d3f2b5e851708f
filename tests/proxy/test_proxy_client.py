"""What an upstream gets from the proxy, and what the proxy makes of an upstream's odd answers."""

import base64
import http.client
import json
import queue
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
import trustme
from proxied import CHAT, ask, opened, serving
from scripted import DONE, DROP, Reply, Server, chat, completion, delta, json_reply, sse_reply

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"


@contextmanager
def raw_server(handle):
    """Calls `handle` with each connection in turn, and leaves the connection open."""
    connections = []

    def serve():
        with suppress(OSError):
            while True:
                connections.append(listener.accept()[0])
                handle(connections[-1])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}", connections=connections)
    for connection in connections:
        connection.close()


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head


def answering(answer):
    def handle(connection):
        read_head(connection)
        connection.sendall(answer)

    return handle


def get(proxy):
    return ask(proxy.port, method="GET", target="/openai/things")


@pytest.mark.parametrize("rest", ["/a/./b//c", "/a%2fb%7E?x=%7b&y={1}|`", '/a"b<c>?', "?a=1"])
def test_the_target_arrives_as_it_was_sent(server, record, rest):
    with serving(record(), server) as proxy:
        ask(proxy.port, target=f"/openai{rest}")
    assert [request.path for request in server.requests] == [f"/v1{rest}"]


@pytest.mark.parametrize(("method", "length"), [("POST", "0"), ("GET", None)])
def test_an_empty_body_has_a_length_where_servers_require_one(server, record, method, length):
    with serving(record(), server) as proxy:
        connection = http.client.HTTPConnection("127.0.0.1", proxy.port)
        connection.request(method, "/openai/things")
        connection.getresponse().close()
        connection.close()
    assert [request.headers.get("content-length") for request in server.requests] == [length]


@pytest.mark.parametrize("has_tls", [False, True])
def test_calls_in_a_row_share_a_connection(record, tmp_path, monkeypatch, has_tls):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Server(tls if has_tls else None) as server, serving(record(), server) as proxy:
        server.reply(json_reply(completion("a")), sse_reply(delta("b"), DONE), json_reply(completion("c")))
        connection = http.client.HTTPConnection("127.0.0.1", proxy.port)
        for text in "abc":
            connection.request("POST", CHAT, json.dumps(chat(text)))
            assert f'"{text}"' in connection.getresponse().read().decode()
        connection.close()
    assert len({request.port for request in server.requests}) == 1


@pytest.mark.parametrize("last_words", [b"", b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n"])
def test_a_kept_connection_that_the_server_has_ended_is_not_used(record, last_words):
    with raw_server(answering(OK)) as server, serving(record(), server) as proxy:
        assert get(proxy).body == b"ok"
        [kept] = server.connections
        kept.sendall(last_words) if last_words else kept.shutdown(socket.SHUT_WR)
        assert kept.recv(1) == b""
        assert get(proxy).body == b"ok"
    assert len(server.connections) == 2


def test_a_call_that_is_dropped_on_a_kept_connection_is_not_sent_again(server, record):
    server.reply(json_reply(completion("a")), Reply([DROP]))
    with serving(record(), server) as proxy:
        ask(proxy.port, chat("a"))
        with pytest.raises(http.client.RemoteDisconnected):
            ask(proxy.port, chat("b"))
    assert [call.ending for call in proxy.cassette.calls] == ["complete", "dropped"]
    assert len(server.requests) == 2


def test_a_child_that_leaves_ends_the_upstreams_connection(record):
    ended = queue.Queue()

    def handle(connection):
        answering(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nfirst\n")(connection)
        ended.put(connection.recv(1))

    with raw_server(handle) as server, serving(record(), server) as proxy:
        with opened(proxy.port, method="GET", target="/openai/things") as response:
            assert response.readline() == b"first\n"
        assert ended.get(timeout=20) == b""


def test_an_answer_that_comes_before_the_body_was_read_is_relayed(record):
    refusal = b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno"
    with raw_server(answering(refusal)) as server, serving(record(), server) as proxy:
        responses = [ask(proxy.port, b"x" * 20_000_000, target="/openai/things") for _ in range(2)]
    assert [(response.status, response.body) for response in responses] == [(413, b"no")] * 2


def test_interim_answers_are_skipped(record):
    interim = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n"
    with raw_server(answering(interim + OK)) as server, serving(record(), server) as proxy:
        response = get(proxy)
    assert (response.status, response.body, response.headers["link"]) == (200, b"ok", None)


def test_an_answer_may_end_with_its_connection(record):
    def handle(connection):
        answering(b"HTTP/1.0 200 OK\r\n\r\nall of it")(connection)
        connection.shutdown(socket.SHUT_WR)

    with raw_server(handle) as server, serving(record(), server) as proxy:
        assert [get(proxy).body, get(proxy).body] == [b"all of it"] * 2


def test_an_answer_that_is_not_http_counts_as_dropped(record):
    with (
        raw_server(answering(b"SSH-2.0\r\n\r\n")) as server,
        serving(record(), server) as proxy,
        pytest.raises(http.client.RemoteDisconnected),
    ):
        ask(proxy.port)
    assert [call.ending for call in proxy.cassette.calls] == ["dropped"]


@pytest.fixture
def use_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return lambda url: monkeypatch.setenv("http_proxy", url)


def test_a_plain_call_goes_whole_to_the_users_own_proxy(server, record, use_proxy):
    with Server() as own:
        own.reply(json_reply(completion("a")))
        use_proxy(own.url.replace("//", "//me:p%40ss@"))
        with serving(record(), server) as proxy:
            assert ask(proxy.port).status == 200
    [request] = own.requests
    assert (request.path, request.json, server.requests) == (server.chat_url, chat(), [])
    assert request.headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_a_socks_proxy_is_refused_by_name(server, record, use_proxy):
    use_proxy(server.url.replace("http", "socks5"))
    with serving(record(), server) as proxy:
        response = ask(proxy.port)
    assert (response.status, server.requests) == (502, [])
    assert "through a socks5 proxy" in json.loads(response.body)["message"]


def test_the_proxy_loads_no_http_library_but_h11():
    modules = "cuemark.clients.proxy.incoming, cuemark.clients.proxy.server"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded & {"h11", "httpx", "httpx2", "httpcore", "httpcore2", "aiohttp", "urllib3"} == {"h11"}
