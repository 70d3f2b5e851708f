"""A value given to `reply` comes as the structured output that each SDK and framework asks for."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from enum import Enum

import anthropic
import boto3
import cohere
import ollama
import openai
import pydantic
import pytest
import xai_sdk
from google import genai
from mistralai.client import Mistral

import cuemark
from cuemark import CassetteMiss, ToolCall
from cuemark.llm.answers.json_schema import mismatch

pytestmark = pytest.mark.filterwarnings("ignore")

HI = [{"role": "user", "content": "Hi"}]
CLAUDE = {"model": "claude-sonnet-4-5", "max_tokens": 99, "messages": HI}


class Street(pydantic.BaseModel):
    number: int


class City(pydantic.BaseModel):
    name: str
    streets: list[Street]
    mayor: str | None


OSLO = City(name="Oslo", streets=[Street(number=1)], mayor=None)
SCHEMA = City.model_json_schema()
read = City.model_validate_json


def function(name, schema):
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def chat(**fields):
    return openai.OpenAI().chat.completions.create(model="gpt-5", messages=HI, **fields).choices[0].message


def openai_chat():
    answer = openai.OpenAI().chat.completions.parse(model="gpt-5", messages=HI, response_format=City)
    return answer.choices[0].message.parsed


def openai_responses():
    with openai.OpenAI().responses.stream(model="gpt-5", input="Hi", text_format=City) as events:
        return events.get_final_response().output_parsed


def claude():
    return anthropic.Anthropic().messages.parse(**CLAUDE, output_format=City).parsed_output


def claude_tool():
    tools = [{"name": name, "input_schema": SCHEMA} for name in ("city", "town")]
    choice = {"type": "tool", "name": "town"}
    [block] = anthropic.Anthropic().messages.create(**CLAUDE, tools=tools, tool_choice=choice).content
    return block.name == "town" and City(**block.input)


def generate(**config):
    with genai.Client() as client:
        return client.models.generate_content(model="gemini-2.5-flash", contents="Hi", config=config)


def gemini():
    return generate(response_mime_type="application/json", response_schema=City).parsed


def gemini_json_schema():
    return read(generate(response_mime_type="application/json", response_json_schema=SCHEMA).text)


def gemini_tool():
    tools = [{"function_declarations": [{"name": "city", "parameters_json_schema": SCHEMA}]}]
    answer = generate(tools=tools, tool_config={"function_calling_config": {"mode": "ANY"}})
    return City(**answer.function_calls[0].args)


def gemini_interactions():
    form = {"type": "text", "mime_type": "application/json", "schema": SCHEMA}
    with genai.Client() as client:
        answer = client.interactions.create(model="gemini-2.5-flash", input="Hi", response_format=form)
    return read(answer.output_text)


def conversed(**fields):
    messages = [{"role": "user", "content": [{"text": "Hi"}]}]
    client = boto3.client("bedrock-runtime", region_name="us-east-1")
    answer = client.converse(modelId="amazon.nova-pro-v1:0", messages=messages, **fields)
    return answer["output"]["message"]["content"][0]


def converse():
    form = {"type": "json_schema", "structure": {"jsonSchema": {"schema": json.dumps(SCHEMA)}}}
    return read(conversed(outputConfig={"textFormat": form})["text"])


def converse_tool():
    tools = [{"toolSpec": {"name": "city", "inputSchema": {"json": SCHEMA}}}]
    return City(**conversed(toolConfig={"tools": tools, "toolChoice": {"any": {}}})["toolUse"]["input"])


def by_cohere():
    form = {"type": "json_object", "json_schema": SCHEMA}
    answer = cohere.ClientV2().chat(model="command-a", messages=HI, response_format=form)
    return read(answer.message.content[0].text)


def by_mistral():
    return Mistral().chat.parse(City, model="mistral-large", messages=HI).choices[0].message.parsed


def by_ollama():
    return read(ollama.Client("http://127.0.0.1:9").chat("qwen3", HI, format=SCHEMA).message.content)


def by_xai():
    return xai_sdk.Client().chat.create("grok-4", messages=[xai_sdk.chat.user("Hi")]).parse(City)[1]


def langchain(method="json_schema", **settings):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="gpt-5", **settings).with_structured_output(City, method=method).invoke("Hi")


def langchain_tool():
    return langchain("function_calling")


def langchain_responses_tool():
    return langchain("function_calling", use_responses_api=True)


def clock() -> str:
    return "noon"


def pydantic_ai(output_type=City):
    from pydantic_ai import Agent

    return Agent("openai-chat:gpt-5", output_type=output_type, tools=[clock]).run_sync("Hi").output


def pydantic_ai_unforced():
    return pydantic_ai([City, str])


@pytest.mark.parametrize(
    "ask",
    [
        *(openai_chat, openai_responses, claude, claude_tool, converse, converse_tool),
        *(gemini, gemini_json_schema, gemini_tool, gemini_interactions),
        *(by_cohere, by_mistral, by_ollama, by_xai),
        *(langchain, langchain_tool, langchain_responses_tool, pydantic_ai, pydantic_ai_unforced),
    ],
)
def test_a_value_comes_as_asked_and_is_checked(cassette, ask):
    cassette.reply(OSLO)
    assert ask() == OSLO
    cassette.reply({"name": "Oslo", "streets": [{"number": "one"}], "mayor": None})
    with suppress(BaseException):  # as an app may
        ask()
    [miss] = cassette.misses
    assert "Reply 2 does not fit" in str(miss)
    assert '$.streets[0].number: "one" is not of type integer' in str(miss)
    cassette.misses.clear()


def test_a_swallowed_mismatch_fails_the_block(path):
    with (
        pytest.raises(CassetteMiss, match=r"\$\.name: it is required"),
        cuemark.use_cassette(path) as cassette,
    ):
        cassette.reply({})
        with suppress(BaseException):
            openai_chat()


def test_text_is_not_checked(cassette):
    cassette.reply('{"name": 1}')
    with pytest.raises(pydantic.ValidationError):
        openai_chat()


def test_a_list_goes_into_the_field_that_a_framework_wraps_it_in(cassette):
    cassette.reply([OSLO])
    assert pydantic_ai(list[City]) == [OSLO]


def test_dataclasses_aliases_and_functions(cassette):
    class Named(pydantic.BaseModel):
        first_name: str = pydantic.Field(alias="firstName")

    @dataclass
    class Visit:
        day: date
        by: Enum
        who: Named

    visit = Visit(date(2026, 1, 2), Enum("By", {"TRAIN": "train"}).TRAIN, Named(firstName="Å"))
    cassette.reply(visit)
    cassette.reply(text=lambda call: [call.model, visit.who])
    visit.day = None
    assert json.loads(chat().content) == {"day": "2026-01-02", "by": "train", "who": {"firstName": "Å"}}
    assert json.loads(chat(response_format={"type": "text"}).content) == ["gpt-5", {"firstName": "Å"}]


def test_a_model_is_written_under_the_names_that_it_reads(cassette):
    class Line(pydantic.BaseModel):
        item: str = pydantic.Field(validation_alias="sku")
        count: int = pydantic.Field(serialization_alias="qty")
        note: str = pydantic.Field(validation_alias=pydantic.AliasChoices("remark", "comment"))

    class Order(pydantic.BaseModel):
        lines: dict[str, pydantic.RootModel[list[Line]]] = pydantic.Field(serialization_alias="rows")

    given = {"lines": {"first": [{"sku": "tea", "count": 2, "remark": "green"}]}}
    cassette.reply(Order.model_validate(given))
    assert json.loads(chat().content) == given


@pytest.mark.skipif("validate_by_alias" not in pydantic.ConfigDict.__annotations__, reason="pydantic 2.11")
def test_a_model_that_reads_no_alias_is_written_by_name(cassette):
    class Line(pydantic.BaseModel, validate_by_alias=False, validate_by_name=True):
        item: str = pydantic.Field(validation_alias="sku")

    cassette.reply(Line(item="tea"))
    assert json.loads(chat().content) == {"item": "tea"}


def test_of_several_tools_it_is_the_one_that_fits(cassette):
    tools = [function("ping", {"type": "object"}), function("city", SCHEMA)]
    cassette.reply(OSLO, times=4)
    assert chat(tools=tools, tool_choice="required").tool_calls[0].function.name == "city"
    assert read(chat(tools=tools).content) == read(chat(tools=tools, tool_choice="none").content) == OSLO
    with pytest.raises(CassetteMiss, match="fits several tools: city, town"):
        chat(tools=[*tools, function("town", SCHEMA)], tool_choice="required")
    cassette.misses.clear()
    cassette.reply({"a": 1}, tool_calls=[ToolCall("ping", {})])
    message = chat(tools=tools, tool_choice="required")
    assert (message.content, len(message.tool_calls)) == ('{"a": 1}', 1)


@pytest.mark.parametrize("value", [{"a": {1}}, [float("nan")], [City]])
def test_what_is_not_json_is_refused(cassette, value):
    with pytest.raises(TypeError, match="not JSON"):
        cassette.reply(value)


TREE = {"type": "array", "items": {"$ref": "#"}}


@pytest.mark.parametrize(
    ("schema", "good", "bad", "message"),
    [
        ({"type": "integer"}, 1.0, True, "$: true is not of type integer"),
        ({"type": ["number", "null"]}, 1, "1", "is not of type number or null"),
        ({"type": "STRING", "nullable": True}, None, 1, "is not of type string"),
        ({"enum": [1, "a"]}, 1, True, 'is not one of [1, "a"]'),
        ({"type": "INTEGER", "enum": ["7"]}, 7, 8, "is not one of"),
        ({"const": None}, None, 0, "0 is not null"),
        (
            {"properties": {"a": {}}, "additionalProperties": False},
            {"a": 1},
            {"b": 1},
            "$.b: the schema does",
        ),
        ({"additionalProperties": {"type": "string"}}, {"a": ""}, {"a": 1}, "$.a: 1 is not"),
        ({"anyOf": [{"required": ["a"]}, {"type": "null"}]}, None, {}, "alternatives ($.a: it is required"),
        ({"allOf": [{"$ref": "#/$defs/a~1b"}], "$defs": {"a/b": {"const": 1}}}, 1, 2, "2 is not 1"),
        (TREE, [[[]]], [[], [1]], "$[1][0]: 1 is not of type array"),
        ({"prefixItems": [{}], "items": False}, [1], [1, 2], "$[1]"),
    ],
)
def test_the_schema_check(schema, good, bad, message):
    assert mismatch(good, schema) is None
    assert message in str(mismatch(bad, schema))


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"$ref": "other.json"},
        {"type": "TYPE_UNSPECIFIED", "minProperties": 9},
        {"required": True, "enum": 1, "anyOf": {}, "properties": []},
        {"patternProperties": {"a": {}}, "additionalProperties": False},
    ],
)
def test_what_the_check_does_not_know_passes(schema):
    assert mismatch({"a": 1}, schema) is None


@pytest.mark.parametrize("wrap", [lambda call: call, lambda call: [call]], ids=["alone", "in a list"])
def test_a_tool_call_is_not_taken_for_a_value(cassette, wrap):
    with pytest.raises(TypeError, match=r"belongs in tool_calls=\["):
        cassette.reply(wrap(cuemark.ToolCall("stock", {})))
