"""Gemini's Interactions API, through google-genai."""

import shutil
from pathlib import Path

import pytest
from cache_calls import BRIEF, call, kinds, log
from google import genai
from scripted import json_reply, sse, sse_reply

import cuemark
from cuemark import PromptCache, ToolCall, Usage, faults
from cuemark.llm.answers.accept_check import misfit

pytestmark = pytest.mark.filterwarnings("ignore:.*experimental:UserWarning")

MODEL = "gemini-3-flash"
USAGE = {
    "total_input_tokens": 40,
    "total_tool_use_tokens": 7,
    "total_cached_tokens": 32,
    "total_output_tokens": 5,
    "total_thought_tokens": 11,
}
LOOKUP = {"type": "function_call", "id": "c1", "name": "lookup", "arguments": {"port": "Oban"}}
ENDED = {"id": "i1", "object": "interaction", "status": "requires_action", "usage": USAGE}


def said(kind, text):
    return {"type": kind, "content": [{"type": "text", "text": text}]}


THOUGHT = {"type": "thought", "summary": [{"type": "text", "text": "Hm."}]}
WHOLE = ENDED | {"steps": [said("user_input", "Hi"), THOUGHT, said("model_output", "One moment."), LOOKUP]}
EVENTS = [
    ("interaction.created", {"interaction": {"id": "i1", "status": "in_progress"}}),
    ("step.start", {"index": 0, "step": THOUGHT}),
    ("step.start", {"index": 1, "step": said("model_output", "One")}),
    ("step.delta", {"index": 1, "delta": {"type": "text", "text": " moment."}}),
    ("step.start", {"index": 2, "step": LOOKUP | {"arguments": {}}}),
    ("step.delta", {"index": 2, "delta": {"type": "arguments_delta", "arguments": '{"port":'}}),
    ("step.delta", {"index": 2, "delta": {"type": "arguments_delta", "arguments": '"Oban"}'}}),
    ("interaction.completed", {"interaction": ENDED}),
]


def reply(stream):
    frames = [sse({"event_type": name, **event}, name) for name, event in EVENTS]
    return sse_reply(*frames, b"event: done\ndata: [DONE]\n\n") if stream else json_reply(WHOLE)


def ask(url=None, **given):
    with genai.Client(api_key="placeholder", http_options={"base_url": url}) as client:
        answer = client.interactions.create(**{"model": MODEL, "input": "Hi", **given})
        return list(answer) if given.get("stream") else answer


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_records_replays_and_is_read(server, record, replay, stream):
    server.reply(reply(stream))
    with record():
        live = ask(server.url, stream=stream)
    with replay() as cassette:
        assert ask(server.url, stream=stream) == live
    [found] = cassette.calls
    assert (found.text, found.finish_reason, found.model) == ("One moment.", "requires_action", MODEL)
    assert found.tool_calls == [ToolCall("lookup", {"port": "Oban"}, "c1")]
    assert found.usage == Usage(47, 16, 32)
    assert len(server.requests) == 1


def test_the_first_schema_is_read_too():
    answer = ENDED | {"outputs": [{"type": "text", "text": "One moment."}, LOOKUP]}
    found = call("/v1beta/interactions", {"model": MODEL, "input": "Hi"}, answer)
    assert (found.text, [tool.name for tool in found.tool_calls]) == ("One moment.", ["lookup"])


def test_a_version_1_recording_still_replays(replay, path):
    shutil.copy(Path(__file__).parents[1] / "golden" / "version-1-interactions.json", path)
    with replay() as cassette:
        assert ask("http://127.0.0.1:9").id == "i1"
        assert len(ask("http://127.0.0.1:9", stream=True)) == len(EVENTS)
    assert [found.text for found in cassette.calls] == ["One moment."] * 2


def test_accept_refuses_an_answer_once_the_choice_of_tool_has_changed():
    def asked(choice):
        body = {"model": MODEL, "input": "Hi", "generation_config": {"tool_choice": choice}}
        return call("/v1beta/interactions", body, WHOLE)

    assert "choice of tool has changed" in misfit(asked("any"), asked("none"))
    assert misfit(asked("any"), asked("auto")) == ""


def test_another_services_interactions_are_not_geminis():
    body = {"customer": 7, "input": "a phone call"}
    assert call("/v1/interactions", body, {"id": 1}, base="https://crm.example").endpoint.api.name == "other"


def test_injected_errors_are_what_the_sdk_expects(replay):
    with replay() as cassette:
        cassette.reply("Hello there")
        cassette.inject(faults.rate_limit(times=5))
        with pytest.raises(Exception, match="Rate limit exceeded") as raised:
            ask()
        cassette.inject(faults.stream_error(2, message="try later"))
        *_, last = ask(stream=True)
    assert (raised.value.status_code, last.event_type, last.error.message) == (429, "error", "try later")


@pytest.mark.parametrize(("again", "found"), [(BRIEF * 3, []), (None, ["system"])])
def test_the_server_holds_the_history_and_not_the_system_instruction(replay, again, found):
    with replay() as cassette:
        cassette.reply("Hello", times=2)
        first = ask(system_instruction=BRIEF * 3)
        ask(input="And then?", previous_interaction_id=first.id, system_instruction=again)
    assert [finding.kind for finding in PromptCache(cassette.calls).findings] == found
    assert bool(cassette.calls[1].usage.cache_read) == (not found)


def history(output):
    result = {"type": "function_result", "call_id": "c1", "result": [{"type": "text", "text": output}]}
    return [said("user_input", BRIEF * 3), LOOKUP, result]


def test_a_rewritten_result_in_a_history_that_the_app_keeps_is_a_break():
    later = [said("model_output", "Done."), said("user_input", "Thanks")]
    first, kept, cut = (
        call("/v1beta/interactions", {"model": MODEL, "input": steps}, ENDED | {"usage": {}})
        for steps in (history(log(1)), history(log(1)) + later, history(log(1)[:900]) + later)
    )
    assert (kinds([first, kept]), kinds([first, cut])) == ([], [(1, "rewrite")])


def test_projection_compresses_a_result():
    steps = history(log(1, 30_000))
    with cuemark.CacheMarkLedger() as ledger:
        sent = cuemark.project(steps, ledger=ledger, provider_id="google")
    assert sent[:2] == steps[:2]
    assert len(sent[2]["result"][0]["text"]) < 15_000
