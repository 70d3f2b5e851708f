"""Programs that call gevent's `patch_all()`, before or after our hooks are in place."""

import subprocess
import sys

import pytest
from odd_servers import tls_server
from scripted import DONE, Server, delta, sse_reply

PROGRAM = """
import socket, sys
mode, url, when = sys.argv[1:]
if when == "after":
    import cuemark
    with cuemark.use_cassette("empty.json"):
        pass
from gevent import monkey
monkey.patch_all()
import http.client, json, ssl, urllib.request
import cuemark, gevent, httpx, requests

scheme, _, place, path = url.split("/", 3)

def by_http_client(body):
    connection = (http.client.HTTPSConnection if scheme == "https:" else http.client.HTTPConnection)(place)
    connection.request("POST", "/" + path, body)
    return connection.getresponse().read()

def by_hand():
    host, port = place.split(":")
    connection = socket.create_connection((host, int(port)))
    if scheme == "https:":
        connection = ssl.create_default_context().wrap_socket(connection, server_hostname=host)
    connection.sendall(f"POST /{path} HTTP/1.1\\r\\nHost: {place}\\r\\n\\r\\n".encode())

POSTS = [
    lambda body: httpx.post(url, content=body).content,
    lambda body: requests.post(url, data=body).content,
    lambda body: urllib.request.urlopen(url, body).read(),
    by_http_client,
]

def ask(post, text):
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}
    assert text.encode() in post(json.dumps(body).encode())

with cuemark.use_cassette("c.json", record=mode) as cassette:
    for number, post in enumerate(POSTS):
        ask(post, f"in turn {number}")
    jobs = [gevent.spawn(ask, post, f"together {number}") for number, post in enumerate(POSTS)]
    gevent.joinall(jobs, raise_error=True)
print(len(cassette.calls))
if mode == "none":
    try:
        with cuemark.use_cassette("c.json"):
            by_hand()
    except cuemark.CassetteMiss:
        print("refused")
"""


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_each_client_records_and_replays_also_from_greenlets(when, tls, tmp_path, monkeypatch):
    pytest.importorskip("gevent")
    roots = str(tmp_path / "roots.pem")

    def run(mode):
        command = [sys.executable, "-c", PROGRAM, mode, server.chat_url, when]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        return done.stdout.split()

    with tls_server(roots) if tls else Server() as server:
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE") * tls:
            monkeypatch.setenv(name, roots)
        server.respond = lambda request: sse_reply(delta(request.json["messages"][0]["content"]), 0.01, DONE)
        assert run("missing") == ["8"]
        assert run("none") == ["8", "refused"]
    assert len(server.requests) == 8
