"""A host that `include_hosts` names holds for every client, so a replay sends it nothing."""

import socket
import subprocess
import sys
from functools import partial
from urllib.parse import urlsplit

import grpc_servers
import needs
import pytest
import socket_servers
from clients import BY_NAME
from pytest import importorskip

from cuemark import CassetteMiss
from cuemark.matching.config.options import Options
from cuemark.session.routes import routing


def child(program, *arguments):
    def run(url):
        start = sys.executable if program == "python" else needs.program(program)
        subprocess.run([start, *(one.format(url) for one in arguments)], capture_output=True, timeout=60)

    return run


def by_hand(url, host=None):
    parts = urlsplit(url)
    with socket.create_connection((parts.hostname, parts.port)) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nHost: {host or parts.netloc}\r\n\r\n".encode())
        connection.recv(1)


def pycurl(url):
    handle = importorskip("pycurl").Curl()
    handle.setopt(handle.URL, url)
    handle.perform_rb()


def pyreqwest(url):
    with importorskip("pyreqwest.client").SyncClientBuilder().build() as client:
        client.get(url).build().send()


PIP = ("-m", "pip", "--isolated", "--disable-pip-version-check", "index", "versions", "--retries=0")
CLIENTS = {
    **{name: client.send for name, client in BY_NAME.items()},
    "httplib2": lambda url: importorskip("httplib2").Http().request(url),
    "curl_cffi": lambda url: importorskip("curl_cffi").get(url),
    "pycurl": pycurl,
    "primp": lambda url: importorskip("primp").get(url),
    "pyreqwest": pyreqwest,
    "by hand": by_hand,
    "by hand with a made-up name": partial(by_hand, host="shop.example"),
    "grpc": lambda url: grpc_servers.call_sync(urlsplit(url).netloc, "unary_unary", "a", timeout=5),
    "grpc.aio": lambda url: grpc_servers.call_aio(urlsplit(url).netloc, "unary_unary", "a", timeout=5),
    "websockets": lambda url: socket_servers.chat(url.replace("http", "ws"), "a"),
    "curl": child("curl", "{}"),
    "node fetch": child("node", "-e", "fetch('{}')"),
    "node http": child("node", "-e", "http.get('{}', (answer) => answer.resume())"),
    "git": child("git", "ls-remote", "{}"),
    "pip": lambda url: importorskip("pip") and child("python", *PIP, "--index-url={}", "shelf")(url),
    "python": child("python", "-c", "import urllib.request as u; u.urlopen('{}')"),
    "isolated python": child("python", "-I", "-c", "import urllib.request as u; u.urlopen('{}')"),
}


@pytest.mark.parametrize("listed", ["localhost", "LocalHost:{}", "127.0.0.1", "127.0.0.1:{}"])
@pytest.mark.parametrize("name", CLIENTS)
def test_a_call_that_was_not_recorded_is_a_miss(name, listed, server, replay):
    url = f"http://{listed.partition(':')[0]}:{server.server_port}/stock"
    with pytest.raises(CassetteMiss), replay(include_hosts=[listed.format(server.server_port)]):
        CLIENTS[name](url)
    assert server.requests == []


@pytest.mark.parametrize(
    ("listed", "host", "port", "role"),
    [
        ("shop.example:443", "shop.example", None, "capture"),
        ("localhost:80", "localhost", None, "capture"),
        ("shop.example", "shop.example.", 8443, "capture"),
        ("shop.example.:8443", "shop.example.", 8443, "capture"),
        ("[::1]", "::1", 8080, "capture"),
        ("[::1]:8080", "::1", 8080, "capture"),
        ("[ab].example", "a.example", None, "capture"),
        ("shop.example:8443", "shop.example", None, "pass"),
    ],
)
def test_the_spellings_of_a_host(listed, host, port, role):
    assert routing.chosen(host, port, Options(include_hosts=(listed,), exclude_hosts=("*",))) == role
