"""`cuemark check` on prompts that are too short to cache."""

import json

import pytest
from cache_calls import claude, user

import cuemark

MARKED = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]


@pytest.fixture
def save(tmp_path):
    def write(name, call):
        cuemark.CassetteFile(tmp_path / name).save([cuemark.Recording(call.response, call.request, "k")])

    return write


def test_short_prompts_are_told_once_and_fail_nothing(save, command):
    for name in ("a.json", "b.json"):
        save(name, claude([user(MARKED)], 0, 0))
    checked = command("check", ".", "--strict")
    assert (checked.status, checked.out.splitlines()[:-1]) == (
        0,
        ["Below the model's minimum for caching, which is no fault: 2 prompts."],
    )
    [finding] = json.loads(command("check", "a.json", "--json").out)["files"][0]["findings"]
    assert (finding["kind"], finding["share_lost"]) == ("below-minimum", 1)


def test_the_faults_of_many_cassettes_are_told_together(save, command):
    for number in range(8):
        save(f"{number}.json", claude([user("Question")], 0, 0, system=MARKED))
    checked = command("check", ".")
    head, *files, rest, _, total = checked.out.splitlines()
    assert (checked.status, "8 faults in 8 cassettes" in head) == (1, True)
    assert [line.partition(": the marked")[0] for line in files] == [
        f"  {number}.json: Call 0 at system[0].text" for number in range(5)
    ]
    assert ("3 more cassettes" in rest, "8 prompt-cache faults" in total) == (True, True)
    assert len(command("check", ".", "--json").json["files"]) == 8
    assert command("check", ".", "--ignore", "below-minimum").status == 0
