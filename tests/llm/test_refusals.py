"""A script refuses what the provider refuses, and nothing that a provider took."""

import json
import re
from contextlib import nullcontext

import httpx2
import pytest
from scripted import completion, json_reply

from cuemark import Call, CassetteMiss, Recording, ToolCall
from cuemark.llm.answers.refusals import breaches_of
from cuemark.llm.apis.registry import APIS
from cuemark.wire.messages import Request, Response

CHAT, RESPONSES = "https://api.openai.com/v1/chat/completions", "https://api.openai.com/v1/responses"
CLAUDE = "https://api.anthropic.com/v1/messages"
GOOGLE, AWS = (
    "https://generativelanguage.googleapis.com/v1beta",
    "https://bedrock-runtime.us-east-1.amazonaws.com",
)
LOCAL = "http://127.0.0.1:9/v1/chat/completions"
HI = {"role": "user", "content": "Hi"}
LONG = "Count it twice. " * 300_000
THINKS = {"type": "enabled", "budget_tokens": 1024}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": []}
SAID = {"role": "assistant", "id": "msg_1", "content": "Yes"}
CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "3"}
USE, RESULT = {"type": "tool_use", "id": "t", "name": "f"}, {"type": "tool_result", "tool_use_id": "t"}
MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}
CALLED, RETURNED = {"functionCall": {"name": "f"}}, {"functionResponse": {"name": "f"}}
SIGNED = CALLED | {"thoughtSignature": "c2ln"}
AWS_USE, AWS_RESULT = {"toolUse": {"toolUseId": "t"}}, {"toolResult": {"toolUseId": "t"}}
CLOSED = {"type": "object", "additionalProperties": False}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def asks(*ids):
    return {"role": "assistant", "tool_calls": [{"id": one, "function": {"name": "f"}} for one in ids]}


def gives(call):
    return {"role": "tool", "tool_call_id": call, "content": "3"}


def function(name="f", **more):
    return [{"type": "function", "function": {"name": name, **more}}]


def chat(*messages, url=CHAT, **more):
    return url, {"model": "gpt-4o", "messages": list(messages or [HI]), **more}


def mistral(*messages):
    return chat(*messages, url="https://api.mistral.ai/v1/chat/completions", model="mistral-small-latest")


def responses(*items, **more):
    return RESPONSES, {"model": "gpt-5", "input": [HI, *items], **more}


def claude(*messages, **more):
    return CLAUDE, {"model": "claude-haiku-4-5", "messages": list(messages or [HI]), **more}


def gemini(*turns, model="gemini-3-flash-preview"):
    turns = enumerate([[{"text": "Hi"}], *turns])
    contents = [{"role": "model" if at % 2 else "user", "parts": parts} for at, parts in turns]
    return f"{GOOGLE}/models/{model}:generateContent", {"contents": contents}


def converse(*messages, name="f"):
    tools = {"toolConfig": {"tools": [{"toolSpec": {"name": name}}]}} if name else {}
    messages = [user({"text": "Hi"}), *messages]
    return f"{AWS}/model/anthropic.claude-haiku-4-5/converse", {"messages": messages, **tools}


def strict(**schema):
    return chat(tools=function(strict=True, parameters=schema))


REFUSED = [
    ("result-without-call", chat(HI, gives("a"))),
    ("result-without-call", chat(HI, gives("a"), url=LOCAL)),
    ("call-without-result", chat(HI, asks("a", "b"), gives("a"))),
    ("part-without-type", chat(user({"text": "Hi"}))),
    ("tool-call-id", chat(HI, asks("a" * 41), gives("a" * 41))),
    ("tool-name", chat(tools=function("get stock"))),
    ("tool-name-length", chat(tools=function("f" * 129))),
    ("strict-tool", strict(type="object")),
    ("strict-tool", strict(**CLOSED, properties={"a": {"type": "string"}})),
    ("strict-tool", strict(**CLOSED, properties={"a": {}}, required=["a"])),
    ("strict-output", responses(text={"format": {"strict": True, "schema": {"type": "object"}}})),
    ("json-mode", chat(response_format={"type": "json_object"})),
    ("temperature", chat(temperature=-1)),
    ("temperature", responses(temperature=2.5)),
    ("parallel_tool_calls-without-tools", chat(parallel_tool_calls=False)),
    ("metadata-without-store", chat(metadata={"a": "b"})),
    ("stream_options-without-stream", chat(stream_options={"include_usage": True})),
    ("context-window", chat({"role": "user", "content": LONG})),
    ("result-without-call", mistral(HI, gives("abcdefghi"))),
    ("call-without-result", mistral(HI, asks("abcdefghi"), HI)),
    ("last-role", mistral(HI, SAID)),
    ("tool-call-id", mistral(HI, asks("a"), gives("a"))),
    ("one-choice", chat(url="https://api.groq.com/openai/v1/chat/completions", n=2)),
    ("frequency-penalty", chat(url=f"{GOOGLE}/openai/chat/completions", frequency_penalty=1)),
    (
        "lost-signature",
        chat(HI, asks("a"), gives("a"), url=f"{GOOGLE}/openai/chat/completions", model="gemini-3-pro"),
    ),
    ("result-without-call", responses(OUTPUT)),
    ("call-without-result", responses(CALL, HI)),
    ("reasoning-without-its-item", responses(THOUGHT, HI)),
    ("lost-signature", responses(THOUGHT, SAID, HI, store=False)),
    ("reasoning-status", responses(THOUGHT | {"status": None}, SAID, HI)),
    ("tool-call-id", responses(CALL | {"id": "call_1"}, OUTPUT)),
    ("tool-choice", responses(tool_choice={"type": "function", "name": "f"})),
    ("result-without-call", claude(user(RESULT))),
    ("call-without-result", claude(HI, assistant(USE), HI)),
    ("tool-call-id", claude(HI, assistant(USE | {"id": "a.b"}), user(RESULT | {"tool_use_id": "a.b"}))),
    ("empty-text", claude(user({"type": "text", "text": ""}))),
    ("lost-signature", claude(HI, assistant({"type": "thinking", "thinking": "Hm"}), HI)),
    ("null-system", claude(system=None)),
    ("cache-markers", claude(user(*[MARKED] * 4), system=[MARKED])),
    ("thinking-budget", claude(thinking=THINKS | {"budget_tokens": 1023})),
    ("thinking-temperature", claude(thinking=THINKS, temperature=0)),
    ("thinking-top-k", claude(thinking=THINKS, top_k=5)),
    ("thinking-top-p", claude(thinking=THINKS, top_p=0.9)),
    ("thinking-forced-tool", claude(thinking=THINKS, tool_choice={"type": "any"})),
    ("context-window", claude({"role": "user", "content": LONG})),
    ("result-without-call", gemini([{"text": "Yes"}], [RETURNED])),
    ("call-without-result", gemini([SIGNED, CALLED], [RETURNED])),
    ("lost-signature", gemini([CALLED], [RETURNED], [SIGNED], [RETURNED])),
    ("tools-without-config", converse(assistant(AWS_USE), user(AWS_RESULT), name=None)),
    ("result-without-call", converse(assistant({"text": "Yes"}), user(AWS_RESULT))),
    ("call-without-result", converse(assistant(AWS_USE), user({"text": "Hi"}))),
    ("lost-signature", converse(assistant({"reasoningContent": {"reasoningText": {"text": "Hm"}}}), HI)),
    ("tool-name", converse(name="get stock")),
    ("tool-name-length", converse(name="f" * 65)),
    ("result-without-call", (f"{AWS}/model/anthropic.claude-haiku-4-5/invoke", claude(user(RESULT))[1])),
]
TAKEN = {
    "results in another order": chat(HI, asks("a", "b"), gives("b"), gives("a")),
    "a local model": chat(HI, gives("a"), url=LOCAL, model="qwen3"),
    "a gateway without a name": chat(HI, gives("a"), url="https://llm.example.com/v1/chat/completions"),
    "another provider's rule": chat(HI, SAID, n=2),
    "an image, however large": chat(user({"type": "image_url", "image_url": {"url": "a/b+" * 300_000}})),
    "many bytes in few tokens": chat({"role": "user", "content": "Hi" + " " * 1_000_000}),
    "a server that truncates": responses({"role": "user", "content": LONG}, truncation="auto"),
    "a call that the server holds": responses(OUTPUT, previous_response_id="resp_1"),
    "a result for a search": responses(CALL | {"type": "tool_search_call"}, OUTPUT),
    "sealed reasoning": responses(THOUGHT | {"encrypted_content": "x"}, SAID, HI, store=False),
    "results in two messages": claude(
        HI, assistant(USE, USE | {"id": "u"}), user(RESULT), user(RESULT | {"tool_use_id": "u"})
    ),
    "null markers": claude(user(*[MARKED] * 4, MARKED | {"cache_control": None})),
    "only the first call signed": gemini([SIGNED, CALLED], [RETURNED, RETURNED]),
    "an earlier turn unsigned": gemini([CALLED], [RETURNED], [{"text": "3"}], [{"text": "Thanks"}]),
    "an older Gemini": gemini([CALLED], [RETURNED], model="gemini-2.5-flash"),
}


@pytest.fixture(scope="module")
def post():
    with httpx2.Client() as client:
        yield lambda url, body: client.post(url, json=body)


def call_of(url, body):
    return Call.of(Recording(Response(200), Request("POST", url, {}, body)))


@pytest.mark.parametrize(("rule", "sent"), REFUSED, ids=[rule for rule, _ in REFUSED])
def test_a_refused_request_leaves_the_reply_and_the_failure_names_the_rule(replay, post, rule, sent):
    with pytest.raises(CassetteMiss, match=f"refused call 0, .* rule {rule}: "), replay() as cassette:
        cassette.reply("Fine.")
        answer = post(*sent)
    assert answer.status_code == (404 if sent[1].get("store") is False else 400)


@pytest.mark.parametrize("name", TAKEN)
def test_what_the_provider_takes_is_answered(replay, post, name):
    with replay() as cassette:
        cassette.reply("Fine.")
        assert post(*TAKEN[name]).status_code == 200


@pytest.mark.parametrize(("name", "status"), [("openai", 400), ("local", 200)])
@pytest.mark.parametrize("base", ["http://127.0.0.1:9", "https://llm.example.com"])
def test_the_name_in_providers_decides(replay, post, base, name, status):
    with replay(providers={base: name}) as cassette:
        cassette.reply("Fine.", times=None)
        assert post(*chat(HI, gives("a"), url=f"{base}/v1/chat/completions")).status_code == status
        post(*chat())


def test_an_app_that_handles_the_refusal_passes_and_pays_nothing_for_it(replay, post):
    system = {"role": "system", "content": "Be brief. " * 2000}
    with replay() as cassette:
        cassette.reply("Fine.")
        error = post(*chat(system, HI, asks("a"), HI)).json()["error"]
        post(*chat(system, HI))
        cassette.assert_budget(input_tokens=cassette.calls[1].usage.input_tokens)
    assert (error["type"], error["param"]) == ("invalid_request_error", "messages.[3].role")
    assert (cassette.calls[1].text, cassette.calls[1].usage.cache_read) == ("Fine.", 0)


def test_each_turn_of_a_growing_history_gets_the_verdict_that_it_would_get_alone(replay, post):
    first = [HI, asks("a"), gives("a")]
    histories = [
        (first, 200),
        ([*first, gives("a")], 200),
        ([*first, asks("b"), HI], 400),
        ([*first, asks("b"), gives("b")], 200),
        ([*first, asks("b"), gives("c")], 400),
        ([HI, asks("z"), gives("a"), asks("b"), gives("b")], 400),
        (first[:2], 400),
    ]
    with replay() as cassette:
        cassette.reply("Fine.", times=None)
        assert [(one, post(*chat(*one)).status_code) for one, _ in histories] == histories


@pytest.mark.parametrize("stream", [False, True])
def test_a_scripted_answer_that_the_server_holds_needs_its_tool_results(replay, post, stream):
    tools = [{"type": "function", "name": "f"}]
    with replay() as cassette:
        cassette.reply(tool_calls=[ToolCall("f", {}, "c")])
        cassette.reply("Fine.", times=2)
        first = re.search(r"resp_\w+", post(*responses(stream=stream, tools=tools)).text)[0]
        lost, wrong, right = (
            post(*responses(*items, previous_response_id=first))
            for items in ([], [OUTPUT | {"call_id": "d"}], [OUTPUT])
        )
        later = post(*responses(previous_response_id=right.json()["id"]))
    assert [one.status_code for one in (lost, wrong, right, later)] == [400, 400, 200, 200]
    assert lost.json()["error"]["message"] == "No tool output found for function call c."


def test_a_history_that_grows_past_the_window_is_refused_then(replay, post):
    turn = {"role": "user", "content": "Remarkably straightforward. " * 15_000}  # at least 45,000 tokens
    with replay() as cassette:
        cassette.reply("Fine.", times=None)
        assert [post(*chat(*[turn] * n)).status_code for n in (1, 2, 3)] == [200, 200, 400]


@pytest.mark.parametrize("url", [f"{GOOGLE}/openai/chat/completions", gemini()[0]])
def test_a_history_that_keeps_the_scripts_signature_is_answered(replay, post, url):
    with replay() as cassette:
        cassette.reply(tool_calls=[ToolCall("f", {}, "a")], times=2)
        if url.endswith("completions"):
            given = {"url": url, "model": "gemini-3-pro"}
            said = post(*chat(**given)).json()["choices"][0]["message"]
            assert post(*chat(HI, said, gives("a"), **given)).status_code == 200
        else:
            said = post(*gemini()).json()["candidates"][0]["content"]["parts"]
            assert post(*gemini(said, [RETURNED])).status_code == 200


@pytest.mark.parametrize("url", [RESPONSES, "http://127.0.0.1:9/v1/responses"])
def test_a_stateless_history_with_the_scripts_own_reasoning_is_answered(replay, post, url):
    with replay() as cassette:
        cassette.reply("Yes", reasoning="Hm", times=2)
        said = post(url, responses(store=False)[1]).json()["output"]
        assert post(url, responses(*said, HI, store=False)[1]).status_code == 200


def test_the_tests_own_error_names_the_rule(pytester):
    pytester.makepyfile(f"""
        import httpx2

        def test_it(cassette):
            cassette.reply("Fine.")
            assert httpx2.post({CHAT!r}, json={chat(HI, gives("a"))[1]!r}).is_success
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E*cuemark: The script refused call 0, *openai's rule result-without-call*"])


def test_a_miss_says_that_the_call_would_be_refused(replay, post):
    with pytest.raises(CassetteMiss, match="refused by openai's rule call-without-result"), replay() as tape:
        tape.reply("Fine.", when=lambda call: call.messages[-1].tool_results)
        post(*chat(HI, asks("a"), HI))


@pytest.mark.parametrize(
    "odd", [None, 1, "x", [], [None], [[]], {}, [{"role": [], "content": {}, "type": {}}]]
)
def test_the_rules_take_any_json(odd):
    for _, (url, body) in REFUSED:
        for field in body.keys() - {"model"}:
            sent = json.dumps({**body, field: odd}).encode()
            assert len(sent) > 10_000 or all(one.message for one in breaches_of(call_of(url, sent)))


def test_no_request_that_a_provider_took_breaks_a_rule(corpus, corpus_reader):
    taken, refused = 0, set()
    for file in json.loads((corpus / "manifest.json").read_text()):
        for one in corpus_reader.read(corpus / file["file"]):
            call = call_of(one.url, one.request_body)
            if one.status == 200:
                assert not breaches_of(call), file["file"]
                taken += call.endpoint.api in APIS
            else:
                refused |= {b.message in one.response_body.decode() for b in breaches_of(call)}
    assert taken > 150
    assert refused == {True}  # in the provider's very words


@pytest.mark.filterwarnings("ignore:1 accepted")
@pytest.mark.parametrize(("recorded", "is_accepted"), [([HI], False), ([HI, gives("b")], True)])
def test_accept_gives_no_answer_to_a_request_that_breaks_a_new_rule(
    server, record, post, recorded, is_accepted
):
    server.reply(json_reply(completion("Fine.")))
    with record():
        post(*chat(*recorded, url=server.chat_url))
    objection = pytest.raises(CassetteMiss, match=r"cannot be accepted: .* rule result-without-call")
    with nullcontext() if is_accepted else objection, record(record="accept"):
        assert post(*chat(HI, gives("a"), url=server.chat_url)).status_code == 200


def test_a_tool_call_waits_for_a_request_that_offers_the_tool(replay, post):
    with replay() as cassette:
        cassette.reply(tool_calls=[ToolCall("stock", {})])
        cassette.reply("A title", times=2)
        for tools in ([], function("other"), function("stock")):
            post(*chat(tools=tools))
    assert [(call.text, len(call.tool_calls)) for call in cassette.calls] == [("A title", 0)] * 2 + [("", 1)]


@pytest.mark.parametrize("has_other_reply", [False, True])
def test_a_tool_that_is_never_offered_is_named(replay, post, has_other_reply):
    with pytest.raises(CassetteMiss, match=r"Reply 1 .* offers 'stok'.*when="), replay() as cassette:
        cassette.reply(tool_calls=[ToolCall("stok", {})])
        if has_other_reply:
            cassette.reply("Done.")
        post(*chat(tools=function("stock")))


def test_with_when_a_reply_calls_a_tool_that_does_not_exist(replay, post):
    with replay() as cassette:
        cassette.reply(tool_calls=[ToolCall("invented", {})], when=lambda call: True)
        post(*chat(tools=function("stock")))
    assert cassette.calls[0].tool_calls[0].name == "invented"
