"""A user's tests, which `.ci/windows` records on each system and replays on the other.

The model repeats the prompt, so each test sees whether an answer names this system's paths.
"""

import json
import urllib.request
from pathlib import Path

import pytest
from scripted import DONE, Server, chat, completion, delta, json_reply, sse_reply

pytestmark = pytest.mark.cassette
ROOT = Path(__file__).parent


def repeat(request):
    prompt = request.json["messages"][0]["content"]
    if request.json["stream"]:
        return sse_reply(*(delta(prompt[at : at + 3]) for at in range(0, len(prompt), 3)), DONE)
    return json_reply(completion(prompt))


server = Server().__enter__()  # now, since one that a test starts is its own, and is not recorded
server.respond = repeat


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def ask(request):
    def ask(prompt):
        body = json.dumps(chat(prompt, stream=request.param)).encode()
        with urllib.request.urlopen(server.chat_url, body) as response:
            if not request.param:
                return json.load(response)["choices"][0]["message"]["content"]
            events = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
        return "".join(event["choices"][0]["delta"]["content"] for event in events)

    if not request.config.getoption("--cassette-record"):
        server.stop()
    return ask


def test_a_path_below_the_project(ask):
    prompt = f"Does {ROOT / 'notes' / 'été' / 'a.txt'} match \\d+?\nSay yes or no."
    assert ask(prompt) == prompt


def test_a_path_below_tmp_path(ask, tmp_path):
    prompt = f"Write to\n{tmp_path / 'new' / 'a.txt'}\nnow."
    assert ask(prompt) == prompt


def test_paths_in_json(ask, tmp_path):
    arguments = {"from": str(ROOT / "notes" / "a.txt"), "to": [str(tmp_path / "b" / "c.txt")]}
    assert json.loads(ask(json.dumps(arguments))) == arguments


def test_a_path_with_slashes(ask):
    prompt = f"Read {(ROOT / 'notes' / 'a.txt').as_posix()}"
    assert ask(prompt) == prompt


def test_a_prompt_from_a_file_whose_line_endings_git_changes(ask):
    prompt = Path(__file__).read_text("utf-8")[:200]
    assert ask(prompt) == prompt


@pytest.mark.parametrize("name", ["a", "A", 'a/b\\c:d*?"<>|', "été."])
def test_a_name_that_windows_takes_for_no_file_or_for_another(ask, name):
    assert ask(name) == name


@pytest.mark.cassette("named/shared")
def test_a_named_cassette(ask):
    assert ask("One\r\ntwo\n") == "One\r\ntwo\n"
