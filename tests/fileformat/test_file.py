"""The cassette file: what it looks like, what it survives, and when it changes."""

import codecs
import json
import pickle
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import DONE, Reply, chat, completion, delta, json_reply, sse_reply

import cuemark
from cuemark import CassetteError, CassetteFile, CassetteMiss, CassetteWarning, Recording, Request, Response
from cuemark.storage.file_view import FileView
from cuemark.storage.fileformat import call as entry
from cuemark.storage.fileformat import contents, document
from cuemark.wire import framing
from cuemark.wire.messages import Context
from cuemark.wire.protocols import eventstream

GOLDEN = Path(__file__).parents[1] / "golden" / "version-2.json"
VERSION_1 = GOLDEN.with_name("version-1.json")
CONTEXTS = [
    Context(),
    Context(sender="job 2", delay_ms=1.5),
    Context(via="key0", credentials=("A_API_KEY", "B_TOKEN")),
    Context(credentials=()),
]
SYSTEM = "You are a careful assistant who answers in one line, and never makes up a source. " * 2
SCHEMA = {"type": "object", "properties": {"zone": {"type": "string"}, "city": {"type": "string"}}}


def echo(request):
    return json_reply(completion(str(len(request.body))))


def golden_recordings(contexts=CONTEXTS):
    def request(*turns):
        messages = [{"role": "user", "content": turn} for turn in (SYSTEM, *turns)]
        body = json.dumps({"model": "m", "system": SYSTEM, "messages": messages}, separators=(",", ":"))
        return Request("POST", "https://llm.example/v1/messages", {"anthropic-version": "1"}, body.encode())

    words = [
        delta(word) for word in ["It", "is", "naïve", "to", "count", "on", "the", "weather", "in", "spring"]
    ]
    binary = eventstream.encode({":event-type": "chunk"}, b'{"bytes":"eyJhIjoxfQ==","p":"ab"}')
    responses = [
        Response(
            200,
            [("a", "1"), ("a", "2")],
            [b'{\n  "z": 1.0,\n  "a": [\n    1\n  ]\n}\n'],
            offsets_ms=[2.5],
            head_ms=2.0,
        ),
        Response(200, [], [*words, DONE], "sse", offsets_ms=[float(n) for n in range(11)], end_ms=12.0),
        Response(200, [], [binary, b"\xff\x00"], "eventstream", "dropped"),
        Response(502, [], [b"<h1>Bad\ngateway</h1>"]),
    ]
    moment = "2027-01-01T00:00:00.000000+00:00"
    return [
        Recording(response, request(*"abc"[:number]), f"key{number}", "p", "t", moment, contexts[number])
        for number, response in enumerate(responses)
    ]


def same(first, second):
    return [(r.response, r.request, r.key, r.tenant, r.recorded_at, r.context) for r in first] == [
        (r.response, r.request, r.key, r.tenant, r.recorded_at, r.context) for r in second
    ]


def test_format_version_2_is_pinned(path):
    """Every later release must open this file whole."""
    assert same(CassetteFile(GOLDEN).recordings(), golden_recordings())
    FileView(path).save(golden_recordings())
    assert path.read_bytes() == GOLDEN.read_bytes()


@pytest.mark.parametrize("reformat", [False, True])
def test_the_indented_items_of_a_streamed_array_are_stored_as_data(path, reformat):
    item = json.dumps({"z": {"text": 'a "b"'}, "a": 1.0}, indent=2).encode()
    chunks = [b"[" + item, b"\n,\r\n" + item, b"," + item.replace(b"b", b"\\u003c"), b"\n]"]
    FileView(path).save([Recording(Response(200, [], chunks, "array"), key="k")])
    assert '[null,"\\n,\\r\\n",{"z":{"text":"a \\"b\\""},"a":1.0}],\n' in path.read_text()
    if reformat:
        path.write_text(json.dumps(json.loads(path.read_text().replace(":1.0}", ":1}")), sort_keys=True))
    assert CassetteFile(path).get("k").response.chunks == chunks


def test_version_1_opens_whole_and_marked():
    assert same(CassetteFile(VERSION_1).recordings(), golden_recordings([Context(format=1)] * 4))


def test_a_version_1_file_that_gains_a_call_keeps_its_old_ones_as_version_1(path):
    path.write_bytes(VERSION_1.read_bytes())
    FileView(path).save([new := replace(golden_recordings()[0], key="new")])
    old, saved = json.loads(VERSION_1.read_bytes()), json.loads(path.read_bytes())
    assert saved["cuemark"] == 2
    assert saved["calls"][:4] == [call | {"format": 1} for call in old["calls"]]
    assert same(CassetteFile(path).recordings(), [*golden_recordings([Context(format=1)] * 4), new])


def test_a_version_1_file_replays_and_is_not_rewritten_while_nothing_changes(send, record, replay, path):
    path.write_bytes(data := GOLDEN.with_name("version-1-chat.json").read_bytes())
    for cassette in (replay(), record(drop_unused=True)):
        with cassette:
            assert json.loads(send("http://127.0.0.1:9/v1/chat/completions", chat()).body) == {"id": "old"}
    assert path.read_bytes() == data


def test_a_recording_that_was_pickled_in_version_1_loads():
    loaded = pickle.loads(GOLDEN.with_name("version-1.pickle").read_bytes())
    assert (loaded.key, loaded.context) == ("k", Context(format=1))
    assert loaded.request == Request("POST", "https://llm.example/v1/messages", {"a": "b"}, b'{"model":"m"}')
    assert loaded.response == Response(200, [("a", "1")], [b"data: one\n\n"], "sse", offsets_ms=[5.0])


def test_a_ledger_of_version_1_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "marks.db")) as db:
        db.executescript(GOLDEN.with_name("ledger-1.sql").read_text())
    with cuemark.CacheMarkLedger(tmp_path / "marks.db", clock=lambda: 1001) as ledger:
        assert ledger.get_projection_mark("anthropic", "abc") == 4096
        assert ledger.apply_usage("anthropic", cuemark.Usage(cache_read=5000)).mark_tokens == 5000


def test_a_tests_answers_and_contexts_are_its_own(path):
    first, second, third, _ = (replace(recording, key="k") for recording in golden_recordings())
    FileView(path, test="a").save([first])
    FileView(path, test="b").save([second, third])
    file = FileView(path, test="b")
    assert same(file.answers("k"), [second, third])
    assert file.answers("other") == []
    assert file.contexts() == CONTEXTS[1:3]


def test_a_person_can_read_it(send, server, record, path):
    server.reply(
        json_reply(completion("Zürich"), headers={"server": "any"}),
        sse_reply(delta("a"), delta("b"), DONE),
    )
    with record():
        send(server.chat_url, chat("Où?"))
        send(server.chat_url, chat(stream=True))
    plain, _ = json.loads(text := path.read_text("utf-8"))["calls"]
    assert plain["request"]["json"] == chat("Où?")
    assert plain["response"]["json"] == completion("Zürich")
    assert plain["request"]["headers"] == plain["response"]["headers"] == {"content-type": "application/json"}
    assert len([line for line in text.splitlines() if "data: " in line]) == 3


@pytest.mark.parametrize("history", ["growing", "sliding", "new opening"])
def test_an_agents_history_is_stored_once(send, server, record, replay, path, history):
    server.respond = echo
    turns = [{"role": "tool", "content": f"result {number} " + "x" * 200} for number in range(12)]
    bodies = []
    for end in range(1, 13):
        opening = [{"role": "system", "content": f"It is turn {end}"}] if history == "new opening" else []
        messages = opening + turns[max(0, end - 4) if history == "sliding" else 0 : end]
        bodies.append(
            {"model": "m", "system": SYSTEM, "tools": [{"name": "t", "schema": SCHEMA}], "messages": messages}
        )
    with record():
        for body in bodies:
            send(server.chat_url, body)
    assert [path.read_text().count(text) for text in ("result 3 ", SYSTEM, '"zone"')] == [1, 1, 1]
    assert [recording.request.json for recording in CassetteFile(path).recordings()] == bodies


def test_unchanged_calls_stay_byte_identical(send, server, record, path):
    def run(*prompts):
        with record(drop_unused=True):
            for prompt in prompts:
                send(server.chat_url, chat(prompt, system=SYSTEM))
        return path.read_text().removesuffix("\n]}\n").split("\n},\n")

    server.respond = echo
    before = run("a", "b", "c")
    stamp = path.stat().st_mtime_ns
    assert run("c", "b", "a") == before
    assert path.stat().st_mtime_ns == stamp
    after = run("changed", "b", "c")
    assert after[1:] == before[1:]
    assert after[0] != before[0]
    run("c")
    assert CassetteFile(path).recordings()[0].request.json == chat("c", system=SYSTEM)


def test_use_cassette_drops_nothing_unless_asked(send, server, record, path):
    server.respond = echo
    for prompt in "ab":
        with record():
            send(server.chat_url, chat(prompt))
    assert CassetteFile(path).stats.size == 2
    with record(record="all"):
        send(server.chat_url, chat("a"))
    assert (CassetteFile(path).stats.size, len(server.requests)) == (1, 3)


def test_all_keeps_what_a_decorated_helper_recorded_earlier_in_the_run(send, server, record, replay):
    def ask(prompt):
        return send(server.chat_url, chat(prompt)).body

    server.respond = echo
    live = list(map(record(record="all")(ask), ["a", "bb", "a"]))
    assert list(map(replay()(ask), ["a", "bb", "a"])) == live
    assert len(server.requests) == 2


def without_point_zero(text):
    return json.loads(
        text, parse_float=lambda number: int(float(number)) if float(number).is_integer() else float(number)
    )


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: json.dumps(json.loads(data)).encode(),
        lambda data: json.dumps(json.loads(data), indent=4, sort_keys=True).encode(),
        lambda data: json.dumps(without_point_zero(data), indent="\t", sort_keys=True).encode(),
        lambda data: json.dumps(json.loads(data.replace(b'"a": [1]', b'"a": [1.0]'))).encode(),
    ],
    ids=["crlf", "bom", "minified", "sorted", "sorted, and 1.0 as 1", "1 as 1.0"],
)
def test_a_resaved_file_gives_the_same_bytes(path, resave):
    path.write_bytes(resave(GOLDEN.read_bytes()))
    assert same(CassetteFile(path).recordings(), golden_recordings())
    CassetteFile(path).set("extra", golden_recordings()[0])
    assert same(CassetteFile(path).recordings()[:4], golden_recordings())


def test_an_edited_answer_replays_as_edited(send, server, record, replay, path):
    server.reply(json_reply(completion("Paris")))
    with record():
        send(server.chat_url, chat())
    path.write_text(json.dumps(json.loads(path.read_text().replace("Paris", "Lyon")), sort_keys=True))
    with replay():
        assert json.loads(send(server.chat_url, chat()).body) == completion("Lyon")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:300], r"line \d+: it is cut short"),
        (lambda data: b"", "line 1: it is cut short"),
        (lambda data: data.decode().encode("utf-16"), "not JSON in UTF-8"),
        (lambda data: data.replace(b'"cuemark": 2', b'"cuemark": 3'), "Upgrade cuemark"),
        (lambda data: b'{"interactions": []}', "cuemark import"),
        (lambda data: b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
        (lambda data: b"[" * 100_000, "not JSON|limit of 250 levels"),
        (lambda data: data.replace(b'"key": "key1",', b""), "call 1 lacks its key"),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(record, path, damage, message):
    path.write_bytes(data := damage(GOLDEN.read_bytes()))
    with pytest.raises(CassetteError, match=message) as caught, record(record="all"):
        pass
    assert (caught.value.path, path.read_bytes()) == (path, data)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"method"', b'"verb"', r"request 0 is malformed \('method' is missing"),
        (b'"POST"', b"null", r"request 0 is malformed \(a field has the wrong type"),
        (b'"status": 200', b'"status": "OK"', r"call 0 is malformed \(invalid .*'OK'"),
    ],
)
def test_a_bad_field_is_explained_in_words(path, old, new, message):
    path.write_bytes(GOLDEN.read_bytes().replace(old, new, 1))
    with pytest.raises(CassetteError, match=message):
        _ = CassetteFile(path).recordings()[0].request


def test_a_vcrpy_file_is_pointed_to_the_import(path):
    (old := path.with_suffix(".yaml")).write_text("interactions: []\nversion: 1\n")
    with pytest.raises(CassetteError, match="cuemark import"):
        CassetteFile(old)


def test_a_file_past_the_limit_is_refused_unread(replay, path):
    with path.open("wb") as file:
        file.truncate(document.MAX_FILE_BYTES + 1)
    with pytest.raises(CassetteError, match="1 GiB"), replay():
        pass


def test_an_exception_leaves_the_cassette_and_keeps_the_good_responses(send, server, record, path):
    server.reply(json_reply(completion("good")), json_reply({}, 500), json_reply(completion("fixed")))
    with pytest.raises(ZeroDivisionError), record():
        send(server.chat_url, chat("a"))
        send(server.chat_url, chat("b"))
        raise ZeroDivisionError
    assert list(path.parent.iterdir()) == []
    with record() as cassette:
        send(server.chat_url, chat("a"))
        send(server.chat_url, chat("b"))
    assert [(call.text, call.replayed) for call in cassette.calls] == [("good", True), ("fixed", False)]
    path.unlink()
    server.reply(json_reply(completion("fresh")))
    with record():
        assert b"fresh" in send(server.chat_url, chat("a")).body


@pytest.mark.parametrize("mode", ["all", "missing"])
@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_wrong_key_or_an_outage_leaves_the_old_cassette(send, server, record, path, mode, status):
    server.reply(json_reply(completion("a")), json_reply({"error": "no"}, status))
    with record():
        send(server.chat_url, chat())
    before = path.read_bytes()
    with pytest.warns(CassetteWarning, match=f"status {status}"), record(record=mode):
        send(server.chat_url, chat("changed"))
    assert path.read_bytes() == before


def test_a_failure_can_be_recorded_on_purpose(send, server, record, replay):
    server.respond = lambda request: json_reply({"error": "no"}, 401)
    for cassette in (record(), record(record="all"), replay()):
        with cassette:
            assert send(server.chat_url, chat()).status == 401


@pytest.mark.parametrize(
    "body",
    [b'{"model":"m","seed":%d}' % 2**70, b'{"model":"m","t":NaN}', b'{"model":"m","t":"\\ud800"}']
    + [b'{"model":"m","a":' + b"[" * depth + b"]" * depth + b"}" for depth in (240, 249)]
    + [b'{"model":"m","a":[{"$repeat":"1 from x sum y"}]}'],
    ids=["huge integer", "NaN", "lone surrogate", "deep", "deeper", "our own mark"],
)
def test_awkward_json_records_and_replays(send, server, record, replay, body):
    server.reply(Reply(body=body, headers={"content-type": "application/json"}))
    for cassette in (record, replay):
        with cassette(include_hosts="127.0.0.1"):
            assert send(server.chat_url, body).body == body
    with pytest.raises(CassetteMiss, match="No recording matches"), replay(include_hosts="127.0.0.1"):
        send(server.chat_url, body.replace(b'"m"', b'"n"'))


def test_a_request_nested_past_the_limit_is_refused_before_it_is_sent(send, server, record):
    with pytest.raises(CassetteMiss, match="limit of 250 levels"), record():
        send(server.chat_url, b'{"model":"m","a":' + b"[" * 600 + b"]" * 600 + b"}")
    assert server.requests == []


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=10,
)
BODIES = st.one_of(
    st.binary(),
    st.builds(
        lambda value, indent: json.dumps(value, indent=indent).encode(), JSON, st.sampled_from([None, 2, 3])
    ),
    st.lists(st.text(max_size=3).map(delta), max_size=14).map(b"".join),
    st.lists(
        st.builds(eventstream.encode, st.dictionaries(st.text(max_size=3), st.text(max_size=3)), st.binary())
    ).map(b"".join),
)


@given(BODIES, st.sampled_from(["whole", "sse", "ndjson", "array", "eventstream", "raw"]), st.booleans())
def test_any_bytes_survive_saving_loading_and_sorting(body, kind, sort):
    response = Response(200, [], framing.split(body, kind), kind)
    assert response.body == body
    data = contents.render([contents.Row.of(Recording(response, Request("POST", "u", {}, body), "k"))])
    data = json.dumps(json.loads(data), sort_keys=True).encode() if sort else data
    [stored] = document.parse(data, Path("p"))
    assert entry.decode(stored).response == response
    framing.events(response)


def places(value, path=()):
    yield path
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for step, child in children:
        yield from places(child, (*path, step))


@given(st.sampled_from(list(places(json.loads(GOLDEN.read_bytes())))[1:]), JSON | st.just(...))
def test_any_edit_either_loads_or_is_a_clear_error(tmp_path_factory, place, value):
    whole = parent = json.loads(GOLDEN.read_bytes())
    for step in place[:-1]:
        parent = parent[step]
    if value is ...:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    path = tmp_path_factory.getbasetemp() / "edited.json"
    path.write_text(json.dumps(whole))
    try:
        file = CassetteFile(path)
        count = len([(recording.request, list(recording)) for recording in file.recordings()])
        file.set("extra", replace(golden_recordings()[0]))
    except CassetteError as error:
        assert str(path) in str(error)
    else:
        assert CassetteFile(path).stats.size == count + 1
