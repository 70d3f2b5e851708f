"""`record="accept"`, and what a miss says about the edit."""

import json
from datetime import UTC, date, datetime
from functools import partial
from uuid import uuid4

import cache_calls
import pytest
from scripted import chat, completion, json_reply

import cuemark
from cuemark import CassetteMiss, CassetteWarning
from cuemark.llm.answers.accept_check import misfit

pytestmark = pytest.mark.filterwarnings("ignore:.*accepted:cuemark.CassetteWarning")
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}


@pytest.fixture(autouse=True)
def _numbered_answers(server):
    server.respond = lambda request: json_reply(completion(f"answer {len(server.requests)}"))


@pytest.fixture
def accept(path):
    return partial(cuemark.use_cassette, path, record="accept")


@pytest.fixture
def talk(send, server):
    def talk(system, *questions):
        messages = [{"role": "system", "content": system}]
        for question in questions:
            messages.append({"role": "user", "content": question})
            answer = json.loads(send(server.chat_url, {"model": "m", "messages": messages}).body)
            messages.append(answer["choices"][0]["message"])
        return [message["content"] for message in messages[2::2]]

    return talk


def tool(name="refund", schema=ORDER, description="Refunds."):
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def test_a_whole_conversation_is_taken_over_marked_and_later_recorded_afresh(
    talk, server, record, accept, replay, path
):
    with record():
        old = talk("Be brief.", "a", "b", "c")
    with accept():
        assert talk("Be kind.", "a", "b", "c") == old
    assert len(server.requests) == 3
    with pytest.warns(CassetteWarning, match="3 accepted"), replay() as cassette:
        assert talk("Be kind.", "a", "b", "c") == old
    assert [call.accepted for call in cassette.calls] == [True] * 3
    assert "brief" not in path.read_text()
    with record():
        assert talk("Be kind.", "a", "b", "c") == ["answer 4", "answer 5", "answer 6"]
    assert [call.accepted for call in cuemark.load(path).calls] == [False] * 3


def test_each_request_takes_its_own_answer_in_any_order_and_repeats_keep_theirs(talk, record, accept):
    with record():
        for question in ("Paris?", "Cairo?", "Paris?", "Lima?"):
            talk("Be brief.", question)
    with accept() as cassette:
        answers = [talk("Something else entirely.", one)[0] for one in ("Cairo?", "Paris?", "Paris?")]
        answers += talk("Be brief.", "Lima?")
    assert answers == ["answer 2", "answer 1", "answer 3", "answer 4"]
    assert [call.accepted for call in cassette.calls] == [True, True, True, False]


def test_it_drops_no_recording_that_it_did_not_take_over(talk, record, accept, path):
    with record():
        talk("Be brief.", "Paris?"), talk("Be brief.", "Cairo?")
    with accept(drop_unused=True):
        talk("Be kind.", "Paris?")
    assert [(call.text, call.accepted) for call in cuemark.load(path).calls] == [
        ("answer 1", True),
        ("answer 2", False),
    ]


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (["Rome?"], "no single counterpart, as several"),
        (["Paris?", "Cairo?", "Rome?"], "no recorded call left"),
        (["Paris? Now!", "Paris?"], "the test still sends"),
    ],
)
def test_it_refuses_to_guess(sent, reason, talk, record, accept, path):
    with record():
        talk("s", "Paris?"), talk("s", "Cairo?")
    before = path.read_bytes()
    with pytest.raises(CassetteMiss, match=reason), accept():
        for question in sent:
            talk("s", question)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"generation_config": {"response_mime_type": "application/json"}}, "output schema"),
        ({"generation_config": {"candidate_count": 2}}, "number of answers"),
        ({"tool_config": {"function_calling_config": {"mode": "ANY"}}}, "choice of tool"),
    ],
)
def test_geminis_settings_must_fit_in_their_other_spelling_too(setting, reason):
    path, asked = "/v1beta/models/m:generateContent", {"contents": [{"parts": [{"text": "Hi"}]}]}
    recorded, sent = (cache_calls.call(path, asked | more, {}) for more in ({}, setting))
    assert f"{reason} has changed" in misfit(recorded, sent)


def with_property(name, schema, *required):
    return ORDER | {"properties": ORDER["properties"] | {name: schema}, "required": ["order", *required]}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"tools": [tool(description="Gives money back."), tool("track")]}, ""),
        ({"tools": [tool(schema=with_property("note", {"type": "string"}))]}, ""),
        ({"model": "another", "temperature": 0.5}, ""),
        ({"tools": [tool("track")]}, "'refund', which is gone"),
        ({"tools": [tool(schema=with_property("why", {"type": "string"}, "why"))]}, "schema has changed"),
        ({"tools": [tool(schema=with_property("order", {"type": "string"}))]}, "schema has changed"),
        ({"response_format": {"type": "json_object"}}, "output schema has changed"),
        ({"n": 2}, "number of answers has changed"),
        ({"tool_choice": "none"}, "choice of tool has changed"),
        ({"stream": True}, "is streamed"),
        ({"path": "/v1/responses"}, "another API"),
    ],
)
def test_an_answer_must_fit(change, reason, send, server, record, accept, replay):
    answer = completion(None)
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": '{"order": 7}'}}
    answer["choices"][0]["message"]["tool_calls"] = [call]
    server.reply(json_reply(answer))
    with record():
        send(server.chat_url, chat(tools=[tool()]))
    body = chat(tools=[tool()]) | change
    url = server.url + body.pop("path", "/v1/chat/completions")
    with pytest.raises(CassetteMiss) as miss, replay():
        send(url, body)
    assert ('record="accept"' in str(miss.value)) == (not reason)
    if reason:
        with pytest.raises(CassetteMiss, match=f"It cannot be accepted: .*{reason}"), accept():
            send(url, body)
    else:
        with accept() as cassette:
            send(url, body)
        assert cassette.calls[0].tool_calls[0].arguments == {"order": 7}


def test_a_secret_in_the_changed_request_is_not_stored(talk, record, accept, path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "Zq81Kd93aB7cD9eF1gH3")
    with record():
        talk("Be brief.", "a")
    with accept():
        talk(f"Use {secret}.", "a")
    assert "Use REDACTED" in path.read_text()


def miss_after(edited, talk, record, replay):
    with record():
        talk("Be brief.", "a")
    with pytest.raises(CassetteMiss) as miss, replay():
        talk(edited, "a")
    return str(miss.value)


@pytest.mark.parametrize(
    ("value", "what"),
    [
        (lambda: datetime.now(UTC).isoformat(), "the time"),
        (lambda: f"{datetime.now():%H:%M}", "the time"),
        (date.today, "the date"),
        (uuid4, "a random id"),
    ],
)
def test_a_miss_says_that_an_edit_breaks_the_cache(value, what, talk, record, replay):
    message = miss_after(f"It is {value()}. Be brief.", talk, record, replay)
    assert f"breaks the prompt cache: messages[0].content has what looks like {what}." in message


def test_a_fixed_date_is_no_break_and_a_miss_gives_the_cost(talk, record, replay):
    message = miss_after("We opened on 2019-04-01. Be brief.", talk, record, replay)
    assert "prompt cache" not in message
    assert "up to 1 call(s) and 7 tokens, at no known price" in message


def test_a_miss_gives_the_dollars_where_the_model_has_a_price(send, server, record, replay):
    server.reply(json_reply(completion("a", prompt_tokens=1_000_000)))
    named = {"providers": {f"{server.url}/v1": "openai"}}
    with record(**named):
        send(server.chat_url, chat("a", model="gpt-4o"))
    with pytest.raises(CassetteMiss, match=r"1,000,002 tokens, for about \$2\.50"), replay(**named):
        send(server.chat_url, chat("b", model="gpt-4o"))


def test_a_miss_says_that_history_is_now_rewritten(send, server, record, replay):
    def turns(first):
        history = [
            {"role": "system", "content": "Be brief. " * 50},
            {"role": "user", "content": "Hello there"},
        ]
        send(server.chat_url, {"model": "m", "messages": history})
        more = [{"role": "assistant", "content": "answer 1"}, {"role": "user", "content": "Go on"}]
        send(
            server.chat_url, {"model": "m", "messages": [history[0], history[1] | {"content": first}, *more]}
        )

    with record():
        turns("Hello there")
    with pytest.raises(CassetteMiss, match="breaks the prompt cache: an earlier user message was"), replay():
        turns("Hello")


def test_the_same_question_wins_over_a_smaller_edit_of_another(talk, record, accept):
    with record():
        talk("Answer briefly.", "order 2"), talk("Answer kindly.", "order 3")
    with accept():
        assert talk("Answer kindly.", "order 2") == ["answer 1"]


def test_edits_in_different_places_are_not_weighed_against_each_other(talk, record, accept):
    with record():
        talk("Answer briefly.", "order 2!"), talk("Answer kindly.", "order 3")
    with pytest.raises(CassetteMiss, match="no single counterpart"), accept():
        talk("Answer kindly.", "order 2")


def test_a_diff_pairs_calls_that_changed_order_under_one_edit(talk, tmp_path, command):
    for name, system, cities in (("a", "Be brief.", ["Rome", "Lima"]), ("b", "Be kind.", ["Lima", "Rome"])):
        with cuemark.use_cassette(tmp_path / f"{name}.json", record="missing"):
            for city in cities:
                talk(system, city)
    told = command("diff", "a.json", "b.json").out
    assert "Be kind." in told and "Rome" not in told


def test_the_mark_survives_an_export_and_an_import(talk, record, accept, path, command, tmp_path):
    with record():
        talk("Be brief.", "a")
    with accept():
        talk("Be kind.", "a")
    command("export", path, "--to", "theirs", "--no-collect")
    assert [call.accepted for call in cuemark.load(next(tmp_path.glob("theirs/**/*.yaml"))).calls] == [True]


def test_a_block_inside_counts_for_the_budget_and_gets_the_script(talk, record, server, tmp_path):
    with record() as outer:
        outer.reply("scripted")
        with cuemark.use_cassette(tmp_path / "inner.json", record="missing"):
            assert talk("s", "a") == ["scripted"]
        outer.assert_budget(calls=1)
        with pytest.raises(AssertionError):
            outer.assert_budget(calls=0)
    assert server.requests == []


def test_an_expired_answer_is_not_offered_or_accepted(talk, record, accept, replay):
    with record():
        talk("Be brief.", "a")
    with pytest.raises(CassetteMiss, match="Be brief") as caught, replay(ttl=1e-6):
        talk("Be kind.", "a")
    assert 'record="accept"' not in str(caught.value)
    with pytest.raises(CassetteMiss, match="that it replaces has expired"), accept(ttl=1e-6):
        talk("Be kind.", "a")


def test_a_miss_shows_the_request_whose_answer_accept_would_take(send, server, record, replay):
    with record():
        for prompt in ("Summarise in 3 lines", "Translate it"):
            send(server.chat_url, chat(prompt))
    with pytest.raises(CassetteMiss, match=r'(?s)- Translate it.*record="accept"'), replay():
        for prompt in ("Summarise in 3 lines", "Summarise in 5 lines"):
            send(server.chat_url, chat(prompt))


def test_an_id_that_the_provider_would_refuse_is_named_and_not_accepted(server, send, path):
    def body(id):
        call = {"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
        messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": id}]
        return {"model": "m", "messages": messages}

    server.respond = lambda request: json_reply(completion("ok"))
    providers = {server.url: "mistral"}
    with cuemark.use_cassette(path, record="missing", providers=providers):
        send(server.chat_url, body("abcdefgh1"))
    for record in ("none", "accept"):
        with (
            pytest.raises(cuemark.CassetteMiss, match="would refuse the tool-call id 'call_1'") as miss,
            cuemark.use_cassette(path, record=record, providers=providers),
        ):
            send(server.chat_url, body("call_1"))
        assert "volatile" not in str(miss.value) and "To keep the recorded" not in str(miss.value)
