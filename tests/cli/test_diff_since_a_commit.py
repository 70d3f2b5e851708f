"""`cuemark diff [GIT_REF]`."""

import json
import re
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest
from foreign_files import KEY, Ran, conversation, interaction, write
from scripted import chat, completion, json_reply

import cuemark


def git(*arguments):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false")
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit():
    git("add", "-A")
    git("commit", "-m", "Record")


@pytest.fixture
def folder(command, tmp_path):
    git("init")
    return tmp_path / "cassettes"


@pytest.fixture
def recorded(folder, server, send):
    def record(name, prompt="Hi", answer="Hello"):
        server.respond = lambda _: json_reply(completion(answer))
        with cuemark.use_cassette(path := folder / f"{name}.json", record="all"):
            send(server.chat_url, chat(prompt))
        return path

    return record


def support_suite(folder, tone, tokens):
    for number in range(30):
        messages = [
            {"role": "system", "content": f"You are a {tone} support agent."},
            {"role": "user", "content": f"Where is order {number}?"},
        ]
        answer = completion(
            f"It has left, says a {tone} agent{'!' * number * (tone != 'polite')}", prompt_tokens=tokens
        )
        call = interaction({"model": "gpt-4o", "messages": messages}, answer | {"model": "gpt-4o"})
        write(folder / f"test_{number:02}.yaml", call)


def test_an_edit_that_thirty_cassettes_share_fits_a_screen_as_the_docs_show(command, folder):
    support_suite(folder, "polite", 500)
    commit()
    assert command("diff") == Ran(0, "No differences.\n", "")
    support_suite(folder, "friendly", 501)
    ran = command("diff")
    assert (ran.status, ran.out.count("support agent")) == (1, 2)
    assert len(ran.out.splitlines()) < 30
    page = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    [shown] = re.findall(r"```text\n(30 cassettes.*?)```", page, re.S)
    assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), ran.out, re.S), ran.out
    assert command("diff", "--full").out.count("+ It has left") == 30
    assert command("diff", "--json").json["totals"]["after"]["input_tokens"] == 30 * 501


def test_untracked_deleted_and_renamed_files_count_from_any_folder(command, folder, recorded, monkeypatch):
    gone, old, _ = recorded("gone", "a", "1"), recorded("old", "b", "2"), recorded("same", "c", "3")
    commit()
    git("tag", "v1")
    gone.unlink()
    commit()
    old.rename(folder / "né w.json")
    recorded("added", "d", "4")
    (folder.parent / "other.json").write_text('{"responses": [')
    (folder / "deep").mkdir()
    monkeypatch.chdir(folder / "deep")
    ran = command("diff", "v1")
    assert (ran.status, ran.err) == (1, "")
    assert re.findall(r"(?:Added|Removed|Renamed).*", ran.out) == [
        "Added: cassettes/added.json (1 call)",
        "Removed: cassettes/gone.json (1 call)",
        "Renamed: cassettes/old.json -> cassettes/né w.json",
    ]
    assert "cost: unknown" in ran.out


def test_cache_findings_and_accepted_marks_come_and_go(command, folder, recorded):
    write(folder / "talk.yaml", *conversation(["It is noon.", "It is noon."]))
    path = recorded("a")
    commit()
    write(folder / "talk.yaml", *conversation(["It is 10:00:01.", "It is 10:00:02."]))
    path.write_text(path.read_text().replace('"provider"', '"accepted": true, "provider"'))
    assert re.search(r"Accepted, so.*a\.json.*New: \[clock\]", command("diff").out, re.S)
    commit()
    git("checkout", "HEAD~", "--", ".")
    assert re.search(r"No longer accepted.*a\.json.*Gone: \[clock\]", command("diff").out, re.S)


@pytest.mark.parametrize("is_aside", [True, False], ids=["added", "removed"])
def test_a_block_of_aside_changes_no_total(command, folder, server, send, is_aside):
    def record(prompt, *, is_aside):
        with cuemark.use_cassette(folder / "a.json", record="all") as cassette:
            send(server.chat_url, chat(prompt))
            with cassette.aside() if is_aside else nullcontext():
                send(server.chat_url, chat("Judge it"))

    server.respond = lambda _: json_reply(completion("Hello"))
    record("Hi", is_aside=not is_aside)
    commit()
    record("Hi", is_aside=is_aside)
    assert command("diff").out.startswith("No differences.")
    record("Hi there", is_aside=is_aside)
    assert "->" not in command("diff").out
    totals = command("diff", "--json").json["totals"]
    assert (totals["before"], totals["after"]["calls"]) == (totals["after"], 1 if is_aside else 2)


def test_a_models_text_stays_text_and_an_old_secret_stays_hidden(command, recorded):
    path = recorded("a", "Use PLACE")
    path.write_text(path.read_text().replace("PLACE", KEY))
    commit()
    recorded("a", "Use it", "````\n# <img src=x> @team \x1b[2J")
    for flags in ((), ("--json",), ("--markdown",)):
        shown = command("diff", *flags).out
        assert "Use " in shown and KEY[8:20] not in shown and "\x1b" not in shown
    assert re.search(r"^`````diff\n.*\n- Hello\n\+ ````\\n# <img src=x> @team \\x1b\[2J\n`````$", shown, re.M)


def test_a_damaged_file_is_an_error_and_the_rest_are_compared(command, recorded):
    path, _ = recorded("a"), recorded("b")
    commit()
    path.write_text(path.read_text()[:50])
    recorded("b", answer="Bye")
    ran = command("diff", "--json")
    assert (ran.status, [file["after"] for file in json.loads(ran.out)["files"]]) == (2, ["cassettes/b.json"])
    assert "Cannot read the cassette cassettes/a.json" in ran.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nowhere"], "no commit named 'nowhere'"),
        (["--", "--stat"], "'--stat' is not a git ref"),
        (["cassettes"], "use `cuemark diff A B`"),
    ],
)
def test_a_bad_argument_is_explained(command, recorded, arguments, said):
    recorded("a")
    commit()
    ran = command("diff", *arguments)
    assert (ran.status, ran.out) == (2, "")
    assert said in ran.err


def test_outside_a_repository_it_says_so(command, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    ran = command("diff")
    assert ran.status == 2
    assert "needs a git repository" in ran.err
