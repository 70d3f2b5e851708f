"""`cuemark show`, `diff` and `check`, and what all commands do with files and folders."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import needs
import pytest
import yaml
from foreign_files import JSON, KEY, URL, conversation, interaction, write
from scripted import DONE, chat, completion, delta, json_reply, sse_reply

import cuemark
from cuemark.cli.batch import Batch
from cuemark.storage.logs.reading import KNOWN

ROOT = Path(__file__).parents[2]
BROKEN = conversation(["It is 10:00:01.", "It is 10:00:02."])
SECRET = "Zk83hVq91LpWm27Rt5"


def tool_turns(id_, city="Oslo"):
    asked = {
        "id": id_,
        "type": "function",
        "function": {"name": "weather", "arguments": json.dumps({"id": city})},
    }
    first = completion(None) | {"id": f"chatcmpl-{id_}"}
    first["choices"][0]["message"]["tool_calls"] = [asked]
    sent = chat(
        "Weather?",
        tools=[{"type": "function", "function": {"name": "weather", "description": "Looks it up"}}],
    )
    later = [first["choices"][0]["message"], {"role": "tool", "tool_call_id": id_, "content": "Rain"}]
    return interaction(sent, first), interaction(
        sent | {"messages": sent["messages"] + later}, completion("It rains.")
    )


def test_show_gives_each_turn_once(command, tmp_path):
    write(tmp_path / "a.yaml", *tool_turns("call_1"))
    assert command("show", "a.yaml").out.splitlines() == [
        "Call 0: openai m",
        "  tool         weather: Looks it up",
        "  user         Weather?",
        '  tool call    weather({"id":"Oslo"})',
        "  tool result  weather: Rain",
        "  tokens       5 in, 2 out",
        "  timing       unknown",
        "",
        "Call 1: openai m (continues call 0)",
        "  answer       It rains.",
        "  tokens       5 in, 2 out",
        "  timing       unknown",
    ]
    assert command("show", "a.yaml", "--full").out.count("Weather?") == 2
    calls = command("show", "a.yaml", "--json").json["files"][0]["calls"]
    assert (calls[0]["tool_calls"][0]["arguments"], calls[1]["text"]) == ({"id": "Oslo"}, "It rains.")


def test_show_gives_the_timing_of_a_stream(command, server, send):
    server.reply(sse_reply(delta(""), 0.05, delta("Hel"), 0.05, delta("lo"), DONE))
    with cuemark.use_cassette("a.json", record="all"):
        send(server.chat_url, chat(stream=True))
    timing = re.search(
        r"4 frames, the first token after ([\d,]+) ms, the end at ([\d,]+) ms", command("show", "a.json").out
    )
    first, end = (int(number.replace(",", "")) for number in timing.groups())
    assert 50 <= first <= end and end >= 100


def test_diff_sees_a_change_in_thinking_alone(command, tmp_path):
    for name in ("a", "b"):
        answer = completion("Hello")
        answer["choices"][0]["message"]["reasoning_content"] = f"Plan {name}"
        write(tmp_path / f"{name}.yaml", interaction(answer=answer))
    assert "answer thinking[0]:\n    - Plan a\n    + Plan b" in command("diff", "a.yaml", "b.yaml").out


def test_no_command_prints_control_characters_or_secrets(command, tmp_path):
    hostile = f"\x1b]0;x\x07\u202e {KEY}\nCall 9: forged"
    write(
        tmp_path / "a\x1b.yaml",
        *conversation([f"{hostile} one", f"{hostile} two"]),
        interaction(answer=completion(hostile)),
    )
    write(tmp_path / "b.yaml", *conversation(["x", "x"]), interaction())
    for arguments in (
        ["show", "."],
        ["check", "."],
        ["diff", "a\x1b.yaml", "b.yaml"],
        ["import", ".", "--to", "new"],
    ):
        for flags in ([], ["--json"]):
            out = command(*arguments, *flags).out
            assert out and not re.search(f"[\x1b\x07\u202e]|{KEY[8:20]}|\nCall 9", out), out


def test_git_diffs_cassettes_as_conversations(tmp_path, command):
    needs.program("git")
    [setup] = re.findall(r"```sh\n(echo.*?)```", (ROOT / "docs" / "review.md").read_text(), re.S)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def shell(script):
        return subprocess.check_output(["sh", "-ec", script], env=os.environ | {"PATH": path}, text=True)

    def record(text):
        write(tmp_path / "a.yaml", interaction(answer=completion(text)))
        command("import", "a.yaml", "--to", "cassettes", "--force")

    record("Before")
    shell(f"git init -q -b main\n{setup}git add cassettes")
    record("After")
    assert "-  answer       Before\n+  answer       After\n" in shell("git diff")
    (tmp_path / "cassettes" / "a.json").write_text("<<<<<<< ours\n")
    assert "+<<<<<<< ours" in shell("git diff")


def test_diff_ignores_ids_and_the_order_of_equal_calls(command, tmp_path):
    write(tmp_path / "a.yaml", *tool_turns("call_1"))
    write(tmp_path / "b.yaml", *reversed(tool_turns("call_2")))
    ran = command("diff", "a.yaml", "b.yaml")
    assert (ran.status, ran.out) == (0, "No differences.\n")


def test_diff_counts_an_id_in_a_tools_arguments(command, tmp_path):
    write(tmp_path / "a.yaml", *tool_turns("call_1"))
    write(tmp_path / "b.yaml", *tool_turns("call_1", "Bergen"))
    [first, _] = command("diff", "a.yaml", "b.yaml", "--json").json["files"][0]["changes"]
    assert first["differences"] == [
        {"part": "answer", "path": "tool_calls[0].arguments.id", "before": "Oslo", "after": "Bergen"}
    ]


def test_diff_gives_a_changed_prompt_once_with_answers_usage_and_new_calls(command, tmp_path):
    write(tmp_path / "a.yaml", *conversation(["Use 3 lines"] * 2))
    calls = conversation(["Use 5 lines"] * 3)
    calls[1]["response"] = interaction(answer=completion("Longer", completion_tokens=9))["response"]
    write(tmp_path / "b.yaml", *calls)
    ran = command("diff", "a.yaml", "b.yaml")
    assert ran.status == 1
    assert ran.out.splitlines()[2:-2] == [
        "Call 0: openai m",
        "  request messages[0].content:",
        "    - Use 3 lines",
        "    + Use 5 lines",
        "Call 1: openai m",
        "  answer text:",
        "    - Answer 1",
        "    + Longer",
        "  usage.output_tokens: 2 -> 9",
        "Call 2 is added: openai m",
    ]


def test_diff_pairs_the_files_of_two_folders_across_formats(command, tmp_path):
    write(tmp_path / "a" / "same.yaml")
    command("import", "a", "--to", "b")
    write(tmp_path / "a" / "old.yaml")
    write(tmp_path / "b" / "new.yaml")
    assert command("diff", "a", "b").out == "Removed: a/old.yaml\nAdded: b/new.yaml\n2 cassettes changed.\n"
    assert [command("diff", "a", other).status for other in ("b/new.yaml", "missing")] == [2, 2]
    assert command("diff", "a", "missing").out == ""  # and not that every cassette was removed


def test_check_names_a_break_and_passes_a_sound_conversation(command, tmp_path):
    write(tmp_path / "sound.yaml", *conversation(["Be brief."] * 3))
    assert command("check", "sound.yaml").status == 0
    write(tmp_path / "broken.yaml", *BROKEN)
    ran = command("check", ".")
    assert (ran.status, ran.out.splitlines()[0]) == (1, "[clock] 1 call, as in broken.yaml")
    finding = "Call 1 changes the prompt of call 0 at messages[0].content"
    assert ran.out.count(finding) == 1
    assert f"broken.yaml\n  [clock] {finding}" in command("check", ".", "--each").out
    assert [
        command("check", ".", *flags).status for flags in (["--ignore", "clock"], ["--only", "secrets"])
    ] == [0, 0]


def test_a_providers_miss_fails_only_a_strict_check(command, tmp_path):
    calls = conversation(["Be brief. " * 2000] * 3)
    for call, cached in zip(calls, (0, 2048, 0), strict=True):
        answer = json.loads(call["response"]["body"]["string"])
        answer["usage"] |= {"prompt_tokens": 4000, "prompt_tokens_details": {"cached_tokens": cached}}
        call["response"]["body"]["string"] = json.dumps(answer)
    write(tmp_path / "a.yaml", *calls)
    ran = command("check", ".")
    assert (ran.status, "[provider-miss]" in ran.out, command("check", ".", "--strict").status) == (
        0,
        True,
        1,
    )


def test_check_judges_the_tests_of_a_shared_cassette_apart(command, tmp_path):
    write(tmp_path / "a.yaml", *BROKEN)
    command("import", "a.yaml", "--to", ".")
    assert command("check", "a.json").status == 1
    document = json.loads((tmp_path / "a.json").read_text())
    for number, call in enumerate(document["calls"]):
        call["tests"] = [f"test_x.py::test_{number}"]
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert command("check", "a.json").status == 0


@pytest.mark.parametrize(
    ("call", "place"),
    [
        (interaction(headers={"Authorization": [f"Bearer {SECRET}"]}), "the request header authorization"),
        (interaction(headers={"api-key": [SECRET.encode()]}), "the request header api-key"),
        (interaction(url=f"{URL}?key={SECRET}"), "the URL"),
        (
            interaction(chat(tools=[{"type": "mcp", "authorization": SECRET}])),
            "the request field authorization",
        ),
        (
            interaction(chat(tools=[{"type": "mcp", "server_url": f"https://a.example/?api_key={SECRET}"}])),
            "the request field server_url",
        ),
        (
            interaction(response_headers={**JSON, "location": [f"https://a.example/?token={SECRET}"]}),
            "the response header location",
        ),
        (interaction(chat(f"My key is {KEY}")), "the request's body"),
        (interaction(chat("Use from-the-environment-7")), "the request's body"),
        (
            interaction(answer={"access_token": SECRET}, url="https://a.example/token"),
            "the response field access_token",
        ),
        (
            interaction(response_headers={**JSON, "set-cookie": [f"session={SECRET}; Path=/"]}),
            "a cookie in the response",
        ),
        (
            interaction(chat(stream=True), delta(KEY[:20]) + delta(KEY[20:]) + DONE, response_headers={}),
            "the response's body",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_check_finds_a_secret_that_an_import_removes(command, tmp_path, monkeypatch, call, place):
    monkeypatch.setenv("GATEWAY_TOKEN", "from-the-environment-7")
    write(tmp_path / "a.yaml", call, call)
    ran = command("check", "a.yaml", "--json")
    assert (ran.status, [leak["place"] for leak in ran.json["files"][0]["secrets"]]) == (1, [place])
    assert SECRET not in ran.out
    command("import", "a.yaml", "--to", ".")
    assert command("check", "a.json").status == 0


def test_check_finds_a_secret_in_the_request_that_an_accepted_answer_was_for(command, tmp_path):
    write(tmp_path / "a.yaml")
    command("import", "a.yaml", "--to", ".")
    document = json.loads((tmp_path / "a.json").read_text())
    document["calls"][0] |= {"accepted": True, "earlier_body": json.dumps(chat(KEY))}
    (tmp_path / "a.json").write_text(json.dumps(document))
    ran = command("check", "a.json")
    assert (ran.status, "in the earlier request's body" in ran.out) == (1, True)


@pytest.mark.parametrize("scheme", ["Bearer", "ApiKey", "DeepL-Auth-Key", "OAuth"])
def test_check_judges_the_token_and_not_its_scheme(command, tmp_path, scheme):
    write(tmp_path / "a.yaml", interaction(headers={"authorization": [f"{scheme} {SECRET}"]}))
    [leak] = command("check", "a.yaml", "--json").json["files"][0]["secrets"]
    assert leak["characters"] == len(SECRET)
    write(tmp_path / "a.yaml", interaction(headers={"authorization": [f"{scheme} <TOKEN>"]}))
    assert command("check", "a.yaml").status == 0


def test_check_passes_placeholders_and_a_schema_with_a_password(command, tmp_path):
    headers = {
        "authorization": ["Bearer test-api-key"],
        "x-api-key": ["sk-" + "x" * 40],
        "api-key": ["${AZURE_KEY}"],
    }
    tool = {"function": {"name": "f", "parameters": {"properties": {"password": {"default": SECRET}}}}}
    cookie = {**JSON, "set-cookie": [f"__cf_bm={SECRET}"]}
    write(tmp_path / "a.yaml", interaction(chat(tools=[tool]), headers=headers, response_headers=cookie))
    assert command("check", ".").status == 0


def test_the_pre_commit_hook_selects_cassettes_and_fails_on_a_finding(command, tmp_path):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    names = ["tests/cassettes/a/b.yaml", "cassettes/c.json", "config.yaml", "cassettes/README.md"]
    for name in names:
        write(tmp_path / name, *BROKEN)
    chosen = [name for name in names if re.search(hook["files"], name)]
    assert (chosen, command(*hook["entry"].split()[1:], *chosen).status) == (names[:2], 1)


@pytest.mark.parametrize("name", ["show", "check", "import", "export"])
def test_a_bad_file_is_named_and_the_rest_are_worked_on(command, tmp_path, server, send, name):
    server.reply(json_reply(completion("Hello")))
    with cuemark.use_cassette("in/ours.json", record="all"):
        send(server.chat_url, chat())
    write(tmp_path / "in" / "theirs.yaml")
    (tmp_path / "in" / "bad.yaml").write_text("interactions:\n- request: 'cut")
    (tmp_path / "in" / "tsconfig.json").write_text("{ // not ours\n}")
    (tmp_path / "in" / "mkdocs.yml").write_text("a: !!python/name:b.c\n")
    ran = command(name, "in", "missing.yaml", "--json")
    assert (ran.status, [error["file"] for error in ran.json["errors"]]) == (
        2,
        ["missing.yaml", "in/bad.yaml"],
    )
    worked = ran.json["totals"]["cassettes"] if name == "check" else len(ran.json["files"])
    assert (worked, ran.err.count("\n")) == (2 if name in ("show", "check") else 1, 3)
    assert "Skipped in/mkdocs.yml" in ran.err


def test_a_folder_without_cassettes_is_an_error(command):
    ran = command("check", ".")
    assert (ran.status, ran.err) == (2, f"cuemark: There is no cassette in '.'. {KNOWN}\n")


def test_much_work_is_spread_over_processes_with_the_same_result(tmp_path):
    for number in range(12):
        write(
            tmp_path / f"{number:02}.yaml",
            *BROKEN if number % 4 == 0 else [interaction(chat("word " * 200_000))],
        )
    (tmp_path / "05.yaml").write_text("interactions: [")
    done = subprocess.run(
        [sys.executable, "-m", "cuemark", "check", ".", "--json"], cwd=tmp_path, capture_output=True
    )
    report = json.loads(done.stdout)
    assert [file["file"] for file in report["files"] + report["errors"]] == [
        "00.yaml",
        "04.yaml",
        "08.yaml",
        "05.yaml",
    ]


def test_the_commands_in_the_docs_print_what_the_docs_show(command, monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(
        r"```console\n\$ cuemark (.*?)\n(.*?)```", (ROOT / "docs/reference/commands.md").read_text(), re.S
    )
    assert len(blocks) == 2
    for line, shown in blocks:
        assert re.fullmatch(
            ".*".join(map(re.escape, shown.split("...\n"))), command(*shlex.split(line)).out, re.S
        )


def test_long_work_shows_its_progress(tmp_path, capsys):
    for name in "abc":
        write(tmp_path / f"{name}.yaml")
    list(Batch([tmp_path]).map(lambda path: time.sleep(1.1 if path.stem == "b" else 0), "Working on"))
    assert capsys.readouterr() == ("", "Working on 2 of 3 files\n")


@pytest.mark.parametrize("odd", [{"request": {}}, interaction() | {"request": {"method": "GET", "uri": "?"}}])
def test_one_odd_call_is_named_and_the_others_are_checked(command, tmp_path, odd):
    write(tmp_path / "mixed.yaml", odd, interaction())
    ran = command("check", "mixed.yaml")
    assert (ran.status, ran.out.startswith("Checked 1 call in 1 cassette")) == (2, True)
    assert "In mixed.yaml, call 0 cannot be used" in ran.err
    with pytest.warns(UserWarning, match="call 0 cannot be used"):
        assert len(cuemark.load(tmp_path / "mixed.yaml").calls) == 1
