"""`cuemark import` and `cuemark export`."""

import json

import anthropic
import httpx2
import openai
import pytest
import requests
import vcr
from foreign_files import KEY, URL, interaction, write
from scripted import DONE, DROP, chat, completion, delta, json_reply, sse_reply

import cuemark

MESSAGE = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hello"}]}
SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}, "body": {"type": "string"}}}
REQUEST = {
    "model": "m",
    "max_tokens": 5,
    "messages": chat()["messages"],
    "tools": [{"name": "f", "input_schema": SCHEMA}],
}


def test_import_scrubs_and_keeps_the_original(command, tmp_path):
    old = write(
        tmp_path / "old" / "a.yaml", interaction(chat(KEY), headers={"authorization": [f"Bearer {KEY}"]})
    )
    before = old.read_bytes()
    ran = command("import", "old", "--to", "new", "--json")
    assert ran.json["files"] == [{"from": ["old/a.yaml"], "to": "new/a.json", "calls": 1, "notes": []}]
    assert KEY not in (tmp_path / "new" / "a.json").read_text()
    assert (ran.status, old.read_bytes()) == (0, before)


def test_import_replaces_other_content_only_when_forced(command, tmp_path):
    write(tmp_path / "a.yaml")
    assert [command("import", "a.yaml", "--to", "new").status for _ in range(2)] == [0, 0]
    write(tmp_path / "a.yaml", interaction(answer=completion("Changed")))
    refused = command("import", "a.yaml", "--to", "new")
    assert (refused.status, "Use --force" in refused.err) == (2, True)
    assert command("import", "a.yaml", "--to", "new", "--force", "--dry-run").out.endswith(
        "Would write 1 call in 1 cassette.\n"
    )
    assert cuemark.load("new/a.json").calls[0].text == "Hello"
    command("import", "a.yaml", "--to", "new", "--force")
    assert cuemark.load("new/a.json").calls[0].text == "Changed"


def test_import_never_replaces_an_original(command, tmp_path):
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_text(json.dumps({"interactions": [interaction()]}))
    write(tmp_path / "sub" / "b.yaml")
    ran = command("import", "a.json", "sub/b.yaml", "b.json", "--to", ".", "--force")
    assert (ran.status, ran.err.count("an original")) == (2, 3)
    assert all("interactions" in (tmp_path / name).read_text() for name in ("a.json", "b.json"))


def test_two_files_never_share_a_name(command, tmp_path):
    write(tmp_path / "one" / "a.yaml")
    write(tmp_path / "two" / "a.yaml", interaction(answer=completion("Other")))
    ran = command("import", "one/a.yaml", "two/a.yaml", "--to", "new", "--force")
    assert (ran.status, "one/a.yaml has the same name" in ran.err) == (2, True)
    assert cuemark.load("new/a.json").calls[0].text == "Hello"


def test_the_projects_options_scrub_and_key_an_import(command, tmp_path, send, server):
    (tmp_path / "pyproject.toml").write_text('[tool.cuemark]\nredact = { values = ["Falcon"] }\n')
    write(tmp_path / "a.yaml", interaction(chat("Project Falcon"), url=server.chat_url))
    command("import", "a.yaml", "--to", ".", "--tenant", "acme")
    assert "Falcon" not in (tmp_path / "a.json").read_text()
    with cuemark.use_cassette("a.json", tenant="acme"):
        assert b"Hello" in send(server.chat_url, chat("Project Falcon")).body
    assert not server.requests


def test_an_upload_that_vcrpy_recorded_matches_under_another_boundary(command, server):
    def transcribe(audio):
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
            return client.audio.transcriptions.create(model="m", file=("a.wav", audio)).text

    server.reply(json_reply({"text": "Hello"}))
    with vcr.use_cassette("a.yaml", filter_headers=[("content-type", "**REDACTED**")]):
        transcribe(b"\xff\x00")
    command("import", "a.yaml", "--to", ".")
    with cuemark.use_cassette("a.json"):
        assert transcribe(b"\xff\x00") == "Hello"
    with pytest.raises(cuemark.CassetteMiss), cuemark.use_cassette("a.json"):
        transcribe(b"\xff\x01")


@pytest.fixture
def ask(server):
    def send(**changes):
        with anthropic.Anthropic(base_url=server.url, api_key="unused") as client:
            return client.beta.messages.create(**REQUEST | changes, betas=["some-beta"]).content[0].text

    return send


def test_a_call_matches_a_file_that_lost_its_headers_and_the_order_of_names(command, tmp_path, server, ask):
    call = interaction(answer=MESSAGE, url=f"{server.url}/v1/messages?beta=true")
    call["request"] |= {"headers": {"accept": ["application/json"]}, "parsed_body": REQUEST}
    write(tmp_path / "a.yaml", call, call)
    command("import", "a.yaml", "--to", ".")
    with cuemark.use_cassette("a.json"):
        assert [ask(), ask()] == ["Hello", "Hello"]
    with pytest.raises(cuemark.CassetteMiss, match="max_tokens"), cuemark.use_cassette("a.json"):
        ask(max_tokens=6)
    before = (tmp_path / "a.json").read_bytes()
    with cuemark.use_cassette("a.json", record="missing", drop_unused=True):
        ask(), ask()
    assert (server.requests, (tmp_path / "a.json").read_bytes()) == ([], before)


def test_headers_that_a_file_kept_still_count(command, tmp_path, server, ask):
    headers = {"anthropic-version": ["2023-06-01"]}
    write(
        tmp_path / "a.yaml", interaction(REQUEST, MESSAGE, url=f"{server.url}/v1/messages", headers=headers)
    )
    command("import", "a.yaml", "--to", ".")
    with pytest.raises(cuemark.CassetteMiss, match="anthropic-beta"), cuemark.use_cassette("a.json"):
        ask()


def test_import_says_which_calls_will_not_replay(command, tmp_path):
    token = interaction(
        "grant_type=refresh_token&refresh_token=a",
        {"access_token": "x"},
        url="https://auth.example.com/token",
    )
    write(
        tmp_path / "a.yaml",
        token,
        interaction(url="https://api.smith.langchain.com/runs"),
        interaction(url=URL),
    )
    out = command("import", "a.yaml", "--to", ".").out
    assert "A token exchange with auth.example.com is left out" in out
    assert "include_hosts=['api.smith.langchain.com']" in out


def test_vcrpy_replays_an_export_through_real_clients(command, server, send):
    server.reply(
        sse_reply(delta("Hé"), delta("llo"), DONE),
        json_reply(completion("Plain")),
        sse_reply(delta("a"), DROP),
    )
    with cuemark.use_cassette("a.json", record="all"):
        send(server.chat_url, chat(stream=True))
        send(server.chat_url, chat())
        with pytest.raises(httpx2.RemoteProtocolError):
            send(server.chat_url, chat("Cut", stream=True))
    server.stop()
    assert "Call 2 ended early (dropped)" in command("export", "a.json", "--to", "old").out
    with vcr.use_cassette("old/a.yaml", record_mode="none", match_on=["method", "uri", "body"]):
        assert requests.post(server.chat_url, json=chat()).json() == completion("Plain")
        assert (
            httpx2.post(server.chat_url, json=chat(stream=True)).content == delta("Hé") + delta("llo") + DONE
        )


@pytest.mark.parametrize(
    ("ours", "flags", "theirs"),
    [
        ("cassettes/vcr/tests/tapes/a.yaml.json", (), "tests/tapes/a.yaml"),
        ("cassettes/vcr/tests/test_decorated.json", (), "tests/test_decorated"),
        ("cassettes/vcr/tests/a.yml.json", ("--to", "old"), "old/vcr/tests/a.yml"),
        ("cassettes/vcr/_up/a.yaml.json", (), "cassettes/vcr/_up/a.yaml"),
        ("cassettes/vcr/a.json.json", (), "cassettes/vcr/a.json.yaml"),
    ],
)
def test_a_vcr_block_is_exported_to_its_own_path(command, server, send, ours, flags, theirs):
    with cuemark.use_cassette(ours, record="all"):
        send(server.chat_url, chat())
    assert [file["to"] for file in command("export", "cassettes", "--json", *flags).json["files"]] == [theirs]
    with vcr.use_cassette(theirs, record_mode="none") as tape:
        assert len(tape) == 1


def test_export_never_replaces_an_original(command, tmp_path, server, send):
    with cuemark.use_cassette("a.yaml", record="all"):
        send(server.chat_url, chat())
    before = (tmp_path / "a.yaml").read_bytes()
    ran = command("export", "a.yaml", "--force")
    assert (ran.status, "an original" in ran.err, (tmp_path / "a.yaml").read_bytes()) == (2, True, before)
