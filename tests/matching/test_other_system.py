"""Paths in a prompt, between Windows and Linux. `.ci/windows` does the same with both real systems."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

import pytest
from scripted import chat, completion, delta, json_reply, sse_reply

import cuemark
from cuemark import CassetteFile, CassetteMiss
from cuemark.matching.config.run import current


@dataclass
class Machine:
    root: PurePath
    tmp: PurePath


LINUX = Machine(PurePosixPath("/app"), PurePosixPath("/tmp/🙂/pytest-of-ci/pytest-0/popen-gw1/test_it12"))
WINDOWS = Machine(
    PureWindowsPath(r"C:\Users\émile\My shop"),
    PureWindowsPath(r"C:\Users\émile\Temp\pytest-of-émile\pytest-3\test_it0"),
)
OTHER_WINDOWS = Machine(PureWindowsPath(r"D:\shop"), PureWindowsPath(r"D:\t\pytest-of-ci\pytest-0\test_it0"))
dumps = partial(json.dumps, ensure_ascii=False)
PROMPTS = {
    "prose": lambda on: f"Copy\n{on.root / 'app' / 'née' / 'a.txt'}\nto\n{on.tmp / 'tests' / 'b.txt'}.",
    "odd names": lambda on: f"({on.root / '(shop)' / '[id]' / '.x' / '文' / '*.py'}) matches \\d",
    "JSON": lambda on: dumps({"a": [f"{on.root / 'é' / 'n'}\nnext", str(on.tmp / "t")]}),
    "JSON in JSON": lambda on: dumps({"a": dumps({"b": str(on.root / "a" / "b")})}),
    "slashes": lambda on: f"{(on.root / 'a' / 'b').as_posix()}\nnext {(on.tmp / 'c').as_posix()}",
    "URL": lambda on: f"file:///{(on.root / 'a' / 'b').as_posix().lstrip('/')}",
}
GOLDEN = Path(__file__).parents[1] / "golden" / "version-2-windows.json"


@pytest.fixture
def ask(send, server, monkeypatch, path):
    def ask(machine, *prompts, stream=False, **options):
        monkeypatch.setattr(current(), "root", str(machine.root))
        with cuemark.use_cassette(path, **options) as cassette:
            for prompt in prompts:
                send(server.chat_url, chat(prompt, stream=stream))
        return [call.text for call in cassette.calls]

    def repeat(request):
        text = request.json["messages"][0]["content"]
        return sse_reply(*map(delta, text)) if request.json["stream"] else json_reply(completion(text))

    server.respond = repeat
    return ask


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("prompt", PROMPTS.values(), ids=PROMPTS)
@pytest.mark.parametrize(
    ("first", "second"),
    [(LINUX, WINDOWS), (WINDOWS, LINUX), (WINDOWS, OTHER_WINDOWS)],
    ids=["to Windows", "to Linux", "within Windows"],
)
def test_a_path_matches_and_comes_back_in_this_systems_form(ask, first, second, prompt, stream):
    ask(first, prompt(first), stream=stream, record="missing")
    assert ask(second, prompt(second), stream=stream) == [prompt(second)]


@pytest.mark.parametrize(
    ("machine", "one", "other"),
    [
        (WINDOWS, r"\a.txt matches \d", r"\a.txt matches /d"),
        (WINDOWS, r"\a.txt,\d", r"\a.txt,/d"),
        (WINDOWS, r"\a.txt(\d)", r"\a.txt(/d)"),
        (WINDOWS, "\\a.txt\u3002\\d", "\\a.txt\u3002/d"),
        (WINDOWS, "\\a.txt\next", r"\a.txt/next"),
        (WINDOWS, "\\a.txt\next", r"\a.txt\next"),
        (WINDOWS, r"ping\a", "ping/a"),
        (WINDOWS, r"\a\b", r"\ab"),
        (LINUX, r"/a\b", "/a/b"),
    ],
)
@pytest.mark.parametrize("spell", [str, json.dumps])
def test_a_backslash_that_is_no_separator_of_such_a_path_counts(ask, machine, one, other, spell):
    ask(machine, spell(f"{machine.root}{one}"), record="missing")
    with pytest.raises(CassetteMiss):
        ask(machine, spell(f"{machine.root}{other}"))


@pytest.mark.parametrize("start", ["Q:\n", "Hi\nQ:\n"])
def test_a_letter_and_a_colon_before_a_temporary_folder_are_no_drive(ask, start):
    ask(LINUX, f"{start}Read {LINUX.tmp}", record="missing")
    with pytest.raises(CassetteMiss):
        ask(LINUX, f"{start}Delete {LINUX.tmp}")


@pytest.mark.parametrize("code", ["open('{}')", 'Send this:\n{{"path": "{}"}}'])
def test_a_path_in_an_answers_code_gets_slashes_which_need_no_escapes(ask, server, code):
    server.reply(json_reply(completion(code.format("/app/new/a.txt"))))
    ask(LINUX, f"Work in {LINUX.root}", record="missing")
    assert ask(WINDOWS, f"Work in {WINDOWS.root}") == [code.format("C:/Users/émile/My shop/new/a.txt")]


def reads(machine, times=2):
    """What cuemark 0.2.0 was asked on `OTHER_WINDOWS` when it recorded `GOLDEN`."""
    return [f"Read {machine.root / 'notes' / 'a.txt'}"] * times


def filled(store):
    for number, recording in enumerate(CassetteFile(GOLDEN).recordings()[:2]):
        store.set(recording.key + "#2" * number, recording)
    return store


@pytest.mark.parametrize("machine", [OTHER_WINDOWS, LINUX], ids=["Windows", "Linux"])
def test_a_key_with_backslashes_is_still_found(ask, machine, path):
    assert ask(machine, *reads(machine), store=filled(cuemark.MemoryCache())) == ["one", "two"]
    path.write_bytes(GOLDEN.read_bytes())
    assert ask(machine, *reads(machine)) == ["one", "two"]


def test_a_key_that_took_a_letter_for_a_drive_is_still_found(ask, path):
    path.write_bytes(GOLDEN.read_bytes())
    assert ask(LINUX, "Q:\nRead /tmp/pytest-of-ada/pytest-9/test_it0") == ["three"]


def test_repeats_keep_their_order_when_one_joins_such_a_key(ask, server):
    server.reply(json_reply(completion("three")))
    options = {"store": filled(cuemark.MemoryCache())}
    for mode in ("missing", "none"):
        assert ask(OTHER_WINDOWS, *reads(OTHER_WINDOWS, 3), record=mode, **options) == ["one", "two", "three"]
