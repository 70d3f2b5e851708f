"""In a log, the provider's counts are the truth."""

import json

import pytest
from cache_calls import BRIEF, MARKER, assistant, log, marked, user

from cuemark.prompt_cache.waste import logs
from cuemark.storage.logs import ordering

TOKEN = "m-6e2a9c4f1b7d3058"


def row(messages, read, write, at_s, *, system=BRIEF, fresh=3, **fields):
    usage = {"input_tokens": fresh, "cache_read_input_tokens": read, "cache_creation_input_tokens": write}
    return {
        "request": {"model": "claude-sonnet-4-5", "system": system, "messages": messages, **fields},
        "response": {"type": "message", "content": [], "stop_reason": "end_turn", "usage": usage},
        "timestamp": 1_790_000_000 + at_s,
        "duration_ms": 500,
    }


def histories(turns, seed=0):
    said = [(user if n % 2 == 0 else assistant)(log(100 * seed + n, 1200)) for n in range(2 * turns)]
    return [said[: 2 * turn + 1] for turn in range(turns)]


def stored(turn):
    return 2300 + 600 * turn


@pytest.fixture
def causes(tmp_path, command):
    def check(rows):
        (tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in rows))
        return command("check", "log.jsonl", "--json").json["causes"]

    return check


def told(found):
    return [(cause["kind"], cause["calls"]) for cause in found]


@pytest.mark.parametrize("was_read", [True, False])
def test_an_edit_is_a_break_only_if_the_provider_read_less(causes, was_read):
    rows = []
    for turn, history in enumerate(histories(3)):
        read = stored(turn - 1) if turn and was_read else 0
        rows.append(
            row(marked(history, -1), read, stored(turn) - read, 9 * turn, system=f"09:1{turn} {BRIEF}")
        )
    assert told(causes(rows)) == ([] if was_read else [("clock", 2)])


@pytest.mark.parametrize(("was_cached", "found"), [(True, []), (False, [("missing-marker", 3)])])
def test_the_counts_say_whether_a_request_without_markers_had_any(causes, was_cached, found):
    rows = []
    for turn, history in enumerate(histories(4)):
        read = stored(turn - 1) if turn else 0
        counts = (read, stored(turn) - read) if was_cached else (0, 0)
        rows.append(row(history, *counts, 9 * turn, fresh=3 if was_cached else stored(turn)))
    assert told(causes(rows)) == found


def test_a_missing_marker_is_no_waste_if_the_cache_would_have_expired(causes):
    assert causes([row([user(f"No. {n}")], 0, 0, 9000 * n, fresh=2000) for n in range(4)]) == []


@pytest.mark.parametrize(("apart_s", "found"), [(9, [("long-lifetime", 4)]), (900, [])])
def test_an_hour_is_too_long_where_five_minutes_would_do(causes, apart_s, found):
    hour = {"cache_control": {**MARKER["cache_control"], "ttl": "1h"}}
    rows = []
    for turn, history in enumerate(histories(4)):
        read = stored(turn - 1) if turn else 0
        rows.append(row(history, read, stored(turn) - read, apart_s * turn, **hour))
    assert told(causes(rows)) == found


def test_a_log_that_is_sorted_on_disk_and_judged_in_parts_gives_the_same_causes(causes, monkeypatch):
    rows = [
        row(marked(history, -1), 0, stored(turn), 40 * turn + seed, system=f"09:1{turn}:0{seed} {BRIEF}")
        for seed in range(5)
        for turn, history in enumerate(histories(6, seed))
    ]
    whole = causes(rows)
    monkeypatch.setattr(logs, "_PART_BYTES", 150_000)
    monkeypatch.setattr(ordering, "_HELD_BYTES", 50_000)
    [in_parts] = causes(rows[::-1])
    assert told(whole) == told([in_parts]) == [("clock", 29)]
    assert in_parts["usd"] == pytest.approx(whole[0]["usd"], rel=0.01)
    assert in_parts["conversation"] == whole[0]["conversation"]


@pytest.mark.parametrize(
    "fields",
    [
        {"mcp_servers": [{"type": "url", "name": "a", "authorization_token": TOKEN}]},
        {"tools": [{"type": "mcp", "server_label": "a", "authorization": TOKEN}]},
    ],
)
def test_an_example_hides_a_credential_that_its_request_has_in_a_list(causes, fields):
    rows = [
        row(marked(history, -1), 0, stored(turn), 9 * turn, system=f"09:1{turn} {TOKEN} {BRIEF}", **fields)
        for turn, history in enumerate(histories(3))
    ]
    [cause] = causes(rows)
    assert "09:1" in cause["example"]["after"] and TOKEN[:8] not in json.dumps(cause)


def test_an_example_names_the_conversation_of_each_of_its_calls(causes, command):
    system = [{"type": "text", "text": BRIEF, **MARKER}]
    rows = [row([user(f"No. {n}")], 0, 2000, n / 10, system=system) | {"session": f"s{n}"} for n in range(2)]
    [cause] = causes(rows)
    assert (cause["kind"], cause["conversation"], cause["conversations"]) == (
        "cold-start",
        "s1",
        ["s0", "s1"],
    )
    assert ", as in conversations s0 and s1\n" in command("check", "log.jsonl").out


def test_an_unread_write_names_the_call_that_had_its_head(causes):
    system = [{"type": "text", "text": BRIEF, **MARKER}]
    rows = [
        row(marked([user(log(n, 4000))], -1), 2000 * bool(n), 1000 + 2000 * (not n), 9 * n, system=system)
        for n in range(4)
    ]
    [cause] = causes(rows)
    call = cause["example"]["call"]
    assert (cause["kind"], cause["conversations"]) == ("unread-write", [str(call - 1), str(call)])


def sound(turns=4):
    return [
        row(marked(history, -1), stored(turn - 1) * bool(turn), 600 if turn else stored(0), 9 * turn)
        for turn, history in enumerate(histories(turns))
    ]


def test_a_prefix_that_alternates_loses_a_turn_on_every_call(causes):
    rows = []
    for turn, history in enumerate(histories(6)):
        read, tools = stored(turn - 2) * (turn > 1), [{"name": name} for name in ("ab", "ba")[turn % 2]]
        rows.append(row(marked(history, -1), read, stored(turn) - read, 9 * turn, tools=tools))
    assert told(causes(rows)) == [("tool-order", 5)]


def test_a_failed_call_is_compared_with_nothing(causes):
    failed = [
        row(marked(histories(20)[turn], -1), 0, 0, 99 + turn)
        | {"response": {"error": {"type": "overloaded"}}}
        for turn in (4, 19)
    ]
    assert causes([*sound(), *failed]) == []


def test_a_stream_that_is_logged_twice_counts_once(causes):
    [first] = sound(1)
    first["response"] = [{"type": "message_start", "message": first["response"] | {"id": "msg_1"}}]
    assert causes([first, first]) == []


def test_markers_are_waste_where_the_calls_come_too_seldom_for_any_lifetime(causes):
    rules = [{"type": "text", "text": BRIEF, **MARKER}]
    [cause] = causes([row([user(f"No. {n}")], 0, 2000, 9000 * n, system=rules) for n in range(10)])
    assert (cause["kind"], cause["usd"]) == ("unread-write", pytest.approx(10 * 2000 * 0.75e-6, rel=0.02))


def test_a_clock_costs_as_much_in_a_prompt_of_one_line_as_in_one_of_many(causes):
    def wasted_tokens(gap):
        stock = gap.join(f"item {number} is in stock" for number in range(400))
        rows = [
            row(marked(history, -1), 0, stored(turn), 9 * turn, system=f"It is 10:00:0{turn}{gap}{stock}")
            for turn, history in enumerate(histories(4))
        ]
        [cause] = causes(rows)
        assert cause["kind"] == "clock"
        return cause["wasted_tokens"]

    assert wasted_tokens(",") == pytest.approx(wasted_tokens("\n"), rel=0.05)


def test_a_prompt_with_far_less_text_than_was_billed_is_known_to_be_cut(causes, command):
    rows = [row(marked([user(f"No. {n}")], 0), 0, 2000, 9 * n, system="Be brief…") for n in range(3)]
    assert "missing-marker" not in dict(told(causes(rows)))
    assert "part of the prompt's text (all of 3 calls)" in command("check", "log.jsonl").out


@pytest.mark.parametrize(
    "odd",
    [
        {"url": "http://[bad"},
        {"timestamp": True},
        {"request": {"model": "m", "tools": json.loads("[" * 600 + "]" * 600)}},
    ],
    ids=["url", "time", "nesting"],
)
def test_an_odd_row_is_left_out_and_the_rest_are_judged(causes, command, odd):
    assert causes([*sound(), sound()[0] | odd]) == []
    assert "Checked 4 calls in 1 log: 0 cache problems, 1 bad row." in command("check", "log.jsonl").out


@pytest.mark.parametrize("count", [-5, 10**400])
def test_an_impossible_count_is_none(causes, command, count):
    assert causes([*sound(), row([user("Hi")], 0, 0, 99, system="Be brief.", fresh=count)]) == []
    assert command("check", "log.jsonl", "--json").json["waste"]["input"]["tokens"] < 20_000
