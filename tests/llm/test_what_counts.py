"""What a key counts and what it leaves out, by kind."""

import base64
import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import chat

from cuemark import key

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI, CONVERSE = "/v1beta/models/g:generateContent", "/model/m/converse"


def k(body, endpoint=CHAT, provider="openai", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return key(body, provider=provider, endpoint=endpoint, headers=headers)


@pytest.mark.parametrize(
    "name", ["accept-language", "x-invented-next-year", "x-amzn-sagemaker-inference-component", "accept"]
)
def test_a_header_that_is_not_known_counts(name):
    assert len({k(chat()), k(chat(), **{name: "text/a"}), k(chat(), **{name: "text/b"})}) == 3


@pytest.mark.parametrize(
    "name",
    [
        "user-agent",
        "x-stainless-next",
        "x-fern-platform",
        "amz-sdk-request",
        "x-amz-date",
        "x-goog-api-client",
        "baggage",
        "sentry-trace",
        "x-datadog-parent-id",
        "x-acme-request-id",
        "x-correlation-id",
        "idempotency-key",
        "openai-project",
        "anthropic-workspace-id",
        "x-goog-user-project",
        "x-amzn-bedrock-request-metadata",
        "cookie",
    ],
)
def test_noise_does_not(name):
    assert k(chat(), **{name: "1"}) == k(chat())


def test_a_media_type_counts_unless_a_library_chose_it():
    assert k(chat(), accept="application/json, text/event-stream", content_type="text/plain; a=b") == k(
        chat()
    )
    assert k(chat(), content_type="application/merge-patch+json") != k(chat())


def test_the_flag_of_a_login_is_not_a_setting():
    assert k(chat(), anthropic_beta="oauth-2025-04-20") == k(chat())
    assert k(chat(), anthropic_beta="b, oauth-2025-04-20,a") == k(chat(), anthropic_beta="a,b") != k(chat())


@pytest.mark.parametrize(
    "value", ["invalid", "sk-bad-key", "sk-invalid123", "wrongKey", "EXPIRED_TOKEN", "not-a-valid-key", ""]
)
def test_a_credential_that_says_it_is_bad_counts(value):
    basic = base64.b64encode(f":{value}".encode()).decode()
    bad = {k(chat(), authorization=f"Bearer {value}"), k(chat(), authorization=f"Basic {basic}")}
    assert bad == {k(chat(), x_api_key=value)} != {k(chat())}


@pytest.mark.parametrize(
    "value", ["dummy", "not-a-real-key", "EMPTY", "9f3bad7c01aa", "sk-proj-xbad_Q1", "badger"]
)
def test_any_other_credential_does_not(value):
    assert k(chat(), authorization=f"Bearer {value}", x_api_key="") == k(chat())


def _chat(calls, results):
    made = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in calls]
    answers = [{"role": "tool", "tool_call_id": id, "content": "1"} for id in results]
    return {"messages": [{"role": "assistant", "tool_calls": made}, *answers]}


def _responses(calls, results):
    made = [{"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": "f"} for id in calls]
    return {"input": made + [{"type": "function_call_output", "call_id": id} for id in results]}


def _turns(field, blocks, call, result):
    return lambda calls, results: {
        field: [{blocks: list(map(call, calls))}, {blocks: list(map(result, results))}]
    }


SHAPES = {
    CHAT: _chat,
    RESPONSES: _responses,
    MESSAGES: _turns(
        "messages", "content", lambda id: {"type": "tool_use", "id": id}, lambda id: {"tool_use_id": id}
    ),
    CONVERSE: _turns(
        "messages",
        "content",
        lambda id: {"toolUse": {"toolUseId": id}},
        lambda id: {"toolResult": {"toolUseId": id}},
    ),
    GEMINI: _turns(
        "contents",
        "parts",
        lambda id: {"functionCall": {"id": id}},
        lambda id: {"functionResponse": {"id": id}},
    ),
}


@pytest.mark.parametrize("endpoint", SHAPES)
def test_tool_call_ids_count_only_for_what_they_pair(endpoint):
    def of(calls, results):
        return k(SHAPES[endpoint](calls, results), endpoint)

    assert of("ab", "ab") == of("xy", "xy")
    assert len({of("ab", "ab"), of("ab", "ba"), of("ab", "aa"), of("aa", "aa"), of("ab", "ac")}) == 5


def test_the_id_of_a_call_that_the_provider_holds_counts():
    assert k(_responses("", "a"), RESPONSES) != k(_responses("", "b"), RESPONSES)


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=6), st.lists(st.integers(1, 12)))
def test_a_key_does_not_depend_on_what_was_keyed_before(ids, lengths):
    def messages(prefix):
        return [message for id in ids for message in _chat([prefix + id], [prefix + id])["messages"]]

    for length in lengths:
        k({"messages": messages("x")[:length]})
    assert k({"messages": messages("x")}) == k({"messages": messages("".join(map(str, lengths))[:30])})


USER = {"role": "user", "content": "Hi"}
TOOL = {"type": "function", "function": {"name": "f"}}


@pytest.mark.parametrize(
    ("endpoint", "plain", "spelled_out"),
    [
        (CHAT, {}, {"stream": None}),
        (CHAT, {"temperature": 1}, {"temperature": 1.0}),
        (CHAT, {"messages": [USER]}, {"messages": [USER | {"name": None, "tool_calls": None}]}),
        (MESSAGES, {"system": [{"text": "a"}]}, {"system": [{"text": "a", "cache_control": None}]}),
        (CHAT, {"metadata": {"run": "1"}}, {"metadata": {"run": "2"}}),
        (RESPONSES, {"tool_choice": {"tools": [TOOL, USER]}}, {"tool_choice": {"tools": [USER, TOOL]}}),
    ],
)
def test_what_says_the_same_has_the_same_key(endpoint, plain, spelled_out):
    before = copy.deepcopy(spelled_out)
    assert k(spelled_out, endpoint) == k(plain, endpoint)
    assert spelled_out == before


@pytest.mark.parametrize(
    ("endpoint", "plain", "spelled_out"),
    [
        *((CHAT, {}, {name: value}) for name, value in {"seed": None, "n": 1, "top_p": 1}.items()),
        (CHAT, {}, {"metadata": {"run": "1"}}),
        (CHAT, {"store": False}, {"store": True}),
        (CHAT, {"tools": [TOOL]}, {"tools": [TOOL | {"function": {"name": "f", "strict": False}}]}),
        (RESPONSES, {}, {"text": {"format": {"type": "text"}}}),
        (RESPONSES, {"reasoning": {}}, {"reasoning": {"effort": None}}),
        (MESSAGES, {}, {"system": None}),
        (MESSAGES, {"cache_control": {"type": "e"}}, {"cache_control": {"type": "e", "ttl": "5m"}}),
        (GEMINI, {}, {"generationConfig": {"candidateCount": 1}}),
        ("/v1/embeddings", {}, {"dimensions": None}),
    ],
    ids=str,
)
def test_a_field_that_only_one_side_has_counts(endpoint, plain, spelled_out):
    assert k(spelled_out, endpoint) != k(plain, endpoint)


@pytest.mark.parametrize("provider", ["localhost", "gateway", "llm.example.com"])
def test_a_tag_counts_by_its_value_at_a_host_that_we_do_not_know(provider):
    assert k({"metadata": {"tags": ["a"]}}, provider=provider) != k(
        {"metadata": {"tags": ["b"]}}, provider=provider
    )


@pytest.mark.parametrize(
    ("provider", "endpoint", "legal", "refused"),
    [
        ("openai", CHAT, "c" * 40, "c" * 41),
        ("mistral", CHAT, "abcDEF123", "call_1234"),
        ("anthropic", MESSAGES, "toolu_1-a", "functions.f:0"),
        ("bedrock", CONVERSE, "functions.f:0", "a b"),
    ],
)
def test_an_id_that_its_provider_would_refuse_counts(provider, endpoint, legal, refused):
    def of(id, provider=provider):
        return k(SHAPES[endpoint]([id], [id]), endpoint, provider)

    assert of(legal) == of("abcdefghi") != of(refused)
    assert endpoint == CONVERSE or of(legal, "localhost") == of(refused, "localhost")


def test_the_id_of_a_responses_item_must_start_with_fc():
    def of(id):
        return k({"input": [{"type": "function_call", "id": id, "call_id": "a"}]}, RESPONSES)

    assert of("fc_1") == of("fc_2") != of("item_1")


@pytest.mark.parametrize(
    ("endpoint", "place"),
    [
        (MESSAGES, lambda data: {"messages": [{"content": [{"type": "tool_use", "input": data}]}]}),
        (GEMINI, lambda data: {"contents": [{"parts": [{"functionResponse": {"response": data}}]}]}),
        (CONVERSE, lambda data: {"messages": [{"content": [{"toolResult": {"content": [{"json": data}]}}]}]}),
        (CHAT, lambda data: {"tools": [{"function": {"parameters": data}}]}),
        (CHAT, lambda data: {"chat_template_kwargs": data}),
        ("/api/chat", lambda data: {"format": data}),
        ("/v1/assistants/a", lambda data: data),
    ],
)
def test_a_null_or_an_id_in_data_counts(endpoint, place):
    variants = [{}, {"default": None}, {"tool_call_id": "a", "id": "a"}, {"tool_call_id": "b", "id": "b"}]
    assert len({k(place(data), endpoint) for data in variants}) == len(variants)
