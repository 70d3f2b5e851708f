"""`cuemark check` on prompts that are too short to cache."""

import json
from pathlib import Path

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
        ["Still too short to cache, which needs no fix: 2 prompts."],
    )
    [finding] = json.loads(command("check", "a.json", "--json").out)["files"][0]["findings"]
    assert (finding["kind"], finding["share_lost"]) == ("below-minimum", 1)


@pytest.mark.parametrize(("count", "others"), [(2, "1 more cassette"), (12, "11 more cassettes")])
def test_the_faults_of_many_cassettes_are_told_together(save, command, count, others):
    for number in range(count):
        save(f"{'ab'[number % 2]}/{number}.json", claude([user("Question")], 0, 0, system=MARKED))
    checked = command("check", ".")
    head, example, *_, fix, total = checked.out.splitlines()
    assert (checked.status, head) == (
        1,
        f"[below-minimum] {count} calls, as in {Path('a/0.json')} and {others}",
    )
    assert checked.out.count("the prefix up to this cache marker has") == 1 and fix.startswith("    Fix: ")
    assert command("check", ".", "--each").out.count("  [below-minimum] Call 0") == count
    assert "Call 0 at system[0].text: the prefix up to this cache marker has" in example
    assert f"{count} cache problems" in total
    assert len(command("check", ".", "--json").json["files"]) == count
    assert command("check", ".", "--ignore", "below-minimum").status == 0
