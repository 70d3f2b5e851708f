"""Each real SDK parses a scripted answer, and our own readers give back what was scripted."""

import json
import re
from dataclasses import replace

import anthropic
import boto3
import cohere
import groq.types.chat
import httpx2
import ollama
import openai.types.chat
import openai.types.responses
import pydantic
import pytest
import xai_sdk
from botocore.validate import validate_parameters
from google import genai
from google.genai.interactions import Interaction, InteractionSSEEvent
from mistralai.client import Mistral
from mistralai.client import models as mistral_types

from cuemark import CassetteMiss, ToolCall, Usage
from cuemark.llm.calls import hour_writes_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

TEXT, THOUGHT = "Två  ord,\nand more. ", "Let me think."
CALLS = [ToolCall("refund", {"order": 7, "why": "it is late"}), ToolCall("ping", {})]
WANTED = [(call.name, call.arguments) for call in CALLS]
USAGE = Usage(100, 20, 60)
HI = [{"role": "user", "content": "Hi"}]
STRICT = {"_strict_response_validation": True}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


class City(pydantic.BaseModel):
    name: str


def functions(calls):
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls or ()]


# Each gives the text, the reasoning, the tool calls and the finish reason, as the SDK read them.


def openai_chat(stream):
    chat, given = openai.OpenAI(**STRICT).chat.completions, {"model": "gpt-5", "messages": HI}
    if stream:
        with chat.stream(**given, stream_options={"include_usage": True}) as events:
            [choice] = events.until_done().current_completion_snapshot.choices
    else:
        [choice] = chat.create(**given).choices
    said = choice.message
    return (
        said.content,
        getattr(said, "reasoning_content", None),
        functions(said.tool_calls),
        choice.finish_reason,
    )


def openai_responses(stream):
    responses = openai.OpenAI(**STRICT).responses
    if stream:
        with responses.stream(model="gpt-5", input="Hi") as events:
            *rest, last = events
        response = last.response
        assert (
            "".join(e.delta for e in rest if e.type == "response.output_text.delta") == response.output_text
        )
    else:
        response = responses.create(model="gpt-5", input="Hi")
    thought = "".join(item.summary[0].text for item in response.output if item.type == "reasoning")
    calls = [
        (item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"
    ]
    return response.output_text, thought, calls, response.status


def claude(stream, client=lambda: anthropic.Anthropic(**STRICT)):
    messages, given = client().messages, {"model": "claude-sonnet-5", "max_tokens": 9, "messages": HI}
    if stream:
        with messages.stream(**given) as events:
            message = events.get_final_message()
    else:
        message = messages.create(**given)
    text, thought = ("".join(getattr(b, name, "") for b in message.content) for name in ("text", "thinking"))
    return (
        text,
        thought,
        [(b.name, b.input) for b in message.content if b.type == "tool_use"],
        message.stop_reason,
    )


def claude_on_bedrock(stream):
    return claude(stream, lambda: anthropic.AnthropicBedrock(aws_region="us-east-1"))


def gemini(stream):
    with genai.Client() as client:
        given = {"model": "gemini-3-flash", "contents": "Hi"}
        models = client.models
        chunks = (
            list(models.generate_content_stream(**given)) if stream else [models.generate_content(**given)]
        )
    parts = [part for chunk in chunks for part in chunk.parts]
    text, thought = ("".join(p.text or "" for p in parts if p.thought is kind) for kind in (None, True))
    calls = [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or ()]
    return text, thought, calls, chunks[-1].candidates[0].finish_reason.value


def interactions(stream):
    with genai.Client() as client:
        answer = client.interactions.create(model="gemini-3-flash", input="Hi", stream=stream)
        if not stream:
            thought = "".join(step.summary[0].text for step in answer.steps if step.type == "thought")
            calls = [(step.name, step.arguments) for step in answer.steps if step.type == "function_call"]
            text = "".join(step.content[0].text for step in answer.steps if step.type == "model_output")
            return text, thought, calls, answer.status
        *events, end = answer
    deltas = [event.delta for event in events if event.event_type == "step.delta"]
    names = [e.step.name for e in events if e.event_type == "step.start" and e.step.type == "function_call"]
    arguments = [json.loads(delta.arguments) for delta in deltas if delta.type == "arguments_delta"]
    return (
        "".join(delta.text for delta in deltas if delta.type == "text"),
        "".join(delta.content.text for delta in deltas if delta.type == "thought_summary"),
        list(zip(names, arguments, strict=True)),
        end.interaction.status,
    )


def bedrock():
    return boto3.Session().client("bedrock-runtime", region_name="us-east-1")


def converse(stream):
    given = {"modelId": "amazon.nova-pro-v1:0", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    if not stream:
        answer = bedrock().converse(**given)
        blocks = answer["output"]["message"]["content"]
        thought = "".join(
            b["reasoningContent"]["reasoningText"]["text"] for b in blocks if "reasoningContent" in b
        )
        calls = [(b["toolUse"]["name"], b["toolUse"]["input"]) for b in blocks if "toolUse" in b]
        return "".join(b.get("text", "") for b in blocks), thought, calls, answer["stopReason"]
    text, thought, calls = "", "", []
    *events, stop, _ = bedrock().converse_stream(**given)["stream"]
    for event in events:
        if start := event.get("contentBlockStart"):
            calls.append([start["start"]["toolUse"]["name"], ""])
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        text, thought = (
            text + delta.get("text", ""),
            thought + delta.get("reasoningContent", {}).get("text", ""),
        )
        if "toolUse" in delta:
            calls[-1][1] += delta["toolUse"]["input"]
    return (
        text,
        thought,
        [(name, json.loads(given)) for name, given in calls],
        stop["messageStop"]["stopReason"],
    )


def cohere_2(stream):
    client, given = cohere.ClientV2("placeholder"), {"model": "command-a", "messages": HI}
    if stream:
        *events, end = client.chat_stream(**given)
        parts = [event.delta.message.content for event in events if event.type == "content-delta"]
        calls, finish = [], end.delta.finish_reason
        for event in events:
            if event.type == "tool-call-start":
                calls.append([event.delta.message.tool_calls.function.name, ""])
            elif event.type == "tool-call-delta":
                calls[-1][1] += event.delta.message.tool_calls.function.arguments
        calls = [(name, json.loads(arguments)) for name, arguments in calls]
    else:
        answer = client.chat(**given)
        parts, calls, finish = (
            answer.message.content,
            functions(answer.message.tool_calls),
            answer.finish_reason,
        )
    text, thought = ("".join(getattr(p, name, "") or "" for p in parts) for name in ("text", "thinking"))
    return text, thought, calls, finish


def cohere_1(stream):
    client = cohere.Client("placeholder")
    answer = list(client.chat_stream(message="Hi"))[-1].response if stream else client.chat(message="Hi")
    return answer.text, None, [(c.name, c.parameters) for c in answer.tool_calls or ()], answer.finish_reason


def ollama_chat(stream):
    answer = ollama.Client().chat("qwen3", HI, stream=stream)
    lines = list(answer) if stream else [answer]
    text, thought = (
        "".join(line.message.get(name) or "" for line in lines) for name in ("content", "thinking")
    )
    calls = [(c.function.name, c.function.arguments) for line in lines for c in line.message.tool_calls or ()]
    return text, thought, calls, lines[-1].done_reason


def _like_openai(choices):
    said = [getattr(choice, "delta", None) or choice.message for choice in choices]
    calls = [call for one in said for call in functions(one.tool_calls or ())]
    contents = [one.content or "" for one in said]  # Mistral's is a list if it has reasoning
    texts = (c if isinstance(c, str) else "".join(getattr(p, "text", "") for p in c) for c in contents)
    return "".join(texts), None, calls, choices[-1].finish_reason


def groq_chat(stream):
    answer = groq.Groq().chat.completions.create(model="llama", messages=HI, stream=stream)
    return _like_openai([chunk.choices[0] for chunk in answer] if stream else answer.choices)


def mistral(stream):
    with Mistral("placeholder") as client:
        if stream:
            return _like_openai(
                [event.data.choices[0] for event in client.chat.stream(model="m", messages=HI)]
            )
        return _like_openai(client.chat.complete(model="m", messages=HI).choices)


def xai(stream):
    with xai_sdk.Client() as client:
        chat = client.chat.create("grok-4", messages=[xai_sdk.chat.user("Hi")])
        answer = list(chat.stream())[-1][0] if stream else chat.sample()
    return answer.content, answer.reasoning_content, functions(answer.tool_calls), answer.finish_reason


FINISHES = {  # after tool calls, and at the limit
    openai_chat: ("tool_calls", "length"),
    openai_responses: ("completed", "incomplete"),
    claude: ("tool_use", "max_tokens"),
    claude_on_bedrock: ("tool_use", "max_tokens"),
    gemini: ("STOP", "MAX_TOKENS"),
    interactions: ("requires_action", "incomplete"),
    converse: ("tool_use", "max_tokens"),
    cohere_2: ("TOOL_CALL", "MAX_TOKENS"),
    cohere_1: ("COMPLETE", "MAX_TOKENS"),
    ollama_chat: ("stop", "length"),
    groq_chat: ("tool_calls", "length"),
    mistral: ("tool_calls", "length"),
    xai: ("REASON_TOOL_CALLS", "REASON_MAX_LEN"),
}


@both_ways
@pytest.mark.parametrize("ask", FINISHES)
def test_the_sdk_and_our_readers_get_what_was_scripted(replay, ask, stream):
    with replay() as cassette:
        cassette.reply(TEXT, reasoning=THOUGHT, tool_calls=CALLS, usage=USAGE, when=lambda call: True)
        cassette.reply("Cut", finish="length")
        text, thought, calls, finish = ask(stream)
        cut = ask(stream)

    assert (text, calls, (finish, cut[3])) == (TEXT, WANTED, FINISHES[ask])
    assert thought in (THOUGHT, None)  # None where the API has none
    assert (cut[0], cut[2]) == ("Cut", [])
    call = cassette.calls[0]
    assert (call.text, [(tool.name, tool.arguments) for tool in call.tool_calls]) == (TEXT, WANTED)
    for usage in call.usage, call.endpoint.api.usage(call.events):
        assert replace(usage, cache_write=None) == USAGE


@both_ways
@pytest.mark.parametrize(
    ("ask", "finish"),
    [(claude, "refusal"), (gemini, "SAFETY"), (converse, "content_filtered"), (ollama_chat, "stop")],
)
def test_a_refusal_is_the_text_where_it_has_no_field(replay, ask, finish, stream):
    with replay() as cassette:
        cassette.reply(refusal="I cannot help.")
        assert ask(stream) == ("I cannot help.", "", [], finish)


def test_openais_helpers_parse_structured_output_and_refusals(replay):
    with replay() as cassette:
        cassette.reply('{"name": "Oslo"}', times=4)
        cassette.reply(refusal="I cannot help.", times=4)
        client = openai.OpenAI(**STRICT)
        chat = {"model": "gpt-5", "messages": HI, "response_format": City}
        responses = {"model": "gpt-5", "input": "Hi", "text_format": City}

        def four_ways():
            with client.chat.completions.stream(**chat) as one, client.responses.stream(**responses) as other:
                return [
                    one.get_final_completion().choices[0].message,
                    other.get_final_response().output[0].content[0],
                    client.chat.completions.parse(**chat).choices[0].message,
                    client.responses.parse(**responses).output[0].content[0],
                ]

        assert [said.parsed for said in four_ways()] == [City(name="Oslo")] * 4
        assert [said.refusal for said in four_ways()] == ["I cannot help."] * 4


def test_other_sdks_parse_structured_output(replay):
    with replay() as cassette:
        cassette.reply('{"name": "Oslo"}', times=3)
        messages = anthropic.Anthropic().messages
        given = {"model": "claude-sonnet-5", "max_tokens": 9, "messages": HI, "output_format": City}
        with messages.stream(**given) as events, genai.Client() as google:
            config = {"response_mime_type": "application/json", "response_schema": City}
            assert [
                events.get_final_message().parsed_output,
                messages.parse(**given).parsed_output,
                google.models.generate_content(model="gemini-3-flash", contents="Hi", config=config).parsed,
            ] == [City(name="Oslo")] * 3


@both_ways
@pytest.mark.parametrize(
    ("model", "body", "field"),
    [
        ("amazon.nova-pro-v1:0", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}, "stopReason"),
        ("openai.gpt-oss-20b-1:0", {"messages": HI}, "choices"),
        ("us.deepseek.r1-v1:0", {"prompt": "Hi"}, "choices"),
        ("meta.llama3-8b-instruct-v1:0", {"prompt": "Hi"}, "generation"),
        ("amazon.titan-text-express-v1", {"inputText": "Hi"}, "outputText"),
        ("mistral.mistral-7b-instruct-v0:2", {"prompt": "Hi"}, "outputs"),
    ],
)
def test_invoke_model_answers_in_the_models_own_format(replay, model, body, field, stream):
    with replay() as cassette:
        cassette.reply(TEXT, usage=Usage(100, 20))
        given = {"modelId": model, "body": json.dumps(body)}
        if stream:
            got = [e["chunk"]["bytes"] for e in bedrock().invoke_model_with_response_stream(**given)["body"]]
        else:
            got = [bedrock().invoke_model(**given)["body"].read()]

    assert field.encode() in b"".join(got)
    [call] = cassette.calls
    read = replace(call, scripted=False, _usage=None).usage
    assert (call.text, read.input_tokens, read.output_tokens) == (TEXT, 100, 20)


@both_ways
def test_apis_that_continue_a_text(replay, stream):
    with replay() as cassette:
        cassette.reply(TEXT, times=2)
        old = openai.OpenAI().completions.create(model="davinci", prompt="Hi", stream=stream)
        assert "".join(chunk.choices[0].text for chunk in (old if stream else [old])) == TEXT
        local = ollama.Client().generate("qwen3", "Hi", stream=stream)
        assert "".join(line.response for line in (local if stream else [local])) == TEXT


def test_geminis_stream_is_an_array_without_sse(replay):
    url = "https://generativelanguage.googleapis.com/v1/models/gemini-3-flash:streamGenerateContent"
    with replay() as cassette:
        cassette.reply("One two")
        chunks = httpx2.post(url, json={"contents": [{"parts": [{"text": "Hi"}]}]}).json()
    assert [chunk["candidates"][0]["content"]["parts"] for chunk in chunks] == [
        [{"text": "One"}],
        [{"text": " two"}],
    ]


def test_broken_arguments_reach_the_app_where_they_are_text(replay):
    with replay() as cassette:
        cassette.reply(tool_calls=[ToolCall("refund", '{"order": ', "call_7")])
        [call] = openai.OpenAI().chat.completions.create(model="m", messages=HI).choices[0].message.tool_calls
    assert (call.id, call.function.arguments) == ("call_7", '{"order": ')

    with pytest.raises(CassetteMiss, match="as a JSON object"), replay() as cassette:
        cassette.reply(tool_calls=[ToolCall("refund", '{"order": ')])
        gemini(False)


SCHEMA = {"type": "object"}
FUNCTIONS = [{"name": call.name, "parameters": SCHEMA} for call in CALLS]
CHAT = {"messages": HI, "tools": [{"type": "function", "function": one} for one in FUNCTIONS]}
GOOGLE = "https://generativelanguage.googleapis.com/v1beta"
# For each API: its URL, a request, and the SDK's types for a plain answer and for an event.
TYPED = {
    "chat": (
        "https://api.openai.com/v1/chat/completions",
        CHAT | {"model": "gpt-5"},
        openai.types.chat.ChatCompletion,
        openai.types.chat.ChatCompletionChunk,
    ),
    "responses": (
        "https://api.openai.com/v1/responses",
        {"model": "gpt-5", "input": "Hi", "tools": [{"type": "function", **one} for one in FUNCTIONS]},
        openai.types.responses.Response,
        openai.types.responses.ResponseStreamEvent,
    ),
    "anthropic": (
        "https://api.anthropic.com/v1/messages",
        {"model": "claude-sonnet-5", "max_tokens": 99, "messages": HI}
        | {"tools": [{"name": call.name, "input_schema": SCHEMA} for call in CALLS]},
        anthropic.types.Message,
        anthropic.types.RawMessageStreamEvent,
    ),
    "gemini": (
        f"{GOOGLE}/models/gemini-3-flash:generateContent",
        {"contents": [{"parts": [{"text": "Hi"}]}], "tools": [{"functionDeclarations": FUNCTIONS}]},
        genai.types.GenerateContentResponse,
        genai.types.GenerateContentResponse,
    ),
    "interactions": (
        f"{GOOGLE}/interactions",
        {"model": "gemini-3-flash", "input": "Hi", "tools": [{"type": "function", **f} for f in FUNCTIONS]},
        Interaction,
        InteractionSSEEvent,
    ),
    "groq": (
        "https://api.groq.com/openai/v1/chat/completions",
        CHAT | {"model": "qwen"},
        groq.types.chat.ChatCompletion,
        groq.types.chat.ChatCompletionChunk,
    ),
    "mistral": (
        "https://api.mistral.ai/v1/chat/completions",
        CHAT | {"model": "magistral"},
        mistral_types.ChatCompletionResponse,
        mistral_types.CompletionChunk,
    ),
    "cohere": (
        "https://api.cohere.com/v2/chat",
        CHAT | {"model": "command-a"},
        cohere.V2ChatResponse,
        cohere.V2ChatStreamResponse,
    ),
    "ollama": ("https://ollama.com/api/chat", CHAT | {"model": "qwen3"}, *[ollama.ChatResponse] * 2),
}
# The provider sends these, and its SDK's types lack them.
UNTYPED = {
    "interactions": {"object"},
    "mistral": {"prompt_tokens_details"},
    "ollama": {"id", "index", "prompt_eval_cached_count"},
}
REPLIES = [
    {"text": TEXT},
    {"text": ""},
    {"text": TEXT, "reasoning": THOUGHT},
    {"tool_calls": CALLS},
    {"text": TEXT, "tool_calls": CALLS},
    {"text": TEXT, "reasoning": THOUGHT, "tool_calls": CALLS},
    {"refusal": "I cannot help."},
    {"text": TEXT, "finish": "length"},
    {"text": TEXT, "finish": "content_filter"},
]


def unknown_fields(sent, read):
    """The names in the JSON `sent` that the SDK's object `read` has no field for."""
    if isinstance(sent, list):
        return {name for pair in zip(sent, read, strict=True) for name in unknown_fields(*pair)}
    if not isinstance(read, pydantic.BaseModel):
        assert type(read).__name__ != "UnrecognizedStr" or read == "gemini-3-flash"
        return set()
    fields = {field.alias or name: name for name, field in type(read).model_fields.items()}
    inner = (unknown_fields(sent[name], getattr(read, fields[name])) for name in sent.keys() & fields.keys())
    return (sent.keys() - fields.keys()).union(*inner)


def answered(replay, api, stream, reply, **more):
    """The call that a request to `api`, with `more` fields, makes."""
    url, body, *_ = TYPED[api]
    if api != "gemini":
        body = body | {"stream": stream}
    elif stream:
        url = url.replace(":generateContent", ":streamGenerateContent?alt=sse")
    if api == "chat" and stream:
        body["stream_options"] = {"include_usage": True}
    body = {name: value for name, value in (body | more).items() if value is not None}
    with replay() as cassette, httpx2.Client(verify=False) as client:  # loading certificates is slow
        cassette.reply(**reply)
        client.post(url, json=body).raise_for_status()
    return cassette.calls[0]


@both_ways
@pytest.mark.parametrize("api", TYPED)
def test_every_answer_fits_its_sdks_types_with_nothing_unknown(replay, api, stream):
    adapter = pydantic.TypeAdapter(TYPED[api][2 + stream])
    for reply in REPLIES:
        events = answered(replay, api, stream, reply).events
        assert events
        for event in events:
            read = adapter.validate_python(event)
            assert unknown_fields(event, read) <= UNTYPED.get(api, set()), event


@both_ways
def test_every_answer_fits_botocores_shapes(replay, stream):
    tools = [{"toolSpec": {"name": call.name, "inputSchema": {"json": SCHEMA}}} for call in CALLS]
    given = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}], "toolConfig": {"tools": tools}}
    with replay() as cassette:
        for reply in REPLIES:
            cassette.reply(**reply, usage=Usage(100, 20, 10, 30))
        client = bedrock()
        for _ in REPLIES:
            answer = (client.converse_stream if stream else client.converse)(modelId="claude", **given)
            list(answer.get("stream", ()))
            assert answer["ResponseMetadata"]["RequestId"]
    operation = client.meta.service_model.operation_model("ConverseStream" if stream else "Converse")
    shape = operation.output_shape.members["stream"] if stream else operation.output_shape
    for event in (event for call in cassette.calls for event in call.events):
        validate_parameters(event, shape)


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini", "interactions", "groq"])
def test_reasoning_is_counted_within_the_output(replay, api, stream):
    call = answered(replay, api, stream, {"text": "Yes", "reasoning": "x" * 400})
    assert re.search(
        rb'(reasoning_tokens|thinking_tokens|thought_tokens|thoughtsTokenCount)":101', call.response.body
    )
    assert call.endpoint.api.usage(call.events).output_tokens == call.usage.output_tokens == 101


@both_ways
def test_chat_calls_a_tool_in_the_way_that_it_was_offered(replay, stream):
    one = {"tool_calls": CALLS[:1]}
    legacy = answered(replay, "chat", stream, one, tools=None, functions=FUNCTIONS)
    assert (legacy.finish_reason, legacy.tool_calls) == ("function_call", CALLS[:1])
    assert b"tool_calls" not in legacy.response.body
    with pytest.raises(CassetteMiss, match="one at a time"):
        answered(replay, "chat", stream, {"tool_calls": CALLS}, tools=None, functions=FUNCTIONS)

    shell = [{"type": "custom", "custom": {"name": "shell"}}]
    custom = answered(replay, "chat", stream, {"tool_calls": [ToolCall("shell", "ls -l")]}, tools=shell)
    assert (custom.tool_calls[0].arguments, b'"function"' in custom.response.body) == ("ls -l", False)

    named = {"type": "function", "function": {"name": "refund"}}
    calls = [answered(replay, "chat", stream, one, model=m, tool_choice=named) for m in ("gpt-4o", "gpt-5")]
    assert [call.finish_reason for call in calls] == ["stop", "tool_calls"]


def test_a_streamed_custom_tool_call_reaches_the_app_though_the_sdk_has_no_type_for_it(cassette):
    """The shape is that of https://github.com/openai/openai-openapi/issues/576."""
    cassette.reply(tool_calls=[ToolCall("shell", "ls -l")])
    tools = [{"type": "custom", "custom": {"name": "shell"}}]
    given = {"model": "gpt-5", "messages": HI, "tools": tools, "stream": True}
    chunks = openai.OpenAI(api_key="dummy", base_url="http://127.0.0.1:9/v1").chat.completions.create(**given)
    first, *rest = (call.to_dict() for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ())
    assert (first["type"], first["custom"]) == ("custom", {"name": "shell", "input": ""})
    assert "".join(piece["custom"]["input"] for piece in rest) == "ls -l"


@both_ways
def test_responses_names_a_tools_namespace_and_encrypts_reasoning(replay, stream):
    refund, ping = TYPED["responses"][1]["tools"]
    space = {"type": "namespace", "name": "shop", "description": "Orders", "tools": [refund]}
    tools = [space, ping | {"defer_loading": True}, {"type": "tool_search"}]
    *_, end = answered(
        replay, "responses", stream, {"reasoning": THOUGHT, "tool_calls": CALLS}, tools=tools
    ).events
    thought, *calls = end.get("response", end)["output"]
    assert thought["encrypted_content"]
    assert [call["namespace"] for call in calls] == ["shop", "ping"]


@both_ways
def test_each_providers_own_places(replay, stream):
    signed = answered(replay, "gemini", stream, {"tool_calls": CALLS})
    parts = [part for event in signed.events for part in event["candidates"][0]["content"]["parts"]]
    assert ["thoughtSignature" in part for part in parts] == [True, False]

    thinking = {"text": TEXT, "reasoning": "Hm"}
    assert b"Hm" not in answered(replay, "chat", stream, thinking).response.body
    assert (
        b'"thinking":[{"type":"text","text":"Hm"}]'
        in answered(replay, "mistral", stream, thinking).response.body
    )

    planned = answered(replay, "cohere", stream, {"text": "Hm", "tool_calls": CALLS}).response.body
    assert (b'"tool_plan":"Hm"' in planned, b'"text"' in planned) == (True, False)
    assert b'"text"' not in answered(replay, "anthropic", stream, {"text": ""}).response.body
    end = answered(replay, "ollama", stream, thinking).events[-1]
    assert end["total_duration"] > end["eval_duration"] > 0


@both_ways
def test_each_prompt_gets_its_choices_and_the_usage_sums_them(replay, stream):
    with replay() as cassette:
        cassette.reply("Seven", times=3)
        for prompt in (["a", "b", "c"], [1, 2, 3], "a"):
            list(openai.OpenAI().completions.create(model="davinci", prompt=prompt, n=2, stream=stream))
    indexes = [{c["index"] for event in call.events for c in event["choices"]} for call in cassette.calls]
    assert indexes == [set(range(6)), {0, 1}, {0, 1}]
    assert [call.usage.output_tokens for call in cassette.calls] == [12, 4, 4]


@both_ways
@pytest.mark.parametrize("api", ["anthropic", "chat"])
def test_a_write_for_an_hour_is_priced_as_one(replay, api, stream):
    def call(*ttls):
        marked = [
            {"type": "text", "text": "x" * 9000, "cache_control": {"type": "ephemeral", "ttl": t}}
            for t in ttls
        ]
        messages = [{"role": "user", "content": marked}]
        return answered(replay, api, stream, {"text": "Yes"}, model="claude-sonnet-4-5", messages=messages)

    calls = call("5m", "5m"), call("1h", "5m"), call("1h", "1h")
    short, mixed, long = ((hour_writes_of(one) or 0) / one.usage.cache_write for one in calls)
    assert (short, long) == (0, 1)
    assert 0.4 < mixed < 0.6
    if api == "anthropic":
        assert call("1h").cost / call("5m").cost == pytest.approx(2 / 1.25, rel=0.02)
        hourly = call("1h")
        assert hourly.endpoint.api.hour_writes(hourly.events) == hourly.usage.cache_write


def test_an_answer_that_is_sent_back_is_legal_and_keeps_the_cache(replay):
    long, result = "Check the order. " * 1200, "Done"
    opening = ({"role": "user", "content": long},)

    def chat(history=opening):
        said = (
            openai.OpenAI()
            .chat.completions.create(model="gpt-5", messages=history, tools=CHAT["tools"])
            .choices[0]
            .message
        )
        return [*history, said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": result}]

    def responses(history=opening):
        output = (
            openai.OpenAI()
            .responses.create(**TYPED["responses"][1] | {"input": history, "store": False})
            .output
        )
        return [
            *history,
            *output,
            {"type": "function_call_output", "call_id": output[-1].call_id, "output": result},
        ]

    def claude(history=opening):
        given = TYPED["anthropic"][1] | {"messages": history, "cache_control": {"type": "ephemeral"}}
        content = anthropic.Anthropic().messages.create(**given).content
        done = {"type": "tool_result", "tool_use_id": content[-1].id, "content": result}
        return [*history, {"role": "assistant", "content": content}, {"role": "user", "content": [done]}]

    def gemini(history=({"role": "user", "parts": [{"text": long}]},)):
        config = {"tools": [{"function_declarations": FUNCTIONS}]}
        with genai.Client() as client:
            answer = client.models.generate_content(
                model="gemini-3-flash", contents=list(history), config=config
            )
        done = {"function_response": {"name": "refund", "response": {"output": result}}}
        return [*history, answer.candidates[0].content, {"role": "user", "parts": [done]}]

    for turn in (chat, responses, claude, gemini):
        with replay() as cassette:
            cassette.reply(TEXT, reasoning=THOUGHT, tool_calls=CALLS[:1], times=3)
            turn(turn(turn()))
            cassette.prompt_cache.assert_prefix_stable()
        assert cassette.calls[2].usage.cache_read >= cassette.calls[1].usage.cache_read > 4000
