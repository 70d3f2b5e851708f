"""What a miss says."""

import uuid
from contextlib import suppress

import pytest
from scripted import chat, completion, json_reply

from cuemark import CassetteMiss, faults


@pytest.fixture
def miss(send, server, record, replay):
    def message(recorded, sent, url=server.chat_url, **options):
        server.respond = lambda request: json_reply(completion(str(len(server.requests))))
        with record(**options):
            for body in recorded:
                send(url, body)
        with pytest.raises(CassetteMiss) as caught, replay(**options):
            for body in sent:
                send(url, body)
        assert len(str(caught.value).splitlines()) < 25
        return str(caught.value)

    return message


def test_three_characters_in_a_44_kb_prompt(miss):
    words = [f"word{number}" for number in range(5000)]
    before = " ".join(words)
    message = miss(
        [chat("other"), chat(before), chat(before[::-1])], [chat(before.replace("word2500", "wXYZ2500"))]
    )
    assert "messages[0].content" in message
    assert "word2499 word2500 word2501" in message
    assert "word2499 wXYZ2500 word2501" in message
    assert len(message) < 700


def test_an_inserted_message_is_one_difference(miss):
    turns = [{"role": "user", "content": f"turn {number}"} for number in range(9)]
    message = miss(
        [chat(messages=turns)], [chat(messages=[*turns[:2], {"role": "user", "content": "new"}, *turns[2:]])]
    )
    assert 'at messages[2]:\n  - (nothing)\n  + {"role":"user","content":"new"}\nRecording again' in message


def test_a_miss_prices_the_model_that_will_be_called(send, server, record, replay):
    pytest.importorskip("genai_prices")
    usage = {"prompt_tokens": 100_000, "completion_tokens": 0}
    server.respond = lambda request: json_reply(completion("ok") | {"usage": usage})
    options = {"providers": {server.url: "openai"}}
    with record(**options):
        for model in ("gpt-4.1", "gpt-4.1", "gpt-4o"):
            send(server.chat_url, chat(f"Question {len(server.requests)}") | {"model": model})
    for model, price in {"gpt-4.1-mini": r"for about \$0.33", "no-such-model": "at no known price"}.items():
        with pytest.raises(CassetteMiss, match=f"300,000 tokens, {price}"), replay(**options):
            send(server.chat_url, chat("Question 0") | {"model": model})


def test_many_differences_stay_short(miss):
    assert "and in more places" in miss(
        [chat(x=list(range(99)))], [chat("a\nb\n" * 99, x=list(range(100, 199)))]
    )


def test_spacing_and_property_order_are_made_visible(miss):
    message = miss(
        [chat("Hi", s={"properties": {"a": 1, "b": 1}})], [chat("Hi ", s={"properties": {"b": 1, "a": 1}})]
    )
    assert '- "Hi"\n  + "Hi "' in message
    assert 's.properties (their order):\n  - ["a","b"]\n  + ["b","a"]' in message


def test_streaming_or_not_is_named(miss):
    assert "at stream:\n  - false\n  + true" in miss([chat()], [chat(stream=True)])


def test_two_answers_come_in_order_and_a_third_request_is_a_miss(miss, send, server, replay):
    assert "recorded twice, and has now been sent 3 times" in miss([chat()] * 2, [chat()] * 3)
    with replay() as cassette:
        for _ in range(2):
            send(server.chat_url, chat())
    assert [call.text for call in cassette.calls] == ["1", "2"]


@pytest.mark.parametrize(
    ("before", "after", "rule"),
    [
        (chat(f"Run {uuid.UUID(int=1)}"), chat(f"Run {uuid.UUID(int=2)}"), "['uuid']"),
        (chat("Today is 2027-01-01."), chat("Today is 2028-03-04."), "['datetime']"),
        (chat("Run 0a1b2c3d4e5f now"), chat("Run ffe1b2c3d4e9 now"), "['[0-9a-f]{12}']"),
        (chat(user="user_k3X9"), chat(user="user_77Qp"), "['$.user']"),
    ],
)
def test_a_rule_that_would_match_is_named(miss, before, after, rule):
    assert f"volatile={rule}" in miss([before], [after])


def test_an_edited_prompt_is_offered_no_rule(miss):
    assert "volatile" not in miss([chat("In 3 lines, on 2027-01-01")], [chat("In 5 lines, on 2027-01-02")])


def test_a_call_that_is_not_to_a_model_names_exclude_hosts(miss, server):
    assert "exclude_hosts=['127.0.0.1']" in miss(
        [], [None], f"{server.url}/vocab.txt", include_hosts="127.0.0.1"
    )


def test_text_cannot_steer_the_terminal(miss):
    message = miss([chat("a")], [chat("\x1b[2J\r\u202e", **{"\x1b]0;x": 1})])
    assert not set(message) & set("\x1b\r\u202e")


def test_use_cassette_raises_a_miss_that_the_block_swallowed(send, server, replay):
    with pytest.raises(CassetteMiss, match="does not exist"), replay(), suppress(BaseException):
        send(server.chat_url, chat())


def test_a_test_can_expect_a_miss(send, server, replay):
    with replay() as cassette:
        with pytest.raises(CassetteMiss):
            send(server.chat_url, chat())
        assert cassette.misses.pop().key


def test_a_tenant_function_that_fails_is_named(send, server, replay):
    with (
        pytest.raises(CassetteMiss, match="KeyError"),
        replay(tenant=lambda request: request.headers["absent"]),
    ):
        send(server.chat_url, chat())


def test_a_forgotten_base_url(send, server, record, replay):
    server.reply(json_reply(completion("a")))
    with record():
        send(server.chat_url, chat("Hi"))
    with pytest.raises(CassetteMiss, match=r"Restore the base URL.*`providers`"), replay():
        send("https://api.openai.com/v1/chat/completions", chat("Hi"))


def test_a_reply_whose_calls_a_fault_took(send, server, replay):
    with pytest.raises(CassetteMiss, match="an injected fault took 1 call"), replay() as cassette:
        cassette.reply("Hello")
        cassette.inject(faults.server_error(times=None))
        assert send(server.chat_url, chat("Hi")).status == 500
