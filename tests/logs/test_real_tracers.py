"""Real tracers log an agent, and each log gives the verdict that the cassette of the same run gives."""

import json
import os
import subprocess
import sys
from uuid import uuid4

import needs
import pytest
import traced_app
from logging_apps import ToyProvider, calls_in, chat_completion, claude_message, verdict
from scripted import Server, json_reply

import cuemark
from cuemark.cli import main

BATCHES = {
    "use_multipart_endpoint": False,
    "size_limit": 100,
    "size_limit_bytes": 1 << 20,
    "scale_up_nthreads_limit": 1,
    "scale_up_qsize_trigger": 1000,
    "scale_down_nempty_trigger": 4,
}
FINDINGS = {"sound": [], "clock": [(1, "clock"), (2, "clock"), (3, "clock")], "tools": [(2, "tool-order")]}


def respond(providers, request):
    """Each key has a cache of its own. The model calls a tool for each question."""
    if not request.path.startswith("/v1/"):  # LangSmith's API. Its client then uploads plain JSON
        return json_reply({"batch_ingest_config": BATCHES})
    key = request.headers.get("x-api-key") or request.headers["authorization"]
    provider, body, id = providers.setdefault(key, ToyProvider()), request.json, f"call_{uuid4().hex[:8]}"
    is_question = "Shipped" not in json.dumps(body["messages"][-1])
    if request.path == "/v1/messages":
        use = {"type": "tool_use", "id": id, "name": "find_order", "input": {"number": 17}}
        content = (
            [{"type": "text", "text": "I will look."}, use]
            if is_question
            else [{"type": "text", "text": "Sent."}]
        )
        return json_reply(claude_message(provider, body, content))
    call = {"id": id, "type": "function", "function": {"name": "find_order", "arguments": '{"number":17}'}}
    return json_reply(
        chat_completion(provider, body, {"tool_calls": [call]} if is_question else {"content": "Sent."})
    )


def run_app(tracer, folder):
    """Gives the requests that the server received."""
    others = ("OTEL_", "OPENINFERENCE_", "LANGSMITH_", "LANGCHAIN_", "CUEMARK_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(others)}
    environment["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    providers = {}
    with Server() as server:
        server.respond = lambda request: respond(providers, request)
        command = [sys.executable, traced_app.__file__, tracer, server.url, folder]
        subprocess.run(command, env=environment, check=True)
    return server.requests


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    run_app("opentelemetry", folder := tmp_path_factory.mktemp("spans"))
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    for request in run_app("langsmith", folder := tmp_path_factory.mktemp("runs")):
        name, _, path = request.path[1:].partition("/")
        if path.startswith("runs"):
            with (folder / f"{name}.jsonl").open("a") as log:
                print(json.dumps(request.json), file=log)
    return folder


def skip_without_its_tracers(setup):
    if "openinference" in traced_app.SETUPS[setup][0]:
        needs.before_python_3_15("openinference.instrumentation.anthropic")


def assert_agrees(folder, name, fault):
    log, cassette = folder / f"{name}-{fault}.jsonl", folder / f"{name}-{fault}.json"
    assert verdict(log) == verdict(cassette)
    assert verdict(log)["findings"] == FINDINGS[fault]
    logged, recorded = (
        [(c.text, c.tool_calls) for c in cuemark.load(path).calls if c.model] for path in (log, cassette)
    )
    assert logged == recorded


@pytest.mark.parametrize("fault", traced_app.FAULTS)
@pytest.mark.parametrize("setup", ["genai", "openinference", "both"])
def test_spans_give_the_cassettes_verdict(spans, setup, fault):
    skip_without_its_tracers(setup)
    assert_agrees(spans, setup, fault)


@pytest.mark.parametrize(
    ("setup", "first", "last"),
    [
        ("genai", {"markers", "settings"}, {"markers", "settings"}),
        ("both", set(), set()),
        ("genai-cut", {"markers", "settings", "system"}, {"prompt"}),
        ("openinference-cut", {"markers", "text"}, {"markers", "text"}),
        ("openinference-dropped", set(), set()),
        ("openinference-cut-dropped", {"markers", "text"}, {"prompt"}),
    ],
)
def test_spans_say_what_they_lack_and_that_is_no_break(spans, setup, first, last, capsys):
    skip_without_its_tracers(setup)
    calls = calls_in(log := spans / f"{setup}-sound.jsonl")
    assert (calls[0].lacks, calls[-1].lacks) == (first, last)
    assert verdict(log)["findings"] == []
    logged, recorded = (
        [call.usage.input_tokens for call in cuemark.load(path).calls]
        for path in (log, log.with_suffix(".json"))
    )
    counted = 2 if "dropped" in setup else 4  # OpenInference drops the counts first
    assert logged == recorded[:counted] + [None] * (4 - counted)
    assert main(["check", str(log)]) == 0
    assert ("Not judged, as the log lacks it" in capsys.readouterr().out) == (setup != "both")


@pytest.mark.parametrize("fault", traced_app.FAULTS)
@pytest.mark.parametrize("wrapper", ["anthropic", "openai", "langchain"])
def test_langsmith_runs_give_the_cassettes_verdict(runs, wrapper, fault):
    assert_agrees(runs, wrapper, fault)
