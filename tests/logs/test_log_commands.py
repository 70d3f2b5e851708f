"""Logs as users save them, under `check`, `show` and `import`, `cuemark.load` and `cassette.reply_from`."""

import codecs
import gzip
import json
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import anthropic
import openai
import pytest
from foreign_files import KEY, URL, conversation, write
from logging_apps import ToyProvider, chat_completion
from scripted import completion

import cuemark
from cuemark import loading
from cuemark.errors import CallSkipped
from cuemark.session.files.logs import MAX_WHOLE_MB
from cuemark.storage.logs.reading import KNOWN, Log, logs_in

POLICY = "You work for a bicycle shop. Be brief, and offer to book a repair. " * 100
START_S = 1_800_000_000
ANA, BO = [0, 2, 4], [1, 3, 5]  # their calls


def row(request, response, second=0, **more):
    return {"request": request, "response": response, "timestamp": START_S + second, **more}


def visits(sessions=("ana", "bo"), said="Question", **more):
    """Two customers take turns. The first one's system prompt has a clock."""
    provider, histories, rows = ToyProvider(), ([], []), []
    for second in range(6):
        who, history = second % 2, histories[second % 2]
        history.append({"role": "user", "content": f"{said} {second}"})
        system = f"Another shop. {POLICY.upper()}" if who else f"It is 10:00:0{second}. {POLICY}"
        request = {"model": "gpt-4.1", "messages": [{"role": "system", "content": system}, *history]}
        history.append({"role": "assistant", "content": f"Answer {second}"})
        response = chat_completion(provider, request, history[-1])
        rows.append(row(request, response, second, session=sessions[who], **more))
    return rows


def lines(rows):
    return "".join(f"{json.dumps(one)}\n" for one in rows).encode()


def answers(numbers):
    return [f"Answer {number}" for number in numbers]


def texts(path, **chosen):
    return [call.text for call in cuemark.load(path, **chosen).calls]


def causes(ran):
    return [(one["kind"], one["calls"], one["wasted_tokens"], one["usd"]) for one in ran.json["causes"]]


def shown_calls(ran):
    [file] = ran.json["files"]
    return [(call["call"], call["text"]) for call in file["calls"]]


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_log(content, name="calls.jsonl"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else lines(content))
        return name

    return write_log


SAVED = {
    "gzip": lambda rows: {"logs/a.jsonl.gz": gzip.compress(lines(rows))},
    "shards": lambda rows: {
        "logs/a.ndjson": lines(rows[3:]),
        "logs/older/b.log.gz": gzip.compress(lines(rows[:3])),
        "logs/package.json": b'{"name": "app"}',
        "logs/server.log": b"Listening\n",
    },
    "BOM and CRLF": lambda rows: {"logs/a.jsonl": codecs.BOM_UTF8 + lines(rows).replace(b"\n", b"\r\n")},
    "indented array": lambda rows: {"logs/a.json": json.dumps(rows, indent=2).encode()},
    "out of order": lambda rows: {"logs/a.jsonl": lines(rows[::-1])},
    "duplicates": lambda rows: {"logs/a.jsonl": lines(rows + rows[:2]), "logs/b.jsonl": lines(rows)},
}


@pytest.mark.parametrize("how", SAVED)
def test_a_log_reads_alike_however_it_was_saved(command, save, how):
    rows = visits()
    files = SAVED[how](rows)
    for name, content in files.items():
        save(content, name)
    expected = causes(command("check", save(rows), "--json"))
    assert [cause[:2] for cause in expected] == [("clock", 2)]
    for path in ["logs", *(files if len(files) == 1 else [])]:
        checked = command("check", path, "--json")
        assert (checked.status, checked.err, causes(checked)) == (1, "", expected)
        assert texts(path) == answers(range(6))
        assert shown_calls(command("show", path, "--json")) == list(enumerate(answers(range(6))))
        [written] = command("import", path, "--conversation", "bo", "--json").json["files"]
        assert texts(written["to"]) == answers(BO)
    assert {name: Path(name).read_bytes() for name in files} == files


def test_bad_rows_are_named_and_the_rest_are_read(command, save):
    rows = visits()
    log = save(lines(rows[:2]) + f'{{"request": "{KEY}\n'.encode() + lines([row("?", {}), *rows[2:]]))
    with pytest.warns(CallSkipped) as caught:
        assert texts(log, conversation="ana") == answers(ANA)
    problems = [
        "In calls.jsonl, the row at line 3 is left out: it is not JSON.",
        "In calls.jsonl, the row at line 4 is left out: its request is not a JSON object.",
    ]
    assert [str(one.message) for one in caught] == problems
    for name in ("show", "import"):
        ran = command(name, log, "--conversation", "ana")
        assert (ran.status, ran.err) == (0, "".join(f"cuemark: {problem}\n" for problem in problems))
    assert command("check", log).out.endswith("2 cache problems, 2 bad rows.\n")


def test_a_log_that_begins_inside_a_long_row_is_read_from_the_next(save):
    with pytest.warns(CallSkipped, match="line 1 is left out"):
        assert texts(save(lines(visits())[100:], "calls.jsonl")) == answers(range(1, 6))


def test_a_cut_gzip_is_read_as_far_as_it_goes(command, save):
    rows = visits()
    log = save(gzip.compress(lines(rows), compresslevel=0)[: len(lines(rows[:4])) + 900], "calls.jsonl.gz")
    with pytest.warns(CallSkipped) as caught:
        assert texts(log) == answers(range(4))
    assert "line 5 is left out: the gzipped file is cut short" in str(caught[-1].message)
    checked = command("check", log)
    assert (checked.status, "cut short" in checked.err, "Checked 4 calls" in checked.out) == (1, True, True)


@pytest.mark.parametrize("name", ["app.jsonl", "app.log", "app.json"])
def test_an_unknown_format_gets_the_list_of_known_ones(command, save, name):
    save([{"level": "info", "message": "Started"}] * 2, name)
    with pytest.raises(cuemark.CassetteError) as raised:
        cuemark.load(name)
    assert str(raised.value).endswith(KNOWN)
    for run in ("check", "show", "import"):
        ran = command(run, name)
        assert (ran.status, ran.err.count(KNOWN), "delete" in ran.err.lower()) == (2, 1, False)


def test_a_folder_without_logs_and_a_log_without_calls_cannot_be_loaded(command, save):
    Path("empty").mkdir()
    with pytest.raises(cuemark.CassetteError, match=r"no log in the folder empty\. The logs that"):
        cuemark.load("empty")
    log = save([row("?", {})])
    with pytest.warns(CallSkipped), pytest.raises(cuemark.CassetteError, match="no call to a model"):
        cuemark.load(log)
    assert (command("import", log).status, Path("cassettes").exists()) == (2, False)


@pytest.mark.parametrize(
    "sessions", [("ana", "bo"), (None, None), (7, 0), (None, "bo"), (KEY, KEY[:-1] + "x")], ids=range(5)
)
def test_the_id_that_check_prints_takes_that_conversation(command, save, sessions):
    log = save(visits(sessions))
    checked = command("check", log, "--json")
    [cause] = checked.json["causes"]
    id = cause["conversation"]
    assert texts(log, conversation=id) == answers(ANA)
    shown = shown_calls(command("show", log, "--conversation", id, "--json"))
    assert shown == list(zip(ANA, answers(ANA), strict=True))
    assert cause["example"]["call"] in ANA

    [written] = command("import", log, "--conversation", id, "--json").json["files"]
    assert causes(command("check", written["to"], "--json")) == causes(checked)


def test_an_id_may_be_a_number_or_a_list_and_an_unknown_one_names_some_that_exist(command, save):
    unnamed, named = save(visits((None, None)), "unnamed.jsonl"), save(visits())
    assert texts(unnamed, conversation=1) == answers(BO)
    assert texts(named, conversation=["bo", "ana"]) == answers(range(6))
    assert "Call 3: openai gpt-4.1 (continues call 1)" in command("show", unnamed, "--conversation", 1).out
    for log, id, known in ((named, "cy", "ana, bo"), (named, 0, "ana, bo"), (unnamed, "cy", "0, 1")):
        message = f"{log} has no conversation '{id}'. Its conversations are {known}."
        with pytest.raises(cuemark.CassetteError, match=f"^{message}$"):
            cuemark.load(log, conversation=id)
        ran = command("import", log, "--conversation", id, "--json")
        assert (ran.status, ran.json) == (2, {"files": [], "errors": [{"file": log, "error": message}]})
    with pytest.raises(TypeError, match="must be an id"):
        cuemark.load(named, conversation=[])


def test_a_cassettes_conversations_are_numbered_as_in_its_rows(command, save):
    command("import", save(visits()), "--conversation", "ana", "--conversation", "bo")
    cassette = "cassettes/calls-ana+bo.json"
    assert [one.conversation for one in cuemark.load(cassette).prompt_cache.rows] == [0, 1] * 3
    assert texts(cassette, conversation=1) == answers(BO)
    assert [at for at, _ in shown_calls(command("show", cassette, "--conversation", 1, "--json"))] == BO
    with pytest.raises(cuemark.CassetteError, match=r"Its conversations are 0, 1\."):
        cuemark.load(cassette, conversation=2)

    write(Path("old.yaml"), *conversation(["Be brief."] * 2))
    assert command("import", "old.yaml", "--conversation", 1).status == 2
    assert "Wrote 2 calls" in command("import", "old.yaml", "--conversation", 0).out


def test_import_needs_an_id_only_where_there_is_a_choice(command, save):
    rows = visits()
    ran = command("import", save(rows))
    assert (ran.status, Path("cassettes").exists()) == (2, False)
    assert "has 2 conversations. Choose with --conversation ID: `cuemark check` prints" in ran.err
    assert command("import", save(rows[::2])).status == 0
    assert texts("cassettes/calls.json") == answers(ANA)


def test_import_replaces_no_log_and_writes_only_into_its_folder(command, save):
    rows = visits(("../../ana", "bo"))
    content = Path(save(rows[::2], "calls.json")).read_bytes()
    for source in ("calls.json", save(rows[::2])):
        ran = command("import", source, "--to", ".", "--force")
        assert (ran.status, "that is a log" in ran.err, Path("calls.json").read_bytes()) == (2, True, content)
    [written] = command("import", "calls.json", "--conversation", "../../ana", "--json").json["files"]
    assert Path(written["to"]).parent == Path("cassettes")


def test_no_command_prints_or_stores_a_logs_secrets(command, save):
    in_url, in_prompt = "Zk83hVq91LpWm27Rt5", "sk-ant-api03-" + "Hs72kLq0Zx91mNb4" * 3
    rows = visits((KEY, "bo"), said=f"My key is {in_prompt}", url=f"{URL}?api_key={in_url}")
    for one in rows[::2]:
        system = one["request"]["messages"][0]
        system["content"] = system["content"].replace(". ", f". {in_prompt} ", 1)
    log, told = save(rows), ""
    for name, *flags in [
        ["check"],
        ["show", "--full"],
        ["show", "--conversation", KEY],
        ["show", "--conversation", f"{KEY}0"],
        ["show", "--textconv"],
        ["import"],
        ["import", "--conversation", KEY],
        ["report"],
    ]:
        for form in ([], ["--json"]):
            ran = command(name, log, *flags, *form)
            told += ran.out + ran.err
    [cassette] = Path("cassettes").iterdir()
    told += "".join(path.read_text("utf-8") for path in (cassette, Path("cuemark-report.html")))
    assert "My key is REDACTED" in told
    assert [secret for secret in (KEY, in_url, in_prompt) if secret[-16:] in told] == []
    assert command("check", cassette, "--only", "secrets").status == 0
    assert Path(log).read_bytes() == lines(rows)


def test_a_transcripts_session_id_is_stored_without_its_secret(command, save):
    common = {"sessionId": KEY, "timestamp": "2027-01-01T00:00:00Z", "isSidechain": False}
    usage = {"input_tokens": 5, "output_tokens": 2}
    said = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "usage": usage,
    }
    said |= {"content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"}
    asked = {"type": "user", "uuid": "a", "parentUuid": None, "message": {"role": "user", "content": "Hi"}}
    answered = {"type": "assistant", "uuid": "b", "parentUuid": "a", "message": said}
    assert command("import", save([common | asked, common | answered])).status == 0
    assert texts("cassettes/calls.json") == ["Hello"]
    assert KEY not in Path("cassettes/calls.json").read_text("utf-8")


@pytest.mark.parametrize("packed", [False, True])
def test_a_large_log_is_not_loaded_whole(command, save, packed):
    log = save(gzip.compress(lines(visits())) if packed else visits())
    with open(log, "ab") as file:
        blank = b" " * (1 << 20) + b"\n"
        file.writelines([gzip.compress(blank) if packed else blank] * MAX_WHOLE_MB)
    with pytest.raises(cuemark.CassetteError, match=r"past the limit of 100 MB .* conversation=ID"):
        cuemark.load(log)
    for flags in ([], ["--textconv"]):
        ran = command("show", log, *flags)
        assert (ran.status, ran.out, "--conversation ID" in ran.err) == (2, "", True)
    assert texts(log, conversation="bo") == answers(BO)
    Path(log).unlink()


def test_picking_a_conversation_holds_little_of_a_log(save):
    other = row({"model": "m", "messages": [{"role": "user", "content": "x" * (1 << 20)}]}, completion("?"))
    log = save(visits())
    with open(log, "ab") as file:
        file.writelines([lines([other | {"response": other["response"] | {"id": ""}}])] * 150)
    tracemalloc.start()
    try:
        assert texts(log, conversation="bo") == answers(BO)
        assert tracemalloc.get_traced_memory()[1] < Path(log).stat().st_size * 0.6
    finally:
        tracemalloc.stop()
        Path(log).unlink()


def test_several_conversations_are_loaded_in_one_reading(save):
    log = Log(logs_in(Path(save(visits(said=KEY)))))
    loaded = loading.load_conversations(log, {"ana": ANA, "bo": BO[::-1]})
    assert {id: [call.text for call in one.calls] for id, one in loaded.items()} == {
        "ana": answers(ANA),
        "bo": answers(BO),
    }
    assert KEY.encode() not in loaded["bo"].calls[0].request.body


def bedrock_row(second, written, read, account="123456789012"):
    system = [{"type": "text", "text": POLICY, "cache_control": {"type": "ephemeral"}}]
    usage = {"input_tokens": 9, "cache_creation_input_tokens": written, "cache_read_input_tokens": read}
    turns = [{"role": ["user", "assistant"][at % 2], "content": f"Turn {at}"} for at in range(2 * second + 2)]
    answer = {
        "type": "message",
        "content": [{"type": "text", "text": turns.pop()["content"]}],
        "usage": usage,
    }
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": datetime.fromtimestamp(START_S + 20 * second, UTC).isoformat(),
        "requestId": f"request-{second}",
        "region": "us-east-1",
        "operation": "InvokeModel",
        "modelId": "anthropic.claude-sonnet-4-5-20250929-v1:0",
        "identity": {"arn": f"arn:aws:iam::{account}:role/web"},
        "input": {"inputBodyJson": {"max_tokens": 9, "system": system, "messages": turns}},
        "output": {"outputBodyJson": answer | {"stop_reason": "end_turn"}},
    }


def test_a_cassette_remembers_that_its_log_had_two_accounts(command, save):
    rows = [bedrock_row(0, 1700, 0), bedrock_row(1, 0, 1700), bedrock_row(2, 1700, 0, account="210987654321")]
    log = save(rows)
    command("import", log)
    of_log, of_cassette = (command("check", path, "--json").json for path in (log, "cassettes"))
    [told], [again] = ([one["example"] for one in found["causes"]] for found in (of_log, of_cassette))
    assert ("authorization" in json.dumps(told), again, of_cassette["totals"]["secrets"]) == (True, told, 0)
    assert "123456789012" not in Path("cassettes/calls.json").read_text()


def test_a_cassette_remembers_what_its_log_lacked(command, save):
    rows = [bedrock_row(0, 1700, 0), bedrock_row(1, 0, 1700)]
    rows[1]["input"] = {"inputBodyS3Path": "s3://bucket/body.json"}
    command("import", save(rows))
    calls = cuemark.load("cassettes/calls.json").calls
    assert [call.request.headers["cuemark-logged"] for call in calls] == ["whole", "prompt"]
    assert causes(command("check", "cassettes", "--json")) == causes(
        command("check", "calls.jsonl", "--json")
    )


def har_of(rows):
    def entry(one):
        sent = {"mimeType": "application/json", "text": json.dumps(one["request"])}
        headers = [{"name": "content-type", "value": "application/json"}]
        login = {"name": "authorization", "value": f"Bearer {KEY}{one['session']}"}
        return {
            "startedDateTime": datetime.fromtimestamp(one["timestamp"], UTC).isoformat(),
            "request": {"method": "POST", "url": URL, "headers": [*headers, login], "postData": sent},
            "response": {"status": 200, "headers": headers, "content": {"text": json.dumps(one["response"])}},
        }

    return json.dumps({"log": {"version": "1.2", "entries": list(map(entry, rows))}}).encode()


@pytest.mark.parametrize("name", ["calls.jsonl", "calls.har"])
def test_an_import_of_raw_requests_replays_and_its_note_is_no_change(command, save, name):
    rows = visits()
    is_har = name.endswith(".har")
    both = [] if is_har else ["--conversation", "ana", "--conversation", "bo"]
    [written] = command("import", save(har_of(rows) if is_har else rows, name), *both, "--json").json["files"]
    with cuemark.use_cassette(written["to"]), openai.OpenAI(api_key="dummy") as client:
        replayed = [client.chat.completions.create(**one["request"]) for one in rows]
    assert [answer.choices[0].message.content for answer in replayed] == answers(range(6))

    stored = json.loads(Path(written["to"]).read_bytes())
    assert [call["request"]["headers"].pop("cuemark-logged") for call in stored["calls"]] == ["whole"] * 6
    Path("without.json").write_text(json.dumps(stored))
    assert command("diff", written["to"], "without.json").status == 0
    assert command("check", written["to"], "--only", "secrets").status == 0


def ask(client, question="Hi"):
    answer = client.chat.completions.create(model="gpt-4.1", messages=[{"role": "user", "content": question}])
    return answer.choices[0].message


@pytest.mark.parametrize(
    ("chosen", "numbers"),
    [
        ({}, range(6)),
        ({"until": 0}, [0]),
        ({"conversation": "bo"}, BO),
        ({"conversation": "bo", "until": 3}, [1, 3]),
    ],
)
def test_reply_from_scripts_the_chosen_answers_and_no_more(save, chosen, numbers):
    log = save(visits())
    with cuemark.use_cassette("unused.json") as cassette, openai.OpenAI(api_key="dummy") as client:
        cassette.reply_from(log, **chosen)
        assert [ask(client).content for _ in numbers] == answers(numbers)


def test_reply_from_gives_each_part_of_an_answer_and_passes_over_failures(save):
    def answered(second, content, stop):
        usage = {"input_tokens": 5, "output_tokens": 5, "cache_read_input_tokens": 9000}
        return row(
            request, {"type": "message", "content": content, "stop_reason": stop, "usage": usage}, second
        )

    request = {
        "model": "claude-sonnet-4-5",
        "max_tokens": 2000,
        "messages": [{"role": "user", "content": "Hi"}],
    }
    request |= {"tools": [{"name": "find", "input_schema": {"type": "object"}}]}
    request |= {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    thought = {"type": "thinking", "thinking": "I should look.", "signature": "c2ln"}
    asked = {"type": "tool_use", "id": "toolu_7", "name": "find", "input": {"order": 7}}
    log = save(
        [
            row(request, {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
            answered(1, [thought, {"type": "text", "text": "One moment."}, asked], "tool_use"),
            answered(2, [], "end_turn"),
            answered(3, [{"type": "text", "text": "It le"}], "max_tokens"),
        ]
    )
    with cuemark.use_cassette("unused.json") as cassette, anthropic.Anthropic(api_key="dummy") as client:
        cassette.reply_from(log)
        request |= {"model": "claude-sonnet-5", "thinking": {"type": "adaptive"}}
        first, second = (client.messages.create(**request) for _ in range(2))
    thinking, text, tool = first.content
    assert (thinking.thinking, text.text, first.stop_reason) == ("I should look.", "One moment.", "tool_use")
    assert (tool.id, tool.name, tool.input) == ("toolu_7", "find", {"order": 7})
    assert (second.content[-1].text, second.stop_reason) == ("It le", "max_tokens")
    assert not first.usage.cache_read_input_tokens


def test_reply_from_keeps_a_refusal(save):
    [refused] = visits()[:1]
    refused["response"]["choices"][0]["message"] = {"role": "assistant", "content": None, "refusal": "No."}
    with cuemark.use_cassette("unused.json") as cassette, openai.OpenAI(api_key="dummy") as client:
        cassette.reply_from(save([refused]))
        assert ask(client).refusal == "No."


def test_a_break_between_one_call_conversations_needs_both_in_the_test(command, save):
    provider, rows = ToyProvider(), []
    for second in range(2):
        question = f"It is 10:00:0{second}. {POLICY} Question {second}"
        request = {"model": "gpt-4.1", "messages": [{"role": "system", "content": question}]}
        request["messages"].append({"role": "user", "content": f"Question {second}"})
        rows.append(row(request, chat_completion(provider, request, {"content": "Yes."}), second))
    command("import", save(rows), "--conversation", 0, "--conversation", 1)
    assert causes(command("check", "cassettes", "--json")) == causes(
        command("check", "calls.jsonl", "--json")
    )
    with cuemark.use_cassette("unused.json") as cassette, openai.OpenAI(api_key="dummy") as client:
        cassette.reply_from("cassettes/calls-0+1.json")
        for one in rows:
            client.chat.completions.create(**one["request"])
        with pytest.raises(AssertionError, match=r"\[clock\]"):
            cassette.prompt_cache.assert_holds()


@pytest.mark.parametrize(
    ("chosen", "error", "message"),
    [
        ({"until": -1}, ValueError, "until is the number of a call"),
        ({"until": 483}, cuemark.CassetteError, "has no call 483"),
        ({"conversation": "bo", "until": 483}, cuemark.CassetteError, "ends at call 5 .* before until=483"),
        ({"conversation": "ana", "until": 5}, cuemark.CassetteError, "ends at call 4 .* before until=5"),
        ({"conversation": "bo", "until": 0}, cuemark.CassetteError, "begins at call 1 .* after until=0"),
        ({"conversation": "ana", "until": 0}, cuemark.CassetteError, "no answer of a model up to call 0"),
    ],
)
def test_reply_from_refuses_to_script_nothing(save, chosen, error, message):
    rows = visits()
    rows[0]["response"] = {"error": {"message": "Busy"}}
    with cuemark.use_cassette("unused.json") as cassette, pytest.raises(error, match=message):
        cassette.reply_from(save(rows), **chosen)
