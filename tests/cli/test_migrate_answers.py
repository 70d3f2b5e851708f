"""What `cuemark migrate` carries over, and what it says that it has not."""

import json

import pytest
from foreign_files import JSON, KEY, interaction, write
from scripted import chat, completion
from test_migrate import Project, safe_to_delete

import cuemark
from cuemark.plugin.vcr.options import translate

SUITE = """
import os, subprocess, sys, pytest, vcr as vcrpy
from app import ask

repeats = pytest.mark.vcr(allow_playback_repeats=True)

def attempt(prompt):
    try: return ask(prompt)
    except Exception as error: return f"Failed: {error}"

@pytest.fixture
def cassette_config(): return {"redact": {"values": ["walnut-grove"]}}

@repeats
def test_repeats(): ask("After " + ask("Two" if ask("One") else ""))

@repeats
def test_polls(): ask("Done?"), ask("Done?"), ask("Done?")

@repeats
def test_expects_the_first(): assert (ask("One"), ask("Two")) == ("1", "1")

@pytest.mark.vcr
def test_swapped(): ask("Two"), ask("One")

@pytest.mark.vcr
def test_leaves_one(): ask("One")

@pytest.mark.vcr
def test_unplayable(): assert ask("Sum up " + attempt("Search")) == "summed"

@pytest.mark.vcr(match_on=["body"])
def test_quotes_a_refusal(): ask("One"), attempt(attempt("Unknown"))

@pytest.mark.vcr(filter_headers=["authorization"])
def test_bad_key():
    with pytest.raises(KeyError): ask("Hi", {"authorization": "Bearer " + os.environ.get("SENT", "invalid")})

@pytest.mark.vcr
@pytest.mark.parametrize("name", ["acct-1234", "walnut-grove"])
def test_named(name): ask("One")

@pytest.mark.parametrize("name", ["acct-5678"])
def test_block(name):
    with vcrpy.use_cassette("block.yaml"): ask("One")

def test_child(): subprocess.run([sys.executable, "child.py"], check=True)

def test_shares_with_the_child():
    with vcrpy.use_cassette("child.yaml"): ask("One")
"""

CHILD = """
import os, vcr
from app import ask
assert os.environ["SEARCH_API_KEY"]
with vcr.use_cassette("child.yaml"): ask("One")
"""


def call(prompt, answer, **more):
    return interaction(chat(prompt), completion(answer), **more)


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.more = {"OPENAI_API_KEY": KEY, "SEARCH_API_KEY": "k"}
    project.write("pyproject.toml", "[tool.cuemark]\nredact = {patterns = ['acct-\\d+']}\n")
    project.write("test_it.py", SUITE)
    project.write("child.py", CHILD)
    one, two = call("One", "1"), call("Two", "2")
    unplayable = call("Search", "found", response_headers=JSON | {"content-encoding": ["gzip"]})
    for name, calls in {
        "repeats": [one, two, call("After 2", "3")],
        "polls": [call("Done?", "no"), call("Done?", "yes")],
        "expects_the_first": [one, call("Two", "never given")],
        "swapped": [one, two],
        "leaves_one": [one, call("Three", "never asked for")],
        "unplayable": [unplayable, call("Sum up found", "summed")],
        "quotes_a_refusal": [one],
        "bad_key": [interaction(chat("Hi"), {"error": "Who?"}, status=401)],
        "named[acct-1234]": [one],
        "named[walnut-grove]": [one],
    }.items():
        write(project.root / f"cassettes/test_it/test_{name}.yaml", *calls)
    write(project.root / "block.yaml", one)
    write(project.root / "child.yaml", one)
    project.ran = project.migrate()
    project.more = {}
    return project


def answers(project, name):
    calls = cuemark.load(project.root / f"cassettes/test_it/test_{name}.json").calls
    return [call.text + " (accepted)" * call.accepted for call in calls]


def test_no_test_is_lost(moved):
    assert "Of 13 tests that passed on vcrpy, 13 passed on cuemark." in moved.ran.stdout, moved.ran
    assert moved.ran.returncode == 0


def test_a_call_gets_the_recording_of_that_very_request(moved):
    assert answers(moved, "repeats") == ["1", "2", "3"]
    assert answers(moved, "swapped") == ["2", "1"]
    assert answers(moved, "polls") == ["no", "yes", "yes"]


def test_a_test_that_needs_vcrpys_choice_keeps_it(moved):
    assert answers(moved, "expects_the_first") == ["1", "1 (accepted)"]


def test_an_answer_that_vcrpy_fails_on_is_moved_with_the_call_that_followed_it(moved):
    assert answers(moved, "unplayable") == ["found", "summed"]


def test_a_file_with_an_answer_that_was_not_moved_is_named_and_is_not_safe(moved):
    listed = moved.ran.stdout.partition("answers that were not moved")[2].partition("Safe to delete")[0]
    assert listed.split()[3:] == [
        "cassettes/test_it/test_expects_the_first.yaml",
        "cassettes/test_it/test_leaves_one.yaml",
    ]
    safe = safe_to_delete(moved.ran)
    assert {"test_repeats", "test_polls"} <= safe
    assert not {"test_expects_the_first", "test_leaves_one"} & safe


def test_a_child_on_vcrpy_is_named_and_keeps_its_file(moved):
    assert "process of test_it.py::test_child stays on vcrpy, and reads\n  child.yaml" in moved.ran.stdout
    assert {"block", "child"} & safe_to_delete(moved.ran) == {"block"}


def test_a_good_key_does_not_get_the_refusal_of_a_bad_one(moved):
    assert moved.settings["redact"] == {"patterns": [r"acct-\d+"]}
    moved.more = {"SENT": KEY}
    try:
        assert "CassetteMiss" in moved.run("pytest", "-k", "bad_key").stdout
    finally:
        moved.more = {}


def test_the_projects_own_rules_hide_the_names_of_tests(moved):
    stored = repr(moved.files("cassettes/**/*.json"))
    assert stored.count("[redacted-") == 3
    assert [name for name in ("acct-1234", "acct-5678", "walnut-grove") if name in stored] == []


def test_a_file_is_not_safe_if_the_calls_that_are_kept_lack_its_answer(tmp_path):
    project = Project(tmp_path)
    project.more = {"OPENAI_API_KEY": KEY}
    project.write("test_it.py", "import pytest, app\n@pytest.mark.vcr\ndef test_it(): app.ask('One')\n")
    write(tmp_path / "cassettes/test_it/test_it.yaml", call("One", "The old answer"))
    assert safe_to_delete(project.migrate()) == {"test_it"}
    project.edit("cassettes/test_it/test_it.json", "The old answer", "Another")
    assert safe_to_delete(project.migrate()) == set()


def test_a_serializer_that_no_longer_runs_is_named():
    vcr = pytest.importorskip("vcr")
    recorder = vcr.VCR()
    assert translate(vars(recorder)).notes == []
    recorder.register_serializer("yaml", json)
    assert "serializer or persister is not run" in translate(vars(recorder)).notes[0]
