"""DSPy, which has HTTP transports and a cache of its own."""

import asyncio
import gzip
import json
from importlib import import_module

import pytest
from odd_servers import tls_server, unanswered_url
from pytest import importorskip
from scripted import DONE, DROP, Reply, chat, completion, delta, json_reply, sse_reply

from cuemark import CassetteMiss


@pytest.fixture
def dspy(tmp_path, monkeypatch):
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "dspy"))
    module = importorskip("dspy")
    module.configure_cache(disk_cache_dir=str(tmp_path / "dspy"))
    return module


@pytest.fixture
def secure(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", roots := str(tmp_path / "roots.pem"))
    with tls_server(roots) as running:
        yield running


@pytest.fixture(params=["sync", "async"])
def post(request, dspy):
    """Returns the body as far as it came, and the name of the error that ended it."""
    library = import_module("dspy._vendor.lm15.transports")

    def sync(sent, chunks, timeouts):
        with library.StdlibTransport(**timeouts) as transport, transport.stream(sent) as response:
            chunks.extend(response)

    async def on_a_loop(sent, chunks, timeouts):
        async with library.StdlibAsyncTransport(**timeouts) as transport, transport.stream(sent) as response:
            async for chunk in response:
                chunks.append(chunk)

    def send(url, **timeouts):
        headers, chunks = [("content-type", "application/json")], []
        call = library.TransportRequest("POST", url, headers, json.dumps(chat()).encode()), chunks, timeouts
        try:
            sync(*call) if request.param == "sync" else asyncio.run(on_a_loop(*call))
        except library.TransportError as error:
            return b"".join(chunks), type(error).__name__
        return b"".join(chunks), None

    return send


@pytest.mark.parametrize("how", ["sync", "async", "streamed"])
def test_dspy_is_recorded_whatever_its_cache_holds(how, dspy, secure, record, replay):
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


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (sse_reply(delta("a"), DROP), (delta("a"), "ProtocolError")),
        (sse_reply(DROP), (b"", "ReadError")),
        (sse_reply(delta("a"), 30), (delta("a"), "ReadTimeout")),
        (Reply(body=gzip.compress(b"{}"), headers={"content-encoding": "gzip"}), (b"{}", None)),
    ],
    ids=["dropped", "no head", "timeout", "compressed"],
)
def test_a_call_ends_on_replay_as_it_did(post, server, record, replay, reply, outcome):
    server.reply(reply)
    for cassette in (record, replay):
        with cassette():
            assert post(server.chat_url, read_timeout=1) == outcome
    assert len(server.requests) == 1


def test_a_connect_timeout_replays_as_one(post, record, replay):
    with unanswered_url() as url, record():
        assert post(url, connect_timeout=0.2) == (b"", "ConnectTimeout")
    with replay():
        assert post(url) == (b"", "ConnectTimeout")


def test_localhost_can_be_included_by_name(post, server, replay):
    with pytest.raises(CassetteMiss, match="/orders"), replay(include_hosts=["localhost"]):
        post(f"http://localhost:{server.server_port}/orders")
    assert server.requests == []
