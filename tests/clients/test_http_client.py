"""The ways to use `http.client` that the contract suite does not take."""

import http.client
import io
import json
import socket
import ssl
import threading
import xmlrpc.client
from contextlib import closing
from urllib.parse import urlsplit
from xmlrpc.server import SimpleXMLRPCServer

import pytest
import vcr
from odd_servers import tls_server
from scripted import Server, chat, completion, json_reply

import cuemark
from cuemark import CassetteMiss

JSON = {"content-type": "application/json"}
CHAT, BODY = "/v1/chat/completions", json.dumps(chat()).encode()


@pytest.fixture
def server(server):
    server.respond = lambda request: json_reply(completion(request.json["messages"][-1]["content"]))
    return server


def connection_to(server, host="127.0.0.1"):
    return closing(http.client.HTTPConnection(host, server.server_port, timeout=20))


def ask(connection, text="Hi", target=CHAT):
    connection.request("POST", target, json.dumps(chat(text)), JSON)
    return json.load(connection.getresponse())


def in_steps(connection):
    connection.putrequest("POST", CHAT)
    connection.putheader("Content-Length", len(BODY))
    connection.endheaders()
    connection.send(BODY[:9])
    connection.send([BODY[9:20], BODY[20:]])


def from_a_file(connection):
    connection.request("POST", CHAT, io.BytesIO(BODY), {"content-length": len(BODY)})


def chunked(connection):
    connection.request("POST", CHAT, iter([BODY[:9], BODY[9:]]))


def connected_first(connection):
    connection.connect()
    connection.sock.settimeout(10)
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.request("POST", CHAT, BODY)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1"])
@pytest.mark.parametrize("send", [in_steps, from_a_file, chunked, connected_first])
def test_a_request_replays_however_it_is_written(send, host, server, record, replay):
    for cassette in (record, replay):
        with cassette() as used, connection_to(server, host) as connection:
            send(connection)
            assert json.load(connection.getresponse()) == completion("Hi")
        assert [call.request.body for call in used.calls] == [BODY]
        server.stop()


def test_one_connection_carries_live_calls_around_a_replayed_one(server, record):
    with record(), connection_to(server) as connection:
        ask(connection, "b")
    with connection_to(server) as connection:
        assert ask(connection, "before") == completion("before")
        with record() as cassette:
            assert [ask(connection, text) for text in "abc"] == list(map(completion, "abc"))
        assert ask(connection, "after") == completion("after")
    assert [call.replayed for call in cassette.calls] == [False, True, False]
    assert len({one.port for one in server.requests[1:]}) == 1


def test_a_kept_connection_serves_each_cassette(server, tmp_path):
    with closing(http.client.HTTPConnection(*server.server_address)) as connection:
        for text in "ab":
            with cuemark.use_cassette(tmp_path / f"{text}.json", record="all") as cassette:
                connection.request("POST", "/v1/chat/completions", json.dumps(chat(text)), JSON)
                assert json.load(connection.getresponse()) == completion(text)
            assert [call.text for call in cassette.calls] == [text]


@pytest.mark.parametrize("tunnels", [False, True])
def test_a_replay_needs_neither_the_host_nor_the_apps_proxy(tunnels, server, record, replay):
    with closing(http.client.HTTPConnection(*server.server_address)) as connection, record():
        connection.request("POST", "http://llm.example/v1/chat/completions", json.dumps(chat()), JSON)
        connection.getresponse().read()
    connection = http.client.HTTPSConnection(*(server.server_address if tunnels else ["llm.example"]))
    if tunnels:
        connection.set_tunnel("llm.example")
    with closing(connection), replay():
        connection.request("POST", "/v1/chat/completions", json.dumps(chat()), JSON)
        assert json.load(connection.getresponse()) == completion("Hi")
    assert [one.path for one in server.requests] == ["http://llm.example/v1/chat/completions"]


def test_a_subclass_connects_in_its_own_way_only_when_recording(tmp_path, record, replay):
    class Pinned(http.client.HTTPSConnection):
        def connect(self):
            plain = socket.create_connection(secure.server_address)
            self.sock = ssl.create_default_context(cafile=roots).wrap_socket(plain, server_hostname=self.host)

    with tls_server(roots := str(tmp_path / "roots.pem")) as secure:
        secure.reply(json_reply("pinned"))
        for cassette in (record, replay):
            with cassette() as used, closing(Pinned("llm.example")) as connection:
                assert ask(connection) == "pinned"
            assert used.calls[0].request.url == f"https://llm.example{CHAT}"
            secure.stop()


def test_httplib2_replays(server, record, replay):
    httplib2 = pytest.importorskip("httplib2")
    for cassette in (record, replay):
        with cassette(), closing(httplib2.Http()) as client:
            assert json.loads(client.request(server.chat_url, "POST", BODY, JSON)[1]) == completion("Hi")
        server.stop()


def test_xmlrpc_replays_though_its_server_closes_each_connection(record, replay):
    def powers():
        with xmlrpc.client.ServerProxy(f"http://127.1:{service.server_address[1]}") as proxy:
            return proxy.pow(2, 3), proxy.pow(3, 2)

    with SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False) as service:
        service.register_function(pow)
        threading.Thread(target=lambda: [service.handle_request() for _ in "ab"], daemon=True).start()
        with record():
            assert powers() == (8, 9)
    with replay():
        assert powers() == (8, 9)


def test_localhost_can_be_included_by_name(server, replay):
    with (
        pytest.raises(CassetteMiss, match="/orders"),
        replay(include_hosts=["localhost"]),
        connection_to(server, "localhost") as connection,
    ):
        ask(connection, target="/orders")
    assert server.requests == []


def test_a_connection_to_the_tests_own_server_is_left_as_it_is(replay):
    with replay():
        with Server() as own, connection_to(own) as connection:
            connection.connect()
            connection.request("POST", CHAT, BODY, JSON)
            assert type(connection.sock) is socket.socket
            assert connection.getresponse().status == 418
        with connection_to(own) as connection, pytest.raises(ConnectionRefusedError):
            connection.connect()


def test_a_refusal_comes_from_request_as_it_does_without_a_cassette(server, record, replay):
    server.stop()
    for cassette in (record, replay):
        with cassette(), connection_to(server) as connection, pytest.raises(ConnectionRefusedError):
            connection.request("POST", CHAT, BODY)


def test_shutting_its_socket_down_in_a_replay_makes_no_connection(server, record, replay):
    for cassette in (record, replay):
        with cassette(), connection_to(server) as connection:
            assert ask(connection) == completion("Hi")
            connection.sock.shutdown(socket.SHUT_RDWR)
        server.stop()


def test_its_socket_can_carry_another_protocol(replay):
    with socket.create_server(("127.0.0.1", 0)) as service, replay():
        with closing(http.client.HTTPConnection("127.1", service.getsockname()[1])) as connection:
            connection.connect()
            connection.sock.sendall(b"SSH-2.0-test\r\n")
        with service.accept()[0] as theirs:
            assert theirs.recv(99) == b"SSH-2.0-test\r\n"


def test_a_proxy_in_this_process_does_not_double_a_call(server, record):
    def forward(request):
        with connection_to(server) as connection:
            connection.request("POST", urlsplit(request.path).path, request.body, request.headers)
            return json_reply(json.load(connection.getresponse()))

    with Server() as proxy, record() as cassette, connection_to(proxy) as connection:
        proxy.respond = forward
        assert ask(connection, target=server.chat_url) == completion("Hi")
    assert len(cassette.calls) == len(server.requests) == 1


def test_a_call_inside_a_cassette_of_vcrpy_is_recorded_once(server, record, tmp_path):
    with record() as cassette, vcr.use_cassette(tmp_path / "v.yaml") as theirs, connection_to(server) as one:
        assert ask(one) == completion("Hi")
    assert len(cassette.calls) == len(theirs) == len(server.requests) == 1
