"""The real SDKs, unchanged: record with a key, then replay with no key and no server."""

import asyncio
import inspect
import io
import json
import time

import anthropic
import boto3
import cohere
import groq
import ollama
import openai
import provider_shapes as shapes
import pytest
from google import genai
from mistralai.client import Mistral
from scripted import Reply, completion, json_reply
from timed import stopwatch

from cuemark import CassetteMiss, ToolCall

SECRET = "dummy-credential-0123456789"
VARIABLES = "OPENAI_API_KEY ANTHROPIC_API_KEY GOOGLE_API_KEY GROQ_API_KEY MISTRAL_API_KEY CO_API_KEY"
VARIABLES = [*VARIABLES.split(), "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
# Some SDKs have no way to close their connections.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Inheritance class AiohttpClientSession",
    "ignore:'asyncio.iscoroutinefunction' is deprecated",
    "ignore::pytest.PytestUnraisableExceptionWarning",
)


def messages(text):
    return [{"role": "user", "content": text}]


def openai_client(url, mode):
    if mode == "sync":
        return openai.OpenAI(base_url=f"{url}/v1")
    return openai.AsyncOpenAI(
        base_url=f"{url}/v1", http_client=openai.DefaultAioHttpClient() if mode == "aiohttp" else None
    )


def openai_chat(url, mode, stream, text, model="m"):
    client = openai_client(url, mode)
    return client, client.chat.completions.create(
        model=model, messages=messages(text), stream=stream, max_tokens=8
    )


def openai_responses(url, mode, stream, text, model="m"):
    client = openai_client(url, mode)
    return client, client.responses.create(model=model, input=text, stream=stream, max_output_tokens=16)


def anthropic_messages(url, mode, stream, text, model="m"):
    client = (anthropic.Anthropic if mode == "sync" else anthropic.AsyncAnthropic)(base_url=url)
    return client, client.messages.create(model=model, max_tokens=8, messages=messages(text), stream=stream)


def gemini(url, mode, stream, text):
    client = genai.Client(http_options={"base_url": url})
    side = client if mode == "sync" else client.aio
    call = side.models.generate_content_stream if stream else side.models.generate_content
    return client, call(model="m", contents=text)


def bedrock(url):
    return boto3.Session().client("bedrock-runtime", endpoint_url=url, region_name="us-east-1")


def converse(url, mode, stream, text):
    client = bedrock(url)
    call = client.converse_stream if stream else client.converse
    answer = call(modelId="m", messages=[{"role": "user", "content": [{"text": text}]}])
    return client, iter(answer["stream"]) if stream else answer["output"]


def invoke(url, mode, stream, text):
    client = bedrock(url)
    call = client.invoke_model_with_response_stream if stream else client.invoke_model
    body = call(modelId="m", body=json.dumps({"messages": messages(text)}))["body"]
    return client, iter(body) if stream else body.read()


def mistral(url, mode, stream, text):
    client = Mistral(server_url=url)
    call = getattr(client.chat, ("stream" if stream else "complete") + ("" if mode == "sync" else "_async"))
    return client, call(model="m", messages=messages(text))


def groq_chat(url, mode, stream, text):
    client = (groq.Groq if mode == "sync" else groq.AsyncGroq)(base_url=url)
    return client, client.chat.completions.create(model="m", messages=messages(text), stream=stream)


def cohere_chat(url, mode, stream, text):
    client = (cohere.ClientV2 if mode == "sync" else cohere.AsyncClientV2)(base_url=url)
    return client, (client.chat_stream if stream else client.chat)(model="m", messages=messages(text))


def ollama_chat(url, mode, stream, text):
    client = (ollama.Client if mode == "sync" else ollama.AsyncClient)(host=url)
    return client, client.chat("m", messages(text), stream=stream)


def run(call, url, mode, stream, text="Hi", **more):
    """What the SDK returned, as text that can be compared."""

    def shown(item):
        return repr(
            item.model_dump(exclude={"sdk_http_response"}, warnings=False)
            if hasattr(item, "model_dump")
            else item
        )

    async def on_loop():
        client, answer = call(url, mode, stream, text, **more)
        try:
            answer = await answer if inspect.isawaitable(answer) else answer
            return [shown(item) async for item in answer] if stream else [shown(answer)]
        finally:
            if isinstance(client, genai.Client):
                await client.aio.aclose()
            elif hasattr(client, "__aexit__"):
                await client.__aexit__(None, None, None)

    if mode != "sync":
        return asyncio.run(on_loop())
    _client, answer = call(url, mode, stream, text, **more)
    return list(map(shown, answer if stream else [answer]))


SDKS = [
    (openai_chat, shapes.openai_chat, "sync async aiohttp"),
    (openai_responses, shapes.openai_responses, "sync async aiohttp"),
    (anthropic_messages, shapes.anthropic, "sync async"),
    (gemini, shapes.gemini, "sync async"),
    (converse, shapes.converse, "sync"),
    (invoke, shapes.invoke, "sync"),
    (mistral, shapes.openai_chat, "sync async"),
    (groq_chat, shapes.openai_chat, "sync async"),
    (cohere_chat, shapes.cohere, "sync async"),
    (ollama_chat, shapes.ollama, "sync async"),
]
each_sdk = pytest.mark.parametrize(
    ("call", "shape", "mode"),
    [
        pytest.param(call, shape, mode, id=f"{call.__name__}-{mode}")
        for call, shape, modes in SDKS
        for mode in modes.split()
    ],
)
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def with_keys(record):
    """Records with credentials set, and takes them away afterwards."""

    def recording(work, **options):
        with pytest.MonkeyPatch.context() as patch:
            for name in VARIABLES:
                patch.setenv(name, SECRET)
            with record(**options):
                return work()

    return recording


@each_sdk
@plain_and_streamed
def test_an_sdk_returns_the_same_on_replay(server, with_keys, replay, path, call, shape, mode, stream):
    server.reply(shape(stream))
    live = with_keys(lambda: run(call, server.url, mode, stream))
    server.stop()
    with replay() as cassette:
        assert run(call, server.url, mode, stream) == live
    assert "Hel" in "".join(live)
    assert SECRET not in path.read_text()
    [made] = cassette.calls
    assert (made.model, made.text, made.ending, made.key.startswith("stream:")) == (
        "m",
        "Hello",
        "complete",
        stream,
    )
    assert (made.usage.input_tokens, made.usage.output_tokens) == (5, 2)
    assert made.tool_calls == [ToolCall("get_time", {"city": "Oslo"}, made.tool_calls[0].id)]


@each_sdk
def test_a_miss_passes_through_an_sdk_unwrapped_and_unretried(monkeypatch, server, replay, call, shape, mode):
    for name in VARIABLES:
        monkeypatch.setenv(name, SECRET)
    with pytest.raises(CassetteMiss, match="No recording matches"), replay() as cassette:
        run(call, server.url, mode, False)
    assert (len(cassette.misses), server.requests) == (1, [])


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (openai_chat, shapes.openai_chat),
        (anthropic_messages, shapes.anthropic),
        (converse, shapes.converse),
    ],
)
def test_a_retry_that_fixed_a_429_is_not_replayed(server, with_keys, replay, monkeypatch, call, shape):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    server.reply(
        json_reply({"message": "slow down"}, 429, {"x-amzn-errortype": "ThrottlingException"}), shape(False)
    )
    live = with_keys(lambda: run(call, server.url, "sync", False))
    assert len(server.requests) == 2
    waits.clear()
    with replay() as cassette:
        assert run(call, server.url, "sync", False) == live
    assert ([made.status for made in cassette.calls], waits) == ([200], [])


def test_a_retry_that_an_sdk_does_not_announce_is_replayed_without_its_wait(server, with_keys, replay):
    server.reply(json_reply({}, 429, {"retry-after": "1"}), shapes.cohere(False))
    live = with_keys(lambda: run(cohere_chat, server.url, "sync", False))
    with stopwatch() as watch, replay() as cassette:
        start = time.monotonic()
        assert run(cohere_chat, server.url, "sync", False) == live
        seen = time.monotonic() - start
    assert [made.status for made in cassette.calls] == [429, 200]
    assert seen - watch.seconds > 0.5  # the app's clock passed a wait that took no real time


def test_an_error_that_the_app_saw_is_replayed_before_the_success(server, with_keys, replay):
    def work():
        with openai.OpenAI(base_url=f"{server.url}/v1", max_retries=0) as client:
            with pytest.raises(openai.RateLimitError):
                client.chat.completions.create(model="m", messages=messages("Hi"))
            return (
                client.chat.completions.create(model="m", messages=messages("Hi")).choices[0].message.content
            )

    server.reply(json_reply({}, 429), json_reply(completion("now")))
    assert with_keys(work) == "now"
    with replay():
        assert work() == "now"


def test_so_is_one_from_an_sdk_that_does_not_number_its_attempts(server, with_keys, replay):
    def work():
        with pytest.raises(genai.errors.ServerError):
            run(gemini, server.url, "sync", False)
        return run(gemini, server.url, "sync", False)

    server.reply(json_reply({"error": {"message": "busy"}}, 503), shapes.gemini(False))
    live = with_keys(work)
    with replay():
        assert work() == live


def test_uploads_embeddings_and_audio(server, with_keys, replay, path):
    def work(content=b"\x00\xff first"):
        with openai.OpenAI(base_url=f"{server.url}/v1") as client:
            return (
                client.files.create(file=("data.bin", io.BytesIO(content)), purpose="batch").id,
                client.embeddings.create(model="e", input="Hi").data[0].embedding,
                client.audio.speech.create(model="t", voice="alloy", input="Hi").content,
            )

    server.reply(
        json_reply({"id": "file-1"}),
        json_reply({"data": [{"embedding": [0.25, -1e-07]}], "usage": {"prompt_tokens": 1}}),
        Reply([b"ID3\xff", 0.02, b"\xfb\x90"], headers={"content-type": "audio/mpeg"}),
    )
    live = with_keys(work)
    assert b"\x00\xff first" in server.requests[0].body
    with replay() as cassette:
        assert work() == live == ("file-1", [0.25, -1e-07], b"ID3\xff\xfb\x90")
    assert (cassette.calls[1].usage.input_tokens, len(cassette.calls[2].frames)) == (1, 2)
    with pytest.raises(CassetteMiss, match=r"differs at file\.content\.sha256"), replay():
        work(b"\x00\xff other")


def test_an_sdks_call_that_names_a_model_is_captured_at_any_path(server, replay):
    with pytest.raises(CassetteMiss), replay():
        ollama.Client(host=server.url).show("m")
    assert server.requests == []


def test_a_bedrock_stream_is_readable_in_the_file(server, with_keys, path):
    server.reply(shapes.invoke(True))
    with_keys(lambda: run(invoke, server.url, "sync", True))
    assert "text_delta" in path.read_text()


def test_vertex_looks_for_no_credentials_and_its_project_stays_out(server, record, replay, path):
    from google.oauth2.credentials import Credentials

    def work(**given):
        with genai.Client(
            vertexai=True, location="us-central1", http_options={"base_url": server.url}, **given
        ) as client:
            return (
                client.models.generate_content(model="m", contents="Hi").candidates[0].content.parts[0].text
            )

    server.reply(shapes.gemini(False))
    with record():
        work(project="secret-project-7", credentials=Credentials(SECRET))
    assert "secret-project-7" in server.requests[0].path
    assert "secret-project-7" not in path.read_text()
    with replay():
        assert work(project="another") == "Hello"


@pytest.mark.parametrize("call", [openai_chat, openai_responses, anthropic_messages])
@pytest.mark.parametrize("mode", ["sync", "async"])
@plain_and_streamed
def test_a_real_server_records_and_replays(local_provider, with_keys, replay, call, mode, stream):
    live = with_keys(lambda: run(call, local_provider, mode, stream, "Name a colour.", model="smollm2"))
    with replay() as cassette:
        assert run(call, "http://127.0.0.1:9", mode, stream, "Name a colour.", model="smollm2") == live
    assert cassette.calls[0].text
    assert cassette.calls[0].ending == "complete"
