"""The real Claude Code, Codex and LiteLLM each write a log, which must agree with what the provider got."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import needs
import pytest
from log_rows import calls_in, written
from logging_apps import verdict

import cuemark

APPS = Path(__file__).parents[1] / "support" / "logging_agents.py"
OFFLINE = {
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


class Run(NamedTuple):
    folder: Path
    home: Path

    @property
    def cassette(self):
        return self.folder / "cassette.json"

    def request_for(self, answer):
        return json.loads((self.folder / "received.json").read_text())[answer]


def run(app, factory):
    folder, home = factory.mktemp("work"), factory.mktemp("home")
    places = {"HOME": home, "CLAUDE_CONFIG_DIR": home, "CODEX_HOME": home}
    ran = subprocess.run(
        [*needs.without_a_network(), sys.executable, APPS, app],
        cwd=folder,
        env={**{name: os.environ[name] for name in ("PATH", "PYTHONPATH")}, **places, **OFFLINE},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return Run(folder, home)


def rows_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def findings(path):
    """By the text of the call's answer, since one file may have only some of the calls."""
    log = cuemark.load(path)
    found = log.prompt_cache.findings
    return [(log.calls[one.call].text, one.kind, one.before, one.after) for one in found]


@pytest.fixture(scope="module")
def claude(tmp_path_factory):
    return run("claude", tmp_path_factory)


def claude_files(claude):
    """The session, its fork, and its sub-agent."""
    [agent] = claude.home.glob("projects/*/*/subagents/*.jsonl")
    session = agent.parents[1].with_suffix(".jsonl")
    [fork] = set(session.parent.glob("*.jsonl")) - {session}
    return session, fork, agent


def in_blocks(message):
    text = message["content"]
    return {**message, "content": [{"type": "text", "text": text}]} if isinstance(text, str) else message


def test_claude_codes_rows_give_each_request_as_it_was_sent(claude):
    session, fork, agent = claude_files(claude)
    assert any(row.get("keep") for row in rows_of(session))
    others = {path for path in (claude.home / "projects").rglob("*") if path.is_file()} - {fork}
    calls = calls_in(fork, *others)
    assert len(calls) == 11  # all but those that asked for the summary, which the transcripts lack
    for call in calls:
        sent = claude.request_for(call.response["content"][0]["text"])
        del sent["metadata"], sent["stream"], sent["system"][0]  # the billing line
        assert call.request == {**sent, "messages": list(map(in_blocks, sent["messages"]))}
        assert not call.lacks
    assert len({call.session for call in calls}) == 3
    first, second = calls_in(agent)
    assert first.request["messages"][0] is second.request["messages"][0]


def test_claude_codes_transcript_has_the_verdict_of_its_cassette(claude):
    session, fork, agent = claude_files(claude)
    own, recorded = verdict(session)["usage"], verdict(claude.cassette)["usage"]
    assert [*own[:3], *verdict(agent)["usage"], *own[3:]] == recorded
    [finding] = findings(session)
    assert "Write" in finding[2]
    assert "Write" not in finding[3]
    # A cassette is not told that the fourth call is a sub-agent's.
    assert [found for found in findings(claude.cassette) if found[0] != "Answer number 4."] == [finding]
    assert findings(agent) == findings(fork) == []


def faults_in(folder):
    command = [sys.executable, "-m", "cuemark", "check", "--json", folder]
    report = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    return [(cause["kind"], cause["calls"]) for cause in report["causes"]]


def test_claude_codes_sub_agent_fork_and_compaction_are_no_faults(claude):
    assert faults_in(claude.home / "projects") == [("tools", 1)]


def test_without_its_requests_a_transcript_says_what_it_lacks_and_shows_no_break(claude, tmp_path):
    session, _, _ = claude_files(claude)
    old = written(tmp_path / "old.jsonl", (row for row in rows_of(session) if "uuid" in row))
    assert {call.lacks for call in calls_in(old)} == {frozenset({"system", "tools", "markers", "settings"})}
    assert verdict(old)["usage"] == verdict(session)["usage"]
    assert not [found for found in cuemark.load(old).prompt_cache.findings if found.app_fault]


@pytest.fixture(scope="module")
def codex(tmp_path_factory):
    return run("codex", tmp_path_factory)


def codex_files(codex):
    """The session and its fork."""
    return sorted(codex.home.glob("sessions/**/*.jsonl"))


def test_codexs_rows_give_each_request_as_it_was_sent_but_for_its_tools(codex):
    calls = calls_in(*reversed(codex_files(codex)))
    assert sorted(call.lacks == {"prompt"} for call in calls) == [False] * 8 + [True]  # asking for a summary
    for call in (call for call in calls if call.lacks != {"prompt"}):
        sent = codex.request_for(call.response["output"][0]["content"][0]["text"])
        tools, instructions, *history = sent["input"]
        assert tools["tools"]
        assert call.lacks == {"tools", "settings"}
        assert call.request["instructions"] == instructions["content"][0]["text"]
        assert call.request["input"] == history
        assert call.request["prompt_cache_key"] == sent["prompt_cache_key"]


def test_codexs_session_has_the_verdict_of_its_cassette(codex):
    session, _ = codex_files(codex)
    assert verdict(session) == verdict(codex.cassette)
    assert [found[2:] for found in findings(session)] == [("low", "high")]


def test_codexs_fork_and_compaction_are_no_faults(codex):
    assert findings(codex_files(codex)[1]) == []
    assert faults_in(codex.home / "sessions") == [("parameter", 1)]


@pytest.fixture(scope="module")
def litellm(tmp_path_factory):
    if sys.version_info >= (3, 15):
        needs.before_python_3_15("litellm")
    return run("litellm", tmp_path_factory)


def test_litellms_log_has_the_verdict_of_its_cassette(litellm):
    log = litellm.folder / "marked.jsonl"
    assert verdict(log) == verdict(litellm.cassette)
    assert findings(log) == findings(litellm.cassette)
    assert any("Monday" in before and "Tuesday" in after for _, _, before, after in findings(log))
    assert {(call.session, call.lacks) for call in calls_in(log)} == {("marked", frozenset())}


@pytest.mark.parametrize("name", ["injected", "redacted"])
def test_a_sound_app_raises_nothing_whatever_litellm_adds_or_hides(litellm, name):
    log = litellm.folder / f"{name}.jsonl"
    assert [read > 2000 for _, read, _ in verdict(log)["usage"]] == [False, True, True]
    assert findings(log) == []
    assert {"prompt" in call.lacks for call in calls_in(log)} == {name == "redacted"}


def test_litellms_own_cache_hit_is_no_call_and_its_random_ids_are_no_sessions(litellm):
    log = litellm.folder / "others.jsonl"
    assert len(rows_of(log)) == 3
    assert [(call.status, call.session) for call in calls_in(log)] == [(200, ""), (429, "")]
