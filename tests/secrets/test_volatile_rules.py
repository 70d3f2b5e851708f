"""Parts of a prompt that change on each run."""

import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import provider_shapes as shapes
import pytest
from scripted import DONE, chat, completion, delta, json_reply, sse, sse_reply

from cuemark import CassetteMiss, OptionError

OLD, NEW, OTHER = (str(uuid.uuid5(uuid.NAMESPACE_DNS, name)) for name in "abc")
THEN = datetime(2026, 9, 2, 9, 5, 7, 123456, timezone(timedelta(hours=-7), "PDT"))
NOW = datetime(2027, 12, 25, 23, 59, 0, 0, UTC)


@pytest.fixture
def again(send, server, record, replay):
    """Records one body without rules, then replays another under `rules`. Gives the replayed call."""

    def run(before, after, rules, reply=None, paths=("/v1/chat/completions",) * 2):
        server.reply(reply or json_reply(completion("ok")))
        with record():
            send(server.url + paths[0], before)
        with replay(volatile=rules) as cassette:
            body = send(server.url + paths[1], after).body
        assert body == cassette.calls[0].response.body
        return cassette.calls[0]

    return run


def test_an_id_is_masked_and_echoed_on_every_library(client, server, record, replay, path):
    server.reply(sse_reply(delta(f"Order {OLD[:5]}"), delta(OLD[5:20]), delta(f"{OLD[20:]} shipped"), DONE))
    with record(volatile="uuid"):
        client.send(server.chat_url, chat(OLD, stream=True))
    saved = path.read_bytes()
    with record(volatile="uuid") as cassette:
        assert len(client.send(server.chat_url, chat(NEW, stream=True)).chunks) == 4
    assert cassette.calls[0].text == f"Order {NEW} shipped"
    assert (path.read_bytes(), len(server.requests)) == (saved, 1)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "date:%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y%m%dT%H%M%SZ"),
        *("%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%d %H:%M:%S %Z", "%Y-%m-%d (%A)", "%Y-%m-%d %A"),
        *("%A, %B %d, %Y", "%B %d, %Y at %I:%M %p", "%d %b %Y", "%a, %d %b %Y %H:%M:%S %z"),
        *("%c", "%a %b %e %H:%M:%S %Z %Y", "%H:%M", "time:%H:%M:%S", "%I:%M %p"),
    ],
)
def test_a_date_in_a_usual_form_is_masked(form, again):
    before, after = (chat(f"It is {moment.strftime(form)}. Go.") for moment in (THEN, NOW))
    assert again(before, after, "datetime").text == "ok"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("John 3:16", "John 3:17"),
        ("The score is 45:30", "The score is 45:31"),
        ("Market 12 2020", "Market 13 2020"),
        ("Decision 1, 2024", "Decision 2, 2024"),
        ("Monkey 2026-01-01", "Monday 2026-01-01"),
        ("On 2026-01-01 pay 5", "On 2026-01-01 pay 6"),
        (f"Open {OLD}", f"Close {NEW}"),
        (f"Open {OLD}", "Open "),
    ],
)
def test_what_is_no_date_or_id_still_counts(before, after, again):
    with pytest.raises(CassetteMiss):
        again(chat(before), chat(after), ["uuid", "datetime"])


def test_a_dated_model_still_counts_in_the_body(again):
    with pytest.raises(CassetteMiss, match="model"):
        again(chat(model="gpt-4o-2024-08-06"), chat(model="gpt-4o-2024-11-20"), "datetime")


@pytest.mark.parametrize(
    "path",
    ["/v1/models/m-{}:generateContent", "/openai/deployments/d/chat/completions?api-version={}"],
)
def test_a_dated_model_or_version_still_counts_in_the_url(path, again):
    with pytest.raises(CassetteMiss):
        again(chat(), chat(), "datetime", paths=[path.format(day) for day in ("2024-08-06", "2024-11-20")])


def test_an_id_in_the_url_is_masked(again):
    paths = [f"/tenants/{value}/v1/chat/completions?after={value}" for value in (OLD, NEW)]
    assert again(chat(), chat(), "uuid", json_reply(completion(OLD)), paths).events == [completion(NEW)]


def test_an_id_in_a_body_that_is_not_json_is_masked(send, server, record, replay):
    server.reply(json_reply({"id": OLD}))
    with record(include_hosts="127.0.0.1"):
        send(f"{server.url}/upload", b"\xff" + OLD.encode())
    with replay(include_hosts="127.0.0.1", volatile="uuid"):
        assert json.loads(send(f"{server.url}/upload", b"\xff" + NEW.encode()).body) == {"id": NEW}


@pytest.mark.parametrize("rule", [r"run-\d+", re.compile(r"RUN-\d+", re.I), r"(?<=run-)\d*"], ids=str)
def test_a_regular_expression_is_masked_and_echoed(rule, again):
    reply = json_reply(completion("run-1234567, not run-12345678"))
    assert again(chat("run-1234567"), chat("run-89"), rule, reply).text == "run-89, not run-12345678"


@pytest.mark.parametrize(
    "rule", ["$.messages[0].content", "$.messages[-1].content", "$.messages[*].content", "$['messages'][0].*"]
)
def test_a_json_path_is_masked(rule, again):
    assert (
        again(chat("Paris"), chat([{"type": "text", "text": "Rome"}]), [rule, "$.absent[3].x"]).text == "ok"
    )


def test_a_json_path_masks_nothing_else(again):
    with pytest.raises(CassetteMiss, match="temperature"):
        again(chat(seed=1, temperature=0), chat(seed=2, temperature=1), "$.seed")


def test_the_order_of_a_schemas_properties_still_counts(again):
    def asking(*names):
        return chat(OLD, tools=[{"function": {"parameters": {"properties": {name: {} for name in names}}}}])

    with pytest.raises(CassetteMiss, match="their order"):
        again(asking("a", "b"), asking("b", "a"), "uuid")


def test_two_ids_keep_their_roles_whatever_the_order_of_fields(again):
    before = chat(f"from {OLD}", extra={"to": NEW})
    after = dict(reversed(chat(f"from {NEW}", extra={"to": OLD}).items()))
    assert again(before, after, "uuid", json_reply(completion(f"{OLD}>{NEW}"))).text == f"{NEW}>{OLD}"


def test_tomorrow_is_echoed_once_when_it_has_become_today(again):
    before, after = chat("2026-01-01 to 2026-01-02"), chat("2026-01-02 to 2026-01-03")
    reply = sse_reply(delta("2026-01"), delta("-01, 2026-01-02"), DONE)
    stream = {"stream": True}
    assert again(before | stream, after | stream, "datetime", reply).text == "2026-01-02, 2026-01-03"


def test_a_value_with_two_successors_is_left_as_recorded(again):
    before, after = chat("Today 2026-01-01, due 2026-01-01"), chat("Today 2027-05-05, due 2026-01-01")
    assert again(before, after, "datetime", json_reply(completion("Due 2026-01-01"))).text == "Due 2026-01-01"


def test_an_id_is_echoed_in_tool_arguments_that_deltas_split(again):
    def part(**function):
        return sse({"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, "function": function}]}}]})

    reply = sse_reply(
        part(name="get", arguments=f'{{"id": "{OLD[:9]}'), part(arguments=f'{OLD[9:]}"}}'), DONE
    )
    call = again(chat(OLD, stream=True), chat(NEW, stream=True), "uuid", reply)
    assert call.tool_calls[0].arguments == {"id": NEW}


def test_an_id_is_echoed_in_an_aws_event_stream(again):
    reply = shapes.aws_reply(
        [("contentBlockDelta", {"delta": {"text": text}}) for text in (OLD[:7], OLD[7:])]
    )
    assert again(chat(OLD), chat(NEW), "uuid", reply, ["/model/m/converse-stream"] * 2).text == NEW


def test_a_conversation_that_carries_its_id_on_replays(send, server, record, replay):
    def talk(case):
        history = [{"role": "system", "content": f"Case {case}"}]
        for _ in range(3):
            answer = json.loads(send(server.chat_url, {"model": "m", "messages": history}).body)
            history += [answer["choices"][0]["message"], {"role": "user", "content": "Go on"}]
        return [message["content"] for message in history[1::2]]

    server.respond = lambda request: json_reply(completion(f"{OLD} step {len(server.requests)}"))
    with record(volatile="uuid"):
        talk(OLD)
    with replay(volatile="uuid"):
        assert talk(NEW) == [f"{NEW} step {step}" for step in (1, 2, 3)]


def test_concurrent_calls_that_differ_only_in_an_id_each_get_their_own_back(send, server, record, replay):
    def ask(value):
        return json.loads(send(server.chat_url, chat(value)).body) == completion(value)

    server.respond = lambda request: json_reply(completion(request.json["messages"][0]["content"]))
    for block in (record, replay):
        with block(volatile="uuid"), ThreadPoolExecutor(8) as pool:
            assert all(pool.map(ask, [str(uuid.uuid4()) for _ in range(16)]))


def test_a_rule_that_is_taken_away_no_longer_masks(send, server, record, replay):
    server.reply(json_reply(completion("ok")))
    with record(volatile="uuid"):
        send(server.chat_url, chat(OLD))
    with replay():
        assert send(server.chat_url, chat(OLD)).status == 200
    with pytest.raises(CassetteMiss), replay():
        send(server.chat_url, chat(NEW))


@pytest.mark.parametrize(
    ("before", "after", "rules"),
    [
        (chat(f"Case {OLD}"), chat(f"Case {NEW}"), ["uuid"]),
        (chat(f"Now {THEN}"), chat(f"Now {NOW}"), ["datetime"]),
        (chat(f"{OLD} {THEN:%F}"), chat(f"{NEW} {NOW:%F}"), ["uuid", "datetime"]),
        (chat("Trace 0a1b2c3d4e5f"), chat("Trace 9f8e7d6c5b4a"), ["[0-9a-f]{12}"]),
        (chat(nonce="n-1234x"), chat(nonce="n-9876y"), ["$.nonce"]),
    ],
)
def test_a_miss_names_the_rule_that_mends_it(before, after, rules, again):
    with pytest.raises(CassetteMiss, match=re.escape(f"volatile={rules!r}")):
        again(before, after, [])
    assert again(before, after, rules).replayed


def test_a_deeply_nested_body_is_keyed(again):
    nested = json.loads("[" * 240 + f'"{OLD}"' + "]" * 240)
    assert (
        again(chat(deep=nested), json.loads(json.dumps(chat(deep=nested)).replace(OLD, OTHER)), "uuid").text
        == "ok"
    )


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        ("uuids", "Did you mean 'uuid'"),
        ("date", "Did you mean 'datetime'"),
        ("$..id", "not a JSON path"),
        ("(unclosed", "missing \\)"),
        ([""], "not a name, a JSON path or a regular expression"),
        (re.compile(b"bytes"), "not a name, a JSON path or a regular expression"),
    ],
)
def test_a_bad_rule_is_refused_at_once(rule, told, replay):
    with pytest.raises(OptionError, match=told):
        replay(volatile=rule)
