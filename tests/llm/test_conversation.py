"""Every API's request reads as the same system prompt, messages and tools."""

import json

import pytest
from cache_calls import BRIEF, call

import cuemark
from cuemark import Message, Tool, ToolCall, ToolResult, Usage
from cuemark.llm.conversation.layout import CacheRules, Layout, Section
from cuemark.llm.conversation.messages import Answer, Generation, messages_of
from cuemark.llm.conversation.values import Part, Stop
from cuemark.llm.generations import answer_of
from cuemark.llm.reading.prompts import PromptReader
from cuemark.prompt_cache.judging import Audit

SYSTEM, ASKED, SAID, ABOUT = "Be brief.", "Weather?", "Looking.", "Today's weather."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CITIES = {"a": {"city": "Oslo"}, "b": {"city": "Rome"}}
RESULT = '{"sky":"clear"}'
MESSAGES = [
    Message("user", ASKED),
    Message("assistant", SAID, [ToolCall("weather", city, id) for id, city in CITIES.items()]),
    Message("tool", tool_results=[ToolResult("weather", RESULT, id) for id in CITIES]),
    Message("user", "Thanks."),
    Message("user", "Bye."),
]
NAMED = {"name": "weather", "description": ABOUT}
FUNCTION = {"type": "function", **NAMED, "parameters": SCHEMA}


def each(write):
    return [write(id, city) for id, city in CITIES.items()]


def chat(role=str, content=str, parameters=SCHEMA):
    def say(who, text, **more):
        return {"role": role(who), "content": content(text), **more}

    calls = each(lambda id, city: {"id": id, "function": {"name": "weather", "arguments": json.dumps(city)}})
    return {
        "tools": [{"type": "function", "function": NAMED | {"parameters": parameters}}],
        "messages": [
            say("system", SYSTEM),
            say("user", ASKED),
            say("assistant", SAID, tool_calls=calls, reasoning_content="Hm."),
            *each(lambda id, _: say("tool", RESULT, tool_call_id=id)),
            say("user", "Thanks."),
            say("user", "Bye."),
        ],
    }


def in_blocks(text, use, result, *, field="content", assistant="assistant"):
    return [
        {"role": "user", field: [text(ASKED)]},
        {"role": assistant, field: [text(SAID), *each(use)]},
        {"role": "user", field: [*each(lambda id, _: result(id)), text("Thanks.")]},
        {"role": "user", field: [text("Bye.")]},
    ]


def in_items(say, use, result):
    ending = [say("user", "Thanks."), say("user", "Bye.")]
    return [say("user", ASKED), say("assistant", SAID), *each(use), *each(lambda id, _: result(id)), *ending]


ANTHROPIC = {
    "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
    "tools": [NAMED | {"input_schema": SCHEMA, "defer_loading": True}],
    "messages": in_blocks(
        lambda text: {"type": "text", "text": text},
        lambda id, city: {"type": "tool_use", "id": id, "name": "weather", "input": city},
        lambda id: {"type": "tool_result", "tool_use_id": id, "content": RESULT},
    ),
}
STEPS = {"user": "user_input", "assistant": "model_output"}
REQUESTS = {
    "/v1/chat/completions": chat(),
    "/v2/chat": chat(),
    "/api/chat": chat(),
    "/xai_api.Chat/GetCompletion": chat(
        lambda role: f"ROLE_{role.upper()}", lambda text: [{"text": text}], json.dumps(SCHEMA)
    ),
    "/v1/messages": ANTHROPIC,
    "/model/claude/invoke": ANTHROPIC | {"anthropic_version": "bedrock-2023-05-31"},
    "/v1/responses": {
        "instructions": SYSTEM,
        "tools": [{"type": "namespace", "name": "outside", "tools": [FUNCTION | {"defer_loading": True}]}],
        "input": in_items(
            lambda role, text: {"role": role, "content": text},
            lambda id, city: {
                "type": "function_call",
                "call_id": id,
                "name": "weather",
                "arguments": json.dumps(city),
            },
            lambda id: {"type": "function_call_output", "call_id": id, "output": RESULT},
        ),
    },
    "/v1beta/interactions": {
        "system_instruction": SYSTEM,
        "tools": [FUNCTION],
        "input": in_items(
            lambda role, text: {"type": STEPS[role], "content": [{"type": "text", "text": text}]},
            lambda id, city: {"type": "function_call", "id": id, "name": "weather", "arguments": city},
            lambda id: {"type": "function_result", "call_id": id, "result": RESULT},
        ),
    },
    "/v1beta/models/gemini:generateContent": {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "tools": [{"functionDeclarations": [NAMED | {"parametersJsonSchema": SCHEMA}]}],
        "contents": in_blocks(
            lambda text: {"text": text},
            lambda id, city: {"functionCall": {"id": id, "name": "weather", "args": city}},
            lambda id: {"functionResponse": {"id": id, "name": "weather", "response": json.loads(RESULT)}},
            field="parts",
            assistant="model",
        ),
    },
    "/model/claude/converse": {
        "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
        "toolConfig": {
            "tools": [
                {"toolSpec": NAMED | {"inputSchema": {"json": SCHEMA}}},
                {"cachePoint": {"type": "default"}},
            ]
        },
        "messages": in_blocks(
            lambda text: {"text": text},
            lambda id, city: {"toolUse": {"toolUseId": id, "name": "weather", "input": city}},
            lambda id: {"toolResult": {"toolUseId": id, "content": [{"text": RESULT}]}},
        ),
    },
}


@pytest.mark.parametrize("route", REQUESTS)
def test_a_request_reads_alike_in_each_api(route):
    sent = call(route, {"model": "m", **REQUESTS[route]}, {})
    assert sent.system == SYSTEM
    assert sent.messages == MESSAGES
    assert sent.tools == [Tool("weather", ABOUT, SCHEMA)]


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/embeddings", {"input": "Hi"}),
        ("/v1/messages", []),
        ("/v1/messages", {"messages": None, "tools": [7], "system": {}}),
    ],
)
def test_a_request_with_no_conversation_has_no_messages_or_tools(route, body):
    sent = call(route, body, {})
    assert (sent.system, sent.messages, sent.tools) == ("", [], [])


def test_each_result_in_the_corpus_answers_a_call_of_an_offered_tool(corpus):
    files = json.loads((corpus / "manifest.json").read_text())
    paired = 0
    for sent in (one for file in files for one in cuemark.load(corpus / file["file"]).calls):
        asked = [tool for message in sent.messages for tool in message.tool_calls]
        results = [result for message in sent.messages for result in message.tool_results]
        assert {message.role for message in sent.messages} <= {"system", "user", "assistant", "tool"}
        assert {tool.name for tool in sent.tool_calls} <= {tool.name for tool in sent.tools}
        if asked:  # otherwise the server holds the calls
            assert sorted(result.name for result in results) == sorted(tool.name for tool in asked)
            paired += len(results)
    assert paired > 50


@pytest.mark.parametrize("route", REQUESTS)
def test_an_answer_has_the_same_stop_in_each_api(server, replay, send, route):
    with replay() as cassette:
        cassette.reply(SAID)
        cassette.reply(SAID, finish="length")
        cassette.reply(tool_calls=MESSAGES[1].tool_calls)
        for _ in range(3):
            send(f"{server.url}{route}", {"model": "m", **REQUESTS[route]})
    assert [answer_of(one).stop for one in cassette.calls] == [Stop.END, Stop.LENGTH, Stop.TOOL_CALLS]


def as_json(message):
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    results = [
        {"type": "tool_result", "id": result.id, "name": result.name, "content": result.text}
        for result in message.tool_results
    ]
    role = "user" if message.role == "tool" else message.role  # each result says what it is
    return {"role": role, "content": [*results, *filter(None, [message.text]), *calls]}


def plain_layout(system, tools, messages, rules):
    """The layout of a prompt whose request is not known, as in a trace."""
    offered = [{"name": one.name, "description": one.description, "parameters": one.schema} for one in tools]
    history = Section("history", "messages", list(map(as_json, messages)))
    return Layout([Section("tools", "tools", offered), Section("system", "system", system), history], rules)


def test_generations_are_judged_with_no_request_or_response():
    reader, tools = PromptReader(), [Tool("weather", ABOUT, SCHEMA)]

    def logged(time, messages, usage):
        prompt = reader.read(plain_layout(f"It is {time}. {BRIEF}", tools, messages, CacheRules()), "m")
        return Generation(provider="p", prompt=prompt, answer=Answer([Part("text", SAID)], usage=usage))

    log = [
        logged("10:00:00", MESSAGES[:1], Usage(2000, 5, 0)),
        logged("10:00:07", MESSAGES, Usage(2100, 5, 0)),
    ]
    assert messages_of(log[1].prompt) == MESSAGES
    [finding] = Audit(log, str).findings()
    assert (finding.kind, finding.call, finding.path) == ("clock", 1, "system")


def test_version_1_of_cohere_has_tool_calls_and_results_too():
    asked = {"name": "weather", "parameters": CITIES["a"]}
    results = [{"call": asked, "outputs": [{"sky": "clear"}]}]
    turn = [{"role": "CHATBOT", "message": SAID, "tool_calls": [asked]}]
    body = {
        "chat_history": [*turn, {"role": "TOOL", "tool_results": results}, *turn],
        "message": "",
        "tool_results": results,
        "tools": [NAMED | {"parameter_definitions": {"city": {"type": "str"}}}],
    }
    sent = call("/v1/chat", {"model": "m", **body}, {})
    assert sent.messages == 2 * [
        Message("assistant", SAID, [ToolCall("weather", CITIES["a"])]),
        Message("tool", tool_results=[ToolResult("weather", f"[{RESULT}]")]),
    ]
    assert sent.tools == [Tool("weather", ABOUT, {"city": {"type": "str"}})]


def test_ollamas_images_are_no_part_of_the_text():
    body = {"model": "m", "messages": [{"role": "user", "content": ASKED, "images": ["iVBORw0KGgo="]}]}
    assert call("/api/chat", body, {}).messages == [Message("user", ASKED)]
