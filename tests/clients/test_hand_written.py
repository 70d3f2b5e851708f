"""Connections that the app writes to itself. `127.1` is a spelling that we take for a remote host."""

import asyncio
import json
import socket
import ssl
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from importlib import import_module

import anyio
import pytest
import trio
from odd_servers import tls_server
from scripted import Server, chat

from cuemark import CassetteMiss, CassetteWarning


def written(host, port, path="/v1/chat/completions"):
    body = json.dumps(chat())
    lines = [f"POST {path} HTTP/1.1", f"Host: {host}:{port}", f"Content-Length: {len(body)}"]
    return "\r\n".join([*lines, "Connection: close", "", body]).encode()


def by_socket(host, port, tls, data):
    connection = socket.create_connection((host, port), timeout=20)
    with tls.wrap_socket(connection, server_hostname=host) if tls else connection as connection:
        connection.sendall(data)
        return connection.recv(12)


async def streams(host, port, tls, data):
    reader, writer = await asyncio.open_connection(host, port, ssl=tls)
    try:
        writer.write(data)
        return await reader.read(12)
    finally:
        writer.transport.abort()


async def anyio_stream(host, port, tls, data):
    stream = await anyio.connect_tcp(host, port, ssl_context=tls, tls_standard_compatible=False)
    async with stream:
        await stream.send(data)
        return await stream.receive(12)


async def trio_stream(host, port, tls, data):
    async with await trio.open_tcp_stream(host, port) as plain:
        stream = trio.SSLStream(plain, tls, server_hostname=host) if tls else plain
        await stream.send_all(data)
        return await stream.receive_some(12)


def on_uvloop(function):
    return lambda *call: import_module("uvloop").run(function(*call))


WAYS = {
    "socket": by_socket,
    "asyncio": lambda *call: asyncio.run(streams(*call)),
    "uvloop": on_uvloop(streams),
    "anyio": lambda *call: asyncio.run(anyio_stream(*call)),
    "anyio-uvloop": on_uvloop(anyio_stream),
    "trio": partial(trio.run, trio_stream),
}
ANSWERED = b"HTTP/1.1 418"


@pytest.fixture(params=["plain", "tls"])
def place(request, tmp_path):
    """A server, and the client's context for it."""
    roots = str(tmp_path / "roots.pem")
    with tls_server(roots) if request.param == "tls" else Server() as running:
        context = ssl.create_default_context(cafile=roots) if request.param == "tls" else None
        if context:
            context.check_hostname = False  # no certificate can name 127.1
        yield running, context


@pytest.fixture(params=WAYS)
def post(request, place):
    if "uvloop" in request.param:
        pytest.importorskip("uvloop")
    if request.param == "trio" and sys.platform == "win32":
        pytest.skip("trio cannot start under Wine")
    server, tls = place
    port = server.server_port
    return lambda host, *path: WAYS[request.param](host, port, tls, written(host, port, *path))


@pytest.mark.parametrize("call", [("127.1", "/page"), ("127.0.0.1",)], ids=["remote", "local-model"])
def test_a_replay_refuses_it_and_names_the_line_even_if_that_is_swallowed(post, place, replay, call):
    said = rf"{call[0]}:\d+ is written by hand at .*test_hand_written\.py:\d+(.|\n)*exclude_hosts"
    with pytest.raises(CassetteMiss, match=said), replay(), suppress(BaseException):
        post(*call)
    assert place[0].requests == []


def test_an_excluded_host_and_the_tests_own_server_get_it(post, place, replay):
    with replay(exclude_hosts=[f"127.1:{place[0].server_port}"]):
        assert post("127.1") == post("127.0.0.1", "/orders") == ANSWERED


def test_recording_sends_it_stores_nothing_and_says_so_once(post, record, path):
    with pytest.warns(CassetteWarning, match="went live, and a replay will refuse it") as caught, record():
        assert post("127.1") == post("127.1") == ANSWERED
    assert len([one for one in caught if one.category is CassetteWarning]) == 1
    assert not path.exists()


def test_a_server_on_loopback_may_be_sent_a_made_up_name(server, replay):
    with replay():
        data = written("shop.example", 80, "/orders")
        assert by_socket(*server.server_address, None, data) == ANSWERED


def test_a_server_that_the_test_starts_may_look_like_a_model(replay):
    with replay(), Server() as own:
        assert by_socket(*own.server_address, None, written(*own.server_address)) == ANSWERED


def test_a_connection_that_began_as_another_protocol_may_write_anything(replay):
    with socket.create_server(("127.0.0.1", 0)) as database, replay():
        address = "127.1", database.getsockname()[1]
        with socket.create_connection(address) as ours:
            ours.sendall(b"SET log ")
            ours.sendall(written(*address))
        with database.accept()[0] as theirs, theirs.makefile("rb") as received:
            assert received.read() == b"SET log " + written(*address)


def test_each_request_on_an_http_connection_is_judged(server, replay):
    with replay():
        connection = socket.create_connection(server.server_address)
        connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
    with closing(connection), pytest.raises(CassetteMiss, match="by hand"), replay():
        connection.sendall(written(*server.server_address))


def test_tls_through_a_tunnel_is_judged_by_its_own_host(replay):
    tls = ssl.create_default_context()
    with socket.create_server(("127.0.0.1", 0)) as proxy, pytest.raises(CassetteMiss, match="llm"), replay():
        plain = socket.create_connection(proxy.getsockname())
        plain.sendall(b"CONNECT llm.example:443 HTTP/1.1\r\n\r\n")
        with tls.wrap_socket(plain, server_hostname="llm.example", do_handshake_on_connect=False) as inner:
            inner.sendall(written("llm.example", 443, "/page"))


def test_a_python_child_is_refused_too(server, replay):
    address = "127.1", server.server_port
    code = f"import socket; socket.create_connection({address}).sendall({written(*address)})"
    with pytest.raises(CassetteMiss, match="exclude_hosts"), replay():
        subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert server.requests == []


@pytest.mark.parametrize("port", [80, 443, 5432])
def test_a_replay_gets_the_real_address_of_a_host(replay, port):
    real = socket.getaddrinfo("127.1", port)
    with replay():
        assert socket.getaddrinfo("127.1", port) == real
