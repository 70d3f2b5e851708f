"""Recording through TLS, HTTP/2 and proxies, and clients that outlive a replay."""

import asyncio
import json
import select
import socket
import socketserver
import ssl
import threading
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import certifi
import h2.config
import h2.connection
import h2.events
import httpx
import httpx2
import pytest
import requests
import trustme
from scripted import DONE, Server, chat, completion, delta, json_reply, sse_reply


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


def server_context(authority, *protocols):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    context.set_alpn_protocols(protocols or ["http/1.1"])
    return context


@pytest.fixture
def bundle(authority, tmp_path, monkeypatch):
    """A CA store of the usual size that also trusts our authority, as every library's default."""
    path = tmp_path / "bundle.pem"
    path.write_bytes(Path(certifi.where()).read_bytes() + authority.cert_pem.bytes())
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(path))
    monkeypatch.setattr("botocore.httpsession.where", lambda: str(path))
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", ssl.create_default_context())
    monkeypatch.setattr("urllib.request._opener", None)
    return path


@pytest.fixture
def secure(authority, bundle):
    with Server(server_context(authority)) as running:
        yield running


@contextmanager
def serving(handle):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as running:
        running.daemon_threads = True
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield running.server_address[1]
        finally:
            running.shutdown()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_recording_through_tls(client, secure, record, replay):
    secure.reply(sse_reply(delta("a"), 0.02, DONE), sse_reply(delta("b"), 30))
    for cassette in (record, replay):
        with cassette():
            assert client.send(secure.chat_url, chat(stream=True)).body == delta("a") + DONE
            assert client.send(secure.chat_url, chat("left early", stream=True), limit=1).body == delta("b")
        secure.stop()


@pytest.mark.parametrize(
    "build",
    [
        httpx.Client,
        httpx2.Client,
        requests.Session,
        lambda: httpx2.Client(verify=ssl.create_default_context()),
    ],
    ids=["httpx", "httpx2", "requests", "ssl"],
)
def test_a_client_built_in_a_replay_verifies_certificates_when_it_goes_live(secure, replay, build):
    secure.reply(json_reply("trusted"))
    with replay():
        first, second = build(), build()
    with first, second, Server(server_context(trustme.CA())) as stranger:
        assert first.get(secure.url).json() == "trusted"
        with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"):
            second.get(stranger.url)


@pytest.mark.parametrize("cafile", [certifi.where(), None], ids=["certifi", "system"])
def test_a_stock_store_is_loaded_on_first_use_with_no_temporary_file(cafile, replay, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    usual = ssl.create_default_context(cafile=cafile).cert_store_stats()
    with replay():
        context = ssl.create_default_context(cafile=cafile)
    assert ssl._SSLContext.cert_store_stats(context)["x509"] == 0
    monkeypatch.setattr("tempfile.tempdir", "/absent")
    context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost")
    assert ssl._SSLContext.cert_store_stats(context) == usual


def test_a_stock_store_waits_also_beside_a_folder_or_more_certificates(authority, secure, replay, tmp_path):
    with replay():
        folder = ssl.create_default_context(cafile=certifi.where(), capath=tmp_path)
        data = ssl.create_default_context(cafile=certifi.where(), cadata=authority.cert_pem.bytes().decode())
        with pytest.raises(ssl.SSLError):
            ssl.create_default_context(cafile=certifi.where(), cadata="no certificate")
    assert ssl._SSLContext.cert_store_stats(folder)["x509"] == 0
    secure.reply(json_reply("trusted"))
    with httpx.Client(verify=data) as trusting, httpx.Client(verify=folder) as other:
        assert trusting.get(secure.url).json() == "trusted"
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            other.get(secure.url)


@pytest.mark.parametrize("mode", ["none", "all"])
def test_a_run_defers_the_store_of_clients_made_at_import_and_in_fixtures(pytester, mode):
    pytester.makepyprojecttoml("[tool.cuemark]")
    pytester.makeconftest(
        """
        import certifi, pytest, ssl

        at_import = ssl.create_default_context(cafile=certifi.where())

        @pytest.fixture(scope="session")
        def contexts():
            return at_import, ssl.create_default_context(cafile=certifi.where())
        """
    )
    pytester.makepyfile(
        f"""
        import ssl

        def test_unmarked(contexts):
            for context in contexts:
                assert bool(ssl._SSLContext.cert_store_stats(context)["x509"]) is {mode == "all"}
                assert context.verify_mode is ssl.CERT_REQUIRED and context.get_ca_certs()
        """
    )
    pytester.runpytest_subprocess(f"--cassette-record={mode}").assert_outcomes(passed=1)


def test_a_deferred_store_verifies_on_an_event_loop_too(authority, secure, replay):
    async def get(url):
        async with aiohttp.ClientSession() as session, session.get(url, ssl=context) as response:
            return await response.json()

    with replay():
        context = ssl.create_default_context(cafile=certifi.where())
        authority.configure_trust(context)
    secure.reply(json_reply("trusted"))
    assert asyncio.run(get(secure.url)) == "trusted"
    with (
        Server(server_context(trustme.CA())) as stranger,
        pytest.raises(aiohttp.ClientConnectorCertificateError),
    ):
        asyncio.run(get(stranger.url))


def test_the_users_own_bundle_is_loaded_at_once_and_so_are_its_errors(bundle, replay):
    with replay():
        assert ssl._SSLContext.cert_store_stats(ssl.create_default_context())["x509"] > 0
        with pytest.raises(FileNotFoundError):
            ssl.create_default_context(cafile=bundle.with_name("absent.pem"))
        bundle.write_text(bundle.read_text() + "-----BEGIN CERTIFICATE-----\nAA\n-----END CERTIFICATE-----\n")
        with pytest.raises(ssl.SSLError):
            ssl.create_default_context(cafile=bundle)


def speak_http2(context):
    def handle(plain):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        with context.wrap_socket(plain, server_side=True) as tls:
            while data := tls.recv(65536):
                for event in connection.receive_data(data):
                    if isinstance(event, h2.events.StreamEnded):
                        connection.send_headers(
                            event.stream_id, [(":status", "200"), ("content-type", "text/event-stream")]
                        )
                        connection.send_data(event.stream_id, delta(str(event.stream_id)))
                        connection.send_data(event.stream_id, DONE, end_stream=True)
                tls.sendall(connection.data_to_send())

    return handle


@pytest.mark.parametrize("module", [httpx, httpx2])
def test_recording_through_http2(authority, bundle, record, replay, module):
    async def both(url):
        async with module.AsyncClient(http2=True) as client:
            return [await client.post(url, json=chat(text, stream=True)) for text in "cd"]

    def work(port):
        url = f"https://127.0.0.1:{port}/v1/chat/completions"
        with module.Client(http2=True) as client:
            return [client.post(url, json=chat(text, stream=True)) for text in "ab"] + asyncio.run(both(url))

    with serving(speak_http2(server_context(authority, "h2"))) as port, record():
        live = work(port)
    assert {response.http_version for response in live} == {"HTTP/2"}
    with replay():
        assert [response.content for response in work(port)] == [delta(stream) + DONE for stream in "1313"]


@pytest.fixture
def proxy(server, secure):
    """An HTTP proxy in front of our two servers, and the request lines that it saw."""
    lines = []

    def handle(client):
        head = client.recv(65536)
        lines.append(head.split(b"\r\n")[0])
        is_tunnel = head.startswith(b"CONNECT")
        with socket.create_connection(
            ("127.0.0.1", (secure if is_tunnel else server).server_port)
        ) as upstream:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n") if is_tunnel else upstream.sendall(head)
            while data := (source := select.select([client, upstream], [], [])[0][0]).recv(65536):
                (upstream if source is client else client).sendall(data)

    with serving(handle) as port:
        yield f"http://127.0.0.1:{port}", lines


def through_aiohttp(url, proxy):
    async def work():
        async with (
            aiohttp.ClientSession() as session,
            session.post(url, json=chat(), proxy=proxy) as response,
        ):
            return await response.json()

    return asyncio.run(work())


def through_urllib(url, proxy):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({"http": proxy, "https": proxy}))
    with opener.open(url, json.dumps(chat()).encode()) as response:
        return json.load(response)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
@pytest.mark.parametrize(
    "post",
    [
        lambda url, proxy: httpx2.post(url, json=chat(), proxy=proxy).json(),
        lambda url, proxy: requests.post(url, json=chat(), proxies={"all": proxy}).json(),
        through_aiohttp,
        through_urllib,
    ],
    ids=["httpx2", "requests", "aiohttp", "urllib"],
)
def test_a_proxy_is_used_when_recording_and_not_on_replay(
    server, secure, proxy, record, replay, send, post, tls
):
    (address, lines), target = proxy, secure if tls else server
    target.reply(json_reply(completion("a")))
    for cassette in (record, replay):
        with cassette():
            assert post(target.chat_url, address) == completion("a")
        assert len(lines) == 1
    with replay():
        assert send(target.chat_url, chat()).status == 200
