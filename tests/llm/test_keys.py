import copy

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scripted import chat, completion, json_reply

from cuemark import CassetteMiss, key, stream_key

SCHEMA = {"type": "object", "properties": {"reason": {"type": "string"}, "answer": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
NAMES = st.text("abcxyz", min_size=1, max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=12,
)


def k(body, **more):
    return key(body, **{"provider": "openai", **more})


def test_the_key_is_pinned():
    """Changing this value changes the cassette format."""
    assert (
        k(chat(tools=TOOLS, temperature=0.5), tenant="acme")
        == "b07b55bb3bf47f8a61177895d7d899ba4b30d87c35fbd9e24c1ff0cacda1de1f"
    )


def test_a_streamed_call_has_the_plain_key_with_a_prefix(send, server, record):
    server.respond = lambda request: json_reply(completion("a"))
    with record(providers={server.url: "openai"}) as cassette:
        send(server.chat_url, chat())
        send(server.chat_url, chat(stream=True))
    assert [call.key for call in cassette.calls] == [k(chat()), stream_key(chat(), provider="openai")]
    assert cassette.calls[1].key == "stream:" + k(chat())


@pytest.mark.parametrize(
    "change",
    [
        {"model": "other"},
        {"messages": [{"role": "system", "content": "Hi"}]},
        {"messages": [{"role": "user", "content": "Hi "}]},
        {"messages": [{"role": "user", "content": "Hi", "name": "n"}]},
        {"messages": [{"role": "user", "content": "Hi", "cache_control": {"type": "ephemeral"}}]},
        {"temperature": 0},
        {"tools": TOOLS},
        {"tool_choice": "none"},
        {"thinking": {"type": "enabled"}},
        {"response_format": {"type": "json_object"}},
        {"stream_options": {"include_usage": True}},
        {"prompt_cache_key": "a"},
        {"invented_next_year": 1},
    ],
    ids=str,
)
def test_whatever_can_change_the_answer_changes_the_key(change):
    assert k(chat() | change) != k(chat())


def test_tenant_provider_endpoint_and_meaningful_headers_count():
    variants = [{}, {"tenant": "a"}, {"tenant": "b"}, {"provider": "groq"}, {"endpoint": "/v2/chat"}]
    variants += [
        {"headers": {name: "1"}} for name in ("anthropic-beta", "Anthropic-Version", "x-portkey-provider")
    ]
    variants += [{"endpoint": "/v1/chat/completions?api-version=1"}]
    assert len({k(chat(), **variant) for variant in variants}) == len(variants)


def test_the_values_of_tags_and_credentials_do_not_count():
    assert k(chat(metadata={"run": "1"}, safety_identifier="u", stream=False)) == k(
        chat(metadata={"run": "2"}, safety_identifier="v")
    )
    assert k(chat(), headers={"authorization": "Bearer x", "x-stainless-os": "Mac", "traceparent": "1"}) == k(
        chat()
    )
    assert k(chat(), endpoint="/v1/chat/completions?key=abc") == k(chat())
    assert k(chat(tools=[{"type": "mcp", "authorization": "a"}])) == k(
        chat(tools=[{"type": "mcp", "authorization": "b"}])
    )
    assert k(chat(temperature=1.0)) == k(chat(temperature=1))


def test_metadata_counts_where_it_is_the_point_of_the_call():
    assert k({"metadata": {"a": "1"}}, endpoint="/v1/vector_stores") != k({}, endpoint="/v1/vector_stores")


@pytest.mark.parametrize(
    "spellings",
    [
        ["required", "any", {"type": "any"}, "REQUIRED"],
        ["none", {"type": "none"}],
        ["auto", {"type": "auto"}],
        [
            {"type": "function", "function": {"name": "f"}},
            {"type": "function", "name": "f"},
            {"type": "tool", "name": "f"},
        ],
    ],
)
def test_tool_choice_is_keyed_by_meaning(spellings):
    [only] = {k(chat(tools=TOOLS, tool_choice=choice)) for choice in spellings}
    for other in ({"type": "tool", "name": "g"}, {"type": "any", "disable_parallel_tool_use": True}):
        assert k(chat(tools=TOOLS, tool_choice=other)) != only


@pytest.mark.parametrize(
    "place", [lambda tools: chat(tools=tools), lambda tools: {"input": [{"tools": tools}]}]
)
def test_the_order_of_a_schemas_properties_counts(place):
    swapped = copy.deepcopy(TOOLS)
    swapped[0]["function"]["parameters"]["properties"] = dict(reversed(SCHEMA["properties"].items()))
    assert k(place(swapped)) != k(place(TOOLS))


def test_what_orjson_would_blur_stays_distinct():
    values = [
        2**70,
        2**70 + 1,
        float("nan"),
        float("inf"),
        None,
        "\ud800",
        "\ud801",
        "\ufffd",
        -(2**63) - 1,
        -(2**63) - 2,
    ]
    assert len({k(chat(seed=value)) for value in values} - {None}) == len(values)


def test_a_body_that_cannot_be_encoded_has_no_key():
    loop = []
    loop.append(loop)
    assert [k({"a": object()}), k(loop), stream_key({"a": {1}}, provider="openai")] == [None] * 3


def shuffled(value, random):
    if isinstance(value, dict):
        return {name: shuffled(value[name], random) for name in random.sample(list(value), len(value))}
    return [shuffled(item, random) for item in value] if isinstance(value, list) else value


@given(st.dictionaries(NAMES, VALUES), st.randoms())
def test_the_order_of_fields_never_counts(body, random):
    assert k(shuffled(body, random)) == k(body)


@given(VALUES, VALUES)
def test_any_other_change_counts(first, second):
    assume(first != second)
    assert k(chat(x=first)) != k(chat(x=second))


def test_tenants_never_share_a_recording(send, server, record, replay):
    server.respond = lambda request: json_reply(completion(request.headers["x-team"]))
    options = {"tenant": lambda request: request.headers["x-team"]}
    with record(**options):
        send(server.chat_url, chat(), headers={"x-team": "red"})
        send(server.chat_url, chat(), headers={"x-team": "blue"})
    with replay(**options):
        assert b"blue" in send(server.chat_url, chat(), headers={"x-team": "blue"}).body
    with pytest.raises(CassetteMiss, match=r"differs at tenant:\n  - \w+\n  \+ green"), replay(**options):
        send(server.chat_url, chat(), headers={"x-team": "green"})


def test_a_loopback_port_does_not_count(send, server, record, replay):
    server.reply(json_reply(completion("a")))
    with record():
        send(server.chat_url, chat())
    with replay():
        assert send("http://localhost:9/v1/chat/completions", chat()).status == 200


def test_a_header_can_be_added_to_the_key(send, server, record, replay):
    server.reply(json_reply(completion("a")))
    with record(key_headers="X-Route"):
        send(server.chat_url, chat(), headers={"x-route": "eu"})
    with pytest.raises(CassetteMiss, match=r"headers\.x-route"), replay(key_headers="X-Route"):
        send(server.chat_url, chat(), headers={"x-route": "us"})


@pytest.mark.parametrize(
    ("provider", "url", "body"),
    [
        ("openai", "https://api.openai.com/v1/responses", {"input": "Hi"}),
        ("groq", "https://api.groq.com/openai/v1/chat/completions", chat()),
        ("cohere", "https://api.cohere.com/v2/chat", chat()),
        ("cohere", "https://api.cohere.com/v1/chat", {"message": "Hi"}),
        ("openrouter", "https://openrouter.ai/api/v1/chat/completions", chat()),
        ("fireworks", "https://api.fireworks.ai/inference/v1/chat/completions", chat()),
        ("google", "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", chat()),
        ("together", "https://api.together.xyz/v1/chat/completions", chat()),
        ("mistral", "https://api.mistral.ai/v1/chat/completions", chat()),
        ("llm.example.com", "https://llm.example.com/v1/chat/completions", chat(metadata={"a": "b"})),
        ("azure", "https://acme.openai.azure.com/openai/v1/chat/completions?api-version=1", chat()),
    ],
)
def test_it_is_the_key_of_the_real_call_at_each_provider(provider, url, body, send, replay):
    with pytest.raises(CassetteMiss) as missed, replay():
        send(url, body)
    assert missed.value.key == key(body, provider=provider, endpoint=url)
    assert provider == "azure" or missed.value.key == key(body, provider=provider)
