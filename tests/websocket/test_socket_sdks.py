"""Real SDKs, real sessions, children and cassetter's files."""

import asyncio
import itertools
import json
import multiprocessing
import os
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
import yaml
from socket_servers import Client, Ended, answer, chat, events, realtime, said, serving
from websockets.asyncio.client import connect

import cuemark
from cuemark.clients.proxy.server import CassetteServer

GEMINI = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"


@pytest.fixture
def tls(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)
    context.num_tickets = 0  # reading a ticket while another thread writes can hang OpenSSL
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@pytest.fixture
def twice(record, replay):
    """Runs `app` live and replayed, and gives the replay's calls."""

    def run(handler, app, expected, *, ssl=None, **options):
        with serving(handler, ssl=ssl) as server, record(**options):
            assert app(server) == expected
        with replay(**options) as cassette:
            assert app(server) == expected
        return cassette.calls

    return run


def test_openai_realtime_sync_over_tls(twice, tls):
    openai = pytest.importorskip("openai")

    def app(server):
        client = openai.OpenAI(api_key="key", base_url=f"https://127.0.0.1:{server.port}/v1")
        with client.realtime.connect(model="gpt-realtime") as connection:
            connection.conversation.item.create(item=json.loads(said("one")[0])["item"])
            connection.response.create()
            stream = itertools.takewhile(lambda event: event.type != "response.done", connection)
            return "".join(getattr(event, "delta", "") for event in stream)

    assert [call.text for call in twice(realtime, app, "you said one ", ssl=tls)] == ["you said one "]


def test_openai_responses_and_their_prompt_cache(twice, path):
    openai = pytest.importorskip("openai")

    def responses(ws, served):
        for event in events(ws, served):
            for one in answer(event["input"], "completed"):
                ws.send(json.dumps(one))

    async def main(server):
        client, ended = openai.AsyncOpenAI(api_key="key", base_url=f"http://127.0.0.1:{server.port}/v1"), []
        async with client.responses.connect() as connection:
            more = {}
            for text in ("one", "two"):
                await connection.response.create(model="m", instructions=f"{text} " * 500, input=text, **more)
                ended.append([await connection.recv() for _ in range(3)][-1])
                more = {"previous_response_id": ended[-1].response.id}
        return [event.type for event in ended]

    calls = twice(responses, lambda server: asyncio.run(main(server)), ["response.completed"] * 2)
    assert [(c.model, c.text, c.usage.input_tokens) for c in calls] == [("m", "one ", 9), ("m", "two ", 9)]
    with pytest.raises(AssertionError, match="instructions"):
        cuemark.load(path).prompt_cache.assert_prefix_stable()


def test_gemini_live(twice, tls):
    genai = pytest.importorskip("google.genai")

    def live(ws, served):
        for event in events(ws, served):
            if "setup" in event:
                ws.send(b'{"setupComplete": {}}')
                continue
            ws.send(b'{"serverContent": {"modelTurn": {"parts": [{"text": "Hello"}]}}}')
            usage = {"promptTokenCount": 5, "responseTokenCount": 2}
            ws.send(json.dumps({"serverContent": {"turnComplete": True}, "usageMetadata": usage}).encode())

    async def main(server):
        client = genai.Client(api_key="key", http_options={"base_url": f"https://127.0.0.1:{server.port}"})
        async with client.aio.live.connect(model="gemini-live") as session:
            await session.send_client_content(turns={"role": "user", "parts": [{"text": "Hi"}]})
            return "".join([message.text or "" async for message in session.receive()])

    [call] = twice(live, lambda server: asyncio.run(main(server)), "Hello", ssl=tls)
    assert (call.model, call.text, call.usage) == ("gemini-live", "Hello", cuemark.Usage(5, 2))


@pytest.mark.parametrize(
    ("name", "texts", "tools"),
    [
        ("google-text_in_audio_out_turn", ["Hello there."], []),
        ("google-tool_call_round", ["", "I have recorded"], ["record_reading"]),
        ("openai-audio_in_server_vad_turn", ["Hello, Marcelo!"], []),
        ("openai-text_in_audio_out_turn", ["Hi there!"], []),
        ("openai-tool_call_round", ["", "It"], ["get_weather"]),
        ("xai-session_resumption_after_drop", ["", ""], []),
    ],
)
def test_a_real_session_replays_message_for_message(name, texts, tools, duplex, twice):
    steps = yaml.safe_load((duplex / f"{name}.yaml").read_text())["interactions"]
    to_serve = iter(steps)

    def server_side(ws, served):
        for step in to_serve:
            if step["kind"] == "close":
                return ws.close(step["code"], step["reason"])
            if step["direction"] == "sent":
                assert json.loads(ws.recv()) == step["data"]
            else:
                ws.send(json.dumps(step["data"]))
        ws.recv()

    async def main(server):
        to_do, got = iter(steps), []
        while len(got) < len(expected):
            async with Client(
                "asyncio", server.url(GEMINI if "google" in name else "/v1/realtime")
            ) as client:
                for step in to_do:
                    if step.get("direction") == "sent":
                        await client.send(json.dumps(step["data"]))
                        continue
                    got.append(await client.recv())
                    if step["kind"] == "close":
                        break
        return got

    expected = [
        Ended(step["code"]) if step["kind"] == "close" else json.dumps(step["data"])
        for step in steps
        if step.get("direction") != "sent"
    ]
    calls = twice(server_side, lambda server: asyncio.run(main(server)), expected)
    assert [call.text[: len(text)] for call, text in zip(calls, texts, strict=True)] == texts
    assert [tool.name for call in calls for tool in call.tool_calls] == tools
    assert all(call.usage.input_tokens for call in calls if name.startswith("openai"))


def in_a_fork(server):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(chat, [server.url(), "one", "two"])


def in_a_child(server):
    url = server.url(host="127.1")  # a spelling that we take for a remote host
    code = f"import json, socket_servers as s; print(json.dumps(s.chat({url!r}, 'one', 'two')))"
    paths = [str(Path(sys.modules["socket_servers"].__file__).parent), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment, timeout=60))


def by_the_proxy(server):
    """`-S` keeps cuemark out of the child, as if it were written in another language."""
    pytest.importorskip("websockets", "15", "needs a client that reads the proxy variables")
    url = server.url().replace("ws:", "wss:")
    code = f"""import sys; sys.path += {sys.path!r}
import json, socket_servers; print(json.dumps(socket_servers.chat({url!r}, 'one', 'two')))"""
    return json.loads(subprocess.check_output([sys.executable, "-IS", "-c", code], timeout=60))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("app", [in_a_fork, in_a_child, by_the_proxy])
def test_a_childs_socket_is_recorded(app, twice, tls):
    calls = twice(realtime, app, ["you said one", "you said two"], ssl=tls if app is by_the_proxy else None)
    assert [call.text for call in calls] == ["you said one ", "you said two "]


def test_a_recording_of_the_cassette_server_is_the_same_as_ones_own(record, replay):
    with serving(realtime) as server, record() as cassette, CassetteServer(cassette) as proxy:
        base = proxy.forward("mine", f"http://127.0.0.1:{server.port}/v1").replace("http", "ws")
        assert chat(f"{base}/realtime?model=gpt-realtime", "one") == ["you said one"]
    with replay() as cassette, CassetteServer(cassette) as proxy:
        base = proxy.forward("mine", f"http://127.0.0.1:{server.port}/v1").replace("http", "ws")
        assert chat(f"{base}/realtime?model=gpt-realtime", "one") == ["you said one"]
    with replay():
        assert chat(server.url(), "one") == ["you said one"]


def test_a_file_of_cassetters_replays_once_imported(command, tmp_path):
    def frame(direction, kind, content):
        body = {"type": "text" if kind == "text" else "binary", "content": content}
        return {"direction": direction, "frame_type": kind, "body": body, "offset_ms": 3}

    frames = [frame("recv", "text", '{"type":"session.created"}')]
    for text in ("one", "two"):
        frames += [frame("send", "text", message) for message in said(text)]
        frames += [frame("recv", "text", json.dumps(event)) for event in answer(text)]
    frames += [frame("send", "binary", "01"), frame("send", "binary", "02"), frame("recv", "binary", "00ff")]
    frames += [frame("recv", "close", "0fa0627965")]
    url = "ws://127.0.0.1:1/v1/realtime?model=m"
    socket = {"uri": url, "headers": {"sec-websocket-protocol": ["p"]}, "frames": frames}
    (tmp_path / "old.yaml").write_text(yaml.safe_dump({"interactions": [], "ws_interactions": [socket]}))
    assert [call.text for call in cuemark.load(tmp_path / "old.yaml").calls] == ["one ", "two ", ""]
    assert command("import", "old.yaml", "--to", "new").status == 0

    async def main():
        client = Client("asyncio", url)
        async with connect(url, subprotocols=["o", "p"]) as client.ws:
            texts = [await client.ask("one"), await client.ask("two")]
            await client.send(b"\1\2")
            return [client.ws.subprotocol, *texts, await client.recv(), await client.recv()]

    with cuemark.use_cassette(tmp_path / "new" / "old.json"):
        assert asyncio.run(main()) == ["p", "one", "two", b"\0\xff", Ended(4000)]
