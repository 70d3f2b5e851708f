"""`cassette.embed` through each real SDK."""

import json
import math
import os
import struct
import subprocess
import sys
from base64 import b64decode
from importlib.util import find_spec
from pathlib import Path

import boto3
import cohere
import httpx2
import ollama
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials
from mistralai.client import Mistral
from scripted import json_reply

import cuemark
from cuemark import CassetteError, CassetteMiss, faults

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

TEXTS = ["When are refunds paid?", "Refunds are paid in five days.", "Parcels leave each morning."]
SMALL = "text-embedding-3-small"
PINNED = [0.2672612419124244, 0.0, -0.8017837257372732, 0.5345224838248488]


def dot(one, other):
    return sum(a * b for a, b in zip(one, other, strict=True))


def given(**fields):
    return {name: value for name, value in fields.items() if value}


def by_openai(size=None, texts=TEXTS, model=SMALL, client=None):
    answer = (client or openai.OpenAI()).embeddings.create(model=model, input=texts, **given(dimensions=size))
    return [item.embedding for item in answer.data]


def by_strict_openai(size):
    embeddings = openai.OpenAI(_strict_response_validation=True).embeddings
    answer = embeddings.create(
        model="text-embedding-3-large", input=TEXTS, encoding_format="float", **given(dimensions=size)
    )
    return [item.embedding for item in answer.data]


def by_azure(size):
    client = openai.AzureOpenAI(azure_endpoint="https://shop.openai.azure.com", api_version="2024-10-21")
    return by_openai(size, model="search", client=client)


def by_mistral(size, **more):
    answer = Mistral().embeddings.create(
        model="mistral-embed", inputs=TEXTS, **given(output_dimension=size), **more
    )
    return [item.embedding for item in answer.data]


def by_google(size, model="gemini-embedding-001", groups=(TEXTS,), **settings):
    config = {"output_dimensionality": size}
    with genai.Client(**settings) as client:
        answers = [client.models.embed_content(model=model, contents=one, config=config) for one in groups]
    return [item.values for answer in answers for item in answer.embeddings]


def by_vertex(size, model="text-embedding-005", groups=(TEXTS,)):
    login = {"project": "shop", "location": "us-central1", "credentials": Credentials("dummy")}
    return by_google(size, model, groups, vertexai=True, **login)


def by_vertex_singly(size):
    return by_vertex(size, "gemini-embedding-2", TEXTS)


def invoke(model, **body):
    client = boto3.client("bedrock-runtime", region_name="us-east-1")
    return json.load(client.invoke_model(modelId=model, body=json.dumps(given(**body)))["body"])


def by_titan(size):
    return [invoke("amazon.titan-embed-text-v2:0", inputText=t, dimensions=size)["embedding"] for t in TEXTS]


def by_nova(size):
    asked = (given(text={"value": text}, embeddingDimension=size) for text in TEXTS)
    answers = (invoke("amazon.nova-2-multimodal-embeddings-v1:0", singleEmbeddingParams=one) for one in asked)
    return [answer["embeddings"][0]["embedding"] for answer in answers]


def by_cohere_on_bedrock(size):
    return invoke("cohere.embed-v4:0", texts=TEXTS, output_dimension=size)["embeddings"]


def by_cohere_1(size):
    return cohere.Client().embed(model="embed-english-light-v3.0", texts=TEXTS).embeddings


def cohere_2(**more):
    client = cohere.ClientV2()
    return client.embed(model="embed-v4.0", texts=TEXTS, input_type="search_query", **more).embeddings


def by_cohere_2(size):
    return cohere_2(**given(output_dimension=size)).float_


def by_ollama(size):
    return ollama.Client("http://127.0.0.1:9").embed("all-minilm", TEXTS, dimensions=size).embeddings


def by_older_ollama(size):
    client = ollama.Client("http://127.0.0.1:9")
    return [client.embeddings("nomic-embed-text", text).embedding for text in TEXTS]


SIZES = {
    by_openai: 1536,
    by_strict_openai: 3072,
    by_azure: 1536,
    by_mistral: 1024,
    by_google: 3072,
    by_vertex: 768,
    by_vertex_singly: 3072,
    by_titan: 1024,
    by_nova: 3072,
    by_cohere_on_bedrock: 1536,
    by_cohere_1: 384,
    by_cohere_2: 1536,
    by_ollama: 384,
    by_older_ollama: 768,
}


@pytest.mark.parametrize("embed", SIZES)
def test_each_api_gets_vectors_of_the_size_that_it_asks_for(cassette, embed):
    cassette.embed()
    question, near, far = embed(None)
    assert len(question) == SIZES[embed]
    assert math.hypot(*question) == pytest.approx(1)
    assert dot(question, near) > 0.5 > 0.2 > dot(question, far)
    assert {call.scripted for call in cassette.calls} == {True}
    assert sum(call.usage.input_tokens for call in cassette.calls) == 21
    cassette.assert_budget(input_tokens=21, output_tokens=0)
    with pytest.raises(AssertionError, match="input_tokens is 21"):
        cassette.assert_budget(input_tokens=20)
    if embed not in (by_cohere_1, by_older_ollama):  # they cannot ask
        assert embed(256)[0] == pytest.approx(by_openai(256)[0])


def test_integer_types_and_base64_hold_the_same_vector(cassette):
    vector = [0.5, -0.5, 0.125, 0, 0, 0, 0, 0.25]
    cassette.embed(lambda text: vector)
    wanted = {
        "int8": [127, -127, 32, 0, 0, 0, 0, 64],
        "uint8": [255, 1, 160, 128, 128, 128, 128, 192],
        "ubinary": [0b10100001],
        "binary": [0b10100001 - 128],
    }
    found = cohere_2(embedding_types=[*wanted, "base64"])
    assert found.float_ is None
    assert list(struct.unpack("<8f", b64decode(found.base64[0]))) == by_openai()[0] == vector
    assert cassette.calls[-1].request.json["encoding_format"] == "base64"
    for kind, numbers in wanted.items():
        assert getattr(found, kind)[0] == by_mistral(None, output_dtype=kind)[0] == numbers
    older = cohere.Client().embed(model="embed-english-v3.0", texts=TEXTS, embedding_types=["int8"])
    assert older.embeddings.int8 == [wanted["int8"]] * 3
    titan = invoke("amazon.titan-embed-text-v2:0", inputText="Hi", embeddingTypes=["binary"])
    assert titan == {"embeddingsByType": {"binary": [1, 0, 1, 0, 0, 0, 0, 1]}, "inputTextTokenCount": 1}


def test_langchains_tokens_are_read_back_as_text(cassette, monkeypatch):
    if not (litellm := find_spec("litellm")):
        pytest.skip("LiteLLM has the copy of the tokenizer that this test uses")
    monkeypatch.setenv(
        "TIKTOKEN_CACHE_DIR", str(Path(litellm.origin).parent / "litellm_core_utils/tokenizers")
    )
    from langchain_core.vectorstores import InMemoryVectorStore
    from langchain_openai import OpenAIEmbeddings

    cassette.embed()
    embeddings = OpenAIEmbeddings(model=SMALL)
    store = InMemoryVectorStore.from_texts(TEXTS[:0:-1], embeddings)
    assert isinstance(cassette.calls[0].request.json["input"][0][0], int)
    assert store.similarity_search("refunds", k=1)[0].page_content == TEXTS[1]
    assert embeddings.embed_query(TEXTS[0]) == pytest.approx(by_openai()[0])
    cassette.embed(lambda text: [TEXTS.index(text), 1])
    assert embeddings.embed_documents(TEXTS) == [[0, 1], [1, 1], [2, 1]]


def test_tokens_of_another_tokenizer_count_as_words(cassette):
    cassette.embed()
    a, b, c, d = range(900_000, 900_004)
    one, near, far = by_openai(texts=[[a, b], [a, c], [d]])
    assert dot(one, near) > 0.3 > dot(one, far)
    assert by_openai(texts=[a, b]) == [one]


def test_vectors_are_the_same_in_another_process(cassette, tmp_path):
    code = """if True:
        import cuemark, httpx2, sys
        with cuemark.use_cassette("none.json") as cassette:
            cassette.embed()
            body = {"model": "m", "input": "Refunds are paid", "dimensions": 4}
            print(httpx2.post("http://127.0.0.1:9/v1/embeddings", json=body).json()["data"][0]["embedding"])
        assert "numpy" not in sys.modules
    """
    environment = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    cassette.embed()
    assert json.loads(printed) == PINNED
    assert by_openai(4, "paid ARE refunds!")[0] == pytest.approx(PINNED)


@pytest.mark.parametrize("text", ["", "?!", "返金"])
@pytest.mark.parametrize("size", [1, 2, 64])
def test_any_text_has_length_1(cassette, text, size):
    cassette.embed()
    assert math.hypot(*by_openai(size, [text])[0]) == pytest.approx(1)


@pytest.mark.parametrize("mode", ["none", "missing", "all"])
def test_it_is_never_sent_or_stored_and_faults_apply(path, server, mode):
    with cuemark.use_cassette(path, record=mode) as cassette:
        cassette.embed()
        cassette.inject(faults.rate_limit())
        client = openai.OpenAI(base_url=f"{server.url}/v1", max_retries=0)
        with pytest.raises(openai.RateLimitError):
            by_openai(client=client)
        assert len(by_openai(client=client)) == 3
    assert (server.requests, path.exists()) == ([], False)


def test_another_services_path_is_left_alone(record, server):
    server.reply(json_reply({"html": "<iframe>"}))
    with record() as cassette:
        cassette.embed()
        assert httpx2.post(f"{server.url}/v1/embed", json={"images": ["a"]}).json() == {"html": "<iframe>"}


@pytest.mark.parametrize(
    ("function", "asked", "message"),
    [
        (lambda text: [1, 0], {"size": 3}, "returned 2 numbers, and the request asks for 3"),
        (lambda text: "10", {}, "returned '10', not a list of numbers"),
        (lambda text: [math.nan, 1], {}, "not a list of numbers"),
        (lambda text: {}[text], {}, r"(?s)raised:.*KeyError"),
        (lambda text: [1], {"texts": [900_000]}, "check_embedding_ctx_length"),
        (None, {"size": -1}, "size -1"),
    ],
)
def test_what_cannot_be_answered_fails_the_test(cassette, function, asked, message):
    cassette.embed(function)
    with pytest.raises(CassetteMiss, match=message):
        by_openai(**asked)
    cassette.misses.clear()


def test_misuse_is_named(replay):
    with replay() as cassette:
        with pytest.raises(TypeError, match="plain function"):
            cassette.embed([1, 0])
        cassette.reply("Hi")
        with pytest.raises(CassetteMiss, match=r"call cassette\.embed\(\)"):
            by_openai()
        openai.OpenAI().responses.create(model="gpt-5", input="Hi")
        cassette.misses.clear()
    with pytest.raises(CassetteError, match="not in use"):
        cassette.embed()
