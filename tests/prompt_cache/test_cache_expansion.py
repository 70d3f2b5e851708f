"""`expand` returns what `project` cut, and the model gets to read it."""

import json
import re
import subprocess
import sys

import needles
import pytest
from cache_calls import log, tool_turn, user, using_tools
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from cuemark import CacheMarkLedger, expand, expand_tool, project
from cuemark.compress.check import samples
from cuemark.strategies import tool_outputs

HANDLE = re.compile(r"cuemark:[0-9a-f]+")
NOTE = r"\[(cuemark:[0-9a-f]+) \d+ (?:line|character)s? left out\]"
# A note for items or keys is a JSON string, whose quotes are escaped if the JSON is itself in a string.
ANY_NOTE = re.compile(
    rf'{NOTE}|(\\*")\[(cuemark:[0-9a-f]+) \d+ (?:items? left out\]\2|keys? left out\]\2:null)'
)
TEXTS = st.lists(
    tool_outputs(max_chars=2500) | st.text() | st.sampled_from(["\r\n", "\r", '\\"😀\ud800']), max_size=4
).map("".join)
DOCUMENTS = st.recursive(
    st.none() | st.floats() | st.integers() | TEXTS,
    lambda inner: (
        st.lists(inner, max_size=8)
        | st.dictionaries(st.text(max_size=3), inner, max_size=4)
        | inner.map(json.dumps)
        | inner.map(lambda value: {f"key {n}": value if n == 20 else n for n in range(40)})
    ),
    max_leaves=8,
)


def send(history):
    with CacheMarkLedger() as ledger:
        return project(history, ledger=ledger, provider_id="local", min_output_chars=1)


def restored(text):
    history = tool_turn(1, text)
    return ANY_NOTE.sub(lambda note: expand(note[1] or note[3], history), send(history)[-1]["content"])


def first_handle(history):
    return HANDLE.search(json.dumps(send(history)))[0]


@seed(1)
@settings(max_examples=100, deadline=None, database=None)
@given(TEXTS.filter(bool))
def test_substituting_every_handle_gives_back_the_text(text):
    assert restored(text) == text


@seed(2)
@settings(max_examples=100, deadline=None, database=None)
@given(DOCUMENTS, st.sampled_from([None, 2]), st.booleans())
def test_substituting_every_handle_gives_back_the_json_as_it_was_written(document, indent, ensure_ascii):
    text = json.dumps(document, indent=indent, ensure_ascii=ensure_ascii)
    assert restored(text) == text
    json.loads(send(tool_turn(1, text))[-1]["content"])


@pytest.mark.parametrize("kind", needles.KINDS)
def test_nothing_is_lost_of_any_kind(kind):
    [(text, _)] = needles.outputs(kind, [0])
    assert restored(text) == text


def test_a_text_inside_data_comes_back_without_escapes():
    text = log(1).replace("INFO", '"😀\\')
    history = tool_turn(1, text, "gemini")
    short = send(history)[-1]["parts"][0]["functionResponse"]["response"]["output"]
    assert short != text == re.sub(NOTE, lambda note: expand(note[1], history), short)


def test_another_process_needs_only_the_history():
    history = tool_turn(1)
    handle = first_handle(history)
    program = "import cuemark, json, sys; print(json.dumps(cuemark.expand(*json.load(sys.stdin))))"
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=json.dumps([handle, history]).encode()
    )
    assert json.loads(printed) == expand(handle, history)


@pytest.mark.parametrize(
    "quoted",
    ["{}", " `cuemark:{}`.\n", "[cuemark:{} 9 lines left out]", "cuemark:<{}>", '{{"handle": "{}"}}'],
)
def test_a_handle_may_be_quoted_loosely(quoted):
    history = tool_turn(1)
    handle = first_handle(history)
    written = quoted.format(handle.removeprefix("cuemark:"))
    assert expand(written, history) == expand(written.upper(), history) == expand(handle, history)


def test_each_error_says_what_to_do():
    history = tool_turn(1)
    with pytest.raises(LookupError, match=r"cuemark:0123456789\. Copy the handle exactly"):
        expand("cuemark:0123456789", history)
    with pytest.raises(LookupError, match="'the log' is not a handle"):
        expand("the log", history)
    with pytest.raises(LookupError, match="already compressed"):
        expand(first_handle(history), send(history))
    with pytest.raises(TypeError, match="list of messages, not str"):
        expand(first_handle(history), log(1))
    with pytest.raises(ValueError, match=r"'anthropic'.* not 'smoke signals'"):
        expand_tool("smoke signals")


@pytest.mark.parametrize("api", samples.SAMPLED)
@pytest.mark.parametrize("name", ["cuemark_expand", "renamed"])
def test_an_expansion_stays_whole_and_the_outputs_beside_and_after_it_do_not(api, name):
    history = [user("Hi"), *tool_turn(1, api=api)]
    handle = first_handle(history)
    uses = [("a", {"handle": handle}, log(2)), ("b", {}, log(3))]
    turn = json.dumps(using_tools(api, *uses)).replace('"read"', f'"{name}"', 1)
    history += json.loads(turn) + using_tools(api, ("a", {}, log(4)))
    sent = json.dumps(send(history))
    assert [json.dumps(log(n)) in sent for n in (1, 2, 3, 4)] == [False, True, False, False]


def test_an_expansion_is_known_by_its_name_where_calls_have_no_ids():
    calls = [{"functionCall": {"name": name, "args": {}}} for name in ("cuemark_expand", "read")]
    results = [
        {"functionResponse": {"name": name, "response": {"text": log(1)}}}
        for name in ("cuemark_expand", "read")
    ]
    sent = send([{"role": "model", "parts": calls}, {"role": "user", "parts": results}])
    assert [a == b for a, b in zip(sent[1]["parts"], results, strict=True)] == [True, False]


def test_each_sdk_accepts_its_tool():
    import botocore.session
    import botocore.validate
    from anthropic.types import ToolParam
    from google.genai import types
    from openai.types.chat import ChatCompletionFunctionTool
    from openai.types.responses import FunctionTool

    assert ChatCompletionFunctionTool.model_validate(expand_tool("openai")).function.name == "cuemark_expand"
    assert FunctionTool.model_validate(expand_tool("openai-responses")).parameters["required"] == ["handle"]
    assert {"name", "input_schema"} <= set(expand_tool("Anthropic")) <= set(ToolParam.__annotations__)
    assert types.Tool.model_validate(expand_tool("google")).function_declarations[0].name == "cuemark_expand"
    model = botocore.session.get_session().get_service_model("bedrock-runtime")
    botocore.validate.validate_parameters(expand_tool("bedrock"), model.shape_for("Tool"))
