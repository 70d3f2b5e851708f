"""`cuemark migrate` on small suites that have the traits of real ones."""

import json
import os
import re
import subprocess
import sys
import tomllib
from datetime import date
from importlib.util import find_spec
from pathlib import Path

import pytest
from foreign_files import KEY, URL, interaction, write
from scripted import chat, completion

import cuemark
from cuemark.cli.migrate import volatile
from cuemark.cli.migrate.runs import MovedTest as Ran
from cuemark.cli.migrate.runs import RunNotes, VcrCall
from cuemark.cli.migrate.settings import ProjectSettings
from cuemark.llm.keys.volatile import Volatile
from cuemark.storage.importers import dialects
from cuemark.storage.importers.size_limit import Allowance

APP = f"""
import os, requests

def ask(prompt, headers={{}}, **more):
    headers = {{"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], **headers}}
    sent = {chat("PROMPT")!r} | more
    sent["messages"][-1]["content"] = prompt
    return requests.post({URL!r}, json=sent, headers=headers).json()["choices"][0]["message"]["content"]
"""

CONFTEST = """
import json, pytest

def hide(request):
    request.headers.pop("x-branch", None)
    request.body = request.body.replace(b"4471-9920", b"<ACCOUNT>")
    return request

class Sorted:
    deserialize = json.loads

    def serialize(cassette):
        for call in cassette["interactions"]:
            call["request"]["body"] = json.dumps(json.loads(call["request"]["body"]), sort_keys=True)
        return json.dumps(cassette, default=bytes.decode)

def pytest_recording_configure(vcr):
    vcr.register_serializer("sorted", Sorted)
    vcr.register_matcher("anything", lambda one, other: True)

@pytest.fixture
def vcr_config():
    return {"record_mode": "rewrite", "filter_headers": ["authorization"], "before_record_request": hide}

@pytest.fixture(scope="module")
def vcr_cassette_dir(request):
    return str(request.path.parent / "tapes")

@pytest.fixture
def default_cassette_name(request):
    return getattr(request.function, "tape", request.node.name.removeprefix("test_"))
"""

SUITE = """
import datetime, os, pathlib, time, uuid, pytest, vcr as vcrpy
from vcr.errors import CannotOverwriteExistingCassetteException as Refusal
from app import ask

marked = pytest.mark.vcr

@marked
def test_named(): assert ask("Name a colour") == "named"

@marked
def test_drifted(): assert ask("Be brief") == "drifted"

@marked
def test_fixture(vcr):
    ask("Count")
    assert (vcr.play_count, vcr.all_played, len(vcr.requests), len(vcr.responses)) == (1, True, 1, 1)

@marked
def test_changing():
    prompt = f"Today is {datetime.date.today()}. Find order {uuid.uuid4()} in Rome"
    assert ask(prompt, {"x-run": uuid.uuid4().hex}, seed=time.time_ns()) == "changing"

@marked
def test_fixed(): ask("Book 2020-05-01 for 11111111-2222-3333-4444-555555555555")

@marked
def test_secret(): assert ask("Close account 4471-9920 now", {"x-branch": "q7Zr2LmX9vTb4NcY"}) == "secret"

@marked(serializer="sorted", match_on=["anything"])
def test_sorted(): assert ask("Sort", tools=[{"properties": {"to": {}, "body": {}}}]) == "sorted"

@marked(serializer="sorted")
def test_respelled(vcr):
    ask("Spell")
    assert b'{"content": "Spell", "role": "user"}' in vcr.requests[0].body

@marked
def test_refused():
    with pytest.raises((OSError, Refusal)): ask("Nobody answers")

@marked
def test_no_key():
    with pytest.raises(KeyError): ask("Who am I")

@marked
def test_reads_its_file():
    assert ask("Read") in pathlib.Path("tests/tapes/reads_its_file.yaml").read_text()

def test_block():
    with vcrpy.use_cassette("tests/tapes/block.yaml", record_mode="all"):
        assert ask("Block") == "block"

@marked
def test_sharing(): ask("Share")

@marked
@pytest.mark.skip
def test_skipped(): ask("Share")

test_sharing.tape = test_skipped.tape = "team"
"""

ON_THE_LOOP = f"""
import asyncio, httpx, pytest
import cuemark
from blockbuster import blockbuster_ctx

@pytest.mark.vcr
def test_loop():
    client = httpx.AsyncClient()
    async def main():
        with blockbuster_ctx(cuemark):
            return await client.post({URL!r}, json={chat("Loop")!r})
    assert b"loop" in asyncio.run(main()).content
"""


class Project:
    def __init__(self, root, plugins="-p recording"):
        self.root, self.plugins, self.more = root, plugins, {}
        self.write("app.py", APP)

    def write(self, name, text):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(text)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def tape(self, name, prompt):
        return write(self.root / name, interaction(chat(prompt), completion(Path(name).stem)))

    def run(self, *arguments):
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": f"-p cuemark {self.plugins}"}
        command = [sys.executable, "-m", *arguments]
        return subprocess.run(
            command, cwd=self.root, env=environment | self.more, capture_output=True, text=True
        )

    def migrate(self, *arguments):
        return self.run("cuemark", "migrate", "--", *arguments)

    def files(self, pattern):
        return {path: path.read_bytes() for path in self.root.glob(pattern) if path.is_file()}

    @property
    def settings(self):
        return tomllib.loads((self.root / "pyproject.toml").read_text())["tool"]["cuemark"]


def safe_to_delete(ran):
    return {Path(line.strip()).stem for line in ran.stdout.partition("Safe to delete")[2].splitlines()[1:]}


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.write("tests/conftest.py", CONFTEST)
    project.write("tests/test_app.py", SUITE)
    prompts = {
        "named": "Name a colour",
        "drifted": "Be thorough",
        "fixture": "Count",
        "fixed": "Book 2020-05-01 for 11111111-2222-3333-4444-555555555555",
        "secret": "Close account <ACCOUNT> now",
        "reads_its_file": "Read",
        "block": "Block",
        "team": "Share",
    }
    for name, prompt in prompts.items():
        project.tape(f"tests/tapes/{name}.yaml", prompt)
    then = chat("Today is 2020-01-01. Find order 11111111-2222-3333-4444-555555555555 in Rome") | {"seed": 1}
    write(project.root / "tests/tapes/changing.yaml", interaction(then, completion("changing")))
    sent = json.dumps(chat("Sort") | {"tools": [{"properties": {"to": {}, "body": {}}}]}, sort_keys=True)
    stored = {"version": 1, "interactions": [interaction(sent, completion("sorted"))]}
    project.write("tests/tapes/sorted.sorted", json.dumps(stored))
    stored["interactions"] = [interaction(json.dumps(chat("Spell"), sort_keys=True), completion("spelled"))]
    project.write("tests/tapes/respelled.sorted", json.dumps(stored))
    project.count = 13
    if find_spec("blockbuster"):
        project.write("tests/test_loop.py", ON_THE_LOOP)
        project.tape("tests/tapes/loop.yaml", "Loop")
        project.count += 1
    project.before = project.files("tests/**/*[!c]")
    project.ran = project.migrate()
    return project


def test_every_test_that_passes_on_vcrpy_moves_with_no_key_and_no_edit(moved):
    assert (
        f"Of {moved.count} tests that passed on vcrpy, {moved.count} passed on cuemark." in moved.ran.stdout
    ), moved.ran
    assert (moved.ran.returncode, moved.files("tests/**/*[!c]")) == (0, moved.before)


def test_only_a_request_that_drifted_is_accepted(moved):
    calls = {path.stem: cuemark.load(path).calls for path in moved.files("cassettes/**/*.json")}
    assert [name for name in calls if any(call.accepted for call in calls[name])] == ["test_drifted"]
    assert "1 call had drifted" in moved.ran.stdout


def test_what_the_projects_own_filter_hid_is_not_stored(moved):
    stored = b"".join([*moved.files("cassettes/**/*").values(), *moved.files("*.toml").values()])
    assert b"Close account" in stored
    assert not re.search(b"4471|q7Zr2LmX9vTb4NcY", stored)


def test_a_file_is_not_safe_to_delete_if_a_test_reads_it_or_a_skipped_one_may(moved):
    assert "named" in safe_to_delete(moved.ran)
    assert not {"reads_its_file", "team"} & safe_to_delete(moved.ran)


def test_a_prompt_edited_after_the_move_is_a_miss_but_tomorrows_is_not(moved):
    edits = {
        "a colour": "a color",
        "Be brief": "Be kind",
        "2020-05-01": "2020-05-02",
        '"Block"': '"Blocks"',
        "account 4471-9920 now": "account 4471-9920 later",
        "datetime.date.today()": f"datetime.date({date.today().year + 1}, 3, 4)",
    }
    try:
        for old, new in edits.items():
            moved.edit("tests/test_app.py", old, new)
        out = moved.run("pytest", "-vv").stdout
    finally:
        moved.write("tests/test_app.py", SUITE)
    assert set(re.findall(r"::test_(\w+) FAILED", out)) == {"named", "drifted", "fixed", "block", "secret"}
    assert "test_changing PASSED" in out


def test_it_runs_again_under_xdist_and_keeps_what_was_recorded_since(tmp_path):
    project = Project(tmp_path, "-p recording -p xdist")
    project.more = {"OPENAI_API_KEY": KEY}
    project.write("pyproject.toml", "[tool.cuemark]\nvcr_marker = true\n")
    project.write(
        "test_app.py",
        "import pytest\nfrom app import ask\npytestmark = pytest.mark.vcr(serializer='json')\n"
        "def test_a(): ask('A')\ndef test_b(): ask('B')\n",
    )
    for name in "ab":  # where our cassettes would go
        stored = {"version": 1, "interactions": [interaction(chat(name.upper()))]}
        (tmp_path / "cassettes/test_app").mkdir(parents=True, exist_ok=True)
        project.write(f"cassettes/test_app/test_{name}.json", json.dumps(stored))
    old = project.files("cassettes/**/*")
    assert safe_to_delete(project.migrate("-k", "not test_b")) == {"test_a"}
    [ours] = project.files("cassettes/**/*").keys() - old.keys()
    project.edit(ours, "Hello", "Recorded since")
    before = project.files("cassettes/**/*")
    ran = project.migrate("-n", "1")
    assert "Of 2 tests that passed on vcrpy, 2 passed on cuemark." in ran.stdout, ran
    after = project.files("cassettes/**/*")
    assert (len(after), after | old | before) == (4, after)
    assert KEY.encode() not in b"".join(after.values())


def test_with_pytest_vcr_a_test_that_differs_is_named(tmp_path):
    apart = Path(sys.prefix, "pytest-vcr")  # .ci/lowest installs it there
    if not apart.exists():
        pytest.skip("pytest-vcr is not installed")
    project = Project(tmp_path, "-p pytest_vcr")
    project.more = {"PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(apart)])}
    project.write(
        "test_app.py",
        "import os, pathlib, pytest\nfrom app import ask\npytestmark = pytest.mark.vcr\n"
        "os.environ['OPENAI_API_KEY'] = 'test-key'\n"
        "def test_a(vcr_cassette): assert (ask('A'), vcr_cassette.play_count) == ('test_a', 1)\n"
        "def test_words():\n"
        "    with open('runs', 'a') as runs: ask(['red', 'green', 'blue'][runs.tell()]); runs.write('x')\n",
    )
    project.tape("cassettes/test_a.yaml", "A")
    project.tape("cassettes/test_words.yaml", "red")
    ran = project.migrate("--vcr-record=all")
    assert re.search(
        r"1 passed on cuemark.\s+test_app.py::test_words\n.*- red\s+\+ blue", ran.stdout, re.S
    ), ran
    assert (ran.returncode, safe_to_delete(ran), project.settings) == (1, {"test_a"}, {"vcr_marker": True})


STEADY_BESIDE_RANDOM = """
import time, pytest
from app import ask
pytestmark = pytest.mark.vcr

def test_random_seed(): ask("Hi", seed=time.time_ns())
def test_steady_seed(): ask("Hi", seed=1)
def test_random_number(): ask(str(time.time_ns()))
def test_steady_number(): ask("7")
def test_random_header(): ask("Hi", {"x-run": str(time.time_ns())})
def test_steady_header(): ask("Hi", {"x-run": "7"})
def test_random_text(): ask(f"Find the order {time.time_ns()}")
def test_steady_text(): ask("Find the order 7")
"""


def test_one_tests_random_value_hides_no_edit_of_another_test(tmp_path):
    project = Project(tmp_path)
    project.more = {"OPENAI_API_KEY": KEY}
    project.write("test_app.py", STEADY_BESIDE_RANDOM)
    names = re.findall(r"def (test_\w+)", STEADY_BESIDE_RANDOM)
    for name in names:
        (tmp_path / "cassettes/test_app").mkdir(parents=True, exist_ok=True)
        project.tape(f"cassettes/test_app/{name}.yaml", "5" if "number" in name else "Hi")
    ran = project.migrate()
    assert (ran.returncode, project.settings) == (0, {"vcr_marker": True}), ran
    assert "test_random_seed: $.seed" in ran.stdout
    assert not cuemark.load(tmp_path / "cassettes/test_app/test_random_number.json").calls[0].accepted
    project.write("test_app.py", STEADY_BESIDE_RANDOM.replace("7", "8").replace("seed=1", "seed=2"))
    failed = re.findall(r"::(test_\w+) FAILED", project.run("pytest", "-vv").stdout)
    assert failed == [name for name in names if "steady" in name]


CHILD = """
import os, socket, subprocess, sys, pytest

def test_child():
    def fails(code):
        done = subprocess.run([sys.executable, "-c", code], env={}, capture_output=True, text=True)
        return "cuemark migrate" in done.stderr

    # The event alone, so that nothing is sent if the guard fails.
    assert fails("import sys; sys.audit('socket.getaddrinfo', 'provider.invalid', 443, 0, 0, 0)")
    assert fails("open('old.yaml', 'w')")
    assert fails("import os; os.remove('old.yaml')")
    proxy = subprocess.check_output("echo $HTTPS_PROXY", shell=True, text=True)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(proxy.rpartition(":")[2])))
"""


def test_children_are_held_back_and_a_suite_without_calls_is_left_alone(tmp_path):
    project = Project(tmp_path, "")
    project.write("test_child.py", CHILD)
    project.tape("old.yaml", "A")
    ran = project.migrate()
    assert (ran.returncode, "nothing to move" in ran.stderr, "1 passed" in ran.stderr) == (2, True, True), ran
    assert not (tmp_path / "pyproject.toml").exists()


def test_the_end_of_pytests_output_is_shown_without_secrets(tmp_path):
    project = Project(tmp_path, "")
    project.write("test_it.py", f"def test_it(): raise ValueError('Bad key ' + {KEY!r})")
    ran = project.migrate()
    assert ("Bad key" in ran.stderr, KEY[:20] in ran.stderr) == (True, False), ran


@pytest.mark.parametrize(
    "text",
    [
        "[tool.other]\r\nx = 1  # mine\r\n\r\n[project]\r\nname = 'a'",
        "[tool.cuemark]  # mine\r\nvolatile = 'uuid'\r\n[tool.cuemark.redact]\r\nheaders = ['a']\r\n[z]\r\n",
        "[tool.a]\r\n[b]  # mine\r\n[tool.cuemark]\r\nvolatile=['uuid']\r\nredact={headers=['a']}\r\n",
        "[tool]  # mine\r\ncuemark.volatile = ['uuid']\r\ncuemark.redact = [{headers = ['a']}]\r\n",
    ],
)
def test_settings_keep_comments_line_endings_and_what_was_set(tmp_path, text):
    (tmp_path / "pyproject.toml").write_bytes(text.encode())
    settings, had = ProjectSettings(tmp_path), "uuid" in text
    settings.set("vcr_marker", True)
    settings.add("volatile", [r"run-\d+"])
    settings.add("redact.headers", ["b"])
    settings.save()
    saved, now = settings.path.read_bytes(), ProjectSettings(tmp_path).checked()
    assert (b"# mine\r\n" in saved, saved.count(b"\n")) == (True, saved.count(b"\r\n"))
    assert (now["vcr_marker"], now["volatile"].rules) == (True, ("uuid",) * had + (r"run-\d+",))
    assert now["redact"].headers == ({"a", "b"} if had else {"b"})


def rules_between(*pairs):
    """For a suite whose tests each sent the first prompt of a pair, and the second in the next run."""

    def run(side):
        notes = RunNotes(Path())
        for index, pair in enumerate(pairs):
            exchange = dialects.exchange(interaction(chat(pair[side])), Allowance(0))
            calls = [VcrCall(Path(f"{index}.json"), False, {}, exchange)]
            notes.tests[str(index)] = Ran(Path(), "", "", "passed", calls=calls)
        return notes

    return volatile.rules_for(run(0), run(1), {})


@pytest.mark.parametrize(
    ("first", "second", "later", "edited"),
    [
        ("Job 17 of 3", "Job 4051 of 3", "Job 9 of 3", "Job 17 of 4"),
        (
            "Use item 5, not item 81",
            "Use item 5, not item 7",
            "Use item 5, not item 1",
            "Use item 6, not item 7",
        ),
        ("Run 3fa9-77 twice", "Run 0c1b-5 twice", "Run abcd-123 twice", "Run 3fa9-77 once"),
        (
            "In /x/tmpa1_b2c3d/a.txt",
            "In /x/tmpzz9y8x7w/a.txt",
            "In /x/tmp_q0w9e8r/a.txt",
            "In /x/tmpa1_b2c3d/b.txt",
        ),
        (
            "At 2020-01-01T10:00:01.5",
            "At 2020-01-01T10:00:02.25",
            "At 2031-12-31T23:59:59",
            "By 2020-01-01T10:00:01.5",
        ),
        ("Say 12 or 3", "Say 345 or 3", "Say 6 or 3", "Say 12 or 4"),
    ],
)
def test_a_rule_covers_a_later_run_and_no_edit(first, second, later, edited):
    rules = Volatile(rules_between((first, second), ("Say 12 times", "Say 12 times")))

    def masked(prompt):
        return rules.mask(cuemark.Request("POST", URL, {}, json.dumps(chat(prompt)).encode()))[0].body

    assert masked(first) == masked(later) != masked(edited)
    assert masked("Say 12 times") != masked("Say 13 times")


HIDING = r"""
import re, pytest
from app import ask

def hide(request):
    request.headers.pop("x-mail", None)
    request.headers = {name: value for name, value in request.headers.items() if name != "X-Desk"}
    request.body = re.sub(rb"CUST\w+|\d{3}-\d\d-\d{4}", b"X", request.body)
    return request

def empty(request):
    request.body = None
    return request

@pytest.mark.vcr(before_record_request=hide)
def test_hook(): ask("Tell CUST9 of 123-45-6789 in Italy", {"x-mail": "alice", "X-Desk": "seventh"})

@pytest.mark.vcr(before_record_request=empty)
def test_empty(): ask("Tell nobody")

@pytest.mark.vcr(filter_post_data_parameters=["pin"])
def test_number(): ask("Unlock", {"content-type": "application/json"}, pin=86420)
"""


def test_what_a_hook_or_filter_hid_is_not_stored_whatever_it_looks_like(tmp_path):
    project = Project(tmp_path)
    project.write("test_it.py", HIDING)
    (tmp_path / "cassettes/test_it").mkdir(parents=True)
    for name, prompt in {"hook": "Tell X of X in Italy", "empty": "", "number": "Unlock"}.items():
        project.tape(f"cassettes/test_it/test_{name}.yaml", prompt)
    ran = project.migrate()
    stored = b"".join([*project.files("cassettes/**/*.json").values(), *project.files("*.toml").values()])
    assert b"Tell X of X in Italy" in stored
    assert not re.search(b"CUST|6789|alice|seventh|nobody|86420", stored)
    assert set(re.findall(r"::test_(\w+) is not moved", ran.stderr)) == {"empty", "number"}
    assert "Of 3 tests that passed on vcrpy, 1 passed on cuemark." in ran.stdout
    assert "drifted" not in ran.stdout
