"""Assertions, `check`, `diff` and the report give one figure for the same calls."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from foreign_files import interaction, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pages import LONG, contents, without_places

import cuemark
from cuemark.review.page import logs

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "logs"
OPENAI = "https://api.openai.com/v1"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"


@dataclass
class Used:
    """What a call was billed for, and whether the time in its system prompt has moved on."""

    tokens: int
    read: int = 0
    out: int = 5
    is_later: bool = False

    @property
    def system(self):
        return f"09:00:0{int(self.is_later)} {LONG}"


def dialogue(number):
    said = [("user", "Question"), ("assistant", "Answer")]
    return [{"role": role, "content": f"{word} {n}"} for n in range(number + 1) for role, word in said][:-1]


def chat(number, used):
    body = {"model": "gpt-4o", "messages": [{"role": "system", "content": used.system}, *dialogue(number)]}
    usage = {"prompt_tokens": used.tokens, "completion_tokens": used.out}
    usage |= {"prompt_tokens_details": {"cached_tokens": used.read}}
    choice = {"message": {"role": "assistant", "content": f"Answer {number}"}, "finish_reason": "stop"}
    return [interaction(body, {"choices": [choice], "usage": usage}, url=f"{OPENAI}/chat/completions")]


def claude(number, used):
    system = [{"type": "text", "text": used.system, "cache_control": {"type": "ephemeral"}}]
    body = {"model": "claude-sonnet-4-5", "system": system, "messages": dialogue(number)}
    usage = {"input_tokens": used.tokens - used.read, "output_tokens": used.out}
    usage |= {"cache_read_input_tokens": used.read}
    answer = {"content": [{"type": "text", "text": f"Answer {number}"}], "usage": usage}
    return [interaction(body, answer, url="https://api.anthropic.com/v1/messages")]


def gemini(number, used):
    """It leaves out a count of zero."""
    body = {"contents": [{"role": "user", "parts": [{"text": f"{LONG} {n}"}]} for n in range(number + 1)]}
    usage = {"promptTokenCount": used.tokens, "candidatesTokenCount": used.out}
    usage |= {"cachedContentTokenCount": used.read} if used.read else {}
    candidate = {"content": {"role": "model", "parts": [{"text": "Yes"}]}, "finishReason": "STOP"}
    return [interaction(body, {"candidates": [candidate], "usageMetadata": usage}, url=GEMINI)]


def got(url, answer):
    call = interaction("", answer, url=url)
    call["request"]["method"] = "GET"
    return call


def background(number, used):
    """Queued with no usage, polled, and then fetched twice."""
    queued = {"id": f"resp_{number}", "object": "response", "model": "gpt-4o", "status": "queued"}
    queued |= {"output": [], "usage": {"input_tokens": 0, "output_tokens": 0}}
    usage = {"input_tokens": used.tokens, "output_tokens": used.out}
    usage |= {"input_tokens_details": {"cached_tokens": used.read}}
    output = [{"type": "message", "content": [{"type": "output_text", "text": "Done"}]}]
    done = queued | {"status": "completed", "output": output, "usage": usage}
    body = {"model": "gpt-4o", "input": f"{number} things", "background": True}
    polls = [got(f"{OPENAI}/responses/resp_{number}", answer) for answer in (queued, done, done)]
    return [interaction(body, queued, url=f"{OPENAI}/responses"), *polls]


def embedding(number, used):
    body = {"model": "text-embedding-3-small", "input": f"Text {number}"}
    answer = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": used.tokens}}
    return [interaction(body, answer, url=f"{OPENAI}/embeddings")]


def refused(number, used):
    body = {"model": "gpt-4o-mini", "messages": dialogue(0)}
    [call] = calls = [interaction(body, {"error": {"message": "Busy"}}, url=f"{OPENAI}/chat/completions")]
    call["response"]["status"]["code"] = 429
    return calls


def listing(number, used):
    return [got(f"{OPENAI}/models", {"data": []})]


def other_service(number, used):
    answer = {"usage": {"input_tokens": used.tokens, "output_tokens": used.out}}
    return [interaction({"account": number}, answer, url="https://billing.example.com/usage")]


CHATS = (chat, claude, gemini, background)
READS = st.just(0) | st.integers(1024, 1800)
USED = st.builds(Used, st.integers(1801, 3000), READS, st.integers(1, 500), st.booleans())
PLANS = st.lists(
    st.tuples(st.sampled_from([*CHATS, embedding, refused, listing, other_service]), USED),
    min_size=1,
    max_size=6,
)


@pytest.fixture
def figures(command, tmp_path):
    """Writes a cassette, and gives it with the totals of `check`, `diff` and `report`."""
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false")
    for arguments in (["init"], [*identity, "commit", "--allow-empty", "-m", "Start"]):
        subprocess.run(["git", *arguments], check=True, capture_output=True)

    def run(plan):
        calls = [call for number, (make, used) in enumerate(plan) for call in make(number, used)]
        path = write(tmp_path / "cassettes/a.yaml", *calls)
        check, report = (command(name, "--json", path).json for name in ("check", "report"))
        assert without_places(report["causes"]) == without_places(check["causes"])
        assert report["waste"] == check["waste"]
        diff = command("diff", "--json").json["totals"]["after"]
        return cuemark.load(path), check["totals"], diff, report["totals"]

    return run


def spent(cassette, name):
    """The figure that `assert_budget` goes by."""
    try:
        cassette.assert_budget(**{name: 0})
    except AssertionError as error:
        return float(re.match(rf"Over budget: {name} is \$?([\d,.]+), and", str(error))[1].replace(",", ""))
    return 0


def asserted_hits(cassette):
    """The tokens read, and of how many, as `assert_hit_rate` has them. None if it has nothing to judge."""
    with pytest.raises(AssertionError) as failure:
        cassette.prompt_cache.assert_hit_rate(1)
    found = re.search(r"\(([\d,]+) of ([\d,]+) input tokens\)", str(failure.value))
    return found and tuple(int(count.replace(",", "")) for count in found.groups())


@settings(
    max_examples=40, deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(PLANS)
def test_every_figure_is_the_same_everywhere(figures, plan):
    cassette, check, diff, report = figures(plan)
    chats = [used for make, used in plan if make in CHATS]
    embedded = sum(used.tokens for make, used in plan if make is embedding)
    prompted = sum(used.tokens for used in chats)

    assert check["calls"] == diff["calls"] == report["calls"] == len(cassette.calls)
    assert spent(cassette, "calls") == sum(make not in (listing, other_service) for make, _ in plan)
    assert spent(cassette, "input_tokens") == diff["input_tokens"] == prompted + embedded
    assert spent(cassette, "output_tokens") == diff["output_tokens"] == sum(used.out for used in chats)
    assert diff["cache_read"] == sum(used.read for used in chats)
    for usd in (spent(cassette, "usd"), report["cost"] or 0):
        assert usd == pytest.approx(diff["usd"], abs=1e-8)
    assert diff["unpriced_calls"] == report["unpriced_calls"] == 0

    if hits := asserted_hits(cassette):
        assert hits == (report["read_tokens"], report["rated_tokens"]) and hits[1] == prompted
        cassette.prompt_cache.assert_hit_rate(report["read_tokens"] / report["rated_tokens"])
    else:
        assert report.get("hit_rate") is None and not diff["cache_read"]
    cache = cassette.prompt_cache
    assert check["faults"] == report["faults"] == sum(finding.app_fault for finding in cache.findings)
    assert report["wasted_tokens"] == cache.wasted_tokens
    assert (report["waste"] or 0) == pytest.approx(sum(cause.usd or 0 for cause in cache.causes))


def test_a_log_has_the_same_figures_everywhere_and_its_conversations_add_up(
    command, visit, tmp_path, monkeypatch
):
    log = tmp_path / "mixed.jsonl"
    subprocess.run([sys.executable, BENCHMARK, "--write", log, "--users=2", "--megabytes=4"], check=True)
    monkeypatch.setattr(logs, "MAX_CONVERSATIONS", 1000)
    check, report = (command(name, "--json", log).json for name in ("check", "report"))
    assert len(check["causes"]) >= 6
    assert without_places(report["causes"]) == without_places(check["causes"])
    assert report["waste"] == check["waste"]
    assert [one["test"] for one in report["causes"]] == [
        f"conversation {one['conversation']}" for one in check["causes"]
    ]

    totals, cassette = report["totals"], cuemark.load(log)
    assert (totals["calls"], totals["faults"]) == (check["totals"]["calls"], check["totals"]["faults"])
    assert (totals["read_tokens"], totals["rated_tokens"]) == asserted_hits(cassette)
    assert totals["read_tokens"] == sum(row.cache_read or 0 for row in cassette.prompt_cache.rows)
    assert totals["cost"] == pytest.approx(spent(cassette, "usd"), abs=1e-4)
    assert totals["wasted_tokens"] == cassette.prompt_cache.wasted_tokens
    for name in ("calls", "faults", "read_tokens", "wasted_tokens"):
        assert sum(test[name] for test in report["tests"]) == totals[name]

    index, details = contents(path := tmp_path / "cuemark-report.html")
    parts = [part for one in details for part in one["causes"]]
    for cause in check["causes"]:
        own = [part for part in parts if part["fix"] == cause["fix"] and part["kind"] == cause["kind"]]
        assert all(sum(part[name] for part in own) == cause[name] for name in ("calls", "wasted_tokens"))
    [chart], bill = index["charts"], check["waste"]["input"]
    drawn = [sum(bar[part] for bar in chart["bars"]) for part in ("read", "written", "uncached")]
    assert (*drawn[:2], sum(drawn)) == (bill["read_tokens"], bill["written_tokens"], bill["tokens"])

    page, printed = visit(path), command("check", log).out
    assert printed.startswith(page.locator(".headline").inner_text() + "\n")
    for card in page.locator(".cause .heading").all():
        kind, amounts = card.locator("h3").inner_text(), card.locator("span").inner_text()
        assert f"[{kind}] {amounts.replace(' · ', ', ')}, as in" in printed


def test_a_cache_count_that_is_left_out_counts_as_zero(figures):
    cassette, _, _, report = figures([(gemini, Used(2000, read)) for read in (0, 0, 1800)])
    assert asserted_hits(cassette) == (report["read_tokens"], report["rated_tokens"]) == (1800, 6000)


def test_a_background_answer_costs_the_same_everywhere(figures):
    cassette, _, diff, report = figures([(background, Used(400_000, out=100_000))])
    assert spent(cassette, "usd") == diff["usd"] == report["cost"] == 2


def test_a_budget_cannot_be_checked_while_an_answer_is_pending(tmp_path):
    cassette = cuemark.load(write(tmp_path / "a.yaml", *background(0, Used(1000))[:2]))
    with pytest.raises(AssertionError, match="Cannot check usd: call 1 is still running at the provider"):
        cassette.assert_budget(usd=0.01)


def test_the_page_shows_the_hit_rate_that_the_terminal_does(report, visit, tmp_path, capsys):
    """0.57 times 100 is under 57 in floating point."""
    page = visit(report(write(tmp_path / "a.yaml", *chat(0, Used(2000, 1140)))))
    assert "57% hit rate" in capsys.readouterr().out
    assert "57%" in page.locator("#totals").inner_text()


def test_a_finding_that_is_told_once_has_no_price_but_that_of_all_its_calls(report, first_test, tmp_path):
    calls = [call for number in range(5) for call in claude(number, Used(2000))]
    for call in calls:
        call["request"]["body"] = call["request"]["body"].replace(
            ', "cache_control": {"type": "ephemeral"}', ""
        )
    page = first_test(report(path := write(tmp_path / "a.yaml", *calls)))
    [cause] = cuemark.load(path).prompt_cache.causes
    assert (cause.kind, cause.calls) == ("missing-marker", 4)
    assert "$" not in page.locator(".finding").inner_text()
    assert (
        f"${cause.usd:.4f} · {cause.wasted_tokens:,} tokens in 4 calls"
        in page.locator(".causes").inner_text()
    )
    assert page.locator(".test b").inner_text() == f"missing-marker · ${cause.usd:.4f} wasted"
