import json
import subprocess
import sys

import pytest
from pages import answer, contents
from scripted import DONE, chat, delta, json_reply, sse_reply

import cuemark


def lines(call):
    return [(line["role"], line["text"][:12], line["style"]) for line in call["lines"]]


def test_tests_are_listed_worst_first_under_the_suites_totals(agent, report, capsys):
    agent("a_sound")
    agent("b_small_loss", broken=True)
    agent("c_large_loss", broken=True, tokens=4000)
    index, _ = contents(report())
    assert [test["name"][10] for test in index["tests"]] == ["c", "b", "a"]
    totals = index["totals"]
    assert (totals["read_tokens"], totals["rated_tokens"], totals["faults"]) == (10_000, 24_000, 2)
    assert totals["lost_tokens"] == pytest.approx(6000, rel=0.02)
    assert (
        capsys.readouterr().out == "Wrote cuemark-report.html: 3 cassettes, 41% hit rate, 2 cache problems\n"
    )


def test_cost_and_waste_follow_the_list_price(agent, report):
    agent("priced", broken=True, model="gpt-4o-2024-08-06", provider="openai")
    [test] = contents(report())[0]["tests"]
    # Dollars for a million tokens: 2.50 in, 1.25 from the cache, 10 out.
    assert test["cost"] == pytest.approx((4000 * 2.5 + 2000 * 1.25 + 6 * 10) / 1e6)
    assert test["waste"] == pytest.approx(test["wasted_tokens"] * 1.25 / 1e6) and test["wasted_tokens"] > 1900


@pytest.mark.parametrize(
    ("model", "provider"), [("no-such-model", "openai"), ("gpt-4o", None), ("gpt-4o", "mine")]
)
def test_an_unknown_model_or_seller_has_no_price(agent, report, model, provider):
    agent("unpriced", broken=True, model=model, provider=provider)
    totals = contents(report())[0]["totals"]
    assert (totals["cost"], totals["waste"], totals["unpriced_calls"]) == (None, None, 3)


def test_prices_that_the_app_has_downloaded_are_not_used(agent, report):
    from genai_prices import data_snapshot

    agent("priced", model="gpt-4o", provider="openai")
    data_snapshot.set_custom_snapshot(data_snapshot.DataSnapshot([], from_auto_update=True))
    try:
        assert contents(report())[0]["totals"]["cost"] > 0
    finally:
        data_snapshot.set_custom_snapshot(None)


def test_the_transcript_shows_each_message_once_and_marks_what_changed(agent, report):
    agent("broken", broken=True)
    [details] = contents(report())[1]
    assert list(map(lines, details["calls"])) == [
        [("system", "09:00:00 The", ""), ("user", "Question 0", ""), ("answer", "Answer 0", "answer")],
        [("", "Continues ca", "note"), ("user", "Question 1", ""), ("answer", "Answer 1", "answer")],
        [
            ("", "Continues ca", "note"),
            ("system", "09:00:07 The", "changed"),
            ("user", "Question 2", ""),
            ("answer", "Answer 2", "answer"),
        ],
    ]


def test_a_providers_error_is_shown_and_another_services_body_is_not(server, send, record, path, report):
    server.reply(json_reply({"error": {"message": "Too long"}}, 400), json_reply({"text": "private"}))
    with record(include_hosts="127.0.0.1"):
        send(server.chat_url, chat())
        send(f"{server.url}/account")
    first, second = contents(report(path))[1][0]["calls"]
    assert lines(first)[-1] == ("failure", "Status 400: ", "error") and first["lines"][-1]["text"].endswith(
        "Too long"
    )
    assert (second["place"], second["lines"]) == ("GET localhost /account", [])


def test_a_very_long_text_and_stream_are_cut_to_size(server, send, record, path, report):
    server.reply(sse_reply(*[delta("a")] * 5000, DONE))
    with record():
        send(server.chat_url, chat("word " * 30_000, stream=True))
    [call] = contents(report(path))[1][0]["calls"]
    assert call["lines"][1]["text"].endswith("… (50,000 more characters)")
    assert call["frames"]["count"] == 5001 and len(call["frames"]["offsets_ms"]) <= 1002


def test_the_tests_of_a_shared_cassette_are_reported_apart_and_paid_for_once(agent, report, tmp_path):
    agent("shared", broken=True, model="gpt-4o", provider="openai")
    alone = contents(report())[0]["totals"]
    document = json.loads((path := tmp_path / "cassettes/shared.json").read_text())
    for call, tests in zip(document["calls"], (["one", "two"], ["one"], ["three"]), strict=True):
        call["tests"] = tests
    path.write_text(json.dumps(document))
    index, _ = contents(report())
    assert {test["name"]: test["calls"] for test in index["tests"]} == {"one": 2, "two": 1, "three": 1}
    assert (alone["faults"], index["totals"]["faults"]) == (1, 0)
    assert index["totals"]["cost"] == pytest.approx(alone["cost"])


def test_a_fault_in_calls_that_two_tests_share_is_one_cause_as_in_check(agent, command, tmp_path):
    agent("shared", broken=True, model="gpt-4o", provider="openai")
    document = json.loads((path := tmp_path / "cassettes/shared.json").read_text())
    for call in document["calls"]:
        call["tests"] = ["one", "two"]
    path.write_text(json.dumps(document))
    check, report = (command(name, "--json", path).json for name in ("check", "report"))
    assert [cause["calls"] for cause in report["causes"]] == [1] and report["waste"] == check["waste"]


def test_a_key_left_in_a_cassette_stays_out_of_the_page(server, send, record, path, report):
    key = "sk-proj-" + "a1B2c3D4e5" * 5
    server.reply(answer("Hello"))
    with record():
        send(server.chat_url, chat("Use PASTED here"))
    path.write_text(path.read_text().replace("PASTED", key))
    assert key in cuemark.load(path).calls[0].request.body.decode()
    shown = json.dumps(contents(report(path)))
    assert " here" in shown and key not in shown


def test_a_bad_file_is_named_and_the_rest_are_reported(agent, report, tmp_path, capsys):
    agent("good")
    (tmp_path / "cassettes/bad.json").write_text((tmp_path / "cassettes/good.json").read_text()[:200])
    index, _ = contents(report("--json", status=2))
    printed = json.loads(capsys.readouterr().out)
    assert [test["name"] for test in printed["tests"]] == ["cassettes/good.json"]
    assert "bad.json" in printed["errors"][0]["error"] and "bad.json" in index["problems"][0]


def test_the_page_replaces_neither_a_cassette_nor_a_report_with_nothing(agent, report, tmp_path, capsys):
    agent("good")
    page, cassette = report(), tmp_path / "cassettes/good.json"
    before = page.read_bytes(), cassette.read_bytes()
    report("--to", cassette, status=2)
    report("nowhere", status=2)
    report("--to", page / "inside.html", status=2)
    assert (page.read_bytes(), cassette.read_bytes()) == before
    errors = capsys.readouterr().err
    assert "would replace" in errors and "nowhere" in errors and "Cannot write the report" in errors


def test_a_rule_added_after_recording_applies_to_the_page(server, send, record, path, tmp_path):
    server.reply(answer("Account ACCT-99120 is open"))
    with record():
        send(server.chat_url, chat("Is the code blue-heron-42 right?", door_code="blue-heron-42"))
    rules = "redact = {patterns = ['ACCT-\\d+'], fields = ['door_code']}"
    (tmp_path / "pyproject.toml").write_text(f"[tool.cuemark]\n{rules}")
    subprocess.run([sys.executable, "-m", "cuemark", "report", path], cwd=tmp_path, check=True)
    shown = json.dumps(contents(tmp_path / "cuemark-report.html"))
    assert "is open" in shown and "ACCT-99120" not in shown and "blue-heron-42" not in shown
