"""The audit and the simulator against real providers' recordings."""

import json
import runpy
from pathlib import Path

import pytest

from cuemark import Call, PromptCache, Recording, Request, Response
from cuemark.wire import framing

# Not labelled in the corpus, but real: the second call of each run reads less than the first wrote.
NOVA = "pydantic+pydantic-ai/test_cache__test_bedrock_single_tool_choice_preserves_cache-nova.yaml"
# Two runs in one file, between which a schema in the system prompt got its keys in another order.
TWO_RUNS = "traceloop+openllmetry/test_agents__test_agent_with_multiple_tools.yaml"


def as_call(exchange):
    headers, body = exchange.response_headers, exchange.response_body
    kind = framing.detect(headers.get("content-type", ""), body, streamed=False)
    response = Response(exchange.status, list(headers.items()), framing.split(body, kind), kind)
    request = Request(exchange.method, exchange.url, exchange.request_headers, exchange.request_body)
    return Call.of(Recording(response, request))


@pytest.fixture(scope="module")
def manifest(corpus):
    return json.loads((corpus / "manifest.json").read_text())


@pytest.fixture(scope="module")
def files(corpus, corpus_reader, manifest):
    return {
        entry["file"]: list(map(as_call, corpus_reader.read(corpus / entry["file"]))) for entry in manifest
    }


def test_the_files_that_move_the_prefix_show_a_break_and_only_two_others_do(files, manifest):
    labelled = {entry["file"] for entry in manifest if entry.get("moves_prefix")}
    assert len(labelled) == 3
    assert {name for name, calls in files.items() if PromptCache(calls).breaks} == labelled | {NOVA, TWO_RUNS}


def test_the_unlabelled_break_cost_cached_tokens(files):
    calls = files[NOVA]
    breaks = PromptCache(calls).breaks
    assert [(found.call, found.path) for found in breaks] == [(n, "toolConfig.toolChoice") for n in (1, 3)]
    for found in breaks:
        before = calls[found.previous].usage
        assert calls[found.call].usage.cache_read < before.cache_read + before.cache_write


def test_no_file_that_was_cached_is_said_to_be_under_the_minimum(files):
    rows = [
        calls[finding.call].usage
        for calls in files.values()
        for finding in PromptCache(calls).findings
        if finding.kind == "below-minimum"
    ]
    assert rows and not any(usage.cache_read or usage.cache_write for usage in rows)


def test_the_simulator_agrees_with_the_recordings_as_often_as_the_docs_say(corpus, capsys):
    root = Path(__file__).parents[2]
    runpy.run_path(str(root / "benchmarks" / "simulator.py"))["main"]([corpus])
    table = capsys.readouterr().out.split("\n\n")[1]
    assert "| later |" in table and table in (root / "benchmarks" / "README.md").read_text()
