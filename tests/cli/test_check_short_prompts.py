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
        ["Still too short to cache, which is no fault: 2 prompts."],
    )
    [finding] = json.loads(command("check", "a.json", "--json").out)["files"][0]["findings"]
    assert (finding["kind"], finding["share_lost"]) == ("below-minimum", 1)


@pytest.mark.parametrize(
    ("count", "places"), [(2, ["  1 in a/0.json", "  1 in b/1.json"]), (12, ["  6 in a/", "  6 in b/"])]
)
def test_the_faults_of_many_cassettes_are_told_together(save, command, count, places):
    for number in range(count):
        save(f"{'ab'[number % 2]}/{number}.json", claude([user("Question")], 0, 0, system=MARKED))
    checked = command("check", ".")
    head, *listed, example, _, total = checked.out.splitlines()
    assert (checked.status, head, listed) == (
        1,
        f"[below-minimum] {count} faults in {count} cassettes:",
        places,
    )
    assert "Call 0 at system[0].text: the marked prefix has" in example
    assert f"{count} prompt-cache faults" in total
    assert len(command("check", ".", "--json").json["files"]) == count
    assert command("check", ".", "--ignore", "below-minimum").status == 0
