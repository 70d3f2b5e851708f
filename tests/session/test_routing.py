"""Which calls go to a model, and for which replay may make up an answer."""

import json

import httpx2
import pytest
from scripted import json_reply

from cuemark import CassetteMiss, Request
from cuemark.llm.endpoints import resolve
from cuemark.llm.llm_calls import is_llm_call
from cuemark.matching.config import options
from cuemark.session.routes import routing

PROTOBUF = {"content-type": "application/x-protobuf"}
MESSAGES = [{"role": "user", "content": "Hi"}]


def request(line, body=b"", headers=None):
    method, url = line.split()
    return Request(method, url, headers or {}, body if isinstance(body, bytes) else json.dumps(body).encode())


def role(*parts):
    sent = request(*parts)
    return routing.role(sent, resolve(sent.url), options.DEFAULTS)


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/completion", {"prompt": "Hi"}),
        ("/llama/completion", {"prompt": "Hi", "temperature": 0, "mirostat": 2}),
        ("/infill", {"input_prefix": "def ", "input_suffix": ":"}),
        ("/embedding", {"content": "Hi"}),
        ("/tokenize", {"content": "Hi", "with_pieces": True}),
        ("/apply-template", {"messages": MESSAGES}),
        ("/v1/rerank", {"query": "a", "documents": ["b"]}),
        ("/", {"inputs": "Hi", "parameters": {}, "stream": True}),
        ("/generate_stream", {"inputs": "Hi"}),
        ("/embed_sparse", {"inputs": ["Hi"]}),
        ("/predict", {"inputs": "Hi", "raw_scores": False}),
        ("/rerank", {"query": "a", "texts": ["b"]}),
        ("/generate", {"text": "Hi"}),
        ("/encode", {"model": "m", "text": "Hi"}),
        ("/pooling", {"model": "m", "input": "Hi"}),
        ("/score", {"text_1": "a", "text_2": "b"}),
        ("/behind/a/proxy", {"text": "Hi", "sampling_params": {}}),
        ("/behind/a/proxy", {"inputs": "Hi", "parameters": {"max_new_tokens": 2}}),
    ],
)
def test_a_local_model_server_is_captured_at_its_own_paths(target, body):
    assert role(f"POST http://localhost:8080{target}", body) == "capture"


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("/generate", {"report": "sales"}),
        ("/generate", {"prompt": "Hi"}),
        ("/generate", {"text": "Hi", "user_id": 7}),
        ("/completion", {"prefix": "Osl"}),
        ("/embed", {"url": "https://video.example/1"}),
        ("/predict", {"features": [1, 2]}),
        ("/tokenize", {"card": "4242"}),
        ("/chat", {"model": "m", "messages": MESSAGES}),
        ("/collections/notes/points/search", {"vector": [0.1], "limit": 3}),
        ("/notes/_doc", {"text": "Hi", "prompt": "Hi"}),
        ("/", {"jsonrpc": "2.0", "method": "ping"}),
    ],
)
def test_a_database_or_an_app_on_loopback_passes(target, body):
    assert role(f"POST http://localhost:8080{target}", body) == "pass"


@pytest.mark.parametrize(
    ("target", "body", "agent", "expected"),
    [
        ("/embed", {"inputs": "Hi"}, "", True),
        ("/generate", {"text": "Hi", "sampling_params": {}}, "", True),
        ("/team/ask", {"model": "m", "messages": MESSAGES}, "", True),
        ("/anything", {}, "AsyncAzureOpenAI/Python 3.77", True),
        ("/generate", {"text": "a QR code"}, "", False),
        ("/cars", {"model": "T"}, "", False),
        ("/caches", {}, "coherence-client/2", False),
    ],
)
def test_a_remote_host_needs_more_than_a_common_word(target, body, agent, expected):
    sent = request(f"POST https://service.example{target}", body, {"user-agent": agent})
    assert is_llm_call(sent, resolve(sent.url), sent.json) is expected


def test_a_streamed_body_does_not_hide_a_model_call(server, replay):
    with pytest.raises(CassetteMiss), replay():
        httpx2.post(f"{server.url}/completion", content=iter([b'{"prompt":', b'"Hi"}']))
    assert server.requests == []


def test_llama_cpp_replays_at_its_own_paths(local_provider, record, replay):
    asks = [
        ("/completion", {"prompt": "Once", "n_predict": 3}),
        ("/completion", {"prompt": "Once", "n_predict": 3, "stream": True}),
        ("/tokenize", {"content": "Once"}),
        ("/detokenize", {"tokens": [500, 501]}),
        ("/apply-template", {"messages": MESSAGES}),
    ]
    answers = []
    # llama.cpp offers to keep a connection alive, and then closes it after a stream.
    limits = httpx2.Limits(max_keepalive_connections=0)
    for cassette in (record, replay):
        with cassette() as used, httpx2.Client(base_url=local_provider, timeout=120, limits=limits) as client:
            answers.append([client.post(path, json=body).raise_for_status().content for path, body in asks])
    assert answers[0] == answers[1]
    assert [call.replayed for call in used.calls] == [True] * len(asks)


@pytest.mark.parametrize(
    ("line", "body", "headers", "expected"),
    [
        ("POST https://otel.example/v1/traces", b"\n\x00", PROTOBUF, "tracing"),
        ("POST https://otel.example/v1/logs", {"resourceLogs": []}, {}, "tracing"),
        ("POST https://gateway.example/v1/traces/ingest", {}, {"openai-beta": "traces=v1"}, "tracing"),
        ("POST https://shop.example/v1/logs", {"level": "error"}, {}, "capture"),
        ("POST https://shop.example/v1/traces/ingest", {"parcel": 1}, {}, "capture"),
        ("POST https://shop.example/orders", b"\n\x00", PROTOBUF, "capture"),
        ("GET https://api.smith.langchain.com/info", b"", {}, "tracing"),
        ("PATCH https://eu.api.smith.langchain.com/runs/1", {}, {}, "tracing"),
        ("POST https://o1.ingest.sentry.io/api/1/envelope/", b"", {}, "tracing"),
        ("POST https://llmobs-intake.datadoghq.com/api/v2/llmobs", {}, {}, "tracing"),
        ("GET https://api.smith.langchain.com/commits/me/prompt/latest", b"", {}, "capture"),
        ("GET https://api.smith.langchain.com/runs/1", b"", {}, "capture"),
        ("POST https://api.smith.langchain.com/runs/query", {}, {}, "capture"),
        ("GET https://cloud.langfuse.com/api/public/v2/prompts/greeting", b"", {}, "capture"),
        ("POST https://us.i.posthog.com/flags/", {}, {}, "capture"),
        ("POST https://id.example/t", b"grant_type=refresh_token&refresh_token=a", {}, "token"),
        ("POST https://id.example/t", {"code": "a", "grant_type": "authorization_code"}, {}, "token"),
        (
            "POST https://id.example/t",
            b"grant_type=client_credentials",
            {"authorization": "Basic YTpi"},
            "token",
        ),
        ("POST https://id.example/t", b"grant_type=client_credentials", {}, "capture"),
        ("POST https://id.example/t", b"grant_type=password&username=a", {}, "capture"),
        ("POST https://funds.example/apply", b"grant_type=travel&code=7", {}, "capture"),
        ("POST https://funds.example/apply", {"grant_type": ["password"]}, {}, "capture"),
        ("GET https://oauth2.googleapis.com/tokeninfo", b"", {}, "capture"),
    ],
)
def test_an_answer_is_made_up_only_for_a_known_upload_or_a_whole_protocol(line, body, headers, expected):
    assert role(line, body, headers) == expected


def test_a_prompt_from_a_tracing_host_replays_and_otlp_gets_an_empty_message(server, record, replay):
    server.reply(json_reply({"prompt": "Be brief."}))
    with httpx2.Client(proxy=server.url, base_url="http://cloud.langfuse.com/api/public") as client:
        for cassette in (record, replay):
            with cassette():
                assert client.get("/v2/prompts/style").json() == {"prompt": "Be brief."}
        with replay():
            accepted = client.post("/otel/v1/traces", content=b"\n\x00", headers=PROTOBUF)
    assert (accepted.status_code, accepted.content, len(server.requests)) == (200, b"", 1)
