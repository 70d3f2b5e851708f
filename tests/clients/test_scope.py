"""Which calls a cassette takes, and what happens to the others."""

import http.client
import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import requests
from scripted import chat, completion, json_reply

import cuemark
from cuemark import CassetteMiss, Request
from cuemark.llm.endpoints import resolve
from cuemark.matching.config import options
from cuemark.session.routes import routing


@pytest.fixture
def echo(server):
    server.respond = lambda request: json_reply(completion(request.json["messages"][0]["content"]))


def test_a_client_built_earlier_is_caught_and_keeps_its_connection(server, echo, record, replay):
    with httpx2.Client() as first, requests.Session() as second:
        for client in (first, second):
            client.post(server.chat_url, json=chat("before"))
            for cassette in (record(record="all"), replay()):
                with cassette as used:
                    for text in "abc":
                        assert client.post(server.chat_url, json=chat(text)).json() == completion(text)
                assert len(used.calls) == 3
            assert client.post(server.chat_url, json=chat("after")).json() == completion("after")
    assert (len(server.requests), len({request.port for request in server.requests})) == (10, 2)


def test_64_threads_share_one_client(server, echo, record, replay):
    with httpx2.Client(timeout=60) as client:
        for cassette in (record, replay):
            with cassette(), ThreadPoolExecutor(64) as pool:
                answers = pool.map(
                    lambda n: client.post(server.chat_url, json=chat(str(n))).json(), range(256)
                )
                assert list(answers) == [completion(str(n)) for n in range(256)]
    assert len(server.requests) == 256


def test_a_worker_thread_belongs_to_the_innermost_cassette(send, server, echo, replay, tmp_path):
    with (
        ThreadPoolExecutor(1) as pool,
        cuemark.use_cassette(tmp_path / "outer.json", record="missing") as outer,
    ):
        pool.submit(send, server.chat_url, chat("outer")).result()
        with pytest.raises(CassetteMiss), replay():
            pool.submit(send, server.chat_url, chat("inner")).exception()
        pool.submit(send, server.chat_url, chat("outer again")).result()
    assert [call.text for call in outer.calls] == ["outer", "outer again"]
    assert len(server.requests) == 2


def test_a_thread_between_two_cassettes_is_refused_not_guessed(send, server, tmp_path):
    opened, done, errors = threading.Barrier(3), threading.Event(), []

    def hold(name):
        try:
            with cuemark.use_cassette(tmp_path / name, record="missing"):
                opened.wait()
                done.wait()
        except CassetteMiss as miss:
            errors.append(miss)

    with ThreadPoolExecutor(2) as pool:
        pool.map(hold, "ab")
        opened.wait()
        try:
            with pytest.raises(ConnectionError, match="side by side"):
                send(server.chat_url, chat())
        finally:
            done.set()
    assert (len(errors), server.requests) == (2, [])


class Wrapper(httpx2.BaseTransport):
    def __init__(self, inner):
        self.inner = inner

    def handle_request(self, request):
        return self.inner.handle_request(request)


def test_in_process_transports_are_left_alone_and_the_call_inside_is_caught(server, echo, record):
    def app(environ, start_response):
        start_response("200 OK", [])
        return [httpx2.post(server.chat_url, json=chat("inside")).content]

    mock = httpx2.MockTransport(lambda request: httpx2.Response(200, text="mocked"))
    with record() as cassette:
        for transport in (mock, Wrapper(Wrapper(mock))):
            assert httpx2.Client(transport=transport).post(server.chat_url, json=chat()).text == "mocked"
        assert (
            "inside"
            in httpx2.Client(transport=httpx2.WSGITransport(app)).post(server.chat_url, json=chat()).text
        )
    assert [call.text for call in cassette.calls] == ["inside"]


@pytest.mark.asyncio
async def test_an_asgi_app_is_left_alone_and_its_call_is_caught(server, echo, record):
    async def app(scope, receive, send):
        async with httpx2.AsyncClient() as client:
            answer = await client.post(server.chat_url, json=chat("inside"))
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": answer.content})

    async with record() as cassette, httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
        assert "inside" in (await client.post(server.chat_url, json=chat())).text
    assert [call.text for call in cassette.calls] == ["inside"]


def test_a_custom_transport_that_reads_the_body_is_recorded(server, echo, record, replay):
    class Logging(httpx2.HTTPTransport):
        def handle_request(self, request):
            response = super().handle_request(request)
            response.read()
            return response

    for cassette in (record, replay):
        with cassette(), httpx2.Client(transport=Logging()) as client:
            assert client.post(server.chat_url, json=chat("a")).json() == completion("a")
    assert len(server.requests) == 1


def test_files_and_generators_are_sent_whole_and_keyed(server, record, replay):
    server.respond = lambda request: json_reply(len(request.body))
    for cassette in (record, replay):
        with cassette(include_hosts="127.0.0.1"):
            assert requests.post(server.url, data=io.BytesIO(b"12345")).json() == 5
            assert requests.post(server.url, data=iter([b"12", b"3"])).json() == 3
            assert httpx2.post(server.url, content=iter([b"12", b"34"])).json() == 4
            assert requests.post(server.url, files={"f": ("a.txt", b"text")}).json() > 4
    assert len(server.requests) == 4


def test_a_token_exchange_is_live_and_unstored_then_made_up(client, server, record, replay, path):
    def work():
        form = b"grant_type=client_credentials&client_secret=very-secret-1"
        token = json.loads(client.send(f"{server.url}/token", form).body)["access_token"]
        client.send(server.chat_url, chat(), headers={"authorization": f"Bearer {token}"})
        return token

    server.reply(json_reply({"access_token": "real-token-1"}), json_reply(completion("a")))
    with record(include_hosts="127.0.0.1"):
        assert work() == "real-token-1"
    assert len(json.loads(path.read_text())["calls"]) == 1
    assert '-1"' not in path.read_text().replace("chatcmpl-1", "")
    with replay(include_hosts="127.0.0.1"):
        assert work() == "cuemark-placeholder"
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("method", "url", "role"),
    [
        ("POST", "https://api.openai.com/v1/chat/completions", "capture"),
        ("GET", "https://weather.example/today", "capture"),
        ("POST", "https://router.huggingface.co/v1/chat/completions", "capture"),
        ("POST", "https://api.smith.langchain.com/runs/multipart", "tracing"),
        ("POST", "https://api.openai.com/v1/traces/ingest", "tracing"),
        ("GET", "https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken", "download"),
        ("HEAD", "https://huggingface.co/gpt2/resolve/main/tokenizer.json", "download"),
        ("POST", "https://oauth2.googleapis.com/token", "token"),
        ("POST", "https://sts.eu-west-1.amazonaws.com/", "token"),
        ("GET", "http://localhost:9200/index/_search", "pass"),
    ],
)
def test_the_role_of_a_host(method, url, role):
    assert routing.role(Request(method, url, {}), resolve(url), options.DEFAULTS) == role


@pytest.fixture
def anywhere(server):
    """A client for which the scripted server, as its proxy, is every host."""
    server.respond = lambda request: json_reply("live")
    with httpx2.Client(proxy=server.url) as client:
        yield client


def test_tracing_and_downloads_are_never_recorded_and_never_live_on_replay(
    anywhere, server, record, replay, path
):
    trace, download = (
        "http://cloud.langfuse.com/api/public/ingestion",
        "http://huggingface.co/gpt2/vocab.json",
    )
    with record():
        assert (anywhere.post(trace).json(), anywhere.get(download).json()) == ("live", "live")
    assert not path.exists()
    with replay():
        assert anywhere.post(trace).status_code == 200
        with pytest.raises(httpx2.ConnectError, match="exclude_hosts"):
            anywhere.get(download)
    assert len(server.requests) == 2


def test_include_hosts_beats_exclude_hosts(anywhere, record):
    with record(exclude_hosts="*", include_hosts=["*.kept.example"]) as cassette:
        anywhere.get("http://a.kept.example/")
        anywhere.get("http://other.example/")
    assert [call.provider for call in cassette.calls] == ["a.kept.example"]


def test_other_protocols_and_own_servers_keep_working(server, replay):
    server.reply(json_reply("up"))
    with replay(), socket.create_server(("127.0.0.1", 0)) as database:
        with socket.create_connection(database.getsockname()) as ours, database.accept()[0] as theirs:
            ours.sendall(b"GET key\r\n")
            assert theirs.recv(99) == b"GET key\r\n"
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
        connection.request("GET", "/health")
        assert connection.getresponse().read() == b'"up"'
        connection.close()
