"""Clients with no adapter. Native ones pass the tests' socket guard, so every address here is loopback."""

import asyncio
import ctypes
import http.client
import json
import os
import selectors
import socket
import ssl
import subprocess
import sys
from asyncio import proactor_events
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import urlsplit

import anyio
import httpx
import pytest
import trio
import trustme
from pytest import importorskip
from scripted import DONE, DROP, Server, chat, completion, delta, json_reply, sse_reply

import cuemark
from cuemark import CassetteMiss
from cuemark.native import variables
from cuemark.proxy import authority

JSON = {"content-type": "application/json"}


def answer(request):
    text = request.json["messages"][-1]["content"]
    return sse_reply(delta(text), DONE) if request.json.get("stream") else json_reply(completion(text))


@pytest.fixture
def server(server):
    server.respond = answer
    return server


@pytest.fixture
def roots(tmp_path):
    return str(tmp_path / "roots.pem")


@pytest.fixture
def secure(roots):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.cert_pem.write_to_path(roots)
    ca.issue_cert("127.0.0.1", "127.1").configure_cert(context)
    with Server(context) as running:
        running.respond = answer
        yield running


def c_variable(name):
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    return (value := getenv(name.encode())) and value.decode()


def curl_cffi(url, body, roots):
    return importorskip("curl_cffi").post(url, data=body, headers=JSON, verify=roots or True).content


def curl_cffi_async(url, body, roots):
    async def post():
        async with importorskip("curl_cffi").AsyncSession(verify=roots or True, trust_env=False) as session:
            return (await session.post(url, data=body, headers=JSON)).content

    return asyncio.run(post())


def pycurl(url, body, roots, make=None):
    module = importorskip("pycurl")
    with closing((make or module.Curl)()) as handle:
        handle.setopt(module.URL, url)
        handle.setopt(module.POSTFIELDS, body)
        handle.setopt(module.HTTPHEADER, ["content-type: application/json"])
        if roots:
            handle.setopt(module.CAINFO, roots)
        return handle.perform_rb()


def unknown(url, body, roots):
    """libcurl with none of our patches, as in a library that we have never heard of."""
    return pycurl(url, body, roots, importorskip("pycurl")._pycurl.Curl)


def primp(url, body, roots):
    return importorskip("primp").Client(ca_cert_file=roots).post(url, content=body, headers=JSON).content


def primp_once(url, body, roots):
    return importorskip("primp").post(url, content=body, headers=JSON, ca_cert_file=roots).content


def pyreqwest(url, body, roots):
    builder = importorskip("pyreqwest.client").SyncClientBuilder()
    with (builder.add_root_certificate_pem(Path(roots).read_bytes()) if roots else builder).build() as client:
        return client.post(url).headers(JSON).body_bytes(body).build().send().bytes().to_bytes()


def tls(roots):
    return roots and ssl.create_default_context(cafile=roots)


def http_client(url, body, roots):
    parts = urlsplit(url)
    kind = partial(http.client.HTTPSConnection, context=tls(roots)) if roots else http.client.HTTPConnection
    with closing(kind(parts.netloc, timeout=20)) as connection:
        connection.request("POST", parts.path, body, JSON)
        return connection.getresponse().read()


def written(url, body, more=""):
    parts = urlsplit(url)
    head = f"POST {parts.path} HTTP/1.1\r\nHost: {parts.netloc}\r\nContent-Length: {len(body)}\r\n{more}"
    return f"{head}Connection: close\r\nContent-Type: application/json\r\n\r\n".encode() + body


def address(url):
    return urlsplit(url).hostname, urlsplit(url).port


def raw_socket(url, body, roots):
    connection = socket.socket()
    connection.connect(address(url))
    if roots:
        connection = tls(roots).wrap_socket(connection, server_hostname=address(url)[0])
    with connection, connection.makefile("rb") as file:
        connection.sendall(written(url, body))
        return file.read().partition(b"\r\n\r\n")[2]


async def streams(url, body, roots):
    reader, writer = await asyncio.open_connection(*address(url), ssl=tls(roots))
    writer.write(written(url, body))
    response = await reader.read()
    writer.close()
    await writer.wait_closed()
    return response.partition(b"\r\n\r\n")[2]


def asyncio_streams(*call):
    return asyncio.run(streams(*call))


def uvloop_streams(*call):
    return importorskip("uvloop").run(streams(*call))


def trio_stream(url, body, roots):
    async def post():
        async with await trio.open_tcp_stream(*address(url)) as stream:
            await stream.send_all(written(url, body))
            return b"".join([chunk async for chunk in stream])

    return trio.run(post).partition(b"\r\n\r\n")[2]


NATIVE = [curl_cffi, curl_cffi_async, pycurl, primp, primp_once, pyreqwest]
PYTHON = [http_client, raw_socket, asyncio_streams, uvloop_streams]


def ask(post, url, text="Hi", roots=None):
    return json.loads(post(url, json.dumps(chat(text)).encode(), roots))


def remote(url):
    return url.replace("127.0.0.1", "127.1")


@pytest.mark.parametrize("place", ["loopback", "remote", "tls"])
@pytest.mark.parametrize("post", NATIVE + PYTHON)
def test_a_call_replays_with_the_server_stopped(post, place, request, roots, record, replay):
    server = request.getfixturevalue("secure" if place == "tls" else "server")
    url = remote(server.chat_url) if place == "remote" else server.chat_url
    for cassette in (record, replay, record):
        with cassette() as used:
            assert ask(post, url, roots=roots if place == "tls" else None) == completion("Hi")
        assert [call.text for call in used.calls] == ["Hi"]
        server.stop()
    [received] = server.requests
    assert received.path == "/v1/chat/completions" and "proxy-authorization" not in received.headers


@pytest.mark.parametrize("post", [*NATIVE, *PYTHON, unknown])
def test_a_miss_fails_and_reaches_no_server(post, server, replay, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with pytest.raises(CassetteMiss, match="/v1/chat/completions"), replay():
        monkeypatch.setenv("http_proxy", server.url)
        ask(post, server.chat_url)
    assert server.requests == []


@pytest.mark.parametrize("post", [curl_cffi, pyreqwest, http_client, asyncio_streams])
def test_a_server_that_the_client_would_not_trust_gets_no_request(post, secure, tmp_path, record):
    trustme.CA().cert_pem.write_to_path(other := str(tmp_path / "other.pem"))
    with pytest.raises(Exception, match=r"(?i)curl|connect|certificate"), record():
        ask(post, secure.chat_url, roots=other)
    assert secure.requests == []


@pytest.mark.parametrize("post", [unknown, trio_stream])
def test_other_clients_replay_without_tls(post, server, record, replay):
    for cassette in (record, replay):
        with cassette():
            assert ask(post, server.chat_url) == completion("Hi")
        server.stop()


def test_a_client_that_does_not_trust_the_ca_is_told_so(server, secure, roots, record):
    with pytest.raises(CassetteMiss, match="does not trust"), record():
        with pytest.raises(importorskip("pycurl").error):
            ask(unknown, secure.chat_url, roots=roots)
        ask(unknown, server.chat_url)  # by the end of this, the proxy has seen the other give up
    assert secure.requests == []


@pytest.mark.parametrize("post", [curl_cffi, pyreqwest, unknown])
def test_the_users_proxy_is_used_when_recording(post, server, record, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    with record() as cassette:
        ask(post, "http://127.0.0.1:9/v1/chat/completions")
    assert [one.path for one in server.requests] == ["http://127.0.0.1:9/v1/chat/completions"]
    assert len(cassette.calls) == 1


@pytest.mark.parametrize("post", [curl_cffi, primp])
def test_a_proxy_in_this_process_does_not_double_a_call(post, server, record, monkeypatch):
    def forward(request):
        with closing(http.client.HTTPConnection(*server.server_address)) as connection:
            connection.request("POST", urlsplit(request.path).path, request.body, request.headers)
            return json_reply(json.load(connection.getresponse()))

    with Server() as proxy:
        proxy.respond = forward
        monkeypatch.setenv("http_proxy", proxy.url)
        with record() as cassette:
            ask(post, server.chat_url)
    assert len(cassette.calls) == len(proxy.requests) == len(server.requests) == 1


def test_a_one_off_function_of_pyreqwest_trusts_the_ca(secure, roots, record, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", roots)
    with record() as cassette:
        importorskip("pyreqwest.simple.sync_request").pyreqwest_post(secure.chat_url).body_json(chat()).send()
    assert [call.text for call in cassette.calls] == ["Hi"]


def early_clients():
    by_curl, by_primp = importorskip("curl_cffi").Session(), importorskip("primp").Client()
    by_pyreqwest = importorskip("pyreqwest.client").SyncClientBuilder().build()
    return [
        lambda url: by_curl.post(url, json=chat()).json(),
        lambda url: by_primp.post(url, json=chat()).json(),
        lambda url: by_pyreqwest.post(url).body_json(chat()).build().send().json(),
    ]


def test_a_client_that_is_older_than_the_cassette_and_outlives_it(secure, roots, record, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", roots)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", roots)
    for post in early_clients():
        assert post(secure.chat_url) == completion("Hi")
        with record(record="all") as cassette:
            assert post(secure.chat_url) == completion("Hi")
        assert post(secure.chat_url) == completion("Hi")
        assert len(cassette.calls) == 1
    assert len(secure.requests) == 9


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "name", ["httpx_curl_cffi:AsyncCurlTransport", "pyreqwest.compatibility.httpx:HttpxTransport"]
)
async def test_a_native_transport_of_httpx_is_recorded_once(name, server, record):
    module, kind = name.split(":")
    make = getattr(importorskip(module), kind)
    async with record() as cassette, httpx.AsyncClient(transport=make()) as client:
        # The head is enough. httpx-curl-cffi 0.1 cannot read a body from curl_cffi 0.18.
        await client.send(client.build_request("POST", server.chat_url, json=chat()), stream=True)
    assert len(cassette.calls) == len(server.requests) == 1


def test_the_variables_are_hidden_from_python_and_undone(replay, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    variables.add_trust()
    names = ["http_proxy", "https_proxy", "grpc_proxy", "no_proxy", "SSL_CERT_FILE", "CURL_CA_BUNDLE"]
    before = list(map(os.environ.get, names))
    with replay():
        assert list(map(os.environ.get, names)) == before
        assert c_variable("https_proxy") != c_variable("grpc_proxy") == "http://127.0.0.1:9"
    assert list(map(c_variable, names)) == before


def test_python_does_not_come_to_trust_the_ca(secure, roots, record, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", roots)
    variables.add_trust()
    with record(), Server(authority.context_for("127.0.0.1")) as forged:
        assert c_variable("SSL_CERT_FILE") != roots
        wrap = partial(ssl.create_default_context().wrap_socket, server_hostname="127.0.0.1")
        wrap(socket.create_connection(secure.server_address)).close()
        with pytest.raises(ssl.SSLCertVerificationError):
            wrap(socket.create_connection(forged.server_address))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_plain_cassette_loads_nothing_and_leaves_no_thread_to_see(pytester):
    script = pytester.makepyfile(
        """
        import importlib.util, os, sys, threading, cuemark
        if importlib.util.find_spec("pyreqwest"):
            import pyreqwest.client  # as its pytest plugin does
        with cuemark.use_cassette("c.json"):
            pass
        os.register_at_fork(before=lambda: print(len(os.listdir("/proc/self/task")), flush=True))
        os.waitpid(os.fork() or os._exit(0), 0)
        print(threading.active_count(), *{"trustme", "cryptography", "h11", "httpx2"} & {*sys.modules})
        """
    )
    result = pytester.run(sys.executable, "-X", "dev", script)
    assert (result.outlines, result.errlines) == (["1", "1"], [])


def test_a_kept_connection_serves_each_cassette(server, tmp_path):
    with closing(http.client.HTTPConnection(*server.server_address)) as connection:
        for text in "ab":
            with cuemark.use_cassette(tmp_path / f"{text}.json", record="all") as cassette:
                connection.request("POST", "/v1/chat/completions", json.dumps(chat(text)), JSON)
                assert json.load(connection.getresponse()) == completion(text)
            assert [call.text for call in cassette.calls] == [text]


def test_a_broken_stream_replays_as_one(server, record, replay):
    server.reply(sse_reply(delta("a"), DROP))
    for cassette in (record, replay):
        with cassette(), pytest.raises(http.client.IncompleteRead):
            ask(http_client, server.chat_url)
    assert len(server.requests) == 1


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


def test_a_selector_goes_on_watching_a_socket(server, record):
    with record() as cassette, selectors.DefaultSelector() as selector, socket.socket() as connection:
        connection.connect(server.server_address)
        selector.register(connection, selectors.EVENT_READ)
        connection.sendmsg([written(server.chat_url, json.dumps(chat()).encode())])
        assert selector.select(20)
        assert b"Hi" in b"".join(iter(partial(connection.recv, 4096), b""))
    assert len(cassette.calls) == 1


@pytest.mark.parametrize("post", PYTHON)
def test_the_tests_own_server_gets_the_very_bytes(post, server, replay):
    with replay():
        assert ask(post, f"{server.url}/orders") == completion("Hi")
        with Server() as own:
            own.respond = answer
            assert ask(post, own.chat_url) == completion("Hi")
    if post is not http_client:  # a proxy would drop this header
        assert server.requests[0].headers["connection"] == own.requests[0].headers["connection"] == "close"


def test_a_database_can_start_tls_under_uvloop(secure, roots, replay):
    async def connect():
        _, writer = await asyncio.open_connection(*secure.server_address)
        await writer.start_tls(tls(roots), server_hostname="127.0.0.1")
        with closing(writer):
            return writer.get_extra_info("peercert")

    with replay():
        assert importorskip("uvloop").run(connect())


def test_what_cannot_be_recorded_is_an_error_when_recording_too(server, secure, roots, record):
    async def by_anyio():
        async with await anyio.connect_tcp(*secure.server_address, ssl_context=tls(roots)) as stream:
            await stream.send(written(secure.chat_url, b"{}"))

    with pytest.raises(CassetteMiss, match="cannot be recorded or replayed: its client does TLS"), record():
        asyncio.run(by_anyio())
    with (
        pytest.raises(CassetteMiss, match=r"127\.0\.0\.1:\d+ from .*clients\.py:\d+ was stopped.*WebSocket"),
        record(),
        socket.create_connection(server.server_address) as connection,
    ):
        connection.sendall(written(server.chat_url, b"", "Upgrade: websocket\r\n"))
    assert server.requests == secure.requests == []


def test_a_request_on_windows_event_loop_is_seen(server, record):
    """The Proactor loop hands its bytes to the system without `socket.send`."""
    loop = Mock(spec=proactor_events.BaseProactorEventLoop, _proactor=Mock())
    with socket.create_connection(server.server_address) as connection:
        transport = proactor_events._ProactorSocketTransport(loop, connection, asyncio.Protocol())
        with pytest.raises(CassetteMiss, match="WebSocket"), record():
            transport.write(written(server.chat_url, b"", "Upgrade: websocket\r\n"))
        transport._sock = None
    loop._proactor.send.assert_not_called()


def test_a_replay_sends_nothing_else_to_a_web_host(replay):
    with (
        pytest.raises(CassetteMiss, match=r"llm\.example:443.* does not begin with HTTP"),
        replay(),
        socket.create_connection(("llm.example", 443)) as connection,
    ):
        connection.sendall(b"hello")


def test_a_socket_replays_after_another_plugin_has_undone_our_patch(server, record, replay, monkeypatch):
    with record():
        ask(raw_socket, server.chat_url)
    server.stop()
    monkeypatch.setattr(socket.socket, "connect", socket.SocketType.connect)  # as pytest-socket does
    with replay():
        assert ask(raw_socket, server.chat_url) == completion("Hi")


def test_a_client_may_look_its_host_up_first(server, record, replay):
    url = remote(server.chat_url)
    for cassette in (record, replay):
        with cassette(), socket.socket() as connection:
            connection.connect(socket.getaddrinfo(*address(url), socket.AF_INET)[0][4])
            connection.sendall(written(url, json.dumps(chat()).encode()))
            assert b"Hi" in b"".join(iter(partial(connection.recv, 4096), b""))
        server.stop()


@pytest.mark.parametrize("how", ["sync", "async", "streamed"])
def test_dspy_is_recorded_whatever_its_cache_holds(how, secure, roots, record, replay, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", roots)
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "dspy"))
    dspy = importorskip("dspy")
    dspy.configure_cache(disk_cache_dir=str(tmp_path / "dspy"))
    text = "<answer>Yes</answer>"
    secure.respond = lambda request: (
        sse_reply(delta(text), DONE) if request.json.get("stream") else json_reply(completion(text))
    )

    async def streamed(program):
        return [item async for item in dspy.streamify(program)(question="Well?")][-1]

    def run(url):
        model = dspy.LM("openai/m", model_type="chat", api_base=f"{url}/v1", api_key="k", num_retries=0)
        with dspy.context(lm=model, adapter=dspy.XMLAdapter()):
            program = dspy.Predict("question -> answer")
            if how == "sync":
                return program(question="Well?").answer
            return asyncio.run(
                program.acall(question="Well?") if how == "async" else streamed(program)
            ).answer

    assert run(secure.url) == "Yes"
    for cassette, url in [(record, secure.url), (replay, "https://127.0.0.1:9")]:
        with cassette() as used:
            assert run(url) == run(url) == "Yes"
        assert len(used.calls) == 1
    assert [bool(one.json.get("stream")) for one in secure.requests] == [how == "streamed"] * 2


def test_a_client_that_calls_itself_a_browser_is_recorded(secure, roots, record, replay):
    def post():
        client = importorskip("primp").Client(
            ca_cert_file=roots, impersonate="chrome", impersonate_os="linux"
        )
        return client.post(secure.chat_url, json=chat()).json()

    with record():
        recorded = post()
    secure.stop()
    with replay():
        assert post() == recorded


def test_a_native_client_in_a_python_child(secure, roots, record, replay):
    code = (
        f"import curl_cffi; print(curl_cffi.post({secure.chat_url!r}, json={chat()}, verify={roots!r}).text)"
    )
    with record():
        recorded = subprocess.check_output([sys.executable, "-c", code])
    secure.stop()
    with replay() as cassette:
        assert subprocess.check_output([sys.executable, "-c", code]) == recorded
    assert len(cassette.calls) == 1
