"""`cuemark report` on logs."""

import gzip
import json
from itertools import pairwise

import pytest
from foreign_files import KEY, conversation, write
from log_rows import log_of, written
from pages import LONG, contents
from playwright.sync_api import expect

from cuemark.review.page import logs
from cuemark.storage.logs.reading import Log

URL = "https://api.anthropic.com/v1/messages"
START_S = 1_793_606_400  # 2026-11-02 08:00 UTC


def row(at_s, session, system, turn=0, *, read=0, wrote=2000):
    """A call to Claude with a cache marker on its system prompt."""
    said = [(role, f"{session} {role} {n}") for n in range(turn + 1) for role in ("user", "assistant")]
    request = {
        "model": "claude-sonnet-4-5",
        "system": [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": role, "content": text} for role, text in said[:-1]],
    }
    usage = {"input_tokens": 10, "output_tokens": 5}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": wrote}
    response = {"type": "message", "content": [{"type": "text", "text": said[-1][1]}], "usage": usage}
    times = {} if at_s is None else {"timestamp": START_S + at_s, "duration_ms": 2000}
    return {**times, "url": URL, "session": session, "request": request, "response": response}


def clocked(session, turns, start_s=0):
    return [row(start_s + 10 * n, session, f"09:{n:02}:00 {session} {LONG}", n) for n in range(turns)]


def sound(session, start_s):
    system = f"{session} " * 1500
    return [row(start_s, session, system), row(start_s + 10, session, system, 1, read=2000, wrote=0)]


def listed(path):
    index, details = contents(path)
    return {test["name"]: (test, one) for test, one in zip(index["tests"], details, strict=True)}


def test_a_cause_links_to_its_example_and_shows_the_changed_words(report, visit, tmp_path):
    page = visit(report(written(tmp_path / "a.jsonl", [*sound("fine", 0), *clocked("a/b::c", 2, 100)])))
    expect(page.locator("#size")).to_have_text("1 log · 4 calls")
    expect(page.locator(".cause h3")).to_have_text(["clock"])
    assert page.locator(".cause mark").all_text_contents() == ["0", "1"]
    expect(page.locator(".cause")).to_contain_text("Fix: Put the time in the newest message")
    link = page.get_by_role("link", name="call 3 of conversation a/b::c")
    link.click()
    expect(page.locator(".call:focus h3")).to_have_text("Call 3")
    expect(page.locator(".call:focus")).to_contain_text("Continues call 2")
    page.go_back()
    expect(link).to_be_focused()


def test_a_conversation_has_the_finding_that_only_another_shows(report, visit, tmp_path):
    rows = [row(0, "first", LONG), row(0.1, "second", LONG), row(20, "third", LONG, read=2000, wrote=0)]
    page = visit(path := report(written(tmp_path / "a.jsonl", rows)))
    assert {name: test["kinds"] for name, (test, _) in listed(path).items()} == {
        "conversation first": [],
        "conversation second": ["cold-start"],
        "conversation third": [],
    }
    page.locator(".cause a").click()
    expect(page.locator(".finding")).to_contain_text("2,000 tokens paid for twice")
    expect(page.locator(".call .tag")).to_have_text(["of conversation first"])
    expect(page.locator(".bar")).to_have_count(1)


def test_an_expired_cache_is_neither_a_fault_nor_the_providers_miss(report, visit, tmp_path):
    page = visit(report(written(tmp_path / "a.jsonl", [row(600 * n, "slow", LONG, n) for n in range(6)])))
    expect(page.locator(".cause h3")).to_have_text(["expired"])
    expect(page.locator(".cause .tag")).to_have_text("a matter of lifetime")
    page.locator(".cause a").click()
    expect(page.locator(".finding").first).to_contain_text("2,000 tokens had expired")
    assert page.locator(".fault, .faulty").count() == 0
    assert "provider" not in page.locator("main").inner_text()


@pytest.mark.parametrize("width", [1280, 375])
def test_the_chart_goes_by_the_clock_with_gaps_and_fits_the_screen(report, visit, tmp_path, width):
    rows = [*sound("late", 3 * 3600), *sound("early", 0)]
    page = visit(path := report(written(tmp_path / "a.jsonl", rows)), width=width)
    [chart] = contents(path)[0]["charts"]
    assert chart["title"] == "from 2026-11-02 08:00 UTC, 5 minutes to a bar"
    used = {
        bar["label"]: (bar["read"], bar["written"], bar["uncached"]) for bar in chart["bars"] if bar["calls"]
    }
    assert used == {"08:00": (2000, 2000, 20), "11:00": (2000, 2000, 20)}
    expect(page.locator(".bucket")).to_have_count(37)
    expect(page.locator(".usage .legend")).to_contain_text("4,000 written to it")
    read, wrote = (page.locator(f".bucket .{part}").first for part in ("read", "written"))
    assert read.bounding_box()["height"] == pytest.approx(wrote.bounding_box()["height"])
    assert "#stripes" in wrote.evaluate("bar => getComputedStyle(bar).fill")
    labels = [label.bounding_box() for label in page.locator(".bucket text").all()]
    assert len(labels) == 4
    assert all(a["x"] + a["width"] < b["x"] for a, b in pairwise(labels))
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_folder_of_cassettes_and_logs_has_one_list_of_causes_and_two_charts(command, tmp_path):
    write(tmp_path / "all/a.yaml", *conversation([f"09:00:00 {LONG}", f"09:00:07 {LONG}"]))
    first, second = clocked("split", 2)
    written(tmp_path / "all/1.jsonl", [first, "torn"])
    (tmp_path / "all/2.jsonl.gz").write_bytes(gzip.compress(json.dumps(second).encode()))
    assert "1 cassette, 2 logs" in command("report", "all").out
    index, _ = contents(tmp_path / "cuemark-report.html")
    assert [(cause["kind"], cause["calls"]) for cause in index["causes"]] == [("clock", 2)]
    assert [chart["title"][:8] for chart in index["charts"]] == ["from 202", "in the o"]
    assert {test["file"] or test["name"] for test in index["tests"]} == {"all/a.yaml", "2 files in all"}
    assert "line 2 is left out" in index["problems"][0]


def test_a_log_without_times_is_drawn_in_order_and_says_what_it_lacks(report, tmp_path):
    rows = [row(None, f"user {n}", LONG, read=2000, wrote=0) for n in range(97)]
    index, _ = contents(report(written(tmp_path / "a.jsonl", rows)))
    assert [bar["calls"] for bar in index["charts"][0]["bars"]] == [3] * 32 + [1]
    assert index["notes"] == ["Not judged, as the log lacks it: the time (all of 97 calls)."]


@pytest.mark.parametrize(
    ("limit", "value", "names"),
    [
        ("MAX_CONVERSATIONS", 3, ["long", "middling", "second"]),
        ("MAX_LOADED_MB", 0, ["long", "second"]),
        ("MAX_DETAILS_MB", 0, ["long", "second"]),
    ],
)
def test_the_list_keeps_the_examples_and_says_how_many_it_leaves_out(
    report, tmp_path, monkeypatch, limit, value, names
):
    rows = [row(0, "first", LONG), row(0.1, "second", LONG), *sound("fine", 50)]
    rows += [*clocked("long", 5, 100), *clocked("short", 2, 200), *clocked("middling", 3, 300)]
    rows[5]["response"]["usage"]["cache_creation_input_tokens"] += 900  # the dearest, and so the example
    rows[6]["response"]["usage"]["cache_creation_input_tokens"] += 900
    for opening in (rows[9], rows[11]):  # so that the first call of "long" is the example of its own cause
        opening["response"]["usage"]["cache_creation_input_tokens"] -= 200
    whole, _ = contents(report(log := written(tmp_path / "a.jsonl", rows)))
    monkeypatch.setattr(logs, limit, value)
    index, _ = contents(report(log))
    assert [test["name"] for test in index["tests"]] == [f"conversation {name}" for name in names]
    assert index["left_out"].startswith(f"This list leaves out {6 - len(names)} of the log's 6")
    assert all(index[name] == whole[name] for name in ("waste", "causes", "charts"))
    assert index["totals"]["calls"] == len(rows) and not whole["left_out"]


def test_a_long_conversation_is_shown_around_its_example_with_the_figures_of_it_all(
    report, tmp_path, monkeypatch
):
    [(whole, _)] = listed(report(log := written(tmp_path / "a.jsonl", clocked("long", 9)))).values()
    monkeypatch.setattr(logs, "MAX_CONVERSATION_MB", 0)
    [(test, details)] = listed(path := report(log)).values()
    example = contents(path)[0]["causes"][0]["example"]
    assert [call["index"] for call in details["calls"]] == [example["previous"], example["call"]]
    assert test == whole and details["note"].startswith("Only 2 of its 9 calls")


def test_calls_that_are_logged_between_the_two_readings_change_nothing(tmp_path):
    path = written(tmp_path / "a.jsonl", rows := clocked("late", 3, 100))
    steady = logs.page_log(log_of(path))

    def add_earlier_calls(given, calls):
        if given == calls - 1:
            written(path, [*rows, *sound("early", 0)])

    assert logs.page_log(Log(log_of(path).files, on_given=add_earlier_calls)) == steady
    assert logs.page_log(log_of(path)) != steady


def test_no_secret_of_a_log_reaches_the_page(command, tmp_path):
    token = "m-6e2a9c4f1b7d3058"
    rows = [row(10 * n, f"user {KEY}", f"09:0{n}:00 {token} {KEY} {LONG}", n) for n in range(3)]
    for one in rows:
        one["request"]["mcp_servers"] = [{"type": "url", "name": "a", "authorization_token": token}]
    printed = command("report", "--json", written(tmp_path / "a.jsonl", rows))
    assert printed.json["causes"][0]["edits"]
    shown = printed.out + json.dumps(contents(tmp_path / "cuemark-report.html"))
    assert "The rules of the house" in shown and KEY[8:20] not in shown and token[2:10] not in shown


def test_a_log_with_no_call_leaves_an_earlier_report_alone(report, tmp_path):
    before = report(written(tmp_path / "a.jsonl", sound("fine", 0))).read_bytes()
    bad = written(tmp_path / "b.jsonl", [{"request": 1, "response": 2}])
    assert report(bad, status=2).read_bytes() == before
