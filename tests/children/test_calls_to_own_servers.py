"""A proxied child's plain HTTP to a loopback server that is no model arrives as it was sent."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import needs
import pytest
from asking import curl
from scripted import Reply, completion, json_reply

from cuemark import CassetteMiss


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


def node(code):
    return output(needs.program("node"), "-e", f"const http = require('http'); {code}")


@pytest.fixture
def listener():
    """It is opened before the cassette, so nothing says that it is the app's own."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(30)
        yield listening


def read_until(listener, end):
    with listener.accept()[0] as connection:
        sent = b""
        while end not in sent and (more := connection.recv(65536)):
            sent += more
        connection.sendall(b"HTTP/1.1 200 Fine\r\nX-Case: a\r\nContent-Length: 2\r\n\r\nok")
    return sent


@pytest.mark.parametrize("host", ["127.0.0.1", "shop.localhost"])
@pytest.mark.parametrize("kind", ["text/plain", "application/json"])
def test_both_ends_get_the_same_bytes_as_without_a_cassette(host, kind, listener, replay):
    url = f"http://{host}:{listener.getsockname()[1]}//a/../%7e?b=%zz"
    headers = ["-H", "X-Twice: 1", "-H", "X-Twice: 2", "-H", f"Content-Type: {kind}"]

    def exchange():
        with ThreadPoolExecutor(1) as pool:
            sent = pool.submit(read_until, listener, b"[1]")
            return output("curl", "-si", "--path-as-is", *headers, "-d", "[1]", url), sent.result()

    alone = exchange()
    with replay():
        assert exchange() == alone


def test_a_body_arrives_while_it_is_being_sent(listener, replay):
    threading.Thread(target=read_until, args=[listener, b"first"], daemon=True).start()
    options = f"{{host: '127.0.0.1', port: {listener.getsockname()[1]}, method: 'PUT'}}"
    with replay():
        assert (
            node(f"http.request({options}, r => process.exit(console.log(r.statusCode))).write('first')")
            == "200"
        )


def test_node_is_refused_at_a_closed_port(listener, replay):
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/health"
    listener.close()
    with replay():
        assert node(f"http.get('{url}').on('error', error => console.log(error.code))") == "ECONNREFUSED"


def test_a_call_to_a_model_is_caught_on_a_connection_that_was_passed_on(server, record, replay):
    server.respond = lambda request: json_reply(completion("Hello")) if request.body else Reply(body=b"up")
    health = f"{server.url}/health"

    def calls(text):
        return output(
            "curl", "-s", health, health, "--next", *curl(server.chat_url, text)[1:], "--next", health
        )

    with record() as cassette:
        said = calls("Hi")
    assert said.startswith("upup") and said.endswith("up") and len(cassette.calls) == 1
    with replay():
        assert calls("Hi") == said
    with pytest.raises(CassetteMiss), replay():
        calls("Bye")
    assert sum(bool(request.body) for request in server.requests) == 1
