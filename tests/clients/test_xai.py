"""xai-sdk against a real gRPC server on loopback."""

import asyncio
import json

import grpc
import pytest
import xai_sdk
import yaml
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Struct
from grpc_servers import Grok, serving
from xai_sdk.chat import system, tool, tool_result, user
from xai_sdk.proto import chat_pb2, chat_pb2_grpc

import cuemark
from cuemark import ToolCall, Usage, faults
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import resolve
from cuemark.prompt_cache.assertions import PromptCache
from cuemark.wire.messages import Request, Response
from cuemark.wire.protocols import protobuf

WEATHER = tool("weather", "The weather in a city", {"type": "object"})


@pytest.fixture
def grok():
    with serving(Grok().add) as running:
        yield running


def agent(target, is_async, is_streamed, rules=("Be brief.", "Be brief.")):
    async def answer(chat):
        if not is_streamed:
            return await chat.sample() if is_async else chat.sample()
        return ([one async for one in chat.stream()] if is_async else list(chat.stream()))[-1][0]

    async def run():
        make = xai_sdk.AsyncClient if is_async else xai_sdk.Client
        client = make("xai-Zk83hVq91LpWm27x", api_host=target, use_insecure_channel=True)
        chat = client.chat.create("grok-4", messages=[system(rules[0]), user("Oslo?")], tools=[WEATHER])
        chat.append(asked := await answer(chat))
        chat.append(tool_result("Rain", asked.tool_calls[0].id))
        chat.messages[0].content[0].text = rules[1]
        content = (await answer(chat)).content
        await client.close() if is_async else client.close()
        return content

    return asyncio.run(run())


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_its_calls_are_llm_calls(grok, record, replay, path, is_async, is_streamed):
    for opened in (record, replay):
        with opened() as cassette:
            assert agent(grok.target, is_async, is_streamed) == "Hello there"
        grok.stop()
        first, second = cassette.calls
        assert (first.model, first.tool_calls) == (
            "grok-4",
            [ToolCall("weather", {"city": "Oslo"}, "call_1")],
        )
        assert (second.text, second.usage) == ("Hello there", Usage(9, 2, 4))
        PromptCache(cassette.calls).assert_prefix_stable()
    assert "Zk83hVq91" not in path.read_text() and "xai-sdk-language" not in path.read_text()


def test_the_same_request_streamed_and_not_gets_each_its_own_answer(grok, record, replay):
    for opened in (record, replay):
        with opened():
            assert [agent(grok.target, False, is_streamed) for is_streamed in (False, True)] == [
                "Hello there"
            ] * 2


def test_a_changed_system_prompt_breaks_the_prompt_cache(grok, record):
    with record() as cassette:
        agent(grok.target, False, False, rules=("It is Monday.", "It is Tuesday."))
    with pytest.raises(AssertionError, match=r"messages\[0\]"):
        PromptCache(cassette.calls).assert_prefix_stable()


def test_a_rate_limit_needs_no_server(grok, replay):
    grok.stop()
    with replay() as cassette, pytest.raises(grpc.RpcError) as raised:
        cassette.inject(faults.rate_limit(retry_after=3, message="Slow down"))
        agent(grok.target, False, False)
    error = raised.value
    assert (error.code(), error.details()) == (grpc.StatusCode.RESOURCE_EXHAUSTED, "Slow down")
    assert dict(error.trailing_metadata()) == {"retry-after": "3"}


def test_the_marker_is_enough_and_a_replay_needs_no_key(pytester, monkeypatch):
    """On a secure channel, the key is added below all that cuemark sees."""
    with serving(Grok().add, grpc.local_server_credentials()) as grok:
        pytester.makepyfile(f"""
            import pytest, xai_sdk

            @pytest.mark.cassette
            def test_it():
                with xai_sdk.Client(api_host="localhost:{grok.target.partition(":")[2]}") as client:
                    chat = client.chat.create("grok-4", messages=[xai_sdk.chat.user("Hi")])
                    assert chat.sample().content == "Hello there"
        """)
        monkeypatch.setenv("XAI_API_KEY", "xai-Zk83hVq91LpWm27x")
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        pytester.runpytest_subprocess("-p", "cuemark", "--cassette-record=missing").assert_outcomes(passed=1)
    monkeypatch.delenv("XAI_API_KEY")
    pytester.runpytest_subprocess("-p", "cuemark").assert_outcomes(passed=1)


def test_an_own_server_that_speaks_the_api_runs_in_replay(replay):
    with replay() as cassette, serving(Grok().add) as own:
        assert agent(own.target, False, False) == "Hello there"
    assert not cassette.calls


@pytest.mark.parametrize(
    ("name", "text", "usage"),
    [("unary", "2 + 2 is a", Usage(14, 502, 5)), ("stream", "4", Usage(1718, 31, 1037))],
)
def test_a_real_session_replays_message_for_message(duplex, record, replay, name, text, usage):
    [session] = yaml.safe_load((duplex / f"xai-grpc-{name}.yaml").read_bytes())["interactions"]
    asked, answered = session.values()
    wanted = answered.get("chunks_raw") or [answered["raw"]]
    handlers = {
        "GetCompletion": grpc.unary_unary_rpc_method_handler(lambda request, context: wanted[0]),
        "GetCompletionChunk": grpc.unary_stream_rpc_method_handler(lambda request, context: iter(wanted)),
    }
    service = grpc.method_handlers_generic_handler("xai_api.Chat", handlers)
    request = chat_pb2.GetCompletionsRequest.FromString(asked["raw"])
    with serving(lambda server: server.add_generic_rpc_handlers([service])) as server:
        for opened in (record, replay):
            with opened() as cassette, grpc.insecure_channel(server.target) as channel:
                stub = chat_pb2_grpc.ChatStub(channel)
                got = (
                    [stub.GetCompletion(request)]
                    if name == "unary"
                    else list(stub.GetCompletionChunk(request))
                )
            server.stop()
            assert [message.SerializeToString() for message in got] == wanted
            [call] = cassette.calls
            assert call.request.json == asked["json"] and call.text.startswith(text)
            assert (call.usage, call.tool_calls, len(call.frames)) == (usage, [], len(wanted))


def test_google_s_service_is_read_as_gemini():
    url = "https://generativelanguage.googleapis.com/google.ai.generativelanguage.v1beta.GenerativeService"
    answer = {
        "candidates": [{"content": {"parts": [{"text": "Hi"}]}}],
        "usageMetadata": {"promptTokenCount": 3},
    }
    request = Request("POST", f"{url}/StreamGenerateContent", {}, b'{"model":"models/gemini-3"}')
    call = Call(None, resolve(request.url), request, Response(chunks=[json.dumps(answer).encode()]))
    assert (call.provider, call.text, call.usage.input_tokens) == ("google", "Hi", 3)
    assert call.endpoint.streamed and call.model == "gemini-3"


@pytest.mark.parametrize(
    "message",
    [
        ParseDict({"b": [1, None, {"c": True}], "a": "x"}, Struct()),
        chat_pb2.GetCompletionsRequest(
            temperature=0.7, top_p=float("inf"), n=0, stop=["a", "b"], include=[99]
        ),
        chat_pb2.GetChatCompletionChunk(
            created={"seconds": -5, "nanos": 10}, usage={"cost_in_usd_ticks": 2**62}
        ),
        chat_pb2.CompletionOutput(logprobs={"content": [{"bytes": b"\0\xff", "logprob": -0.0}]}),
        chat_pb2.Tool(mcp={"extra_headers": {"z": "1", "a": "2"}}),
        chat_pb2.GetCompletionsRequest(messages=[{}, chat_pb2.Message.FromString(b"\xf8\x07\x01")]),
    ],
    ids=lambda message: type(message).__name__,
)
def test_a_message_is_readable_json_and_comes_back_the_same(message):
    text = protobuf.to_json(message.SerializeToString(), type(message))
    assert b"@bytes" not in text and protobuf.from_json(text, type(message)) == message


def test_a_recorded_field_that_the_class_lacks_is_an_error():
    with pytest.raises(cuemark.CassetteError, match=r"xai_api\.Message.*colour"):
        protobuf.from_json(b'{"colour":"red"}', chat_pb2.Message)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_verify_asks_again_and_a_budget_reads_the_answers(record, replay, is_async, is_streamed):
    with serving(Grok().add) as grok:
        with record():
            agent(grok.target, is_async, is_streamed)
        with replay(record="verify") as cassette:
            assert agent(grok.target, is_async, is_streamed) == "Hello there"
    cassette.assert_budget(calls=2, input_tokens=18, first_token_ms=float("inf"))
    with pytest.raises(AssertionError, match="Could not verify"), replay(record="verify"):
        assert agent(grok.target, is_async, is_streamed) == "Hello there"
