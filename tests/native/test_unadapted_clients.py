"""Clients with no adapter. Native ones pass the tests' socket guard, so every address here is loopback."""

import asyncio
import ctypes
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import trustme
from pytest import importorskip
from scripted import DONE, Server, chat, completion, delta, json_reply, sse_reply

from cuemark import CassetteMiss
from cuemark.clients.native import variables
from cuemark.clients.proxy import authority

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


NATIVE = [curl_cffi, curl_cffi_async, pycurl, primp, primp_once, pyreqwest]


def ask(post, url, text="Hi", roots=None):
    return json.loads(post(url, json.dumps(chat(text)).encode(), roots))


def remote(url):
    return url.replace("127.0.0.1", "127.1")


@pytest.mark.parametrize("place", ["loopback", "remote", "tls"])
@pytest.mark.parametrize("post", NATIVE)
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


@pytest.mark.parametrize("post", [*NATIVE, unknown])
def test_a_miss_fails_and_reaches_no_server(post, server, replay, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with pytest.raises(CassetteMiss, match="/v1/chat/completions"), replay():
        monkeypatch.setenv("http_proxy", server.url)
        ask(post, server.chat_url)
    assert server.requests == []


@pytest.mark.parametrize("post", [curl_cffi, pyreqwest])
def test_a_server_that_the_client_would_not_trust_gets_no_request(post, secure, tmp_path, record):
    trustme.CA().cert_pem.write_to_path(other := str(tmp_path / "other.pem"))
    with pytest.raises(Exception, match=r"(?i)curl|connect|certificate"), record():
        ask(post, secure.chat_url, roots=other)
    assert secure.requests == []


def test_other_clients_replay_without_tls(server, record, replay):
    for cassette in (record, replay):
        with cassette():
            assert ask(unknown, server.chat_url) == completion("Hi")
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
