"""The fixtures and the suite setting, through real SDKs and against the real server."""

import json
import re
import runpy
import uuid
from functools import partial
from pathlib import Path

import anthropic
import openai
import pytest
from cache_calls import assistant, log, tool_turn, user
from scripted import completion, json_reply

import cuemark

investigate = runpy.run_path(str(Path(__file__).parents[2] / "examples/prompt_cache/log_agent.py"))[
    "investigate"
]


def assert_all(cache):
    cache.assert_progression()
    cache.assert_suffix_only()
    cache.assert_prefix_stable()
    cache.assert_hit_rate(0.5)


def uncached(calls):
    return sum(call.usage.input_tokens - call.usage.cache_read for call in calls)


def test_the_example_agent_saves_four_fifths_and_passes_live_and_on_replay(local_provider, tmp_path):
    with cuemark.use_cassette(tmp_path / "whole.json", record="all") as whole:
        investigate()
    marks = []
    for record in ("all", "none"):
        cassette = cuemark.use_cassette(tmp_path / "projected.json", record=record, volatile=["uuid"])
        with cuemark.CacheMarkLedger() as ledger, cassette as run:
            investigate(partial(cuemark.project, ledger=ledger, provider_id="local"))
        assert [call.replayed for call in run.calls] == [record == "none"] * 8
        assert uncached(run.calls) < 0.2 * uncached(whole.calls)
        assert_all(run.prompt_cache)
        marks.append(run.prompt_cache.marks())
    assert marks[0] == marks[1]


def test_the_tokens_lost_are_close_to_what_the_server_reports(local_provider, tmp_path):
    def clear_the_first_log(history):
        return (
            [*history[:3], history[3] | {"content": "(cleared)"}, *history[4:]]
            if len(history) > 6
            else history
        )

    with cuemark.use_cassette(tmp_path / "c.json", record="all") as run:
        investigate(clear_the_first_log, turns=3)
    [finding] = run.prompt_cache.breaks
    really_lost = run.calls[1].usage.input_tokens - run.calls[2].usage.cache_read
    assert (finding.kind, finding.tokens_lost) == ("rewrite", pytest.approx(really_lost, rel=0.1))
    for check in (run.prompt_cache.assert_progression, run.prompt_cache.assert_suffix_only):
        with pytest.raises(AssertionError, match="tool result was rewritten"):
            check()


@pytest.mark.parametrize("api", ["anthropic", "openai-responses"])
def test_project_holds_the_cache_through_the_other_apis(api, local_provider, tmp_path):
    if api == "anthropic":
        client = anthropic.Anthropic(base_url=local_provider, api_key="unused")
    else:
        client = openai.OpenAI(base_url=f"{local_provider}/v1", api_key="unused")
    history, usage = [user(f"Case {uuid.uuid4()}. Why so slow?")], None
    with (
        client,
        cuemark.CacheMarkLedger() as ledger,
        cuemark.use_cassette(tmp_path / "c.json", record="all") as run,
    ):
        for turn in range(4):
            history += tool_turn(turn, log(turn, 2000), api)
            sent = cuemark.project(history, ledger=ledger, provider_id="local", usage=usage)
            if api == "anthropic":
                usage = client.messages.create(model="smollm2", messages=sent, max_tokens=2).usage
            else:
                usage = client.responses.create(model="smollm2", input=sent, max_output_tokens=2).usage
        assert ledger.get_mark("local").mark_tokens == run.prompt_cache.marks()[-2] > 0
    assert str(sent).count("left out]") >= 4
    assert_all(run.prompt_cache)


def test_an_agent_expands_the_handle_that_the_model_asks_for(local_provider, tmp_path):
    """The small model's template has no tools, so a schema makes it write the call's arguments."""
    tool = cuemark.expand_tool("openai")["function"]
    output = log(1, 2000)
    history = [user(f"Case {uuid.uuid4()}. Why so slow?"), *tool_turn(1, output)]
    with (
        openai.OpenAI(base_url=f"{local_provider}/v1", api_key="unused") as client,
        cuemark.CacheMarkLedger() as ledger,
        cuemark.use_cassette(tmp_path / "c.json", record="all") as run,
    ):
        prepare = partial(cuemark.project, ledger=ledger, provider_id="local", min_output_chars=100)
        handles = re.findall(r"cuemark:\w+", prepare(history)[-1]["content"])
        tool["parameters"]["properties"]["handle"]["enum"] = handles
        schema = {"name": tool["name"], "schema": tool["parameters"] | {"additionalProperties": False}}
        for call_id in "ab":
            sent = prepare(history)
            response = client.chat.completions.create(
                model="smollm2",
                messages=sent,
                response_format={"type": "json_schema", "json_schema": schema},
                max_tokens=60,
                temperature=0,
            )
            ledger.apply_usage("local", response.usage)
            arguments = response.choices[0].message.content
            function = {"name": tool["name"], "arguments": arguments}
            call = {"id": call_id, "type": "function", "function": function}
            history.append(assistant(arguments) | {"tool_calls": [call]})
            text = cuemark.expand(json.loads(arguments)["handle"], history)
            history.append({"role": "tool", "tool_call_id": call_id, "content": text})
    expanded = history[4]["content"]
    assert expanded in output and expanded not in sent[2]["content"]
    assert run.calls[-1].request.json["messages"][-1]["content"] == expanded
    run.prompt_cache.assert_holds()


SUITE = """
import os, httpx, pytest

def talk(clock):
    history = [{"role": "user", "content": "Hi"}]
    for turn in range(2):
        system = {"role": "system", "content": f"It is {clock(turn)}."}
        httpx.post(os.environ["URL"], json={"model": "m", "messages": [system, *history]})
        history += [{"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Go on"}]

@pytest.mark.cassette(volatile=["datetime"])
def test_clock():
    talk(lambda turn: f"2026-03-01T09:00:0{turn * int(os.environ['TICK'])}Z")

def test_expected(prompt_cache):
    prompt_cache.expect_break("a new day")
    talk(lambda turn: f"2026-03-0{turn + 1}")

@pytest.mark.cassette
def test_no_calls():
    pass
"""


def test_the_suite_setting_judges_what_is_sent_now_not_what_was_recorded(pytester, server, monkeypatch):
    server.respond = lambda _: json_reply(completion("Hello", prompt_tokens_details={"cached_tokens": 4}))
    pytester.makepyprojecttoml("[tool.cuemark]\nprefix_stable = true")
    pytester.makepyfile(SUITE)
    monkeypatch.setenv("URL", server.chat_url)
    monkeypatch.setenv("TICK", "0")
    pytester.runpytest_subprocess("--cassette-record=all").assert_outcomes(passed=3)
    server.stop()
    monkeypatch.setenv("TICK", "1")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*Call 1 changes the prompt of call 0 at messages*", "*looks like a clock*"])
    result.stdout.no_fnmatch_line("*assertions.py*")
