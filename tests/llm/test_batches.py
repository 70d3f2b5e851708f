"""The items of a batch, through the providers' SDKs."""

import json

import anthropic
import openai
import pytest
from cache_calls import BRIEF, MARKER, system, user
from pages import contents
from scripted import Reply, completion, json_reply

import cuemark
from cuemark.llm.batches import items_of
from cuemark.llm.calls import PENDING
from cuemark.llm.totals import Totals

ASKED = {"model": "claude-sonnet-5-6", "max_tokens": 9, "system": [{"type": "text", "text": BRIEF, **MARKER}]}
WRITES = {"input_tokens": 10, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 2000}
READS = {"input_tokens": 10, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 0}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def message(usage):
    said = {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"}
    return {"type": "message", "model": ASKED["model"], **said, "usage": usage | {"output_tokens": 5}}


@pytest.fixture
def claude(server):
    """Starts a batch whose items get these usages or results. It returns a function that fetches them."""
    client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)
    results = {}

    def respond(request):
        id = request.path.removeprefix("/v1/messages/batches").strip("/").partition("/")[0]
        if request.path == "/v1/messages":
            return json_reply(message(WRITES))
        if request.path.endswith("/results"):
            return Reply([lines(reversed(results[id]))], headers={"content-type": "application/x-jsonl"})
        id = id or list(results)[-1]
        url = f"{server.url}/v1/messages/batches/{id}/results"
        return json_reply({"id": id, "type": "message_batch", "results_url": url})

    def start(*outcomes, params=lambda n: ASKED | {"messages": [user(f"Bin {n}?")]}):
        given = (one if "type" in one else {"type": "succeeded", "message": message(one)} for one in outcomes)
        results[f"b{len(results)}"] = [{"custom_id": f"n{n}", "result": one} for n, one in enumerate(given)]
        requests = [{"custom_id": f"n{n}", "params": params(n)} for n in range(len(outcomes))]
        batch = client.messages.batches.create(requests=requests)
        return lambda: list(client.messages.batches.results(batch.id))

    server.respond, start.client = respond, client
    with client:
        yield start


@pytest.fixture
def at_anthropic(server, record):
    return lambda: record(providers={server.url: "anthropic"})


def test_each_item_counts_once_at_the_price_for_batches(claude, at_anthropic, path):
    pytest.importorskip("genai_prices")
    with at_anthropic() as cassette:
        fetch = claude(WRITES, READS, READS)
        fetch()
        fetch()
    # Dollars for a million tokens in a batch: 1 in, 1.25 written, 0.05 read, 5 out.
    usd = (30 + 2000 * 1.25 + 4000 * 0.05 + 15 * 5) / 1e6
    for calls in (cassette.calls, cuemark.load(path).calls):
        totals = Totals(calls)
        assert (totals.calls, totals.llm_calls, totals.input_tokens) == (5, 3, 6030)
        assert totals.usd == pytest.approx(usd)
        assert [(item.at, item.call.messages[0].text) for item in items_of(calls)] == [
            (2, f"Bin {n}?") for n in range(3)
        ]
    cassette.assert_budget(calls=3, input_tokens=6030, output_tokens=15, usd=usd * 1.001)
    with pytest.raises(AssertionError, match=r"input_tokens is 6,030.*\n  call 2, item n0, claude-sonnet"):
        cassette.assert_budget(input_tokens=6000)


def test_the_report_has_the_price_of_all_items(claude, at_anthropic, command, path, tmp_path):
    pytest.importorskip("genai_prices")
    with at_anthropic() as cassette:
        claude(WRITES, READS)()
    command("report", str(path))
    totals = contents(tmp_path / "cuemark-report.html")[0]["totals"]
    assert totals["cost"] == pytest.approx(Totals(cassette.calls).usd)


def test_items_that_failed_or_expired_use_nothing(claude, at_anthropic):
    error = {"type": "errored", "error": {"type": "error", "error": {"type": "invalid_request_error"}}}
    with at_anthropic() as cassette:
        claude(WRITES, error, {"type": "expired"})()
    assert Totals(cassette.calls).llm_calls == 2
    cassette.assert_budget(input_tokens=2010, output_tokens=5)


@pytest.mark.parametrize("limit", ["input_tokens", "output_tokens", "usd"])
def test_a_batch_that_was_never_fetched_cannot_be_checked(claude, at_anthropic, limit):
    with at_anthropic() as cassette:
        claude(WRITES, READS)
    with pytest.raises(AssertionError, match=f"Cannot check {limit}: call 0 started a batch whose results"):
        cassette.assert_budget(**{limit: 10**6})
    cassette.assert_budget(calls=2)
    with pytest.raises(AssertionError, match="calls is 2"):
        cassette.assert_budget(calls=1)


def found_in(cassette):
    return [(finding.call, finding.kind, finding.app_fault) for finding in cassette.prompt_cache.findings]


def test_one_write_serves_a_batch_wherever_it_stands_in_it(claude, at_anthropic):
    with at_anthropic() as cassette:
        claude(READS, WRITES, READS, READS)()
    assert [row.call for row in cassette.prompt_cache.rows] == [2] * 4
    assert found_in(cassette) == []
    cassette.prompt_cache.assert_hit_rate(0.74)
    with pytest.raises(AssertionError, match="6,000 of 8,040"):
        cassette.prompt_cache.assert_hit_rate(0.75)


def test_items_that_all_write_are_one_cold_start(claude, at_anthropic):
    with at_anthropic() as cassette:
        claude(WRITES, READS, WRITES, WRITES)()
    cache = cassette.prompt_cache
    assert found_in(cassette) == [(2, "cold-start", True)]
    assert "a batch of one item first" in cache.findings[0].cause
    assert [(cause.kind, cause.calls, cause.wasted_tokens) for cause in cache.causes] == [
        ("cold-start", 2, 4000)
    ]
    assert cache.wasted_tokens == 4000
    cache.expect_break("the batch is small", call=2)
    cache.assert_holds()


def test_a_batch_that_misses_a_warm_cache_is_one_miss_of_the_providers(claude, at_anthropic):
    with at_anthropic() as cassette:
        claude.client.messages.create(**ASKED, messages=[user("Warm?")])
        claude(WRITES, WRITES, WRITES)()
    assert found_in(cassette) == [(3, "provider-miss", False)]


def test_results_that_were_still_coming_are_judged_in_their_place(claude, at_anthropic):
    with at_anthropic() as cassette:
        claude(WRITES, READS)()
        claude.client.messages.create(**ASKED, messages=[user("Meanwhile?")])
    fetch, cache = cassette.calls[2], cuemark.PromptCache(cassette.calls)
    results, fetch.response = fetch.response, PENDING
    assert [row.call for row in cache.rows] == [3]
    fetch.response = results
    assert [row.call for row in cache.rows] == [2, 2, 3]


def test_a_fault_in_the_items_is_shown_and_reported(claude, at_anthropic, command, path, tmp_path):
    def params(number):
        brief = {"type": "text", "text": f"It is 09:00:0{number}. {BRIEF}", **MARKER}
        return ASKED | {"system": [brief], "messages": [user(f"Bin {number}?")]}

    with at_anthropic() as cassette:
        claude(WRITES, WRITES, WRITES, params=params)()
        claude.client.messages.create(**params(2) | {"messages": [user("One more?")]})
    assert [kind for _, kind, is_fault in found_in(cassette) if is_fault] == ["clock", "clock"]
    assert "One more?" in command("show", str(path)).out
    assert command("check", str(path)).status == 1
    command("report", str(path))
    assert contents(tmp_path / "cuemark-report.html")[0]["totals"]["faults"] == 2


def run_at_openai(server, *, brief=BRIEF, output="file-out"):
    body = {"model": "gpt-6.2-sol", "messages": [system(brief), user("Bin?")]}
    asked = [{"custom_id": f"n{n}", "url": "/v1/chat/completions", "body": body} for n in range(2)]
    answer = completion("ok") | {"model": body["model"]}
    answer["usage"] = {"prompt_tokens": 2000, "completion_tokens": 5}
    results = [{"custom_id": f"n{n}", "response": {"status_code": 200, "body": answer}} for n in range(2)]
    state = {"id": "batch_1", "object": "batch", "input_file_id": "file-in", "status": "validating"}
    ended = {"status": "completed" if output else "failed", "output_file_id": output}
    server.reply(json_reply({"id": "file-in"}), json_reply(state), json_reply(state | ended))
    server.reply(Reply(body=lines(results), headers={"content-type": "application/octet-stream"}))
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        file = client.files.create(file=("items.jsonl", lines(asked)), purpose="batch")
        batch = client.batches.create(
            input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
        )
        if output := client.batches.retrieve(batch.id).output_file_id:
            client.files.content(output)


@pytest.mark.parametrize(
    ("brief", "has_prompts"), [(BRIEF, True), (BRIEF * 20, False)], ids=["short", "long"]
)
def test_openais_batch_files_count_also_when_too_long_to_keep(server, record, path, brief, has_prompts):
    pytest.importorskip("genai_prices")
    with record(providers={server.url: "openai"}) as cassette:
        run_at_openai(server, brief=brief)
    for calls in (cassette.calls, cuemark.load(path).calls):
        totals = Totals(calls)
        assert (totals.llm_calls, totals.input_tokens, totals.unpriced_calls) == (2, 4000, 0)
        assert totals.usd == pytest.approx((4000 * 1 + 10 * 5) / 1e6)
        assert [item.call.system == brief for item in items_of(calls)] == [has_prompts] * 2


def test_a_batch_that_ended_without_results_used_nothing(server, record):
    with record(providers={server.url: "openai"}) as cassette:
        run_at_openai(server, output=None)
    cassette.assert_budget(calls=0, input_tokens=0)
