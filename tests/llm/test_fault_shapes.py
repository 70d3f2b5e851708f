"""Each provider's real SDK must take an injected fault for the provider's own."""

import asyncio
import json
import time

import anthropic
import botocore.exceptions
import cohere
import groq
import httpx2
import ollama
import openai
import provider_shapes as shapes
import pytest
import test_sdks as sdks
from google.genai import errors as google
from mistralai.client import errors as mistral
from scripted import Reply
from timed import stopwatch

from cuemark import faults

pytestmark = sdks.pytestmark
HOSTED = {sdks.mistral: "mistral", sdks.groq_chat: "groq"}


@pytest.fixture(autouse=True)
def _keys(monkeypatch):
    for name in sdks.VARIABLES:
        monkeypatch.setenv(name, sdks.SECRET)


@pytest.fixture
def use(server, record):
    """A cassette in which the server goes by the name of the SDK's provider."""
    return lambda call: record(providers={server.url: HOSTED[call]} if call in HOSTED else {})


def aws_code(error):
    return error.response["Error"]["Code"]


def openai_reading(error):
    return type(error), error.code


OPENAI = [
    (openai.RateLimitError, "rate_limit_exceeded"),
    (openai.InternalServerError, "server_is_overloaded"),
    (openai.InternalServerError, None),
]
AWS = ["ThrottlingException", "ServiceUnavailableException", "InternalServerException"]
# How to read an SDK's error, and what that gives for a rate limit, an overload and a 500.
REFUSALS = {
    sdks.openai_chat: (openai_reading, OPENAI),
    sdks.openai_responses: (openai_reading, OPENAI),
    sdks.anthropic_messages: (
        lambda error: (type(error), error.body["error"]["type"]),
        [
            (anthropic.RateLimitError, "rate_limit_error"),
            (anthropic.OverloadedError, "overloaded_error"),
            (anthropic.InternalServerError, "api_error"),
        ],
    ),
    sdks.gemini: (
        lambda error: (type(error), error.status),
        [
            (google.ClientError, "RESOURCE_EXHAUSTED"),
            (google.ServerError, "UNAVAILABLE"),
            (google.ServerError, "INTERNAL"),
        ],
    ),
    sdks.converse: (lambda error: type(error).__name__, AWS),
    sdks.invoke: (aws_code, AWS),
    sdks.mistral: (
        lambda error: (
            isinstance(error, mistral.MistralError),
            error.status_code,
            json.loads(error.body)["object"],
        ),
        [(True, status, "error") for status in (429, 503, 500)],
    ),
    sdks.groq_chat: (type, [groq.RateLimitError, groq.InternalServerError, groq.InternalServerError]),
    sdks.cohere_chat: (
        type,
        [cohere.TooManyRequestsError, cohere.ServiceUnavailableError, cohere.InternalServerError],
    ),
    sdks.ollama_chat: (
        lambda error: (type(error), error.status_code, error.error),
        [(ollama.ResponseError, status, "try later") for status in (429, 503, 500)],
    ),
}
RETRYING = {
    sdks.openai_chat,
    sdks.openai_responses,
    sdks.anthropic_messages,
    sdks.groq_chat,
    sdks.converse,
    sdks.invoke,
    sdks.cohere_chat,
}


BAD_REQUESTS = {
    sdks.openai_chat: (openai.BadRequestError, None),
    sdks.openai_responses: (openai.BadRequestError, None),
    sdks.anthropic_messages: (anthropic.BadRequestError, "invalid_request_error"),
    sdks.gemini: (google.ClientError, "INVALID_ARGUMENT"),
    sdks.converse: "ValidationException",
    sdks.invoke: "ValidationException",
    sdks.mistral: (True, 400, "error"),
    sdks.groq_chat: groq.BadRequestError,
    sdks.cohere_chat: cohere.BadRequestError,
    sdks.ollama_chat: (ollama.ResponseError, 400, "not so"),
}


@pytest.mark.parametrize("call", BAD_REQUESTS)
def test_a_bad_request_is_the_sdks_own_error(server, use, call):
    with use(call) as cassette, pytest.raises(Exception, match="not so") as raised:
        cassette.inject(faults.bad_request("not so"))
        sdks.run(call, server.url, "sync", False)
    assert REFUSALS[call][0](raised.value) == BAD_REQUESTS[call]


def test_a_bad_request_takes_a_status_and_a_code(server, record):
    with record() as cassette, pytest.raises(openai.NotFoundError) as raised:
        cassette.inject(faults.bad_request("No such model", status=404, code="model_not_found"))
        sdks.run(sdks.openai_chat, server.url, "sync", False)
    assert raised.value.code == "model_not_found"
    with pytest.raises(ValueError, match="`status` must be from 400 to 499, not 500"):
        faults.bad_request("No", status=500)


@sdks.each_sdk
def test_a_refusal_is_the_sdks_own_error(server, use, call, shape, mode):
    read, expected = REFUSALS[call]
    for make, wanted in zip(
        [faults.rate_limit, faults.overloaded, faults.server_error], expected, strict=True
    ):
        with use(call) as cassette, pytest.raises(Exception, match="try later") as raised:
            cassette.inject(make(times=None, message="try later"))
            sdks.run(call, server.url, mode, False)
        assert read(raised.value) == wanted
    assert server.requests == []


@pytest.mark.parametrize(
    ("call", "shape", "mode"),
    [
        pytest.param(call, shape, mode, id=f"{call.__name__}-{mode}")
        for call, shape, modes in sdks.SDKS
        for mode in modes.split()
        if call in RETRYING
    ],
)
def test_an_sdk_retries_in_no_real_time(server, use, call, shape, mode):
    server.reply(shape(False))
    with use(call):
        good = sdks.run(call, server.url, mode, False)
    with stopwatch() as watch, use(call) as cassette:
        cassette.inject(faults.rate_limit(retry_after=20))
        cassette.inject(faults.server_error())
        start = time.monotonic()
        assert sdks.run(call, server.url, mode, False) == good
        waited = time.monotonic() - start
    assert [made.status for made in cassette.calls] == [429, 500, 200]
    assert (waited > 20 and watch.seconds < 10) or call in (
        sdks.converse,
        sdks.invoke,
    )  # it ignores the header


def test_botocore_backs_off_in_no_real_time(server, use, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "9")
    monkeypatch.setenv("AWS_RETRY_MODE", "legacy")
    server.reply(shapes.converse(False))
    with stopwatch() as watch, use(sdks.converse) as cassette:
        cassette.inject(faults.rate_limit(times=8))
        start = time.monotonic()
        assert "Hello" in sdks.run(sdks.converse, server.url, "sync", False)[0]
        waited = time.monotonic() - start
    assert watch.seconds < waited / 2


RAISED_IN_STREAM = {
    sdks.openai_chat: openai.APIError,
    sdks.openai_responses: openai.APIError,
    sdks.anthropic_messages: anthropic.APIStatusError,
    sdks.gemini: google.ServerError,
    sdks.converse: botocore.exceptions.EventStreamError,
    sdks.invoke: botocore.exceptions.EventStreamError,
    sdks.groq_chat: groq.APIError,
    sdks.ollama_chat: ollama.ResponseError,
}
YIELDED_IN_STREAM = {
    sdks.mistral: ["'finish_reason': 'error'"],
    sdks.cohere_chat: ["'type': 'message-end'", "'finish_reason': 'ERROR'", "try later"],
}


@sdks.each_sdk
def test_an_error_event_is_what_the_sdk_expects(server, use, call, shape, mode):
    server.reply(shape(True))
    with use(call) as cassette:
        cassette.inject(faults.stream_error(1, trouble="overloaded", message="try later"))
        if call in RAISED_IN_STREAM:
            with pytest.raises(RAISED_IN_STREAM[call], match="try later"):
                sdks.run(call, server.url, mode, True)
        else:
            _, last = sdks.run(call, server.url, mode, True)
            assert all(part in last for part in YIELDED_IN_STREAM[call]), last
        assert "Hel" in "".join(sdks.run(call, server.url, mode, True))


@sdks.each_sdk
def test_a_truncated_stream_raises_nothing_and_a_recut_one_is_the_same(server, use, call, shape, mode):
    server.reply(shape(True))
    with use(call) as cassette:
        cassette.inject(faults.truncate())
        cassette.inject(faults.rechunk(1, 5))
        cut, recut, whole = (sdks.run(call, server.url, mode, True) for _ in range(3))
    assert recut == whole
    assert 1 <= len(whole) - len(cut) <= 2
    assert cut == whole[: len(cut)]


def test_openrouter_puts_its_error_in_a_chunk(server, record):
    server.reply(shapes.openai_chat(True))
    with record(providers={server.url: "openrouter"}) as cassette, pytest.raises(openai.APIError) as raised:
        cassette.inject(faults.stream_error(trouble="rate_limit"))
        sdks.run(sdks.openai_chat, server.url, "sync", True)
    assert raised.value.body["code"] == 429
    assert cassette.calls[0].events[-1]["choices"][0]["finish_reason"] == "error"


@pytest.mark.parametrize("after", [0, 1])
def test_a_gemini_array_stays_json(after, send, server, record):
    server.reply(
        Reply(
            [b'[{"candidates":[]}', b',\r\n{"candidates":[]}', b"]"],
            headers={"content-type": "application/json"},
        )
    )
    with record() as cassette:
        cassette.inject(faults.stream_error(after))
        body = send(f"{server.url}/v1/models/m:streamGenerateContent", {"contents": []}).body
    assert [list(item) for item in json.loads(body)] == [["candidates"]] * after + [["error"]]


def test_two_async_sdk_clients_stall_side_by_side(server, record):
    async def ask(text):
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", timeout=httpx2.Timeout(90)) as client:
            await client.chat.completions.create(model="m", messages=sdks.messages(text))

    async def main():
        await asyncio.gather(ask("a"), ask("b"))

    server.respond = lambda request: shapes.openai_chat(False)
    with record():
        asyncio.run(main())
    with record() as cassette:
        cassette.inject(faults.stall(60, times=2))
        start = time.monotonic()
        asyncio.run(main())
        assert 60 <= time.monotonic() - start < 70
