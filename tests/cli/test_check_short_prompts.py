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
