"""`accept` on the conflict marks that a real `git merge` leaves in cassettes."""

import json
import os
import subprocess

import needs
import pytest

from cuemark import CassetteError, CassetteFile

MISSING, ALL, ACCEPT = (f"--cassette-record={mode}" for mode in ("missing", "all", "accept"))
OWN = "test_app/test_a.json"


def git(project, *arguments):
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = [needs.program("git"), *settings, *arguments]
    return subprocess.run(command, cwd=project.path, env=environment, capture_output=True).returncode


def write(project, tests):
    """A list is the prompts of one test. Several tests share a cassette."""
    is_shared = isinstance(tests, dict)
    head = "pytestmark = pytest.mark.cassette" + ("('team')\n" if is_shared else "\n")
    for name, prompts in (tests if is_shared else {"a": tests}).items():
        head += f"def test_{name}():\n    list(map(ask, {prompts!r}))\n    end('END_{name}')\n"
    project.write(head)


def merge(project, base, ours, theirs, merged, *, modes=(MISSING, MISSING), settings=()):
    """Record `base`, `theirs` and `ours`, in this order. Merge, and resolve only the code."""

    def commit(tests, mode):
        write(project, tests)
        project.passes(mode)
        assert git(project, "add", "-A") == git(project, "commit", "-m", "Record", "--allow-empty") == 0

    git(project, "init", "-b", "ours")
    commit(base, MISSING)
    git(project, "checkout", "-b", "theirs")
    commit(theirs, modes[1])
    git(project, "checkout", "ours")
    commit(ours, modes[0])
    git(project, *(part for setting in settings for part in ("-c", setting)), "merge", "theirs")
    write(project, merged)
    assert any("<<<<<<< " in text for text in project.cassettes().values())
    project.server.requests.clear()


def held(project, name=OWN):
    """Each call's prompt and answer, with a star if it was accepted."""
    return [
        call["request"]["json"]["messages"][0]["content"]
        + (" * " if call.get("accepted") else " = ")
        + call["response"]["json"]["choices"][0]["message"]["content"]
        for call in json.loads(project.cassettes()[name])["calls"]
    ]


def resolves(project, *arguments):
    project.passes(ACCEPT, *arguments)
    assert "0 missed, 0 unused" in project.passes(*arguments)
    assert not project.server.requests


def prompts(style):
    return [f"{style}: sum up the quarter", "Thanks", f"{style}: which region grew most of all?"]


EDITED = prompts("Be"), prompts("Be kind"), prompts("Be brief")


@pytest.mark.parametrize(
    ("settings", "is_staged"),
    [
        ((), True),
        (("merge.conflictStyle=diff3",), False),
        (("merge.conflictStyle=zdiff3", "core.autocrlf=true"), False),
    ],
    ids=["index", "diff3", "zdiff3-crlf"],
)
def test_a_request_of_one_side_is_replayed_and_a_merged_one_is_accepted(project, settings, is_staged):
    first, last = prompts("Be brief")[0], prompts("Be kind, brief")[2]
    merge(project, *EDITED, [first, "Thanks", last], settings=settings)
    text = (project.path / "cassettes" / OWN).read_bytes()
    assert text.count(b"<<<<<<< ") > 1
    assert (b"\r\n" in text) == ("core.autocrlf=true" in settings)
    if not is_staged:
        git(project, "add", "-A")
    resolves(project)
    assert held(project) == [f"{first} = {first} #4", "Thanks = Thanks #2", f"{last} * {EDITED[2][2]} #5"]


def test_nothing_is_lost_to_a_failure_or_another_mode_or_by_dropping(project):
    merge(project, *EDITED, EDITED[2])
    before = project.cassettes()
    assert project.run(ACCEPT, END_a="fail").code == 1
    for mode in ("none", "missing", "verify"):
        assert f"pytest test_app.py::test_a {ACCEPT}" in project.run(f"--cassette-record={mode}").output
    with pytest.raises(CassetteError, match=f"{ACCEPT}.*resolves=True"):
        CassetteFile(project.path / "cassettes" / OWN)
    assert project.cassettes() == before
    resolves(project)
    write(project, EDITED[1])
    project.passes(MISSING)
    assert not project.server.requests


def test_the_calls_that_both_sides_added_stay(project):
    merge(project, ["one"], ["one", "two"], ["one", "three"], ["one", "two", "three"])
    resolves(project)
    assert held(project) == ["one = one #1", "two = two #3", "three = three #2"]


def test_a_new_recording_takes_the_place_of_the_old_one_that_the_other_side_kept(project):
    edited = ["one", "two, please"]
    merge(project, ["one", "two"], edited, ["one", "two"], edited, modes=(MISSING, ALL))
    resolves(project)
    assert held(project) == ["one = one #3", "two, please = two, please #5"]


def test_a_new_call_does_not_get_the_other_sides_version_of_an_earlier_one(project):
    merge(project, *EDITED, [*EDITED[1], "Write a poem"])
    assert "no recorded call left" in project.run(ACCEPT).output


def shared(style, last):
    return {"a": prompts(style)[:1], "b": prompts(style)[2:], "c": [last]}


@pytest.mark.parametrize("way", ["one by one", "xdist"])
def test_each_test_of_a_shared_cassette_is_resolved_when_it_runs(project, way):
    versions = shared("Be", "old"), shared("Be fair", "old"), shared("Be calm", "new")
    merge(project, *versions, shared("Be fair calm", "new"))
    if way == "xdist":
        project.passes(ACCEPT, "-p", "xdist", "-n2")
    else:
        resolves(project, "test_app.py::test_a")
        assert sum("region" in call for call in held(project, "team.json")) == 2
    resolves(project)
    assert sorted(held(project, "team.json")) == [
        "Be fair calm: sum up the quarter * Be fair: sum up the quarter #7",
        "Be fair calm: which region grew most of all? * Be fair: which region grew most of all? #8",
        "new = new #6",
    ]


def test_marks_that_blend_two_recordings_are_refused_until_git_has_the_sides(project):
    project.write(
        (project.path / "app.py").read_text().replace('[{"role": "user", "content": text}]', "text"), "app.py"
    )

    def talk(first, last):
        return [[{"role": "user", "content": text} for text in (first, *"abcde", last)]]

    merge(project, talk("Hi", "Bye"), talk("Hello", "Bye"), talk("Hi", "Goodbye"), talk("Hello", "Goodbye"))
    git(project, "add", "-A")
    assert "`git checkout --merge`" in project.run(ACCEPT).output
    git(project, "checkout", "--merge", f"cassettes/{OWN}")
    resolves(project)
    assert '"accepted": true' in project.cassettes()[OWN]
